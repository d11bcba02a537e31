"""The picture that `mgce demo` leaves behind."""

from pathlib import Path

from mgce.course.plots.found import plot_found
from mgce.data.dataset import Dataset
from mgce.runs.folder import Run, write_whole


def save_picture(data: Dataset, run: Run, out: str | None) -> Path:
    """Into the run folder or, if there is none, into the current one."""
    file = Path(out or ".").expanduser() / "mgce-demo.png"
    write_whole(file, lambda path: path.write_bytes(plot_found(data, run).png(150)))
    return file

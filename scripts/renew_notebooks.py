"""Run the course's notebooks at their defaults, and store their outputs in them. `make notebooks ONLY="03 04"`"""

import argparse
import base64
import hashlib
import re
import sys
from io import BytesIO
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from PIL import Image

from mgce.viz.widgets import WIDGET_VIEW

ROOT = Path(__file__).absolute().parents[1]
MOST_BYTES = 1_000_000
WIDTHS = (1500, 1200, 1000)  # pixels: the pictures get the first at which the notebook is small enough
ABSOLUTE_PATH = re.compile(r"(?<![\w/.~<:-])/(?:home|Users|root|tmp|var|work|mnt|opt|usr)/[^\s'\"<]*")
NBGRADER = {  # what a cell's tag means to nbgrader
    "exercise": {"solution": True, "grade": False, "locked": False},
    "check": {"solution": False, "grade": True, "locked": True, "points": 2},
    "answer": {"solution": True, "grade": True, "locked": False, "points": 1},
}


def code_digest(notebook: NotebookNode) -> str:
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha256("\0".join(code).encode()).hexdigest()[:16]


def texts(notebook: NotebookNode) -> list[str]:
    """All that the outputs say in words."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    bundles = [output.get("data") or {"text/plain": output.get("text", "")} for output in outputs]
    return [text for bundle in bundles for kind, text in bundle.items() if kind.startswith("text/")]


def without_kernel(output: NotebookNode) -> list[NotebookNode]:
    """What is left of an output for a reader: no progress bar or warning, and of a widget its still picture."""
    if output.get("name") == "stderr":
        if "warning" in output.text.lower():
            print(output.text, file=sys.stderr)
        return []
    if WIDGET_VIEW not in output.get("data", {}):
        return [output]
    del output.data[WIDGET_VIEW]
    if "image/png" not in output.data:
        return []
    return [nbformat.v4.new_output("stream", text=f"A still picture. {output.data['text/plain']}\n"), output]


def shrink(png: str, width: int) -> str:
    """At most this wide, and in 256 colours."""
    picture = Image.open(BytesIO(base64.b64decode(png))).convert("RGB")
    picture.thumbnail((width, 10 * width), Image.Resampling.LANCZOS)
    picture = picture.quantize(method=Image.Quantize.FASTOCTREE)
    picture.putpalette([255 if value > 248 else value for value in picture.getpalette()])  # white stays white
    picture.save(buffer := BytesIO(), "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def add_metadata(notebook: NotebookNode) -> None:
    """Colab's fold beside JupyterLab's, nbgrader's marks, and the digest by which a test knows stale outputs."""
    counts = dict.fromkeys(NBGRADER, 0)
    for cell in notebook.cells:
        cell.metadata = NotebookNode({key: cell.metadata[key] for key in ("tags", "jupyter") if key in cell.metadata})
        for tag in NBGRADER.keys() & cell.metadata.get("tags", []):
            counts[tag] += 1
            cell.metadata.nbgrader = NBGRADER[tag] | {"grade_id": f"{tag}-{counts[tag]}", "schema_version": 3}
            cell.metadata.pop("jupyter", None)  # nbgrader would leave it folded for the student
        if cell.metadata.get("jupyter", {}).get("source_hidden"):
            cell.metadata.cellView = "form"
    notebook.metadata = NotebookNode(kernelspec=notebook.metadata.kernelspec, language_info={"name": "python"})
    notebook.metadata.outputs_of_code = code_digest(notebook)


def renew(file: Path, folder: Path) -> None:
    notebook = nbformat.read(file, 4)
    NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True).execute(cwd=folder)
    outputs = []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [kept for output in cell.outputs for kept in without_kernel(output)]
            outputs += cell.outputs
    if paths := ABSOLUTE_PATH.findall("\n".join(texts(notebook))):
        raise SystemExit(f"{file.name} shows a path of this machine: {paths[0]}")
    add_metadata(notebook)

    pictures = [(output.data, output.data["image/png"]) for output in outputs if "image/png" in output.get("data", {})]
    for width in WIDTHS:
        for bundle, png in pictures:
            bundle["image/png"] = shrink(png, width)
        if (size := len(nbformat.writes(notebook).encode())) < MOST_BYTES:
            nbformat.write(notebook, file)
            print(f"{file.name}: {size // 1000} kB, with pictures of at most {width} pixels")
            return
    raise SystemExit(f"{file.name} would take {size // 1000} kB: show fewer photographs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", default=[""], help="as 03; all notebooks if there is none")
    parser.add_argument("--cwd", type=Path, default=ROOT / "notebooks", help="finished runs are in CWD/runs")
    arguments = parser.parse_args()
    arguments.cwd.mkdir(parents=True, exist_ok=True)
    for number in arguments.numbers:
        for path in sorted(ROOT.glob(f"notebooks/{number}*.ipynb")):
            renew(path, arguments.cwd)

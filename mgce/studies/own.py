"""The studies that a command names: ours by their names, and yours by their file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pathvalidate import is_valid_filename

from mgce.runs.key import CODE
from mgce.seams.files import run_file
from mgce.studies.catalogue import STUDIES, Study, Variant

_PLOTS = ("scores", "gains", "sweep", "counts", "dynamics", "case", "splits", "frameworks")


def find_studies(names: Sequence[str | Path]) -> dict[str, Study]:
    """A name is one of STUDIES, `all`, FILE.py for all of that file's STUDIES, or FILE.py:NAME for one of them."""
    found: dict[str, Study] = {}
    for name in map(str, names):
        file, _, only = name.rpartition(":") if ".py:" in name else (name, "", "")
        if file.endswith(".py"):
            more = _read(Path(file).expanduser().absolute(), only)
        elif name in (*STUDIES, "all"):
            more = {key: study for key, study in STUDIES.items() if name in (key, "all")}
        else:
            raise ValueError(f"there is no study {name!r}: choose from all, {', '.join(STUDIES)}, or name a FILE.py")
        if twice := [key for key, study in more.items() if found.get(key, study) != study]:
            raise ValueError(f"two different studies are called {twice[0]!r}: rename one")
        found |= more
    for name, study in found.items():
        _check_plot(name, study)
    return found


def _check_plot(name: str, study: Study) -> None:
    """Now, and not when the runs have ended."""
    if study.plot not in _PLOTS:
        raise ValueError(f"study {name}: plot must be one of {', '.join(_PLOTS)}, not {study.plot!r}")
    try:
        list(map(float, study.variants if study.plot == "sweep" else ()))
    except ValueError as error:
        raise ValueError(f"study {name}: a sweep's variants are named by numbers ({error})") from None


def _read(file: Path, only: str) -> dict[str, Study]:
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}")
    names = vars(run_file(file))
    studies = names.get("STUDIES")
    if not isinstance(studies, dict) or not studies or not all(isinstance(s, Study) for s in studies.values()):
        raise ValueError(f'{file} must define STUDIES, a dict such as {{"mine": Study("Title", None, variants)}}')
    own = {name: study for name, study in studies.items() if study is not STUDIES.get(name)}
    for name in own:
        if name in STUDIES or not is_valid_filename(str(name)):
            raise ValueError(f"{file}: rename the study {name!r}, which is one of ours or cannot be a file's name")
    if only and only not in studies:
        raise ValueError(f"{file} has no study {only!r}: it has {', '.join(studies)}")
    return {
        name: replace(study, variants={str(title): _located(v, file, names) for title, v in study.variants.items()})
        for name, study in studies.items()
        if only in ("", name)
    }


def _located(variant: Variant, file: Path, names: dict[str, Any]) -> Variant:
    """Each run has a process of its own, so a loss or a clusterer must be FILE.py:NAME. FILE may lie beside `file`."""
    located = {}
    for seam in variant.keys() & CODE:
        code = variant[seam]
        if isinstance(code, str):
            beside = file.parent / code.rpartition(":")[0]
            located[seam] = str(file.parent / code) if beside.is_file() else code
        elif name := next((name for name, value in names.items() if value is code and code is not None), None):
            located[seam] = f"{file}:{name}"
    return variant | located

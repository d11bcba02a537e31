"""The studies that a command names: ours by their names, and yours by their file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pathvalidate import is_valid_filename

from mgce.runs.key import CODE
from mgce.seams.files import run_file
from mgce.studies.catalogue import STUDIES, Study, Variant
from mgce.studies.plots import PLOTS

_FILES = ("features", "paths", "predictions", "split")  # the keys of a variant that name a file


def find_studies(names: Sequence[str | Path]) -> dict[str, Study]:
    """A name is one of STUDIES, `all`, FILE.py for all of that file's STUDIES, or FILE.py:NAME for one of them."""
    found: dict[str, Study] = {}
    for name in map(str, names):
        file, _, only = name.rpartition(":") if ".py:" in name else (name, "", "")
        if file.endswith(".py"):
            more = _read(Path(file).expanduser().absolute(), only)
        elif name == "all":  # but for those that fix their epochs, and the one that needs two copies of a set
            more = {key: study for key, study in STUDIES.items() if key not in ("full-length", "generic", "boxes")}
        elif name in STUDIES:
            more = {name: STUDIES[name]}
        else:
            raise ValueError(f"there is no study {name!r}: choose from all, {', '.join(STUDIES)}, or name a FILE.py")
        if twice := [key for key, study in more.items() if found.get(key, study) != study]:
            raise ValueError(f"two different studies are called {twice[0]!r}: rename one")
        found |= more
    for name, study in found.items():
        _check(name, study)
    return found


def _check(name: str, study: Study) -> None:
    """Now, and not when the runs have ended."""
    if study.variants and study.plot not in PLOTS:
        raise ValueError(f"study {name}: plot must be one of {', '.join(PLOTS)}, not {study.plot!r}")
    if study.plot == "sweep":
        try:
            for title in study.variants:
                float(title)
        except ValueError as error:
            raise ValueError(f"study {name}: a sweep's variants are named by numbers ({error})") from None
    for question, pair in study.questions.items():
        if len(pair) != 2 or not set(pair) <= study.variants.keys():
            raise ValueError(f"study {name}: the question {question!r} must name two of its variants, not {pair}")
    for title, variant in study.variants.items():
        if "predictions" in variant and study.plot not in ("scores", "beside", "counts"):
            raise ValueError(f"study {name}: {title!r} has only a final score, which the plot {study.plot} cannot draw")
        if "paths" in variant and "features" not in variant:
            raise ValueError(f"study {name}: {title!r} has paths, which name the rows of features, but no features")
        if "features" in variant and study.plot in ("gains", "dynamics", "case"):
            raise ValueError(f"study {name}: {title!r} does not train, so the plot {study.plot} cannot draw it")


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
    """The variant with whole paths, since each run has a process of its own. Its files may lie beside `file`."""
    located: Variant = {}
    for key, value in variant.items():
        if key == "on":
            located[key] = {dataset: _located(settings, file, names) for dataset, settings in value.items()}
        elif key in _FILES:
            several = isinstance(value, list | tuple)
            located[key] = [_beside(file, one) for one in value] if several else _beside(file, value)
        elif key in CODE and isinstance(value, str) and ":" in value:
            path, _, name = value.rpartition(":")
            located[key] = f"{_beside(file, path)}:{name}"
        elif key in CODE and value is not None:  # a function or class of this same file
            located[key] = next((f"{file}:{name}" for name, thing in names.items() if thing is value), value)
    return variant | located


def _beside(file: Path, path: str | Path) -> str:
    path = Path(path).expanduser()
    return str(file.parent / path if (file.parent / path).is_file() else path.absolute())

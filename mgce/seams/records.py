"""NAME@HASH: what a run keeps of your code. After an edit the hash differs, so a stale result is never loaded."""

import hashlib
import sys
import sysconfig
import uuid
from importlib.machinery import PathFinder
from inspect import isclass
from io import BytesIO
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch
from sklearn.base import BaseEstimator

from mgce.config import is_record
from mgce.seams.files import file_hash

_INSTALLED = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")] + [Path(__file__).parents[1]]


def record_of(code: Any) -> str | None:
    """Of "FILE.py:NAME", the hash is the file's. Of an object, it is that of its pickle, with all of your own code."""
    if code is None or is_record(code):
        return code
    if isinstance(code, str):
        file, _, name = code.rpartition(":")
        return f"{Path(file).name}:{name}@{file_hash(Path(file))}"
    return f"{getattr(code, '__name__', type(code).__name__)}@{hashlib.sha256(_pickled(code)).hexdigest()[:16]}"


def _pickled(code: Any) -> bytes:
    """A library's function is pickled as its name. Yours is pickled whole, with the variables that it refers to."""
    already = cloudpickle.list_registry_pickle_by_value()
    yours = {module for name, module in list(sys.modules.items()) if _is_yours(module, name) and name not in already}
    for module in yours:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Steady(file := BytesIO()).dump(code)
        return file.getvalue()
    except Exception:  # it holds an open file, say. Nobody can tell that it is the same, so it never is
        return uuid.uuid4().bytes
    finally:
        for module in yours:
            cloudpickle.unregister_pickle_by_value(module)


class _Steady(cloudpickle.Pickler):
    """Leaves out what differs between two starts of one program. Its pickles are only hashed, and never loaded."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, torch.Tensor):  # its address
            return list, (str(thing.dtype), thing.requires_grad, thing.detach().cpu().double().numpy())
        if isinstance(thing, CodeType):  # its place. And what it imports while it runs is not there yet to be pickled
            code = thing.co_code, thing.co_exceptiontable, thing.co_consts, thing.co_names, thing.co_varnames
            return list, (code, [file_hash(file) for name in thing.co_names for file in _your_files(name)])
        if isinstance(thing, BaseEstimator) and type(thing).__module__.startswith("sklearn."):  # an earlier fit
            return type(thing), (thing.get_params(deep=False),)
        if hasattr(thing, "cache_info") and not isinstance(thing, FunctionType | type):  # functools.cache gives a name
            return list, (thing.__wrapped__,)
        reduced = super().reducer_override(thing)
        if isclass(thing) and reduced is not NotImplemented and len(reduced) > 2:  # cloudpickle's random id of a class
            make, arguments, *state = reduced
            return make, arguments[:-2], *state
        return reduced


def _is_yours(module: object, name: str) -> bool:
    if not isinstance(module, ModuleType) or vars(module).get("__name__") != name:
        return False
    # A package without __init__.py has folders, and no file.
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    return isinstance(place, str) and Path(place).is_absolute() and not _is_installed(Path(place))


def _your_files(name: str) -> list[Path]:
    """The sources that `import name` would run, if they are yours."""
    spec = PathFinder.find_spec(name.partition(".")[0]) if name else None
    folders = [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
    files = [Path(spec.origin)] if spec and spec.origin else []
    files += [file for folder in folders if not _is_installed(folder) for file in folder.glob("*.py")]
    return sorted({file for file in files if file.suffix == ".py" and not _is_installed(file)})


def _is_installed(place: Path) -> bool:
    """Whether it belongs to Python, a library or this package."""
    return bool({"site-packages", "dist-packages"} & set(place.parts)) or any(map(place.is_relative_to, _INSTALLED))

"""NAME@HASH: what a run keeps of your code. After an edit the hash differs, so a stale result is never loaded."""

import dis
import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from inspect import isclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator

from mgce.config import is_record
from mgce.seams.files import file_hash, module_hash

_INSTALLED = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")] + [Path(__file__).parents[1]]
_NOT_CODE = {  # what Python itself puts into a class
    "__dict__",
    "__weakref__",
    "__module__",
    "__firstlineno__",
    "__slotnames__",
    "__annotations__",
    "_abc_impl",
}


def record_of(code: Any) -> str | None:
    """Of "FILE.py:NAME", the hash is the file's. Of an object, it is that of all that the object refers to."""
    if code is None or is_record(code):
        return code
    if isinstance(code, str):
        file, _, name = code.rpartition(":")
        return f"{Path(file).name}:{name}@{file_hash(Path(file))}"
    sha = hashlib.sha256()
    for part in _parts(code, {}):
        sha.update(part if isinstance(part, bytes) else part.encode(errors="replace") + b"\0")
    return f"{getattr(code, '__name__', type(code).__name__)}@{sha.hexdigest()[:16]}"


def _parts(thing: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    """All that decides what an object does, depth first. In a notebook it has no file, and its pickle is only a name.

    `seen` numbers the objects that were visited, by their ids, so that a cycle of references ends.
    """
    if thing is None or isinstance(thing, str | bytes | int | float | Path):
        yield repr(thing)
    elif torch.nn.parameter.is_lazy(thing):
        yield "lazy"
    elif isinstance(thing, torch.Tensor):
        yield from (str(thing.shape), thing.detach().cpu().double().numpy().tobytes())
    elif isinstance(thing, np.ndarray):
        yield from (str(thing.shape), repr(thing.tolist()) if thing.dtype == object else thing.tobytes())
    elif isinstance(thing, set | frozenset):
        yield from sorted(map(repr, thing))
    elif id(thing) in seen and not isinstance(thing, tuple):  # Python shares equal tuples as it pleases
        yield f"again {seen[id(thing)][0]}"
    else:
        if not isinstance(thing, tuple):
            seen[id(thing)] = len(seen), thing  # kept alive, so that no other object gets its id
        contents = _contents(thing)
        yield f"{type(thing).__name__} of {len(contents)}"
        for part in contents:
            yield from _parts(part, seen)


def _contents(thing: Any) -> list[Any]:
    """What an object is made of, one level down. A library's function or class stands for itself, by its name."""
    if isinstance(thing, list | tuple | dict):
        return list(thing.items() if isinstance(thing, dict) else thing)
    if isinstance(thing, ModuleType):
        return [thing.__name__ if _is_installed(thing) else module_hash(thing)]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, staticmethod | classmethod | property):
        return [thing.fget if isinstance(thing, property) else thing.__func__]
    if isinstance(thing, FunctionType) or isclass(thing):
        if _is_installed(sys.modules.get(thing.__module__)) and "<locals>" not in thing.__qualname__:
            return [thing.__module__, thing.__qualname__]
        if isclass(thing):
            return [thing.__bases__, {name: value for name, value in vars(thing).items() if name not in _NOT_CODE}]
        used = [thing.__globals__.get(name) for name in _global_names(thing.__code__)]
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used, enclosed]
    if isinstance(thing, BaseEstimator):  # without what an earlier fit left in it
        return [type(thing), thing.get_params(deep=False)]
    own = not _is_installed(sys.modules.get(type(thing).__module__))
    if own or isinstance(thing, torch.nn.Module | SimpleNamespace) or hasattr(thing, "__wrapped__"):
        return [type(thing), getattr(thing, "__dict__", None)]
    try:
        return [pickle.dumps(thing)]
    except (pickle.PicklingError, TypeError, AttributeError):  # an open file, a lock
        return []


def _global_names(code: CodeType) -> Iterator[str]:
    """The global variables that a function reads, also in the functions within it."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _is_installed(module: ModuleType | None) -> bool:
    """Whether it belongs to Python, a library or this package, and not to the user."""
    if module is None or module.__name__ == "__main__":
        return False
    folders = vars(module).get("__path__", [])  # a package without __init__.py has these, and no file
    file = getattr(module, "__file__", None) or next(iter(folders), None)
    return not file or "site-packages" in Path(file).parts or any(map(Path(file).is_relative_to, _INSTALLED))

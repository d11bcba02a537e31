"""From "FILE.py:NAME" to the object, and from either to the hash that becomes part of a run's identity."""

import hashlib
import inspect
import sys
import traceback
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from mgce.config import is_record

_LOADED: dict[Path, tuple[str, ModuleType]] = {}  # by file: its hash when it ran, and what it made
_OWN_FILES: set[str] = set()  # those that have run, or may, with the files beside them that they import


def load_code(code: Any, setting: str) -> Any:
    """The object that `code` is or names. This is the only place that runs a file for a setting."""
    if not isinstance(code, str):
        return code
    if is_record(code):
        raise ValueError(f"a stored run remembers its {setting} ({code}) but never runs it: give {setting} again")
    file, _, name = code.rpartition(":")
    module = run_file(Path(file))
    if not hasattr(module, name):
        raise ValueError(f"{setting}: {file} defines no {name!r}")
    return getattr(module, name)


def run_file(file: Path) -> ModuleType:
    """Run a file as a module: once, and again after an edit. It may import the files beside it."""
    file = file.expanduser().absolute()
    digest = file_hash(file)
    if file in _LOADED and _LOADED[file][0] == digest:
        return _LOADED[file][1]
    module = ModuleType(f"_{file.stem}_{digest}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    neighbours = _neighbours(file)
    _OWN_FILES.update(map(str, [file, *neighbours.values()]))
    for name in neighbours:  # they may have been edited, too
        sys.modules.pop(name, None)
    sys.path.append(str(file.parent))
    bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # a .pyc can miss an edit within one second
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = bytecode
        sys.path.remove(str(file.parent))
    _LOADED[file] = digest, module
    return module


def own_traceback(error: BaseException) -> str:
    """From where the error entered a file of the user's. Nothing, if it never did."""
    step = error.__traceback__
    while step and step.tb_frame.f_code.co_filename not in _OWN_FILES:
        step = step.tb_next
    return "".join(traceback.format_exception(type(error), error, step)).rstrip() if step else ""


def file_hash(file: Path) -> str:
    """Of a file and of those beside it that it imports. Nothing is run, and line endings do not count."""
    sources = [one.read_bytes().replace(b"\r\n", b"\n") for one in (file, *_neighbours(file).values())]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]


def _neighbours(file: Path) -> dict[str, Path]:
    """By module name, the files beside this one that it imports, directly or through each other."""
    installed = ["mgce", *sys.stdlib_module_names]
    finder = ModuleFinder([str(file.parent)], excludes=installed)
    try:
        finder.run_script(str(file))
    except SyntaxError as error:
        raise ValueError(f"{error.filename or file}, line {error.lineno}: {error.msg}") from None
    paths = {name: vars(module)["__file__"] for name, module in sorted(finder.modules.items())}
    return {name: Path(path) for name, path in paths.items() if path and name != "__main__"}


def accepted(function: Any, **offers: Any) -> dict[str, Any]:
    """Those of `offers` that a function or class has a parameter for."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in offers.items() if name in names}

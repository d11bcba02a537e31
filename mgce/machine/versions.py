"""The versions that a result depends on, read without importing anything."""

from functools import cache
from importlib.metadata import distributions

LIBRARIES = ("mgce", "torch", "timm", "infomap", "numpy", "pillow", "faiss")
_BUILDS = {"faiss": ("faiss-gpu", "faiss-cpu", "faiss")}


def library_versions(names: tuple[str, ...] = LIBRARIES) -> dict[str, str]:
    """Of those that are installed."""
    return {name: version for name in names if (version := _version(name))}


@cache
def _version(name: str) -> str | None:
    installed = [found for build in _BUILDS.get(name, [name]) for found in distributions(name=build)]
    return installed[0].version if installed else None

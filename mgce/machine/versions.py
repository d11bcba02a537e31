"""The versions that a result depends on, read without importing anything."""

from importlib.metadata import distributions

LIBRARIES = ("mgce", "torch", "timm", "infomap", "numpy", "pillow", "faiss")
_BUILDS = {"faiss": ("faiss-gpu", "faiss-cpu", "faiss")}


def library_versions(names: tuple[str, ...] = LIBRARIES) -> dict[str, str]:
    """Of those that are installed."""
    versions = {}
    for name in names:
        if installed := [found for build in _BUILDS.get(name, [name]) for found in distributions(name=build)]:
            versions[name] = installed[0].version
    return versions

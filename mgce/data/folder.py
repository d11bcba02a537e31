"""A user's folder of photographs."""

import os
import warnings
from collections import Counter
from pathlib import Path

from mgce.data.collection import MAX_IMAGES
from mgce.data.images import is_image_file

UNLABELLED = {"unlabelled", "unlabeled"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}  # they hold copies and thumbnails
EXPECTED = {"", ".db", ".ini", ".csv", ".tsv", ".xlsx", ".txt", ".md", ".json", ".xmp", ".aae"}  # skipped in silence


def list_images(folder: Path) -> list[str]:
    """The sorted paths, relative to `folder` and with forward slashes. Links are followed."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}")

    def refuse(error: OSError) -> None:
        raise error

    paths: list[str] = []
    skipped: Counter[str] = Counter()
    seen = {folder.resolve()}
    for here, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        places = {name: Path(here, name).resolve() for name in sorted(folders) if not _is_hidden(name)}
        folders[:] = [name for name, place in places.items() if not (Path(here, name).is_symlink() and place in seen)]
        seen.update(places.values())
        if "config.json" in files and "assignments.csv" in files and here != str(folder):  # a run of ours
            folders[:], files = [], []
        for file in (Path(here, name) for name in files if not _is_hidden(name)):
            if is_image_file(file) and file.is_file():
                paths.append(file.relative_to(folder).as_posix())
            elif file.suffix.lower() not in EXPECTED:
                skipped["broken link" if is_image_file(file) else file.suffix.lower()] += 1
        if len(paths) > MAX_IMAGES:
            raise ValueError(f"{folder} holds more than the limit of {MAX_IMAGES:,} images")
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in skipped.most_common(5))
    if not paths:
        raise ValueError(f"{folder} holds no image (JPEG, PNG, WebP, TIFF, HEIC, ...){kinds and ', only ' + kinds}")
    if skipped:
        warnings.warn(f"files that are no images of a kind we read are left out: {kinds}", stacklevel=2)
    return sorted(paths)


def subfolder_labels(paths: list[str]) -> list[str | None]:
    """A subfolder's name labels all images under it, however deep."""
    tops = [path.partition("/")[0] if "/" in path else None for path in paths]
    labels = [None if top is None or top.strip().casefold() in UNLABELLED else top for top in tops]
    if len(names := set(labels) - {None}) == 1 and all(
        p.count("/") > 1 for p, x in zip(paths, labels, strict=True) if x
    ):
        warnings.warn(
            f"the only label is {names.pop()!r}, since the top subfolder names an image: "
            "if the folders inside it are your classes, move them up or give --labels",
            stacklevel=2,
        )
    return labels


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS

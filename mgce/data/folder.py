"""A user's folder of photographs."""

import errno
import os
import re
import warnings
from collections import Counter
from functools import lru_cache
from pathlib import Path

from mgce.data.collection import MAX_IMAGES
from mgce.data.images import is_image_file
from mgce.data.matching import warn_of_twins
from mgce.data.names import some, warn_of_placeholders

UNLABELLED = {"unlabelled", "unlabeled"}
SYSTEM_FOLDERS = {  # the bins, copies and thumbnails of macOS, Windows and file servers, in lower case
    "__macosx", "$recycle.bin", "recycler", "system volume information",
    "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot",
}  # fmt: skip
EXPECTED = {"", ".db", ".ini", ".csv", ".tsv", ".xlsx", ".txt", ".md", ".json", ".xmp", ".aae"}  # skipped in silence
_SPLIT = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|trainval|dev|eval)[ _-]?(set|data|images|\d*)", re.I)
_NO_CLASS = re.compile(  # a folder's name, of which only the letters count: _unlabelled, "To sort 2024"
    r"(un|not?)(labell?ed|labels?|sorted|known|classified|identified|categori[sz]ed)|to(be)?(sort|label)(l?ed)?"
)
_FILLER = re.compile(r"[\W\d_]|images?|imgs?|photos?|pictures?|pics?|files?|data|set")


def list_images(folder: Path) -> list[str]:
    """The sorted paths, relative to `folder` and with forward slashes. Links are followed."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}")

    closed: list[str] = []

    def skip(error: OSError) -> None:
        if not isinstance(error, PermissionError) or Path(error.filename) == folder:
            raise error
        closed.append(Path(error.filename).relative_to(folder).as_posix())

    paths: list[str] = []
    skipped: Counter[str] = Counter()
    seen = {folder.resolve()}
    for here, folders, files in os.walk(folder, onerror=skip, followlinks=True):
        if not os.access(here, os.X_OK):  # its names can be listed, and nothing in it opened
            skip(PermissionError(errno.EACCES, os.strerror(errno.EACCES), here))
            folders[:], files = [], []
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
    if closed:
        warnings.warn(f"folders that may not be opened are left out: {some(closed)}", stacklevel=2)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in skipped.most_common(5))
    if not paths:
        raise ValueError(f"{folder} holds no image (JPEG, PNG, WebP, TIFF, HEIC, ...){kinds and ', only ' + kinds}")
    if skipped:
        warnings.warn(f"files that are no images of a kind we read are left out: {kinds}", stacklevel=2)
    return sorted(paths)


def folder_label(path: str) -> str | None:
    """The top subfolder labels all images under it, however deep, but for those in a folder such as unsorted/."""
    top, slash, _ = path.partition("/")
    return top if slash and not _unlabelled_folder(path) else None


def subfolder_labels(paths: list[str]) -> list[str | None]:
    """Refuses subfolders that cannot be classes, and says so where they may not mean what they are taken for."""
    labels = [folder_label(path) for path in paths]
    if unusual := {folder for folder in map(_unlabelled_folder, paths) if folder and folder.lower() not in UNLABELLED}:
        warnings.warn(f"the images in {some(unusual)} are taken as unlabelled", stacklevel=2)
    inner: dict[str, set[str | None]] = {}  # each class's folders, and None if it has images of its own
    for path, label in zip(paths, labels, strict=True):
        if label:
            inner.setdefault(label, set()).add(path.split("/")[1] if path.count("/") > 1 else None)
    advice = "if the folders inside are your classes, point at one of these, move them up, or give --labels"
    if len(splits := [name for name in inner if _SPLIT.fullmatch(name.strip())]) > 1:  # one may be the railway's
        raise ValueError(f"the top subfolders name the classes, and {some(splits)} are splits, not classes: {advice}")
    nested = [name for name, folders in inner.items() if None not in folders]
    repeated = Counter(folder for name in nested for folder in inner[name])
    if nested and len(inner) == 1:
        warnings.warn(
            f"the only label is {nested[0]!r}, since the top subfolder names an image: {advice}", stacklevel=2
        )
    elif len(nested) == len(inner) and 2 * sum(n > 1 for n in repeated.values()) > len(repeated):
        warnings.warn(f"the classes are {some(nested)}, which hold the same subfolders: {advice}", stacklevel=2)
    warn_of_placeholders(inner, "name the folder unlabelled")
    warn_of_twins(inner)
    return labels


def _unlabelled_folder(path: str) -> str | None:
    """The folder on this path, if any, whose name says that its images have no label."""
    folders = path.split("/")[:-1]
    for depth, name in enumerate(folders, 1):
        if _names_no_class(name):
            return "/".join(folders[:depth])
    return None


@lru_cache(4096)
def _names_no_class(name: str) -> bool:
    """unknown_2 may well be a class, since people number the kinds that they cannot name."""
    numbered_kind = re.fullmatch(r"(unknown|unidentified)[\W_]*\d{1,3}", name, re.I)
    return bool(_NO_CLASS.fullmatch(_FILLER.sub("", name.lower()))) and not numbered_kind


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS

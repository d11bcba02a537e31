"""What leaves a review: a folder per category, a manifest, or a label table. The images are only read."""

import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pathvalidate import sanitize_filename

from mgce.data.names import as_text, counted, listed
from mgce.data.tables import write_table
from mgce.runs.folder import read_manifest, write_whole
from mgce.runs.places import Photographs, Place
from mgce.runs.rounds import Round, find_round

UNSORTED = "unlabelled"  # so that the export is itself a folder that `discover` can read
UNFINISHED = ".mgce-export"  # inside `out`, until every file is there
EXCEL = "utf-8-sig"  # UTF-8 with the mark by which Excel knows it


def export(
    run: Place,
    out: Place | None = None,
    manifest: Place | None = None,
    source: Place | None = None,
    link: bool = False,
    round: int | None = None,
) -> None:
    """`mgce export`: the latest round as reviewed, as a folder per category in `out`, as a table, or both.

    `source` is the images' folder, if it has moved. `link` makes links in place of copies.
    """
    if not (out or manifest):
        raise ValueError("export needs --out DIR, --manifest FILE.csv, or both")
    found = Round(find_round(run, round))
    if manifest:
        manifest = csv_target(manifest, "manifest", "path,category,status,decided_by,.*")  # before any file is copied
    photographs = Photographs(found.run, source)
    if source or found.run.manifest["input"] == "images":
        print(photographs)
    if out:
        n_images = write_folders(found, photographs, out, link)
        print(f"{'Linked' if link else 'Copied'} {counted(n_images)} into {out}")
    if manifest:
        write_csv(_manifest(found, photographs), Path(manifest), EXCEL)
        print(f"Wrote {manifest}")


def _manifest(round: Round, photographs: Photographs) -> pd.DataFrame:
    """A row per image, which tells a person's decisions from the model's guesses. docs/review.md gives the columns."""
    table, decisions = round.reviewed().assignments, round.decisions
    # An image that a person took out of one category may have been given another by a later round.
    by_person = decisions.by_person & (decisions.placed | (decisions.category == ""))
    by = np.select([decisions.decision == "label", ~round.readable, by_person], ["label", "", "person"], "model")
    manifest = table[["path", "category", "status"]].assign(
        decided_by=by,
        decision=np.where(by == "person", decisions.decision, ""),
        confidence=table.confidence.where(by == "model"),
        ruled_out=["; ".join(record.get("not", ())) for record in decisions.records()],
        file=photographs.changes(photographs.folder, table.index) if round.run.manifest["input"] == "images" else "",
    )
    return manifest.join(table.drop(columns=manifest.columns, errors="ignore"))


def write_labels(round: Round, file: Path) -> None:
    """The named images alone; but a table of vectors has a row for each."""
    table = round.reviewed().assignments
    labels = np.select([table.status == "labelled", ~round.readable], [table.category, round.decisions.labels], "")
    rows = pd.DataFrame({"path": table.path, "label": labels})
    write_csv(rows if round.run.manifest["input"] == "vectors" else rows[rows.label != ""], file, EXCEL)


def write_folders(round: Round, photographs: Photographs, out: Place, link: bool) -> int:
    """Returns the number of images."""
    if not photographs.found:
        raise FileNotFoundError(photographs)
    folder, out = photographs.folder.resolve(), Path(out).expanduser().resolve()
    table = round.reviewed().assignments
    table = table.assign(path=photographs.paths, file=photographs.changes(folder, table.index))
    table = table[~table.status.isin(["unreadable", "junk"])]
    if len(missing := table.path[table.file == "missing"]):
        raise FileNotFoundError(
            f"{len(missing):,} images are not in {folder}, first {missing.iloc[0]}: "
            "give --source if the folder has moved, or run `mgce update` if you deleted them"
        )
    homes = {(folder / path).parent for path in table.path}
    if "source" in round.run.manifest:  # the run was made from this whole folder, and not from a list
        homes.add(folder)
    if any(out.is_relative_to(home) for home in homes):
        raise ValueError(f"{out} is inside the images' folder, where the next run would read it: choose another")
    if out.is_file() or any(entry.name != UNFINISHED for entry in out.glob("*")):
        raise FileExistsError(f"{out} is not empty: choose a new folder")
    if (replaced := table.file == "replaced").any():
        warnings.warn(
            f"{counted(replaced.sum())} changed or replaced since the run ({listed(table.path[replaced])}): "
            f"left in {UNSORTED}/, until `mgce update` sorts them again",
            stacklevel=3,
        )
        table = table.assign(category=table.category.mask(replaced, ""))
    _fill(out, table, folder, link)
    return len(table)


def csv_target(place: Place, kind: str, header: str) -> Path:
    """A file that exists may be replaced only if it is empty, or an earlier one of this `kind`, with that `header`."""
    file = Path(place).expanduser()
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise ValueError(f"the {kind} must be a .csv file, not {file}")
    if file.is_file():
        with file.open(encoding=EXCEL, errors="replace") as old:
            is_ours = re.fullmatch(f"({header})?", old.readline(100).strip())
        if not is_ours or (file.name == "assignments.csv" and read_manifest(file.parent)):
            raise FileExistsError(f"{file} exists, and is no earlier {kind}: choose another name")
    return file


def write_csv(table: pd.DataFrame, file: Path, encoding: str = "utf-8") -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, lambda path: write_table(table, path, encoding))


def _fill(out: Path, table: pd.DataFrame, source: Path, link: bool) -> None:
    """The categories' folders appear in `out` only when every file is there."""
    unfinished, taken = out / UNFINISHED, {UNSORTED, "unlabeled"}
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    for category, rows in table.groupby("category"):
        legal = sanitize_filename(as_text(category), "_", max_len=200).lstrip(".") or "_"
        folder = unfinished / (_free_name(legal, "", taken) if category else UNSORTED)
        folder.mkdir()
        files: set[str] = set()
        for path in map(Path, rows.path):
            (_link if link else shutil.copy2)(source / path, folder / _free_name(path.stem, path.suffix, files))
    for folder in list(unfinished.iterdir()):
        folder.rename(out / folder.name)
    unfinished.rmdir()


def _free_name(stem: str, suffix: str, taken: set[str]) -> str:
    """A name that differs from the taken ones even on a disk that ignores case. It is then taken too."""
    name, number = stem + suffix, 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem} ({number}){suffix}"
    taken.add(name.casefold())
    return name


def _link(image: Path, target: Path) -> None:
    """Windows gives symbolic links to administrators alone, and hard links to anyone."""
    try:
        target.symlink_to(image)
    except OSError as refusal:
        try:
            target.hardlink_to(image)
        except OSError as error:
            reasons = f"{refusal.strerror}; {error.strerror}"
            raise OSError(f"cannot link {image} ({reasons}): export to its own drive, or leave out --link") from error

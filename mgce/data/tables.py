"""Every table that we read or write: CSV, TSV, xlsx or a DataFrame. Names stay text, and read back unchanged."""

import codecs
import csv
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from mgce.data._header import TOP_ROWS, Header, guessed_header, letters, named_header
from mgce.data._workbooks import Doubtful, visible_sheets
from mgce.data.collection import MAX_IMAGES
from mgce.data.names import NO_LABEL, number_as_text

Table: TypeAlias = str | os.PathLike | pd.DataFrame
MAX_BYTES = 500_000_000  # of a table, unpacked
LABEL_COLUMNS = ("label", "truth")  # where -1 and "unlabelled" mean no label
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet would run a cell that starts so


class _Sheet(NamedTuple):
    """A sheet of a workbook, or a text file as one separator splits it."""

    name: str
    top: list[list[str]]  # its first rows
    rows: Iterator[list[str]]  # all of them
    separator: str = ""


def read_table(
    table: Table,
    needs: Sequence[str],
    optional: Sequence[str] = (),
    *,
    others: bool | re.Pattern[str] = False,
    blank_rows: bool = False,
    exact: bool = False,
    is_path: Callable[[str], bool] | None = None,
) -> pd.DataFrame:
    """The rows below the header, as text, indexed by their numbers in a spreadsheet. No label is "".

    Args:
        needs: the columns that it must have, under these names or the usual others.
        optional: the columns that are read if it has them.
        others: read the remaining columns too, under their own headers; or those whose letters fit this pattern.
        blank_rows: keep them.
        exact: the table is one of ours, so it is UTF-8, and a space around a name belongs to the name.
        is_path: says whether a cell names an image. With it, the columns are found whatever their headers.
    """
    where = name_of(table)
    try:
        sheet, header = _find_header(where, _sheets(table, exact), needs, optional, is_path)
        remaining = header.other_places() if others else {}
        if isinstance(others, re.Pattern):
            remaining = {name: place for name, place in remaining.items() if others.fullmatch(letters(name))}
        places = header.places | {unguard(name): place for name, place in remaining.items()}
        rows = _without_open_quotes(where, sheet, header, is_path) if sheet.separator else sheet.rows
        body = dict(_body(where, header, rows, places, exact))
    except (BadZipFile, KeyError, ParseError, csv.Error) as error:
        raise ValueError(f"{where} is damaged, or is no table: {error}") from error
    text = pd.DataFrame(list(body.values()), list(body), list(places), dtype=object)
    return text if blank_rows else text[(text != "").any(axis=1)]


def write_table(table: pd.DataFrame, path: Path, encoding: str = "utf-8") -> None:
    """As CSV, with apostrophes wherever a spreadsheet or read_table() would not take a name as it is."""
    cells = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        cells[name] = pd.Series([_as_cell(value, name) for value in table[name]], table.index, object)
    header = [guard(str(name)) for name in table]
    cells.to_csv(path, index=False, header=header, encoding=encoding, lineterminator="\r\n", errors="surrogateescape")


def name_of(table: Table) -> str:
    """What a message calls it."""
    return "the table" if isinstance(table, pd.DataFrame) else str(table)


def refuse_rows(table: Table, cells: pd.Series, faulty: pd.Series | np.ndarray, problem: str) -> None:
    """An error that gives the first `faulty` row, and its cell in this column of read_table()."""
    if faulty.any():
        number = cells.index[faulty].min()
        raise ValueError(f"{name_of(table)}, row {number}: {cells[number]!r} {problem}")


def guard(text: str) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _as_cell(value: Any, column: str) -> Any:
    if not isinstance(value, str):
        return value
    return guard(f"'{value}'" if column in LABEL_COLUMNS and _needs_apostrophes(value) else value)


def _from_cell(cell: str, column: str, exact: bool) -> str:
    cell = str(cell) if exact else cell.strip()
    if column not in LABEL_COLUMNS:
        return unguard(cell)
    if NO_LABEL.fullmatch(cell) and not exact:
        return ""
    label = unguard(cell)
    return label[1:-1] if _in_apostrophes(label) and _needs_apostrophes(label) else label


def _in_apostrophes(label: str) -> bool:
    return len(label) > 2 and label[0] == label[-1] == "'"


def _needs_apostrophes(label: str) -> bool:
    """Whether a class's name would be trimmed or dropped without them. The class -1 is safe, by its guard."""
    while _in_apostrophes(label):
        label = label[1:-1]
    dropped = bool(label and NO_LABEL.fullmatch(guard(label)))
    return dropped or label != label.strip() or "\n" in label


def _sheets(table: Table, exact: bool) -> list[_Sheet]:
    if isinstance(table, pd.DataFrame):
        table = table.reset_index(drop=table.index.name in (None, *table))
        values = chain([table.columns], table.itertuples(index=False))
        return [_sheet("", ([number_as_text(value) for value in row] for row in values))]
    file = Path(table).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"there is no table at {file}")
    if file.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"cannot read {file}: save it as .xlsx or as CSV")
    is_workbook = file.suffix.lower() in (".xlsx", ".xlsm")
    n_bytes = sum(entry.file_size for entry in ZipFile(file).infolist()) if is_workbook else 0
    if max(n_bytes, file.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{file} is past the limit of {MAX_BYTES // 10**6} MB for a table")
    if is_workbook:
        return [_sheet(name, rows) for name, rows in visible_sheets(file.read_bytes())]

    text = _read_text(file, exact)
    _check_length(file, text.count("\n") - TOP_ROWS)

    def split(text: str, separator: str) -> Iterator[list[str]]:
        yield from csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=not exact)

    start = text[: csv.field_size_limit()]  # under a wrong separator, one cell may run on and on
    return [_Sheet("", list(islice(split(start, s), TOP_ROWS)), split(text, s), s) for s in ",;\t|"]


def _sheet(name: str, rows: Iterator[list[str]]) -> _Sheet:
    top = list(islice(rows, TOP_ROWS))
    return _Sheet(name, top, chain(top, rows))


def _read_text(file: Path, exact: bool) -> str:
    content = file.read_bytes()
    if exact or content.startswith(codecs.BOM_UTF8):  # as we write it, with a file name's stray bytes as they are
        return content.decode("utf-8-sig", "surrogateescape")
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if not (decoded.original_encoding or "utf").startswith("utf"):
        warnings.warn(
            f"{file} is not UTF-8, and is read as {decoded.original_encoding}, which is a guess: "
            "if names look wrong, save it as CSV UTF-8",
            stacklevel=1,
        )
    return decoded.unicode_markup or ""


def _find_header(
    where: str,
    sheets: list[_Sheet],
    needs: Sequence[str],
    optional: Sequence[str],
    is_path: Callable[[str], bool] | None,
) -> tuple[_Sheet, Header]:
    """The right sheet, or the right separator, is that under which the header appears."""
    found = [(sheet, header) for sheet in sheets if (header := named_header(where, sheet.top, needs, optional))]
    if is_path and not found:
        guesses = [guessed_header(where, sheet.top, needs, optional, is_path) for sheet in sheets]
        found = [(sheet, header) for sheet, header in zip(sheets, guesses, strict=True) if header]
    if not found:
        raise ValueError(f"{where} needs a header row that names the columns ({' and '.join(needs)})")
    if len(names := [sheet.name for sheet, _ in found if sheet.name]) > 1:
        raise ValueError(f"{where} has such a table on several sheets ({', '.join(names)}): keep one")
    return max(found, key=lambda pair: len(pair[1].cells))


def _without_open_quotes(
    where: str, sheet: _Sheet, header: Header, is_path: Callable[[str], bool] | None
) -> Iterator[list[str]]:
    """Refuses a row that holds other rows inside a quote, or that has spilt over the header's columns."""
    number = 0
    place = header.places.get("path", 0)
    width = max(header.places.values()) + 1
    try:
        for number, cells in enumerate(sheet.rows, 1):
            inner_rows = (line.split(sheet.separator) for cell in cells for line in cell.splitlines()[1:])
            if is_path and any(len(inner) >= width and is_path(inner[place].strip(' "')) for inner in inner_rows):
                raise ValueError(f"{where}, row {number}: a quote is left open, and swallows the rows below it")
            if number > header.number and "".join(cells[len(header.cells) :]).strip():
                advice = f"quote a name that holds {sheet.separator!r}"
                raise ValueError(f"{where}, row {number}: it has more cells than the header; {advice}")
            yield cells
    except csv.Error as error:
        raise ValueError(f"{where}, row {number + 1}: {error}; is a quote left open?") from error


def _body(
    where: str, header: Header, rows: Iterator[list[str]], places: dict[str, int], exact: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row's number, and its text in the columns that are read."""
    warned = False
    for number, cells in islice(enumerate(rows, 1), header.number, None):
        _check_length(where, number - header.number)
        used = {column: cells[place] if place < len(cells) else "" for column, place in places.items()}
        for column, cell in used.items():
            if isinstance(cell, Doubtful) and cell.fatal:
                raise ValueError(f"{where}: {cell.why}")
            if isinstance(cell, Doubtful) and not warned:
                warnings.warn(f"{where}: {cell.why}", stacklevel=1)
                warned = True
            if "\n" in cell.strip() and not (exact or column == "path" or _in_apostrophes(cell.strip())):
                raise ValueError(f"{where}, row {number}: the {column} runs over several lines; is a quote left open?")
        if cells != header.cells:  # two tables, one pasted under the other
            yield number, [_from_cell(cell, column, exact) for column, cell in used.items()]


def _check_length(where: str | Path, n_rows: int) -> None:
    if n_rows > MAX_IMAGES:
        raise ValueError(f"{where} has more than the limit of {MAX_IMAGES:,} rows")

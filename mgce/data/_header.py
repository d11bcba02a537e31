"""Which row of a table is its header, and which column is which."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mgce.data.names import some

TOP_ROWS = 100  # the header, and the first rows under it, lie among these
_CLASS = {"labels", "class", "classname", "category", "species"}
# What else people call a column, the likelier names first. Its own name wins over them all.
OTHER_NAMES = {
    "path": [{"file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "photo", "paths"}],
    "relative_path": [{"folder", "subfolder", "directory"}],
    "label": [_CLASS],
    "truth": [{"label"}, _CLASS],
    "class": [{"label", "classname"}, {"species", "name"}],
    "category": [{"cluster", "clusterid", "prediction", "predicted", "pred"}],
}


class Header(NamedTuple):
    number: int  # of its row
    cells: list[str]
    places: dict[str, int]  # of the columns that were asked for

    def other_places(self) -> dict[str, int]:
        """The remaining columns that have a header. pandas calls a saved index "Unnamed: 0"."""
        named = {cell.strip(): i for i, cell in enumerate(self.cells) if not re.fullmatch(r"\s*|Unnamed: \d+", cell)}
        return {name: place for name, place in named.items() if place not in self.places.values()}


def named_header(where: str, top: list[list[str]], needs: Sequence[str], optional: Sequence[str]) -> Header | None:
    """The first row that names all the columns that are needed."""
    for number, cells in enumerate(top, 1):
        places = _places(where, cells, [*needs, *optional])
        if all(column in places for column in needs):
            return Header(number, cells, places)
    return None


def guessed_header(
    where: str, top: list[list[str]], needs: Sequence[str], optional: Sequence[str], is_path: Callable[[str], bool]
) -> Header | None:
    """The row above the first image. The path is the column that names the images, and the label the one left."""
    first = next((i for i, cells in enumerate(top) if any(is_path(cell.strip()) for cell in cells)), 0)
    number = next((i + 1 for i in reversed(range(first)) if "".join(top[i]).strip()), None)
    if number is None or len(cells := top[number - 1]) < 2:
        return None
    header = Header(number, cells, _places(where, cells, needs))
    extra = _places(where, cells, optional)

    def n_images(place: int) -> int:
        return sum(map(is_path, {row[place].strip() for row in top[first:] if place < len(row)}))

    for column in (column for column in needs if column not in header.places):
        left = header.other_places()
        if column == "path":
            most = max(map(n_images, left.values()), default=0)
            left = {name: place for name, place in left.items() if n_images(place) == most > 0}
        left = {name: place for name, place in left.items() if place not in extra.values()} or left
        if not left:
            return None
        header.places[column] = _only(where, column, left)
    header.places.update({column: place for column, place in extra.items() if place not in header.places.values()})
    return header


def _places(where: str, cells: list[str], columns: Sequence[str]) -> dict[str, int]:
    """The place of each of `columns` that this row names."""
    places: dict[str, int] = {}
    free = {place: letters(cell) for place, cell in enumerate(cells)}
    choices = [(column, {letters(column)}) for column in columns]
    choices += [(column, names) for column in columns for names in OTHER_NAMES.get(column, [])]
    for column, names in choices:
        found = {f"{cells[place]} (column {place + 1})": place for place, word in free.items() if word in names}
        if found and column not in places:
            places[column] = _only(where, column, found)
            del free[places[column]]
    return {column: places[column] for column in columns if column in places}


def _only(where: str, column: str, candidates: dict[str, int]) -> int:
    if len(candidates) > 1:
        raise ValueError(
            f"{where}: {some(candidates, 20)} could each be the {column}: name one of them, alone, {column}"
        )
    return next(iter(candidates.values()))


def letters(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())

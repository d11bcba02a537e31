"""What a spreadsheet shows is what we read, or we say why not."""

import datetime
from zipfile import ZipFile

import openpyxl
import pytest

from mgce.data.matching import labels_of_images


@pytest.fixture
def read(tmp_path):
    def read(*labels, change=lambda sheet: None, stored=None):
        """`stored` replaces a part of the XML: openpyxl itself writes no formula's value."""
        book, paths = openpyxl.Workbook(), [f"{i}.jpg" for i in range(len(labels))]
        for row in [("path", "label", "notes"), *((path, x, "#REF!") for path, x in zip(paths, labels, strict=True))]:
            book.active.append(row)
        change(book.active)
        book.save(tmp_path / "plain.xlsx")
        with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(tmp_path / "labels.xlsx", "w") as edited:
            for name in plain.namelist():
                xml = plain.read(name).replace(b"<v></v>", b"<v/>").replace(b"<v />", b"<v/>")
                edited.writestr(name, xml.replace(*stored) if stored else xml)
        return labels_of_images(tmp_path / "labels.xlsx", tmp_path, paths)

    return read


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!"])
def test_an_error_is_refused_with_its_cell(read, error):
    with pytest.raises(ValueError, match=f"cell B3 holds the error {error}"):
        read("wren", error)


def test_a_formula_is_read_by_its_stored_value(read):
    for stored in (None, (b"<v/>", b"<v>0</v>")):  # as openpyxl and XlsxWriter leave it
        with pytest.raises(ValueError, match="cell B3 holds a formula with no stored value"):
            read("wren", "=B2", stored=stored)
    for value, label in ((b"wren", "wren"), (b"", None)):
        computed = (b'"B3"><f>B2</f><v/>', b'"B3" t="str"><f>B2</f><v>%s</v>' % value)
        assert read("wren", "=B2", stored=computed) == ["wren", label]


@pytest.mark.filterwarnings("error")
def test_numbers_are_read_as_shown(read):
    def formats(sheet):
        sheet["B2"].number_format, sheet["B3"].number_format, sheet["B4"].number_format = "000", "0.00", "000"

    assert read(7, 1.5, -1, 12.0, 0.1 + 0.2, True, change=formats) == ["007", "1.50", None, "12", "0.3", "TRUE"]


def test_a_date_gets_a_warning(read):
    with pytest.warns(UserWarning, match="cell B2 holds a date"):
        assert read(datetime.datetime(2024, 3, 1)) == ["2024-03-01 00:00:00"]


def test_a_merged_label_holds_for_all_its_rows(read):
    assert read("wren", None, None, None, change=lambda sheet: sheet.merge_cells("B2:B4")) == ["wren"] * 3 + [None]

"""Folders and label tables, as people really make them."""

import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from pillow_heif import from_pillow

from mgce.curate.source import Source
from mgce.data import collection, folder, tables
from mgce.data.collection import Collection
from mgce.data.images import read_image
from mgce.data.matching import labels_of_images, labels_of_vectors
from mgce.data.tables import write_table

pytestmark = pytest.mark.filterwarnings("ignore:.*may mean no label")

PATHS = ["a/1.jpg", "a/2.JPG", "b/1.jpg", "b/é.png", "top.webp"]
LABELS = ["NA", "007", "None", "Mésange, 鳥", None]
CLEAN = 'path,label\na/1.jpg,NA\na/2.JPG,007\nb/1.jpg,None\nb/é.png,"Mésange, 鳥"\ntop.webp,\n'


def touch(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


@pytest.fixture
def read(tmp_path):
    photos = touch(tmp_path / "photos", PATHS)

    def labels(content, name="labels.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source.read(photos, tmp_path / name).labels

    return labels


def test_subfolders_label_and_litter_is_ignored(tmp_path):
    images = ["Unlabelled/x.jpg", "fox/a.JPG", "fox/2019/b.tif", "loose.heic", "unlabeled/deep/y.png"]
    litter = [".DS_Store", "fox/Thumbs.db", "fox/._a.JPG", ".ipynb_checkpoints/a.jpg", "__MACOSX/fox/a.jpg"]
    touch(tmp_path, [*images, *litter, "fox/raw.CR2"])
    (tmp_path / "fox/loop").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match=r"left out: 1 \.cr2$"):
        source = Source.read(tmp_path)
    assert dict(zip(source.paths, source.labels, strict=True)) == {p: "fox" if "fox" in p else None for p in images}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\t ", ", ").encode("utf-16"),
        CLEAN.replace(",", ";").replace("; ", ", "),
        "My birds,\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label", " Path , LABEL ").replace(",NA", " ,  NA "),
        CLEAN.replace("path,label", "File name,Species"),
        CLEAN.replace("a/", "C:\\Users\\me\\photos\\a\\").replace("b/1", "./photos/b/1"),
        CLEAN.replace("a/2.JPG", "2.jpg").replace("é.png", unicodedata.normalize("NFD", "é.png")),
        CLEAN.replace("top.webp,\n", "a/1.jpg,NA"),
    ],
    ids=[
        "clean",
        "excel",
        "utf-16",
        "semicolons",
        "title",
        "backslashes",
        "spaces",
        "synonyms",
        "absolute",
        "bare",
        "repeated",
    ],
)
def test_a_variant_gives_the_clean_tables_labels(read, content):
    assert read(content) == LABELS


def test_a_workbook_with_a_title_and_other_columns(read, tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("labels")
    for row in [["Survey"], [], ["label", "notes", "path"], *zip([*LABELS[:4], 12], "vwxyz", PATHS, strict=True)]:
        sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    assert read((tmp_path / "book.xlsx").read_bytes(), "labels.xlsx") == [*LABELS[:4], "12"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\ngone.jpg,fox\n", "row 8: 'gone.jpg' is no image"),
        (CLEAN + "a/1.jpg,fox\n", "row 7: a/1.jpg is labelled 'fox', and 'NA' in row 2"),
        ("path,label\n1.jpg,fox\n", "row 2: '1.jpg' could be a/1.jpg or b/1.jpg"),
        (CLEAN.replace('"', ""), "row 5: it has more cells than the header"),
        (CLEAN.replace(",NA", ',"NA'), "row 2: .*(quote)"),
        ("a/1.jpg,fox\n", "needs a header row"),
        ("path,class,species\n", "could each be the label"),
        (b"", "needs a header row"),
    ],
)
def test_a_faulty_table_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_two_spellings_of_a_label_get_a_warning(read):
    with pytest.warns(UserWarning, match="'Fox' and 'fox' are taken as two classes"):
        assert read("path,label\na/1.jpg,fox\nb/1.jpg,Fox\n")[:3] == ["fox", None, "Fox"]


def test_a_table_for_vectors_has_a_row_each(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(3))
    for content, paths in [("label\nfox\n\nowl\n\n", ["0", "1", "2"]), ("path;label\na;fox\n\nb;\nc;owl", list("abc"))]:
        (tmp_path / "y.csv").write_text(content)
        source = Source.read(tmp_path / "x.npy", tmp_path / "y.csv")
        assert (source.paths, source.labels) == (paths, ["fox", None, "owl"])
    (tmp_path / "y.csv").write_text("label\nfox\nowl\n")
    with pytest.raises(ValueError, match="2 rows for 3 vectors"):
        Source.read(tmp_path / "x.npy", tmp_path / "y.csv")


def test_past_a_limit_input_is_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 20)
    with pytest.raises(ValueError, match="past the limit"):
        read(CLEAN)
    monkeypatch.setattr(folder, "MAX_IMAGES", 4)
    with pytest.raises(ValueError, match="limit of 4 images"):
        read(CLEAN)
    for side in (16_000, 60_000):  # a header alone: nothing is decoded
        (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255\n")
        with pytest.raises(ValueError, match=f"huge.pgm is past the limit of {collection.MAX_PIXELS // 10**6} mega"):
            Collection.of([tmp_path / "huge.pgm"])
    (tmp_path / "phone.pgm").write_text("P5 16320 12240 255\n")
    assert len(Collection.of([tmp_path / "phone.pgm"]).keys) == 1


def test_an_iphones_heic(tmp_path):
    from_pillow(Image.new("RGB", (64, 64), (200, 30, 30))).save(tmp_path / "a.HEIC")
    assert read_image(tmp_path / "a.HEIC", at_least=16).getpixel((4, 4)) == pytest.approx((200, 30, 30), abs=4)


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ('path,label,notes\na/1.jpg,wren,"blurred\na/2.JPG,owl,\nb/1.jpg,fox,\n', 2),
        ('path;label;notes\ntop.webp;;\na/1;wren;"blurred\na/2;owl;\nb/1;fox;wing 5"\n', 3),  # a second one closes it
        ('notes,path,label\n"blurred,a/1.jpg,wren\n,a/2.JPG,owl\n', 2),
        ('path,label,"notes\na/1.jpg,wren,\n', 1),
        ('path,label,notes\na/1.jpg,wren,"blurred\n' + "a/2.JPG,owl,\n" * 20_000, 2),
    ],
    ids=["open", "closed later", "first column", "header", "long"],
)
def test_an_open_quote_is_named_with_its_row(read, content, row):
    with pytest.raises(ValueError, match=f"row {row}: .*quote"):
        read(content)


def test_an_open_quote_in_a_table_for_vectors(tmp_path):
    (tmp_path / "y.csv").write_text('label,notes\nfox,\nowl,"dark\nwren,\n')
    with pytest.raises(ValueError, match="row 3: a quote is left open"):
        labels_of_vectors(tmp_path / "y.csv", 3)


def test_a_note_may_hold_quotes_and_lines(read):
    notes = ['"at dusk, far off,\nlike\na/2.JPG"', '"very" dark', '5" long']
    rows = [f"{path},wren,{note}" for path, note in zip(PATHS, notes, strict=False)]
    assert read("\n".join(["path,label,notes", *rows]))[:3] == ["wren"] * 3


@pytest.mark.parametrize("minus_one", ["-1", "-1.0", "-1,00", "-1.000000000000000000e+00", "−1"])
def test_minus_one_is_no_label_however_it_is_written(read, minus_one):
    assert read(f"path;label\na/1.jpg;0.0\na/2.JPG;{minus_one}\nb/1.jpg;-1.5\n")[:3] == ["0.0", None, "-1.5"]


@pytest.mark.parametrize("word", ["NA", "NaN", "<NA>", "NULL", "\\N", "None", "n/a", "#N/A", "?", "-", ".", "-999"])
def test_another_programs_no_value_is_kept_with_a_warning(read, word):
    with pytest.warns(UserWarning, match="may mean no label"):
        assert read(f"path,label\na/1.jpg,{word}\n")[0] == word


@pytest.mark.parametrize(("label", "encoding"), [("Möwe", "cp850"), ("Grünfink", "cp850"), ("чайка", "cp1251")])
def test_a_guessed_encoding_is_named(read, label, encoding):
    with pytest.warns(UserWarning, match=r"is read as \S+, which is a guess"):
        read(f"path,label\na/1.jpg,{label}\n".encode(encoding))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_no_guess(read, encoding):
    assert read("path,label\na/1.jpg,Möwe\na/2.JPG,'Apapane\n".encode(encoding))[:2] == ["Möwe", "'Apapane"]


@pytest.mark.filterwarnings("ignore")
@given(
    st.lists(
        st.sampled_from(["'", "-1", ".0", " ", "\n", "=", '"', ";", "unlabelled", "nan", "鳥", "\udce9"]), min_size=1
    )
)
@example(["-1"])
@example(["unlabelled"])
@example(["' wren '"])
def test_whatever_we_write_we_read_back(tmp_path_factory, parts):
    file, name = tmp_path_factory.getbasetemp() / "written.csv", "".join(parts)
    paths = [f"{name}/1.jpg", "2.jpg"]
    write_table(pd.DataFrame({"path": paths, "label": [name, ""]}, dtype=object), file, "utf-8-sig")
    assert labels_of_images(file, file.parent, paths) == [name, None]


def test_too_many_rows_are_refused_before_any_is_read(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_IMAGES", 5)
    assert read("Title\n" + CLEAN) == LABELS
    with pytest.raises(ValueError, match="limit of 5 rows"):
        read(CLEAN + "a/1.jpg,NA")
    monkeypatch.delattr(tables, "_body")
    with pytest.raises(ValueError, match="limit of 5 rows"):
        read(CLEAN + "a/1.jpg,NA\n" * 200)

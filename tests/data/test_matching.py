"""A label lands on the image that its row means, or on none."""

import pandas as pd
import pytest

from mgce.data.matching import labels_of_images
from mgce.data.tables import read_table, write_table

SITES = ["siteA/1.jpg", "siteA/2.jpg", "siteB/1.jpg"]


@pytest.fixture
def read(tmp_path):
    def read(text, paths=SITES, folder="photos"):
        (tmp_path / "labels.csv").write_text(text)
        return labels_of_images(tmp_path / "labels.csv", tmp_path / folder, paths)

    return read


def test_another_sites_file_is_refused_and_a_copy_is_not(read, tmp_path):
    for site, content in [("siteA", "fox"), ("siteB", "owl"), ("copy", "fox")]:
        (tmp_path / site / "DCIM").mkdir(parents=True)
        (tmp_path / site / "DCIM/IMG_1.JPG").write_text(content)
    for start in (f"{tmp_path}/", ""):
        with pytest.raises(ValueError, match=r"row 2: .* is another file"):
            read(f"path,label\n{start}siteB/DCIM/IMG_1.JPG,owl\n", ["IMG_1.JPG"], "siteA/DCIM")
        for site in ("siteA", "copy"):
            assert read(f"path,label\n{start}{site}/DCIM/IMG_1.JPG,fox\n", ["IMG_1.JPG"], "siteA/DCIM") == ["fox"]


def test_a_folder_that_was_renamed(read):
    rows = "path,label\nD:\\Field work\\cameras\\siteA\\1.jpg,fox\nD:\\Field work\\cameras\\siteB\\1.jpg,owl\n"
    assert read(rows + "siteA/2.jpg,hare\n", [*SITES, "1.jpg"]) == ["fox", "hare", "owl", None]
    assert read("path,label\nsiteB/1,owl\n", [f"2024/{path}" for path in SITES]) == [None, None, "owl"]


@pytest.mark.parametrize(
    ("rows", "paths", "message"),
    [
        (["D:/x/siteB/2.jpg"], SITES, "row 2: .* is no image"),
        (["D:/photos/siteB/2.jpg"], ["2.jpg"], "row 2: .* is no image"),
        (["D:/siteA/photos/1.jpg", "D:/siteB/photos/2.jpg"], ["1.jpg", "2.jpg"], "row 3: .* in another folder"),
        (["1.jpg", "siteB/2.jpg"], ["1.jpg", "2.jpg"], "row 3: .* in another folder"),
    ],
)
def test_a_name_alone_is_not_enough_where_the_folders_differ(read, rows, paths, message):
    with pytest.raises(ValueError, match=message):
        read("path,label\n" + "".join(f"{row},fox\n" for row in rows), paths)


@pytest.mark.parametrize("label", ["Species", "Animal"])
def test_a_camera_traps_folder_and_file_are_joined(read, label):
    header = f"File,RelativePath,{label}\n"
    assert read(header + "1.jpg,siteB,owl\n1.jpg,siteA\\,fox\n2.jpg,siteA/2.jpg,hare\n") == ["fox", "hare", "owl"]
    with pytest.raises(ValueError, match=r"'siteB/2\.jpg' is no image"):
        read(header + "2.jpg,siteB,owl\n")


@pytest.mark.parametrize(
    "header", ["id,label", "image_id,label", "img_path,label", "filepaths,labels", "id,breed", "Image,Id", "Bild;Art"]
)
def test_two_columns_are_read_whatever_their_headers(read, header):
    rows = "0,1\n1,1\n2,0\n".replace(",", ";" if ";" in header else ",")  # the labels could be images too
    assert read(f"My dogs\n\n{header}\n{rows}", ["0.jpg", "1.jpg", "2.jpg"]) == ["1", "1", "0"]


def test_the_images_may_come_last_and_after_pandas_index(read):
    assert read(",breed,id\n0,pug,siteB/1\n") == [None, None, "pug"]


def test_several_candidates_are_listed(read):
    with pytest.raises(ValueError, match="'age', 'breed' could each be the label"):
        read("id,breed,age\nsiteB/1,pug,3\n")


def test_a_truth_column_wins_over_the_label_and_a_dataframe_is_a_table():
    table = pd.DataFrame({"path": SITES, "label": [3, None, -1], "truth": ["a", "b", "c"]})
    assert labels_of_images(table, None, SITES, "truth") == ["a", "b", "c"]
    assert labels_of_images(table[["path", "label"]], None, SITES, "truth") == ["3", None, None]


def test_our_own_tables_stay_text_and_read_back_exactly(tmp_path):
    names = ["=1+1", " a ", "-1", "'@x", "two\r\nlines", "NA", "007", "unlabelled", "R\udcf6tel"]
    table = pd.DataFrame({"path": names, "label": names, "=x": names}, dtype=object).assign(score=-0.5)
    write_table(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"path,label,'=x,score\r\n'=1+1,'=1+1,'=1+1,-0.5\r\n")
    read = read_table(tmp_path / "t.csv", ["path", "label"], others=True, exact=True)
    assert read.to_dict("list") == table.assign(score="-0.5").to_dict("list")

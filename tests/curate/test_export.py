import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from mgce import Review, discover, export
from mgce.cli import main


def sizes(folder):
    return {place.name: len(list(place.iterdir())) for place in folder.iterdir()}


@pytest.mark.parametrize("link", [False, True])
def test_export_makes_a_folder_per_category_as_reviewed(home, capsys, link):
    Review.open(home / "run").junk("unlabelled/red2.png")
    command = ["export", str(home / "run"), "--out", str(home / "sorted"), *["--link"] * link]
    assert main(command) == 0
    found = sizes(home / "sorted")
    assert (sum(found.values()), found["-1"], found["new-001"]) == (79, 17, 16)
    copy = home / "sorted/=1+1/green2.png"
    assert (copy.is_symlink(), copy.read_bytes()) == (link, (home / "photos/unlabelled/green2.png").read_bytes())
    assert main(command) == main(["export", str(home / "run"), "--out", str(home / "photos/sorted")]) == 1
    assert "inside the images' folder" in capsys.readouterr().err


def test_links_need_no_privilege(home, monkeypatch):
    def refuse(*_):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    Review(home / "run").export(home / "sorted", link=True)
    assert (home / "sorted/=1+1/green2.png").samefile(home / "photos/unlabelled/green2.png")
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    with pytest.raises(OSError, match="leave out --link"):
        Review(home / "run").export(home / "other", link=True)
    assert Review(home / "run").export(home / "other") == 80  # the advice works


def test_an_export_that_fails_halfway_leaves_nothing_in_the_way(home, monkeypatch):
    copies, copy = [], shutil.copy2

    def fill_up(image, target):
        copies.append(image)
        if len(copies) == 30:
            target.write_bytes(b"half")
            raise OSError("No space left on device")
        copy(image, target)

    monkeypatch.setattr(shutil, "copy2", fill_up)
    with pytest.raises(OSError, match="No space"):
        Review(home / "run").export(home / "sorted")
    assert not list((home / "sorted").glob("[!.]*"))
    assert Review(home / "run").export(home / "sorted") == 80
    exported = sorted(file.read_bytes() for file in (home / "sorted").rglob("*") if file.is_file())
    assert exported == sorted(file.read_bytes() for file in (home / "photos").rglob("*.png"))


def test_a_class_folder_named_in_latin_1_is_exported(home, tiny):
    (home / "photos/=1+1/broken.jpg").unlink()
    (home / "photos/=1+1").rename(home / "photos" / os.fsdecode(b"Gr\xfcn"))
    discover(home / "photos", home / "latin", **tiny | {"epochs": 0, "report": True})
    assert "Grün" in (home / "latin/report.html").read_text()
    Review.open(home / "latin").move("unlabelled/red2.png", "Grün")
    export(home / "latin", home / "sorted", home / "manifest.csv")
    assert sizes(home / "sorted")["Grün"] == 17


def test_a_replaced_photograph_is_reported(home):
    shutil.copy2(home / "photos/unlabelled/red2.png", home / "photos/unlabelled/green2.png")
    with pytest.warns(UserWarning, match=r"1 image changed or replaced since the run \(unlabelled/green2.png\)"):
        Review(home / "run").export(home / "sorted")
    assert [file.parent.name for file in home.glob("sorted/*/green2.png")] == ["unlabelled"]


def test_the_manifest_tells_decisions_from_guesses(home, capsys):
    review = Review.open(home / "run")
    review.move("unlabelled/green2.png", "moss")
    review.move("unlabelled/green4.png", "")
    review.junk("unlabelled/green6.png")
    (home / "photos/unlabelled/green8.png").unlink()
    command = ["export", str(home / "run"), "--manifest", str(home / "manifest.csv")]
    assert main(command) == main(command) == 0
    table = pd.read_csv(home / "manifest.csv", keep_default_na=False, dtype=str).set_index("path")
    rows = table.loc[["'=1+1/green1.png", *(f"unlabelled/green{i}.png" for i in (2, 4, 6, 8))]]
    assert rows[["category", "decided_by", "decision", "ruled_out", "file"]].to_numpy().tolist() == [
        ["'=1+1", "label", "", "", ""],
        ["moss", "person", "moved", "'=1+1", ""],
        ["", "person", "removed", "'=1+1", ""],
        ["", "person", "junk", "", ""],
        ["'=1+1", "model", "", "", "missing"],
    ]
    assert ((table.confidence != "") == (table.decided_by == "model")).all()
    assert main([*command[:3], str(home / "run/assignments.csv")]) == 1
    assert "is no earlier manifest" in capsys.readouterr().err


@pytest.mark.parametrize(("out", "manifest"), [("photos", "manifest.csv"), ("sorted", "run/assignments.csv")])
def test_a_refused_export_writes_neither_the_folder_nor_the_manifest(home, out, manifest):
    with pytest.raises((ValueError, FileExistsError)):
        export(home / "run", home / out, home / manifest)
    assert not (home / "manifest.csv").exists()
    assert not (home / "sorted").exists()


def test_no_export_goes_into_the_images_folder_while_one_stands_in_it(home, monkeypatch):
    monkeypatch.chdir(home / "photos")
    with pytest.raises(ValueError, match="inside the images' folder"):
        export(home / "run", "sorted")

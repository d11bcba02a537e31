"""A run finds its photographs one way, wherever its project has been copied or moved to."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from mgce import MGCE, Review, Workbench, compare, discover, evaluate, export, update
from mgce.curate.source import run_in_review
from mgce.runs.folder import Run
from mgce.runs.places import Photographs
from mgce.runs.rounds import Previous

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"verbose": False, "report": False, "workers": 1}


def forget(run, *keys):
    manifest = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps({key: manifest[key] for key in manifest if key not in keys}))


def found(run):
    photographs = Photographs(Run.read(run))
    return photographs.folder if photographs.found else None


def overwrite(folder, change):
    for file in folder.rglob("*.png"):
        change(Image.open(file)).save(file, compress_level=1)


@pytest.fixture(params=["today", "0.2.0", "0.1.0"])
def copy(request, first_round, tmp_path):
    """Of a project whose original is still there, as each release stored it."""
    copy = shutil.copytree(first_round, tmp_path / "copy")
    if request.param != "today":
        forget(copy / "run", "relative")
    if request.param == "0.1.0":
        with np.load(copy / "run/trace.npz") as trace:
            kept = {name: trace[name] for name in trace.files if name != "digests"}
        np.savez(copy / "run/trace.npz", **kept)
    return copy


def test_every_tool_reads_the_photographs_beside_a_copied_run(copy, capsys):
    run, photos = copy / "run", copy / "photos"
    said = f"The photographs are read from {photos}."
    truth = pd.DataFrame({"path": ["unlabelled/grey0.png", "unlabelled/yellow2.png"], "label": ["grey", "yellow"]})
    assert said in Workbench(run).opening["said"]
    for pictures in (evaluate(run, truth).pictures, compare([run, run]).pictures):
        assert pictures["unlabelled/grey0.png"] == photos / "unlabelled/grey0.png"
    assert said in capsys.readouterr().out
    export(run, copy / "sorted", link=True)
    assert said in capsys.readouterr().out
    assert all(link.resolve().is_relative_to(photos) for link in copy.glob("sorted/*/*"))
    Image.new("RGB", (40, 40), "violet").save(photos / "added.png")
    assert "added.png" in update(run, copy / "next", workers=1).assignments_.path.tolist()
    assert said in capsys.readouterr().out
    assert "reads the originals from ../photos/" in (copy / "next/report.html").read_text()


def test_a_run_that_was_copied_alone_reads_the_stored_place(copy, first_round):
    shutil.rmtree(copy / "photos")
    assert found(copy / "run") == first_round / "photos"


def test_a_folder_is_known_by_its_contents_and_not_by_its_names(home):
    shutil.copytree(home / "photos", home / "others/photos")
    shutil.copytree(home / "run", home / "others/run")
    overwrite(home / "others/photos", lambda image: image.rotate(180))
    assert found(home / "others/run") == home / "photos"
    shutil.rmtree(home / "others")

    copy = shutil.copytree(home, home / "copy")
    for number, file in enumerate(sorted(copy.glob("photos/*/*"))):  # most are deleted, and the rest renamed
        file.unlink() if number % 5 else file.rename(copy / f"photos/{number}.png")
    assert found(copy / "run") == copy / "photos"


def test_a_namesake_nearer_to_a_run_that_has_not_moved_is_not_read(home, tiny):
    shutil.copytree(home / "photos", home / "work/photos")
    discover(home / "photos", home / "work/run", **tiny | {"epochs": 0})
    assert found(home / "work/run") == home / "photos"


def test_other_photographs_in_its_place_are_refused_and_edited_ones_are_not(home):
    Review.open(home / "run").move("unlabelled/grey0.png", "slate")
    shutil.copytree(home / "photos", home / "renamed")
    overwrite(home / "photos", lambda image: Image.new("RGB", image.size, "violet"))
    assert "are not in" in Workbench(home / "run").opening["said"]
    for use in (export, update):
        with pytest.raises(FileNotFoundError, match=r"are not in .* --source"):
            use(home / "run", home / "out")
    (home / "holiday").mkdir()
    Image.new("RGB", (40, 40)).save(home / "holiday/beach.png")
    with pytest.raises(FileNotFoundError, match="are not in"):
        update(home / "run", home / "out", source=home / "holiday")
    shutil.copytree(home / "renamed", home / "photos", dirs_exist_ok=True)
    overwrite(home / "photos", lambda image: image)
    table = update(home / "run", home / "next", **QUIET).assignments_.set_index("path")
    assert table.category["unlabelled/grey0.png"] == "slate"


def test_a_list_of_files_moves_with_its_run(photos, tiny, tmp_path):
    folder = shutil.copytree(photos[0][0].parent, tmp_path / "old/photos")
    MGCE(**tiny | {"epochs": 0}).fit([folder / file.name for file in photos[0]], photos[1], out=tmp_path / "old/run")
    new = (tmp_path / "old").rename(tmp_path / "new")
    update(new / "run", new / "next", **QUIET)
    assert Review.open(new / "run").export(new / "sorted") == 80


def test_a_backbone_is_known_by_its_weights_and_not_by_its_place(home, tiny, monkeypatch):
    starts_afresh, keep = [], Previous.keep
    monkeypatch.setattr(Previous, "keep", lambda self, new: starts_afresh.append(self.added.all()) or keep(self, new))
    moved, again, other = (str(home / f"{name}.safetensors") for name in ("moved", "again", "other"))
    for copy in (moved, again):
        shutil.copy(tiny["backbone"], copy)
    save_file({name: 1.01 * tensor for name, tensor in load_file(moved).items()}, other)
    for backbone in (moved, again):  # the second call finds the round that the first has made
        update(home / "run", home / "second", backbone=backbone, **QUIET)
    with pytest.raises(FileExistsError, match="things have changed"):
        update(home / "run", home / "second", backbone=other, **QUIET)
    update(home / "run", home / "third", backbone=other, **QUIET)
    assert starts_afresh == [False, True]


def test_a_review_is_found_by_its_photographs(home):
    assert run_in_review(home, home / "photos") is None
    Review.open(home / "run").junk("unlabelled/grey0.png")
    few = shutil.copytree(home / "photos/-1", home / "few/-1").parent
    renamed = shutil.copytree(home / "photos", home / "renamed")
    assert [run_in_review(home, folder) for folder in (few, renamed)] == [None, home / "run"]
    shutil.rmtree(home / "photos")
    (renamed / "unlabelled").rename(renamed / "unsorted")
    assert run_in_review(home, renamed) == home / "run"


@pytest.fixture
def vectors(blob_vectors, tmp_path):
    """A project of x.npy, labels.csv and a run in which c is named."""
    (project := tmp_path / "project").mkdir()
    x, labels, paths = blob_vectors
    np.save(project / "x.npy", x)
    pd.DataFrame({"path": paths, "label": labels}).to_csv(project / "labels.csv", index=False)
    discover(project / "x.npy", project / "run", project / "labels.csv", k=10, **QUIET)
    Review.open(project / "run").move([f"c{i}" for i in range(15)], "cricket")
    return project


def names(model):
    return model.assignments_.set_index("path").query("status == 'labelled'").category


@pytest.mark.parametrize("unrecorded", [(), ["relative"]])
def test_a_copy_reads_its_own_vectors_and_table(vectors, unrecorded):
    copy = shutil.copytree(vectors, vectors.with_name("copy"))
    forget(copy / "run", *unrecorded)
    x = np.load(copy / "x.npy")
    np.save(copy / "x.npy", np.r_[x, x[-1:] + 0.1])
    (copy / "labels.csv").write_text((copy / "labels.csv").read_text() + "g0,gnat\n")
    assert names(update(copy / "run", copy / "next", **QUIET))["g0"] == "gnat"


def test_decisions_stay_with_their_paths_under_new_vectors(vectors):
    x, table = np.load(vectors / "x.npy"), pd.read_csv(vectors / "labels.csv")
    order = np.random.default_rng(0).permutation(90)
    np.save(vectors / "x.npy", (x @ np.random.default_rng(1).normal(size=(16, 24)))[order])
    table.iloc[order].to_csv(vectors / "labels.csv", index=False)
    now = names(update(vectors / "run", vectors / "next", **QUIET))
    assert sorted(now.index[now == "cricket"]) == sorted(f"c{i}" for i in range(15))


def test_row_numbers_are_paths_only_while_the_rows_stay(blob_vectors, tmp_path):
    np.save(file := tmp_path / "x.npy", x := blob_vectors[0])
    discover(file, run := tmp_path / "run", k=10, **QUIET)
    Review.open(run).move([30, 31], "cricket")
    np.save(file, -x[1:])
    with pytest.raises(ValueError, match="nothing tells which of the vectors"):
        update(run, tmp_path / "2", **QUIET)
    np.save(file, -x)
    assert names(update(run, tmp_path / "2", **QUIET)).index.tolist() == ["30", "31"]
    np.save(file, -x[1:])
    assert names(update(run, tmp_path / "3", **QUIET)).index.tolist() == ["29", "30"]


def test_a_run_inside_its_photographs_folder_follows_a_new_name(copy):
    (copy / "run").rename(copy / "photos/run")
    renamed = (copy / "photos").rename(copy / "renamed")
    assert found(renamed / "run") == renamed

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mgce import MGCE, load_dataset
from mgce.evaluation.errors import evaluate_run
from mgce.evaluation.evaluate import evaluate
from mgce.evaluation.inputs import benchmark_name
from mgce.evaluation.plots import plot_confusion, plot_mistakes
from mgce.viz.style import Plot


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(Plot, "save", lambda *_: None)


@pytest.fixture
def table(photos, tmp_path):
    """The truth, but with five of the greys a class of their own, named as a formula."""
    labels = [*photos[2][:-5], *["=$x^$"] * 5]
    pd.DataFrame({"path": [file.name for file in photos[0]], "label": labels}).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_the_folder_of_tables_and_plots(fitted, table, tmp_path):
    found = evaluate(fitted[1], table, out := tmp_path / "a" / "b")
    assert json.loads((out / "evaluation.json").read_text()) == found.scores
    assert {"all", "old", "new", "per_class", "nmi", "ari"} <= found.scores.keys()
    assert pd.read_csv(out / "merged.csv").label.tolist() == ["grey", "'=$x^$"]
    assert len(pd.read_csv(out / "images.csv")) == 56
    for name in ("per_class", "confusion", "old_and_new", "mistakes_merged"):
        assert Image.open(out / f"{name}.png").width >= 1000
    assert not (out / "mistakes_split.png").exists()


def test_the_plots_show_the_mistakes(fitted, table):
    found = evaluate(fitted[0], table)
    titles = [ax.get_title(loc="left") for ax in plot_mistakes(found, "merged").axes]
    assert titles[0].startswith("5 of 5 =$x^$ → new-")
    assert titles[1] == "there with grey"
    assert sum(int(cell.get_text()) for cell in plot_confusion(found).axes[0].texts) == 56
    assert not any(ax.images for ax in plot_mistakes(found, "split").axes)
    for wrong, message in [({"kind": "lost"}, "kind must be one of"), ({"label": "pink"}, "class 'pink'")]:
        with pytest.raises(ValueError, match=message):
            plot_mistakes(found, **wrong)


def test_only_an_earlier_evaluation_is_replaced(fitted, photos, table, tmp_path, no_plots):
    evaluate(fitted[1], table, out := tmp_path / "out")
    for name in ("mistakes_merged.png", "notes.txt"):
        (out / name).touch()
    evaluate(fitted[1], photos[2], out)
    assert pd.read_csv(out / "merged.csv").empty
    assert (out / "notes.txt").exists()
    assert not (out / "mistakes_merged.png").exists()

    mine = shutil.copy(table, tmp_path / "images.csv")
    for truth, folder in [(table, tmp_path), (out / "images.csv", out), (table, table)]:
        with pytest.raises(FileExistsError, match="--out"):
            evaluate(fitted[1], truth, folder)
    assert mine.read_bytes() == table.read_bytes()


def test_images_that_have_moved(tiny, photos, table, tmp_path, no_plots):
    files, labels, _ = photos
    MGCE(**tiny | {"epochs": 0}).fit(files, labels, paths=[file.name for file in files], out=tmp_path / "run")
    with pytest.warns(UserWarning, match="--data names their folder"):
        evaluate(tmp_path / "run", table, tmp_path / "out")
    assert list(evaluate(tmp_path / "run", table, data=files[0].parent).pictures.values()) == files


def test_a_benchmarks_run_needs_no_table_even_as_the_first_release_stored_it(tiny, tmp_path):
    model = MGCE(**tiny | {"epochs": 0}).fit_dataset(load_dataset("demo").cut(10), tmp_path)
    found = evaluate(tmp_path)
    assert [found[name] for name in ("all", "old", "new")] == [model.metrics_[name] for name in ("all", "old", "new")]
    assert len(found.pictures) == 2000 and list(found.levels) == ["class", "shape"]  # although no preset was named
    np.savez(tmp_path / "trace.npz", **{name: array for name, array in model.trace_.items() if name != "truth"})
    assert evaluate(tmp_path).scores == found.scores


@pytest.mark.parametrize(
    ("recorded", "name"),
    [
        ({"preset": "cub"}, "cub"),
        ({"preset": None, "benchmark": "cub", "source": "/data/CUB_200_2011"}, "cub"),
        ({"preset": "cub", "benchmark": "cars", "source": "/data/stanford_cars"}, "cars"),
        ({"preset": "nabirds", "benchmark": "nabirds", "source": "/data/nabirds"}, "nabirds"),
        ({"preset": None, "benchmark": "demo", "source": "/photos/demo"}, None),
        ({"preset": "demo", "benchmark": "birds", "source": "/photos/birds"}, None),
    ],
)
def test_neither_a_folders_name_nor_a_borrowed_preset_makes_a_benchmark(fitted, recorded, name):
    assert benchmark_name(replace(fitted[0].run_, manifest=recorded)) == name


def test_a_run_of_the_first_release_takes_its_folders_as_classes_only_if_they_give_its_score(fitted, photos):
    run = fitted[0].run_
    trace = {name: array for name, array in run.trace.items() if name != "truth"}

    def in_folders(classes):
        paths = [f"{name}/{i}.png" for i, name in enumerate(classes)]
        return replace(run, trace=trace, assignments=run.assignments.assign(path=paths))

    assert evaluate_run(in_folders(photos[2]))["all"] == run.metrics["all"]
    with pytest.raises(ValueError, match="give --truth"):
        evaluate_run(in_folders([*photos[2][:-5], *["red"] * 5]))

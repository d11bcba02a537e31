import re
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from mgce import compare
from mgce.evaluation import curves


def variant(model, categories, scored=True, **settings):
    """The fitted run with other settings, and with these categories for its 16 yellow and 16 grey images."""
    run = model.run_
    table = run.assignments.copy()
    table.loc[48:, "category"] = categories
    table.loc[48:, "status"] = ["new" if name else "outlier" for name in categories]
    names = run.names | {"new": sorted(set(categories) - {""})}
    metrics = run.metrics if scored else {"n_categories": 5, "k": 10, "n_categories_given": False}
    return SimpleNamespace(
        run_=replace(run, assignments=table, names=names, metrics=metrics, manifest=run.manifest | settings), _images=[]
    )


# The categories swap names, which moves nothing. Three greys leave the yellows, two yellows go astray, and one
# outlier stays one.
BEFORE = ["a"] * 19 + ["b"] * 12 + [""]
AFTER = ["a", ""] + ["b"] * 14 + ["a"] * 15 + [""]


def test_a_case_worked_on_paper(fitted):
    other = variant(fitted[0], AFTER, lr=0.5, split={"label_share": 0.1}, verbose=True)
    found = compare({"first": variant(fitted[0], BEFORE), "second": other})
    assert found.settings.to_numpy().tolist() == [["lr", "0.005", "0.5"], ["split.label_share", "not recorded", "0.1"]]
    assert re.findall(r"lr=[\d.]+", found.setting) == ["lr=0.005", "lr=0.5"]
    assert found.scores["all"].tolist() == [52 / 56, 53 / 56]
    changed = found.classes.query("gain != 0")
    assert list(zip(changed.label, changed.gain, strict=True)) == [("grey", 3 / 16), ("yellow", -2 / 16)]
    assert found.moved[["label", "before", "after", "change"]].to_numpy().tolist() == [
        ["yellow", "a", "a", "lost"],
        ["yellow", "a", "", "lost"],
        *[["grey", "a", "a", "won"]] * 3,
    ]
    assert "5 images moved. Of 5 classes, 1 won and 1 lost" in repr(found)
    title = found.plot_moved().axes[0].get_title(loc="left")
    assert title == "4 images: a (first) → a (second); the same name, but other company"
    assert [bar.get_width() for bar in found.plot_classes().axes[0].patches] == [300 / 16, -200 / 16]
    assert found.plot_curves().axes[1].lines[0].get_ydata()[0] == fitted[0].metrics_["frozen_all"]


def test_runs_without_true_classes_still_show_what_moved(fitted):
    found = compare([variant(fitted[0], categories, scored=False) for categories in (BEFORE, AFTER, BEFORE)])
    assert found.classes is None
    assert found.moved.run.tolist() == ["run 2"] * 5
    assert "The settings are the same" in repr(found)


def test_runs_that_agree_still_give_every_plot(fitted):
    found = compare([fitted[0], fitted[0]])
    assert found.plot_moved().get_suptitle() == "No image moved"
    assert "0 of 5 classes won and 0 lost" in found.plot_classes().axes[0].get_title(loc="left")


def test_images_that_share_a_path_are_paired_in_their_order(fitted):
    before, after = variant(fitted[0], BEFORE), variant(fitted[0], AFTER)
    distinct = compare([before, after]).moved
    for model in (before, after):
        model.run_.assignments["path"] = [f"{i % 7}.png" for i in range(80)]
    assert compare([before, before]).moved.empty
    assert compare([before, after]).moved.drop(columns="path").equals(distinct.drop(columns="path"))


def test_what_cannot_be_compared_is_refused(fitted, tmp_path):
    model, folder = fitted
    for runs in (folder, str(folder), [folder], model):
        with pytest.raises(ValueError, match="two runs or more"):
            compare(runs)
    other = variant(model, BEFORE)
    other.run_.assignments["path"] += ".jpg"
    with pytest.raises(ValueError, match="share no unlabelled image"):
        compare([model, other])
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="--out"):
        compare([folder, folder], tmp_path)
    assert (tmp_path / "scores.csv").read_text() == "mine"


def test_live_curves_redraw_one_picture(fitted, monkeypatch):
    shown = []
    monkeypatch.setattr(curves, "display", lambda figure, display_id: shown.append(("new", display_id, figure)))
    monkeypatch.setattr(curves, "update_display", lambda figure, display_id: shown.append(("same", display_id, figure)))
    live, history = curves.LiveCurves(), fitted[0].history_
    for row in history.to_dict("records"):
        live(row)
    assert [kind for kind, *_ in shown] == ["new", "same"]
    assert shown[0][1] == shown[1][1]
    assert list(shown[1][2].axes[0].lines[0].get_ydata()) == list(history.loss)
    assert len(curves.plot_curves({"no truth": pd.DataFrame({"epoch": [1], "loss": [2.0]})}).axes) == 1

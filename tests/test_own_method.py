"""The manual's own examples, as a researcher would use them: outside the checkout, on a folder of their own."""

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from lessons import notebook_file, run_all, use_widgets

import mgce
from mgce import MGCE
from mgce.cli import main
from mgce.studies import batch
from mgce.studies.catalogue import BASELINES, RIVALS
from mgce.viz.style import Plot

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.S)
HEAD = EXAMPLES.pop(2)  # a file of its own


@pytest.fixture
def desk(photos, tmp_path, monkeypatch):
    """A working folder with my.py and photos/."""
    for file, name in zip(photos[0], photos[2], strict=True):
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "photos" / name)
    (tmp_path / "my.py").write_text("\n\n".join(EXAMPLES), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def test_one_command_puts_a_loss_beside_the_baselines_and_an_edit_trains_it_again(desk, flags, monkeypatch):
    ran = []

    def here(tasks, **_):
        for task in tasks:
            ran.append(task)
            yield task, task()

    def reproduce():
        ran.clear()
        command = re.search(r"^mgce (reproduce my\.py .*)$", PAGE, re.M)[1].split()
        assert main([*command, *flags, "--seeds", "1", "--epochs", "1"]) == 0
        table = pd.read_csv(desk / "results/figures/photos/mine.csv", index_col="variant")
        return table, pd.read_csv(desk / "results/photos" / table.run["Mine, K unknown"] / "history.csv")

    monkeypatch.setattr(batch, "run_locally", here)
    before, history = reproduce()
    assert list(before.index) == [*BASELINES, "MGCE, K unknown", "Mine, K unknown"]
    # Two steps cannot train SimGCD's classifier, and two known colours cannot guide GCD's search for K.
    unsure = before.index.str.contains("SimGCD|GCD, K unknown|k-means, K unknown")
    assert (before["all"][~unsure] == 1).all()
    assert (before["all"][unsure] > 16 / 64).all()  # what one cluster would score
    assert history.extra_loss[0] > 0
    assert "Mine, K unknown &" in (desk / "results/figures/mine.tex").read_text(encoding="utf-8")

    edit(desk / "my.py", "0.5 *", "0.9 *")
    after, edited = reproduce()
    assert len(ran) == 1
    assert list(after.index[after.run != before.run]) == ["Mine, K unknown"]
    assert edited.extra_loss[0] == pytest.approx(history.extra_loss[0] * 0.9 / 0.5, rel=0.1)


def test_a_short_file_trains_two_blocks_and_its_head_is_scored_on_held_out_images_beside_the_rivals(
    desk, flags, monkeypatch
):
    monkeypatch.setattr(batch, "run_locally", lambda tasks, **_: ((task, task()) for task in tasks))
    (desk / "head.py").write_text(HEAD.replace("BASELINES | RIVALS", "RIVALS"), encoding="utf-8")
    command = ["reproduce", "head.py", "--datasets", "photos", "--test-share", "0.25", "--out", "results", *flags]
    assert main([*command, "--seeds", "1", "--epochs", "8", "--lr", "0.05"]) == 0
    table = pd.read_csv(desk / "results/figures/photos/head.csv", index_col="variant")
    assert list(table.index) == [*(name for name in RIVALS if "K given" in name), "Head, K given"]
    assert list(table.readout) == ["clusterer", "own", "clusterer", "own"]  # the caption must not say Infomap
    assert table.test_all.notna().all()
    assert table.test_all["Head, K given"] > 0.5  # one cluster would score 0.2
    assert MGCE.load(desk / "results/photos" / table.run["Head, K given"]).config_.blocks == 2
    assert len(HEAD.splitlines()) < 40


def test_a_module_and_a_clusterer_train_and_their_run_is_evaluated_without_the_file(desk, flags, capsys):
    own = ["--extra-loss", "my.py:Probe", "--clusterer", "my.py:Ward", "--no-irl", "--no-crl", "--min-size", "1"]
    command = ["train", "photos", "--out", "run", "--known", "red", "blue", "--test-share", "0.25", *own, *flags]
    assert main(command) == 0
    model = MGCE.load("run")
    assert model.metrics_["n_clusters"] == 4  # Ward's guess, of five
    assert model.history_.extra_loss[1] < model.history_.extra_loss[0]

    edit(desk / "my.py", "2 * (y.max() + 1)", "5")
    assert main(command) == 1
    assert "holds another run" in capsys.readouterr().err

    (desk / "my.py").unlink()
    assert main(["evaluate", "run", "--out", "errors"]) == 0
    scores = json.loads((desk / "errors/evaluation.json").read_text())
    assert all(
        scores[name] == model.metrics_[name] for name in ("all", "old", "new", "test_all", "test_old", "test_new")
    )
    assert scores["n_merged"] == 2
    assert len(pd.read_csv(desk / "errors/held_out.csv")) == 20
    assert (desk / "errors/mistakes_merged.png").exists()


def test_the_six_questions_of_the_analysis_page(desk, tiny, flags, monkeypatch):
    """Its code and commands in their order, with the tiny backbone as the default. TensorBoard is no dependency."""
    saved, names = set(), {}
    monkeypatch.setattr(mgce, "MGCE", partial(MGCE, **tiny), raising=False)
    monkeypatch.setattr(batch, "run_locally", lambda tasks, **_: ((task, task()) for task in tasks))
    monkeypatch.setattr(Plot, "save", lambda _, stem, *__, **___: saved.add(Path(stem).as_posix()))
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/analysis.md").read_text(encoding="utf-8"), re.S):
        if kind == "csv":
            Path("classes.csv").write_text(text)
        elif kind == "python" and "tensorboard" not in text:
            exec(text, names)
        elif kind == "sh":
            for _, command, *words in map(str.split, text.splitlines()):
                assert main([command, *words, *(flags if command in ("train", "reproduce") else [])]) == 0

    assert len(pd.read_csv("run/history.csv")) == 2
    levels = pd.read_csv("errors/hierarchy.csv")
    assert (len(levels), set(levels.level)) == (3 * 3 * 2, {"class", "tone"})
    assert names["weights"].shape == (8, 2, 4, 4)
    sweep = pd.read_csv("results/figures/photos/labels.csv")
    assert (list(sweep.variant), sweep.run.nunique()) == ([0.1, 0.25, 0.5], 3)
    assert json.loads(Path("their-errors/evaluation.json").read_text())["all"] == 1
    assert "crl" in set(pd.read_csv("changes/settings.csv").setting)
    assert {"errors/hierarchy", "errors/tree", "attention", "changes/curves", "changes/moved"} <= saved


@pytest.fixture
def small(tiny):
    return {"dataset": "photos", "backbone": tiny["backbone"], "image_size": 32, "epochs": 1}


def test_notebook_10_shows_checks_and_runs_the_learners_own_file(desk, small, monkeypatch, capsys):
    """On a folder, with its answers and widgets, and with a copy of cms.py whose loss is renamed and broken."""
    monkeypatch.syspath_prepend(desk)  # so that what the notebook adds is taken off again
    monkeypatch.setattr("mgce.course.lesson.display", lambda x, **_: print(getattr(x, "data", None) or x["text/plain"]))
    shutil.copy(ROOT / "notebooks/cms.py", mine := desk / "mine.py")
    edit(mine, "Loss", "Pull")
    edit(mine, "CMS", "MINE")
    edit(mine, "itself | twin", "itself")
    edit(mine, '"MGCE": {}', '"Theirs": {"known_k": True, "epochs": 2, "readout": "classifier", "shuffled": True}')
    names = run_all(notebook_file(10), small | {"seeds": 2, "method_file": "mine.py"})
    printed = capsys.readouterr().out
    assert "itself | twin" not in printed
    assert re.search(r"`Pull` gives [\d.]+\. \*\*They differ", printed)
    assert sys.modules["cms"].Loss()(names["batch"]).item() == pytest.approx(names["by_hand"], abs=1e-4)
    assert re.search(r"^MINE( & [\d.]+ \$\\pm\$ [\d.]+){3} \\\\$", printed, re.M)
    assert "1 or 2 epochs" in names["setting"]
    assert "K unknown" not in names["setting"]

    mine = names["runs"]["MINE", 0]
    assert mine.history_.loss[0] == mine.history_.extra_loss[0] > 0
    assert use_widgets(names) == 2


def test_notebook_11_on_a_folder_with_a_hierarchy(desk, small):
    Path("classes.csv").write_text("class,tone\nred,warm\nyellow,warm\ngreen,cool\nblue,cool\ngrey,cool\n")
    names = run_all(notebook_file(11), small | {"hierarchy": "classes.csv"})
    assert set(names["errors"].hierarchy.level) == {"class", "tone"}
    figures = desk / "runs/course/photos/figures"
    assert {file.stem for file in figures.glob("11_*.png")} == {file.stem for file in figures.glob("11_*.pdf")} != set()
    assert use_widgets(names) == 1

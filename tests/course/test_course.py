"""What the notebooks stand on, and the commands that copy and export them."""

from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from mgce import load_dataset, losses
from mgce.cli import main
from mgce.course import files
from mgce.course import lesson as lesson_module
from mgce.course.lesson import Lesson, effect, floor, source
from mgce.data.dataset import Dataset
from mgce.studies.case import case_classes, confusion, most_confused
from mgce.studies.execute import notebooks
from mgce.viz.style import canvas


def test_the_export_command_keeps_the_answers_inside_the_folds(tmp_path, monkeypatch, capsys, tiny):
    two = [notebooks()[0], tmp_path / "99_other.ipynb"]  # their parameters differ
    other = nbformat.read(two[0], 4)
    other.cells = [nbformat.v4.new_code_cell("seed = 0", metadata={"tags": ["parameters"]})]
    other.cells.append(nbformat.v4.new_markdown_cell(f"[back]({two[0].name})"))
    nbformat.write(other, two[1])
    monkeypatch.setattr(files, "notebooks", lambda: two)
    site = tmp_path / "{site}"
    assert main(["course", "--out", str(site), "--per-class", "10", "--backbone", tiny["backbone"]]) == 0

    text = (site / "01_the_problem.html").read_text()
    page = BeautifulSoup(text, "html.parser")
    answers = [fold.select_one(".jp-OutputArea").get_text().strip() for fold in page.find_all("details")]
    assert [answer.split()[:2] for answer in answers] == [["One", "cluster"], ["It", "names"], ["The", "labels"]]
    assert len(page.select("img[src^='data:image/png']")) == 5
    assert "application/vnd.jupyter.widget-view" not in text
    assert 'href="01_the_problem.html"' in (site / "99_other.html").read_text()

    assert main(["course", "--out", str(site), "--dataset", "birds"]) == 1
    assert "there is no data set 'birds'" in capsys.readouterr().err


def test_copying_the_course_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "03_dccl.ipynb").write_text("my notes")
    assert main(["notebooks", str(tmp_path)]) == 0
    assert {file.name for file in tmp_path.iterdir()} == {"cms.py", *(notebook.name for notebook in notebooks())}
    assert (tmp_path / "03_dccl.ipynb").read_text() == "my notes"
    assert "kept your" in capsys.readouterr().out


def test_a_lesson_reuses_a_run_and_keeps_other_settings_and_splits_apart(tiny, tmp_path):
    def runs_after(settings=(), **split):
        Lesson(**tiny | {"out": tmp_path, "per_class": 10, "epochs": 1}, **split).run(**dict(settings))
        return len(list(tmp_path.glob("demo/*/metrics.json")))

    assert [runs_after(), runs_after(known=None, split_seed=0)] == [2, 2]  # the frozen run, and this one
    assert runs_after({"alpha": 0.3}) == 3
    assert [runs_after(known="Bag, Coat"), runs_after(known=["Coat", "Bag"])] == [5, 5]


def test_a_figure_says_how_many_images_it_shows(tiny, tmp_path):
    lesson = Lesson(**tiny, out=tmp_path, per_class=10)
    for n_images, words in ((None, "demo (100 images)"), (100, "demo (100 images)"), (30, "demo (30 of 100 images)")):
        lesson.show(figure := canvas(1)[0], "figure", lesson.frozen, n_images=n_images)
        assert figure.get_supxlabel().startswith(words)


def run_of(*accuracies, n_classes=100):
    history = pd.DataFrame({"epoch": range(1, len(accuracies) + 1), "all": accuracies})
    return SimpleNamespace(metrics_={"all": accuracies[-1], "frozen_all": 0, "n_classes": n_classes}, history_=history)


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (run_of(0.1, 0.52, 0.52, 0.53), "+3.0** points, a gain"),
        (run_of(0.47), "-3.0** points, a loss, against the paper"),
        (run_of(0.57, 0.52, 0.53), "+3.0** points, too little to tell"),
        (run_of(0.53, n_classes=10), "+3.0** points, too little to tell"),
    ],
)
def test_a_verdict_follows_the_numbers(after, verdict):
    assert verdict in effect("A part", run_of(0.5), after)


def test_a_badly_chosen_k_is_named():
    lesson = SimpleNamespace(hindsight=pd.DataFrame({"k": [8, 16], "all": [0.6, 0.5]}), frozen=run_of(0.5))
    assert "At k = 8" in floor(lesson, run_of(0.58))
    assert "-2.0 points" in floor(lesson, run_of(0.58))
    lesson.frozen = run_of(0.59)
    assert "a fair floor" in floor(lesson, run_of(0.58))


def test_source_code_stays_text(monkeypatch):
    monkeypatch.setattr(lesson_module, "display", lambda shown, **_: pages.append(shown["text/html"]))
    pages = []
    source(losses.mean_over)
    text = BeautifulSoup(pages[0], "html.parser").get_text()
    assert text.startswith("# mgce/losses.py\ndef mean_over(values: Tensor, mask: Tensor) -> Tensor:\n")


def test_the_case_studys_classes():
    data = Dataset("toy", [], [], list("abcde"), np.repeat(np.arange(5), 2), np.zeros(10, bool))
    concepts = np.array([0, 0, 1, 1, -1, -1, 1, 2, 1, 1])
    assert confusion(data, concepts).loc[3].tolist() == [0, 0.5, 0, 0.5, 0.5]
    assert most_confused(data, concepts) == case_classes(data, concepts) == [1, 3, 4]
    assert case_classes(data, concepts, "c, a ,b") == [2, 0, 1]
    with pytest.raises(ValueError, match="no class 'Cat'"):
        case_classes(load_dataset("demo"), concepts, ["Cat", "Bag", "Coat"])

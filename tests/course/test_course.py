"""What the notebooks stand on, and the commands that copy and export them."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup

from mgce import load_dataset, losses
from mgce.cli import main
from mgce.course import files
from mgce.course import lesson as lesson_module
from mgce.course.lesson import Lesson, source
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
    site, sizes = tmp_path / "{site}", ["--per-class", "10", "--image-size", "32", "--epochs", "1"]
    assert main(["course", "--out", str(site), "--dataset", "fashion", "--backbone", tiny["backbone"], *sizes]) == 0

    text = (site / "01_the_problem.html").read_text()
    page = BeautifulSoup(text, "html.parser")
    answers = [output.get_text().strip() for output in page.select("details .jp-OutputArea")]
    assert [answer.split()[:2] for answer in answers] == [["One", "cluster"], ["Old", "goes"]]
    assert len(page.select("img[src^='data:image/png']")) == 5
    assert "application/vnd.jupyter.widget-view" not in text
    assert 'href="01_the_problem.html"' in (site / "99_other.html").read_text()

    assert main(["course", "--out", str(site), "--dataset", "birds"]) == 1
    assert "there is no data set 'birds'" in capsys.readouterr().err


def test_a_students_copy_has_no_solution_and_mentions_none(tmp_path):
    assert main(["notebooks", str(tmp_path), "--student"]) == 0
    for file in notebooks():
        teachers, students = (nbformat.read(path, 4) for path in (file, tmp_path / file.name))
        nbformat.validate(students)
        for theirs, cell in zip(teachers.cells, students.cells, strict=True):
            assert "solution" not in re.sub("resolution", "", cell.source.lower())
            assert not cell.get("outputs")
            assert cell.metadata.get("nbgrader") == theirs.metadata.get("nbgrader")
            if "BEGIN SOLUTION" in theirs.source:
                assert cell.metadata.nbgrader.solution
                assert "jupyter" not in cell.metadata  # it is unfolded
                assert cell.source.count("raise NotImplementedError") == theirs.source.count("BEGIN SOLUTION")


def test_copying_the_course_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "03_dccl.ipynb").write_text("my notes")
    assert main(["notebooks", str(tmp_path)]) == 0
    assert {file.name for file in tmp_path.iterdir()} >= {"cms.py", *(notebook.name for notebook in notebooks())}
    assert (tmp_path / "03_dccl.ipynb").read_text() == "my notes"
    assert "kept your" in capsys.readouterr().out


def test_a_lesson_reuses_a_run_and_keeps_other_settings_and_splits_apart(tiny, tmp_path):
    def runs_after(settings=(), **split):
        Lesson("fashion", **tiny | {"out": tmp_path, "per_class": 10, "epochs": 1}, **split).run(**dict(settings))
        return len(list(tmp_path.glob("fashion/*/metrics.json")))

    assert [runs_after(), runs_after(known=None, split_seed=0)] == [2, 2]  # the frozen run, and this one
    assert runs_after({"alpha": 0.3}) == 3
    assert [runs_after(known="Bag, Coat"), runs_after(known=["Coat", "Bag"])] == [5, 5]


def test_a_number_can_name_the_folder_of_the_runs():
    assert Lesson("fashion", out=2024).out == Path("2024/fashion")  # as papermill gives `-p out 2024`


def test_a_figure_says_how_many_images_it_shows(tiny, tmp_path):
    lesson = Lesson("fashion", **tiny, out=tmp_path, per_class=10)
    for n_images, words in ((None, "fashion (100 "), (100, "fashion (100 "), (30, "30 of the images · fashion (100 ")):
        lesson.show(figure := canvas(1)[0], "figure", lesson.frozen, n_images=n_images)
        assert figure.get_supxlabel().startswith(words)
        assert "· no training · seed 0" in figure.get_supxlabel()  # and no k or K, which the figure may not share


def test_source_code_stays_text(monkeypatch):
    monkeypatch.setattr(lesson_module, "display", lambda shown, **_: pages.append(shown["text/html"]))
    pages = []
    source(losses.mean_over)
    text = BeautifulSoup(pages[0], "html.parser").get_text()
    assert text.startswith("# losses.py\ndef mean_over(values: Tensor, mask: Tensor) -> Tensor:\n")


def test_the_case_studys_classes():
    data = Dataset("toy", [], [], list("abcde"), np.repeat(np.arange(5), 2), np.zeros(10, bool))
    concepts = np.array([0, 0, 1, 1, -1, -1, 1, 2, 1, 1])
    assert confusion(data, concepts).loc[3].tolist() == [0, 0.5, 0, 0.5, 0.5]
    assert most_confused(data, concepts) == case_classes(data, concepts) == [1, 3, 4]
    assert case_classes(data, concepts, "c, a ,b") == [2, 0, 1]
    with pytest.raises(ValueError, match="no class 'Cat'"):
        case_classes(load_dataset("fashion"), concepts, ["Cat", "Bag", "Coat"])

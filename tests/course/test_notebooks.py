"""Notebooks 1 to 8, with their answers and widgets, on a tiny backbone. The later ones have tests of their own."""

import ast
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lessons import call_answers, code_cells, notebook_file, run_all, run_cells, tagged, use_widgets
from PIL import Image

from mgce import load_dataset
from mgce.course import lesson as lesson_module
from mgce.course.evidence import Evidence
from mgce.course.files import copy_notebooks
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.studies import batch
from mgce.studies.execute import notebooks, parameter_names
from mgce.studies.results import figures_folder
from mgce.viz.style import Plot

SHARED = {"dataset", "data", "backbone", "image_size", "epochs", "seed", "out", "per_class", *SPLIT_OPTIONS}

pytestmark = pytest.mark.filterwarnings("ignore:an expert found fewer")  # as a backbone at random weights may


@pytest.fixture(autouse=True)
def notes(monkeypatch):
    """The prose that a notebook writes from its numbers. Figures are drawn small, for speed."""
    shown = []
    monkeypatch.setattr(lesson_module, "display", lambda x, **_: shown.extend([x.data] if hasattr(x, "data") else []))
    monkeypatch.setattr(Plot, "save", lambda figure, stem, *_: Path(f"{stem}.png").write_bytes(figure.png(40)))
    yield shown
    assert not [text for text in shown if re.search(r"\b(nan|None)\b", text)]


@pytest.fixture(scope="module")
def small(tiny, tmp_path_factory):
    """Parameters under which the notebooks share their runs."""
    return {"backbone": tiny["backbone"], "image_size": 32, "epochs": 1, "out": tmp_path_factory.mktemp("course")}


@pytest.mark.parametrize("number", range(1, 6))
def test_a_students_copy_stops_at_each_unwritten_function_and_runs_with_the_solutions(number, small, tmp_path, capsys):
    copy_notebooks(tmp_path, student=True)
    students, teachers = code_cells(tmp_path / notebook_file(number).name), code_cells(notebook_file(number))
    variables, n_checks = {"__name__": "__main__"}, 0
    for i, cell in enumerate(students):
        if tagged(cell, "check"):
            with pytest.raises(AssertionError, match="not written yet"):
                exec(cell.source, variables)
            exec(teachers[i - 1].source, variables)
            n_checks += 1
        run_cells([teachers[i] if tagged(cell, "answer") else cell], small | {"per_class": 10}, variables)
    assert capsys.readouterr().out.count("Right.") == n_checks > 0
    call_answers(variables)
    assert use_widgets(variables)


def test_the_case_study_runs(small):
    assert use_widgets(run_all(notebook_file(6), small | {"per_class": 10}))


@pytest.mark.parametrize(("number", "question"), [(7, "Do three experts beat one?"), (8, "does MGCE beat GCD?")])
def test_results_in_which_the_method_loses_get_no_sentence_about_ours(number, question, tmp_path, notes):
    (folder := tmp_path / "figures/moths").mkdir(parents=True)
    for study in ("components", "main", "beside-paper"):
        table = pd.read_csv(figures_folder() / f"cub/{study}.csv").drop(columns="note")
        table.assign(dataset="moths", all=1 - table["all"]).to_csv(folder / f"{study}.csv", index=False)
    variables = {"__name__": "__main__"}
    run_cells(code_cells(notebook_file(number)), {"results": tmp_path}, variables)
    said = "\n".join(text for text in notes if not text.startswith("Quoted from the paper"))
    assert f"{question} **No, that is worse" in said
    assert f"{question} **Yes" not in said
    assert not re.search("CUB|cub|birds|Paper", said.replace("which we developed on CUB", ""))
    assert "has no results here" in said  # of the other studies
    call_answers(variables)

    widget = variables["study_widget"]
    widget.controls["study"].value = "components"
    assert "Do three experts beat one? <strong>No, that is worse" in widget.children[-1].value
    widget.controls["laptop"].value = True
    assert "has no results here" in widget.children[-1].value


def test_the_widget_sets_the_papers_numbers_beside_a_verdict():
    widget = Evidence().explorer("components")
    assert re.search(r"(?s)70\.4.*Do three experts beat one\?", widget.children[-1].value)
    assert widget.picture.value


@pytest.fixture(scope="module")
def own_folder(tmp_path_factory):
    """Four classes as files, under names that are awkward in a format string, a figure and Markdown."""
    fashion, root = load_dataset("fashion"), tmp_path_factory.mktemp("own") / "my {things}"
    for c, name in {1: "$a$ {b}", 5: "*c*", 8: "7", 9: "boots"}.items():
        (root / name).mkdir(parents=True)
        for i in np.flatnonzero(fashion.truth == c)[:16]:
            Image.fromarray(fashion.images[i]).save(root / name / f"{i}.png")
    return root


@pytest.mark.parametrize("number", range(1, 7))
def test_a_notebook_takes_a_folder_and_a_split(number, small, own_folder):
    split = {"dataset": own_folder, "known": "*c*, 7", "label_share": 0.4, "test_share": 0.25}
    lesson = run_all(notebook_file(number), small | split)["lesson"]
    assert set(lesson.data.labels) == {"*c*", "7", None}
    assert (len(lesson.data), lesson.data.labelled.sum(), lesson.config.image_size) == (48, 9, 32)
    assert list(lesson.out.glob(f"figures/0{number}*.png"))


def test_notebook_8_is_a_batch_that_resumes_and_ends_in_one_table(small, own_folder, tmp_path, monkeypatch, notes):
    def in_this_process(tasks, **_):
        trained.extend(tasks)
        return ((task, task.work()) for task in tasks)

    trained = []
    monkeypatch.setattr(batch, "run_locally", in_this_process)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(own_folder, "7")  # papermill makes numbers of such names, and leaves "false" as text
    given = small | {"results": 2024, "train": True, "laptop": "false", "studies": "splits, case-study"}
    for dataset in ("fashion", 7, 7):
        variables = {"__name__": "__main__"}
        run_cells(code_cells(notebook_file(8))[:2], given | {"dataset": dataset, "per_class": 10}, variables)
    assert len(trained) == 4  # a frozen run and a trained one for each
    assert "| 7 All | 7 Old | 7 New | fashion All |" in variables["evidence"].page("case-study")
    assert (tmp_path / "2024/figures/case-study.tex").exists()


@pytest.mark.parametrize("file", notebooks(), ids=lambda path: path.stem)
def test_a_notebook_declares_its_parameters(file):
    (parameters,) = (cell for cell in code_cells(file) if tagged(cell, "parameters"))
    assigned = [statement.targets[0].id for statement in ast.parse(parameters.source).body]
    assert parameter_names(file) == assigned  # papermill passes over a line that it cannot parse
    assert set(assigned) >= (SHARED if file in notebooks()[:6] else {"dataset"})

"""Notebooks 1 to 8, with their answers and widgets, on a tiny backbone. The later ones have tests of their own."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from lessons import call_answers, code_cells, notebook_file, run_all, run_cells, tagged, use_widgets
from PIL import Image

from mgce import load_dataset
from mgce.course import lesson as lesson_module
from mgce.course.files import copy_notebooks
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.studies.execute import notebooks, parameter_names
from mgce.viz.style import Plot

SHARED = {"dataset", "data", "backbone", "image_size", "epochs", "seed", "out", "per_class", *SPLIT_OPTIONS}

pytestmark = pytest.mark.filterwarnings("ignore:an expert found fewer")  # as a backbone at random weights may


@pytest.fixture(autouse=True)
def notes(monkeypatch):
    """The prose that a notebook writes from its numbers. Figures are drawn small, for speed."""
    shown = []
    monkeypatch.setattr(lesson_module, "display", lambda x, **_: shown.extend([x.data] if hasattr(x, "data") else []))
    monkeypatch.setattr(Plot, "save", lambda figure, stem: Path(f"{stem}.png").write_bytes(figure.png(40)))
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
            with pytest.raises(NotImplementedError):
                exec(cell.source, variables)
            exec(teachers[i - 1].source, variables)
            n_checks += 1
        run_cells([teachers[i] if tagged(cell, "answer") else cell], small | {"per_class": 10}, variables)
    assert capsys.readouterr().out.count("Right.") == n_checks > 0
    call_answers(variables)
    assert use_widgets(variables)


@pytest.mark.parametrize("number", [6, 7, 8])
def test_a_notebook_of_studies_runs(number, small):
    assert use_widgets(run_all(notebook_file(number), small | {"per_class": 10} if number == 6 else {}))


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


@pytest.mark.parametrize("file", notebooks(), ids=lambda path: path.stem)
def test_a_notebook_declares_its_parameters(file):
    (parameters,) = (cell for cell in code_cells(file) if tagged(cell, "parameters"))
    assigned = [statement.targets[0].id for statement in ast.parse(parameters.source).body]
    assert parameter_names(file) == assigned  # papermill passes over a line that it cannot parse
    assert set(assigned) >= (SHARED if file in notebooks()[:6] else {"dataset"})

"""Notebooks 1 to 9, with their solutions and widgets. They run in this process, which saves a kernel's imports each.

test_course.py runs some through papermill, and test_lab.py one in JupyterLab. Notebook 10 has its own tests.
"""

import ast
import re
from collections import defaultdict
from itertools import product
from pathlib import Path

import ipywidgets
import nbformat
import numpy as np
import pytest
from PIL import Image

from mgce import load_dataset
from mgce.course import lesson as lesson_module
from mgce.studies.execute import notebooks, parameter_names
from mgce.viz.style import Plot
from mgce.viz.widgets import Explorer

SHARED = {"dataset", "data", "backbone", "image_size", "epochs", "seed", "out", "per_class"}
SPLIT = {"known", "known_share", "label_share", "test_share", "split_seed"}


def each(chosen):
    return pytest.mark.parametrize("notebook", chosen, ids=lambda path: path.stem)


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", [])


def code_cells(notebook):
    return [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]


def run_all(notebook, parameters):
    """Its variables, after Run All and then each solution."""
    variables = {}
    for number, cell in enumerate(code_cells(notebook)):
        exec(compile(cell.source, f"{notebook.name}, code cell {number}", "exec"), variables)
        if tagged(cell, "parameters"):
            variables |= parameters
    answers = [name for name in variables if re.fullmatch(r"(answer|solution)_\d", name)]
    for name in reversed(answers):  # so that none can lean on the one before
        variables[name]()
    return variables


def menu_combinations(widget):
    """Every one. Menus of the same options, as three classes are, move together: all equal, and all different."""
    alike = defaultdict(list)
    for name, control in widget.controls.items():
        if isinstance(control, ipywidgets.Dropdown | ipywidgets.Checkbox):
            options = getattr(control, "options", (False, True))
            alike[tuple(option[1] if isinstance(option, tuple) else option for option in options)].append(name)
    choices = [
        [
            {name: values[(first + step * i) % len(values)] for i, name in enumerate(names)}
            for first in range(len(values))
            for step in range(min(len(names), 2))
        ]
        for values, names in alike.items()
    ]
    return [{name: value for part in parts for name, value in part.items()} for parts in product(*choices)]


def use(widget):
    """Every combination of its menus, and each control's two ends. A control lets the widget's exception through."""
    for combination in menu_combinations(widget):
        assert widget.draw(**{name: control.value for name, control in widget.controls.items()} | combination).axes
    pictures = {bytes(widget.picture.value)}
    for control in widget.controls.values():
        for value in (0, len(control.options) - 1) if hasattr(control, "options") else (not control.value,):
            setattr(control, "index" if hasattr(control, "options") else "value", value)
            pictures.add(bytes(widget.picture.value))
    assert len(pictures) > 1


@pytest.fixture
def notes(monkeypatch):
    """The prose that the notebook writes from its numbers. Figures are drawn small, for speed."""
    shown = []
    monkeypatch.setattr(lesson_module, "display", lambda x, **_: shown.extend([x.data] if hasattr(x, "data") else []))
    monkeypatch.setattr(Plot, "save", lambda figure, stem: Path(f"{stem}.png").write_bytes(figure.png(40)))
    return shown


@each(notebooks()[:8])
def test_a_notebook_its_solutions_and_its_widgets_run(notebook, small_demo, notes):
    finished = {file: file.stat().st_mtime_ns for file in small_demo["out"].glob("*/*/metrics.json")}
    variables = run_all(notebook, small_demo if "epochs" in parameter_names(notebook) else {})
    widgets = [x for x in variables.values() if isinstance(x, Explorer)]
    assert widgets
    for widget in widgets:
        use(widget)
    assert notes
    assert not [text for text in notes if re.search(r"\b(nan|None)\b", text)]
    assert all(file.stat().st_mtime_ns == then for file, then in finished.items())  # it loaded what others had trained


def test_notebook_9_goes_on_with_a_review_even_after_a_photograph_is_added(small_demo, notes, tmp_path):
    parameters = small_demo | {"out": tmp_path, "trust": False}
    first = run_all(notebooks()[8], parameters)
    assert not (first["run"] / "review.jsonl").exists()
    first["workbench"].review.junk(path := first["free"].path.iloc[0])
    Image.open(first["folder"] / path).rotate(90).save(first["folder"] / "added.png")
    second = run_all(notebooks()[8], parameters)
    assert second["run"] != first["run"]
    assert second["workbench"].review.table.query("status == 'junk'").path.tolist() == [path]


@pytest.fixture(scope="module")
def own_folder(tmp_path_factory, tiny):
    """Four of the demo's classes as files, under names that are awkward in a format string, a figure and Markdown."""
    demo, root = load_dataset("demo"), tmp_path_factory.mktemp("own")
    for c, name in {1: "$a$ {b}", 5: "*c*", 8: "7", 9: "boots"}.items():
        (folder := root / "my {things}" / name).mkdir(parents=True)
        for i in np.flatnonzero(demo.truth == c)[:16]:
            Image.fromarray(demo.images[i]).save(folder / f"{i}.png")
    sizes = {"backbone": tiny["backbone"], "image_size": 32, "epochs": 1, "out": root / "runs"}
    return {"dataset": folder.parent, "known": "*c*, 7", "label_share": 0.4, "test_share": 0.25, **sizes}


@each(notebooks()[:6])
def test_a_notebook_takes_a_folder_and_a_split(notebook, own_folder, notes):
    lesson = run_all(notebook, own_folder)["lesson"]
    assert set(lesson.data.labels) == {"*c*", "7", None}
    assert (len(lesson.data), lesson.data.labelled.sum(), lesson.config.image_size) == (48, 9, 32)
    assert list((own_folder["out"] / "my {things}/figures").glob("0*.png"))


@each(notebooks())
def test_a_notebook_declares_its_parameters(notebook):
    code = code_cells(notebook)
    (parameters,) = (cell for cell in code if tagged(cell, "parameters"))
    assigned = [statement.targets[0].id for statement in ast.parse(parameters.source).body]
    assert parameter_names(notebook) == assigned  # papermill passes over a line that it cannot parse
    assert set(assigned) >= (SHARED | SPLIT if notebook in notebooks()[:6] else {"dataset"})

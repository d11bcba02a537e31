"""The notebooks as they are committed: readable without a kernel, with the outputs of the code that they hold."""

import ast
import inspect
import pkgutil
import re
import runpy
import textwrap

import nbformat
import pytest

from mgce.studies.execute import notebooks

SCRIPT = runpy.run_path(str(notebooks()[0].parents[1] / "scripts/renew_notebooks.py"))


@pytest.fixture(params=notebooks(), ids=lambda path: path.stem)
def file(request):
    return request.param


@pytest.fixture
def notebook(file):
    return nbformat.read(file, 4)


def test_the_outputs_are_those_of_the_code(file, notebook, monkeypatch):
    monkeypatch.syspath_prepend(file.parent)  # notebook 10 displays code of cms.py
    advice = f"run: make notebooks ONLY={file.name[:2]}"
    assert notebook.metadata.get("outputs_of_code") == SCRIPT["code_digest"](notebook), advice
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        for name in output.get("metadata", {}).get("source_of", []):  # the package's code, as a cell displayed it
            shown = pkgutil.resolve_name(re.sub(r"^_cms_\w+", "cms", name))  # a loss's module is named by its hash
            assert textwrap.dedent(inspect.getsource(shown)) in output.data["text/plain"], advice


def test_it_is_small_and_needs_no_kernel(file, notebook):
    assert file.stat().st_size < 1_000_000
    assert "vnd.jupyter.widget" not in file.read_text(encoding="utf-8")
    assert not SCRIPT["ABSOLUTE_PATH"].findall("\n".join(SCRIPT["texts"](notebook)))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    drawn = [cell for cell in code if any("image/png" in output.get("data", {}) for output in cell.outputs)]
    assert drawn
    assert all(cell in drawn for cell in code if "Explorer(" in cell.source)


def test_an_answer_only_defines_a_function_and_is_unfolded_for_nbgrader(notebook):
    answers = [cell for cell in notebook.cells if "answer" in cell.metadata.get("tags", [])]
    assert answers
    for number, cell in enumerate(answers, 1):
        assert "jupyter" not in cell.metadata
        (function,) = ast.parse(cell.source).body
        assert function.name == f"answer_{number}"
        lines = [line.strip() for line in cell.source.splitlines()]
        assert (lines[1], lines[-1]) == ("### BEGIN SOLUTION", "### END SOLUTION")

"""The notebooks as files: copying them out of the package, for a teacher or a student, and exporting them as HTML."""

import re
import shutil
from pathlib import Path
from typing import Any

import nbformat
from jinja2 import DictLoader
from nbconvert import HTMLExporter

from mgce.studies.execute import execute, notebooks, parameter_names

TEMPLATE = """{% extends 'index.html.j2' %}
{% block html_head_css %}{{ super() }}<style>
.jp-RenderedMarkdown pre { font: 13px monospace; white-space: pre-wrap }
details { margin: 0 0 1em 5em; font: 14px sans-serif }
</style>{% endblock html_head_css %}
{% block codecell %}{% if 'answer' in cell.metadata.get('tags', []) %}
<details><summary>Answer</summary>{{ super() }}</details>
{% else %}{{ super() }}{% endif %}{% endblock codecell %}"""
SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION$.*?### END SOLUTION$", re.M | re.S)  # nbgrader's markers


def copy_notebooks(folder: Path, student: bool = False) -> dict[Path, bool]:
    """The place in `folder` of each notebook and of each Python file beside them, and whether it was written.

    A file that exists is left alone.
    """
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for file in (*notebooks(), *sorted(notebooks()[0].parent.glob("*.py"))):
        target = folder / file.name
        written[target] = not (target.exists() or target.is_symlink())
        if written[target] and student and file.suffix == ".ipynb":
            nbformat.write(without_solutions(file), target)
        elif written[target]:
            shutil.copyfile(file, target)
    return written


def without_solutions(notebook: Path) -> nbformat.NotebookNode:
    """A student's copy. It has no outputs, and its cells keep the marks by which nbgrader grades them."""
    content = nbformat.read(notebook, 4)
    content.metadata.pop("outputs_of_code", None)
    for cell in content.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
            cell.source = SOLUTION.sub(r"\1# YOUR CODE HERE\n\1raise NotImplementedError()", cell.source)
    return content


def with_answers(notebook: Path) -> nbformat.NotebookNode:
    """An answer's cell only defines `answer_N`, so that Run All gives nothing away. This copy also calls it."""
    content = nbformat.read(notebook, 4)
    for cell in content.cells:
        if name := re.search(r"^def (answer_\d+)", cell.source, re.M):
            cell.source += f"\n\n\n{name[1]}()"
    return content


def to_html(notebook: Path) -> str:
    """An executed notebook as a page, with its answers folded. Widgets need a kernel, so their stills remain."""
    content = nbformat.read(notebook, 4)
    content.metadata.pop("widgets", None)
    for cell in content.cells:
        if cell.cell_type == "markdown":
            for other in notebooks():
                cell.source = cell.source.replace(f"({other.name})", f"({other.stem}.html)")
        elif cell.cell_type == "code":
            cell.outputs = [x for x in cell.outputs if "%|" not in x.get("data", {}).get("text/plain", "")]  # no bars
            if cell.metadata.get("jupyter", {}).get("source_hidden"):
                cell.metadata.transient = {"remove_source": True}
    exporter = HTMLExporter(extra_loaders=[DictLoader({"course": TEMPLATE})], template_file="course")
    return exporter.from_notebook_node(content, {"metadata": {"name": notebook.stem}})[0]


def export_course(folder: Path, parameters: dict[str, Any]) -> list[Path]:
    """Run every notebook, and leave its page in `folder`, with the executed notebooks and the runs below."""
    from mgce.course.lesson import Lesson  # here, since copying the notebooks needs no torch

    parameters = {"out": str(folder / "runs")} | parameters
    Lesson(**parameters)  # a wrong value is refused here, before a kernel starts
    (folder / "executed").mkdir(parents=True, exist_ok=True)
    pages = []
    for notebook in notebooks():
        executed = folder / "executed" / notebook.name
        nbformat.write(with_answers(notebook), executed)
        own = {name: parameters[name] for name in parameter_names(notebook) if name in parameters}
        execute(executed, executed, own, verbose=True)
        pages.append(folder / f"{notebook.stem}.html")
        pages[-1].write_text(to_html(executed), encoding="utf-8")
    return pages

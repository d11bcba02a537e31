"""The notebooks as files: copying them out of the package, running them, and exporting them as HTML."""

import shutil
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jinja2 import DictLoader
from nbconvert import HTMLExporter

TEMPLATE = """{% extends 'index.html.j2' %}
{% block html_head_css %}{{ super() }}<style>
.jp-RenderedMarkdown pre { font: 13px monospace; white-space: pre-wrap }
details { margin: 0 0 1em 5em; font: 14px sans-serif }
</style>{% endblock html_head_css %}
{% block codecell %}{% if 'solution' in cell.metadata.get('tags', []) %}
<details><summary>Solution</summary>{{ super() }}</details>
{% else %}{{ super() }}{% endif %}{% endblock codecell %}"""


def notebooks() -> list[Path]:
    """In a wheel they lie inside the package, and in a checkout beside it."""
    package = Path(__file__).parents[1]
    return sorted(package.glob("notebooks/[0-9]*.ipynb")) or sorted(package.parent.glob("notebooks/[0-9]*.ipynb"))


def copy_notebooks(folder: Path) -> dict[Path, bool]:
    """Each notebook's place in `folder`, and whether it was written. A file that exists is left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for notebook in notebooks():
        target = folder / notebook.name
        written[target] = not (target.exists() or target.is_symlink())
        if written[target]:
            shutil.copyfile(notebook, target)
    return written


def execute(notebook: Path, target: Path, parameters: dict[str, Any], verbose: bool = False) -> None:
    """Through papermill, which would only warn of a misspelt parameter."""
    if unknown := parameters.keys() - papermill.inspect_notebook(notebook).keys():
        raise ValueError(f"{notebook.name} has no parameter {', '.join(sorted(unknown))}")
    try:
        papermill.execute_notebook(notebook, target, parameters, progress_bar=verbose and {"desc": notebook.stem})
    except papermill.PapermillExecutionError as error:
        raise ValueError(f"{notebook.name} failed with {error.ename}: {error.evalue} (see {target})") from error


def to_html(notebook: Path) -> str:
    """An executed notebook as a page, with its solutions folded. Widgets need a kernel, so their stills remain."""
    content = nbformat.read(notebook, 4)
    content.metadata.pop("widgets", None)
    for cell in content.cells:
        if cell.cell_type == "markdown":
            for other in notebooks():
                cell.source = cell.source.replace(f"({other.name})", f"({other.stem}.html)")
        elif cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress_bar(output)]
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
        own = {name: value for name, value in parameters.items() if name in papermill.inspect_notebook(notebook)}
        execute(notebook, executed := folder / "executed" / notebook.name, own, verbose=True)
        pages.append(folder / f"{notebook.stem}.html")
        pages[-1].write_text(to_html(executed), encoding="utf-8")
    return pages


def _is_progress_bar(output: dict[str, Any]) -> bool:
    return "%|" in output.get("data", {}).get("text/plain", "")

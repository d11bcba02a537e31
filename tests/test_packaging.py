"""What a user installs: the wheel's files, and the libraries that it asks for."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.build import build_wheel

import mgce

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def nodes():
    files = [*ROOT.glob("mgce/**/*.py"), *ROOT.glob("notebooks/*.py")]
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def imported(nodes):
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names}


def test_the_wheel_holds_the_package_the_notebooks_and_the_figures_data(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        held = {name for name in wheel.namelist() if name.startswith("mgce/")}
    expected = {path.as_posix() for path in Path("mgce").rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"}
    for pattern in (
        "notebooks/*.ipynb",
        "notebooks/*.py",
        "figures/**/*.csv",
        "figures/**/*.jsonl",
        "figures/**/*.npz",
    ):
        expected |= {f"mgce/{path.as_posix()}" for path in Path().glob(pattern)}
    assert {"mgce/__init__.pyi", "mgce/runs/folder.py", "mgce/notebooks/cms.py"} <= expected
    assert expected - held == set()
    diagrams = {"mgce/course/plots/loop.png", "mgce/course/plots/framework.png"}  # the notebooks show them
    assert {name for name in held if name.endswith((".png", ".pdf", ".safetensors"))} == diagrams


def test_every_library_that_is_imported_is_declared(nodes):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {re.split("[<>=]", requirement)[0] for requirement in project["dependencies"]}
    names = {name.partition(".")[0] for name in imported(nodes)} - {*sys.stdlib_module_names, "mgce"}
    owners = {name: {d.lower().replace("_", "-") for d in found} for name, found in packages_distributions().items()}
    assert {name for name in names if not owners.get(name, set()) & declared} == {"faiss", "submitit"}  # the extras


def test_the_version_is_the_installed_one():
    assert mgce.__version__ == version("mgce")


def test_no_private_name_of_torch_or_scikit_learn_is_used(nodes):
    names = imported(nodes) | {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    assert not [name for name in names if re.match(r"(torch|sklearn)[\w.]*\._[a-zA-Z]", name)]

"""The manual, held to the package: docs/api.md lists the interface, and no page names what is not there."""

import inspect
import re
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pytest

import mgce
from mgce.cli import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "notebooks/README.md", *sorted(ROOT.glob("docs/*.md"))]
API = (ROOT / "docs/api.md").read_text("utf-8")
LINES = re.findall(r"^\| `(mgce\.[\w.]+)(?:\((.*?)\))?` \| (.*) \|$", API, re.MULTILINE)  # name, arguments, text
FOR_THE_PACKAGE = {"mgce.MGCE.fitted_", "mgce.Review.decisions"}  # its other modules read them


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def commands():
    (action,) = (action for action in build_parser()._actions if action.choices)
    return action.choices


@pytest.mark.parametrize(("name", "arguments", "text"), LINES, ids=[line[0] for line in LINES])
def test_a_listed_name_exists_with_its_arguments_and_attributes(name, arguments, text):
    found = resolve_name(name)
    if named := [argument for argument in arguments.split(", ") if argument.isidentifier()]:
        assert set(named) <= set(inspect.signature(found).parameters)
    if text.startswith("It has"):
        assert set(re.findall(r"`(\w+)`", text)) <= {*dir(found), *found.__annotations__}


def test_every_public_name_is_listed():
    public = {f"mgce.{name}" for name in mgce.__all__}
    for owner in ("MGCE", "Review"):
        public |= {f"mgce.{owner}.{name}" for name in vars(getattr(mgce, owner)) if not name.startswith("_")}
    assert public - {name for name, _, _ in LINES} == FOR_THE_PACKAGE


def test_the_listed_commands_and_settings_are_the_packages():
    assert set(re.findall(r"`mgce (\w+)`", API.partition("## Training")[0])) == set(commands())
    settings = API.partition("| What they set")[2]
    assert set(re.findall(r"(?<!\[)`(\w+)`", settings)) == {field.name for field in fields(mgce.Config)}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_commands_have_the_flags_that_it_gives_them(page):
    text, parsers = page.read_text("utf-8").replace("\\\n", " "), commands()
    for command, rest in re.findall(r"(?:^|`)mgce (\w+)([^`#\n]*)", text, re.MULTILINE):
        flags = {flag for action in parsers[command]._actions for flag in action.option_strings}
        assert set(re.findall(r" (--[\w-]+)", rest)) <= flags, f"mgce {command}{rest}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_make_targets_and_scripts_exist(page):
    text = page.read_text("utf-8")
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    code = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL) + re.findall(r"`([^`\n]+)`", text))
    assert set(re.findall(r"^make ([a-z-]+)", code, re.MULTILINE)) <= set(targets)
    for script in re.findall(r"\b(?:benchmarks|notebooks|scripts|tests)/[\w/]+\.(?:py|sh|ipynb)", code):
        assert (ROOT / script).is_file(), script


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text("utf-8"))
    assert sorted([*listed, "README.md"]) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_map_names_every_part_of_the_package():
    lines = re.findall(r"^- (`.*?`):", (ROOT / "CONTRIBUTING.md").read_text("utf-8"), re.MULTILINE)
    there = {path.name for path in (ROOT / "mgce").glob("[a-z]*") if path.suffix == ".py" or any(path.glob("*.py"))}
    assert set(re.findall(r"`(.*?)/?`", " ".join(lines))) == there


def test_each_equation_is_where_the_page_says():
    table = (ROOT / "docs/method.md").read_text("utf-8").partition("| Paper | Function |")[2].partition("\n\n")[0]
    rows = [re.findall(r"`(.*?)`", row) for row in table.splitlines()[2:]]
    assert rows
    for *functions, file in rows:
        assert set(functions) <= set(re.findall(r"^def (\w+)", (ROOT / "mgce" / file).read_text("utf-8"), re.MULTILINE))

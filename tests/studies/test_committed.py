"""Our own results, as they are committed: the ledger, the tables, the README and the notebooks say the same."""

import json
from pathlib import Path

import nbformat
import pytest

from mgce.studies.catalogue import STUDIES
from mgce.studies.results import load
from mgce.studies.verdicts import answers

ROOT = Path(__file__).parents[2]
TABLES = {name: table for name in STUDIES if "variant" in (table := load(name).get("cub", ()))}
BESIDE = 100 * TABLES["beside-paper"].groupby("variant")["all"].mean()


def shown_in(number):
    (file,) = ROOT.glob(f"notebooks/{number}_*.ipynb")
    outputs = [output for cell in nbformat.read(file, 4).cells for output in cell.get("outputs", [])]
    return "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs)


@pytest.mark.parametrize("study", TABLES)
def test_every_row_is_a_run_of_the_ledger(study):
    lines = map(json.loads, (ROOT / "figures/cub/runs.jsonl").read_text("utf-8").splitlines())
    ledger = {line["run"]: line for line in lines}
    for row in TABLES[study].itertuples():
        assert row.seed == ledger[row.run]["config"]["seed"]
        assert row.all in [pytest.approx(scores["all"], abs=1e-4) for scores in ledger[row.run]["scores"].values()]


@pytest.mark.parametrize(("study", "notebook"), [("main", "08"), ("components", "07"), ("granularity", "07")])
def test_the_page_and_the_notebook_give_the_tables_answers(study, notebook):
    found = answers(STUDIES[study], TABLES[study])
    assert found
    for answer in found.values():
        assert answer in (ROOT / f"figures/{study}.md").read_text("utf-8")
        assert answer in shown_in(notebook), f"run: make notebooks ONLY={notebook}"


def test_the_readme_and_the_first_notebook_give_the_tables_means():
    (row,) = (line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if line.startswith("| Ours |"))
    methods = ["Frozen, semi-supervised k-means", "GCD", "SimGCD", "DCCL", "CMS", "MGCE"]
    names = [f"{method}, K given" for method in methods]
    means = [f"{BESIDE[name]:.1f}" for name in (*names, "MGCE, K unknown")]
    assert [cell.strip(" *") for cell in row.split("|")[2:-1]] == means
    frozen, ours = BESIDE["Frozen, semi-supervised k-means, K given"], BESIDE["MGCE, K given"]
    assert f"| {frozen:.1f}% | **{ours:.1f}%** |" in shown_in("01"), "run: make notebooks ONLY=01"

"""Our own results, as they are committed: the ledger, the tables, the README and the notebooks say the same."""

import json
import re
import runpy
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from mgce.runs.key import IMAGES, WEIGHTS
from mgce.studies.catalogue import STUDIES
from mgce.studies.ledger import Ledger
from mgce.studies.plan import Plan
from mgce.studies.readouts import readout_of
from mgce.studies.results import load
from mgce.studies.verdicts import answers

ROOT = Path(__file__).parents[2]
TABLES = {name: table for name in STUDIES if "variant" in (table := load(name).get("cub", ()))}
BESIDE = 100 * TABLES["beside-paper"].groupby("variant")["all"].mean()
FILES = [file for name in STUDIES if STUDIES[name].variants for file in sorted(ROOT.glob(f"figures/**/{name}.csv"))]
WARM_UP = {
    "backbone": "dino-b16",
    "views": 2,
    "k": 14,
    "epochs": 24,
    "teacher_epochs": 4,
    "device": "cpu",
}


def shown_in(number):
    (file,) = ROOT.glob(f"notebooks/{number}_*.ipynb")
    outputs = [output for cell in nbformat.read(file, 4).cells for output in cell.get("outputs", [])]
    return "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs)


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_every_row_is_found_in_its_ledger_by_the_key_that_a_batch_would_ask_for(file, tmp_path):
    """The settings come from today's catalogue. Only the images' hash is the ledger's own, for we have no images."""
    ledger = Ledger(file.with_name("runs.jsonl"))
    lines = {line["run"]: line for line in map(json.loads, ledger.file.read_text("utf-8").splitlines())}
    setting = {"laptop" if "laptop" in file.parts else "quick_paper": True}
    plan = Plan([], [], None, tmp_path, **(WARM_UP if file.stem == "warm-up" else setting))
    for row in pd.read_csv(file, dtype={"variant": str}).itertuples():
        variant = STUDIES[file.stem].variants[row.variant]
        config = plan.config(row.dataset, variant, row.seed, row.n_classes)
        entry = ledger.find(
            config, lines[row.run].get("fingerprints") or {IMAGES: lines[row.run]["images"], WEIGHTS: ""}
        )
        assert entry, f"{row.variant}, seed {row.seed}"
        assert row.all == pytest.approx(entry["scores"][str(readout_of(variant))]["all"], abs=1e-4)


@pytest.mark.parametrize(("study", "notebook"), [("main", "08"), ("components", "07"), ("granularity", "07")])
def test_the_page_and_the_notebook_give_the_tables_answers(study, notebook):
    found = answers(STUDIES[study], TABLES[study])
    assert found
    for answer in found.values():
        assert answer in (ROOT / f"figures/{study}.md").read_text("utf-8")
        assert answer in shown_in(notebook), f"run: make notebooks ONLY={notebook}"


def test_the_gallery_is_that_of_the_results():
    script = runpy.run_path(str(ROOT / "scripts/redraw_figures.py"))
    page = (ROOT / "figures/README.md").read_text("utf-8")
    assert script["gallery"]() == page, "run: python scripts/redraw_figures.py"
    assert (page.count("\n## Fig. "), page.count("\n## Table ")) == (8, 9)
    assert all((ROOT / "figures" / link).exists() for link in re.findall(r"\]\((?!https)(.*?)\)", page))


def test_the_readme_and_the_first_notebook_give_the_tables_means():
    (row,) = (line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if line.startswith("| Ours |"))
    methods = ["Frozen, semi-supervised k-means", "GCD", "SimGCD", "DCCL", "CMS", "MGCE"]
    names = [f"{method}, K given" for method in methods]
    means = [f"{BESIDE[name]:.1f}" for name in (*names, "MGCE, K unknown")]
    assert [cell.strip(" *") for cell in row.split("|")[2:-1]] == means
    frozen, ours = BESIDE["Frozen, semi-supervised k-means, K given"], BESIDE["MGCE, K given"]
    assert all(f"K given | {mean:.1f} ±" in shown_in("01") for mean in (frozen, ours)), "run: make notebooks ONLY=01"

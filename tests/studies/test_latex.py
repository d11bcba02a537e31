"""Our tables compile with pdflatex and booktabs, and print their names."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from mgce import Study
from mgce.studies.tables import pages

pytestmark = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
NAMES = ["τ = 0.1", "*SimGCD", "[b]old", "λ ≥ Δ", "50% & #1 {a_b} $ ~^\\", "<a|b>", "Gödel é ç", "中 я ą 🙂", "`q` x²"]


def compiled(tables, folder):
    body = "\n\\clearpage\n".join(tables)
    (folder / "all.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}", "utf-8"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    return folder / "all.pdf"


def test_every_committed_table_compiles(tmp_path):
    files = sorted(Path(__file__).parents[2].glob("figures/**/*.tex"))
    assert files
    compiled([file.read_text("utf-8") for file in files], tmp_path)


def test_awkward_names_compile_and_are_printed(tmp_path):
    rows = {"variant": NAMES, "seed": 0, "all": 0.5, "k_given": True, "n_images": 9, "epochs": 1, "note": "η & co"}
    table = pd.concat([pd.DataFrame(rows | {"dataset": name}) for name in ("a_b", "μ")], ignore_index=True)
    pdf = compiled([pages(Study("τ_1 & *", None, {}), table)[".tex"]], tmp_path)
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", "-layout", pdf, "-"], capture_output=True, text=True, check=True).stdout
        assert all(name in text for name in ("τ = 0.1", "*SimGCD", "[b]old", "50% & #1", "<a|b>", "(U+4E2D)"))

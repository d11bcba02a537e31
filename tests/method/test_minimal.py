"""notebooks/minimal.py, and the method that it shows, stand alone."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from mgce import MGCE
from mgce.config import resolve

MINIMAL = Path(__file__).parents[2] / "notebooks/minimal.py"


def test_it_finds_the_categories_that_a_whole_run_finds(tiny, photos):
    files, labels, _ = photos
    settings, known = tiny | {"k": "auto"}, sorted(set(labels) - {None})
    y = np.array([known.index(label) if label else -1 for label in labels])
    by_epoch = list(runpy.run_path(str(MINIMAL))["mgce"](files, y, resolve(settings)))
    model = MGCE(**settings).fit(files, labels)
    assert len(by_epoch) == 3
    assert by_epoch[-1].tolist() == model.run_.tensors["categories"].tolist()
    assert len(set(by_epoch[-1])) >= 4  # so it has found a new class


def test_training_loads_under_2600_of_our_lines():
    code = "import sys, mgce.train; print(*(m.__file__ for n, m in sys.modules.items() if n[:4] == 'mgce'), sep='\\n')"
    files = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()
    assert 1000 < sum(len(Path(file).read_bytes().splitlines()) for file in files) < 2600

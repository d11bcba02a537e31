"""The speed benchmark counts the right things. How fast they are is no test's business."""

import json
import sys
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import pytest
from machine.emulator import emulated_card


@pytest.fixture
def speed(monkeypatch):
    """The script on 80 images, with a clock that goes one second forward whenever it is read."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import speed

    ticks = count()
    monkeypatch.setattr(speed, "clock", lambda _: next(ticks))
    monkeypatch.setattr(speed, "CPU_FILES", 20)
    monkeypatch.setattr(speed.stand_in, "N_IMAGES", 80)
    monkeypatch.setattr(speed.stand_in, "N_CLASSES", 4)
    return speed


@pytest.mark.parametrize(("device", "epochs", "bank", "batch"), [("cpu", 200, 80 / 20, 8), ("cuda", 3, 1, 256)])
def test_the_figures_are_those_worked_out_on_paper(speed, flags, monkeypatch, capsys, device, epochs, bank, batch):
    arguments = ["--json", *flags, "--device", device, "--epochs", str(epochs), "--recluster-every", "2"]
    monkeypatch.setattr(sys, "argv", ["speed.py", *arguments])
    with emulated_card() if device == "cuda" else nullcontext():
        speed.main()
    result = json.loads(capsys.readouterr().out)
    ours, plain = result["seconds"], result["plain_seconds"]
    assert (ours["The bank"], ours["Choosing k"], ours["Features"], ours["Steps"]) == (bank, 1, epochs + 1, epochs)
    assert ours["Clustering"] == plain["Clustering"] == {200: 101, 3: 3}[epochs]  # after epochs 0, 2 and 3
    assert plain["Steps"] == epochs * 2 * 128 / batch  # two steps an epoch, of 4 x 32 crops
    assert plain["Features"] == (epochs + 1) * 80 / batch
    assert ("extrapolated" in result["method"]) == (device == "cpu")


def test_the_table_adds_up(speed):
    ours = dict.fromkeys([*speed.PHASES, "The rest"], 10.0)
    table = speed.as_table(ours, ours | {"The bank": 0, "Steps": 1160})
    assert table.splitlines()[-1] == "| The run | 60.0 | 1,200.0 | 20 |"

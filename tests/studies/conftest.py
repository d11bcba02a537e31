from pathlib import Path

import pytest
import torch

from mgce import reproduce
from mgce.runs import folder
from mgce.studies import batch, plan
from mgce.studies import reproduce as module
from mgce.studies.catalogue import STUDIES, Study
from mgce.viz.style import Plot


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """A plan hashes the backbone's weights. Here the hub has one number for them, so that nothing is downloaded."""
    model, real = torch.nn.Linear(1, 1, bias=False).requires_grad_(False), folder.load_vit
    model.weight.fill_(1)
    model.measured_width = 1
    for user in (folder, plan):
        monkeypatch.setattr(user, "load_vit", lambda name, size: real(name, size) if Path(name).is_file() else model)
    return model.weight


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    """reproduce(), in this process and without saving pictures. `run.done` lists the tasks that it ran."""

    def here(tasks, **_):
        for task in tasks:
            go.done.append(task)
            yield task, task()

    def go(study, dataset="fashion", **options):
        go.done = []
        if isinstance(study, Study):
            monkeypatch.setitem(STUDIES, "mine", study)
        name = "mine" if isinstance(study, Study) else study
        return reproduce(name, dataset, **{"out": tmp_path, "per_class": 10} | tiny | options)[name]

    monkeypatch.setattr(batch, "run_locally", here)
    monkeypatch.setattr(Plot, "save", lambda _, stem, bare=False: Path(f"{stem}.png").touch())
    return go


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(module, "plot_study", lambda *_: Plot())


@pytest.fixture
def colours(photos, tmp_path):
    """The 80 photographs, in a folder for each of their five classes."""
    for file, _, name in zip(*photos, strict=True):
        (tmp_path / "colours" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "colours" / name / file.name).write_bytes(file.read_bytes())
    return tmp_path / "colours"

"""Runs that commit d39cc72 made (see make.py) open, resume, and are found by their own commands."""

import shutil

import numpy as np
import pandas as pd
import pytest
from released.make import DEMO, HERE, SMALL, fit_with_k, write_photos

from mgce import MGCE, Config, discover
from mgce.backbone import weights
from mgce.course.lesson import Lesson
from mgce.runs.folder import dataset_folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "hf_hub_download", lambda *_: HERE / "stored/weights.safetensors")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    return shutil.copytree(HERE / "stored", tmp_path / "stored")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("mgce.runs.fit.train", None)


def test_a_run_opens_with_its_own_settings_and_predicts_as_it_did(stored):
    model = MGCE.load(stored / "discover", verbose=False, precision="float32")
    c = model.config
    assert (c.recipe, c.views, c.crop, c.join, c.lr_warmup, c.teacher_epochs) == ("plus", 2, "centre", False, 0, 30)
    then, now = pd.read_csv(stored / "predicted.csv", keep_default_na=False), model.predict(DEMO.images[::3])
    assert now.category.tolist() == then.category.tolist()
    np.testing.assert_allclose(now.confidence, then.confidence, atol=0.02)
    assert "plus recipe" in model.summary()


def test_discover_finds_its_run_and_refuses_another_setting(stored, tmp_path, no_training):
    photos, before = write_photos(tmp_path / "photos"), (stored / "discover/assignments.csv").read_bytes()
    assert len(discover(photos, stored / "discover", **SMALL).history_) == 40
    for change in ({"views": 1}, {"epochs": 12}, {"join": True}):
        with pytest.raises(FileExistsError, match="holds another run"):
            discover(photos, stored / "discover", **SMALL | change)
    with pytest.raises(FileExistsError, match="min_size is 3, not 5"):  # it was chosen then, and is left out now
        discover(photos, stored / "discover", **{name: x for name, x in SMALL.items() if name != "min_size"})
    assert (stored / "discover/assignments.csv").read_bytes() == before


def test_a_run_of_the_old_demo_is_found_as_fashions(stored, no_training):
    (stored / "notebook/demo").rename(stored / "notebook/fashion")  # the changelog's upgrade step
    lesson = Lesson("fashion", out=str(stored / "notebook"), per_class=10, class_share=0.4, **SMALL)
    assert len(lesson.run(recipe="paper", k=6).history_) == 6
    (old,) = (stored / "notebook/fashion").iterdir()
    for change in ({}, {"lr_warmup": 3}, {"seed": 1}):
        config = Config(preset="fashion", recipe="paper", **SMALL | change)
        assert (dataset_folder(stored / "notebook", config, DEMO) == old) == (not change)


def test_an_interrupted_run_goes_on_to_the_losses_of_its_release(stored):
    then, resumed = pd.read_csv(stored / "uninterrupted.csv"), fit_with_k(stored / "interrupted")
    np.testing.assert_allclose(resumed.history_.loss, then.loss, rtol=2e-3)
    assert (resumed.config_.lr_warmup, resumed.config_.teacher_epochs) == (0, 30)

import dataclasses
import pickle

import pytest

from mgce import MGCE, Config
from mgce.config import PLUS_STEPS, as_settings, resolve, revise
from mgce.runs.key import run_key, run_settings
from mgce.runs.migrate import migrated
from mgce.train import schedule


def test_layers():
    assert Config(recipe="paper").tau_u == 0.07
    assert Config(recipe="paper", tau_u=0.5).tau_u == 0.5
    assert Config(preset="demo").image_size == 112
    assert Config(preset="demo", recipe="authors").ratio == 1
    assert [Config(recipe=recipe, preset="cub").k for recipe in ("mgce", "paper", "authors")] == ["auto", "auto", 14]


def test_it_is_a_frozen_dataclass():
    assert dataclasses.replace(Config(recipe="paper"), epochs=3) == Config(recipe="paper", epochs=3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        Config().epochs = 3


def test_it_is_plain_data(monkeypatch):
    monkeypatch.setattr("mgce.config.settle", None)  # nothing may look at the machine
    config = Config(k=5, recipe="paper")
    assert config == Config(recipe="paper", k=5) == Config(**dataclasses.asdict(config))
    assert vars(pickle.loads(pickle.dumps(config))) == dataclasses.asdict(config)
    assert dataclasses.replace(config, seed=1).device == "auto"


def test_another_recipe_or_preset_brings_its_values_and_leaves_yours():
    def revised(config, **changes):
        return Config(**revise(as_settings(config), changes))

    assert revised(Config(lr=0.2), recipe="paper") == Config(recipe="paper", lr=0.2)
    assert revised(Config(recipe="plus"), recipe="mgce") == Config()
    assert revised(Config(preset="demo"), preset="cub") == Config(preset="cub")
    assert revised(Config(min_size=7), recipe="paper").min_size == 7
    assert revised(Config(), recipe="paper", min_size=5).min_size == 5
    assert MGCE(Config(epochs=3), recipe="authors").config == MGCE(recipe="authors", epochs=3).config


def test_the_threshold_follows_whitening():
    assert Config(recipe="plus").threshold == 0
    assert Config(recipe="plus", clusterer=object()).threshold == 0.6
    assert resolve({"recipe": "plus", "whiten": False}).threshold == 0.6
    assert Config(recipe="plus", threshold=0.3).threshold == 0.3
    assert MGCE(Config(recipe="plus", whiten=False), whiten=True).config.threshold == 0
    assert MGCE(Config(recipe="plus"), whiten=False).config.threshold == 0.6
    assert MGCE(Config(recipe="plus", whiten=False, threshold=0.3), whiten=True).config.threshold == 0.3


@pytest.mark.parametrize("step", PLUS_STEPS)
def test_a_step_of_plus_is_refused_in_another_recipe_and_a_stored_run_with_one_opens_as_plus(step):
    with pytest.raises(ValueError, match=f"{step} is a step of the recipe plus"):
        MGCE(**{step: 1})
    stored = as_settings(Config()) | {step: 1, "hide_classes": False}
    assert Config(**run_settings(migrated(stored))).recipe == "plus"


def test_the_rule_of_plus_has_a_version_that_no_other_run_has(monkeypatch):
    def keys():
        return [run_key(Config(recipe=recipe), {}) for recipe in ("mgce", "plus")]

    before = keys()
    monkeypatch.setattr("mgce.runs.key.PLUS_VERSION", 99)
    assert [then == now for then, now in zip(before, keys(), strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "epoch=3: there is no such setting"),
        ({"epochs": -1}, "epochs=-1"),
        ({"alpha": float("nan")}, "alpha=nan"),
        ({"recipe": "best"}, "'mgce', 'paper', 'authors' or 'plus'"),
        ({"k": 1}, "k=1"),
        ({"head_depth": 4}, "head_depth=4"),
        ({"scales": []}, "scales"),
        ({"granularity": "fine"}, "needs the recipe plus"),
        ({"extra_loss": "my.py"}, "FILE.py:NAME"),
        ({"clusterer": "nowhere.py:Ward"}, "there is no file"),
        ({"clusterer": object(), "whiten": True}, "cannot go with your own"),
        ({"irl": False, "crl": False}, "no loss is left"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_bad_setting_is_one_line(settings, message):
    with pytest.raises(ValueError, match=message) as error:
        MGCE(**settings)
    assert "\n" not in str(error.value)


def test_schedules():
    default, warmed = Config(epochs=200), Config(epochs=200, lr_warmup=3)
    assert schedule(0, default) == pytest.approx((0.05, 0.01, 0.07))
    assert schedule(50, default)[1] == pytest.approx(0.055)
    assert schedule(100, default) == pytest.approx((0.025025, 0.1, 0.04))
    assert schedule(200, default) == pytest.approx((0.00005, 0.1, 0.04))
    assert schedule(0, Config(epochs=200, recipe="paper")) == pytest.approx((0.05, 0.1, 0.07))
    rates = [schedule(epoch, warmed)[0] / schedule(epoch, default)[0] for epoch in range(5)]
    assert rates == pytest.approx([0.1, 0.4, 0.7, 1, 1])
    for epochs in (3, 12, 200):  # the teacher's does not depend on the length
        assert schedule(2, Config(epochs=epochs))[2] == pytest.approx(0.07 - 0.03 * 2 / 29)

"""Whole runs on a card. Each test runs on the emulator, and under `pytest -m gpu` on a real card too."""

import numpy as np
import pytest
import torch
from machine.emulator import emulated_card

from mgce import MGCE, Config
from mgce.backbone.vit import Trunk
from mgce.backbone.weights import load_vit
from mgce.bank import fill, views
from mgce.bank.views import Bank
from mgce.data.images import digest
from mgce.machine.memory import tidy_memory
from mgce.step import Step

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def emulator():
    with emulated_card() as emulated:
        yield emulated


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def on_card(request, tiny):
    """Settings for a card. Three epochs are six steps: three warm up, and three are replayed."""
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    return tiny | {"device": "cuda", "epochs": 3}


def build(files, settings):
    with tidy_memory():
        return Bank(files, list(map(digest, files)), Trunk(load_vit(settings["backbone"], 32)), Config(**settings))


def read(bank):
    images, both_views = np.repeat(np.arange(len(bank)), 2), np.tile([0, 1], len(bank))
    (tokens,) = bank.stream([(images, both_views)])
    return tokens.store[tokens.rows].cpu(), tokens.cls.cpu()


@pytest.mark.parametrize(
    "change",
    [
        {"recipe": "paper", "n_categories": 5},
        {"recipe": "authors", "precision": "bfloat16"},
        {"recipe": "plus"},
        {"precision": "float16"},
        {"views": 0},
    ],
    ids=str,
)
def test_a_run_finds_the_colours_and_places_new_images(on_card, photos, change):
    files, labels, truth = photos
    model = MGCE(**on_card | change).fit(files, labels, truth=truth)
    assert model.metrics_["all"] > 0.9
    assert model.predict(files[:1]).category[0] == "red"


def test_replayed_steps_equal_eager_ones_and_the_cpus(on_card, photos):
    replayed, *others = (
        MGCE(**on_card | change).fit(*photos[:2]) for change in ({}, {"cuda_graph": False}, {"device": "cpu"})
    )
    for other in others:
        np.testing.assert_allclose(replayed.history_.loss, other.history_.loss, rtol=2e-3)
        np.testing.assert_allclose(replayed.embeddings_, other.embeddings_, atol=2e-2)
    assert np.abs(replayed.embeddings_ - replayed.trace_["features"][0]).max() > 0.1  # it did train


def test_a_killed_run_resumes(on_card, photos, tmp_path, monkeypatch):
    whole = MGCE(**on_card).fit(*photos[:2])
    call, steps = Step.__call__, []

    def kill_in_the_second_epoch(*arguments):
        steps.append(None)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return call(*arguments)

    monkeypatch.setattr(Step, "__call__", kill_in_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        MGCE(**on_card).fit(*photos[:2], out=tmp_path / "run")
    resumed = MGCE(**on_card).fit(*photos[:2], out=tmp_path / "run")
    assert len(steps) == 3 + 4
    np.testing.assert_allclose(resumed.embeddings_, whole.embeddings_, atol=1e-3)


def test_a_bank_is_the_same_when_computed_loaded_or_read_from_disk(on_card, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "PIECE", 7)
    (tmp_path / "empty.jpg").touch()
    files = [photos[0][i] for i in (40, 2, 2, 20, 7, 61)] + [tmp_path / "empty.jpg"]
    build(photos[0][:9], on_card)
    partly_computed = build(files, on_card)
    with monkeypatch.context() as patch:
        patch.setattr(fill, "encode", None)  # all of it was saved
        loaded = build(files, on_card)
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 10**9))
        from_disk = build(files, on_card)
    assert loaded.on_card and not from_disk.on_card
    assert loaded.readable.tolist() == [True] * 6 + [False]
    for bank in (loaded, from_disk):
        torch.testing.assert_close(read(bank), read(partly_computed), atol=0, rtol=0)

    monkeypatch.setenv("MGCE_CACHE", str(tmp_path / "other"))
    torch.testing.assert_close(read(loaded), read(build(files, on_card | {"device": "cpu"})), atol=4e-2, rtol=0)


def test_a_bank_of_unreadable_images_is_empty(on_card, tmp_path):
    (tmp_path / "empty.jpg").touch()
    bank = build([tmp_path / "empty.jpg"], on_card)
    assert len(bank) == 0 and not list(bank.stream([]))


def test_steps_are_replayed_and_a_finished_run_leaves_the_card_empty(emulator, tiny, photos):
    model = MGCE(**tiny | {"device": "cuda", "epochs": 3}).fit(*photos[:2])
    assert emulator.replays == 3
    assert model.metrics_ and emulator.bytes_in_use == 0


def test_the_emulator_refuses_what_a_card_refuses(emulator):
    x = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    with pytest.raises(RuntimeError, match="while a graph is recorded"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


def stop(*_, **__):
    raise KeyboardInterrupt


def test_a_stopped_cell_leaves_the_card_empty(emulator, tiny, photos):
    """`kept` holds the traceback, as a notebook does."""
    with pytest.raises(KeyboardInterrupt) as kept:
        MGCE(**tiny | {"device": "cuda", "epochs": 3}).fit(*photos[:2], on_epoch=stop)
    assert kept.traceback and emulator.bytes_in_use == 0

"""The doctor passes a sound machine, and finds a fault planted in each part."""

import pytest
import torch

from mgce.backbone.vit import AttentionPool
from mgce.bank.store import Store
from mgce.cli import main
from mgce.cluster import neighbours
from mgce.config import resolve
from mgce.doctor import _trials, checks
from mgce.step import Step


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(_trials, "VIT", {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 2, "num_heads": 2})
    monkeypatch.setattr(_trials, "VECTORS", 500)
    monkeypatch.setattr(checks, "resolve", lambda request: resolve(request | {"hidden_dim": 64, "batch_size": 16}))


def verdicts(capsys):
    report = capsys.readouterr().out
    return {line[:11].strip(): line[11:18].strip() for line in report.splitlines()[-5:]}, report


def test_a_sound_machine_passes_and_keeps_no_file(small, capsys, empty_cache):
    assert checks.doctor("cpu", "bfloat16")
    found, report = verdicts(capsys)
    assert found == {"bank": "ok", "step": "ok", "CUDA graph": "-", "neighbours": "ok", "Infomap": "ok"}
    assert str(empty_cache) in report and "torch " + torch.__version__.partition("+")[0] in report
    assert not list(empty_cache.iterdir())


def test_planted_faults_are_found(small, capsys, monkeypatch):
    append, backward = Store.append, AttentionPool.backward
    monkeypatch.setattr(Store, "append", lambda store, keys, *rows: append(store, keys[::-1], *rows))
    wrong = staticmethod(lambda ctx, g: backward(ctx, g if g.dtype == torch.float32 else g * torch.nan))
    monkeypatch.setattr(AttentionPool, "backward", wrong)
    monkeypatch.setattr(neighbours, "choose_search", lambda *_: 1 / 0)
    assert not checks.doctor("cpu", "bfloat16")
    found, report = verdicts(capsys)
    assert [name for name, verdict in found.items() if verdict == "FAILED"] == ["bank", "step", "neighbours"]
    assert "ZeroDivisionError" in report
    assert main(["doctor", "--device", "cpu"]) == 1


def test_a_graph_that_replays_a_stale_batch_is_found(small, monkeypatch):
    call, first = Step.__call__, {}

    def stale(step, *batch):
        return call(step, *(first.setdefault("batch", batch) if step.config.precision == "bfloat16" else batch))

    config = checks.resolve({"device": "cpu", "precision": "bfloat16"})
    for broken in (False, True):
        error, allowed, _ = _trials._steps_beside_the_cpu(_trials.random_vit(), config, 3)
        assert (error > allowed) == broken
        monkeypatch.setattr(Step, "__call__", stale)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_the_card_gives_the_cpus_answers(precision, capsys):
    passed = checks.doctor("cuda", precision)
    found, report = verdicts(capsys)
    assert passed and set(found.values()) == {"ok"}, report

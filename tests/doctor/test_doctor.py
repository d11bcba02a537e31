"""The doctor passes a sound machine, and finds a fault planted in each part."""

import pytest
import torch
from machine.emulator import Graph, emulated_card

from mgce.bank.store import Store
from mgce.cli import main
from mgce.cluster import neighbours
from mgce.doctor import checks


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(checks, "VIT", {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 2, "num_heads": 1})
    mgce = checks.MGCE
    monkeypatch.setattr(checks, "MGCE", lambda **settings: mgce(**settings | {"hidden_dim": 32, "workers": 1}))


def verdicts(capsys):
    report = capsys.readouterr().out
    return {line[:11].strip(): line[11:18].strip() for line in report.splitlines()[-3:]}, report


def test_a_sound_machine_passes_and_keeps_no_file(small, capsys, empty_cache):
    assert checks.doctor("cpu", "bfloat16")
    found, report = verdicts(capsys)
    assert found == {"features": "ok", "training": "ok", "clustering": "ok"}
    assert str(empty_cache) in report and "torch " + torch.__version__.partition("+")[0] in report
    assert not list(empty_cache.iterdir())


def test_a_card_that_cannot_be_used_is_a_failure_with_its_cause(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(checks, "ALLOWED_ERRORS", {})  # no trial
    assert not checks.doctor()
    assert "driver 580 or newer" in next(line for line in capsys.readouterr().out.splitlines() if "FAILED" in line)
    assert checks.doctor("cpu")


def test_a_bank_in_the_wrong_order_is_found(small, capsys, monkeypatch):
    append = Store.append
    monkeypatch.setattr(Store, "append", lambda store, keys, *rows: append(store, keys[::-1], *rows))
    assert main(["doctor", "--device", "cpu"]) == 1
    assert verdicts(capsys)[0]["features"] == "FAILED"


def test_a_search_that_crashes_is_found(small, capsys, monkeypatch):
    monkeypatch.setattr(neighbours, "choose_search", lambda *_: 1 / 0)
    assert not checks.doctor("cpu")
    found, report = verdicts(capsys)
    assert found["clustering"] == "FAILED" and "ZeroDivisionError" in report


def test_a_graph_that_is_not_replayed_is_found(small, capsys, monkeypatch):
    monkeypatch.setattr(Graph, "replay", lambda _: None)
    with emulated_card():
        assert not checks.doctor("cuda")
    assert verdicts(capsys)[0] == {"features": "ok", "training": "FAILED", "clustering": "ok"}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_the_card_gives_the_cpus_answers(precision, capsys):
    passed = checks.doctor("cuda", precision)
    found, report = verdicts(capsys)
    assert passed and set(found.values()) == {"ok"}, report

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mgce import MGCE
from mgce.config import Config
from mgce.runs import checkpoint
from mgce.seams.loss import check_predicts
from mgce.step import Step

FILE = """
from pathlib import Path
Path(__file__).with_name("ran").touch()
def loss(batch):
    return {weight} * (batch.h - batch.h.roll(len(batch.h) // 2, 0)).square().mean()
"""


class Probe(nn.Module):
    def __init__(self, n_features, n_known):
        super().__init__()
        self.layer = nn.Linear(n_features, n_known)

    def forward(self, batch):
        return F.cross_entropy(self.layer(F.dropout(batch.z, 0.2)), batch.y, ignore_index=-1)

    def predict(self, z):
        return self.layer(F.dropout(z, 0.9, self.training)).argmax(1)


def test_the_batch_holds_what_it_says(tiny, photos):
    seen = []
    model = MGCE(**tiny, extra_loss=lambda batch: seen.append(batch) or 0 * batch.z.sum()).fit(*photos[:2])
    y = torch.tensor([{"blue": 0, "green": 1, "red": 2, None: -1}[label] for label in photos[1]])
    assert [batch.epoch for batch in seen] == [0, 0, 1, 1]
    for batch in seen:
        assert (batch.z.shape, batch.h.shape, batch.projections.shape) == ((64, 128), (64, 256), (80, 256))
        assert torch.equal(batch.rows[:32], batch.rows[32:])
        assert torch.equal(batch.y, y[batch.rows])
        assert torch.equal(batch.labels, y)
        np.testing.assert_allclose(batch.features, model.trace_["features"][batch.epoch], atol=2e-3)
        np.testing.assert_equal(batch.concepts.numpy(), model.trace_["concepts"][batch.epoch])
        assert (batch.z.requires_grad, batch.features.requires_grad) == (True, False)
    first = seen[0]  # before any step, a centre crop's row is the same in the batch and in the whole set
    centre = (first.z - first.features[first.rows]).abs().amax(1) < 1e-4
    assert centre.sum() == 32
    torch.testing.assert_close(first.h[centre], first.projections[first.rows[centre]])


def test_it_is_added_to_the_total_and_nothing_else_changes(tiny, photos, fitted):
    model = MGCE(**tiny, extra_loss=lambda batch: 0 * batch.z.sum() + 3).fit(*photos[:2])
    np.testing.assert_array_equal(model.embeddings_, fitted[0].embeddings_)
    np.testing.assert_allclose(model.history_.loss, fitted[0].history_.loss + 3, rtol=1e-6)
    assert model.history_.extra_loss.tolist() == [3, 3]


def test_a_module_trains_with_the_rest_and_may_be_the_only_loss(tiny, photos):
    probe = Probe(128, 3)
    before = probe.layer.weight.detach().clone()
    model = MGCE(**tiny, extra_loss=probe, irl=False, crl=False).fit(*photos[:2])
    assert not torch.equal(probe.layer.weight, before)
    assert torch.equal(model.run_.tensors["extra_loss.layer.weight"], probe.layer.weight)
    assert model.history_.loss.tolist() == model.history_.extra_loss.tolist()
    assert model.history_.loss[1] < model.history_.loss[0]
    assert np.abs(model.embeddings_ - model.trace_["features"][0]).max() > 0.02


def test_an_interrupted_run_resumes_with_the_modules_weights_and_random_draws(tiny, photos, tmp_path, monkeypatch):
    settings, compute, steps = tiny | {"epochs": 3, "extra_loss": Probe}, Step.compute, iter(range(4))
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SHARE", 1e9)
    with monkeypatch.context() as patch:
        patch.setattr(Step, "compute", lambda *a: compute(*a) if next(steps, None) is not None else sys.exit())
        with pytest.raises(SystemExit):
            MGCE(**settings).fit(*photos[:2], out=tmp_path)
    assert (tmp_path / "checkpoint.safetensors").exists()
    resumed, whole = MGCE(**settings).fit(*photos[:2], out=tmp_path), MGCE(**settings).fit(*photos[:2])
    torch.testing.assert_close(resumed.run_.tensors, whole.run_.tensors, atol=0, rtol=0)


def test_a_files_run_is_found_again_refused_after_an_edit_and_loaded_without_the_file(tiny, photos, tmp_path):
    file, out = tmp_path / "my.py", tmp_path / "run"
    file.write_text(FILE.format(weight=1))
    model = MGCE(**tiny, extra_loss=f"{file}:loss").fit(*photos[:2], out=out)
    assert "extra_loss=my.py:loss" in model.summary()

    (moved := tmp_path / "elsewhere").mkdir()
    again = MGCE(**tiny, extra_loss=f"{shutil.copy(file, moved)}:loss").fit(*photos[:2], out=out)
    assert again.metrics_ == model.metrics_
    file.write_text(FILE.format(weight=2))
    for own in ({"extra_loss": f"{file}:loss"}, {}):
        with pytest.raises(FileExistsError, match=r"extra_loss is 'my.py:loss@"):
            MGCE(**tiny | own).fit(*photos[:2], out=out)

    # Even a run folder that names the file itself does not get it run.
    (tmp_path / "ran").unlink()
    manifest = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(manifest | dict.fromkeys(["extra_loss", "clusterer"], f"{file}:loss")))
    loaded = MGCE.load(out, verbose=False)
    pd.testing.assert_frame_equal(loaded.predict(photos[0][::20]), model.predict(photos[0][::20]))
    with pytest.raises(ValueError, match="never runs it: give extra_loss again"):
        loaded.fit(*photos[:2])
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda batch: batch.z.sum(1), r"one number, not the shape \(64,\)"),
        (lambda batch: None, "not NoneType"),
        (lambda batch: batch.features.sum(), "has no gradient"),
        (lambda batch: batch.z.sum() * torch.nan, "NaN in extra_loss"),
        (nn.LazyLinear(3), "lazy layer"),
        (3, "must be a function"),
        (f"{__file__}:absent", "defines no 'absent'"),
    ],
)
def test_a_loss_that_cannot_work_is_named(tiny, photos, loss, message):
    with pytest.raises(ValueError, match=message):
        MGCE(**tiny, extra_loss=loss, irl=False, crl=False).fit(*photos[:2])


def test_vectors_do_not_drop_a_loss_in_silence():
    with pytest.raises(ValueError, match="would never run"):
        MGCE(extra_loss=Probe).fit_vectors(np.eye(9))


def test_with_mates_the_second_view_is_another_image_that_belongs_with_the_first(tiny, photos):
    seen = []
    MGCE(**tiny, recipe="plus", extra_loss=lambda batch: seen.append(batch) or 0 * batch.z.sum()).fit(*photos[:2])
    (first, second), colour = torch.stack([batch.rows for batch in seen]).chunk(2, 1), np.array(photos[2])
    assert (first != second).all()
    np.testing.assert_equal(colour[first], colour[second])


def test_a_module_predicts_with_its_trained_weights_after_training_and_after_loading(tiny, photos, tmp_path):
    trained, loaded = (MGCE(**tiny, extra_loss=Probe).fit(*photos[:2], out=tmp_path) for _ in range(2))
    weight, bias = (trained.run_.tensors[f"extra_loss.layer.{name}"].numpy() for name in ("weight", "bias"))
    z = np.random.default_rng(0).normal(size=(500, 128))
    for model in (trained, loaded):
        np.testing.assert_array_equal(model.fitted_.own_clusters(z), (z @ weight.T + bias).argmax(1))


@pytest.mark.parametrize("answer", [lambda z: z, lambda z: z[:, 0], lambda z: None, lambda z: [-2] * len(z)])
def test_a_prediction_that_is_no_cluster_for_each_image_is_named(fitted, monkeypatch, answer):
    module = nn.Module()
    module.predict = answer
    monkeypatch.setattr(fitted[0].fitted_, "config", replace(fitted[0].fitted_.config, extra_loss=module))
    with pytest.raises(ValueError, match="predict must return a cluster's number, or -1, for each of 5 images"):
        fitted[0].fitted_.own_clusters(np.ones((5, 128)))


@pytest.mark.parametrize("loss", [None, lambda batch: 0, nn.Linear, nn.Linear(1, 1)])
def test_a_loss_that_cannot_predict_is_refused_without_training(loss):
    with pytest.raises(ValueError, match="with a method predict"):
        check_predicts(Config(extra_loss=loss))


def test_a_class_is_told_the_number_of_epochs(tiny, photos):
    class Constant(nn.Module):
        def __init__(self, n_epochs):
            super().__init__()
            self.n_epochs = n_epochs

        def forward(self, batch):
            return 0 * batch.z.sum() + self.n_epochs

    assert MGCE(**tiny, extra_loss=Constant).fit(*photos[:2]).history_.extra_loss.tolist() == [2, 2]

"""CLIP runs with the activation that it was trained with, and a run that 0.2.0 stored with the one that it had."""

import json

import numpy as np
import timm
from safetensors.torch import save_file

from mgce import MGCE
from mgce.runs.key import key_of
from mgce.runs.migrate import migrated

NAME = "vit_base_patch32_clip_224.openai"


def test_a_run_keeps_its_activation(tiny, photos, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *a, **more: create(*a, depth=2, embed_dim=96, **more))
    state = timm.create_model(NAME, img_size=32).state_dict()
    save_file({key: 5 * value for key, value in state.items()}, file := tmp_path / "clip.safetensors")
    images, settings = photos[0][:24], tiny | {"epochs": 0}
    old = MGCE(**settings | {"backbone": f"{NAME}+gelu={file}"}).fit(images, out=tmp_path / "run")
    stored = old.run_.manifest | {"backbone": f"{NAME}={file}"}  # as 0.2.0 wrote it
    (tmp_path / "run/config.json").write_text(json.dumps(stored))

    new = MGCE(**settings | {"backbone": f"timm/{NAME}={file}"}).fit(images)
    assert new.run_.manifest["backbone"] == f"vit_base_patch32_clip_quickgelu_224.openai={file}"
    assert np.abs(new.embeddings_ - old.embeddings_).max() > 1e-3  # though both went through one cache
    assert key_of(migrated(stored)) != key_of(migrated(new.run_.manifest))
    for moved in ({}, {"backbone": f"{NAME}={file}"}):
        loaded = MGCE.load(tmp_path / "run", precision="float32", **moved)
        np.testing.assert_allclose(loaded.transform(images[:2]), old.transform(images[:2]), atol=1e-6)

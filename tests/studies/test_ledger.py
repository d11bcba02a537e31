"""What lets a batch skip a run, and what does not."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from mgce import MGCE, Config, load_dataset
from mgce.data.collection import Collection
from mgce.runs import key
from mgce.studies import ledger
from mgce.studies.catalogue import BASELINES, STUDIES, Study
from mgce.studies.plan import Plan

# By METHOD_VERSION: the instance, concept and collaborative loss of the run below, in its first and its last epoch.
LOSSES = {1: [[2.5547, 0.6755, 14.8744], [1.775, 1.3149, 0.4611]]}


def test_the_method_is_the_one_that_its_version_names(tiny, photos, tmp_path, monkeypatch):
    """If this fails, the ledgers' results are stale: raise METHOD_VERSION, and add its losses above."""
    rng = np.random.RandomState(0)  # whose numbers never change, unlike torch's

    def fill(tensor, **_):
        tensor.data.copy_(torch.from_numpy(rng.normal(0, 0.02, tensor.shape)))
        return tensor

    weights = {name: fill(w) if w.ndim > 1 else w for name, w in sorted(load_file(tiny["backbone"]).items())}
    weights["patch_embed.proj.bias"].zero_()
    save_file(weights, tmp_path / "fixed.safetensors")
    monkeypatch.setattr(torch.nn.init, "trunc_normal_", fill)
    images = [np.full((40, 48, 3), rng.randint(40, 216, 3)) for _ in range(5)]
    images = [(image + rng.randint(-40, 40, image.shape)).astype(np.uint8) for image in images for _ in range(16)]
    settings = {"backbone": tmp_path / "fixed.safetensors", "n_categories": 5, "epochs": 4, "lr_warmup": 2}
    settings["teacher_epochs"] = 1
    history = MGCE(**tiny | settings).fit(images, photos[1]).history_
    losses = history[["instance_loss", "concept_loss", "collaborative_loss"]].iloc[[0, -1]].to_numpy()
    np.testing.assert_allclose(losses, LOSSES[key.METHOD_VERSION], rtol=5e-3)


@pytest.fixture
def left(tmp_path, monkeypatch):
    """How many runs a study lacks, beside a ledger that has one."""
    data = load_dataset("demo").cut(10)
    images = Collection.of(data.images, data.labels, data.paths).fingerprint([data.classes[c] for c in data.truth])
    config = key.run_settings(Config(preset="demo", alpha=1))
    del config["wide_head"]  # as if the line were older than this setting
    entry = {"method": 1, "images": images, "config": config, "scores": {"infomap-K-unknown": {}}}
    ledger.Ledger(tmp_path / "figures/demo/runs.jsonl").add(entry)

    def count(variant=None, per_class=10, **settings):
        monkeypatch.setitem(STUDIES, "mine", Study("Mine", None, {"one": {"alpha": 1} | (variant or {})}))
        plan = Plan(["mine"], ["demo"], None, tmp_path, per_class=per_class, **settings)
        return len(plan.left())

    return count


def test_a_line_stands_for_the_same_run_alone(left, monkeypatch):
    assert left() == left(workers=1) == 0
    assert left({"wide_head": True}) == left({"readout": "kmeans"}) == left(per_class=11) == left(split_seed=1) == 1
    monkeypatch.setattr(key, "METHOD_VERSION", 2)
    assert left() == 1


def test_the_lines_that_a_release_wrote_are_found(tmp_path):
    """Seed 0 of the study `main` on CUB, as 8e55f31 committed it. The warm-up and the teacher were its defaults."""
    stored = ledger.Ledger(Path(__file__).with_name("released_runs.jsonl"))
    (images,) = {entry["images"] for entry in stored.entries.values()}

    def found(**settings):
        plan = Plan([], [], None, tmp_path, backbone="dino-b16", k=14, epochs=12, device="cpu", **settings)
        variants = [*BASELINES.values(), {}, {"known_k": True}]
        return [
            stored.find(plan.config("cub", variant, 0, 200), {key.IMAGES: images, key.WEIGHTS: ""})
            for variant in variants
        ]

    entries = found(lr_warmup=3, teacher_epochs=2)
    assert all(entries)
    assert {entry["run"] for entry in entries} == {entry["run"] for entry in stored.entries.values()}
    assert {entry["config"]["epochs"] for entry in found() if entry} == {0}  # other defaults train another network


def test_images_have_the_fingerprint_that_a_release_gave_them(tmp_path):
    """8e55f31 gave this to ten images of each class of Fashion-MNIST, which was its demo."""
    images = Plan([], ["fashion"], None, tmp_path, per_class=10).datasets["fashion"]
    assert images.fingerprints == {key.IMAGES: "17d46d99062f8b7f"}


@pytest.mark.parametrize("change", ["none", "file", "clip", "held-out"])
def test_an_old_line_counts_for_a_name_on_the_hub_alone(tiny, tmp_path, monkeypatch, change):
    backbone = {"file": tiny["backbone"], "clip": "vit_base_patch32_clip_224.openai"}.get(change, "dino-b16")
    settings = {"backbone": backbone, "image_size": 32, "per_class": 10, "test_share": 0.2 * (change == "held-out")}
    monkeypatch.setitem(STUDIES, "mine", Study("Mine", None, {"one": {}}))
    (job,) = Plan(["mine"], ["fashion"], None, tmp_path, **settings).left()
    line = {"method": 1, "images": job.fingerprints[key.IMAGES], "scores": {"infomap-K-unknown": {}}}
    line["config"] = key.run_settings(job.config) | {"backbone": backbone}
    ledger.Ledger(tmp_path / "figures/fashion/runs.jsonl").add(line)
    assert len(Plan(["mine"], ["fashion"], None, tmp_path, **settings).left()) == (change != "none")


def test_a_new_line_goes_stale_when_the_hubs_weights_change(hub, tmp_path):
    plan = Plan(["case-study"], ["fashion"], None, tmp_path, per_class=10, epochs=0)
    (job,) = plan.left()
    line = {"method": 1, "fingerprints": job.fingerprints, "scores": {"infomap-K-unknown": {}}}
    plan.ledgers["fashion"].add(line | {"config": key.run_settings(job.config)})
    assert not plan.left()
    hub.fill_(2)
    assert Plan(["case-study"], ["fashion"], None, tmp_path, per_class=10, epochs=0).left()


def test_writers_at_once_lose_no_line(tmp_path):
    def add(seeds):
        for seed in seeds:
            line = {"method": 1, "images": "", "config": key.run_settings(Config(seed=seed)), "scores": {}}
            ledger.Ledger(tmp_path / "runs.jsonl").add(line)

    with ThreadPoolExecutor(2) as pool:  # each has a lock and a file of its own, as a process would
        list(pool.map(add, [range(30), range(30, 60)]))
    assert len(ledger.Ledger(tmp_path / "runs.jsonl").entries) == 60


def test_a_damaged_ledger_is_named(left, tmp_path):
    with (tmp_path / "figures/demo/runs.jsonl").open("a") as file:
        file.write("<<<<<<< HEAD\n")
    with pytest.raises(ValueError, match=r"runs\.jsonl is damaged"):
        left()

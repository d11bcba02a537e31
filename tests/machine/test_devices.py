"""Cards and systems that this machine need not have, faked through torch's public functions."""

import io
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mgce import MGCE
from mgce.cli import main
from mgce.cluster import communities, neighbours
from mgce.machine import devices
from mgce.machine.memory import tidy_memory
from mgce.machine.progress import WATCHER, bar, say
from mgce.runs.key import run_settings
from mgce.step import Step
from mgce.studies.plan import Plan

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]
CARDS = {  # compute capability, bytes
    "P100": ((6, 0), 17.1e9),
    "V100": ((7, 0), 34.1e9),
    "T4": ((7, 5), 15.8e9),
    "RTX 3050": ((8, 6), 4.2e9),
    "RTX 4060": ((8, 9), 8.5e9),
    "A100": ((8, 0), 42.4e9),
    "H100": ((9, 0), 85e9),
    "unborn": ((13, 0), 200e9),
}


@pytest.fixture
def plug(monkeypatch):
    def plug(*names, builds=CUDA_13, starts=True):
        def name(device):
            return names[torch.device(device).index or 0]

        for function, fake in {
            "is_available": lambda: bool(names) and starts,
            "device_count": lambda: len(names),
            "get_arch_list": lambda: builds,
            "get_device_name": name,
            "get_device_capability": lambda device: CARDS[name(device)][0],
            "get_device_properties": lambda device: SimpleNamespace(total_memory=CARDS[name(device)][1]),
        }.items():
            monkeypatch.setattr(torch.cuda, function, fake)

    return plug


def resolved(**request):
    return MGCE(**request).config


@pytest.mark.parametrize("card", ["P100", "V100"])
def test_a_card_without_kernels_gets_one_line_and_the_cpu(plug, card):
    plug(card)
    with pytest.warns(UserWarning, match=f"^torch .* has no kernels for the {card} .* The CPU is used$"):
        assert (resolved().device, resolved().epochs) == ("cpu", 12)
    with pytest.raises(ValueError, match="no kernels"):
        resolved(device="cuda")
    plug(card, "T4")
    assert resolved().device == "cuda:1"
    plug(card, builds=["sm_50", "sm_60", "sm_70"])
    assert (resolved().device, resolved().precision) == ("cuda", "float16")


def test_a_driver_that_is_too_old_is_named(plug):
    plug("A100", starts=False)  # torch then counts the cards, and says that CUDA is not available
    with pytest.warns(UserWarning, match="driver 580 or newer.* The CPU is used$"):
        assert resolved().device == "cpu"
    with pytest.raises(ValueError, match="driver 580 or newer"):
        resolved(device="cuda")


def test_an_amd_card_is_not_judged_by_nvidias_numbers(plug):
    plug("H100", builds=["gfx90a", "gfx942"])
    assert resolved().device == "cuda"


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ("T4", ("dinov2-base", 3, 75, "float16")),
        ("RTX 3050", ("dinov2-small", 2, 50, "bfloat16")),
        ("RTX 4060", ("dinov2-small", 3, 75, "bfloat16")),
        *((card, ("dinov2-base", 8, 200, "bfloat16")) for card in ("A100", "H100", "unborn")),
    ],
)
def test_defaults_fit_the_card(plug, card, expected):
    plug(card)
    config = resolved(preset="cub")
    assert (config.backbone, config.views, config.epochs, config.precision) == expected
    bank = 5994 * config.views * 257 * {"dinov2-base": 768, "dinov2-small": 384}[config.backbone] * 2
    assert bank < 0.7 * (CARDS[card][1] - 0.6e9)  # what is free beside the weights
    assert resolved(views=8, epochs=3).views == 8


@pytest.mark.parametrize(
    ("card", "n_images", "backbone", "views"),
    [("T4", 500, "dinov2-base", 8), ("T4", 23_929, "dinov2-small", 2), ("H100", 23_929, "dinov2-base", 5)],
)
def test_defaults_fit_the_number_of_images(plug, card, n_images, backbone, views):
    plug(card)
    defaults = devices.card_defaults("cuda", n_images)
    assert (defaults["backbone"], defaults["views"]) == (backbone, views)


@pytest.mark.parametrize(
    ("settings", "every"),
    [
        ({}, 4),
        ({"epochs": 100}, 2),
        ({"epochs": 99}, 1),
        ({"preset": "demo"}, 1),
        ({"recipe": "plus"}, 1),
        ({"recipe": "paper"}, 1),
        ({"recipe": "authors"}, 1),
        ({"recluster_every": 1}, 1),
        ({"device": "cpu", "epochs": 200}, 1),
    ],
)
def test_only_a_long_run_on_a_card_clusters_less_often(plug, settings, every):
    plug("H100")
    assert resolved(**settings).recluster_every == every


@pytest.mark.parametrize("variant", [{}, {"recipe": "plus"}, {"recipe": "authors"}, {"epochs": 30}])
@pytest.mark.parametrize(
    ("dataset", "n_images"),
    [("cub", 6000), ("demo", 6000), ("my-folder", 6000), ("cifar100", 50_000), ("imagenet100", 127_115)],
)
def test_a_run_for_a_clusters_card_is_planned_as_on_that_card(plug, tmp_path, dataset, n_images, variant):
    def planned(**where):
        return run_settings(Plan([], [], None, tmp_path, **where).config(dataset, variant, 0, 200, n_images))

    plug()
    from_a_login_node = planned(remote_gpu=True)
    plug("H100")
    assert from_a_login_node == planned()


def test_a_plan_gives_the_size_that_the_bank_then_has(tiny, tmp_path):
    plan = Plan(["components"], ["fashion"], None, tmp_path, per_class=10, **tiny)
    assert "and banks of up to 977kB;" in plan.describe()  # 100 images x 2 views x (17 x 128 x 2 + 128 x 4 + 20)
    assert set(map(plan.bank_bytes, plan.left())) == {976_800}


def test_on_a_mac_the_trunk_alone_takes_the_gpu(plug, monkeypatch, tiny, photos, fitted, empty_cache):
    plug()
    monkeypatch.setattr(devices, "_has_mps", lambda: False)
    with pytest.raises(ValueError, match="'mps' is not available"):
        resolved(device="mps")
    monkeypatch.setattr(devices, "_has_mps", lambda: True)
    asked = ({}, {"device": "mps"}, {"device": "cpu"}, {"mps": False})
    assert [(resolved(**s).device, resolved(**s).mps) for s in asked] == [
        ("cpu", m) for m in (True, True, False, False)
    ]

    moved, to = [], torch.Tensor.to

    def stay(tensor, *where, **options):
        if str(where[0] if where else "") == "mps":
            moved.append(tensor.dtype)
            return tensor
        return to(tensor, *where, **options)

    monkeypatch.setattr(torch.Tensor, "to", stay)
    model = MGCE(**tiny | {"device": "auto"}).fit(*photos[:2])
    assert set(moved) == {torch.float32, torch.uint8}  # weights and pixels
    np.testing.assert_allclose(model.embeddings_, fitted[0].embeddings_, atol=1e-4)


def test_on_a_mac_no_second_openmp_joins_torchs(monkeypatch):
    for platform in ("darwin", "win32"):
        monkeypatch.setattr(neighbours, "sys", SimpleNamespace(platform=platform))
        assert neighbours.choose_search("cpu", "auto") == "torch"
    monkeypatch.setattr(communities, "_APART", True)
    monkeypatch.setitem(sys.modules, "infomap", None)
    pairs = communities.Graph(4, np.arange(4), np.array([1, 0, 3, 2]), np.ones(4))
    assert communities.infomap(pairs, 0).tolist() == [0, 0, 1, 1]
    assert [m.tolist() for m in communities.infomap_each([pairs], 0, 1)] == [[0, 0, 1, 1]]


def test_a_run_needs_neither_faiss_nor_submitit(tmp_path):
    script = """
import sys
sys.modules.update(faiss=None, submitit=None)
import numpy as np, mgce.cli, mgce.studies.batch
x = np.eye(4)[np.arange(80) % 4] + np.random.default_rng(0).normal(0, 0.05, (80, 4))
model = mgce.MGCE(k=15, device="cpu", verbose=False, report=False)
print(model.fit_vectors(x, out=sys.argv[1]).metrics_["n_categories"])
mgce.MGCE(search="faiss")
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.stdout == "4\n"
    assert "pip install faiss-cpu" in result.stderr.splitlines()[-1]


def test_importing_and_reading_change_nothing_of_the_users(tmp_path):
    (tmp_path / "phone.pgm").write_text("P5 16320 12240 255\n")
    script = """
import importlib, pkgutil, sys
import matplotlib, numpy, pandas, torch
from PIL import Image, ImageFile
def state():
    pillow = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, ".heic" in Image.registered_extensions()
    random = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    return pillow, random, torch.get_num_threads(), torch.is_grad_enabled(), str(matplotlib.rcParams)
before = state()
import mgce
for module in pkgutil.walk_packages(mgce.__path__, "mgce."):
    if module.name != "mgce.__main__":
        importlib.import_module(module.name)
assert not mgce.data.images.too_large(sys.argv[1])
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "phone.pgm"], check=True)


def test_help_under_cp1252(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["discover", "--help-all"])
    assert b"--alpha" in written.getvalue()


def test_running_out_of_memory_is_one_line_that_holds_no_tensor(flags, monkeypatch, capsys, photos, tmp_path):
    banks = []

    def overflow(*_):
        bank = torch.zeros(3)
        banks.append(weakref.ref(bank))
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate\n2.00 GiB")

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError) as kept:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "empty_cache", lambda: None)
        tidy_memory()(overflow)()
    assert kept.value and banks[0]() is None

    monkeypatch.setattr(Step, "compute", overflow)
    assert main(["discover", str(photos[0][0].parent), "--out", str(tmp_path / "run"), *flags]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("mgce: error: the GPU ran out of memory: ")


def test_a_watcher_takes_the_progress(capsys):
    token = WATCHER.set(seen := io.StringIO())
    say("hello", False)
    with bar("bank", 2, False) as progress:
        progress.update(2)
    WATCHER.reset(token)
    assert seen.getvalue().startswith("hello") and "bank: 100%" in seen.getvalue()
    assert capsys.readouterr() == ("", "")


@pytest.mark.gpu
def test_a_run_in_float16_learns_and_leaves_the_card_empty(tiny, photos):
    files, labels, truth = photos
    held = []
    for _ in range(3):
        model = MGCE(**tiny | {"device": "cuda", "precision": "float16", "epochs": 4}).fit(files, labels, truth=truth)
        assert model.metrics_["all"] > 0.9
        held.append(torch.cuda.memory_allocated())
    assert held[2] - held[1] < 2**20


@pytest.mark.gpu
def test_a_full_card_gives_the_message(tiny, photos):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(MemoryError, match="ran out of memory"):
            MGCE(**tiny | {"device": "cuda", "hidden_dim": 8192}).fit(*photos[:2])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

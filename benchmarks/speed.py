"""Time a run of CUB from an empty cache, phase by phase, beside the plain way. docs/performance.md explains it.

python benchmarks/speed.py [--data DIR] [--json] [any setting of `mgce train`]

Without --data, the images are generated and the weights are random. A GPU runs all 200 epochs. A CPU runs two, on a
bank of few distinct images, and the rest is extrapolated.
"""

import argparse
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import loky
import stand_in
import torch
from torch import Tensor

from mgce import MGCE, Config, load_dataset, train
from mgce.backbone.weights import load_vit
from mgce.bank.views import Bank
from mgce.cli import add_settings
from mgce.data.dataset import Dataset
from mgce.experts import Clustering
from mgce.machine.devices import card_defaults, find_device
from mgce.machine.memory import mixed_precision
from mgce.seams.clusterer import Clusterer

CPU_EPOCHS, CPU_FILES = 2, 96  # what a CPU really runs
PHASES = {  # the function that each phase is
    "The bank": (Bank, "__init__"),
    "Choosing k": (Clusterer, "k"),
    "Features": (train, "embed"),
    "Clustering": (Clusterer, "concepts"),
    "Steps": (train, "train_epoch"),
}


class OnBirdlikeVectors(Clusterer):
    """Random weights give features without structure, on which Infomap takes another time. These replace them."""

    def k(self, z: Tensor) -> tuple[int, list[list[float]]]:
        self.vectors = torch.from_numpy(stand_in.birdlike_vectors(*z.shape)).to(z.device)
        return super().k(self.vectors)

    def concepts(self, z: Tensor, v: Tensor, k: int) -> Clustering:
        return super().concepts(self.vectors, self.vectors.expand(len(v), -1, -1), k)


def clock(device: str) -> float:
    if device != "cpu":
        torch.cuda.synchronize(device)
    return time.perf_counter()


@contextmanager
def timing_phases(device: str) -> Iterator[dict[str, list[float]]]:
    """Collects the seconds of every call of each phase, and prints some of them as they end."""
    calls: dict[str, list[float]] = defaultdict(list)

    def timed(phase: str, function: Callable) -> Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            began = clock(device)
            result = function(*args, **kwargs)
            calls[phase].append(clock(device) - began)
            if len(calls[phase]) in (1, 2, 10, 100):
                print(f"{phase}, call {len(calls[phase])}: {calls[phase][-1]:.3f} s", flush=True)
            return result

        return call

    with ExitStack() as stack:
        for phase, (owner, name) in PHASES.items():
            stack.enter_context(patch.object(owner, name, timed(phase, getattr(owner, name))))
        yield calls


def timed_run(data: Dataset, settings: dict[str, Any], out: Path) -> tuple[MGCE, dict[str, list[float]]]:
    with timing_phases(settings["device"]) as calls:
        began = clock(settings["device"])
        model = MGCE(**settings).fit_dataset(data, out)
        total = clock(settings["device"]) - began
    print(f"The run: {total:.1f} s", flush=True)
    return model, calls | {"The rest": [total - sum(map(sum, calls.values()))]}


def whole_run_seconds(calls: dict[str, list[float]], epochs: int, recluster_every: int) -> dict[str, float]:
    """Each phase's mean time, times the calls that a run of `epochs` makes. For a whole run that is just the sum."""
    counts = {"Features": epochs + 1, "Clustering": -(-epochs // recluster_every) + 1, "Steps": epochs}
    return {phase: sum(times) / len(times) * counts.get(phase, len(times)) for phase, times in calls.items()}


def plain_seconds_per_crop(config: Config, training: bool) -> float:
    """timm's whole ViT, with only its last block trained. Decoding, the heads and the losses cost it nothing."""
    vit = load_vit(config.backbone, config.image_size).requires_grad_(False).to(config.device)
    vit.blocks[-1].requires_grad_(training)
    size, repeats = (8, 3) if config.device == "cpu" else (256, 10)  # the batches that suit each device
    crops = torch.randn(size, 3, config.image_size, config.image_size, device=config.device)
    times = []
    for _ in range(1 + repeats):
        began = clock(config.device)
        with mixed_precision(config.device, config.precision):
            features = vit(crops)
        if training:
            features.square().sum().backward()
        times.append(clock(config.device) - began)
    return min(times) / size


def plain_run_seconds(ours: dict[str, float], config: Config, epochs: int, n_images: int) -> dict[str, float]:
    """The plain way has no bank: each step runs the ViT on two crops of each image in two batches."""
    crops_per_epoch = train.steps_per_epoch(n_images, config) * 2 * config.batch_size * (config.irl + config.crl)
    return ours | {
        "The bank": 0.0,
        "Features": (epochs + 1) * n_images * plain_seconds_per_crop(config, training=False),
        "Steps": epochs * crops_per_epoch * plain_seconds_per_crop(config, training=True),
    }


def measure(folder: str | None, given: dict[str, Any], scratch: Path) -> dict[str, Any]:
    device = find_device(given.get("device", "auto"))
    on_cpu, epochs = device == "cpu", int(given.get("epochs", 200))
    backbone = given.get("backbone") or card_defaults(device, stand_in.N_IMAGES).get("backbone", "dinov2-small")
    settings = {"preset": "cub", "verbose": False, "report": False, **given, "device": device}
    settings["epochs"] = min(CPU_EPOCHS, epochs) if on_cpu else epochs
    if folder:
        data = load_dataset("cub", folder)
    else:
        data = stand_in.generated_cub(scratch, CPU_FILES if on_cpu else stand_in.N_IMAGES)
        settings["clusterer"] = OnBirdlikeVectors
        if backbone in stand_in.SHAPES:
            settings["backbone"] = stand_in.random_weights(scratch, backbone)

    model, calls = timed_run(data, settings, scratch / "run")
    config = model.config_
    ours = whole_run_seconds(calls, epochs, config.recluster_every)
    ours["The bank"] *= len(data) / len(set(data.images))
    result = {
        "data": "CUB" if folder else "generated images and random weights at CUB's size",
        "setting": f"{backbone} at {config.image_size} px, {config.views} views, {epochs} epochs, clustering every "
        f"{config.recluster_every}, k = {model.metrics_['k']}, seed {config.seed}, {config.precision}",
        "device": f"{'a CPU' if on_cpu else torch.cuda.get_device_name(device)}, {loky.cpu_count()} cores, "
        f"torch {torch.__version__}",
        "method": f"ours is extrapolated from {config.epochs} epochs and {len(set(data.images))} distinct images"
        if on_cpu
        else "ours is measured whole",
        "seconds": ours,
        "plain_seconds": plain_run_seconds(ours, config, epochs, len(data)),
    }
    if folder and not on_cpu:
        result["accuracy"] = f"{model.metrics_['all']:.3f}, and frozen {model.metrics_['frozen_all']:.3f}"
    if not on_cpu:
        result["peak_gpu_memory"] = f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB"
        _, again = timed_run(data, settings | {"epochs": 1, "k": model.metrics_["k"]}, scratch / "second run")
        result["bank_from_the_cache"] = f"{again['The bank'][0]:.1f} s"
    return result


def as_table(ours: dict[str, float], plain: dict[str, float]) -> str:
    rows = [(phase, ours[phase], plain[phase]) for phase in (*PHASES, "The rest")]
    rows.append(("The run", sum(ours.values()), sum(plain.values())))
    lines = ["| Phase | Ours, in seconds | The plain way | Ratio |", "|---|--:|--:|--:|"]
    for phase, our_seconds, plain_seconds in rows:
        ratio = f"{plain_seconds / our_seconds:,.0f}" if phase in ("Features", "Steps", "The run") else ""
        lines.append(f"| {phase} | {our_seconds:,.1f} | {plain_seconds:,.1f} | {ratio} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", metavar="DIR", help="the folder that holds CUB: real images and real weights")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    add_settings(parser)
    given = vars(parser.parse_args())
    folder, as_json = given.pop("data"), given.pop("json")
    if "0" in (given.get("views"), given.get("epochs")) or given.get("recipe") == "plus":
        parser.error(
            "this times the paper's method as it trains from a bank: it needs views, epochs and another recipe"
        )
    try:
        with TemporaryDirectory() as scratch, patch.dict(os.environ, MGCE_CACHE=scratch), redirect_stdout(sys.stderr):
            result = measure(folder, given, Path(scratch))
    except (ValueError, OSError) as error:
        raise SystemExit(f"speed.py: error: {error}") from None
    if as_json:
        print(json.dumps(result, indent=2))
        return
    print("\n" + as_table(result.pop("seconds"), result.pop("plain_seconds")) + "\n")
    for name, fact in result.items():
        print(f"{name.replace('_', ' ')}: {fact}")


if __name__ == "__main__":
    main()

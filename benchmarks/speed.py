"""Our path beside the plain way, in one run on one device. docs/performance.md explains the figures.

python benchmarks/speed.py --data DIR [--json] [--whole] [any setting of `mgce train`]
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import torch
from plain import Pixels, WholeViT
from torch.utils.flop_counter import FlopCounterMode

from mgce import MGCE, Config, load_dataset
from mgce.backbone.vit import Trunk
from mgce.backbone.weights import load_vit
from mgce.bank.views import Bank, Views
from mgce.cli import add_settings
from mgce.cluster.communities import by_size, infomap_each
from mgce.cluster.graph import knn_graph
from mgce.cluster.neighbours import nearest, unit
from mgce.config import resolve
from mgce.data.collection import Collection
from mgce.data.dataset import Dataset
from mgce.experts import edge_rule, expert_ks, prototypes
from mgce.network import Network
from mgce.seams.clusterer import make_clusterer
from mgce.step import Step
from mgce.train import embed, plan_epoch, schedule, steps_per_epoch

Result = TypeVar("Result")
TIMED_EPOCHS = 4  # of a real fit(); the first warms up


def timed(function: Callable[[], Result], device: str) -> tuple[float, Result]:
    wait = (lambda: None) if device == "cpu" else (lambda: torch.cuda.synchronize(device))
    wait()
    began, result = time.perf_counter(), function()
    wait()
    return time.perf_counter() - began, result


@contextmanager
def cold_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MGCE_CACHE=folder):
        yield


def product_rate(config: Config) -> float:
    """FLOP/s of a large square product in the run's precision: the best of ten."""
    size = 2048 if config.device == "cpu" else 8192
    a = torch.randn(size, size, device=config.device, dtype=getattr(torch, config.precision))
    return 2 * size**3 / min(timed(lambda: a @ a, config.device)[0] for _ in range(10))


def stepper(step: Step, views: Views, y: np.ndarray, concepts: np.ndarray, count: int) -> Iterator[torch.Tensor]:
    """Each next() takes a step, fetching included."""
    config = step.config
    plans = (plan for epoch in range(count) for plan in plan_epoch(y, concepts, views.n_views, epoch, config))
    requests, targets = zip(*islice(plans, count), strict=True)
    for tokens, target in zip(views.stream(requests), targets, strict=True):
        yield step(tokens, *(torch.from_numpy(t).to(config.device, non_blocking=True) for t in target))


def step_seconds(step: Step, views: Views, y: np.ndarray, concepts: np.ndarray, warm_up: int, count: int) -> float:
    steps = stepper(step, views, y, concepts, warm_up + count)
    list(islice(steps, warm_up))
    return timed(lambda: list(steps), step.config.device)[0] / count


def measure(dataset: Dataset, config: Config, whole: bool) -> dict[str, Any]:
    device, on_cpu, n = config.device, config.device == "cpu", len(dataset)
    data, vit = Collection.of(dataset.images, dataset.labels), load_vit(config.backbone, config.image_size)
    y, known = data.numbered(np.ones(n, bool))
    trunk, seconds = Trunk(vit).to(device), {}

    sample = np.unique(np.linspace(0, n - 1, 192 if on_cpu else 2048).astype(int))
    few = [data.images[i] for i in sample], [data.keys[i] for i in sample]
    with cold_cache():
        seconds["bank"] = timed(lambda: Bank(*few, trunk, config), device)[0] * n / len(sample)
    bank = Bank(data.images, data.keys, trunk, config)

    step = Step(Network(vit, len(known), config).to(device), config)
    z, _ = embed(step.network, bank, config)
    seconds["algorithm_1"], (k, _) = timed(lambda: make_clusterer(z, y, config).k(z), device)
    ks = expert_ks(k, config.expert_scales)
    seconds["embed"], (z, v) = timed(lambda: embed(step.network, bank, config), device)
    seconds["search"], table = timed(lambda: nearest(unit(z.cpu().numpy()), max(ks), device, config.search), device)
    seconds["graphs"], graphs = timed(lambda: [knn_graph(table, k, y, edge_rule(config)) for k in ks], device)
    seconds["infomap"], modules = timed(lambda: list(infomap_each(graphs, config.seed, config.workers)), device)
    concepts = np.stack([by_size(m, config.min_concept_size) for m in modules])
    seconds["memory"], memory = timed(lambda: prototypes(v, torch.from_numpy(concepts).to(device)), device)

    step.begin_epoch(*memory, *schedule(0, config))
    with FlopCounterMode(display=False) as flops:
        list(stepper(step, bank, y, concepts, 1))
    rate = product_rate(config)
    seconds["step"] = step_seconds(step, bank, y, concepts, 5, 40 if on_cpu else 400)
    rate, bank_bytes = max(rate, product_rate(config)), bank.nbytes
    step = bank = None  # a bank on the device must make room for the next

    # A real fit(), with its scoring and its checkpoints.
    with tempfile.TemporaryDirectory() as out, cold_cache() if whole else nullcontext():
        epochs = config.epochs if whole else TIMED_EPOCHS * config.recluster_every
        took, model = timed(lambda: MGCE(config, epochs=epochs).fit_dataset(dataset, out), device)
    seconds["epoch"] = model.history_.seconds[config.recluster_every :].mean()
    seconds["run"] = took if whole else seconds["bank"] + took + (config.epochs - epochs) * seconds["epoch"]
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = {"peak_resident_bytes": resident}
    peak |= {} if on_cpu else {"peak_gpu_bytes": torch.cuda.max_memory_allocated(device)}

    network = Network(vit, len(known), config)
    network.last = WholeViT(vit)
    step = Step(network.to(device), replace(config, cuda_graph=False))
    step.begin_epoch(*memory, *schedule(0, config))
    warm_up, count = (1, 2) if on_cpu else (3, 20)
    plain = {"step": step_seconds(step, Pixels(data.images, data.keys, trunk, config), y, concepts, warm_up, count)}
    pixels = Pixels(*few, trunk, config)
    plain["embed"] = timed(lambda: embed(network, pixels, config), device)[0] * n / len(sample)
    clustering = sum(seconds[part] for part in ("search", "graphs", "infomap")) / config.recluster_every
    plain["epoch"] = steps_per_epoch(n, config) * plain["step"] + plain["embed"] + clustering
    plain["run"] = seconds["algorithm_1"] + plain["embed"] + config.epochs * plain["epoch"]

    ours = "measured whole, from a cold cache" if whole else f"extrapolated from {epochs} epochs"
    return {
        "setting": f"{dataset.name}, {config.backbone} at {config.image_size} px, {config.views} views, "
        f"{config.epochs} epochs, seed {config.seed}, {config.precision}, torch {torch.__version__}",
        "device": f"cpu, {torch.get_num_threads()} threads" if on_cpu else torch.cuda.get_device_name(device),
        "method": f"Our run is {ours}; the bank's own figure is extrapolated from {len(sample)} images. "
        f"The plain run is extrapolated from {count} steps and {len(sample)} images.",
        "step_speedup": plain["step"] / seconds["step"],
        "run_speedup": plain["run"] / seconds["run"],
        "step_gflop": flops.get_total_flops() / 1e9,
        "product_gflop_per_s": rate / 1e9,
        "step_share_of_product_rate": flops.get_total_flops() / seconds["step"] / rate,
        "bank_bytes": bank_bytes,
        **peak,
        **({name: model.metrics_[name] for name in ("all", "frozen_all", "k")} if whole else {}),
        "seconds": seconds,
        "plain_seconds": plain,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", metavar="DIR")
    parser.add_argument("--dataset", default="cub")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--whole", action="store_true", help="train every epoch from a cold cache, and report accuracy")
    add_settings(parser)
    settings = vars(parser.parse_args())
    name, data, as_json, whole = (settings.pop(key) for key in ("dataset", "data", "json", "whole"))
    try:
        config = resolve({"preset": name, "epochs": 200, "verbose": not as_json} | settings)
        if not config.views or config.epochs < TIMED_EPOCHS * config.recluster_every:
            raise ValueError(f"there is nothing to time without a bank and {TIMED_EPOCHS} re-clusterings")
        with redirect_stdout(sys.stderr):
            result = measure(load_dataset(name, data), config, whole)
    except (ValueError, OSError) as error:
        raise SystemExit(f"speed.py: error: {error}") from None
    if as_json:
        print(json.dumps(result, indent=2))
        return
    ours, plain = result.pop("seconds"), result.pop("plain_seconds")
    for key, value in result.items():
        print(f"{key}: {value:,.2f}" if isinstance(value, float) else f"{key}: {value}")
    print(f"\n{'seconds':12}{'ours':>12}{'plain':>12}")
    for part, value in ours.items():
        print(f"{part:12}{value:12.4g}" + (f"{plain[part]:12.4g}" if part in plain else ""))


if __name__ == "__main__":
    main()

"""What the machine is, and a line for each trial of it."""

import os
import platform
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import loky
import torch

from mgce.bank.store import store_sizes
from mgce.config import Config, resolve
from mgce.doctor.trials import Trials
from mgce.machine.devices import LIBRARIES, card_faults, library_versions
from mgce.machine.disk import cache_dir
from mgce.machine.progress import size_text

ALLOWED_ERRORS = {"features": 0.05, "training": 0.1, "clustering": 0}


def doctor(device: str = "auto", precision: str = "auto") -> bool:
    """Print the report, and return whether every check passed. It needs no network, and leaves no file."""
    faults = card_faults() if device == "auto" else {}
    idle_gpu = faults["cuda"] if faults and all(faults.values()) else ""
    config = resolve({"device": "cpu" if idle_gpu else device, "precision": precision})
    for name, fact in _facts(config).items():
        print(f"{name:11}{fact}", flush=True)
    if idle_gpu:
        print(f"{'GPU':11}FAILED {idle_gpu}")
    print("\nSmall runs on generated images, against answers from the CPU in float32:")

    # The trials get a cache of their own, inside the real one, so that its disk is tried and its banks are left alone.
    cache_dir().mkdir(parents=True, exist_ok=True)
    scratch = TemporaryDirectory(prefix=".doctor", dir=cache_dir(), ignore_cleanup_errors=True)
    with scratch, patch.dict(os.environ, MGCE_CACHE=scratch.name):
        trials = Trials(config, Path(scratch.name))
        passed = [_check(trials, name, allowed) for name, allowed in ALLOWED_ERRORS.items()]
    return all(passed) and not idle_gpu


def _check(trials: Trials, name: str, allowed: float) -> bool:
    try:
        error = getattr(trials, name)()
    except Exception as failure:  # whatever it is, it is the finding, and the other trials still tell something
        verdict, note = "FAILED", f"{type(failure).__name__}: {' '.join(str(failure).split())}"
    else:
        if error is None:
            verdict, note = "-", "this is what other devices are compared with"
        else:
            verdict, note = "ok" if error <= allowed else "FAILED", f"error {error:.1e} of {allowed:g} allowed"
    print(f"{name:11}{verdict:7}{note}", flush=True)
    return verdict != "FAILED"


def _facts(config: Config) -> dict[str, str]:
    names = (*LIBRARIES, "scikit-learn", "submitit")
    versions, cache = library_versions(names), cache_dir().absolute()
    free = shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
    if config.device == "cpu":
        device = "cpu, with the trunk on Apple's GPU" if config.mps else "cpu"
    else:
        card = torch.cuda.get_device_properties(config.device)
        device = f"{config.device}: {card.name}, {size_text(card.total_memory)}, CUDA {torch.version.cuda}"
    return {
        "system": f"{platform.platform()}, Python {platform.python_version()}, {loky.cpu_count()} cores",
        "versions": ", ".join(f"{name} {versions[name]}" if name in versions else f"no {name}" for name in names),
        "device": f"{device}, in {config.precision}",
        "defaults": f"{config.backbone}, {config.views} views, {config.epochs} epochs",
        "cache": f"{cache}: {size_text(sum(store_sizes().values()))} of banks, {size_text(free)} free",
    }

"""What the machine is, and a line for each trial of it."""

import platform
import shutil

import loky
import torch

from mgce.bank.store import store_sizes
from mgce.config import Config, resolve
from mgce.doctor import _trials
from mgce.machine.cache import cache_dir
from mgce.machine.memory import tidy_memory
from mgce.machine.progress import size_text
from mgce.machine.versions import LIBRARIES, library_versions

_TRIALS = {
    "bank": _trials.bank,
    "step": _trials.step,
    "CUDA graph": _trials.cuda_graph,
    "neighbours": _trials.neighbours,
    "Infomap": _trials.clustering,
}


def doctor(device: str = "auto", precision: str = "auto") -> bool:
    """Print the report, and return whether every check passed. It needs no network, and leaves no file."""
    config = resolve(
        {"device": device, "precision": precision, "image_size": _trials.VIT["img_size"], "verbose": False}
    )
    for name, fact in _facts(config).items():
        print(f"{name:11}{fact}", flush=True)
    print("\nA ViT of DINOv2-S's shape at random weights, against the CPU's answers in float32:")
    passed = True
    with torch.random.fork_rng([]):
        vit = _trials.random_vit()
        for name, trial in _TRIALS.items():
            try:
                with tidy_memory(config.device):
                    error, allowed, note = trial(vit, config)
            except Exception as failure:  # whatever it is, it is the finding, and the other trials still tell something
                verdict, note = "FAILED", f"{type(failure).__name__}: {' '.join(str(failure).split())}"
            else:
                verdict = "-" if error is None else "ok" if error <= allowed else "FAILED"
                note = note if error is None else f"error {error:.1e} of {allowed:g} allowed; {note}"
            print(f"{name:11}{verdict:7}{note}", flush=True)
            passed &= verdict != "FAILED"
    return passed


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

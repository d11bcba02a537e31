"""Is this the same run? One key answers that for run folders, notebooks and the studies' ledgers.

It is a hash of the settings that decide a result, of your own code, of the images with their labels (so of the split),
and of the method's version.
"""

import hashlib
import json
from typing import Any

from mgce.config import DEFAULTS, Config, Settings, as_settings
from mgce.seams.records import record_of

# Raise it when unchanged settings come to give another result. tests/studies/test_ledger.py notices when they do.
METHOD_VERSION = 1
MACHINE = {"device", "mps", "precision", "search", "cuda_graph", "workers", "verbose", "report"}  # may change in a run
CODE = ("extra_loss", "clusterer")
IMAGES = "images or labels"  # among a run's fingerprints


def run_settings(source: Config | Settings) -> Settings:
    """Of a config or a config.json: the settings that decide the result, as JSON has them. Code is NAME@HASH."""
    everything = as_settings(source) if isinstance(source, Config) else source
    settings = {name: everything[name] for name in DEFAULTS if name not in MACHINE}
    return json.loads(json.dumps(settings | {name: record_of(settings[name]) for name in CODE}))


def run_key(config: Config | Settings, images: str, method: int | None = None) -> str:
    """`images` is the fingerprint of the images and their labels. `method` is a stored run's METHOD_VERSION."""
    parts = json.loads(json.dumps(_parts(config, images, method)), parse_int=float)  # alpha=1 is alpha=1.0
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def differences(stored: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Why two config.json are not of the same run, in words: the parts of the key, then the other fingerprints."""
    theirs, ours = (_parts(manifest, "", manifest["method"]) for manifest in (stored, new))
    found = [f"{name} is {theirs[name]!r}, not {ours[name]!r}" for name in ours if theirs[name] != ours[name]]
    before, now = stored["fingerprints"], new["fingerprints"]
    return found or [f"its {name} differ" for name in now | before if before.get(name) != now.get(name)]


def _parts(config: Config | Settings, images: str, method: int | None) -> dict[str, Any]:
    parts = run_settings(config) | {"images": images, "method": method or METHOD_VERSION}
    if parts["k"] != "auto":  # no search runs
        parts["k_search"] = "literal"
    if not parts["epochs"]:  # nothing trains, so no schedule matters
        parts |= {name: DEFAULTS[name] for name in ("lr_warmup", "teacher_epochs")}
    return parts

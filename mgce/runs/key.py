"""Is this the same run? One key answers that for run folders, notebooks, rounds and the studies' ledgers.

It is made of contents, never of paths: the settings that decide a result, your own code, the method's version, and the
*fingerprints*, which are hashes of the images with their labels, of the held-out images and of the weights.
"""

import hashlib
import json
import re
from typing import Any

from mgce.config import DEFAULTS, PLUS_STEPS, Config, Settings, as_settings
from mgce.seams.records import record_of

# Raise it when unchanged settings come to give another result. tests/studies/test_ledger.py notices when they do.
METHOD_VERSION = 1
PLUS_VERSION = 2  # likewise, for the rule of the recipe plus alone. Runs of the first have no such fingerprint
MACHINE = {"device", "mps", "precision", "search", "cuda_graph", "workers", "verbose", "report"}  # may change in a run
CODE = ("extra_loss", "clusterer")

Fingerprints = dict[str, str]
IMAGES, HELD_OUT_IMAGES, WEIGHTS, WEIGHTS_FILE = "images or labels", "held-out images", "weights", "weights files"
PLUS_RULE = "rule of plus"


def run_settings(source: Config | Settings) -> Settings:
    """Of a config or a config.json: the settings that decide the result, as JSON has them. Code is NAME@HASH."""
    everything = as_settings(source) if isinstance(source, Config) else source
    settings = {name: everything[name] for name in DEFAULTS if name not in MACHINE}
    return json.loads(json.dumps(settings | {name: record_of(settings[name]) for name in CODE}))


def identity(config: Config, fingerprints: Fingerprints) -> dict[str, Any]:
    """The part of config.json that says which run it is."""
    if any(getattr(config, name) for name in PLUS_STEPS):
        fingerprints = fingerprints | {PLUS_RULE: str(PLUS_VERSION)}
    return run_settings(config) | {"method": METHOD_VERSION, "fingerprints": fingerprints}


def run_key(config: Config, fingerprints: Fingerprints) -> str:
    return key_of(identity(config, fingerprints))


def key_of(manifest: dict[str, Any]) -> str:
    """Of a config.json, or an `identity`."""
    others = dict(sorted(manifest["fingerprints"].items()))
    images = others.pop(IMAGES, "")
    parts = _deciding(manifest) | {"images": images, "method": manifest["method"]} | others
    for name in ("blocks", "max_gradient"):  # so a run keeps the key that it had before these were settings
        if parts[name] == DEFAULTS[name]:
            del parts[name]
    names = list(parts)
    names.insert(names.index("duplicates"), "hide_classes")  # and those that they had while this was one
    parts = {name: parts.get(name, False) for name in names}
    parts = json.loads(json.dumps(parts), parse_int=float)  # alpha=1 is alpha=1.0
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def differences(stored: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The parts of their keys in which two config.json differ, in words."""
    theirs, ours = (_deciding(manifest) | {"method": manifest["method"]} for manifest in (stored, new))
    found = [f"{name} is {theirs.get(name)!r}, not {x!r}" for name, x in ours.items() if theirs.get(name) != x]
    before, now = stored["fingerprints"], new["fingerprints"]
    names = [name for name in now | before if name != WEIGHTS_FILE or name in before]  # 0.2.0 hashed the blocks alone
    names = [name for name in names if name != PLUS_RULE]  # a folder that you name keeps the result that it has
    return found or [f"its {name} differ" for name in names if before.get(name) != now.get(name)]


def model_and_file(backbone: str) -> tuple[str, str]:
    """Of NAME, FILE or NAME=FILE. Either may be empty."""
    name, _, file = backbone.partition("=")
    return ("", backbone) if re.search(r"[/\\]", name) else (name, file)


def _deciding(manifest: dict[str, Any]) -> Settings:
    settings = run_settings(manifest)
    model, file = model_and_file(settings["backbone"])
    if file:  # where it lies does not matter, and its contents have a fingerprint
        settings["backbone"] = f"{model}=FILE"
    if settings["k"] != "auto":  # no search runs
        settings["k_search"] = "literal"
    if not settings["epochs"]:  # nothing trains, so no schedule matters
        settings |= {name: DEFAULTS[name] for name in ("lr_warmup", "teacher_epochs", "max_gradient")}
    return settings

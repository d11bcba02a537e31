"""Which stored run a command means.

A run keeps its own settings, whatever the defaults become. So config.json lists those that its maker `chose`. A
later command means the same run if it asks for nothing else, and leaves out nothing that was chosen.
"""

import hashlib
import json
from dataclasses import fields
from typing import Any

from mgce.config import GPU_DEFAULTS, Config, defaults_of
from mgce.runs.first_release import BEFORE_THEY_WERE_SETTINGS, chosen_in_first_release
from mgce.seams.records import record_of

# These may differ within a run.
MACHINE = {"device", "mps", "precision", "search", "cuda_graph", "workers", "verbose", "report"}
CODE = ("extra_loss", "clusterer")
_SIZED = ("epochs", "views")  # without a preset, `discover` has defaults of its own for these
_FIELDS = {f.name: Config.__pydantic_fields__[f.name].default for f in fields(Config) if f.name not in MACHINE}  # type: ignore[attr-defined]


def identity(config: Config) -> dict[str, Any]:
    """The settings that decide a run's result, as JSON holds them. Your own code is there as NAME@HASH."""
    settings = {name: getattr(config, name) for name in _FIELDS}
    return json.loads(json.dumps(settings | {name: record_of(settings[name]) for name in CODE}))


def chosen(config: Config) -> list[str]:
    """The settings that were given, less those that only repeat a default."""
    defaults = _FIELDS | defaults_of(vars(config), config.device) | dict.fromkeys(() if config.preset else _SIZED)
    return [name for name in config.given_names if name in _FIELDS and getattr(config, name) != defaults[name]]


def stored_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    """A run's settings, less those of the machine that it ran on. One that is newer than the run has its old value."""
    settings = {name: manifest.get(name, BEFORE_THEY_WERE_SETTINGS.get(name, x)) for name, x in _FIELDS.items()}
    return settings | {"teacher_epochs": settings["teacher_epochs"] or max(round(0.15 * settings["epochs"]), 1)}


def as_stored(config: Config, manifest: dict[str, Any], n_images: int) -> Config | None:
    """If this command means the stored run, that run's settings on this machine."""
    ours, theirs = identity(config), stored_settings(manifest)
    fixed = {"recipe", "preset", *CODE, *config.given_names, *_chosen_by(manifest, n_images)}
    if (config.device == "cpu") != (manifest.get("device") == "cpu"):  # a CPU's small budget is not what a GPU means
        fixed |= set(GPU_DEFAULTS)
    different = {name: theirs[name] for name in ours if theirs[name] != ours[name]}
    return None if different.keys() & fixed else config.with_defaults(**different)


def differences(stored: dict[str, Any], manifest: dict[str, Any]) -> list[str]:
    """Between two runs, in words. What somebody chose comes first."""
    theirs, ours = stored_settings(stored), stored_settings(manifest)
    first = {*_chosen_by(stored, 1), *manifest.get("chosen", ())}
    names = sorted((name for name in ours if theirs[name] != ours[name]), key=lambda name: name not in first)
    prints = stored["fingerprints"], manifest["fingerprints"]
    return [f"{name} is {theirs[name]!r}, not {ours[name]!r}" for name in names] or [
        f"its {name} differ" for name in prints[1] | prints[0] if prints[0].get(name) != prints[1].get(name)
    ]


def _chosen_by(manifest: dict[str, Any], n_images: int) -> list[str]:
    return manifest["chosen"] if "chosen" in manifest else chosen_in_first_release(manifest, n_images)


def folder_name(settings: dict[str, Any], paths: list[str]) -> str:
    """Settings at Config's own default are left out, so that a new one changes no name."""
    changed = {name: settings[name] for name, default in _FIELDS.items() if settings.get(name, default) != default}
    digest = hashlib.sha256(json.dumps([changed, paths], sort_keys=True).encode())
    return f"{settings['epochs']}-epochs-{digest.hexdigest()[:8]}"

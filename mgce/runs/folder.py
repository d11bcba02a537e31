"""The run folder: what it holds, and whose it is. docs/run-folder.md gives the format."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from filelock import Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from mgce.backbone.vit import is_plain_vit
from mgce.backbone.weights import load_vit, weights_fingerprint
from mgce.config import Config, Settings, as_settings, is_record, resolve
from mgce.data.dataset import Dataset
from mgce.data.tables import write_table
from mgce.machine.devices import library_versions
from mgce.machine.disk import lock
from mgce.machine.progress import say
from mgce.runs.assignments import in_run_order, read_assignments
from mgce.runs.inputs import Inputs
from mgce.runs.key import (
    CODE,
    MACHINE,
    PLUS_RULE,
    WEIGHTS,
    WEIGHTS_FILE,
    Fingerprints,
    differences,
    identity,
    model_and_file,
    run_key,
    run_settings,
)
from mgce.runs.migrate import chosen_in_first_release, migrated

FORMAT_VERSION = 1
CHECKPOINT, LOCK, REPORT, TRUST = "checkpoint.safetensors", ".lock", "report.html", "trust.json"
HELD_OUT = "test.csv"


@dataclass
class Run:
    """A finished run: a field per file."""

    manifest: dict[str, Any]  # config.json
    assignments: pd.DataFrame
    metrics: dict[str, Any]
    history: pd.DataFrame
    trace: dict[str, np.ndarray]
    embeddings: np.ndarray
    tensors: dict[str, Tensor]  # model.safetensors...
    names: dict[str, list[str]]  # ...and its header: the `known` and the `new` categories
    held_out: pd.DataFrame | None = None  # test.csv: predict()'s columns for a benchmark's test images, and `label`
    folder: Path | None = None  # where it was read from, or first saved

    @property
    def truth(self) -> list[str] | None:
        """The true class of each row of `assignments`, if the run was scored."""
        return self.trace["truth"].tolist() if "truth" in self.trace else None

    @property
    def readable(self) -> np.ndarray:
        """[N] the images that could be decoded. The tensors have a row for these alone."""
        return (self.assignments.status != "unreadable").to_numpy()

    def write(self, folder: Path) -> None:
        """metrics.json comes last: it marks the run as finished."""
        write_json(folder / "config.json", self.manifest)
        write_whole(folder / "assignments.csv", lambda path: write_table(self.assignments, path))
        write_history(folder, self.history)
        trace = self.trace | {"paths": self.assignments.path.to_numpy(str)}  # so that a person may sort the table
        write_whole(folder / "trace.npz", lambda path: np.savez_compressed(path, **trace))  # type: ignore[arg-type]
        write_whole(folder / "embeddings.npy", lambda path: np.save(path, self.embeddings))
        write_tensors(folder / "model.safetensors", self.tensors, self.names)
        if (held_out := self.held_out) is not None:
            write_whole(folder / HELD_OUT, lambda path: write_table(held_out, path))
        write_json(folder / "metrics.json", self.metrics)
        (folder / CHECKPOINT).unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest = read_manifest(folder)
        if manifest is None:
            raise FileNotFoundError(f"{folder} is not a run folder: it has no config.json of mgce's")
        if not is_finished(folder):
            raise FileNotFoundError(f"the run in {folder} is unfinished: repeat its command to resume it")
        try:
            with np.load(folder / "trace.npz") as file:
                trace = dict(file)
                embeddings = np.load(folder / "embeddings.npy")
            metrics = json.loads((folder / "metrics.json").read_bytes())
            history = pd.read_csv(folder / "history.csv")
            tensors, names = read_tensors(folder / "model.safetensors")
            assignments = read_assignments(folder / "assignments.csv", len(embeddings))
            categories = np.array([*names["known"], *names["new"], ""], object)[tensors["categories"].numpy()]
            assignments = in_run_order(assignments, trace.pop("paths", None), categories)
            held_out = read_assignments(folder / HELD_OUT) if (folder / HELD_OUT).exists() else None
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise ValueError(f"a file of the run in {folder} is damaged: {error}") from error
        return cls(
            manifest, assignments, metrics, history, trace, embeddings, tensors, names, held_out, folder.resolve()
        )


def make_manifest(
    config: Config, request: Settings, inputs: Inputs, vit: VisionTransformer | None = None
) -> dict[str, Any]:
    """config.json. `chosen` names the settings of the request, and the others were filled in."""
    fingerprints = inputs.fingerprints | ({} if vit is None else weights_fingerprints(config, vit))
    manifest: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        **as_settings(config) | identity(config, fingerprints),
        "chosen": sorted(request.keys() - MACHINE),
        "input": "images" if inputs.vectors is None else "vectors",
        "versions": library_versions(),
    }
    if vit is not None:
        manifest["trains"] = "last block" if is_plain_vit(vit) else "adapter"
    return manifest | inputs.origin


def weights_fingerprints(config: Config, vit: VisionTransformer | None = None) -> Fingerprints:
    """Pass the backbone if you have loaded it."""
    fingerprints = {WEIGHTS: weights_fingerprint(vit or load_vit(config.backbone, config.image_size))}
    if file := model_and_file(config.backbone)[1]:
        with Path(file).open("rb") as opened:
            fingerprints[WEIGHTS_FILE] = hashlib.file_digest(opened, "sha256").hexdigest()[:16]
    return fingerprints


def resolve_in(folder: Path | None, request: Settings, n_images: int) -> Config:
    """resolve(), except that a run which this same request began in `folder` keeps the defaults of its time."""
    config = resolve(request, n_images)
    stored = read_manifest(folder) if folder else None
    if folder is None or stored is None:
        return config
    ours, theirs = run_settings(config), run_settings(stored)
    different = {name: theirs[name] for name in ours if theirs[name] != ours[name]}
    chosen_then = stored["chosen"] if "chosen" in stored else chosen_in_first_release(stored, n_images)
    must_match = {"recipe", "preset", *CODE, *request, *chosen_then}
    if (config.device == "cpu") != (stored["device"] == "cpu"):  # a CPU's small budget is not what a GPU means
        must_match |= {"backbone", "views", "epochs"}
    conflicts = {name: ours[name] for name in different if name in must_match}
    _check_owner(folder, stored | conflicts)  # it refuses them, unless they make no difference to this run
    different = {name: value for name, value in different.items() if name not in conflicts}
    if not different:
        return config
    kept = ", ".join(f"{name}={value!r}" for name, value in different.items())
    say(f"The run in {folder} keeps the defaults that it began with: {kept}.", config.verbose)
    return replace(config, **different)


def run_name(config: Config, fingerprints: Fingerprints) -> str:
    return f"{config.epochs}-epochs-{run_key(config, fingerprints)[:8]}"


def dataset_folder(out: Path, config: Config, data: Dataset, fingerprints: Fingerprints | None = None) -> Path:
    """OUT/DATASET/NAME, whatever name the run has there. Pass its fingerprints if you have them."""
    fingerprints = fingerprints or Inputs.of_dataset(data).fingerprints | weights_fingerprints(config)
    named, wanted = out / data.name / run_name(config, fingerprints), identity(config, fingerprints)
    for folder in (named, *sorted(named.parent.glob(f"{config.epochs}-epochs-*"))):
        stored = read_manifest(folder)
        if not stored or differences(stored, wanted):
            continue
        if stored["fingerprints"].get(PLUS_RULE) == wanted["fingerprints"].get(PLUS_RULE):
            return folder
    return named


def read_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / "config.json").read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if newer:
        raise ValueError(f"{folder} was written by a newer mgce: upgrade to open it")
    manifest = {"method": 1} | migrated(manifest)
    # Whatever a folder says of its code becomes a mere record, which nothing runs.
    for name in CODE:
        if manifest[name] and not is_record(manifest[name]):
            manifest[name] = f"{manifest[name]}@unknown"
    return manifest


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()


@contextmanager
def claim(folder: Path | None, manifest: dict[str, Any]) -> Iterator[None]:
    """Sole use of a folder that is new, empty, or this same run's."""
    if folder is None:
        yield
        return
    _check_owner(folder, manifest)
    if is_finished(folder):  # nothing will be written, so the folder may be read-only or shared
        yield
        return
    advice = "choose an --out on a local disk that you may write to, and copy the finished run"
    try:
        held = lock(folder / LOCK, advice, timeout=0)
    except Timeout:
        raise FileExistsError(f"another process is writing to {folder}: wait, or choose another --out") from None
    with held:
        _check_owner(folder, manifest)  # it may have been taken since
        yield
    (folder / LOCK).unlink(missing_ok=True)


def _check_owner(folder: Path, manifest: dict[str, Any]) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file: --out must be a folder")
    if (stored := read_manifest(folder)) is None:
        if any(not entry.name.startswith(".") for entry in folder.glob("*")):
            raise FileExistsError(f"{folder} holds files that are not a run: choose a new or empty --out")
        return
    if found := differences(stored, manifest):
        raise FileExistsError(f"{folder} holds another run ({'; '.join(found[:3])}): choose another --out")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, lambda temporary: temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8"))


def write_history(folder: Path, history: pd.DataFrame) -> None:
    write_whole(folder / "history.csv", lambda path: history.to_csv(path, index=False))


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """Not by save_file, whose files only their owner may read."""
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    write_whole(path, lambda temporary: temporary.write_bytes(save(tensors, {"mgce": json.dumps(header)})))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads(file.metadata()["mgce"])
    except SafetensorError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """The file appears whole or not at all, however many processes write it."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        write(temporary)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

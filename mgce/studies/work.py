"""One run of a batch, in a process of its own: train it or load it, score it, and enter it in the ledger."""

from pathlib import Path
from typing import Any

from mgce.data.benchmarks import load_dataset
from mgce.machine.disk import lock
from mgce.model import MGCE
from mgce.runs.key import Fingerprints
from mgce.studies.ledger import ELSEWHERE, Ledger, make_entry
from mgce.studies.outside import Features
from mgce.studies.readouts import Readout, read_out


def train_and_score(
    dataset: dict[str, Any],
    shuffled: bool,
    settings: dict[str, Any],
    features: Features | None,
    fingerprints: Fingerprints,
    readouts: list[tuple[str, bool]],
    case: bool,
    folder: Path,
    ledger: Path,
) -> None:
    """`dataset` holds the arguments of `load_dataset`. `fingerprints` are those that the batch planned with."""
    data = load_dataset(**dataset)
    if shuffled:
        data = data.shuffled()
    model = MGCE(**settings)
    vectors, held_out = features.read() if features else (None, None)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with lock(folder.with_name(f".{folder.name}.lock"), ELSEWHERE):  # another batch may be at this run: wait for it
        if vectors is None:
            model.fit_dataset(data, folder)
        else:
            model.fit_vectors(vectors, data.labels, paths=data.paths, truth=data.true_names, out=folder)
    print(model.summary())

    scores = {str(Readout(*readout)): read_out(model, data, *readout, held_out) for readout in readouts}
    entry = make_entry(model.run_, folder.name, scores, data if case else None)
    entry["fingerprints"] = fingerprints | entry["fingerprints"]  # what the run found itself is what counts
    Ledger(ledger).add(entry)

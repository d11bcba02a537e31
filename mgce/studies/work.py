"""One run of a batch, in a process of its own: train it or load it, score it, and leave its line for the ledger."""

from pathlib import Path
from typing import Any

from mgce.data.benchmarks import load_dataset
from mgce.model import MGCE
from mgce.runs.folder import write_json
from mgce.studies.ledger import entry_file, make_entry
from mgce.studies.outside import read_features
from mgce.studies.readouts import Readout, read_out


def train_and_score(
    dataset: dict[str, Any],
    cut: dict[str, Any],
    settings: dict[str, Any],
    features: str | None,
    readouts: list[tuple[str, bool]],
    case: bool,
    folder: Path,
) -> None:
    """`dataset` holds the arguments of `load_dataset`, and `cut` those of `Dataset.cut`."""
    data = load_dataset(**dataset).cut(**cut)
    model = MGCE(**settings)
    if features:
        truth = [data.classes[c] for c in data.truth]
        model.fit_vectors(read_features(features, data), data.labels, paths=data.paths, truth=truth, out=folder)
    else:
        model.fit_dataset(data, folder)
    print(model.summary())

    scores = {str(Readout(*readout)): read_out(model, data, *readout) for readout in readouts}
    entry_file(folder).parent.mkdir(exist_ok=True)
    write_json(entry_file(folder), make_entry(model.run_, folder.name, scores, data if case else None))

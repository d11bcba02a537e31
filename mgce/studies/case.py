"""The case study's three classes, and how far each expert has them apart."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mgce.data.dataset import Dataset
from mgce.metrics import clustering_accuracy

PAPERS_BIRDS = ["004.Groove_billed_Ani", "026.Bronzed_Cowbird", "009.Brewer_Blackbird"]
ROLES = {"coarse": 2, "base": 0, "fine": 1}  # the default experts, and their rows in a run's concepts


def confusion(data: Dataset, concepts: np.ndarray) -> pd.DataFrame:
    """[classes, classes] the chance that an image of one class and an image of another share a concept."""
    shares = pd.crosstab(data.truth, concepts, normalize="index").drop(columns=-1, errors="ignore")
    return shares @ shares.T


def most_confused(data: Dataset, concepts: np.ndarray) -> list[int]:
    """The three classes that share concepts most, summed over their three pairs."""
    table = confusion(data, concepts)
    chance = table.to_numpy(float)
    trios = []
    for a, b in combinations(range(len(chance) - 1), 2):
        with_both = chance[a] + chance[b]
        c = b + 1 + int(with_both[b + 1 :].argmax())  # the best third among the later classes
        trios.append((chance[a, b] + chance[a, c] + chance[b, c], [a, b, c]))
    _, trio = max(trios, default=(0, [0, 1, 2]))
    return table.index[trio].tolist()


def case_classes(data: Dataset, concepts: np.ndarray, names: str | list[str] | None = None) -> list[int]:
    """The named classes (a list, or text with commas); else the paper's birds; else the most confused."""
    if not names:
        if not set(PAPERS_BIRDS) <= set(data.classes):
            return most_confused(data, concepts)
        names = PAPERS_BIRDS
    names = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    if unknown := [name for name in names if name not in data.classes]:
        raise ValueError(f"{data.name} has no class {unknown[0]!r}: its names are like {data.classes[0]!r}")
    if len(set(names)) != 3 or len(names) != 3:
        raise ValueError(f"the case study takes three different classes, not {names}")
    return [data.classes.index(name) for name in names]


def case_counts(data: Dataset, classes: list[int], concepts: np.ndarray) -> dict[str, Any]:
    """A trace of these classes that names no image: how many of each lie in each concept. concepts [epochs, E, N]

    A state is [epoch, expert, number of concepts, accuracy on these classes, [concept, images] pairs per class].
    Every epoch up to the twentieth has states, then every fifth, and the last.
    """
    last = len(concepts) - 1
    members = [(data.truth == c) & ~data.labelled for c in classes]
    scored = np.any(members, axis=0)
    states = []
    for epoch, expert in np.ndindex(concepts.shape[:2]):
        if epoch <= 20 or epoch % 5 == 0 or epoch == last:
            own = concepts[epoch, expert]
            accuracy = clustering_accuracy(data.truth[scored], own[scored]).all
            counts = [np.column_stack(np.unique(own[rows], return_counts=True)).tolist() for rows in members]
            states.append([epoch, expert, int(own.max()) + 1, round(float(accuracy), 4), counts])
    return {"classes": [data.classes[c] for c in classes], "states": states}


def case_table(case: dict[str, Any], **whose: Any) -> pd.DataFrame:
    """`case_counts` with a row per epoch, expert, class and concept. `whose` are further columns."""
    rows = []
    for epoch, expert, n_concepts, accuracy, counts in case["states"]:
        state = whose | {"epoch": epoch, "expert": expert, "n_concepts": n_concepts, "accuracy": accuracy}
        for name, own in zip(case["classes"], counts, strict=True):
            rows += [state | {"class": name, "concept": concept, "images": images} for concept, images in own]
    return pd.DataFrame(rows)


def is_apart(state: pd.DataFrame) -> bool:
    """Whether each class has a concept of its own, which holds more than half of it. `state`: one epoch and expert."""
    shares = state.images / state.groupby("class").images.transform("sum")
    homes = state.concept[(shares > 0.5) & (state.concept >= 0)]
    return homes.nunique() == state["class"].nunique()

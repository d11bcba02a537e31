"""Do the experts' concepts follow real levels of classes, such as families and species?"""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

from mgce.machine.progress import bar
from mgce.runs.folder import Run


def concepts_by_expert(run: Run) -> dict[str, np.ndarray]:
    """Each expert's concepts [epochs + 1, N], under its name. The coarsest expert comes first."""
    concepts, ks = run.trace["concepts"], run.metrics["expert_k"]
    count = concepts.shape[1]
    if count == 1 or (count == 3 and ks[1] <= ks[0] <= ks[2]):
        names = ["base", "fine", "coarse"]
    else:
        names = [f"expert {number}" for number in range(1, count + 1)]
    order = sorted(range(count), key=lambda expert: -ks[expert])
    return {names[expert]: concepts[:, expert] for expert in order}


def agreement(concepts: dict[str, np.ndarray], levels: pd.DataFrame) -> pd.DataFrame:
    """A row per epoch, expert and level, with their adjusted mutual information: 0 is chance, and 1 the same groups.

    `concepts` has [epochs + 1, N] for each expert, and `levels` a row for each of the N images.
    """
    groups = {level: pd.factorize(levels[level])[0] for level in levels}
    n_epochs, rows = len(next(iter(concepts.values()))), []
    for epoch in bar("comparing concepts with levels", n_epochs, True, iterable=range(n_epochs), delay=3, unit="epoch"):
        for expert, own in concepts.items():
            for level, truth in groups.items():
                rows.append((epoch, expert, level, adjusted_mutual_info_score(truth, outliers_apart(own[epoch]))))
    return pd.DataFrame(rows, columns=["epoch", "expert", "level", "ami"])


def outliers_apart(clusters: np.ndarray) -> np.ndarray:
    """[N] with each outlier, -1, in a cluster of its own."""
    return np.where(clusters < 0, -1 - np.arange(len(clusters)), clusters)

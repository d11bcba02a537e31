"""How a recipe's time grows with the number of vectors, on generated ones with CUB's structure.

python benchmarks/clustering.py [--sizes 3000 30000] [--recipe plus] [--giant 0.8]

It runs in one process, and counts CPU time, which other programs on the machine hardly change.
"""

import argparse
import time

import numpy as np
import pandas as pd
import stand_in

from mgce import MGCE

WIDTH = 384  # DINOv2-S's


def measure(n_vectors: int, recipe: str = "mgce", giant: float = 0) -> dict[str, float]:
    """Half of the classes are known, and half of their vectors are labelled. A share `giant` is one new class."""
    vectors, truth = stand_in.birdlike_vectors(n_vectors, WIDTH), stand_in.true_classes(n_vectors)
    n_giant, rng = round(giant * n_vectors), np.random.default_rng(0)
    if n_giant:
        vectors[-n_giant:] = rng.normal(size=WIDTH) + rng.normal(size=(n_giant, WIDTH))
        truth[-n_giant:] = 2 * truth.max() + 1
    labelled = (truth % 2 == 0) & (np.arange(n_vectors) % 2 == 0)
    names = [f"class {number}" for number in truth]
    labels = [name if is_labelled else None for name, is_labelled in zip(names, labelled, strict=True)]

    began = time.process_time()
    model = MGCE(recipe=recipe, device="cpu", workers=1, verbose=False).fit_vectors(vectors, labels, truth=names)
    seconds = time.process_time() - began
    return {"vectors": n_vectors, "seconds": seconds, "k": model.metrics_["k"], "accuracy": model.metrics_["all"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[3_000, 30_000])
    parser.add_argument("--recipe", default="mgce")
    parser.add_argument("--giant", type=float, default=0, help="the share of the vectors that are of one class")
    args = parser.parse_args()
    measure(120, args.recipe)  # loads the libraries
    table = pd.DataFrame(measure(size, args.recipe, args.giant) for size in args.sizes)
    table["ratio"] = table.seconds / table.seconds[0]
    print(table.round(2).to_string(index=False))

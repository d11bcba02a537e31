"""How the default recipe's time grows with the number of vectors, on generated ones with CUB's structure.

python benchmarks/clustering.py [--sizes 3000 30000]

It runs in one process, and counts CPU time, which other programs on the machine hardly change.
"""

import argparse
import time

import numpy as np
import pandas as pd
import stand_in

from mgce import MGCE

WIDTH = 384  # DINOv2-S's


def measure(n_vectors: int) -> dict[str, float]:
    """Half of the classes are known, and half of their vectors are labelled."""
    vectors, truth = stand_in.birdlike_vectors(n_vectors, WIDTH), stand_in.true_classes(n_vectors)
    labelled = (truth % 2 == 0) & (np.arange(n_vectors) % 2 == 0)
    names = [f"class {number}" for number in truth]
    labels = [name if is_labelled else None for name, is_labelled in zip(names, labelled, strict=True)]

    began = time.process_time()
    model = MGCE(device="cpu", workers=1, verbose=False).fit_vectors(vectors, labels, truth=names)
    seconds = time.process_time() - began
    return {"vectors": n_vectors, "seconds": seconds, "k": model.metrics_["k"], "accuracy": model.metrics_["all"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[3_000, 30_000])
    sizes = parser.parse_args().sizes
    measure(120)  # loads the libraries
    table = pd.DataFrame(map(measure, sizes))
    table["ratio"] = table.seconds / table.seconds[0]
    print(table.round(2).to_string(index=False))

"""Cut the data set `fashion` from Fashion-MNIST.

apt-get install dataset-fashion-mnist
python scripts/cut_fashion.py
"""

import gzip
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
TARGET = Path(__file__).absolute().parents[1] / "mgce/data/fashion/images.npz"
PER_CLASS = 200


def read_idx(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_bytes)


if __name__ == "__main__":
    images = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    truth = read_idx("train-labels-idx1-ubyte.gz", 8)
    rows = np.sort(np.concatenate([np.flatnonzero(truth == c)[:PER_CLASS] for c in range(10)]))
    np.savez_compressed(TARGET, images=images[rows], truth=truth[rows])

"""Cut the data set `fashion` from Fashion-MNIST.

apt-get install dataset-fashion-mnist
python mgce/data/fashion/cut.py
"""

import gzip
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
PER_CLASS = 200


def read_idx(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_bytes)


if __name__ == "__main__":
    images = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    truth = read_idx("train-labels-idx1-ubyte.gz", 8)
    rows = np.sort(np.concatenate([np.flatnonzero(truth == c)[:PER_CLASS] for c in range(10)]))
    np.savez_compressed(Path(__file__).with_name("images.npz"), images=images[rows], truth=truth[rows])

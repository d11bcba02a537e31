"""What downloads itself: two data sets, and the files that say which classes are known. All are checksummed."""

import hashlib
import pickle
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pooch

from mgce.machine.disk import cache_dir, lock

SPLITS_URL = (
    "https://raw.githubusercontent.com/sgvaze/generalized-category-discovery/"
    "831a645c3d09a68ec4633a45741025765bacf7e0/data/ssb_splits/"
)
SPLITS_SHA256 = {
    "cub_osr_splits.pkl": "48bdcaa05603d932037738d3df776ab500945e9b7aeff85f4668305bf71bd1e7",
    "scars_osr_splits.pkl": "28d471f0fb9e2c773e1255b8b447e542974f6617952203056a0635c638513d39",
    "aircraft_osr_splits.pkl": "2a2481307cec7821721d6a73c1a3ca77db7e657649e043d1a83aa7dd81a5a194",
    "herbarium_19_class_splits.pkl": "6ddd0b23888e9d9d8bd7150cafb608ddcf1804a1a1d601444e96edd499225170",
}


class Archive(NamedTuple):
    url: str
    checksum: str


def fetch(archive: Archive, target: Path) -> None:
    """Unpack the archive's folder of that name as `target`, which appears whole or not at all."""
    advice = "download to a local disk that you may write to, and copy the data set"
    alone = lock(target.with_name(f".{target.name}.lock"), advice)
    with alone, TemporaryDirectory(None, ".", target.parent) as scratch:
        if target.exists():  # another run has fetched it meanwhile
            return
        file = pooch.retrieve(archive.url, archive.checksum, "archive.tgz", scratch, progressbar=True)
        with tarfile.open(file) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4
            tar.extractall(scratch)
        (Path(scratch) / target.name).rename(target)


def known_classes(name: str, folders: list[Path]) -> list[int]:
    """From the Semantic Shift Benchmark's split file. A pickle can run code, so its hash is checked first."""
    file = next((f for folder in folders if (f := folder / "ssb_splits" / name).exists()), None)
    if file is None:
        try:
            file = Path(pooch.retrieve(SPLITS_URL + name, SPLITS_SHA256[name], name, cache_dir() / "splits"))
        except (OSError, ValueError) as error:
            raise OSError(f"cannot download {SPLITS_URL + name}: save it in {folders[0] / 'ssb_splits'}/") from error
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != SPLITS_SHA256[name]:
        raise ValueError(f"{file} is not the published split file: replace it with {SPLITS_URL + name}")
    classes = pickle.loads(content)
    return classes["Old" if "Old" in classes else "known_classes"]

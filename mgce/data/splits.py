"""Drawing a split: which classes are known, which images are labelled, and which are held out or left out."""

import math
from dataclasses import replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from mgce.data.dataset import Dataset, split
from mgce.data.names import meant, some

HALF = 0.5  # the field's protocol: half of the classes are known, and half of their images are labelled


def check_split(options: dict[str, Any]) -> None:
    """`options` are those of SPLIT_OPTIONS that were given."""
    if "known" in options and "known_share" in options:
        raise ValueError("known and known_share both choose the known classes: give one of them")
    if "test_share" in options and "official_test" in options:
        raise ValueError("test_share and official_test both choose the held-out images: give one of them")
    if "split" in options and (others := options.keys() - {"split", "official_test"}):
        raise ValueError(f"a split file says all about the split: leave out {some(others)}")
    ranges = {
        "known_share": (lambda x: 0 < x <= 1, "above 0 and at most 1"),
        "label_share": (lambda x: 0 < x <= 1, "above 0 and at most 1"),
        "test_share": (lambda x: 0 <= x < 1, "from 0 to below 1"),
        "imbalance": (lambda x: 1 <= x < math.inf, "1 or more: the largest class's size over the smallest's"),
        "split_seed": (lambda x: isinstance(x, Integral) and 0 <= int(x) < 2**32, "a whole number from 0"),
    }
    for name, (holds, expected) in ranges.items():
        if name in options and not (isinstance(options[name], Real) and holds(options[name])):
            raise ValueError(f"{name} must be {expected}, not {options[name]!r}")


def resplit(data: Dataset, options: dict[str, Any], **cut: Any) -> Dataset:
    """Hold out a share of every class, thin what is left to a long tail, and label a share of the known classes.

    `cut` has the arguments of `Dataset.cut`.
    """
    seed = options.get("split_seed", 0)
    if "known" in options:
        known = _named_classes(data, options["known"])
    elif "known_share" in options or not data.preset:
        known = _drawn_classes(data, options.get("known_share", HALF), seed)
    elif any(value for name, value in options.items() if name != "official_test"):
        known = np.unique(data.truth[data.labelled]).tolist()
    else:
        return data.cut(**cut)

    data = replace(data, labelled=np.zeros(len(data), bool))
    if options.get("test_share"):
        data = data.hold_out(_held_out(data.truth, options["test_share"], seed))
    if "imbalance" in options:  # the cut comes first here, or it would level the tail again
        data, cut = replace(data, labelled=np.isin(data.truth, known)).cut(**cut), {}
        data = data.subset(_long_tail(data.truth, options["imbalance"], seed))
    labelled = split(data.truth, known, options.get("label_share", HALF), seed, one_of_each=True)
    if labelled.all():
        raise ValueError("every image would be labelled, so there is nothing to discover: lower a share")
    return replace(data, labelled=labelled).cut(**cut)


def _named_classes(data: Dataset, names: Any) -> list[int]:
    """Their numbers. `names` may be one text with commas, as papermill gives it."""
    if isinstance(names, str | Real):
        names = [names] if meant(names, data.classes) else [name.strip() for name in str(names).split(",")]
    if not names:
        raise ValueError("known must name one class or more")
    numbers = []
    for name in (str(name).rstrip("/") for name in names):  # a shell adds the slash to a folder's name
        found = meant(name, data.classes)
        if len(found) != 1:
            likely = found or get_close_matches(name, data.classes) or data.classes
            raise ValueError(f"{data.name} has no class {name!r}: it has, for one, {some(likely)}")
        numbers.append(data.classes.index(found[0]))
    return numbers


def _drawn_classes(data: Dataset, share: float, seed: int) -> list[int]:
    """A larger share only adds classes to a smaller one's."""
    classes = np.random.RandomState(seed).permutation(np.unique(data.truth))
    return classes[: max(round(share * len(classes)), 1)].tolist()


def _held_out(truth: np.ndarray, share: float, seed: int) -> np.ndarray:
    """[N] bool. Every class keeps an image to train on."""
    random = np.random.RandomState(seed)
    held = np.zeros(len(truth), bool)
    for c in np.unique(truth):
        rows = random.permutation(np.flatnonzero(truth == c))
        held[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    if not held.any():
        raise ValueError(f"test_share={share} holds out no image of classes this small: raise it")
    return held


def _long_tail(truth: np.ndarray, imbalance: float, seed: int) -> np.ndarray:
    """The rows to keep, so that the classes' sizes fall geometrically, by a factor of `imbalance` in all."""
    random = np.random.default_rng(seed)  # not the draw of the known classes, or they would be the largest
    members = [random.permutation(np.flatnonzero(truth == c)) for c in random.permutation(np.unique(truth))]
    members.sort(key=len, reverse=True)
    largest = min(len(members[0]), len(members[-1]) * imbalance)
    if largest < imbalance:
        raise ValueError(f"imbalance={imbalance:g} would empty a class: the largest has only {largest} images")
    sizes = np.geomspace(largest, largest / imbalance, len(members)).round().astype(int)
    return np.sort(np.concatenate([rows[:size] for rows, size in zip(members, sizes, strict=True)]))

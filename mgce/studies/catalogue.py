"""Every study, as data. A file of your own adds more through a dict of the same name, STUDIES.

A variant is a dict of `Config` settings and of `load_dataset`'s options for the split. It may have more keys:
    known_k: give the method the true number of classes.
    readout: how the trained features become categories. The default is the method's own; see readouts.py.
    features: an .npy file with a vector per image, which is clustered in place of a backbone's features.
    paths: a table whose column `path` names the image of each of those vectors.
    shuffled: the same split, with the images in a random order. An honest method scores the same.
    predictions: another program's table of clusters, or a list with one per seed. It is only scored.
    on: by a data set's name, settings that apply to it alone.
    laptop_only: only a batch with --laptop has this row.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Variant = dict[str, Any]
PACKAGE = Path(__file__).parents[1]
# notebooks/ and figures/ lie inside the package in a wheel, and beside it in a checkout.
SHIPPED = PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent


@dataclass(frozen=True)
class Study:
    """Variants to run, by name, and how to draw them. `mgce reproduce` runs each on every data set and seed."""

    title: str
    paper: str | None  # the table or figure that it redraws
    variants: dict[str, Variant]
    plot: str = "scores"  # a key of PLOTS in plots.py
    axis: str = ""  # what the variants are values of, as "α"
    questions: dict[str, tuple[str, str]] = field(default_factory=dict)  # each asks whether a variant beats another

    @property
    def heading(self) -> str:
        return self.title + (f" (after the paper's {self.paper})" if self.paper else "")


# The two settings of our own results. With the authors' k, they leave nothing to a device's defaults.
QUICK_PAPER = {
    "backbone": "dino-b16",
    "image_size": 224,
    "crop": "whole",
    "views": 2,
    "epochs": 50,
    "recluster_every": 1,
}
LAPTOP = QUICK_PAPER | {"backbone": "dinov2-small", "image_size": 112, "hidden_dim": 512, "epochs": 30}

K: Variant = {"known_k": True}
FROZEN = {"epochs": 0}
KMEANS, SEMI_KMEANS = {"readout": "kmeans"}, {"readout": "semi-kmeans"}
FULL = K | {"ratio": 0.6}  # the paper's ablations give K
ONE = FULL | {"me": False}
PLUS = {"recipe": "plus", "k": "auto", "views": 1}  # it chooses its own k, and needs one view
BASE, FINE, COARSE = 1, 0.6, 1 / 0.6

# The baselines, at their authors' settings. Without the concept level, clusters only serve to draw the curves.
_NO_CONCEPTS = {"crl": False, "recluster_every": 10}
_CONTRASTIVE = {"lr": 0.1, "classifier": False, "wide_head": True, "k": 15}
GCD: Variant = _NO_CONCEPTS | _CONTRASTIVE
SIMGCD: Variant = _NO_CONCEPTS | K | {"lr": 0.1, "k": 15, "readout": "classifier", "on": {"cars": {"epsilon": 1}}}
DCCL: Variant = _CONTRASTIVE | {"me": False, "alpha": 0.4, "head_depth": 0, "concept_batch": "balanced"}
# The rivals that are a file each, in notebooks/. None has a loss of MGCE's, so they cluster only at the start and end.
_CMS, _PROTOGCD, _SELEX = (SHIPPED / f"notebooks/{name}.py" for name in ("cms", "protogcd", "selex"))
_ALONE = {"irl": False, "crl": False, "recluster_every": 1000}
CMS = _ALONE | {"extra_loss": f"{_CMS}:Loss", "clusterer": f"{_CMS}:Ward", "graph_on": "projection", "min_size": 1}
PROTOGCD = _ALONE | K | {"extra_loss": f"{_PROTOGCD}:Loss", "readout": "own", "lr": 0.1, "k": 15}
BALANCED = K | {"clusterer": f"{_SELEX}:BalancedKMeans"}
_ON_CARS = {name: {"extra_loss": f"{_SELEX}:CarsLoss"} for name in ("cars", "aircraft")}
SELEX = _ALONE | BALANCED | {"extra_loss": f"{_SELEX}:Loss", "lr": 0.1, "weight_decay": 1e-4, "on": _ON_CARS}
_FILES = ("CMS", "ProtoGCD", "SelEx")

_MAIN: dict[str, Variant] = {
    "Frozen, k-means, K given": FROZEN | K | KMEANS,
    "Frozen, semi-supervised k-means, K given": FROZEN | K | SEMI_KMEANS,
    "Frozen, Semi-Infomap, K given": FROZEN | K,
    "Frozen, SelEx's balanced k-means, K given": FROZEN | BALANCED,
    "GCD, K given": GCD | K | SEMI_KMEANS,
    "SimGCD, K given": SIMGCD,
    "DCCL, K given": DCCL | K | SEMI_KMEANS,
    "CMS, K given": CMS | K,
    "ProtoGCD, K given": PROTOGCD,
    "SelEx, K given": SELEX,
    "MGCE, K given": K,
    "plus, no training, K given": PLUS | FROZEN | K,
    "plus, K given": PLUS | K,
    "Frozen, k-means, K unknown": FROZEN | KMEANS,
    "Frozen, semi-supervised k-means, K unknown": FROZEN | SEMI_KMEANS,
    "Frozen, Semi-Infomap, K unknown": FROZEN,
    "GCD, K unknown": GCD | SEMI_KMEANS,
    "DCCL, K unknown": DCCL,
    "CMS, K unknown": CMS,
    "MGCE, K unknown": {},
    "MGCE, own k, K unknown": {"k": "auto", "laptop_only": True},
    "plus, no training, K unknown": PLUS | FROZEN,
    "plus, K unknown": PLUS,
}
BASELINES = {
    name: variant for name, variant in _MAIN.items() if not any(word in name for word in ("MGCE", "plus", *_FILES))
}
RIVALS = {name: variant for name, variant in _MAIN.items() if name.startswith(_FILES)}

_COMPONENTS: dict[str, Variant] = {
    "DCCL: CRL": ONE | {"irl": False},
    "I: IRL": FULL | {"crl": False},
    "II: CRL + IRL": ONE,
    "III: CRL + IRL + ME": FULL | {"cl": False},
    "IV: CRL + IRL + ME + CL": FULL,
}
_CONCEPTS, _I, _II, _III, _IV = _COMPONENTS
_IN_WORDS = {
    _CONCEPTS: "MGCE's concept level alone",  # Table 6 calls this row DCCL, but DCCL has GCD's loss as well
    _I: "MGCE's instance level alone",
    _II: "+ concept level",
    _III: "+ three experts",
    _IV: "+ collaboration = MGCE, K given",
}


def _rows(*names: str) -> dict[str, Variant]:
    return {name: (_MAIN | _COMPONENTS)[name] for name in names}


def _sweep(setting: str, *values: float) -> dict[str, Variant]:
    return {str(value): FULL | {setting: value} for value in values}


def _splits(title: str, axis: str, option: str, *values: float) -> Study:
    """The method as it stands, at each value of an option of the split."""
    return Study(title, None, {str(value): {option: value} for value in values}, "sweep", axis)


def _against(given: str, *rivals: str) -> dict[str, tuple[str, str]]:
    return {f"With {given}, does MGCE beat {rival}?": (f"MGCE, {given}", f"{rival}, {given}") for rival in rivals}


def _with_and_without(title: str, methods: tuple[str, ...], ways: dict[str, Variant], gain: str) -> Study:
    """Each method, with K given, in several ways. The question is whether the last beats the one before it."""
    *_, before, last = ways
    variants = {f"{x}, {way}": _MAIN[f"{x}, K given"] | more for x in methods for way, more in ways.items()}
    questions = {f"Does {x} {gain}?": (f"{x}, {last}", f"{x}, {before}") for x in methods}
    return Study(title, None, variants, questions=questions)


_TRAINED = ("GCD", "SimGCD", "DCCL", "MGCE")
_FULL_LENGTH = _rows(*(f"{name}, K given" for name in _TRAINED), "MGCE, K unknown")
# On CIFAR-100's 50,000 images, these take about as many steps as the 30 epochs of --laptop take on Cars.
_FEW_EPOCHS = {"epochs": 5}
_GENERIC = {
    **_rows("Frozen, k-means, K given", "Frozen, semi-supervised k-means, K given", "Frozen, Semi-Infomap, K given"),
    "SimGCD, K given": SIMGCD | _FEW_EPOCHS | {"lam": 0.35, "epsilon": 4},  # its authors' for CIFAR-100
    "MGCE, K given": K | _FEW_EPOCHS,
}

STUDIES = {
    "frameworks": Study("Kinds of method", "Table 1", {}, "frameworks"),
    "splits": Study("Labelled and unlabelled images", "Table 2", {}, "splits"),
    "beside-paper": Study(
        "Our results beside the paper's",
        None,
        _rows("Frozen, semi-supervised k-means, K given", "GCD, K given", "SimGCD, K given", "DCCL, K given")
        | _rows("CMS, K given", _I, _II, _III, "MGCE, K given")
        | _rows("Frozen, Semi-Infomap, K unknown", "GCD, K unknown", "DCCL, K unknown", "MGCE, K unknown"),
        "beside",
    ),
    "main": Study(
        "MGCE beside other methods",
        "Tables 3-5",
        _MAIN,
        questions=_against("K given", "GCD", "SimGCD", "DCCL", *_FILES)
        | _against("K unknown", "GCD", "DCCL", "CMS")
        | {
            "Does MGCE gain from being told K?": ("MGCE, K given", "MGCE, K unknown"),
            "Does MGCE gain from being told the authors' k?": ("MGCE, K unknown", "MGCE, own k, K unknown"),
            "With K given, does plus beat MGCE?": ("plus, K given", "MGCE, K given"),
            "With K unknown, does plus beat MGCE?": ("plus, K unknown", "MGCE, K unknown"),
            "With K unknown, does MGCE beat untrained plus?": ("MGCE, K unknown", "plus, no training, K unknown"),
            "With K unknown, does plus gain from training?": ("plus, K unknown", "plus, no training, K unknown"),
        },
    ),
    "full-length": Study(
        "At the paper's 200 epochs",
        None,
        {name: variant | {"epochs": 200} for name, variant in _FULL_LENGTH.items()},
        "beside",
        questions=_against("K given", "GCD", "SimGCD", "DCCL"),
    ),
    "generic": Study(
        "Everyday objects, in five epochs",
        "Table 5",
        _GENERIC,
        "beside",
        questions=_against("K given", "SimGCD", "Frozen, semi-supervised k-means"),
    ),
    "components": Study(
        "What each component adds",
        "Table 6",
        _COMPONENTS,
        questions={
            "Do both levels beat the concept level alone?": (_II, _CONCEPTS),
            "Do both levels beat the instance level alone?": (_II, _I),
            "Do three experts beat one?": (_III, _II),
            "Do three experts gain from collaborating?": (_IV, _III),
            "Does the whole method beat its instance level alone?": (_IV, _I),
        },
    ),
    "granularity": Study(
        "One expert or three",
        "Figs. 4, 5",
        {"fine": FULL | {"scales": [FINE]}, "base": ONE, "coarse": FULL | {"scales": [COARSE]}, "all three": FULL},
        "dynamics",
        questions={f"Do three experts beat the {x} one alone?": ("all three", x) for x in ("fine", "base", "coarse")},
    ),
    "class-count": Study(
        "The estimate of K",
        "Table 7",
        {"Frozen, Semi-Infomap": FROZEN, "GCD's search": GCD | SEMI_KMEANS, "DCCL": DCCL, "MGCE": {}},
        "counts",
    ),
    "heads": Study(
        "Layers of an expert's head",
        "Table 8",
        _sweep("head_depth", 0, 1, 2, 3),
        "beside",
        axis="layers",
        questions={
            "Does a head of two layers beat no head?": ("2", "0"),
            "Does a head of two layers beat one of one layer?": ("2", "1"),
            "Does a head of two layers beat one of three?": ("2", "3"),
        },
    ),
    "alpha": Study(
        "α, the weight of the concept losses",
        "Fig. 6",
        _sweep("alpha", 0.05, 0.1, 0.3, 0.5, 1),
        "sweep",
        "α",
        {f"Does α = 0.1 beat α = {other}?": ("0.1", other) for other in ("0.05", "0.3", "1")},
    ),
    "ratio": Study(
        "R, the ratio of the experts' k",
        "Fig. 7",
        _sweep("ratio", 0.2, 0.4, 0.6, 0.8, 1),
        "sweep",
        "R",
        {f"Does R = 0.6 beat R = {other}?": ("0.6", other) for other in ("0.2", "1")},
    ),
    "experts": Study(
        "Sets of experts",
        "Table 9",
        {
            "base": ONE,
            "base + coarse": FULL | {"scales": [BASE, COARSE]},
            "base + fine": FULL | {"scales": [BASE, FINE]},
            "all three": FULL,
            "all three + coarser": FULL | {"scales": [BASE, FINE, COARSE, 1 / 0.4]},
            "all three + finer": FULL | {"scales": [BASE, FINE, COARSE, 0.4]},
        },
        "beside",
        questions={
            "Does a fine expert help the base one?": ("base + fine", "base"),
            "Does a coarse expert help the base one?": ("base + coarse", "base"),
            "Does a fourth, finer expert help?": ("all three + finer", "all three"),
            "Does a fourth, coarser expert help?": ("all three + coarser", "all three"),
        },
    ),
    "case-study": Study("Three look-alike classes", "Fig. 8", {"frozen": FROZEN, "MGCE": {}}, "case"),
    "recipes": Study(
        "The paper's text, its authors' code, and our default",
        None,
        {
            "paper": FULL | {"recipe": "paper"},
            "authors, one granularity": K | {"recipe": "authors"},
            "authors, three granularities": FULL | {"recipe": "authors"},
            "mgce, one granularity": K | {"recipe": "mgce", "ratio": 1},
            "mgce, three granularities": FULL | {"recipe": "mgce"},
        },
        questions={
            "Does the authors' code beat their text?": ("authors, one granularity", "paper"),
            "Does our default beat the authors' code?": ("mgce, three granularities", "authors, one granularity"),
            **{
                f"In the recipe {recipe}, do three granularities beat one?": (
                    f"{recipe}, three granularities",
                    f"{recipe}, one granularity",
                )
                for recipe in ("authors", "mgce")
            },
        },
    ),
    "views": _with_and_without(
        "Two fixed views of each image, or four",
        ("SimGCD", "MGCE"),
        {"2 views": {"views": 2}, "4 views": {"views": 4}},
        "gain from four views in place of two",
    ),
    "warm-up": _with_and_without(
        "A warm-up of the learning rate",
        _TRAINED,
        {"no warm-up": {"lr_warmup": 0}, "warm-up": {"lr_warmup": 3}},
        "gain from a warm-up",
    ),
    "rate": _with_and_without(
        "The published learning rates, or a lower one",
        _TRAINED,
        {"published rate": {}, "rate 0.01": {"lr": 0.01}},
        "gain from a rate of 0.01",
    ),
    "blocks": _with_and_without(
        "One block trains, or two",
        ("SelEx", "MGCE"),
        {"1 block": {}, "1 block, clipped": {"max_gradient": 0.05}, "2 blocks, clipped": {"blocks": 2}},
        "gain from a second block",
    ),
    "leaks": _with_and_without(
        "A check for leaks", _FILES, {"shuffled": {"shuffled": True}, "as listed": {}}, "gain from the images' order"
    ),
    "boxes": Study("The same birds, cut to their boxes and uncut", None, {"MGCE, K given": K | {"k": 14}}),
    "recluster": Study(
        "How often the experts cluster",
        None,
        _sweep("recluster_every", 1, 2, 5, 10),
        "sweep",
        "epochs between clusterings",
        {f"Does clustering in every epoch beat once in {other}?": ("1", other) for other in ("2", "5", "10")},
    ),
    "labels": _splits("How many labels are needed", "share of known images labelled", "label_share", 0.1, 0.25, 0.5),
    "known-classes": _splits(
        "How many known classes are needed", "share of classes known", "known_share", 0.1, 0.25, 0.5, 0.75
    ),
    "imbalance": _splits("Classes of unequal size", "largest class / smallest", "imbalance", 1, 3, 10),
    "plus": Study(
        "The recipe plus beside MGCE",
        None,
        {"mgce": {"recipe": "mgce"}, "plus": PLUS},
        "gains",
        questions={"Does plus beat MGCE?": ("plus", "mgce")},
    ),
    "beyond": Study(
        "Each idea's share of the recipe plus",
        None,
        {
            "mgce": {"recipe": "mgce"},
            "plus": PLUS,
            "without whitening": PLUS | {"whiten": False},
            "without smoothing": PLUS | {"smooth": 0},
            "without anchoring": PLUS | {"anchor": False},
            "without polishing": PLUS | {"polish": False},
            "without joining": PLUS | {"join": False},
            "without one size": PLUS | {"balance": False},
            "without positive pairs": PLUS | {"mates": False},
            "with two views": PLUS | {"views": 2},
            "plus, K given": PLUS | K,
        },
        "gains",
    ),
}


def about(study: str) -> Study:
    """One of ours. Of a study from a user's file, only the name is known here."""
    return STUDIES.get(study) or Study(study, None, {})


def shown(variant: str) -> str:
    """A variant's name in a figure or a table."""
    return _IN_WORDS.get(variant, variant)

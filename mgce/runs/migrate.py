"""Opening what earlier releases stored. The values here are history: never change them."""

from typing import Any

from mgce.backbone.weights import GELU
from mgce.config import DEFAULTS, PLUS_STEPS, as_trained

# What a run did when these were no settings yet. For any other that it lacks, that is Config's default.
_BEFORE_THEY_WERE_SETTINGS = {"lr_warmup": 0, "teacher_epochs": 30, "k_search": "literal"}

# The first release did not record which settings were chosen, so its defaults must tell.
_DEFAULTS: dict[str, Any] = {
    "backbone": "dinov2-small", "image_size": 224, "views": 2, "epochs": 12, "recluster_every": 1, "seed": 0,
    "irl": True, "crl": True, "me": True, "cl": True, "classifier": True, "lam": 0.35, "tau_u": 1.0, "tau_l": 0.07,
    "tau_s": 0.1, "epsilon": 2.0, "k": "auto", "threshold": 0.6, "similarity": "cosine", "edges": "paper",
    "graph_on": "backbone", "labels_in_search": False, "inference": "joint", "min_size": 5, "ratio": 0.6,
    "head_depth": 2, "heads_start_equal": False, "min_concept_size": 5, "concept_batch": "random", "tau_c": 0.05,
    "eta": 0.1, "alignment": "softmax", "alpha": 0.1, "alpha_warmup": 0.5, "whiten": False, "smooth": 0,
    "anchor": False, "polish": False, "hide_classes": False, "batch_size": 128, "lr": 0.05, "momentum": 0.9,
    "weight_decay": 5e-5, "hidden_dim": 2048,
}  # fmt: skip
_GPU: dict[str, Any] = {"backbone": "dinov2-base", "views": 8, "epochs": 200}
_PRESETS: dict[str, dict[str, Any]] = {
    "fashion": {"image_size": 112, "backbone": "dinov2-small", "views": 2, "epochs": 6, "ratio": 0.4},
    "cifar100": {"lam": 0.1, "threshold": 0.5},
    "imagenet100": {"lam": 0.1, "threshold": 0.5},
}
_RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "ratio": 0.6, "tau_u": 0.07, "tau_l": 1.0, "graph_on": "projection", "similarity": "shifted",
        "labels_in_search": True, "concept_batch": "balanced", "alpha_warmup": 0.0, "alignment": "literal",
        "min_size": 4, "min_concept_size": 1, "inference": "unlabelled",
    },
    "authors": {"ratio": 1.0, "edges": "authors", "alignment": "authors"},
    "plus": {"whiten": True, "threshold": 0.0, "smooth": 5, "anchor": True, "polish": True, "hide_classes": True},
}  # fmt: skip


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored run's config.json, or its config in a ledger, with every setting as it is spelt now."""
    now: dict[str, Any] = DEFAULTS | _BEFORE_THEY_WERE_SETTINGS | stored
    if now["teacher_epochs"] is None:  # it meant 0.15 of the run
        now["teacher_epochs"] = max(round(0.15 * now["epochs"]), 1)
    if "mirror" not in stored:  # from the time when the demo was Fashion-MNIST
        now |= {name: "fashion" for name in ("preset", "benchmark") if stored.get(name) == "demo"}
    if as_trained(now["backbone"]) != now["backbone"]:  # up to 0.2.0, these weights ran with GELU
        now["backbone"] = with_gelu(now["backbone"])
    if any(now[name] for name in PLUS_STEPS):  # up to 0.2.0, any of these brought the clusterer of plus
        now["recipe"] = "plus"
    return now


def with_gelu(backbone: str) -> str:
    """The same weights as a run of 0.2.0 had them."""
    name, sign, file = as_trained(backbone).partition("=")
    return name.replace("_quickgelu", "") + GELU + sign + file if "_clip_quickgelu_" in name else backbone


def chosen_in_first_release(manifest: dict[str, Any], n_images: int) -> list[str]:
    """The entries that differ from the defaults of the time, and so must have been given."""
    on_cpu = manifest.get("device") == "cpu"
    recipe = manifest["recipe"]
    preset = manifest["preset"]
    defaults = _DEFAULTS | ({} if on_cpu else _GPU) | _PRESETS.get(preset, {}) | _RECIPES.get(recipe, {})
    sized = {}
    if preset is None and (recipe == "plus" or "source" in manifest):  # `discover` fitted these to the images
        steps = max(n_images // manifest["batch_size"], 1)
        fewest = min(200 // steps, 40)
        most = max((3_000 if on_cpu else 20_000) // steps, 2)
        sized["epochs"] = min(max(defaults["epochs"], fewest), most)
        sized["views"] = min(defaults["views"], max(100_000 // n_images, 2))
        defaults |= sized if "source" in manifest else {}  # without it, the run may as well be MGCE.fit's
    changed = [name for name, value in defaults.items() if manifest[name] not in (value, sized.get(name))]
    return changed + [name for name in ("n_categories", "scales") if manifest[name] is not None]

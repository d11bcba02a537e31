"""Generalized category discovery with multi-granularity conceptual experts (arXiv 2509.26227)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mgce.cluster.estimator import SemiInfomap
    from mgce.config import Config
    from mgce.curate.discover import discover
    from mgce.curate.review import Review
    from mgce.curate.update import update
    from mgce.curate.workbench import Workbench
    from mgce.data.benchmarks import load_dataset
    from mgce.evaluation.evaluate import evaluate
    from mgce.metrics import clustering_accuracy
    from mgce.model import MGCE
    from mgce.studies.catalogue import Study
    from mgce.studies.reproduce import reproduce

__all__ = [
    "MGCE", "Config", "Review", "SemiInfomap", "Study", "Workbench",
    "clustering_accuracy", "discover", "evaluate", "load_dataset", "reproduce", "update",
]  # fmt: skip

# Names load on first use: Infomap's worker processes import this package and have no use for torch.
_MODULES = {
    "MGCE": "model",
    "Config": "config",
    "SemiInfomap": "cluster.estimator",
    "clustering_accuracy": "metrics",
    "discover": "curate.discover",
    "Review": "curate.review",
    "load_dataset": "data.benchmarks",
    "Study": "studies.catalogue",
    "evaluate": "evaluation.evaluate",
    "reproduce": "studies.reproduce",
    "update": "curate.update",
    "Workbench": "curate.workbench",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mgce' has no attribute {name!r}")
    return getattr(import_module(f"mgce.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

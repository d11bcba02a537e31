"""Generalized category discovery with multi-granularity conceptual experts (arXiv 2509.26227).

docs/api.md lists the public interface, and runs/fit.py shows a whole run on one page.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mgce.cluster.estimator import SemiInfomap as SemiInfomap
    from mgce.config import Config as Config
    from mgce.curate.discover import discover as discover
    from mgce.curate.export import export as export
    from mgce.curate.review import Review as Review
    from mgce.curate.update import update as update
    from mgce.curate.workbench import Workbench as Workbench
    from mgce.data.benchmarks import load_dataset as load_dataset
    from mgce.evaluation.compare import compare as compare
    from mgce.evaluation.evaluate import evaluate as evaluate
    from mgce.metrics import clustering_accuracy as clustering_accuracy
    from mgce.model import MGCE as MGCE
    from mgce.studies.catalogue import Study as Study
    from mgce.studies.reproduce import reproduce as reproduce

# Names load on first use: Infomap's worker processes import this package and have no use for torch.
_MODULES = {
    "Config": "config",
    "MGCE": "model",
    "Review": "curate.review",
    "SemiInfomap": "cluster.estimator",
    "Study": "studies.catalogue",
    "Workbench": "curate.workbench",
    "clustering_accuracy": "metrics",
    "compare": "evaluation.compare",
    "discover": "curate.discover",
    "evaluate": "evaluation.evaluate",
    "export": "curate.export",
    "load_dataset": "data.benchmarks",
    "reproduce": "studies.reproduce",
    "update": "curate.update",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mgce' has no attribute {name!r}")
    return getattr(import_module(f"mgce.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

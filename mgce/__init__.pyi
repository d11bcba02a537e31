from .cluster.estimator import SemiInfomap as SemiInfomap
from .config import Config as Config
from .curate.discover import discover as discover
from .curate.export import export as export
from .curate.review import Review as Review
from .curate.update import update as update
from .curate.workbench import Workbench as Workbench
from .data.benchmarks import load_dataset as load_dataset
from .evaluation.compare import compare as compare
from .evaluation.evaluate import evaluate as evaluate
from .metrics import clustering_accuracy as clustering_accuracy
from .model import MGCE as MGCE
from .studies.catalogue import Study as Study
from .studies.reproduce import reproduce as reproduce

__version__: str

"""Contrastive mean-shift (CMS; Choi, Kang and Cho, CVPR 2024), as a loss and a clusterer for mgce.

Copy this file to start a method of your own. To run it beside MGCE:

    mgce reproduce cms.py --datasets demo --seeds 3 --out runs/cms
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, ward
from torch import Tensor, nn

from mgce import Study, clustering_accuracy
from mgce.losses import supervised_contrastive


def mean_shift(v: Tensor, kept: Tensor, k: int = 8, alpha: float = 0.5) -> Tensor:
    """Move each of v [B, P] towards the mean of its k nearest among kept [N, P]. All have unit length."""
    nearest = (v.detach() @ kept.T).topk(min(k + 1, len(kept))).indices[:, 1:]  # the very nearest is the image itself
    return F.normalize((1 - alpha) * v + alpha * kept[nearest].mean(1), dim=-1)


def info_nce(z: Tensor, tau: float) -> Tensor:
    """Each view must be nearer to its twin than to the other images. z [2B, P], where rows i and i + B are twins."""
    logits = z @ z.T / tau
    itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
    twin = itself.roll(len(z) // 2, 0)
    negatives = logits.masked_fill(itself | twin, -torch.inf).logsumexp(1)  # unlike Eq. 1's, this sum omits the twin
    return (negatives - (logits * twin).sum(1)).mean()


class Loss(nn.Module):
    """Contrast the two views after one shift, and the labelled images before it."""

    def __init__(self, lam: float = 0.35, tau: float = 0.25) -> None:
        super().__init__()
        self.lam, self.tau = lam, tau  # on CIFAR-100 and ImageNet-100 the authors take tau = 0.3, and lr = 0.01

    def forward(self, batch) -> Tensor:  # noqa: ANN001
        z = mean_shift(batch.h, batch.projections)
        return self.lam * supervised_contrastive(batch.h, batch.y, 0.07) + (1 - self.lam) * info_nce(z, self.tau)


def score(clusters: np.ndarray, y: np.ndarray) -> float:
    """Accuracy on the labelled images, which is all that a method may look at. clusters [N], y [N]"""
    return clustering_accuracy(y[y >= 0], clusters[y >= 0]).all


def cut(tree: np.ndarray, count: int) -> np.ndarray:
    return fcluster(tree, count, "maxclust") - 1


def is_shattered(clusters: np.ndarray, y: np.ndarray) -> bool:
    """Whether the new clusters, which hold no label, have a mean size below the lower quartile of the known ones."""
    sizes = np.bincount(clusters)
    known = np.isin(np.arange(len(sizes)), clusters[y >= 0])
    return not known.all() and sizes[~known].mean() < np.quantile(sizes[known], 0.25)


def estimate_count(tree: np.ndarray, y: np.ndarray) -> int:
    """The cut that scores best. Of equals the finest wins, short of shattering the new classes.

    The authors score a validation set. We have none, so we score the labelled training images. Training can
    learn those by heart, and then they score 100% both where new classes merge and where they shatter.
    """
    fewest = len(np.unique(y[y >= 0]))
    counts = np.unique(np.geomspace(fewest, max(len(y) // 4, fewest), 200).round().astype(int))
    scores = np.array([score(cut(tree, count), y) for count in counts])
    equals = counts[scores == scores.max()]
    return max((count for count in equals if not is_shattered(cut(tree, count), y)), default=equals[0])


class Ward:
    """Ward's clustering of vectors that shift until the score stops rising. It holds N² distances."""

    def __init__(self, n_clusters: int | None = None) -> None:
        self.n_clusters = n_clusters

    def fit_predict(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        if (y < 0).all():
            raise ValueError("CMS needs labelled images: they choose its cut and end its shifts")
        v, tree = torch.tensor(X), ward(X)
        count = self.n_clusters or estimate_count(tree, y)
        best, idle = cut(tree, count), 0
        while idle < 2:  # shifts in a row that gained nothing
            v = torch.cat([mean_shift(block, v) for block in v.split(1024)])
            clusters = cut(ward(v.numpy()), count)
            gain = score(clusters, y) - score(best, y)
            idle = 0 if gain > 0 else idle + 1
            if gain >= 0:  # of equals, the later shift wins
                best = clusters
        return best


WARD = {"clusterer": f"{__file__}:Ward", "min_size": 1}  # CMS has no outliers
CMS = WARD | {
    "extra_loss": f"{__file__}:Loss",
    "irl": False,  # none of MGCE's own losses
    "crl": False,
    "graph_on": "projection",  # cluster the head's output, not the backbone's
    "recluster_every": 1000,  # its loss needs no clusters, so cluster only before and after training
}
METHODS = {"Frozen, Semi-Infomap": {"epochs": 0}, "Frozen, mean-shift": WARD | {"epochs": 0}, "CMS": CMS, "MGCE": {}}
GIVEN = {name: settings | {"known_k": True} for name, settings in METHODS.items()}
STUDIES = {
    "cms": Study("CMS beside MGCE, K unknown", None, METHODS),
    "cms-k-given": Study("CMS beside MGCE, K given", None, GIVEN),
}

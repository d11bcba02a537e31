"""ProtoGCD (Ma, Zhu, Zhang and Liu, TPAMI 2025), as a loss for mgce that predicts with its own prototypes.

The settings are the authors' for CUB. Their code reports its best epoch, and we report the last. To run it beside MGCE:

    mgce reproduce protogcd.py --datasets demo --seeds 3 --out runs/protogcd
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgce import Study
from mgce.losses import contrastive_loss, supervised_classification

LAM = 0.35  # the weight of the supervised terms
TAU, TAU_TEACHER = 0.1, 0.05


def pseudo_labels(cosines: Tensor, share: float) -> Tensor:
    """A sharpened prediction for each image, and a hard one for the surest `share` of them. cosines [B, K]"""
    soft = (cosines / TAU_TEACHER).softmax(1)
    first, second = soft.topk(2).values.T
    surest = (first / (second + 1e-6)).topk(int(share * len(soft))).indices
    hard = F.one_hot(soft.argmax(1), soft.shape[1]).to(soft)
    return soft.index_copy(0, surest, hard[surest])


def imbalance(cosines: Tensor) -> Tensor:
    """How far the batch's mean prediction is from using all K prototypes alike, as a KL divergence."""
    mean = (cosines / TAU).softmax(1).mean(0)
    return (mean * (mean * len(mean)).log()).sum()


def crowding(prototypes: Tensor) -> Tensor:
    """A soft maximum of each prototype's cosines with the others. prototypes [K, D], of unit length"""
    itself = torch.eye(len(prototypes), dtype=torch.bool, device=prototypes.device)
    logits = (prototypes @ prototypes.T / TAU).masked_fill(itself, -torch.inf)
    return logits.logsumexp(1).mean() - math.log(len(prototypes) - 1)


class Loss(nn.Module):
    """GCD's contrastive loss on the projections, and a prototype for each class among the backbone's features."""

    imbalance_weight, crowding_weight = 2, 0.05  # on CIFAR-100 the authors take 2 and 0.1

    def __init__(self, n_features: int, n_clusters: int | None, n_epochs: int) -> None:
        super().__init__()
        if (n_clusters or 0) < 2:
            raise ValueError("ProtoGCD has a prototype for each class, so it needs K, of 2 or more")
        self.prototypes = nn.Linear(n_features, n_clusters, bias=False).weight  # the known classes come first
        self.all_hard_at = max(n_epochs // 2 - 1, 1)  # the last epoch of the first half

    def cosines(self, z: Tensor) -> Tensor:
        return F.normalize(z, dim=1) @ F.normalize(self.prototypes, dim=1).T

    def forward(self, batch) -> Tensor:  # noqa: ANN001
        cosines, share = self.cosines(batch.z), min(batch.epoch / self.all_hard_at, 1)
        first, second = (pseudo_labels(view, share) for view in cosines.detach().chunk(2))
        unsupervised = (
            F.cross_entropy(cosines / TAU, torch.cat([second, first]))  # each view learns from the other
            + self.imbalance_weight * imbalance(cosines)
            + self.crowding_weight * crowding(F.normalize(self.prototypes, dim=1))
        )
        supervised = supervised_classification(cosines, batch.y, TAU)
        return contrastive_loss(batch.h, batch.y, LAM, 1.0, 0.07) + (1 - LAM) * unsupervised + LAM * supervised

    def predict(self, z: Tensor) -> Tensor:
        return self.cosines(z).argmax(1)


PROTOGCD = {
    "extra_loss": f"{__file__}:Loss",
    "readout": "own",  # the result is Loss.predict
    "known_k": True,
    "irl": False,  # none of MGCE's own losses
    "crl": False,
    "lr": 0.1,
    "k": 15,  # it needs no graph, so search for no k, and cluster only before and after training
    "recluster_every": 1000,
}
METHODS = {"Frozen, Semi-Infomap": {"epochs": 0, "known_k": True}, "ProtoGCD": PROTOGCD, "MGCE": {"known_k": True}}
STUDIES = {"protogcd": Study("ProtoGCD beside MGCE, K given", None, METHODS)}

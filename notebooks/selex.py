"""SelEx (Rastegar, Salehi, Asano, Doughty and Snoek, ECCV 2024), as a loss and a clusterer for mgce.

This is the method as its authors corrected it in November 2026. It assumes classes of equal size. They train
two blocks on CUB and three on Cars, which is the setting `blocks`. To run it beside MGCE, with one block each:

    mgce reproduce selex.py --datasets demo --seeds 3 --out runs/selex
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor, nn

from mgce import Study

LAM = 0.35  # the weight of the supervised terms
ROUNDS = 10  # of k-means with equal sizes, and again without


def moved(centres: Tensor, x: Tensor, clusters: Tensor) -> Tensor:
    """Each of the centres [K, D] at the mean of its members among x [N, D]. One that has none stays."""
    return centres.scatter_reduce(0, clusters[:, None].expand_as(x), x, "mean", include_self=False)


def fill_evenly(distances: Tensor, room: Tensor, passes: int) -> Tensor:
    """In each pass, a cluster sends the farthest that it has no room [K] for to the nearest with room. [U, K] -> [U]"""
    clusters = distances.argmin(1)
    for _ in range(passes):
        sizes = clusters.bincount(minlength=len(room))
        order = distances.gather(1, clusters[:, None])[:, 0].argsort(stable=True)
        order = order[clusters[order].argsort(stable=True)]  # by cluster, and within it the nearest first
        place = order.argsort() - (sizes.cumsum(0) - sizes)[clusters]
        surplus = place >= room[clusters]
        clusters[surplus] = distances[surplus].masked_fill(sizes >= room, torch.inf).argmin(1)
    return clusters


def balanced_kmeans(
    x: Tensor, y: Tensor, count: int, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Semi-supervised k-means that starts with clusters of one size. x [N, D], y [N] -> clusters [N], centres [K, D]"""
    free, n_known = y < 0, int(y.max()) + 1
    if not n_known:
        raise ValueError("SelEx needs labelled images: its k-means starts from their classes")
    unlabelled, clusters = x[free], y.clone()
    centres = known = moved(x.new_zeros(n_known, x.shape[1]), x[~free], y[~free])
    nearest = torch.cdist(unlabelled, known).amin(1)
    while len(centres) < count:  # k-means++
        drawn = unlabelled[torch.multinomial(nearest**2 + 1e-12, 1, generator=generator)]
        centres, nearest = torch.cat([centres, drawn]), nearest.minimum((unlabelled - drawn).norm(dim=1))

    room = math.ceil(len(x) / count) - y[~free].bincount(minlength=count)
    for passes in range(ROUNDS):  # the sizes grow ever more equal, and the known centres are held
        clusters[free] = fill_evenly(torch.cdist(unlabelled, centres), room, passes)
        centres = torch.cat([known, moved(centres, x, clusters)[n_known:]])
    for _ in range(ROUNDS):
        clusters[free] = torch.cdist(unlabelled, centres).argmin(1)
        centres = moved(centres, x, clusters)
    return clusters, centres


def hierarchy(x: Tensor, y: Tensor, counts: list[int]) -> list[tuple[Tensor, Tensor]]:
    """For each level: each image's cluster [N], and the gap from that cluster's centre to the next [N]."""
    finest, centres = balanced_kmeans(x, y, counts[0])
    levels = [(finest, centres)]
    for count in counts[1:]:  # every coarse level groups the finest centres
        groups = KMeans(count, random_state=0).fit(centres.numpy())
        clusters = torch.from_numpy(groups.labels_).long()[finest]
        levels.append((clusters, moved(torch.from_numpy(groups.cluster_centers_), x, clusters)))
    return [(clusters, torch.cdist(c, c).fill_diagonal_(torch.inf).amin(1)[clusters]) for clusters, c in levels]


def contrast(v: Tensor, targets: Tensor, tau: float) -> Tensor:
    """Each of v [n, P] must pick out the others by their distance, in the proportions of its row of targets [n, n]."""
    itself = torch.eye(len(v), dtype=torch.bool, device=v.device)
    log_p = (-torch.cdist(v, v) / tau).masked_fill(itself, -1e4).log_softmax(1)
    return -(shares(targets.masked_fill(itself, 0)) * log_p).sum() / max(len(v), 1)


def shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-12)


class Loss(nn.Module):
    """Contrast with soft targets, and supervised contrast on the labels and on a hierarchy of pseudo-labels."""

    smoothing, tau = 0.75, 0.25  # the authors' for CUB and Pets. On CIFAR and ImageNet-100 they take 0.5 and 0.15

    def __init__(self, n_known: int, n_clusters: int | None) -> None:
        super().__init__()
        if n_clusters is None:
            raise ValueError("SelEx clusters the images in every epoch, so it needs K")
        halved = (max(n_known >> i, 1) + max((n_clusters - n_known) >> i, 1) for i in range(1, n_known.bit_length()))
        self.counts = [n_clusters, *halved]
        # The authors' head ends in 65,536 random outputs, and level i reads the first 1 / 2^(i + 1) of them. Only
        # distances count, so 256 outputs, with the same sum of squared weights, stand in for each stretch of those.
        stretches = torch.tensor([1] + [2**i for i in range(len(self.counts))]) / 2 ** len(self.counts)
        self.wide = nn.Parameter(torch.cat([torch.eye(256) * (65_536 * part / 256 / 3).sqrt() for part in stretches]))
        self.features = None

    def forward(self, batch) -> Tensor:  # noqa: ANN001
        if batch.features is not self.features:  # a new epoch. Level i joins at epoch 10 i
            self.features, counts = batch.features, self.counts[: 1 + batch.epoch // 10]
            levels = hierarchy(F.normalize(batch.features, dim=1).cpu(), batch.labels.cpu(), counts)
            self.levels = [(clusters.to(batch.z.device), gaps.to(batch.z.device)) for clusters, gaps in levels]

        v, y = F.normalize(batch.h @ self.wide.T, dim=1), batch.y[batch.y >= 0]
        supervised = contrast(v[batch.y >= 0], y[:, None] == y, 0.07)
        # As in the authors' code, the gaps are those of unit vectors, and these distances those of raw features.
        # So nearly every pair counts as far, and the smoothing is nearly uniform.
        distances, far = torch.cdist(batch.z.detach(), batch.z.detach()).fill_diagonal_(0), 0
        for i, (clusters, gaps) in enumerate(self.levels):
            pseudo, front = clusters[batch.rows], v[:, : 256 * (len(self.counts) - i)]
            supervised = supervised + contrast(front, pseudo[:, None] == pseudo, 0.07) / 2 ** (i + 1)
            far = far + (distances > gaps[batch.rows]) / 2**i
        twin = torch.eye(len(v), device=v.device).roll(len(v) // 2, 0)
        unsupervised = contrast(v, (1 - self.smoothing) * twin + self.smoothing * shares(far), self.tau)
        return (1 - LAM) * unsupervised + LAM * supervised / 2


class CarsLoss(Loss):
    tau = 0.5  # the authors' for Cars and Aircraft


class BalancedKMeans:
    """The result: the tightest of ten starts."""

    def __init__(self, n_clusters: int, random_state: int = 0) -> None:
        self.n_clusters, self.random_state = n_clusters, random_state

    def fit_predict(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, generator = torch.tensor(X), torch.Generator().manual_seed(self.random_state)
        starts = [balanced_kmeans(x, torch.tensor(y), self.n_clusters, generator) for _ in range(10)]
        inertias = [float((x - centres[clusters]).square().sum()) for clusters, centres in starts]
        return starts[np.argmin(inertias)][0].numpy()


BALANCED = {"clusterer": f"{__file__}:BalancedKMeans", "known_k": True}
SELEX = BALANCED | {
    "extra_loss": f"{__file__}:Loss",
    "irl": False,  # none of MGCE's own losses
    "crl": False,
    "lr": 0.1,
    "weight_decay": 1e-4,
    "recluster_every": 1000,  # the loss finds its own pseudo-labels, so cluster only before and after training
    "on": {name: {"extra_loss": f"{__file__}:CarsLoss"} for name in ("cars", "aircraft")},
}
METHODS = {"Frozen, balanced k-means": BALANCED | {"epochs": 0}, "SelEx": SELEX, "MGCE": {"known_k": True}}
STUDIES = {"selex": Study("SelEx beside MGCE, K given", None, METHODS)}

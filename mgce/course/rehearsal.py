"""What notebook 5's literal Algorithm 2 runs on: a sample of a lesson's images, an untrained network, and batches."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from mgce.backbone.vit import Trunk
from mgce.backbone.weights import load_vit
from mgce.bank.views import Bank
from mgce.config import resolve
from mgce.course.lesson import Lesson
from mgce.data.collection import Collection
from mgce.network import Network
from mgce.train import embed, plan_epoch

# In float32 and for one epoch, so that no rounding can give two implementations different concepts.
_SMALL = {"recipe": "mgce", "epochs": 1, "views": 2, "k": 8, "batch_size": 16, "hidden_dim": 64, "lr": 0.001}
_CONCEPTS = {"alpha": 1.0, "alpha_warmup": 0.0}  # at full weight, so that a fault in their losses shows
_MACHINE = {"device": "cpu", "precision": "float32", "verbose": False}
_IMAGES = 10  # of each class


class Rehearsal:
    """`MGCE(config).fit_dataset(data)` starts from this `network`, and draws these `batches`."""

    def __init__(self, lesson: Lesson) -> None:
        self.data = lesson.few.cut(per_class=_IMAGES)
        self.config = c = resolve(lesson.settings | _SMALL | _CONCEPTS | _MACHINE)
        images, vit = Collection.of(self.data.images, self.data.labels), load_vit(c.backbone, c.image_size)
        self._bank = Bank(images.images, images.keys, Trunk(vit), c)
        self.y, known = images.numbered(self._bank.readable)
        self.network = Network(vit, len(known), c)
        trained = [(name, p) for name, p in self.network.named_parameters() if p.requires_grad]
        groups = [
            {"params": [p], "weight_decay": c.weight_decay * (p.ndim > 1 and "bias" not in name)} for name, p in trained
        ]
        self.optimizer = torch.optim.SGD(groups, momentum=c.momentum)

    def embed(self) -> Tensor:
        """[N, D] the features of the centre crops."""
        return embed(self.network, self._bank, self.config)[0]

    def batches(self, concepts: np.ndarray, epoch: int) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """An instance batch's features [2B, D] and labels [2B]; a concept batch's, and its concepts [E, 2B]."""
        for request, (labels, targets) in plan_epoch(self.y, concepts, self._bank.n_views, epoch, self.config):
            (tokens,) = self._bank.stream([request])
            z_instance, z_concept = self.network.last(tokens).split([len(labels), targets.shape[1]])
            yield z_instance, torch.from_numpy(labels), z_concept, torch.from_numpy(targets).long()

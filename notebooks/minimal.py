"""MGCE from start to end, with no run folder, cache or plug-in. Read it, run it, and copy it to fork the method.

    python notebooks/minimal.py

The loop is in mgce/train.py, the losses are summed in mgce/step.py, and docs/method.md explains the terms.
Only the images come from outside the method. Shapes: N images, V views of each, T tokens, D channels.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch

from mgce import experts
from mgce.backbone.vit import Tokens, Trunk
from mgce.backbone.weights import load_vit
from mgce.config import Config, resolve
from mgce.data.benchmarks import load_dataset
from mgce.data.images import digest, read_views
from mgce.inference import find_categories
from mgce.machine.memory import mixed_precision
from mgce.metrics import clustering_accuracy
from mgce.network import Network
from mgce.sampling import Request
from mgce.step import Step
from mgce.train import embed, train


class Views:
    """Only the last block trains, so the trunk before it sees each crop once, and its tokens stay in memory."""

    def __init__(self, images: list, trunk: Trunk, config: Config) -> None:
        self.n_views = config.views
        views = list(range(config.views))  # view 0 is the centre crop, and the image's digest seeds the others
        crops = [read_views(image, digest(image), views, config.image_size, mirror=config.mirror) for image in images]
        pixels = torch.from_numpy(np.concatenate(crops)).to(config.device)  # a row for each of the N V crops
        with mixed_precision(config.device, config.precision):
            tokens, cls = zip(*(trunk(batch) for batch in pixels.split(8)), strict=True)
        self.tokens, self.cls = torch.cat(tokens).bfloat16(), torch.cat(cls)  # [N V, T, D] and [N V, D]

    def __len__(self) -> int:
        return len(self.cls) // self.n_views

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]:
        """For each request, which names some images and a view of each, the tokens of those crops."""
        for images, views in requests:
            rows = torch.tensor(images * self.n_views + views, device=self.cls.device)
            yield Tokens(self.tokens, rows, self.cls[rows])


def mgce(images: list, y: np.ndarray, config: Config) -> Iterator[np.ndarray]:
    """The categories [N] before training, and after each epoch. y [N] numbers the known classes from 0, or is -1."""
    vit = load_vit(config.backbone, config.image_size)
    views = Views(images, Trunk(vit).to(config.device), config)
    network = Network(vit, int(y.max()) + 1, config).to(config.device)

    # Algorithm 1 chooses k, the number of an image's neighbours, on the frozen features.
    frozen, _projections = embed(network, views, config)
    neighbours = experts.neighbourhoods(frozen, experts.neighbours_to_search(y, config), config).table
    k, _scores = experts.algorithm_1(neighbours, y, config)

    # Algorithm 2: three experts find concepts, the network learns from them, and again.
    find_concepts = partial(experts.find_concepts, y=y, k=k, config=config)
    for epoch in train(Step(network, config), views, y, find_concepts):
        yield find_categories(epoch.clustering, y, config).categories


if __name__ == "__main__":
    data = load_dataset("demo")
    hidden = ~data.labelled
    y = np.full(len(data), -1)
    y[data.labelled] = np.unique(data.y[data.labelled], return_inverse=True)[1]  # the known classes, from 0
    for epoch, categories in enumerate(mgce(data.images, y, resolve({"preset": "demo"}))):
        scores = clustering_accuracy(data.truth[hidden], categories[hidden], data.is_old[hidden])
        print(f"epoch {epoch}: {scores.all:.1%} right; {scores.old:.1%} in known classes, {scores.new:.1%} in new ones")

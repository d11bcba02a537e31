"""A loss of your own: what it is given at every step, and how it joins the training."""

from copy import deepcopy
from inspect import isclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mgce.config import Config
from mgce.network import Network
from mgce.seams.files import accepted, load_code


class Batch(NamedTuple):
    """Two views of B images: rows i and i + B show one image or, with the setting `mates`, two that belong together.

    N counts the readable images, and E the experts.
    """

    z: Tensor  # [2B, D] the backbone's features
    h: Tensor  # [2B, 256] their projections by the instance head, of unit length
    y: Tensor  # [2B] a known class's number, or -1
    rows: Tensor  # [2B] each row's image, from 0 to N - 1
    # Of all images' centre crops at the epoch's start, with no gradient:
    features: Tensor  # [N, D]
    projections: Tensor  # [N, 256]
    concepts: Tensor  # [E, N] -1 is an outlier
    epoch: int  # from 0
    labels: Tensor = torch.empty(0)  # [N] y, of all images


class ExtraLoss:
    """Calls `config.extra_loss`. A class is made first, and is given those of the sizes that it asks for."""

    def __init__(self, network: Network, config: Config) -> None:
        self.network, self.config = network, config
        self.function = load_code(config.extra_loss, "extra_loss")
        if isclass(self.function):
            torch.manual_seed(config.seed)
            sizes = {"n_features": network.width, "n_known": network.n_known, "n_clusters": config.n_categories}
            self.function = self.function(**accepted(self.function, **sizes, n_epochs=config.epochs))
        if not callable(self.function):
            raise ValueError(f"extra_loss must be a function of a batch, or an nn.Module, not {self.function!r}")
        self.module = self.function if isinstance(self.function, nn.Module) else nn.Module()
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            raise ValueError("extra_loss has a lazy layer: let its class take n_features, and size the layer by that")
        self.module.to(config.device)

    @torch.no_grad()
    def begin_epoch(self, z: Tensor, concepts: np.ndarray, epoch: int, y: np.ndarray) -> None:
        # By epoch, so that a loss that draws random numbers draws the same in a resumed run.
        torch.manual_seed(int(np.random.SeedSequence([self.config.seed, epoch]).generate_state(1)[0]))
        projections = torch.cat([self.network.instance_head(piece)[0] for piece in z.float().split(4096)])
        found, labels = (torch.tensor(array, device=z.device) for array in (concepts, y))
        self.whole_set = z.float(), projections, found, epoch, labels

    def __call__(self, z: Tensor, h: Tensor, y: Tensor, images: np.ndarray) -> Tensor:
        value = self.function(Batch(z.float(), h, y, torch.from_numpy(images).to(z.device), *self.whole_set))
        if not isinstance(value, Tensor) or value.numel() != 1:
            got = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(f"extra_loss must return a tensor of one number, not {got}")
        if not value.requires_grad and not (self.config.irl or self.config.crl):
            raise ValueError("extra_loss has no gradient and is the only loss: compute it from batch.z or batch.h")
        return value.reshape(()).float()

    @torch.no_grad()
    def predict(self, weights: dict[str, Tensor], z: np.ndarray) -> np.ndarray:
        """The clusters [N] that the module, with a run's weights, gives to the backbone's features z [N, D]."""
        module: Any = deepcopy(self.module).eval()  # the user's own object stays as it is
        module.load_state_dict(weights)
        answer = module.predict(torch.tensor(z, dtype=torch.float32, device=self.config.device))
        clusters = np.asarray(answer.cpu() if isinstance(answer, Tensor) else answer)
        if clusters.shape != (len(z),) or clusters.dtype.kind not in "iu" or (clusters < -1).any():
            raise ValueError(
                f"extra_loss.predict must return a cluster's number, or -1, for each of {len(z):,} images, "
                f"not {clusters.dtype} of the shape {clusters.shape}"
            )
        return clusters.astype(np.int64)


def check_predicts(config: Config) -> None:
    """The readout `own` needs a module, since only a module's weights are stored with the run."""
    loss = load_code(config.extra_loss, "extra_loss")
    if not (issubclass(loss if isclass(loss) else type(loss), nn.Module) and hasattr(loss, "predict")):
        raise ValueError("the readout own needs an extra_loss that is an nn.Module with a method predict(z)")

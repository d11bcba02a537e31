"""One step of SGD: the inner loop of Algorithm 2."""

from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from timm.utils import adaptive_clip_grad
from torch import Tensor, nn

from mgce import losses
from mgce.backbone.replay import Replay
from mgce.backbone.vit import LastBlock, Tokens
from mgce.config import Config
from mgce.experts import update_memory
from mgce.machine.memory import loss_scaler, mixed_precision
from mgce.network import Network

LOSSES = ("loss", "instance_loss", "concept_loss", "collaborative_loss")


class Extra(Protocol):
    """One more loss, from outside the method. The parameters of its `module` train with the network's."""

    module: nn.Module

    def begin_epoch(self, z: Tensor, concepts: np.ndarray, epoch: int, y: np.ndarray) -> None: ...

    def __call__(self, z: Tensor, h: Tensor, y: Tensor, images: np.ndarray) -> Tensor: ...


class Step:
    """Holds what a step changes: the network, SGD's momentum and the experts' memory.

    Whatever changes between epochs lives in a tensor that is overwritten in place, so a CUDA graph sees it.
    """

    def __init__(self, network: Network, config: Config, extra: Extra | None = None) -> None:
        self.network, self.config, self.extra = network, config, extra
        self.lr, self.alpha, self.tau_t = (torch.zeros((), device=config.device) for _ in range(3))
        self.mu, self.live = torch.empty(0), torch.empty(0)
        self.loss_names = (*LOSSES, "extra_loss") if self.extra else LOSSES
        self.replay: Replay | None = None  # the step as a CUDA graph

        own = self.extra.module.named_parameters("extra_loss") if self.extra else ()
        trained = {name: p for name, p in (*network.named_parameters(), *own) if p.requires_grad}
        decays = {name: p.ndim > 1 and "bias" not in name for name, p in trained.items()}
        groups: list[dict] = [
            {"params": [p for name, p in trained.items() if decays[name]], "weight_decay": config.weight_decay},
            {"params": [p for name, p in trained.items() if not decays[name]]},
        ]
        self.optimizer = torch.optim.SGD(groups, lr=self.lr, momentum=config.momentum, fused=True)
        self.scaler = loss_scaler(config.device, config.precision)  # it acts in float16 alone
        self.momentum = {name: torch.zeros_like(p) for name, p in trained.items()}
        for name, p in trained.items():
            self.optimizer.state[p]["momentum_buffer"] = self.momentum[name]

    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint saves, and overwrites to resume."""
        own = self.extra.module.state_dict(prefix="extra_loss.") if self.extra else {}
        return self.network.state_dict() | own | {f"momentum.{name}": m for name, m in self.momentum.items()}

    def begin_epoch(self, mu: Tensor, live: Tensor, lr: float, alpha: float, tau_t: float) -> None:
        self.lr.fill_(lr)
        self.alpha.fill_(alpha)
        self.tau_t.fill_(tau_t)
        if self.replay and mu.shape[1] < self.mu.shape[1]:  # padding costs less than a new graph
            spare = self.mu.shape[1] - mu.shape[1]
            mu = F.pad(mu, (0, 0, 0, spare))
            live = F.pad(live, (0, spare))
        if mu.shape != self.mu.shape:
            self.mu, self.live = torch.empty_like(mu), torch.empty_like(live)
            if mu.is_cuda and self.config.cuda_graph and not self.extra:  # no graph can replay arbitrary Python
                self.replay = Replay()
        self.mu.copy_(mu)
        self.live.copy_(live)

    def __call__(self, tokens: Tokens, y: Tensor, concepts: Tensor, images: np.ndarray | None = None) -> Tensor:
        """The instance batch, with classes y [2B], then the concept batch, with concepts [E, B'] -> loss_names"""
        if self.replay:
            return self.replay(self.compute, *tokens, y, concepts)
        return self.compute(*tokens, y, concepts, images)

    @torch.enable_grad()
    def compute(
        self, store: Tensor, rows: Tensor, cls: Tensor, y: Tensor, concepts: Tensor, images: np.ndarray | None = None
    ) -> Tensor:
        network, c = self.network, self.config
        with mixed_precision(c.device, c.precision):  # the losses below stay in float32
            z = network.last(Tokens(store, rows, cls))
            z_instance, z_concept = z.split([len(y), concepts.shape[1]])
            if c.has_instance_batch:
                h = network.instance_head(z_instance)[0]
                h_wide = network.widen(h)  # h itself, except in the baselines
            if c.crl:
                v = network.expert_heads(z_concept)

        instance = concept = collaborative = z.new_zeros(())
        if c.irl:
            classification = self._classification(z_instance, y) if c.classifier else z.new_zeros(())
            instance = losses.instance_loss(losses.contrastive_loss(h_wide, y, c.lam, c.tau_u, c.tau_l), classification)
        if c.crl:
            concept = losses.multi_expert_loss(losses.concept_loss(v, self.mu, self.live, concepts, c.tau_c))
            if c.cl and len(v) > 1:
                collaborative = losses.collaborative_loss(v, self.mu, self.live, concepts, c.tau_c, c.alignment)
        loss = losses.total_loss(instance, concept, collaborative, self.alpha)
        parts = [instance, concept, collaborative]
        if self.extra:
            assert images is not None
            parts.append(self.extra(z_instance, h, y, images[: len(y)]))
            loss = loss + parts[-1]

        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        if c.max_gradient and isinstance(network.last, LastBlock):  # an adapter starts at 0, and has a scale of its own
            self.scaler.unscale_(self.optimizer)
            adaptive_clip_grad(network.last.parameters(), c.max_gradient)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if c.crl:
            self.mu.copy_(update_memory(self.mu, v.detach(), concepts, c.eta))
        return torch.stack([loss, *parts]).detach()

    def _classification(self, z: Tensor, y: Tensor) -> Tensor:
        cosines, c = self.network.classify(z), self.config
        supervised = losses.supervised_classification(cosines, y, c.tau_s)
        distilled = losses.self_distillation(cosines, c.tau_s, self.tau_t, c.epsilon) if c.n_categories else None
        return losses.classification_loss(supervised, distilled, c.lam)

"""A finished run on this machine: its network, put together again, and what that makes of new images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from mgce.backbone.vit import Tokens, Trunk, trainable_end, why_not_plain
from mgce.backbone.weights import GELU, is_local, load_vit, rebuild, weights_fingerprint
from mgce.bank.views import Bank, FreshCrops
from mgce.cluster.neighbours import unit
from mgce.config import Config
from mgce.data.collection import Collection
from mgce.machine.memory import tidy_memory
from mgce.machine.progress import bar
from mgce.network import Network
from mgce.runs.assignments import assignment_table, spread
from mgce.runs.clusterers import placer_class
from mgce.runs.folder import Run
from mgce.runs.migrate import with_gelu
from mgce.runs.rounds import Round
from mgce.runs.scores import held_out_scores
from mgce.sampling import Views
from mgce.seams.clusterer import Stored
from mgce.seams.loss import ExtraLoss, check_predicts
from mgce.step import Step

BLOCK = 512  # images that are placed at once


class Fitted:
    def __init__(self, run: Run, config: Config, vit: VisionTransformer | None = None) -> None:
        self.run, self.config = run, config
        self.round: Round | None = None  # its folder and its review, once it has a folder
        if vit is not None:
            self.vit = vit

    @cached_property
    def vit(self) -> VisionTransformer:
        """The backbone as it was before training."""
        manifest, backbone, size = self.run.manifest, self.config.backbone, self.config.image_size
        if manifest["input"] == "vectors":
            raise ValueError("this run was made from vectors, so it places vectors (an .npy file) and not images")
        if GELU in manifest["backbone"]:  # also if load() was told where the weights are now
            backbone = with_gelu(backbone)
        if (inside := self._stored("vit.")) and backbone == manifest["backbone"]:
            return rebuild(backbone, inside, size)
        vit = load_vit(backbone, size)
        if weights_fingerprint(vit) != manifest["fingerprints"]["weights"]:
            raise ValueError(f"backbone {backbone!r} does not hold the weights that this run started from")
        return vit

    @cached_property
    def network(self) -> Network:
        """The trained last blocks and heads."""
        trained = self._stored("network.")
        n_known = len(trained.get("classifier", self.run.names["known"]))  # a round may have trained on more
        network = Network(self.vit, n_known, self.config)
        if trained:
            network.load_state_dict(trained)
        return network.to(self.config.device)

    def _untrained(self) -> nn.Module:
        return trainable_end(self.vit, self.config.blocks).to(self.config.device)

    def reviewed(self) -> Run:
        return self.round.reviewed() if self.round else self.run

    def _stored(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): t for name, t in self.run.tensors.items() if name.startswith(prefix)}

    def views(self, data: Collection, banked: bool = False) -> Bank | FreshCrops:
        """A benchmark's test images go through the bank, which a study's runs share."""
        kind = Bank if banked else FreshCrops
        return kind(data.images, data.keys, Trunk(self.vit, self.config.blocks), replace(self.config, epochs=0))

    @tidy_memory()
    @torch.no_grad()
    def transform(self, data: Collection, banked: bool = False) -> np.ndarray:
        views = self.views(data, banked)
        features = _stacked([self.network.last(one) for one in one_by_one(views)], self.network.width)
        return spread(features, views.readable, np.nan)

    @tidy_memory()
    @torch.no_grad()
    def attention(self, data: Collection, frozen: bool) -> np.ndarray:
        if why := why_not_plain(self.vit):
            raise ValueError(f"backbone {self.config.backbone!r} has no attention to show: {why}")
        last: Any = self._untrained() if frozen else self.network.last
        shape = (last.block.attn.num_heads, *self.vit.patch_embed.grid_size)
        views, first_patch = self.views(data), self.vit.num_prefix_tokens
        weights = _stacked([last.attention(one)[..., first_patch:] for one in one_by_one(views)], 0)
        return spread(weights.reshape(len(views), *shape), views.readable, np.nan)

    @tidy_memory()
    def predict(self, data: Collection) -> pd.DataFrame:
        return self._place(self.views(data), data.paths)

    def own_clusters(self, z: np.ndarray) -> np.ndarray:
        """The readout `own`: features z [N, D] -> the clusters [N] that the trained `extra_loss` predicts."""
        check_predicts(self.config)
        return ExtraLoss(self.network, self.config).predict(self._stored("extra_loss."), z)

    def score_held_out(self, test: Collection) -> None:
        """Add a benchmark's test images to the run."""
        self.run.held_out = self._place(self.views(test, banked=True), test.paths).assign(label=test.labels)
        self.run.metrics |= held_out_scores(self.run.held_out, self.run.names["known"])

    @torch.no_grad()
    def _place(self, views: Bank | FreshCrops, paths: list[str]) -> pd.DataFrame:
        network = self.network
        untrained = self._untrained()
        trained, frozen = [], []
        for one in one_by_one(views):
            z = network.last(one)
            trained.append(network.project(z)[0] if self.config.graph_on == "projection" else z)
            frozen.append(untrained(one))
        x, before = (unit(_stacked(rows, network.width)) for rows in (trained, frozen))
        return place_all(self.reviewed(), x, before, paths, views.readable, self.config)


def weights_to_store(step: Step, vit: VisionTransformer, manifest: dict[str, Any]) -> dict[str, Tensor]:
    """What `Fitted` needs, and cannot make again from the backbone's name."""
    weights: dict[str, Tensor] = {}
    if manifest["epochs"] or manifest["graph_on"] == "projection":
        weights |= step.network.state_dict(prefix="network.")
    if step.extra:
        weights |= step.extra.module.state_dict(prefix="extra_loss.")
    if is_local(manifest["backbone"]) and not (manifest["preset"] or "benchmark" in manifest):  # a study has many runs
        weights |= vit.state_dict(prefix="vit.")
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in weights.items()}


def one_by_one(views: Views) -> Iterator[Tokens]:
    """Each image's centre crop alone, so that no batch can sway an answer."""
    if not len(views):
        return
    pieces = (np.arange(start, min(start + 64, len(views))) for start in range(0, len(views), 64))
    for tokens in views.stream((piece, np.zeros_like(piece)) for piece in pieces):
        for row, cls in zip(tokens.rows.split(1), tokens.cls.split(1), strict=True):
            yield Tokens(tokens.store, row, cls)


def _stacked(rows: list[Tensor], width: int) -> np.ndarray:
    """Rows [1, D] -> [N, D], also if there is none."""
    return torch.cat(rows).cpu().numpy() if rows else np.empty((0, width), np.float32)


def place_all(
    run: Run, x: np.ndarray, frozen: np.ndarray, paths: list[str], readable: np.ndarray, config: Config
) -> pd.DataFrame:
    """From the readable images' unit vectors [N, D], as they are clustered and as they were before training.

    The columns are those of the run's assignments.
    """
    weights = ("network.", "vit.", "extra_loss.")
    arrays = {name: tensor.numpy() for name, tensor in run.tensors.items() if not name.startswith(weights)}
    labelled = (run.assignments.status == "labelled").to_numpy()[run.readable]
    stored = Stored(arrays, run.metrics["expert_k"][0], labelled, run.trace["features"][0][run.readable])
    place = placer_class(config)(stored, config)

    # A product of another shape rounds otherwise. So every block is filled up, and no batch can sway an answer.
    blocks = [slice(start, start + BLOCK) for start in range(0, max(len(x), 1), BLOCK)]
    progress = bar("predicting", len(blocks), config.verbose, iterable=blocks, unit="block", leave=False)
    placed = [place(_filled(x[rows]), _filled(frozen[rows]))._asdict() for rows in progress]

    columns: dict[str, Any] = {
        name: np.concatenate([block[name] for block in placed])[: len(x)]
        for name, column in placed[0].items()
        if column is not None
    }
    known, labelled = run.names["known"], np.zeros(len(x), bool)
    names = known + run.names["new"]
    return assignment_table(paths, readable, labelled=labelled, names=names, n_known=len(known), **columns)


def _filled(block: np.ndarray) -> np.ndarray:
    """With arbitrary unit vectors below, up to BLOCK rows."""
    return np.pad(block, [(0, BLOCK - len(block)), (0, 0)], constant_values=block.shape[1] ** -0.5)

"""A whole run, from the request to the folder. Read `fit` from top to bottom.

`train` sees the labels alone. The true classes, where there are any, go to `scorer` and into the stored result.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from mgce.backbone.vit import Trunk
from mgce.backbone.weights import load_vit
from mgce.bank.views import Bank, FreshCrops
from mgce.config import Config, Settings
from mgce.experts import Clustering
from mgce.machine.memory import tidy_memory
from mgce.machine.progress import bar, say
from mgce.network import Network
from mgce.runs.checkpoint import Record
from mgce.runs.clusterers import make_clusterer
from mgce.runs.finish import finish
from mgce.runs.fitted import Fitted, weights_to_store
from mgce.runs.folder import Run, claim, is_finished, make_manifest, resolve_in
from mgce.runs.inputs import Inputs, in_order
from mgce.runs.rounds import Previous
from mgce.runs.scores import scorer
from mgce.seams.files import load_code
from mgce.seams.loss import ExtraLoss
from mgce.step import Step
from mgce.train import Epoch, embed, steps_per_epoch, train


@tidy_memory()
def fit(
    request: Settings,
    inputs: Inputs,
    out: Path | None = None,
    previous: Run | None = None,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    on_frozen: Callable[[Run], object] | None = None,
) -> Fitted:
    """Train on images, and sort them. The arguments are those of `MGCE.fit`.

    A run on vectors has no network, and so no `step`: they are its frozen features, and epoch 0 is its last.
    """
    config = resolve_in(out, request, len(inputs))
    inputs.check(config)
    vit = load_vit(config.backbone, config.image_size) if inputs.vectors is None else None
    manifest = make_manifest(config, request, inputs, vit)
    with claim(out, manifest):
        if out and is_finished(out):
            say(f"{out} holds this run, finished: loading it.", config.verbose)
            return Fitted(Run.read(out), config, vit)
        load_code(config.extra_loss, "extra_loss")  # a wrong name is refused before the long work

        # The bank: the frozen trunk's tokens for a few views of each image, cached on disk.
        inputs = in_order(inputs, config)
        views = None if vit is None else _views(inputs, vit, config)
        readable = np.ones(len(inputs), bool) if views is None else views.readable
        y, known = inputs.numbered(readable, config)
        score = None if inputs.truth is None else scorer(np.array(inputs.truth)[readable], y, known)
        before = Previous(previous, np.array(inputs.data.paths, object)[readable], y, known, config)

        # Choose k on the frozen features, or take up the checkpoint of an interrupted run.
        step = None if vit is None else make_step(Network(vit, len(known), config).to(config.device), config)
        frozen = embed(step.network, views, config)[0] if step and views else torch.as_tensor(inputs.vectors)
        clusterer = make_clusterer(frozen, y, config)
        record = Record(manifest, out if step else None, inputs, before.n_images_for_k)
        if not (step and record.resume(step)):
            record.k, record.k_scores = before.k or clusterer.k(frozen)

        def find_concepts(z: Tensor, v: Tensor) -> Clustering:
            return clusterer.concepts(z, v, record.k)

        # Algorithm 2. Epoch 0 is the frozen backbone.
        steps, start = steps_per_epoch(len(y), config), record.epochs_done
        shown = config.verbose and config.epochs > 0
        with bar("training", config.epochs * steps, shown, initial=start * steps, unit="step", smoothing=0) as progress:
            if step and views:
                epochs = train(step, views, y, find_concepts, clusterer.partners, start, progress.update)
            else:
                epochs = iter([Epoch(0, frozen, find_concepts(frozen, frozen[None]), {})])
            for epoch in epochs:
                if record.has(epoch):
                    continue
                partition = before.keep(clusterer.categories(epoch.clustering)) if epoch.clustering else None
                row = record.add(epoch, partition, score)
                progress.set_postfix(record.headline(), refresh=False)
                if step and epoch.number > 0:
                    record.save(step)
                    if on_epoch:
                        on_epoch(row)
                if on_frozen and epoch.number == 0 < config.epochs:
                    on_frozen(finish(inputs, readable, record, clusterer))

        # The categories of the last epoch, with what it takes to place new images.
        run = finish(inputs, readable, record, clusterer)
        if step:
            run.tensors |= weights_to_store(step, vit, manifest)
        del views, step  # they hold the bank, and the held-out images need room for theirs
        fitted = Fitted(run, config, vit)
        if inputs.held_out:
            fitted.score_held_out(inputs.held_out)
        if out:
            run.write(out)
        return fitted


def make_step(network: Network, config: Config) -> Step:
    return Step(network, config, None if config.extra_loss is None else ExtraLoss(network, config))


def _views(inputs: Inputs, vit: VisionTransformer, config: Config) -> Bank | FreshCrops:
    data = inputs.data
    views = (Bank if config.views else FreshCrops)(data.images, data.keys, Trunk(vit, config.blocks), config)
    if not views.readable.all():
        first = data.paths[views.readable.argmin()]
        warnings.warn(f"{(~views.readable).sum():,} unreadable images are left out, first {first}", stacklevel=1)
    return views

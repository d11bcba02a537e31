"""Where the model looks: the CLS token's attention, drawn on the images."""

from collections.abc import Iterable

import numpy as np

from mgce.data.images import ImageLike, read_views
from mgce.evaluation.inputs import Model
from mgce.runs.caption import describe_setting
from mgce.viz.style import Plot, canvas, caption, styled

MOST_IMAGES, FEWEST_COLUMNS = 16, 6


@styled
def plot_attention(model: Model, images: Iterable[ImageLike], head: int | None = None) -> Plot:
    """Each image as the model sees it, and under it one head's weights, or their mean, before and after training."""
    images, settings = list(images), model.run_.manifest
    if len(images) > MOST_IMAGES:
        raise ValueError(f"at most {MOST_IMAGES} images fit side by side, not {len(images):,}")
    weights = np.stack([model.attention(images, frozen=True), model.attention(images)], 1)  # [N, 2, H, rows, columns]
    if head is not None and not 0 <= head < weights.shape[2]:
        raise ValueError(f"head must be from 0 to {weights.shape[2] - 1}, not {head}")
    maps = weights.mean(2) if head is None else weights[:, :, head]

    figure, axes = canvas(0.9 + 29 / max(len(images), FEWEST_COLUMNS), 3, len(images), squeeze=False)
    for column, image, before_and_after in zip(axes.T, images, maps, strict=True):
        (pixels,) = read_views(image, b"", [0], settings["image_size"], settings["crop"] == "whole")
        column[0].imshow(pixels, extent=(0, 1, 0, 1))
        for ax, grid in zip(column[1:], before_and_after, strict=True):
            ax.imshow(pixels.mean(2), cmap="gray", extent=(0, 1, 0, 1))
            ax.imshow(grid, cmap="inferno", vmin=0, vmax=before_and_after.max(), alpha=0.7, extent=(0, 1, 0, 1))
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
    for ax, name in zip(axes[:, 0], ("image", "frozen", "trained"), strict=True):
        ax.set_ylabel(name)
    heads = f"mean of {weights.shape[2]} heads" if head is None else f"head {head}"
    figure.suptitle(f"Where the CLS token looks ({heads}). Brighter is more, on one scale for each image")
    return caption(figure, describe_setting(model.run_))

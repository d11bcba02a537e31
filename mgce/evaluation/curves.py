"""How training goes: the loss, the accuracy and the number of categories, epoch by epoch."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from IPython.display import display, update_display

from mgce.runs.folder import Run
from mgce.viz.style import Plot, canvas, styled

PANELS = {"loss": "Loss", "all": "All accuracy", "old": "Old", "new": "New", "n_categories": "Categories"}
COLOURS = ("#332288", "#CC6677", "#117733", "#88CCEE", "#882255", "#AAAA00", "#44BB99", "#DDCC77")  # Paul Tol's


def from_frozen(run: Run) -> pd.DataFrame:
    """A run's history, with the frozen features as epoch 0."""
    frozen = {name.removeprefix("frozen_"): x for name, x in run.metrics.items() if name.startswith("frozen_")}
    return pd.DataFrame([{"epoch": 0, **frozen}, *run.history.to_dict("records")])


@styled
def plot_curves(histories: Mapping[str, pd.DataFrame]) -> Plot:
    """A line for each named history. A run that was not told the true classes has no accuracy to show."""
    panels = [column for column in PANELS if any(column in history for history in histories.values())]
    figure, axes = canvas(3, 1, len(panels), squeeze=False, sharex=True)
    for column, ax in zip(panels, axes[0], strict=True):
        for (name, history), colour in zip(histories.items(), cycle(COLOURS)):
            points = history.reindex(columns=["epoch", column]).dropna()
            ax.plot(points.epoch, points[column], ".-", color=colour, label=name, markersize=4)
        ax.set(title=PANELS[column], xlabel="epoch")
        ax.locator_params(axis="both" if column == "n_categories" else "x", integer=True, min_n_ticks=1)
        if column in ("all", "old", "new"):
            ax.set_ylim(0, 1)
    if len(histories) > 1:
        figure.legend(ax.lines, list(histories), loc="outside right center")
    return figure


class LiveCurves:
    """In a notebook, `fit(..., on_epoch=LiveCurves())` draws the curves, and draws them again after every epoch."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []

    def __call__(self, row: dict[str, Any]) -> None:
        show = update_display if self.rows else display
        self.rows.append(row)
        show(plot_curves({"": pd.DataFrame(self.rows)}), display_id=f"curves-{id(self)}")

"""The one widget of the course: controls over a function that returns a figure."""

from collections.abc import Callable
from html import escape
from typing import Any

import ipywidgets
from IPython.display import display

from mgce.viz.style import Plot

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Explorer(ipywidgets.VBox):
    """Redraws `draw(**values)` whenever a control changes.

    An error takes the picture's place, so that no stale picture answers to the new values. Unlike
    `ipywidgets.interact`, it also raises the error: a broken widget fails a batch run.
    """

    def __init__(self, draw: Callable[..., Plot], **controls: ipywidgets.ValueWidget) -> None:
        self.draw, self.controls = draw, controls
        self.picture = ipywidgets.Image(format="png", layout={"max_width": "1000px", "width": "100%"})
        self.problem = ipywidgets.HTML()
        self.redraw()
        for control in controls.values():
            control.observe(self.redraw, "value")
        row = ipywidgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"})
        super().__init__([row, self.problem, self.picture])

    def redraw(self, _change: object = None) -> None:
        try:
            self.picture.value = self.draw(**{name: control.value for name, control in self.controls.items()}).png()
            self.problem.value, self.picture.layout.display = "", None
        except Exception as error:
            self.picture.value, self.picture.layout.display = b"", "none"
            self.problem.value = escape(f"{type(error).__name__}: {error}")  # JupyterLab itself would only log it
            raise

    def _ipython_display_(self) -> None:
        """The live widget, and its first picture for a reader who has no kernel."""
        names = ", ".join(dict.fromkeys(control.description for control in self.controls.values()))
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        still = {"image/png": bytes(self.picture.value), "text/plain": f"Run the notebook to move: {names}."}
        display({WIDGET_VIEW: view, **still}, raw=True)


def slider(description: str, options: Any, value: Any) -> ipywidgets.SelectionSlider:
    """Starts at the option nearest to `value`, and redraws when it is let go."""
    options = list(options)
    value = min(options, key=lambda option: abs(option - value))
    return ipywidgets.SelectionSlider(
        description=description,
        options=[(f"{option:g}", option) for option in options],
        value=value,
        continuous_update=False,
        style={"description_width": "initial"},
    )


def menu(description: str, options: Any, value: Any = None) -> ipywidgets.Dropdown:
    """`options` are values, or (text, value) pairs."""
    start = {} if value is None else {"value": value}
    return ipywidgets.Dropdown(
        description=description, options=list(options), style={"description_width": "initial"}, **start
    )

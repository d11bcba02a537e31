"""The one look of every figure. The colours with a meaning are Paul Tol's, which suit colour-blind readers."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.text import Text
from matplotlib.transforms import offset_copy

OLD, NEW, LABELLED = "#0077BB", "#EE7733", "#003355"
INK, GREY, FAINT = "#222222", "#777777", "#CCCCCC"
EXPERTS = {"base": "#009988", "fine": "#AA3377", "coarse": "#997700"}
MARKERS = {"base": "o", "fine": "^", "coarse": "s"}
# Clusters have no fixed meaning, so they take other colours than those above, and none is grey. The first nine are
# Tol's. Each later one is the farthest, in CIELAB, from all before it.
CLUSTERS = [
    "#332288", "#88CCEE", "#117733", "#DDCC77", "#CC6677", "#882255", "#44BB99", "#AAAA00", "#FFAABB", "#DD77FF",
    "#44EE66", "#663300", "#FF0099", "#EE0044", "#3377FF", "#BBAAFF", "#AA00AA", "#887733", "#334411", "#990000",
    "#FFAA00", "#44AA00", "#8855AA", "#0099AA", "#99DD88", "#FF77CC", "#443366", "#CC9977", "#AADD22", "#116655",
    "#00BB66", "#668811", "#99AA77", "#AA5533", "#BB8811", "#6644CC", "#CC2266", "#44AAFF", "#FF8877", "#CC88BB",
]  # fmt: skip
SHADES = "Greys"
WIDTH = 10  # inches
PRINT_DPI = 200
FORMATS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")
# DejaVu Sans has no Chinese, Japanese or Korean. The first of these that is installed fills in.
_CJK_FONTS = (
    "Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "Microsoft YaHei", "PingFang SC",
    "Hiragino Sans GB", "Arial Unicode MS", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback",
)  # fmt: skip
_INSTALLED = set(get_font_names())

STYLE: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("notebook", font_scale=0.85),
    "font.family": ["DejaVu Sans", *[name for name in _CJK_FONTS if name in _INSTALLED][:1]],
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "figure.titlesize": 12,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a class's name is a $
}

# A decorator: draw in our style, whatever the user's own settings are, and leave those alone.
styled = matplotlib.style.context(["default", STYLE])


class Plot(Figure):
    """A figure that shows itself in a notebook, with no pyplot state behind it."""

    # matplotlib makes ticks and their text only when it draws, so its own ways of drawing need the style too.
    draw, savefig, get_tightbbox = styled(Figure.draw), styled(Figure.savefig), styled(Figure.get_tightbbox)

    def png(self, dpi: int = 100) -> bytes:
        """At the default, an inch is 100 pixels of a screen."""
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def save(self, stem: Path | str, bare: bool = False) -> None:
        """As STEM.png at 200 dpi and STEM.pdf, or as the one file that a name such as x.png asks for.

        `bare` leaves only the plot, its legend and its panels' names, since a paper has its own caption.
        """
        stem = Path(stem).expanduser()
        files = [stem] if stem.suffix.lower() in FORMATS else [Path(f"{stem}.png"), Path(f"{stem}.pdf")]
        left_out = [text for text in self._titles_and_notes() if bare and text.get_visible()]
        try:
            for text in left_out:
                text.set(visible=False, in_layout=False)
            for file in files:
                undated = {"CreationDate": None} if file.suffix == ".pdf" else None  # so one figure is one file
                self.savefig(file, dpi=PRINT_DPI, metadata=undated)
        finally:
            for text in left_out:
                text.set(visible=True, in_layout=True)

    def _titles_and_notes(self) -> list[Text]:
        texts = [text for part in (self, *self.subfigs) for text in part.texts]
        if len(self.axes) == 1 and not self.get_suptitle():  # the title of a lone panel is the figure's
            (ax,) = self.axes
            texts += [child for child in ax.get_children() if isinstance(child, Text) and child not in ax.texts]
        names = {self.get_supylabel(), *(part.get_suptitle() for part in self.subfigs)}
        return [text for text in texts if text.get_text() not in names]

    def _repr_png_(self) -> bytes:
        return self.png()


@styled
def canvas(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Plot, Any]:
    figure = Plot(figsize=(WIDTH, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure, figure.subplots(rows, columns, **options)


@styled
def caption(figure: Plot, text: str) -> Plot:
    """The line under a figure that says what it was measured on."""
    lines = [textwrap.fill(line, int(17.5 * figure.get_figwidth())) for line in text.splitlines()]
    figure.supxlabel("\n".join(lines), x=0.995, ha="right", fontsize=7.5, color=GREY)
    return figure


def legend_below(ax: Axes, **options: Any) -> None:
    """Under the axis's label, where no data can lie."""
    anchor = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-34 if ax.get_xlabel() else 0, units="points")
    spacing = {"columnspacing": 0.8, "handlelength": 1.4, "handletextpad": 0.4, "fontsize": 8.5}
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=anchor, ncols=4, **spacing, **options)


def cluster_colours(clusters: Sequence[int] | np.ndarray) -> list[str]:
    return [CLUSTERS[c % len(CLUSTERS)] if c >= 0 else FAINT for c in clusters]


def short(name: str, length: int = 22) -> str:
    """One name: without CUB's number and underscores, and not too long. For several, take `short_names`."""
    name = re.sub(r"^\d+\.(?=[^\W\d])", "", name).replace("_", " ")
    return name if len(name) <= length else name[: length - 1] + "…"


def short_names(names: Iterable[str], length: int = 22) -> dict[str, str]:
    """Each name's label, no two alike. Names that `short` would confuse keep their ends too, or else stay whole."""
    labels = {name: short(name, length) for name in names}
    for name in _confused(labels):
        whole = short(name, len(name))
        labels[name] = whole if len(whole) <= 1.5 * length else f"{whole[: length // 2]}…{whole[-length:]}"
    while confused := _confused(labels):
        labels |= {name: name for name in confused}
    return labels


def _confused(labels: dict[str, str]) -> list[str]:
    uses = Counter(labels.values())
    return [name for name, label in labels.items() if uses[label] > 1]

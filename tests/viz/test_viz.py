"""The style, and the widget."""

import warnings
from io import BytesIO

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgba_array
from matplotlib.font_manager import get_font_names
from PIL import Image
from scipy.spatial.distance import pdist

from mgce.viz.style import FAINT, canvas, caption, cluster_colours, short_names, styled
from mgce.viz.widgets import Explorer, menu


@styled
def line(name="epoch"):
    figure, ax = canvas(1.5)
    ax.plot([0, 1])
    ax.set(xlabel=name, title="a panel")
    return figure


def pixels(png):
    return np.asarray(Image.open(BytesIO(png)).convert("L"), float)


def test_a_saved_figure_is_fit_for_print(tmp_path):
    line().save(tmp_path / "R=0.6")
    picture = Image.open(tmp_path / "R=0.6.png")
    assert (picture.size, round(picture.info["dpi"][0])) == ((2000, 300), 200)
    pdf = (tmp_path / "R=0.6.pdf").read_bytes()
    assert b"/FontFile2" in pdf  # an embedded TrueType font
    assert b"/Type3" not in pdf


def test_a_bare_figure_is_one_that_never_had_a_title_or_a_footer(tmp_path):
    figure = caption(line(), "a footer")
    figure.suptitle("A title")
    figure.save(tmp_path / "bare", bare=True)
    figure.save(tmp_path / "whole")
    bare, whole = (pixels((tmp_path / f"{name}.png").read_bytes()) for name in ("bare", "whole"))
    never = pixels(line().png(200))
    assert np.abs(bare - never).mean() < 0.1 < np.abs(whole - never).mean()


def test_a_bare_figure_keeps_its_panels_names_and_loses_every_note(tmp_path):
    def written(figure):
        figure.save(tmp_path / "bare.svg", bare=True)
        return {word for word in ("panel", "note", "epoch") if f"{word} -->" in (tmp_path / "bare.svg").read_text()}

    assert written(line()) == {"epoch"}  # a lone panel's title is the figure's
    figure, ax = canvas(2)
    ax.set_title("a panel")
    figure.subfigures(1, 2)[1].supxlabel("a note")
    figure.suptitle("a note")
    assert written(figure) == {"panel"}


def test_a_name_with_a_suffix_is_the_file(tmp_path):
    names = {"x.png": b"\x89PNG", "y.PDF": b"%PDF", "z.jpg": b"\xff\xd8"}
    for name, start in names.items():
        line().save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert {file.name for file in tmp_path.iterdir()} == names.keys()


def test_a_users_settings_change_nothing_however_the_figure_is_drawn():
    def pictures():
        figure = line()
        figure.canvas.draw()
        drawn = bytes(figure.canvas.buffer_rgba())
        line().savefig(saved := BytesIO())
        return line().png(), drawn, saved.getvalue(), canvas(1)[0].png()

    theirs = {"axes.formatter.use_mathtext": True, "text.usetex": True, "savefig.bbox": "tight", "figure.dpi": 50}
    theirs |= {"lines.linestyle": ":", "xtick.minor.visible": True, "font.weight": "bold", "savefig.transparent": True}
    usual = pictures()
    with matplotlib.rc_context(theirs):
        assert pictures() == usual
        assert matplotlib.rcParams["text.usetex"]


@given(st.lists(st.text("1.a_ …", max_size=12)))
def test_different_names_get_different_labels(names):
    assert len(set(short_names(names, 4).values())) == len(set(names))


def test_labels_are_as_short_as_tells_them_apart():
    cabs = [f"Chevrolet Silverado 1500 {cab} Cab 2012" for cab in ("Extended", "Regular")]
    labels = short_names(["014.Indigo_Bunting", "0.5 mm", "1.x", "2.x", "A" * 30, *cabs])
    assert list(labels.values())[:5] == ["Indigo Bunting", "0.5 mm", "1.x", "2.x", "A" * 21 + "…"]
    assert labels[cabs[0]] == "Chevrolet S…1500 Extended Cab 2012"


def test_forty_clusters_differ_in_colour_and_none_is_grey():
    *clusters, outlier = cluster_colours([*range(40), -1])
    rgb = to_rgba_array(clusters)[:, :3]
    assert outlier == FAINT
    assert pdist(rgb).min() > 0.1
    assert np.ptp(rgb, axis=1).min() >= 0.19


@pytest.mark.skipif(not any("CJK" in name for name in get_font_names()), reason="no font with Chinese is installed")
def test_a_chinese_name_is_drawn(tmp_path):
    with warnings.catch_warnings(action="error"):  # matplotlib warns of every glyph that it lacks
        line("麻雀").save(tmp_path / "sparrow")


def test_an_error_takes_the_pictures_place_until_a_value_works():
    widget = Explorer(lambda key: line({"a": "a", "b": "b"}[key]), key=menu("key", ["a", "<i>", "b"]))
    first = bytes(widget.picture.value)
    with pytest.raises(KeyError):
        widget.controls["key"].value = "<i>"
    assert widget.problem.value == "KeyError: &#x27;&lt;i&gt;&#x27;"
    assert (bytes(widget.picture.value), widget.picture.layout.display) == (b"", "none")
    widget.controls["key"].value = "b"
    assert (widget.problem.value, widget.picture.layout.display) == ("", None)
    assert bytes(widget.picture.value) not in (b"", first)

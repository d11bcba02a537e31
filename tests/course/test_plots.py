"""The functions under the widgets: what they draw is what the data say."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from infomap import Network
from matplotlib.colors import to_hex

from mgce import load_dataset
from mgce.cluster.communities import infomap
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.neighbours import nearest
from mgce.course.plots.found import mistakes, plot_category, plot_groups, plot_temperature
from mgce.course.plots.graphs import code_length, plot_flow, plot_semi_infomap, toy_points
from mgce.course.plots.problem import plot_map, plot_matching
from mgce.data.dataset import Dataset
from mgce.viz.sheets import plot_case
from mgce.viz.style import NEW, OLD

FASHION = load_dataset("fashion")


def texts(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize(("k", "threshold"), [(26, 0), (5, 0.6), (4, 0.97)])
def test_code_length_equals_infomaps_own(k, threshold):
    toy, _, x = toy_points()
    graph = knn_graph(nearest(x, k), k, toy.y, EdgeRule(threshold))
    network = Network().add_nodes(range(len(x))).add_links(np.column_stack(graph[1:]))
    theirs = network.run(two_level=True, directed=True, seed=1).codelength
    assert code_length(graph, infomap(graph, 0)) == pytest.approx(theirs, abs=1e-6)


def test_the_matching_frames_the_right_cells_and_names_stay_text():
    before = dict(matplotlib.rcParams)
    data = Dataset("x", [], [], [r"$\bad$", "b"], np.array([0, 0, 0, 0, 1, 1]), np.arange(6) == 0)
    figure = plot_matching(data, np.array([9, 5, 5, 7, 7, 7]))
    (ax,) = figure.axes
    assert texts(ax) == ["2", "1", "2"]
    assert [to_hex(frame.get_edgecolor()).upper() for frame in ax.patches] == [OLD, NEW]
    assert "All 80%, Old 67%, New 100%" in ax.get_title("left")
    assert figure.png().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams) == before


def test_labels_part_the_two_classes_that_touch():
    titles = [plot_semi_infomap(*toy_points(), 32, 0.6, labels).axes[0].get_title("left") for labels in (False, True)]
    assert "4 clusters" in titles[0]
    assert "5 clusters" in titles[1]


def test_a_low_temperature_spends_the_push_on_classmates():
    toy, _, x = toy_points()
    legends = [plot_temperature(toy, x, 70, tau).axes[0].get_legend() for tau in (0.01, 1000)]
    shares = [legend.texts[0].get_text() for legend in legends]
    assert shares == [f"its own class, 23 images: {share} of the push" for share in ("100%", "19%")]  # 23 of 119


def test_the_flow_has_a_ribbon_per_pair_of_concepts():
    toy = toy_points()[0]
    (ax,) = plot_flow(toy, np.stack([toy.truth, np.arange(120) // 12, toy.truth // 3]), [10, 6, 17]).axes
    assert len(ax.patches) == 5 + 10
    assert {"coarse: k = 17, 2 concepts", "base: k = 10, 5 concepts", "fine: k = 6, 10 concepts"} <= set(texts(ax))
    assert {"A 33%", "D 50%", "A 100%"} <= set(texts(ax))


def test_the_case_letters_follow_the_concepts():
    concepts = np.select([FASHION.truth == 0, FASHION.truth == 3], [8, -1], 2)
    assert "".join(texts(plot_case(FASHION, [0, 3, 4, 6], concepts, "").axes[0])) == "A" * 12 + "–" * 12 + "B" * 24


def test_the_browser_counts_mistakes_by_the_name_or_else_the_commonest_class():
    few = FASHION.subset(np.concatenate([np.flatnonzero(FASHION.truth == c)[:n] for c, n in ((1, 2), (3, 4), (8, 3))]))
    category = ["Trouser"] * 5 + ["new-001"] * 3 + [""]  # three dresses outnumber the trousers that name it
    status = ["labelled"] + ["known"] * 4 + ["new"] * 3 + ["outlier"]
    table = pd.DataFrame({"category": category, "status": status, "confidence": 1})
    assert np.flatnonzero(mistakes(few, table)).tolist() == [2, 3, 4, 5]
    assert plot_category(few, table, "Trouser").get_suptitle() == "Trouser: 4 unlabelled images, and 3 of them wrong"
    assert [ax.get_title("left") for ax in plot_category(few, table, "").axes] == ["In no category"]


def test_a_group_marks_the_images_of_another_class():
    pair = FASHION.subset(FASHION.first_of_each([0, 1], 3))
    panels = plot_groups(pair, {"apart": pair.truth, "joined": np.zeros(6, int)}, [0]).axes
    assert [texts(ax) for ax in panels] == [[], ["✗"] * 3]


def test_a_group_keeps_its_colour_when_the_clusters_are_renumbered():
    few, xy = FASHION.subset(FASHION.first_of_each([0, 1, 2], 3)), np.zeros((9, 2))
    first, second = (plot_map(few, xy, clusters, "").axes[1].collections[0] for clusters in (few.truth, 5 - few.truth))
    assert (first.get_facecolor() == second.get_facecolor()).all()
    assert len(np.unique(first.get_facecolor(), axis=0)) == 3

"""Tables, verdicts and the frozen floor, on numbers worked by hand."""

import pandas as pd
import pytest

from mgce.studies.case import case_table, is_apart
from mgce.studies.catalogue import Study
from mgce.studies.markup import as_latex, as_markdown
from mgce.studies.plots import plot_study
from mgce.studies.results import joined
from mgce.studies.tables import TUNED, cells_of, pages, summary
from mgce.studies.verdicts import answers, mean_gap, verdict


def difference(*arguments):
    gap = mean_gap(*arguments)
    return gap.mean, gap.margin


def rows(variant, scores, dataset="birds", frozen=0.4):
    setting = {"k": 14, "k_given": True, "n_images": 9, "n_classes": 3, "n_categories": 3, "epochs": 5, "views": 2}
    setting |= {"backbone": "b", "image_size": 32, "device": "cpu", "precision": "float32"}
    parts = {"all": scores, "old": 1.0, "new": 0.25, "frozen_all": frozen, "frozen_old": 0.5, "frozen_new": 0.1}
    return pd.DataFrame({"dataset": dataset, "variant": variant, "seed": range(len(scores))} | parts | setting)


def test_a_table_has_percent_deviations_data_sets_as_columns_and_the_best_floor():
    table = pd.concat([rows("a", [0.5, 0.6, 0.7]), rows("b", [0.1] * 3, frozen=0.45), rows("a", [0.124], "cars")])
    assert summary(table).xs("All", axis=1, level=1).to_dict("index") == {
        "Before training": {"birds": "45.0 ± 0.0", "cars": "40.0", "Average": "42.5"},
        "a": {"birds": "60.0 ± 10.0", "cars": "12.4", "Average": "36.2"},
        "b": {"birds": "10.0 ± 0.0", "cars": "–", "Average": "–"},
    }


def test_a_page_names_the_rows_that_start_from_another_floor():
    starts = {"usual": 0.4, "near": 0.405, "above": 0.46, "below": 0.3}
    table = pd.concat([rows(name, [0.5], frozen=start) for name, start in starts.items()])
    page = pages(Study("Starts", None, {}), table.assign(default=table.variant == "usual"))
    for text in page.values():
        assert "On birds, some rows have another All before training: 46.0 for above; 30.0 for below." in text
    assert "another All" not in pages(Study("Starts", None, {}), table[:2])[".md"]


def test_a_users_names_stay_text():
    table = rows("<b>50%|a_b & \\x", [0.5])
    assert r"| \<b\>50%\|a\_b \& \\x | 50.0 |" in as_markdown(summary(table))
    assert r"\textless{}b\textgreater{}50\%\textbar{}a\_b \& \textbackslash{}x & 50.0" in as_latex(summary(table))
    assert pages(Study("<i>", None, {}), table.assign(note="<u>"))[".md"].count(r"\<") == 3


def test_a_difference_is_paired_by_seed():
    table = pd.DataFrame({"variant": list("aaabbb"), "seed": [0, 1, 2, 2, 1, 0], "all": [1, 12, 23, 20, 10, 0]})
    assert difference(table, "a", "b") == pytest.approx((2, 4.3027 / 3**0.5), abs=1e-3)  # gaps of 1, 2 and 3


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ([0.54, 0.55, 0.56], "Yes, by 5.0 points (95% interval 2.5 to 7.5)."),
        ([0.44, 0.45, 0.46], "No, that is worse by 5.0 points (95% interval 2.5 to 7.5)."),
        ([0.50, 0.51, 0.52], "Not shown: the gap is +1.0 points (95% interval -1.5 to +3.5)."),
        ([0.5, 0.5, 0.5], "No difference that matters: the gap is +0.0 points (95% interval +0.0 to +0.0)."),
        ([0.502, 0.503, 0.504], "No difference that matters: the gap is +0.3 points (95% interval +0.1 to +0.5)."),
        ([0.9], "Not shown, since one seed gives no interval. The gap is +40.0 points."),
    ],
)
def test_a_verdict(scores, said):
    assert verdict(pd.concat([rows("a", scores), rows("b", [0.5] * 3)]), "a", "b") == said


def test_one_seed_is_judged_against_the_spread_of_the_default():
    table = pd.concat([rows("a", [0.4]).assign(default=False), rows("b", [0.51, 0.5, 0.49]).assign(default=True)])
    assert difference(table, "b", "a") == pytest.approx((0.1, 4.3027 * 0.01 * (1 + 1 / 3) ** 0.5), abs=1e-5)
    assert verdict(table, "b", "a").startswith("Yes, by 10.0 points (95% interval 5.0 to 15.0; one seed, judged")


def two_data_sets():
    birds = [rows("a", [0.51, 0.52, 0.53]), rows("b", [0.5] * 3)]
    cars = [rows("a", [0.39, 0.4, 0.41], "cars"), rows("b", [0.2] * 3, "cars"), rows("c", [0.6], "cars")]
    return pd.concat([*birds, *cars], ignore_index=True)


def test_the_mean_gap_counts_the_noise_within_each_data_set_and_not_between_them():
    found = answers(Study("Mine", None, {}, questions={"Wins?": ("a", "b"), "And c?": ("c", "b")}), two_data_sets())
    assert list(found) == ["Wins? On birds:", "Wins? On cars:", "Wins? On the mean of birds, cars:", "And c? On cars:"]
    # Gaps of 2 and 20, each with a variance of 1/3 from three seeds: so 4 degrees of freedom.
    assert difference(two_data_sets(), "a", "b") == pytest.approx((0.11, 2.7764 * (2 / 3) ** 0.5 / 200), abs=1e-5)


def test_several_data_sets_get_an_average_headings_and_bold_and_plus_stands_apart():
    others = [rows(name, [0.9], dataset) for name in ("plus", "d") for dataset in ("birds", "cars")]
    table = pd.concat([*others, two_data_sets()], ignore_index=True)
    table = table.assign(k_given=table.variant != "d", recipe=table.variant.where(table.variant == "plus", "mgce"))
    lines = pages(Study("Mine", "Table 3", {}), table)[".md"].splitlines()
    cells = [line.split(" | ") for line in lines if line.startswith("| ")]
    assert [[row[0][2:], *row[1::3]] for row in cells] == [
        ["", "birds All", "cars All", "Average All"],
        ["Before training", "40.0 ± 0.0", "40.0 ± 0.0", "40.0"],
        ["*K given*", "", "", ""],
        ["a", "**52.0 ± 1.0**", "40.0 ± 1.0", "**46.0**"],
        ["b", "50.0 ± 0.0", "20.0 ± 0.0", "35.0"],
        ["c", "–", "**60.0**", "–"],
        ["*K unknown*", "", "", ""],
        ["d", "90.0", "90.0", "90.0"],
        [f"*{TUNED}*", "", "", ""],
        ["plus", "90.0", "90.0", "90.0"],
    ]


@pytest.mark.parametrize("plot", ["scores", "sweep", "counts", "beside", "dynamics", "gains"])
def test_several_data_sets_share_a_figure_with_a_footer_of_two_lines(plot):
    table = two_data_sets().replace({"variant": {"a": "1", "b": "2", "c": "3"}}).assign(note="A long note. " * 40)
    figure = plot_study("mine", {"mine": table}, Study("Mine", None, {}, plot))
    assert [ax.get_title("left").splitlines()[0] for ax in figure.axes] == ["birds", "cars"]
    assert len(figure.get_supxlabel().splitlines()) == 2


@pytest.mark.parametrize(("plot", "along"), [("scores", "x"), ("sweep", "y")])
def test_a_figure_draws_the_floor_and_names_its_axes(plot, along):
    table = pd.concat([rows("0.1", [0.5, 0.6]), rows("1", [0.5, 0.6], frozen=0.45)], ignore_index=True)
    figure = plot_study("mine", {"mine": table}, Study("Mine", None, {}, plot, "η"))
    dashed = [line for ax in figure.axes for line in ax.lines if line.get_linestyle() == "--"]
    assert getattr(dashed[0], f"get_{along}data")()[0] == pytest.approx(45)
    assert all(ax.get_xlabel() not in ("", "value") for ax in figure.axes)


@pytest.mark.parametrize(("plot", "along"), [("scores", 0), ("sweep", 1)])
def test_one_seed_is_drawn_over_the_band_and_the_floor_of_the_default(plot, along):
    default, other = rows("0.1", [0.5, 0.7, 0.6]).assign(default=True), rows("1", [0.9], frozen=0.45)
    table = pd.concat([default, other.assign(default=False)], ignore_index=True)
    ax = plot_study("mine", {"mine": table}, Study("Mine", None, {}, plot)).axes[0]
    assert ax.patches[0].get_bbox().get_points()[:, along] == pytest.approx([50, 70])
    assert summary(table).loc["Before training", ("birds", "All")] == "40.0 ± 0.0"


def test_the_papers_numbers_stand_beside_ours_and_are_marked():
    table = pd.concat([rows("MGCE, K given", [0.5, 0.7], "cub"), rows("Mine", [0.4], "cub")], ignore_index=True)
    study = Study("Mine", None, {}, "beside")
    assert cells_of(study, table).xs("All", axis=1, level=1)[1:].to_dict("index") == {
        "MGCE, K given": {"Ours:": "60.0 ± 14.1", "Paper (quoted):": "70.4"},
        "Mine": {"Ours:": "40.0", "Paper (quoted):": "–"},
    }
    with_cars = cells_of(study, pd.concat([table, rows("MGCE, K given", [0.3], "cars")], ignore_index=True))
    assert with_cars.loc["MGCE, K given", ("Paper (quoted), cars", "All")] == "61.5"
    assert cells_of(study, rows("Mine", [0.4])).columns.unique(0).tolist() == ["Ours:"]
    said = plot_study("mine", {"mine": table}, study).get_supxlabel()
    assert "Ours: cub" in said and "5 epochs" in said and "Paper: quoted" in said and "200 epochs" in said


def test_a_floor_far_below_the_scores_is_written_and_not_drawn():
    ax = plot_study("mine", {"mine": rows("a", [0.7, 0.71])}).axes[0]
    assert "before training: 40.0" in ax.get_xlabel()
    assert ax.get_xlim()[0] > 60


@pytest.mark.parametrize(
    ("third", "apart"),
    [([[2, 3], [0, 2]], True), ([[2, 2], [3, 2]], False), ([[1, 3], [2, 2]], False), ([[-1, 3], [2, 2]], False)],
)
def test_classes_are_apart_if_most_of_each_lies_in_a_concept_of_its_own(third, apart):
    counts = [[[0, 5]], [[1, 4], [0, 1]], third]  # per class, pairs of a concept and its images
    assert is_apart(case_table({"classes": list("abc"), "states": [[0, 0, 4, 0.5, counts]]})) == apart


def test_a_row_that_the_first_data_set_lacks_keeps_its_place():
    rows = {"cars": ["Frozen", "MGCE"], "cub": ["Frozen", "CMS", "MGCE"]}
    table = joined(pd.DataFrame({"dataset": name, "variant": variants}) for name, variants in rows.items())
    assert (list(table.variant.unique()), list(table.dataset.unique())) == (rows["cub"], ["cars", "cub"])

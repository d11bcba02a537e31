"""What real collections bring: long tails, bursts, and later batches. Each rule is held to a literal version."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gmean
from sklearn.metrics import adjusted_rand_score

from mgce import MGCE, Config
from mgce.cluster.neighbours import Neighbours, nearest, unit
from mgce.plus.balance import balance
from mgce.plus.confidence import Confidence, overlap
from mgce.plus.join import Pairs, join, signs
from mgce.plus.open_set import Familiarity
from mgce.plus.placer import FIRST_CONFIDENCE
from mgce.plus.space import make_space
from mgce.plus.weights import CONFIDENCE
from mgce.runs.clusterers import make_clusterer

PLUS = {"recipe": "plus", "device": "cpu", "verbose": False, "report": False, "workers": 1}


def gaussians(sizes, noise=0.3, width=64, seed=0):
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(sizes), width))[truth] + rng.normal(0, noise, (len(truth), width)), truth


def labelled(truth, known, count=5):
    place = np.arange(len(truth)) - np.searchsorted(truth, truth)
    return np.where(np.isin(truth, known) & (place < count), truth, -1)


@pytest.mark.parametrize("known", [[], [0, 1, 2], [1, 2, 3]], ids=["no labels", "the large one known", "it is new"])
def test_one_class_of_1080_and_six_of_20_are_seven_categories(known):
    x, truth = gaussians([1080] + [20] * 6)
    metrics = MGCE(**PLUS).fit_vectors(x, labelled(truth, known), truth=truth).metrics_
    assert (metrics["n_categories"], metrics["all"]) == (7, 1)


def test_a_burst_counts_as_one_and_has_a_name():
    x, truth = gaussians([20] * 8, 0.5)
    frames = np.repeat(x, 5, 0) + np.random.default_rng(1).normal(0, 0.02, (800, 64))
    model = MGCE(**PLUS).fit_vectors(frames, truth=np.repeat(truth, 5))
    groups = model.assignments_.duplicate_group.to_numpy().reshape(160, 5)
    assert (model.metrics_["n_categories"], model.metrics_["all"]) == (8, 1)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0]) - {""}) == 160
    assert model.predict_vectors(frames[7:8]).duplicate_group[0] == groups[1, 0]


def ten_pieces(seed, n_known):
    """Of 60 random vectors. Each of the first ten is in a piece of its own, and the first `n_known` are labelled."""
    x = unit(np.random.default_rng(seed).normal(size=(60, 4)))
    pieces = (x @ x[:10].T).argmax(1)
    y = np.where(np.arange(60) < n_known, pieces, -1)
    return make_space(x, y, 11, Config(**PLUS, whiten=False, polish=False)), y, pieces


@given(st.integers(0, 1000))
def test_the_signs_of_a_pair_equal_their_literal_versions(seed):
    space, _, pieces = ten_pieces(seed, 3)
    members = [np.flatnonzero(pieces == piece) for piece in range(10)]
    centres = unit(np.stack([space.vectors[rows].sum(0) for rows in members]))
    cosine, x = centres @ centres.T, space.unsmoothed

    def links(source, target):
        return np.isin(space.unsmoothed_table.ids[source, :10], target).sum() / 10

    def tightness(rows):
        return np.mean([x[i] @ x[j] for i in rows for j in rows if i != j] or [0])

    pairs = Pairs(space, pieces, 3)
    found = pd.DataFrame(signs(pairs))
    for row, (a, b) in enumerate(zip(pairs.kept, pairs.gone, strict=True)):
        small, large = sorted([members[b], members[a]], key=len)
        literal = [
            cosine[a, b],
            (links(large, small) / len(small)) ** 0.5,
            links(small, small) / len(small),
            links(large, large) / len(large),
            a < 3,
            max(0 if known == a else cosine[one, known] for one in (a, b) for known in range(3)),
            max(np.log((len(small) + len(large)) / gmean([len(rows) for rows in members[:3]])), 0),
            np.mean([tightness(rows) for rows in members[:3]]),
            max(0, cosine[0, 1], cosine[0, 2], cosine[1, 2]),
        ]
        np.testing.assert_allclose(found.iloc[row].astype(float), literal, atol=1e-4)


@given(st.integers(0, 1000), st.integers(0, 3), st.integers(3, 10))
def test_joining_reaches_the_count_with_whole_pieces_and_known_classes_never_meet(seed, n_known, count):
    space, y, pieces = ten_pieces(seed, n_known)
    found = join(space, y, pieces, lambda pairs: np.exp(pairs.cosine), count)
    assert set(found) == set(range(count)) and len(set(zip(pieces, found, strict=True))) == 10
    assert (found[:n_known] == y[:n_known]).all()


@pytest.mark.parametrize("sizes", [[30] * 8, [90, 12, 40, 20, 9, 60]], ids=["among even sizes", "among others"])
def test_a_new_class_of_six_is_found_at_once_and_in_a_later_round(sizes):
    x, truth = gaussians([*sizes, 6], 0.8)
    y = labelled(truth, range(4))
    old = MGCE(**PLUS).fit_vectors(x[:-6], y[:-6])
    old.run_.metrics["k"] = 40  # as a run of 0.2.0 may have it
    for previous in (None, old.run_):
        assert MGCE(**PLUS).fit_vectors(x, y, truth=truth, previous=previous).metrics_["all"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_two_wrong_labels_leave_a_known_class_whole(seed):
    x, truth = gaussians([30] * 8, 1.0, seed=seed)
    y = labelled(truth, range(4))
    y[[10, 11]] = 1
    category = MGCE(**PLUS).fit_vectors(x, y).assignments_.category
    assert category[:60].tolist() == ["0"] * 10 + ["1"] * 2 + ["0"] * 18 + ["1"] * 30


@pytest.mark.parametrize("n_labels", [1, 5])
def test_large_classes_stay_whole(n_labels):
    x, truth = gaussians([200] * 10, 1.0)
    metrics = MGCE(**PLUS).fit_vectors(x, labelled(truth, range(5), n_labels), truth=truth).metrics_
    assert metrics["n_categories"] == 10 and metrics["all"] > 0.99


def test_a_large_new_class_is_not_cut_to_the_size_of_the_known_ones():
    x, truth = gaussians([20] * 12 + [200], 0.8)
    metrics = MGCE(**PLUS).fit_vectors(x, labelled(truth, range(6)), truth=truth).metrics_
    assert metrics["n_categories"] == 13 and metrics["all"] > 0.99 and not metrics["one_size"]


def test_one_size_parts_a_double_category_and_joins_two_halves():
    x, truth = gaussians([20] * 4)
    y, pieces = labelled(truth, [0]), np.repeat(np.arange(7), [20, 10, 10, 10, 10, 10, 10])
    joined = np.repeat([0, 1, 2, 3], [20, 40, 10, 10])
    found = balance(make_space(unit(x), y, 6, Config(**PLUS)), y, pieces, joined, None)
    assert len(set(found)) == len(set(zip(found, truth, strict=True))) == 4


def test_the_overlap_of_two_runs_on_paper():
    shared = overlap(np.array([0, 0, 0, 0, 1]), np.array([5, 6, 6, 6, 7]))
    assert shared == pytest.approx([1 / 4**0.5, *[3 / 12**0.5] * 3, 1])


def test_confidence_on_paper():
    """Two new categories of 60 images at right angles, and a new image at 30 degrees from the first."""
    frozen, categories = np.repeat(np.eye(2, dtype=np.float32), 60, axis=0), np.repeat([0, 1], 60)
    image = np.array([[3**0.5 / 2, 1 / 2]], np.float32)
    table = Neighbours(np.array([[0, 1, 2, 60]]), np.full((1, 4), 0.9))  # three of its four neighbours vote for it
    judge = Confidence(frozen, categories, np.zeros(120, bool), np.ones(120), FIRST_CONFIDENCE)
    found = judge(image, np.array([0]), table, np.array([0.5]))
    logit = -3.8 + 2.2 * 3 / 4 + 2.5 * 0.5 + 4.7 * (3**0.5 - 1) / 2
    assert found == pytest.approx([1 / (1 + np.exp(-logit))], abs=1e-3)


def test_confidence_falls_where_only_training_holds_a_category_together():
    x, truth = gaussians([30] * 6)
    trained = nearest(unit(x), 21)  # in which every vote is unanimous

    def with_frozen(frozen):
        frozen = unit(frozen - frozen.mean(0))
        judge = Confidence(frozen, truth, truth < 0, np.ones(len(x)), CONFIDENCE)
        return judge(frozen, truth, trained, np.ones(len(x)), are_members=True).mean()

    assert with_frozen(np.random.default_rng(0).normal(size=x.shape)) < 0.65 < 0.95 < with_frozen(x)


def test_a_run_keeps_its_own_weights_of_confidence_and_one_of_the_last_release_its_ceiling(tmp_path, monkeypatch):
    x, truth = gaussians([20] * 6)
    y = np.maximum(labelled(truth, [0], 1), labelled(truth, [1, 2]))
    before = MGCE(**PLUS).fit_vectors(x, y, out=tmp_path).predict_vectors(x).confidence
    monkeypatch.setitem(CONFIDENCE, "bias", -9)
    assert MGCE.load(tmp_path).predict_vectors(x).confidence.equals(before)

    old = MGCE.load(tmp_path)
    for sign in CONFIDENCE:
        del old.run_.tensors[f"confidence.{sign}"]
    confidence = old.predict_vectors(x).confidence.groupby(truth)
    assert confidence.max()[0] <= 0.5 < 0.8 < confidence.min()[1]  # class 0 has one label


def test_eighteen_images_with_six_labels_give_a_result():
    for seed in range(10):
        x, truth = gaussians([6] * 3, 1.0, seed=seed)
        assert len(MGCE(**PLUS).fit_vectors(x, labelled(truth, [0, 1], 3)).assignments_) == 18


def test_a_vector_is_placed_alike_alone_and_in_a_batch():
    x, truth = gaussians([50] * 8, 2.0)
    model = MGCE(**PLUS).fit_vectors(x[::2], labelled(truth[::2], range(4)))
    together = model.predict_vectors(x[1::2]).drop(columns="path")
    for row in range(0, 200, 11):
        assert model.predict_vectors(x[1::2][[row]]).drop(columns="path").iloc[0].equals(together.iloc[row])


def test_a_round_with_one_more_image_keeps_the_guesses_that_a_fresh_fit_moves():
    x, truth = gaussians([30] * 12, 2.6)
    y = labelled(truth, range(6))
    old = MGCE(**PLUS).fit_vectors(x[:-1], y[:-1])
    fresh, kept = (MGCE(**PLUS, seed=1).fit_vectors(x, y, previous=run).assignments_[:-1] for run in (None, old.run_))
    placed = old.assignments_.status != "outlier"
    before = old.assignments_.category[placed]
    assert adjusted_rand_score(before, fresh.category[placed]) < 1 == adjusted_rand_score(before, kept.category[placed])


def test_training_that_scatters_the_known_classes_is_not_used():
    x, truth = gaussians([20] * 6)
    frozen, noise = torch.tensor(x).float(), torch.randn(120, 64, generator=torch.Generator().manual_seed(0))
    plus = make_clusterer(frozen, labelled(truth, range(3)), Config(**PLUS, anchor=False))
    assert adjusted_rand_score(truth, plus.categories(plus.concepts(noise, noise[None], 10)).categories) == 1


def test_familiarity_on_paper():
    x = np.array([[0.8, 0.6, 0], [0.8, -0.6, 0], [0, 0, 1]], np.float32)
    fit = Familiarity(x, np.array([0, 0, 1]))(np.array([[0.8, 0, 0.6]], np.float32))
    assert fit == pytest.approx([0.64 + (0.8 - 0.6) - 0.28 / 2], abs=1e-6)


def test_a_later_batch_of_an_unseen_class_is_not_called_known(tmp_path):
    x, truth = gaussians([30] * 8, 0.5)
    x[truth == 7] = x[truth == 7] * 0.7 + x[truth == 0].mean(0) * 0.7  # a look-alike of class 0
    y = labelled(truth, range(7), 20)
    first, unseen = np.r_[np.flatnonzero(y >= 0), 20], truth == 7
    MGCE(**PLUS).fit_vectors(x[first], y[first], out=tmp_path)
    for table in (MGCE.load(tmp_path).predict_vectors(x), MGCE(**PLUS).fit_vectors(x, y).assignments_):
        seen = table[(y < 0) & ~unseen]
        assert (table.status[unseen] == "known").mean() < 0.1 and (seen.status == "known").mean() > 0.9
        assert table.novelty[unseen].min() > seen.novelty.median()


def test_granularity_moves_the_count_and_keeps_the_known_classes():
    x, truth = gaussians([20] * 10)
    runs = [
        MGCE(**PLUS, granularity=g).fit_vectors(x, labelled(truth, [0, 1, 2])) for g in ("coarse", "medium", "fine")
    ]
    coarse, medium, fine = (run.metrics_["n_categories"] for run in runs)
    assert coarse < medium == 10 < fine
    assert all(sorted(run.run_.names["known"]) == ["0", "1", "2"] for run in runs)


def test_confidence_is_near_the_share_that_is_right():
    x, truth = gaussians([40] * 16, 2.2)
    y = labelled(truth, range(8), 10)
    model = MGCE(**PLUS).fit_vectors(x, y, truth=truth)
    assert 0.4 < model.metrics_["all"] < 0.97  # or there would be nothing to judge
    assert model.assignments_.confidence[y < 0].mean() == pytest.approx(model.metrics_["all"], abs=0.15)


def test_k_is_chosen_again_when_a_collection_has_grown_in_small_steps():
    x, truth = gaussians([40] * 6)
    y, place = labelled(truth, range(3)), np.arange(len(x)) % 40
    run, chosen_on = None, []
    for size in (20, 27, 36):  # of a class. Each step is under 1.5, and both together are over it
        rows = np.flatnonzero((place < size) | (y >= 0))
        run = MGCE(**PLUS, join=False).fit_vectors(x[rows], y[rows], paths=rows, previous=run).run_
        chosen_on.append(run.metrics["n_images_for_k"])
    assert chosen_on[0] == chosen_on[1] < chosen_on[2] == len(rows)


@pytest.mark.parametrize("n_labels", [12, 18])
def test_a_small_collection_that_is_mostly_labelled_keeps_its_other_images(n_labels):
    x, truth = gaussians([20] * 3, noise=2, width=384)
    model = MGCE(**PLUS).fit_vectors(x, labelled(truth, range(3), n_labels), truth=truth)
    assert model.metrics_["all"] > 0.9

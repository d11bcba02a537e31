"""The ideas of the recipe plus, each against a literal version or a case worked by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power

from mgce import MGCE, Config
from mgce.cluster.neighbours import nearest, unit
from mgce.plus.clusterer import draw_positives
from mgce.plus.join import polish, split_to
from mgce.plus.space import SHRINKAGE, fit_metric, make_space, plausible_labels, reranked, smooth
from mgce.runs.clusterers import make_clusterer

PLUS = {"recipe": "plus", "device": "cpu", "verbose": False}


def blobs(sizes, n_known, seed=0, width=48, noise=0.6):
    """Unit vectors, y with every other image of the first classes labelled, and the truth."""
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(sizes), width))[truth] + rng.normal(0, noise, (len(truth), width))
    return unit(x), np.where((truth < n_known) & (np.arange(len(truth)) % 2 == 0), truth, -1), truth


@pytest.mark.parametrize("size", [4, 60], ids=["fewer labels than channels", "more"])
def test_whitening_is_the_inverse_square_root_of_the_shrunk_covariance(size):
    x, y, _ = blobs([size] * 5, 3)
    residuals = np.array([row - x[y == c].mean(0) for row, c in zip(x, y, strict=True) if c >= 0], float)
    covariance = residuals.T @ residuals / len(residuals)
    shrunk = covariance + SHRINKAGE * np.trace(covariance) / 48 * np.eye(48)
    literal = unit((x - x.mean(0)) @ fractional_matrix_power(shrunk, -0.5).real)
    metric = fit_metric(x, y, Config(**PLUS))._replace(centre=x.mean(0))
    np.testing.assert_allclose(metric.whiten(x), literal, atol=1e-4)


def test_whitening_finds_new_classes_under_a_nuisance_that_the_labels_show():
    x, y, truth = blobs([30] * 8, 4, noise=0.3)
    x[:, 0] += np.random.default_rng(1).choice([-1.5, 1.5], len(x))  # day or night
    with_it, without = (MGCE(**PLUS, whiten=on).fit_vectors(x, y, truth=truth).metrics_ for on in (True, False))
    assert with_it["new"] > 0.95 > 0.7 > without["new"]


def test_smoothing_by_hand():
    moved = smooth(np.eye(3), np.array([[1, 2], [0, 0], [2, 2]]))
    np.testing.assert_allclose(moved, [np.array([2, 1, 1]) / 6**0.5, [0.5**0.5, 0.5**0.5, 0], [0, 0, 1]], atol=1e-6)


def test_polishing_moves_an_image_to_its_nearest_centre_but_never_a_labelled_one():
    angles = np.radians([0, 10, 70, 80, 90, 20])
    x, y = np.c_[np.cos(angles), np.sin(angles)], np.array([0, -1, 0, -1, -1, -1])
    space = make_space(unit(x), y, 2, Config(**PLUS, whiten=False, smooth=0, min_size=1))
    assert polish(space, y, np.array([0, 0, 0, 1, 1, 1])).tolist() == [0, 0, 0, 1, 1, 0]


def test_two_known_classes_that_infomap_joined_are_parted():
    x, y, truth = blobs([20] * 3, 2)
    plus, space = make_clusterer(torch.tensor(x), y, Config(**PLUS)), make_space(x, y, 10, Config(**PLUS))
    assert (plus.joined(space, plus.pieces(space, np.repeat([0, 0, 1], 20))) == truth).all()


@given(st.integers(0, 1000), st.integers(0, 4), st.integers(4, 40))
def test_k_given_gives_exactly_k_and_keeps_the_labels(seed, n_known, count):
    x, y, _ = blobs([30, 20, 12, 8, 8, 6], n_known, seed)
    z = torch.tensor(x)
    plus = make_clusterer(z, y, Config(**PLUS, n_categories=count, me=False))
    categories = plus.categories(plus.concepts(z, z[None], 6)).categories
    assert set(categories) - {-1} == set(range(count))
    assert (categories[y >= 0] == y[y >= 0]).all()


def test_a_split_parts_two_classes_and_leaves_the_labelled_one_its_number():
    x, y, truth = blobs([20, 10], 1)
    assert (split_to(make_space(x, y, 6, Config(**PLUS)), y, np.zeros(30, int), 2) == truth).all()


@pytest.mark.parametrize("k", [3, 60], ids=["infomap splits", "infomap joins"])
def test_k_given_mends_a_wrong_count(k):
    x, y, truth = blobs([20] * 8, 4)
    metrics = MGCE(**PLUS, k=k, n_categories=8).fit_vectors(x, y, truth=truth).metrics_
    assert (metrics["n_categories"], metrics["all"]) == (8, 1)


def test_classes_of_any_size_are_found_and_real_outliers_reported():
    x, y, truth = blobs([120, 10, 40, 16, 100, 8, 30, 1, 1], 4, width=256)
    model = MGCE(**PLUS).fit_vectors(x, y, truth=truth)
    assert (model.metrics_["n_categories"], model.metrics_["all"]) == (7, 1)
    assert np.flatnonzero(model.assignments_.status == "outlier").tolist() == [len(x) - 2, len(x) - 1]


def test_reranking_all_the_others_is_a_search():
    first, second = blobs([10] * 3, 0)[0], blobs([10] * 3, 0, seed=1)[0]
    np.testing.assert_array_equal(reranked(second, nearest(first, 30).ids).ids, nearest(second, 30).ids)


def test_a_label_that_looks_like_another_class_is_set_aside_unless_it_is_all_that_its_class_has():
    x, y, _ = blobs([20] * 3, 2)
    mistaken = y.copy()
    mistaken[[1, 3, 5]] = [1, 1, 2]
    assert np.flatnonzero(plausible_labels(x, mistaken) != mistaken).tolist() == [1, 3]


@given(st.integers(0, 2**16), st.integers(1, 40))
def test_a_positive_is_another_image_of_the_class_or_else_of_the_concept(seed, n):
    rng = np.random.default_rng(seed)
    y, concepts = rng.integers(-3, 3, n).clip(-1), rng.integers(-1, 5, n)
    for image, positive in enumerate(draw_positives(y, concepts, rng)):
        groups = y if y[image] >= 0 else concepts
        others = [i for i in range(n) if i != image and groups[i] == groups[image] >= 0]
        assert positive in (others or [image])

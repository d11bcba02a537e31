import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgce import clustering_accuracy
from mgce.inference import Partition, name_clusters
from mgce.metrics import matched
from mgce.runs.scores import scorer


def test_old_and_new_share_one_matching():
    # Matched apart, both would score 1. Together, the one cluster goes to the larger class.
    assert clustering_accuracy([0, 0, 0, 1, 1], [5] * 5, [1, 1, 1, 0, 0]) == (0.6, 1, 0)


def test_an_outlier_is_a_cluster_of_its_own():
    assert clustering_accuracy([0, 0, 0, 1, 1, 1], [-1] * 6).all == pytest.approx(2 / 6)
    assert clustering_accuracy([0, 0, 0, 1, 1, 1], [0, 0, -1, 1, 1, -1]).all == pytest.approx(4 / 6)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=1, max_size=9))
def test_accuracy_equals_trying_every_matching(pairs):
    truth, clusters = np.array(pairs).T
    own = np.where(clusters < 0, 10 + np.arange(len(pairs)), clusters)
    best = max((np.array(partner)[truth] == own).mean() for partner in permutations([*set(own), 98, 99], 3))
    assert clustering_accuracy(truth, clusters).all == pytest.approx(best)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=1, max_size=9), st.permutations(range(3)))
def test_of_matchings_that_tie_the_one_with_most_old_images_counts(pairs, numbers):
    truth, clusters = np.array(pairs).T
    is_old = truth == 1
    own = np.where(clusters < 0, 10 + np.arange(len(pairs)), clusters)
    rights = (np.array(partner)[truth] == own for partner in permutations([*set(own), 98, 99], 3))
    best = max((right.sum(), right[is_old].sum()) for right in rights)
    renumbered = np.array([*numbers, -1])[clusters]
    right = matched(truth, renumbered, is_old)
    assert (right.sum(), right[is_old].sum()) == best
    assert (right == matched(truth, clusters, is_old)).all()


@pytest.mark.parametrize("blank", ["", None, np.nan, pd.NA, -1, "-1"])
def test_a_blank_is_an_outlier_too(blank):
    clusters = ["cat", "cat", blank, blank, blank]
    for given_as in (list, pd.Series, lambda values: np.array(values, object)):
        assert clustering_accuracy(list("aabbb"), given_as(clusters)).all == pytest.approx(3 / 5)


def test_names_as_classes_an_empty_group_and_unequal_lengths():
    accuracy = clustering_accuracy(["a", "b"], ["x", "y"], [True, True])
    assert accuracy.all == 1
    assert math.isnan(accuracy.new)
    with pytest.raises(ValueError, match="one length"):
        clustering_accuracy([0, 1], [0], [True, True])


def test_swapped_names_show_beside_a_perfect_matching():
    score = scorer(np.array(list("abab")), np.array([0, 1, -1, -1]), ["a", "b"])
    swapped = np.array([0, 1, 1, 0])
    scores = score(Partition(swapped, swapped, 2))
    assert (scores["all"], scores["names"]) == (1, 0)


def test_naming():
    groups = [
        (0, [0] * 8 + [1] * 2 + [-1] * 10),  # mostly class 0
        (1, [0] * 1 + [-1] * 29),  # one stray label: new
        (2, [1] * 3 + [-1] * 200),  # few labels, but most of their class's
        (3, [0] * 3 + [-1] * 3),  # a second piece of class 0
        (4, [-1] * 5),
        (-1, [0, -1]),
    ]
    clusters = np.concatenate([[cluster] * len(y) for cluster, y in groups])
    categories = name_clusters(clusters, np.concatenate([y for _, y in groups]))
    assert dict(zip(clusters, categories, strict=True)) == {0: 0, 1: 2, 2: 1, 3: 0, 4: 3, -1: -1}

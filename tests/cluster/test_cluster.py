import subprocess
import sys
import tracemalloc
from collections import Counter
from statistics import median_high

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import parametrize_with_checks

from mgce import SemiInfomap, clustering_accuracy
from mgce.cluster import communities, estimator, neighbours
from mgce.cluster.choose_k import fine_candidates, pair_score
from mgce.cluster.communities import by_size, infomap, infomap_each
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.merge import merge_smallest
from mgce.cluster.neighbours import nearest, unit

seeds = st.integers(0, 10_000)


def blobs(n_classes=6, size=20, noise=0.25, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(n_classes), size)
    x = rng.normal(size=(n_classes, 16))[truth] + noise * rng.normal(size=(len(truth), 16))
    return x, np.where((truth < n_classes // 2) & (np.arange(len(truth)) % 2 == 0), truth, -1), truth


@pytest.mark.parametrize("search", ["faiss", "torch"])
@pytest.mark.parametrize("k", [2, 7, 500])
def test_neighbours_equal_a_full_sort(search, k, monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 1000)
    x = unit(blobs(noise=2)[0])
    cosine = x @ x.T - 9 * np.eye(len(x))
    table = nearest(x, k, search=search)
    np.testing.assert_allclose(table.cosine, -np.sort(-cosine)[:, : min(k, len(x)) - 1], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(cosine, table.ids, 1), table.cosine, atol=1e-5)


@pytest.mark.parametrize("search", ["faiss", "torch"])
def test_a_duplicate_is_never_its_own_neighbour(search):
    table = nearest(unit(np.ones((30, 4))), 5, search=search)
    assert table.ids.shape == (30, 4)
    assert (table.ids != np.arange(30)[:, None]).all()


@given(seeds, st.sampled_from(["cosine", "shifted"]), st.sampled_from(["paper", "authors"]), st.integers(2, 20))
def test_eq_6_to_9_equal_the_dense_matrix(seed, similarity, edges, k):
    rng = np.random.default_rng(seed)
    x, y = unit(rng.normal(size=(20, 3))), rng.integers(-1, 2, 20)
    s = (x @ x.T + 1) / 2 if similarity == "shifted" else x @ x.T
    expected = np.zeros((20, 20))
    for i in range(20):
        others = sorted(set(range(20)) - {i}, key=lambda j: -s[i, j])
        for j in others[: k - 1]:
            labelled, passes = y[i] >= 0 and y[j] >= 0, s[i, j] > 0.6
            if labelled and y[i] == y[j] and (passes or edges == "paper"):
                expected[i, j] = s[i, others[0]]
            elif passes and (not labelled or edges == "authors"):
                expected[i, j] = s[i, j]
    graph, ours = knn_graph(nearest(x, 20), k, y, EdgeRule(0.6, similarity, edges)), np.zeros((20, 20))
    ours[graph.source, graph.target] = graph.weight
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_blobs_are_found_and_a_stray_is_an_outlier():
    x, y, truth = blobs()
    clusters = SemiInfomap(k=12).fit_predict(np.vstack([x, -x.sum(0)]), [*y, -1])
    assert clusters[-1] == -1
    assert clustering_accuracy(truth, clusters[:-1]).all == 1


def test_labels_split_what_the_vectors_do_not():
    x, y = blobs(n_classes=1, size=30)[0], np.arange(30) % 2
    with pytest.warns(UserWarning, match="only one category"):
        assert SemiInfomap(k=30).fit(x).n_clusters_ == 1
    assert clustering_accuracy(y, SemiInfomap(k=30).fit_predict(x, y)).all == 1


def test_by_size():
    assert by_size(np.array([7, 3, 3, -1, -1, -1, 9, 9, 9]), 2).tolist() == [-1, 1, 1, -1, -1, -1, 0, 0, 0]


def test_worker_processes_give_what_one_process_gives(monkeypatch):
    monkeypatch.setattr(communities, "WORTH_A_PROCESS", 0)
    monkeypatch.setattr(communities, "EDGES_IN_FLIGHT", 2500)
    x, y, _ = blobs(noise=1)
    graphs = [knn_graph(nearest(unit(x), 30), k, y, EdgeRule(0)) for k in (30, 3, 9, 4, 20)]
    assert np.array_equal(list(infomap_each(graphs, 3, workers=2)), [infomap(graph, 3) for graph in graphs])


def test_fine_candidates():
    assert list(fine_candidates(4, 9999)) == [4, 5, 6, 7]
    assert list(fine_candidates(16, 9999)) == list(range(9, 32))
    assert list(fine_candidates(16, 20)) == list(range(9, 21))
    assert list(fine_candidates(128, 9999)) == list(range(65, 256, 10))
    assert list(fine_candidates(512, 9999)) == list(range(257, 513, 10))


@pytest.mark.parametrize("labels_in_search", [False, True])
@pytest.mark.filterwarnings("ignore:.*category")
def test_algorithm_1_equals_a_search_per_candidate(labels_in_search, monkeypatch):
    x, y, _ = blobs(n_classes=12, size=14, noise=0.9)

    def scores(k):
        clusters = SemiInfomap(k, 0.3).fit_predict(x, y if labels_in_search else None)[y >= 0]
        accuracy, found = clustering_accuracy(y[y >= 0], clusters).all, len(set(clusters) - {-1})
        return accuracy, accuracy * (1 - abs(6 - found) / found)

    def best(ks, criterion):
        values = np.array([scores(k)[criterion] for k in ks])
        return median_high(np.array(ks)[values == values.max()].tolist())

    coarse = best([4, 8, 16, 32, 64, 128], 0)
    expected = best(range(max(coarse // 2 + 1, 4), 2 * coarse), 1)
    searches = []
    monkeypatch.setattr(estimator, "nearest", lambda *a: searches.append(a) or nearest(*a))
    assert SemiInfomap(threshold=0.3, k_search="literal", labels_in_search=labels_in_search).fit(x, y).k_ == expected
    assert len(searches) == 1


def test_the_pair_score_on_paper():
    # Two of class 0's three labels are together, and class 1 has one label. Their clusters' sizes are 3, 3, 2, 2.
    y, clusters = np.array([0, 0, -1, 0, 1, -1]), np.array([0, 0, 0, 1, 1, -1])
    assert pair_score(y, clusters) == pytest.approx((0.5 + 0.5 + 0) / 3 / (10 / 4) ** 0.5)


def test_the_guard_keeps_new_classes_that_algorithm_1_lets_join():
    # The new classes come in look-alike threes, far from the known ones.
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(12), 20)
    centres = rng.normal(size=(6, 32))[[0, 1, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5]] + rng.normal(0, 0.4, (12, 32))
    x = centres[truth] + rng.normal(0, 0.25, (240, 32))
    y = np.where((truth < 3) & (np.arange(240) % 2 == 0), truth, -1)
    assert SemiInfomap(k_search="literal").fit(x, y).n_clusters_ == 6
    assert SemiInfomap().fit(x, y).n_clusters_ == 12


def test_the_guard_sees_a_new_class_join_a_known_one():
    # Two known classes of 30, each with a new look-alike, among so many others that no k is too large by count.
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(24), 30)
    centres = rng.normal(size=(12, 32))[np.arange(24) % 12] + rng.normal(0, 0.4, (24, 32))
    x = centres[truth] + rng.normal(0, 0.25, (720, 32))
    y = np.where((truth < 2) & (np.arange(720) % 2 == 0), truth, -1)
    model = SemiInfomap(n_jobs=1).fit(x, y)
    assert model.n_clusters_ == 24 and not model.k_scores_.set_index("k").allowed[64]


@given(seeds, st.integers(1, 8))
def test_merging_equals_the_plain_loop(seed, wanted):
    rng = np.random.default_rng(seed)
    x, clusters = unit(rng.normal(size=(60, 4))), by_size(rng.integers(12, size=60))
    table, expected = nearest(x, 40), clusters.copy()
    while len(sizes := Counter(expected)) > wanted:
        smallest = min(sizes, key=lambda c: (sizes[c], c))
        inside = expected == smallest
        reached, cosine = expected[table.ids[inside]], table.cosine[inside]
        expected[inside] = max(set(reached.flat) - {smallest}, key=lambda c: cosine[reached == c].mean())
    assert np.array_equal(merge_smallest(clusters, wanted, x, table), by_size(expected))


def test_islands_merge_too():
    x = np.repeat([[1, 0, 0], [0, 0, 1], [1, 1, 0]], [9, 8, 6], axis=0) + 0.0
    clusters = SemiInfomap(k=6, n_categories=2).fit_predict(x + np.random.default_rng(0).normal(0, 0.01, x.shape))
    assert clusters.tolist() == [0] * 9 + [1] * 8 + [0] * 6


def test_k_given():
    x, y, _ = blobs()
    assert set(SemiInfomap(k=3, n_categories=6).fit_predict(x, y)) == set(range(6))
    with pytest.warns(UserWarning, match="9 categories were asked for, but Infomap found only 6"):
        SemiInfomap(k=15, n_categories=9).fit(x, y)
    with pytest.raises(ValueError, match="below the 3 known classes"):
        SemiInfomap(n_categories=2).fit(x, y)


def test_no_edge_names_the_setting():
    with pytest.warns(UserWarning, match="lower threshold"):
        assert (SemiInfomap(k=5, threshold=1).fit_predict(blobs()[0]) == -1).all()


def test_no_label_takes_a_fixed_k_and_says_so():
    with pytest.warns(UserWarning, match="k is 15"):
        assert SemiInfomap().fit(blobs()[0]).n_clusters_ == 6


@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "NaN or infinity"), (np.inf, "NaN or infinity"), (0, "only zeros")]
)
def test_bad_vectors_are_named_by_row(value, fault):
    x = blobs()[0]
    x[[3, 77]] = value
    with pytest.raises(ValueError, match=f"^2 of the vectors hold {fault}, first in rows 3, 77$"):
        SemiInfomap().fit(x)


@pytest.mark.parametrize("y", [["a", "b", "c"], [0, 1], [0.5, 1, 2], [0, np.nan, 1], [0, None, 1]])
def test_bad_labels_are_refused(y):
    with pytest.raises(ValueError, match=r"\by\b"):
        SemiInfomap().fit(np.eye(3), y)


def test_no_n_by_n_matrix_is_held():
    x = np.random.default_rng(0).normal(size=(12_000, 8))
    tracemalloc.start()
    SemiInfomap(k=4).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) ** 2 / 4  # bytes; even a matrix of booleans would be four times this


@pytest.mark.parametrize("imports", ["infomap, faiss", "faiss, infomap"])
def test_an_unguarded_script_with_either_import_order(tmp_path, imports):
    (tmp_path / "script.py").write_text(
        f"import {imports}, numpy as np\n"
        "from mgce import SemiInfomap\n"
        "truth = np.arange(400) % 4\n"
        "x = np.eye(4)[truth] + np.random.default_rng(0).normal(0, 0.1, (400, 4))\n"
        "print(SemiInfomap(n_jobs=2).fit(x, np.where(truth < 2, truth, -1)).n_clusters_)\n"
    )
    result = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert result.stdout == "4\n"


EXPECTED_FAILURES = {"check_estimators_dtypes": "its integer data hold a row of zeros, which has no direction"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([SemiInfomap(k=20)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="past the limit"):
        SemiInfomap(k=40_000).fit(np.ones((40_000, 2)))

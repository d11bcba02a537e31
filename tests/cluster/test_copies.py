import numpy as np
import pytest

from mgce import MGCE, SemiInfomap
from mgce.cluster.merge import join_copies
from mgce.cluster.neighbours import nearest, unit


@pytest.mark.parametrize("search", ["faiss", "torch"])
@pytest.mark.parametrize(("copies", "k"), [(40, 14), (200, 3)])
def test_identical_vectors_share_a_cluster(search, copies, k):
    truth = np.repeat(np.arange(3), copies)
    x = np.eye(3, 8)[truth]
    assert SemiInfomap(k=k, search=search).fit_predict(x).tolist() == truth.tolist()
    run = MGCE(k=k, search=search, device="cpu", verbose=False).fit_vectors(x)
    assert run.assignments_.category.tolist() == [f"new-00{c + 1}" for c in truth]


def test_vectors_that_are_only_close_are_left_apart():
    x = unit(np.array([[1, 0], [1, 1e-3], [1, 2e-3], [1, 0]]))
    assert join_copies(np.arange(4), x, nearest(x, 2)).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("bad", [{"k": 1}, {"k": "best"}, {"threshold": 2}, {"min_size": 0.5}, {"edges": "mine"}])
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))}="):
        SemiInfomap(**bad).fit(np.eye(3))

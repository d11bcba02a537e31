"""Labels, vectors and images as people pass them from Python."""

import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from mgce.data.collection import Collection, check_vectors, checked_truth


def labels_of(labels):
    return Collection.of_vectors(np.eye(len(labels)), labels).labels


@pytest.mark.parametrize("gap", [-1, -1.0, np.nan, None, ""])
@pytest.mark.parametrize("kind", [list, np.array, lambda x: list(np.array(x)), lambda x: pd.Series(np.array(x))])
def test_a_gap_is_no_label_whatever_numpy_makes_of_it(kind, gap):
    assert labels_of(kind(["rose", gap, "NA"])) == ["rose", None, "NA"]


def test_numbers_are_names_and_text_in_a_list_is_as_typed():
    assert labels_of(torch.tensor([3, -1])) == labels_of([3.0, np.nan]) == ["3", None]
    with pytest.warns(UserWarning, match="'-1' is taken as a class"):
        assert labels_of(["-1", "007"]) == ["-1", "007"]


def test_two_encodings_of_an_accent_are_one_class():
    apart = unicodedata.normalize("NFD", "Rötel")
    assert labels_of([apart, "Rötel"]) == ["Rötel"] * 2
    assert labels_of([apart]) == [apart]  # as stored runs have it


def test_truth_in_numbers_takes_the_labels_names():
    assert checked_truth(np.array([4, 4, 2, 9]), ["rose", None, "iris", None]) == ["rose", "rose", "iris", "9"]
    assert checked_truth([4, 2, 0], ["0", "1", None]) == ["0", "1", "0 (new)"]
    assert checked_truth(list("aabb"), ["a", "a", "a", "b"]) == list("aabb")  # one label is wrong
    with pytest.raises(ValueError, match="do not match one to one"):
        checked_truth([4, 2], ["rose", "rose"])
    with pytest.raises(ValueError, match="lacks image 1"):
        checked_truth([4, -1], ["rose", None])


def test_tensors_are_converted():
    x = torch.tensor([[1.0, 0.5], [-2.0, 0.25]], requires_grad=True)
    for given in (x, x.bfloat16(), list(x.bfloat16())):
        assert check_vectors(given).tolist() == x.tolist()


def test_an_image_that_is_closed_or_cut_short_is_named(photos):
    with Image.open(photos[0][0]) as closed:
        pass
    cut = Image.open(io.BytesIO(photos[0][0].read_bytes()[:300]))
    for image, name in ((closed, "image 1 .*red0.png"), (cut, "image 1")):
        with pytest.raises(ValueError, match=f"{name} is closed or cut short"):
            Collection.of([photos[0][1], image])

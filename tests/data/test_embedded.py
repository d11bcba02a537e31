"""The letters and the Fashion-MNIST sample."""

import colorsys

import numpy as np
import pandas as pd
import pytest
from pathvalidate import is_valid_filename

from mgce import load_dataset
from mgce.data.hierarchy import hierarchy_of
from mgce.data.readers import HERE


@pytest.fixture(scope="module")
def demo():
    return load_dataset("demo")


def test_both_have_known_and_new_classes(demo):
    counts = "500 labelled and 1,500 unlabelled images"
    assert repr(demo) == f"demo: {counts}; 25 of 50 classes are known"
    assert repr(load_dataset("fashion")) == f"fashion: {counts}; 5 of 10 classes are known"


def test_every_character_is_in_every_credited_typeface_in_under_2_mb(demo):
    counts = pd.crosstab(demo.truth, demo.attributes.typeface)
    assert counts.shape == (50, 40) and (counts == 1).all(axis=None)
    assert set(counts) == set(pd.read_csv(HERE / "letters/typefaces.csv").typeface)
    assert (HERE / "letters/images.npz").stat().st_size < 2_000_000


def test_the_class_names_can_be_folders_on_any_disk_and_cells_of_a_spreadsheet(demo):
    assert len({name.casefold() for name in demo.classes}) == 50
    assert all(is_valid_filename(name) and name[0].isalpha() for name in demo.classes)


def test_each_group_of_look_alikes_has_known_and_new_classes(demo):
    shapes = hierarchy_of("demo", demo.classes)
    assert list(shapes["class"]) == demo.classes
    known = shapes["class"].isin(demo.labels)
    assert (known.groupby(shapes["shape"]).nunique() == 2).all()


def test_a_subset_keeps_each_images_colour(demo):
    some = demo.cut(per_class=10, class_share=0.2)
    hues = np.array([360 * colorsys.rgb_to_hls(*image[0, 0] / 255)[0] for image in some.images])
    green = some.attributes.colour == "green"
    assert green.any() and (abs(hues[green] - 120) < 32).all() and (abs(hues[~green] - 120) > 28).all()

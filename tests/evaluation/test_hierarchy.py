from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mgce import evaluate
from mgce.evaluation.errors import concepts_by_expert
from mgce.evaluation.hierarchy_plots import plot_hierarchy, plot_tree

TONES = pd.DataFrame({"class": ["red", "yellow", "green", "blue", "grey"], "tone": ["warm"] * 2 + ["cool"] * 3})


@pytest.fixture
def planted(fitted, photos):
    """The run, with concepts that go from nothing to the classes (base), their halves (fine) and the tones (coarse)."""
    truth = np.arange(80) // 16
    last = np.stack([truth, np.arange(80) // 8, np.isin(truth, [0, 3])])
    last[:, [label is not None for label in photos[1]]] = 0  # labelled images must not count
    run = fitted[0].run_
    run = replace(run, trace=run.trace | {"concepts": np.stack([np.full_like(last, -1), last])})
    return SimpleNamespace(run_=run, _images=photos[0])


def test_each_expert_agrees_with_its_own_level(planted):
    found = evaluate(planted, hierarchy=TONES)
    assert list(found.hierarchy) == ["epoch", "expert", "level", "ami"]
    ami = found.hierarchy.set_index(["epoch", "expert", "level"]).ami
    assert len(ami) == 2 * 3 * 2
    assert ami[0].abs().max() < 1e-9  # outliers alone agree with nothing
    assert set(ami[1].index[ami[1] > 0.999]) == {("base", "class"), ("coarse", "tone")}
    assert ami[1, "coarse", "tone"] > ami[1, "base", "tone"] > ami[1, "fine", "tone"] > 0
    line = plot_hierarchy(found).axes[1].lines[0]
    assert (line.get_label(), list(line.get_ydata())) == ("coarse", list(ami[:, "coarse", "tone"]))


def test_the_tree_counts_what_each_branch_holds(planted):
    texts = [text.get_text() for text in plot_tree(evaluate(planted), "red").axes[0].texts[:-1]]
    assert texts == ["coarse", "16 yellow\n8 red", "base", "8 red", "fine", "4 red", "4 red"]
    with pytest.raises(ValueError, match="class 'pink'"):
        plot_tree(evaluate(planted), "pink")


def test_experts_of_other_scales_go_by_number(planted):
    run = replace(planted.run_, metrics=planted.run_.metrics | {"expert_k": [10, 30, 20]})
    assert list(concepts_by_expert(run)) == ["expert 2", "expert 3", "expert 1"]


def test_a_hierarchy_that_lacks_a_class_is_refused_and_nothing_is_written(fitted, tmp_path):
    with pytest.raises(ValueError, match="lacks 1 of the 5 classes: 'grey'"):
        evaluate(fitted[1], out=tmp_path / "out", hierarchy=TONES[:4])
    assert not (tmp_path / "out").exists()

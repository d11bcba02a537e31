"""Each check against the usual wrong answers, which are the notebooks' solutions with one slip put in."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from lessons import code_cells, notebook_file, tagged
from scipy.optimize import linear_sum_assignment

from mgce.course import checks

CELLS = [cell for number in range(1, 6) for cell in code_cells(notebook_file(number))]
EXERCISES = {  # by the name of their check
    check.source.partition("(")[0]: f"{solution.source}\n{check.source}"
    for solution, check in pairwise(CELLS)
    if tagged(check, "check")
}
MASK = ".masked_fill(itself, -torch.inf)"
# For each check: what the solution has, what a student writes in its place, and what they must be told.
SLIPS = {
    "check_accuracy": [
        ("return hit", "hit", "returned nothing"),
        (", maximize=True", "", "the \\*most\\* hits"),
        ("class_of[clusters] == truth", "clusters == truth", "number means nothing"),
        ("class_of[clusters] == truth", "table.argmax(1)[clusters] == truth", "purity"),
        ("hit.mean(), ", "(hit[is_old].mean() + hit[~is_old].mean()) / 2, ", "not the mean of Old and New"),
        ("hit[~is_old].mean()", "np.bincount(clusters[~is_old]).max() / (~is_old).sum()", "Match once"),
        ("hit.mean(), hit[is_old].mean(), hit[~is_old].mean()", "hit.mean()", "shape"),
        ("hit.mean(), hit[is_old].mean(), hit[~is_old].mean()", "100, 100, 100", "per cent"),
    ],
    "check_graph": [
        ("np.where(others, s, -1)", "s", "the image itself in Eq. 8"),
        ("max(axis=1, keepdims=True)", "max(axis=1)", "maximum of row i"),
        ("(y[:, None] >= 0) & (y >= 0)", "(y[:, None] >= 0) | (y >= 0)", "-1 is no class"),
        ("(y[:, None] >= 0) & (y >= 0)", "(y[:, None] >= 0) == (y >= 0)", "no classmates"),
        ("strongest, 0)", "strongest, s)", "different classes get no edge"),
        ("strongest, 0)", "s, 0)", "not their own"),
        ("s > delta", "s >= delta", "must exceed"),
        (" * others", "", "no edge to itself"),
        ("rank < k", "rank <= k", "k counts the image itself"),
        ("np.argsort(-s,", "np.argsort(-weights,", "largest similarity"),
        ("rank < k", "(rank < k) | (rank < k).T", "direction"),
    ],
    "check_contrastive": [
        (MASK, "", "the image itself among its negatives"),
        ("-torch.inf", "0", "set it to -inf"),
        (" / tau", "", "left out the temperature"),
        (" / tau", " * tau", "multiplied by the temperature"),
        ("return -log_p", "return log_p", "sign is wrong"),
        ("log_p[other_view].mean()", "log_p[other_view].sum()", "summed over the batch"),
        ("roll(len(h) // 2,", "roll(1,", "row i \\+ B"),
        ("h, y = h[y >= 0], y[y >= 0]", "", "Unlabelled images take no part"),
        (" / positive.sum(dim=1)", "", "summed over a row's positives"),
        ("log_p.where(positive, 0)", "(log_p * positive)", "NaN"),
    ],
    "check_concepts": [
        ("concepts >= 0", "concepts >= -1", "An outlier"),
        (" / tau", "", "left out the temperature"),
        ("v[playing] @ mu.T / tau,", "(v[playing] @ mu.T / tau).softmax(1),", "softmax twice"),
        ("concepts[playing])", "(v[playing] @ mu.T).argmax(1))", "its nearest prototype"),
        ("mu = mu.clone()", "", "clone"),
        ("eta * mu[c_i] + (1 - eta) * v_i", "(1 - eta) * mu[c_i] + eta * v_i", "the prototype keeps"),
        ("F.normalize(eta * mu[c_i] + (1 - eta) * v_i, dim=0)", "eta * mu[c_i] + (1 - eta) * v_i", "unit length"),
        ("if c_i >= 0", "if True", "An outlier"),
        ("(1 - eta) * v_i", "(1 - eta) * v[concepts == c_i].mean(0) * (v_i == v[0]).all()", "one after the other"),
    ],
    "check_collaboration": [
        ("(p_r @ alignment / tau).softmax(dim=1)", "p_r @ alignment", "one softmax"),
        ("mu_r @ mu_0.T", "mu_0 @ mu_r.T", "transposed"),
        ("dim=1", "dim=0", "over the images"),
        ("alignment / tau", "alignment", "temperature"),
        ("(v_r @ mu_r.T / tau).softmax(dim=1)", "v_r @ mu_r.T", "one softmax"),
        ("(forward + backward) / 2", "forward", "one direction"),
        ("backward) / 2", "backward)", "factor 1/2"),
        ("2).mean()", "2).sum()", "summed over the images"),
        (".sum(dim=1)", "", "sums over the concepts"),
    ],
    "check_inference": [
        (">= min_size", "> min_size", "exactly min_size"),
        ("cosines[clusters == c].mean()", "cosines[clusters == c].sum()", "mean cosine"),
        ("sizes.argmin()", "sizes.argmax()", "smallest cluster moves"),
        ("while len", "if len", "until K clusters"),
        ("> n_categories", ">= n_categories", "nothing is merged"),
    ],
    "check_loss": [
        ("(1 - lam) * views", "views", "factor 1 - λ"),
        ("(1 - lam) * views + lam * labels", "lam * views + (1 - lam) * labels", "λ weighs the labels"),
        ("lam, tau_u, tau_l)", "lam, tau_l, tau_u)", "swapped the temperatures"),
        ("lam * labels", "lam * labels.item()", "gradient"),
        ("(1 - lam) * views + lam * labels", "((1 - lam) * views + lam * labels).item()", "gradient"),
        ("log_p.where(positive, 0)", "(log_p * positive)", "NaN"),
    ],
}


def submit(source):
    libraries = {"np": np, "torch": torch, "F": torch.nn.functional, "linear_sum_assignment": linear_sum_assignment}
    exec(source, vars(checks) | libraries)


@pytest.mark.parametrize("check", SLIPS | EXERCISES)
def test_a_solution_passes(check, capsys):
    submit(EXERCISES[check])
    assert capsys.readouterr().out == "Right.\n"


@pytest.mark.parametrize(("check", "right", "wrong", "advice"), [(c, *slip) for c in SLIPS for slip in SLIPS[c]])
def test_a_slip_is_named(check, right, wrong, advice):
    assert right in EXERCISES[check]
    with pytest.raises(AssertionError, match=advice):
        submit(EXERCISES[check].replace(right, wrong))

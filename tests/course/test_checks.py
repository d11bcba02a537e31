"""Each check against the usual slips, against mutants of the notebooks' solutions, and against other right answers."""

import ast
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from IPython.core.interactiveshell import InteractiveShell
from lessons import code_cells, notebook_file, tagged
from mutants import mutants
from scipy.optimize import linear_sum_assignment
from traitlets.config import Config

from mgce.course import checks
from mgce.course.judge import Wrong, judge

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
        ("return hit", "hit", "missing return"),
        ("class_of[paired_clusters] = paired_classes", "class_of[paired_classes] = paired_clusters", "backwards"),
        ("np.add.at(table, (clusters, truth), 1)", "table[clusters, truth] += 1", "each pair once"),
        (", maximize=True", "", "the \\*most\\* hits"),
        ("class_of[clusters] == truth", "clusters == truth", "number means nothing"),
        ("class_of[clusters] == truth", "table.argmax(1)[clusters] == truth", "purity"),
        ("hit.mean(), ", "(hit[is_old].mean() + hit[~is_old].mean()) / 2, ", "not the mean of Old and New"),
        ("hit[~is_old].mean()", "clustering_accuracy(truth[~is_old], clusters[~is_old]).all", "Match once"),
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
        ("np.where(others, s, -1)", "(np.fill_diagonal(s, -1) or s)", "eq_7 .* changed the caller's s"),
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
        ("mu_r @ mu_0.T", "mu_0 @ mu_r.T", "(?s)transposed.*mu_0 = "),
        ("dim=1", "dim=0", "over the images"),
        ("alignment / tau", "alignment", "temperature"),
        ("(v_r @ mu_r.T / tau).softmax(dim=1)", "v_r @ mu_r.T", "one softmax"),
        ("(forward + backward) / 2", "forward", "one direction"),
        ("backward) / 2", "backward)", "factor 1/2"),
        ("2).mean()", "2).sum()", "summed over the images"),
        (".sum(dim=1)", "", "sums over the concepts"),
    ],
    "check_inference": [
        ("sizes[clusters] >= min_size", "clusters < min_size", "not its number"),
        ("clusters = clusters.copy()", "", "with_k .* changed the caller's clusters"),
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
        ("(log_p.where(positive, 0).sum(dim=1) / positive.sum(dim=1))", "log_p[positive]", "each row's positives"),
        ("lam * labels", "lam * labels.item()", "gradient"),
        ("(1 - lam) * views + lam * labels", "((1 - lam) * views + lam * labels).item()", "gradient"),
        ("log_p.where(positive, 0)", "(log_p * positive)", "NaN"),
    ],
}

# Right answers that are written another way. The first settles ties in another way, too.
OTHER_WAYS = """
def accuracy(truth, clusters, is_old):
    table = pd.crosstab(truth, clusters).iloc[::-1, ::-1]
    rows, columns = linear_sum_assignment(-table.to_numpy())
    pairs = set(zip(table.index[rows], table.columns[columns]))
    hit = np.array([pair in pairs for pair in zip(truth, clusters)])
    return [hit.mean(), hit[is_old].mean(), hit[~is_old].mean()]

def eq_7(s, y, delta):
    s = s.copy()
    np.fill_diagonal(s, 0)
    a = np.zeros_like(s)
    for i, j in np.ndindex(s.shape):
        if min(y[i], y[j]) >= 0:
            a[i, j] = s[i].max() if y[i] == y[j] and i != j else 0
        elif s[i, j] > delta:
            a[i, j] = s[i, j]
    return a

def eq_9(weights, s, k):
    kept = np.zeros_like(weights)
    for i, row in enumerate(np.argsort(s)[:, ::-1][:, 1:k]):
        kept[i, row] = weights[i, row]
    return kept

def views_loss(h, tau):
    logits = F.normalize(h) @ F.normalize(h).T / tau
    return F.cross_entropy(logits - 1e9 * torch.eye(len(h)), torch.arange(len(h)).roll(len(h) // 2))

def labels_loss(h, y, tau):
    weights = (h[y != -1] @ h[y != -1].T / tau).exp()
    p = weights / (weights.sum(1) - weights.diag())[:, None]
    same = (y[y != -1] == y[y != -1, None]).float().fill_diagonal_(0)
    return -((same * (p + 1e-8).log()).sum(1) / same.sum(1)).mean()

def eq_1(h, y, lam, tau_u, tau_l):
    return (1 - lam) * views_loss(h, tau_u) + lam * labels_loss(h, y, tau_l)

def eq_11(v, mu, concepts, tau):
    return F.cross_entropy(v @ mu.T / tau, concepts, ignore_index=-1).item()

def eq_12(mu, v, concepts, eta):
    rows = list(mu)
    for i in (concepts != -1).nonzero()[:, 0]:
        moved = v[i].lerp(rows[concepts[i]], eta)
        rows[concepts[i]] = moved / moved.norm()
    return torch.stack(rows)

def translate(v_r, mu_r, mu_0, tau):
    return F.softmax(F.softmax(v_r @ mu_r.T / tau) @ F.cosine_similarity(mu_r[:, None], mu_0, -1) / tau)

def eq_19(p, q):
    return sum(F.kl_div((a + 1e-8).log(), b, reduction="batchmean") for a, b in ((p, q), (q, p))) / 2

def without_k(clusters, min_size):
    return [c if list(clusters).count(c) >= min_size else -1 for c in clusters]

def with_k(clusters, z, n_categories):
    groups = [np.flatnonzero(clusters == c) for c in np.unique(clusters)[::-1]]
    while len(groups) > n_categories:
        smallest, *groups = sorted(groups, key=len)
        best = np.argmax([(z[smallest] @ z[group].T).mean() for group in groups])
        groups[best] = np.r_[groups[best], smallest]
    return sum(10 * i * np.isin(range(len(z)), group) for i, group in enumerate(groups))
"""
LIBRARIES = vars(checks) | {"pd": pd, "linear_sum_assignment": linear_sum_assignment}
FUNCTIONS = {  # by name: its definition, and the name of its check
    node.name: (node, check) for check, source in EXERCISES.items() for node in ast.parse(source).body[:-1]
}


def submit(source):
    exec(source, names := dict(LIBRARIES))
    return names


@pytest.mark.parametrize("check", SLIPS | EXERCISES)
def test_a_solution_passes_however_it_is_written(check, capsys, recwarn):
    submit(EXERCISES[check])
    submit(OTHER_WAYS + EXERCISES[check].splitlines()[-1])
    assert capsys.readouterr().out == 2 * "Right.\n"
    assert not recwarn  # of F.softmax without a dim, which would cost the points under nbgrader


@pytest.mark.parametrize(("check", "right", "wrong", "advice"), [(c, *slip) for c in SLIPS for slip in SLIPS[c]])
def test_a_slip_is_named(check, right, wrong, advice):
    assert right in EXERCISES[check]
    with pytest.raises(Wrong, match=advice):
        submit(EXERCISES[check].replace(right, wrong))


def inputs_like_the_notebooks(name, seed):
    """Larger than the checks' own, and drawn in another way."""
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    h, mu, mu_0 = (F.normalize(torch.randn(n, 6, generator=generator)) for n in (120, 9, 7))
    z, y = h.double().numpy(), rng.integers(-1, 9, 120)
    twice, tau = torch.tensor(y[:60]).repeat(2), rng.choice([0.07, 0.3, 1])
    truth = rng.choice(7, 3000, p=rng.dirichlet(np.ones(7)))
    clusters = rng.permutation(np.repeat(rng.permutation(6), [1, 3, 9, 14, 33, 60]))
    return {
        "accuracy": (truth, rng.integers(2, size=3000) + rng.integers(3 + 2 * seed, size=7)[truth], truth < 3),
        "eq_7": (z @ z.T, y, seed / 10),
        "eq_9": (rng.random((120, 120)) * (1 - np.eye(120)), z @ z.T, 2 + 9 * seed),
        "views_loss": (h, tau),
        "labels_loss": (h, twice, tau),
        "eq_1": (h, twice, 0.1 + seed / 10, 0.8, tau),
        "eq_11": (h, mu, torch.tensor(y), tau),
        "eq_12": (mu, h, torch.tensor(y), 0.1 + seed / 10),
        "translate": (h, mu, mu_0, tau),
        "eq_19": (h.softmax(1), (3 * h.flip(0)).softmax(1)),
        "without_k": (clusters, 1 + 2 * seed),
        "with_k": (clusters, z, 1 + seed),
    }[name]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_mutant_passes_only_if_it_gives_the_same_answers(name, monkeypatch):
    definition, check = FUNCTIONS[name]
    solved = submit(EXERCISES[check].rpartition("\n")[0])
    monkeypatch.setattr(checks, "judge", lambda yours, *rest: yours.__name__ == name and judge(yours, *rest))
    view = (lambda clusters: pd.factorize(clusters)[0]) if name == "with_k" else np.asarray
    refused = 0
    for source in mutants(definition):
        exec(compile(source, "cell", "exec"), names := dict(solved))
        try:
            exec(EXERCISES[check].splitlines()[-1], names)
        except Wrong as wrong:
            assert str(wrong).startswith(f"{name} is not right yet.")
            refused += 1
            continue
        for inputs in (inputs_like_the_notebooks(name, seed) for seed in range(8)):
            given = deepcopy(inputs)
            assert np.allclose(view(names[name](*given)), view(solved[name](*inputs)), atol=1e-4), source
            assert all(map(np.array_equal, given, inputs)), source
    assert refused > 30


def test_a_failure_shows_a_small_input_and_both_answers_but_no_traceback(capsys):
    shell = InteractiveShell(user_ns=dict(LIBRARIES), config=Config(HistoryManager={"enabled": False}))
    wrong = EXERCISES["check_inference"].replace("sizes[clusters] >= min_size", "sizes[clusters] >= 2")
    assert not shell.run_cell(wrong).success
    first, _, *lines = capsys.readouterr().out.splitlines()
    shown = dict(line.split(" = ") for line in lines)
    assert (first.strip(), list(shown)) == ("without_k is not right yet.", ["clusters", "min_size", "right", "yours"])
    assert len(shown["clusters"]) < 30
    assert shown["right"] != shown["yours"]

    assert not shell.run_cell(EXERCISES["check_inference"].replace("np.bincount", "np.bin_count")).success
    said = capsys.readouterr().out
    assert "AttributeError" in said
    assert "sizes = np.bin_count(clusters)" in said
    assert "judge" not in said

"""A few hundred small collections go through fit, predict, a review and a round. Some are images, and train."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mgce import MGCE, Review, update

QUIET = {"verbose": False, "report": False, "workers": 1, "device": "cpu"}
BATCHES, EACH = 10, 20

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # such as that there are too few labels to choose k


def collection(seed):
    """2 to 300 vectors, mostly few, with 0 to 95% labelled, often with duplicates, and with or without K."""
    rng = np.random.default_rng(seed)
    n = {0: 2, 1: 3, 2: 300, 3: 300}.get(seed, round(2 * 150 ** (rng.random() ** 1.8)))
    n_classes = int(rng.integers(1, min(n, 12) + 1))
    truth = rng.choice(n_classes, n, p=rng.dirichlet(np.full(n_classes, 2.0)))
    x = rng.normal(size=(n_classes, 12))[truth] + rng.choice([0.05, 0.3, 1]) * rng.normal(size=(n, 12))
    copies = rng.choice(n, round(n * rng.choice([0, 0, 0.2, 0.7])), replace=False)
    originals = rng.choice(n, len(copies))
    x[copies], truth[copies] = x[originals], truth[originals]

    known = np.flatnonzero(truth < rng.integers(1, n_classes + 1))
    labelled = set(rng.permutation(known)[: int(n * rng.choice([0, 0.1, 0.3, 0.6, 0.95]))])
    labels = [f"class {truth[row]}" if row in labelled else None for row in range(n)]
    count = {"n_categories": len(set(truth))} if rng.random() < 0.4 else {}
    return x, labels, [f"{row}.jpg" for row in range(n)], count


def as_files(x, folder):
    """Each vector becomes four coloured squares."""
    folder.mkdir(parents=True)
    files = np.array([folder / f"{row}.png" for row in range(len(x))])
    for vector, file in zip(x, files, strict=True):
        pixels = (128 + 50 * vector).clip(0, 255).astype(np.uint8).reshape(2, 2, 3)
        Image.fromarray(pixels).resize((32, 32), Image.Resampling.NEAREST).save(file)
    return files


def partition(table):
    return {frozenset(rows.path) if name else ("none", *sorted(rows.path)) for name, rows in table.groupby("category")}


def act(review, rng):
    table, names = review.table, rng.permutation(review.categories.index).tolist()
    some = rng.choice(table.path, min(len(table), 2), replace=False).tolist()
    actions = [lambda: review.move(some, "moved"), lambda: review.junk(some), lambda: review.group(some), review.undo]
    if names:
        actions += [lambda: review.name(names[0], "named"), lambda: review.reject(names[0])]
        actions += [lambda: review.confirm(names), lambda: review.exclude(some, names[0])]
        actions += [lambda: review.more_like(names[0])]
    if len(names) > 1:
        actions += [lambda: review.merge(names[0], names[1]), lambda: review.keep_apart(names[0], names[1])]
    for question in review.questions(1):
        actions += [lambda question=question: review.answer(question, [None, *question.choices][-1])]
    actions[rng.integers(len(actions))]()


def go_through(seed, recipe, folder, backbone=None):
    """On vectors, unless `backbone` has the settings of one."""
    (x, labels, paths, settings), rng = collection(seed), np.random.default_rng(seed)
    new = np.r_[x[:2], rng.normal(size=(1, 12))]
    fit, predict = MGCE.fit_vectors, MGCE.predict_vectors
    if recipe == "mgce" and len(x) > 20 and seed % 20 != 3:  # Algorithm 1 would take most of the test's time
        settings["k"] = int(rng.choice([3, 10, 30]))
    if backbone:
        x, new, fit, predict = as_files(x, folder / "images"), as_files(new, folder / "new"), MGCE.fit, MGCE.predict
        paths, settings = list(map(str, x)), backbone | {"epochs": 2, "k": "auto"} | settings
    settings |= {"recipe": recipe, **QUIET}

    model = fit(MGCE(**settings), x, labels, paths=paths, out=folder / "run")
    table, given = model.assignments_, pd.Series(labels).dropna()
    assert table.category[given.index].tolist() == given.tolist()
    assert table.confidence.between(0, 1).all()
    assert len(set(table.category) - {""}) == model.metrics_["n_categories"] <= settings.get("n_categories", len(x))

    if recipe == "plus":
        order, other = rng.permutation(len(x)), {name: f"{rng.random():.6f}" for name in sorted(set(given))}
        renamed = [other.get(labels[i]) for i in order]
        shuffled = fit(MGCE(**settings), x[order], renamed, paths=[paths[i] for i in order])
        assert partition(shuffled.assignments_) == partition(table)

    review = Review.open(folder / "run")
    for _ in range(3):
        act(review, rng)
    assert set(predict(model, new).category) <= {"", *review.categories.index}

    reviewed, decided = review.table, review.decisions.placed | review.decisions.junk
    after = update(folder / "run", folder / "next", **QUIET)
    assert after.assignments_.category[decided].tolist() == reviewed.category[decided].tolist()
    for name, rows in review.decisions.ruled_out.items():
        assert name not in set(after.assignments_.category[list(rows)]) - {""}
    assert set(predict(after, new).category) <= {"", *after.assignments_.category}


@pytest.mark.parametrize("batch", range(BATCHES))
def test_none_crashes_and_neither_names_nor_order_change_a_result_of_plus(batch, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    for seed in range(batch * EACH, (batch + 1) * EACH):
        try:
            go_through(seed, ("plus", "mgce")[seed % 2], tmp_path / str(seed))
        except Exception as error:
            error.add_note(f"collection {seed}")
            raise


@pytest.mark.parametrize("recipe", ["plus", "mgce"])
@pytest.mark.parametrize("seed", [0, 1, 6, 7, 15])
def test_nor_do_they_with_images_and_training(seed, recipe, tiny, tmp_path):
    go_through(seed, recipe, tmp_path, tiny)

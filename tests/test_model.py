from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.exceptions import NotFittedError

from mgce import MGCE, clustering_accuracy
from mgce.backbone.weights import load_vit
from mgce.cluster.neighbours import nearest_among, unit
from mgce.network import Network


def test_known_colours_get_their_names_and_new_ones_numbers(fitted, photos):
    table, metrics = fitted[0].assignments_.assign(truth=photos[2]), fitted[0].metrics_
    assert list(fitted[0].assignments_) == ["path", "category", "status", "confidence"]
    found = table.groupby("truth").category.agg(set).to_dict()
    assert [found[name] for name in ("red", "green", "blue")] == [{"red"}, {"green"}, {"blue"}]
    assert found["yellow"] ^ found["grey"] == {"new-001", "new-002"}
    assert table.status.value_counts().to_dict() == {"labelled": 24, "known": 24, "new": 32}
    assert table.confidence.between(0, 1).all()
    assert [metrics[name] for name in ("n_categories", "n_categories_given", "all", "names")] == [5, False, 1, 1]
    assert fitted[0].history_.epoch.tolist() == [1, 2]


def test_the_reported_accuracy_is_that_of_the_table_at_the_last_epoch(tiny, photos):
    files, labels, truth = photos
    model = MGCE(**tiny | {"k": 3}).fit(files, labels, truth=truth)
    table = model.assignments_.assign(truth=truth).query("status != 'labelled'")
    clusters = np.where(table.status == "outlier", -1, pd.factorize(table.category)[0])
    assert model.metrics_["all"] == clustering_accuracy(table.truth, clusters).all == model.history_["all"].iloc[-1] < 1


@pytest.mark.parametrize("recipe", ["mgce", "plus"])
def test_one_seed_gives_one_result_whatever_the_hidden_labels(tiny, photos, recipe):
    files, labels, truth = photos
    shuffled = [
        label or other for label, other in zip(labels, np.random.default_rng(0).permutation(truth), strict=True)
    ]
    settings = tiny | {"k": "auto", "recipe": recipe}
    first, second = (MGCE(**settings).fit(files, labels, truth=classes) for classes in (truth, shuffled))
    assert first.assignments_.equals(second.assignments_)
    assert np.array_equal(first.embeddings_, second.embeddings_)
    assert first.metrics_["all"] > second.metrics_["all"]
    assert not np.array_equal(first.embeddings_, MGCE(**settings, seed=1).fit(files, labels).embeddings_)


BLOCK = {
    f"last.block.{layer}.{kind}"
    for layer in ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
    for kind in ("weight", "bias")
}
INSTANCE = {"classifier"} | {f"instance_head.{kind}.{i}" for kind in ("weights", "biases") for i in range(3)}
EXPERTS = {f"expert_heads.{kind}.{i}" for kind in ("weights", "biases") for i in range(2)}


@pytest.mark.parametrize(
    ("switch", "expected"),
    [
        ({}, BLOCK | INSTANCE | EXPERTS),
        ({"irl": False}, BLOCK | EXPERTS),
        ({"crl": False}, BLOCK | INSTANCE),
        ({"epochs": 0}, set()),
    ],
    ids=["all", "no irl", "no crl", "frozen"],
)
def test_exactly_these_parameters_change(tiny, photos, switch, expected):
    model, vit = MGCE(**tiny | switch).fit(*photos[:2]), load_vit(tiny["backbone"], 32)
    before, after = Network(vit, 3, model.config).state_dict(), model.network_.state_dict()
    assert {name for name in before if not torch.equal(before[name], after[name])} == expected
    torch.testing.assert_close(model.fitted_.vit.state_dict(), vit.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("switch", "n_experts", "zero"),
    [
        ({"irl": False, "me": False}, 1, {"instance_loss", "collaborative_loss"}),
        ({"crl": False}, 1, {"concept_loss", "collaborative_loss"}),
        ({"cl": False}, 3, {"collaborative_loss"}),
        ({"scales": [1, 0.6, 1.6, 0.4]}, 4, set()),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_switches_remove_their_losses(tiny, photos, switch, n_experts, zero):
    model = MGCE(**tiny | switch).fit(*photos[:2])
    assert {name for name in model.history_.filter(like="loss") if not model.history_[name].any()} == zero
    assert model.trace_["concepts"].shape == (3, n_experts, 80)


@pytest.mark.parametrize(
    "change",
    [
        {"recipe": "paper"},
        {"recipe": "authors"},
        {"head_depth": 0},
        {"head_depth": 1},
        {"head_depth": 3},
        {"heads_start_equal": True},
        {"views": 0},
        {"views": 1},
        {"views": 4},
        {"alpha": 0.5},
        {"ratio": 0.2},
        {"n_categories": 5},
        {"precision": "bfloat16"},
        {"precision": "float16"},
        pytest.param({"device": "cuda", "precision": "float16", "epochs": 4}, marks=pytest.mark.gpu),
        pytest.param({"device": "cuda", "precision": "auto", "epochs": 4}, marks=pytest.mark.gpu),
        pytest.param({"device": "cuda", "views": 0, "epochs": 4}, marks=pytest.mark.gpu),
        pytest.param({"device": "cuda", "search": "faiss", "epochs": 4}, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_a_setting_changes_training_and_the_colours_are_still_found(tiny, photos, fitted, change):
    files, labels, truth = photos
    model = MGCE(**tiny | change).fit(files, labels, truth=truth)
    assert not np.array_equal(model.embeddings_, fitted[0].embeddings_)
    assert model.metrics_["all"] > 0.9
    assert model.predict(files[:1]).category[0] == "red"


def test_plus_clusters_and_predicts_halfway_between_trained_and_frozen_features(tiny, photos):
    model = MGCE(**tiny | {"recipe": "plus", "whiten": False, "duplicates": False, "lr": 0.1, "k": 4}).fit(*photos[:2])
    frozen, trained = unit(model.trace_["features"][0].astype(np.float32)), unit(model.embeddings_)
    assert (frozen * trained).sum(1).max() < 0.99
    np.testing.assert_allclose(model.run_.tensors["vectors"], unit(frozen + trained), atol=2e-3)
    with mock.patch("mgce.plus.placer.nearest_among", wraps=nearest_among) as search:
        model.predict(photos[0][:3])
    np.testing.assert_allclose(search.call_args.args[0][:3], model.run_.tensors["vectors"][:3], atol=5e-3)


def test_neither_names_nor_order_change_a_trained_run_of_plus(tiny, photos, tmp_path):
    files, labels, _ = photos
    order, other = np.random.default_rng(0).permutation(len(files)), {"red": "a", "green": "b", "blue": "c", None: None}
    settings = tiny | {"recipe": "plus", "k": "auto"}
    first = MGCE(**settings).fit(files, labels, out=tmp_path)
    second = MGCE(**settings).fit([files[row] for row in order], [other[labels[row]] for row in order])
    expected = first.assignments_.iloc[order].reset_index(drop=True).replace({"category": other})
    pd.testing.assert_frame_equal(second.assignments_, expected)
    assert np.array_equal(second.embeddings_, first.embeddings_[order])
    assert np.array_equal(second.trace_["concepts"], first.trace_["concepts"][..., order])


def test_reclustering_less_often_keeps_the_concepts_between(tiny, photos):
    model = MGCE(**tiny | {"epochs": 5, "recluster_every": 3, "k": 3}).fit(*photos[:2])
    assert model.history_.n_categories.notna().tolist() == [False, False, True, False, True]
    concepts = model.trace_["concepts"]
    assert [np.array_equal(concepts[0], later) for later in concepts[1:4]] == [True, True, False]


@pytest.mark.parametrize("recipe", ["mgce", "paper"])
def test_k_given_merges_to_k_and_drops_nothing(tiny, photos, recipe):
    model = MGCE(**tiny | {"k": 3, "n_categories": 5, "recipe": recipe}).fit(*photos[:2])
    assert [model.metrics_[name] for name in ("n_clusters", "n_outliers", "n_categories_given")] == [5, 0, True]
    assert model.network_.classifier.shape == (5, 128)
    assert "K = 5 was given" in model.summary()


def test_fewer_clusters_than_k_is_said(tiny, photos):
    with pytest.warns(UserWarning, match="9 categories were asked for, but Infomap found only 5"):
        assert MGCE(**tiny, n_categories=9).fit(*photos[:2]).metrics_["n_categories"] == 5


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("recipe", ["mgce", "paper", "authors", "plus"])
@pytest.mark.parametrize("rows", [[0, 1], [0, 1, 2, 4, 16, 17, 18, 20, 70]], ids=["two", "nine"])
@pytest.mark.parametrize("k", ["auto", 50])
def test_fewer_images_than_a_batch_or_k(tiny, photos, recipe, rows, k):
    model = MGCE(**tiny | {"recipe": recipe, "k": k}).fit([photos[0][i] for i in rows], [photos[1][i] for i in rows])
    assert model.assignments_.category[1] == "red"
    assert np.isfinite(model.history_.loss).all()


@pytest.mark.parametrize("batches", ["random", "balanced"])
@pytest.mark.parametrize(
    ("settings", "found", "advice"),
    [({"threshold": 1}, 0, "lower threshold"), ({"threshold": -1, "similarity": "shifted", "k": 80}, 1, "lower k")],
)
def test_without_concepts_training_goes_on_and_says_so(tiny, photos, settings, found, advice, batches):
    with pytest.warns(UserWarning) as caught:
        model = MGCE(**tiny | settings | {"ratio": 1, "concept_batch": batches}).fit(photos[0])
    assert "without its concept loss" in str(caught[0].message)
    assert advice in str(caught[-1].message)
    assert model.metrics_["n_categories"] == found
    assert (model.history_.concept_loss == 0).all()
    assert (model.history_.instance_loss > 0).all()


@pytest.mark.parametrize("recipe", ["mgce", "plus"])
def test_no_label_and_a_single_label(tiny, photos, recipe):
    tiny = tiny | {"recipe": recipe}
    assert set(MGCE(**tiny).fit(photos[0]).assignments_.status) == {"new"}
    table = MGCE(**tiny).fit(photos[0], ["new-001"] + [None] * 79).assignments_
    assert table.category.tolist().count("new-001") == 16
    assert table.category.nunique() == 5


def test_labels_as_pandas_or_numpy_hold_them(tiny, photos):
    numbers = np.array([{"red": 7, "green": 8, "blue": 9, None: -1}[label] for label in photos[1]])
    for labels in (numbers, torch.tensor(numbers), pd.Series(numbers, range(80, 0, -1)).replace(-1, np.nan)):
        table = MGCE(**tiny | {"epochs": 0}).fit(photos[0], labels).assignments_
        assert set(table.category) == {"7", "8", "9", "new-001", "new-002"}


def test_pil_images_and_arrays(tiny, photos):
    images = [np.asarray(Image.open(file)) if i % 2 else Image.open(file) for i, file in enumerate(photos[0])]
    assert MGCE(**tiny).fit(images, photos[1], truth=photos[2]).metrics_["all"] == 1


def test_an_unreadable_image_keeps_its_row(tiny, photos, tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.warns(UserWarning, match="1 unreadable"):
        model = MGCE(**tiny).fit([tmp_path / "empty.jpg", *photos[0]], ["only here", *photos[1]])
    assert model.assignments_.status[:3].tolist() == ["unreadable", "known", "labelled"]
    assert np.isnan(model.embeddings_).any(1).tolist() == [True] + [False] * 80
    assert model.predict([tmp_path / "empty.jpg"]).status.tolist() == ["unreadable"]


def test_bad_input_is_refused_before_any_work(tiny, photos, tmp_path):
    files, labels, truth = photos
    model = MGCE(**tiny | {"backbone": "never loaded", "n_categories": 2})
    for arguments, message in [
        ((files, truth), "nothing to discover"),
        ((files, labels), "below the 3 known classes"),
        ((files, labels[1:]), "80 images and 79 labels"),
        (([],), "between 1 and"),
        ((tmp_path,), "a list"),
        ((np.zeros((9, 9, 3), np.uint8),), "not a single one"),
        (([*files, "gone.jpg"],), "missing, first gone.jpg"),
        (([np.zeros((4, 4, 3))],), "uint8"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(files)


def test_predict_places_new_images_alike_alone_or_together(fitted):
    colours = [(215, 45, 45), (225, 215, 50), (255, 0, 255)]
    images = [Image.new("RGB", (50, 40), colour) for colour in colours]
    model = fitted[0]
    together = model.predict(images * 4)
    assert together.category[:2].tolist() == ["red", model.assignments_.category[48]]
    assert together.status[:2].tolist() == ["known", "new"]
    for i, image in enumerate(images):
        assert model.predict([image]).iloc[0, 1:].equals(together.iloc[9 + i, 1:])


def test_transform_gives_the_runs_own_images_their_embeddings(fitted, photos, tmp_path):
    (tmp_path / "empty.jpg").touch()
    features = fitted[0].transform([tmp_path / "empty.jpg", *photos[0][::9]])
    np.testing.assert_allclose(features[1:], fitted[0].embeddings_[::9], atol=1e-5)
    assert np.isnan(features[0]).all()


def test_a_fit_leaves_nothing_behind_for_the_next(tiny, photos, fitted):
    model = MGCE(**tiny).fit_vectors(fitted[0].embeddings_, photos[1])
    assert (model.config.epochs, model.config_.epochs) == (2, 0)
    np.testing.assert_array_equal(model.fit(*photos[:2]).embeddings_, fitted[0].embeddings_)
    with pytest.raises(ValueError, match="places vectors"):
        model.fit_vectors(fitted[0].embeddings_, photos[1]).predict(photos[0][:1])


def test_the_frozen_result_comes_before_training(tiny, photos):
    early = []
    MGCE(**tiny).fit(*photos[:2], on_frozen=early.append)
    (run,), frozen = early, MGCE(**tiny | {"epochs": 0}).fit(*photos[:2]).run_
    assert (run.manifest["epochs"], run.assignments.equals(frozen.assignments)) == (0, True)
    clustering = {name: tensor for name, tensor in frozen.tensors.items() if not name.startswith("vit.")}
    torch.testing.assert_close(run.tensors, clustering, atol=0, rtol=0)


def test_predict_says_when_an_image_fits_nothing(tiny, photos):
    model = MGCE(**tiny, threshold=0.95).fit(*photos[:2])
    assert model.predict([Image.new("RGB", (40, 40), "white"), photos[0][0]]).status.tolist() == ["outlier", "known"]

"""A row of a table measures what its name and its caption say, or is refused while the batch is planned."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestCentroid

from mgce import MGCE, Study, clustering_accuracy, load_dataset
from mgce.cluster.kmeans import semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.data.split_file import split_table
from mgce.studies.results import load

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.filterwarnings("ignore::UserWarning")]
KMEANS = {"readout": "kmeans", "known_k": True}
PROTOTYPES = """
import torch
class Loss(torch.nn.Module):
    def __init__(self, n_features, n_clusters):
        super().__init__()
        self.head = torch.nn.Linear(n_features, n_clusters)
    def forward(self, batch):
        return self.head(batch.z).square().mean()
    def predict(self, z):
        return torch.zeros(len(z), dtype=torch.long)
"""


def one(**variant):
    return Study("Mine", None, {"Mine": variant})


def perfect(table, folder):
    """Features that are the true classes, and the table that names their rows."""
    np.save(folder / "x.npy", pd.get_dummies(table.truth).to_numpy(float))
    table.to_csv(folder / "rows.csv", index=False)
    return {"features": str(folder / "x.npy")}, {"paths": str(folder / "rows.csv")}


@pytest.mark.parametrize("readout", [KMEANS, {}])
def test_features_meet_the_images_by_path(run, colours, tmp_path, readout):
    shuffled = split_table(load_dataset(colours)).sample(frac=1, random_state=0).drop(columns="label")
    features, paths = perfect(shuffled, tmp_path)
    table = run(one(**features, **paths, **readout), colours, test_share=0.25)
    assert table[["all", "test_all"]].to_numpy().tolist() == [[1, 1]]


def test_a_bare_file_is_taken_only_where_its_order_is_known(run, colours, tmp_path):
    rows, whole = split_table(load_dataset(colours)), {"per_class": None}
    features, paths = perfect(rows, tmp_path)
    assert run(one(**features, **KMEANS), colours, **whole)["all"][0] == 1
    assert run(one(**features, **KMEANS), colours, split=paths["paths"], **whole)["all"][0] == 1
    with pytest.raises(ValueError, match=r'80 rows, and colours has 60 .* "paths"'):
        run(one(**features, **KMEANS), colours, test_share=0.25, **whole)
    with pytest.raises(ValueError, match="is of another split"):
        run(one(**features, **paths, **KMEANS), colours, split_seed=1, **whole)

    features, paths = perfect(rows.sample(frac=1, random_state=0), tmp_path)
    with pytest.raises(ValueError, match=r'may be in the order of .* "paths"'):
        run(one(**features, **KMEANS), colours, split=paths["paths"], **whole)
    assert run(one(**features, **paths, **KMEANS), colours, split=paths["paths"], **whole)["all"][0] == 1
    features, paths = perfect(rows[1:], tmp_path)
    with pytest.raises(ValueError, match="lacks 1 images"):
        run(one(**features, **paths, **KMEANS), colours, **whole)


def test_predictions_of_another_split_are_refused(run, tiny, colours, tmp_path):
    MGCE(**tiny | {"epochs": 0}).fit_dataset(load_dataset(colours), tmp_path / "run")
    theirs = one(predictions=str(tmp_path / "run/assignments.csv"))
    assert len(run(theirs, colours, per_class=None)) == 1
    with pytest.raises(ValueError, match="split"):
        run(theirs, colours, per_class=None, split_seed=1)


def test_a_set_is_cut_first_and_then_thinned(run):
    table = run("imbalance", epochs=0)
    assert table.n_images.tolist() == [np.geomspace(10, 10 / x, 10).round().sum() for x in (1, 3, 10)]


def test_every_readout_scores_the_held_out_images(run, colours, tmp_path):
    (tmp_path / "my.py").write_text(PROTOTYPES)
    variants = {name: {"readout": name, "known_k": True} for name in ("infomap", "classifier", "kmeans", "semi-kmeans")}
    variants["own"] = {"readout": "own", "known_k": True, "extra_loss": f"{tmp_path / 'my.py'}:Loss"}
    table = run(Study("Mine", None, variants), colours, test_share=0.25, per_class=None).set_index("variant")
    assert table.test_all.notna().all()
    assert table.test_all["own"] == 1 / 5  # it predicts one cluster
    assert "colours Held-out All" in (tmp_path / "figures/mine.md").read_text("utf-8")

    data, model = load_dataset(colours, test_share=0.25), MGCE.load(tmp_path / "colours" / table.run["semi-kmeans"])
    x, y = unit(model.embeddings_), pd.Index(model.run_.names["known"]).get_indexer(data.labels)
    nearest = NearestCentroid().fit(x, semi_supervised_kmeans(x, y, 5, 0))
    expected = clustering_accuracy(data.test.truth, nearest.predict(unit(model.transform(data.test.images))))
    assert table.test_all["semi-kmeans"] == pytest.approx(expected.all, abs=1e-4)


def test_shuffled_is_the_same_split_in_another_order(run, tmp_path):
    table = run(Study("Mine", None, {"listed": {}, "shuffled": {"shuffled": True}}), epochs=0)
    listed, shuffled = (pd.read_csv(tmp_path / "fashion" / name / "assignments.csv") for name in table.run)
    assert listed.path.tolist() != shuffled.path.tolist()
    assert set(listed.path[listed.status == "labelled"]) == set(shuffled.path[shuffled.status == "labelled"])
    assert set(listed.path) == set(shuffled.path)
    page = (tmp_path / "figures/mine.md").read_text("utf-8")
    assert "shuffled: split=shuffled" in page
    assert "one split, in two orders" in page


@pytest.mark.parametrize(
    ("variant", "said"),
    [
        ({"classifier": False, "readout": "classifier"}, "needs one that trains"),
        ({"irl": False, "readout": "classifier"}, "needs one that trains"),
        ({"epochs": 0, "readout": "classifier"}, "needs one that trains"),
        ({"readout": "own"}, "method predict"),
        ({"known_k": True, "n_categories": 12}, "give one of them"),
        ({"predictions": "p.csv", "readout": "kmeans"}, "readout would do nothing"),
        ({"features": "x.npy", "epochs": 5}, "epochs would do nothing"),
        ({"paths": "rows.csv"}, "no features"),
        ({"seed": 3}, "--seeds sets it"),
    ],
)
def test_a_row_that_can_mean_nothing_is_refused(run, variant, said):
    with pytest.raises(ValueError, match=said):
        run(one(**variant))
    assert not run.done


def test_the_caption_names_what_differs_between_data_sets_and_between_rows(run, colours, tmp_path):
    study = Study("Mine", None, {"plain": {}, "=1+1": {"n_categories": 8, "min_size": 2}})
    run(study, epochs=0)
    table = run(study, colours, epochs=0, threshold=0.9)
    assert table.k_given.tolist() == [False, True]
    for suffix in (".md", ".tex"):
        page = (tmp_path / f"figures/mine{suffix}").read_text("utf-8").replace(r"\_", "_")
        assert re.search("On colours, [^.]*threshold=0.9", page) and page.count("threshold=") == 1
        assert "=1+1: n_categories=8, min_size=2." in page
    assert ",'=1+1," in (tmp_path / "figures/colours/mine.csv").read_text("utf-8")  # no formula in a spreadsheet
    assert load("mine", tmp_path)["colours"].variant.tolist() == ["plain", "=1+1"]
    assert (tmp_path / "figures/mine.png").exists()


def test_many_outliers_are_never_silent(run, tmp_path):
    with pytest.warns(UserWarning, match=r"are outliers.*threshold=0.9999"):
        run(one(threshold=0.9999), epochs=0)
    assert "are outliers (see threshold" in (tmp_path / "figures/mine.md").read_text("utf-8")


def test_the_two_settings_never_share_a_table(run, tmp_path):
    run(one(epochs=0))
    run(one(epochs=0, min_size=2), laptop=True)
    assert "min_size" not in load("mine", tmp_path)["fashion"].settings[0]
    assert "min_size" in load("mine", tmp_path, laptop=True)["fashion"].settings[0]
    with pytest.raises(ValueError, match="two settings"):
        run("main", laptop=True, quick_paper=True)

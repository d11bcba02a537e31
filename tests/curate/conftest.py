import shutil

import numpy as np
import pytest

from mgce import MGCE, discover

FOLDERS = {"red": "<img src=x onerror=alert(1)>", "green": "=1+1", "blue": "-1"}


@pytest.fixture(scope="session")
def class_names():
    return FOLDERS


@pytest.fixture(scope="session")
def first_round(photos, tiny, tmp_path_factory):
    """A folder with `photos` under awkward names, one red image filed as blue and a broken one; and its `run`."""
    home = tmp_path_factory.mktemp("curated")
    for file, label in zip(*photos[:2], strict=True):
        place = home / "photos" / FOLDERS.get("blue" if file.stem == "red1" else label, "unlabelled")
        place.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place / file.name.replace("yellow0", '"><script>alert(2)#%'))
    (home / "photos/=1+1/broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.warns(UserWarning, match="1 unreadable"):
        discover(home / "photos", home / "run", **tiny | {"epochs": 0, "report": True})
    return home


@pytest.fixture
def home(first_round, tmp_path):
    """A copy of it to change."""
    shutil.copytree(first_round, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "run/config.json"
    config.write_text(config.read_text().replace(str(first_round), str(tmp_path)))
    return tmp_path


@pytest.fixture(scope="session")
def blob_vectors():
    """Six far-apart groups of 15 vectors, a0 to f14. Those of a and b have four labels each."""
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(6), 15)
    x = 3 * rng.normal(size=(6, 16))[truth] + 0.6 * rng.normal(size=(90, 16))
    paths = [f"{letter}{i}" for letter in "abcdef" for i in range(15)]
    labels = [{"a": "ant", "b": "bee"}.get(path[0]) if int(path[1:]) < 4 else None for path in paths]
    return x, labels, paths


@pytest.fixture(scope="session")
def blobs_run(blob_vectors, tmp_path_factory):
    (x, labels, paths), truth = blob_vectors, np.repeat(np.arange(6), 15)
    folder = tmp_path_factory.mktemp("blobs") / "run"
    model = MGCE(recipe="plus", k=10, workers=1, verbose=False, report=False, device="cpu")
    found = model.fit_vectors(x, labels, out=folder, paths=paths).assignments_.category
    assert found.nunique() == 6
    assert (found.groupby(truth).nunique() == 1).all()
    return folder


@pytest.fixture
def blobs(blobs_run, tmp_path):
    return shutil.copytree(blobs_run, tmp_path / "run")

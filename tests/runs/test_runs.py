import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from mgce import MGCE, config
from mgce.data.tables import write_table
from mgce.runs import checkpoint
from mgce.runs.assignments import read_assignments
from mgce.step import Step

FILES = {
    "config.json",
    "assignments.csv",
    "metrics.json",
    "history.csv",
    "trace.npz",
    "embeddings.npy",
    "model.safetensors",
}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_folder(fitted):
    folder = fitted[1]
    assert set(contents(folder)) == FILES
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1  # whoever may read one may read all
    manifest = json.loads((folder / "config.json").read_text())
    assert [manifest[name] for name in ("format_version", "device", "lam", "threshold")] == [1, "cpu", 0.35, 0.6]
    assert {"torch", "infomap", "faiss"} <= set(manifest["versions"])
    assert {"n_categories", "n_labelled", "n_unlabelled", "k", "seconds", "all", "old", "new"} <= set(
        fitted[0].metrics_
    )


def test_save_move_load(fitted, photos, tmp_path, tiny, empty_cache):
    model = fitted[0]
    model.save(tmp_path / "saved")
    moved = shutil.move(tmp_path / "saved", tmp_path / "moved")
    manifest = json.loads((moved / "config.json").read_text())
    (moved / "config.json").write_text(json.dumps(manifest | {"device": "cuda:7", "backbone": "/gone/w.pth"}))
    loaded = MGCE.load(moved, backbone=tiny["backbone"], device="cpu", precision="float32")
    pd.testing.assert_frame_equal(loaded.assignments_, model.assignments_)
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    pd.testing.assert_frame_equal(loaded.predict(photos[0][::9]), model.predict(photos[0][::9]))
    assert loaded.metrics_ == model.metrics_


def test_other_weights_are_noticed(fitted, photos, tiny, tmp_path):
    weights = bytearray(Path(tiny["backbone"]).read_bytes())
    weights[len(weights) // 2] ^= 1
    (tmp_path / "other.safetensors").write_bytes(weights)
    with pytest.raises(ValueError, match="does not hold the weights that this run started from"):
        MGCE.load(fitted[1], backbone=tmp_path / "other.safetensors").predict(photos[0][:1])


def test_the_same_run_is_loaded_and_any_other_refused(fitted, photos, tiny, monkeypatch):
    files, labels, truth = photos
    folder, before = fitted[1], contents(fitted[1])
    monkeypatch.setattr("mgce.runs.fit.train", None)
    assert MGCE(**tiny, workers=1).fit(files, labels, truth=truth, out=folder).metrics_ == fitted[0].metrics_
    with pytest.raises(FileExistsError, match="seed is 0, not 1"):
        MGCE(**tiny, seed=1).fit(files, labels, truth=truth, out=folder)
    with pytest.raises(FileExistsError, match="images or labels differ"):
        MGCE(**tiny).fit(files, ["red", *labels[1:]], truth=truth, out=folder)
    assert contents(folder) == before


def test_a_folder_of_other_files_or_in_use_is_refused(fitted, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(FileExistsError, match="another process"):
        fitted[0].save(tmp_path)
    (tmp_path / "config.json").write_text("[1]")
    with pytest.raises(FileExistsError, match="not a run"):
        fitted[0].save(tmp_path)
    with pytest.raises(FileNotFoundError, match="not a run folder"):
        MGCE.load(tmp_path)
    assert (tmp_path / "config.json").read_text() == "[1]"


@pytest.mark.parametrize("name", ["model.safetensors", "trace.npz", "embeddings.npy", "metrics.json"])
def test_a_damaged_run_is_named(fitted, tmp_path, name):
    folder = shutil.copytree(fitted[1], tmp_path / "run")
    (folder / name).write_bytes((folder / name).read_bytes()[:50])
    with pytest.raises(ValueError, match="is damaged"):
        MGCE.load(folder)


def interrupt(fit, after_steps):
    steps, compute = iter(range(99)), Step.compute
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoint, "CHECKPOINT_SHARE", 1e9)
        patch.setattr(Step, "compute", lambda *a: sys.exit() if next(steps) == after_steps else compute(*a))
        fit()


def test_a_run_keeps_its_own_values_when_a_default_changes(tiny, photos, tmp_path, monkeypatch, capsys):
    def fit(out, **change):
        return MGCE(**tiny | change).fit(*photos[:2], out=out and tmp_path / out)

    finished = fit("finished")
    fit("chosen", tau_c=0.2)
    interrupt(lambda: fit("interrupted"), 3)
    monkeypatch.setitem(config.RECIPES, "mgce", {"tau_c": 0.3})
    for out in ("finished", "interrupted"):
        model = fit(out, verbose=True)
        assert (model.config.tau_c, model.config_.tau_c) == (0.3, 0.05)
        assert "keeps the defaults that it began with: tau_c=0.05" in capsys.readouterr().out
        np.testing.assert_array_equal(model.embeddings_, finished.embeddings_)
    assert not np.array_equal(fit(None).embeddings_, finished.embeddings_)
    with pytest.raises(FileExistsError, match=r"tau_c is 0.05, not 0.3"):
        fit("finished", tau_c=0.3)
    with pytest.raises(FileExistsError, match=r"tau_c is 0.2, not 0.3"):
        fit("chosen")


KILLED = """
import json, os, signal, sys
from mgce import MGCE, step
from mgce.runs import checkpoint as record
settings, files, labels, out, kill_at = json.loads(sys.argv[1])
record.CHECKPOINT_SHARE = 1e9
steps, compute = iter(range(99)), step.Step.compute
step.Step.compute = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == kill_at else compute(*a)
MGCE(**settings).fit(files, labels, out=out)
"""


@pytest.mark.parametrize(
    ("change", "kill_at", "resumed_after"),
    [({}, 1, None), ({"k": "auto"}, 5, 2), ({"recluster_every": 2, "views": 0, "precision": "bfloat16"}, 7, 2)],
)
def test_a_killed_run_resumes_to_the_same_result(tiny, photos, tmp_path, capsys, change, kill_at, resumed_after):
    settings, files, labels = tiny | {"epochs": 5} | change, list(map(str, photos[0])), photos[1]
    if change == {"k": "auto"} and sys.platform != "win32":  # once for real: no `finally` runs, and the lock stays
        job = json.dumps([settings, files, labels, str(tmp_path), kill_at])
        assert subprocess.run([sys.executable, "-c", KILLED, job]).returncode == -signal.SIGKILL
    else:
        interrupt(lambda: MGCE(**settings).fit(files, labels, out=tmp_path), kill_at)
    with pytest.raises(FileNotFoundError, match="unfinished"):
        MGCE.load(tmp_path)

    resumed = MGCE(**settings | {"verbose": True}).fit(files, labels, out=tmp_path)
    assert (f"Resuming after epoch {resumed_after}" in capsys.readouterr().out) == (resumed_after is not None)
    whole = MGCE(**settings).fit(files, labels)
    np.testing.assert_equal((resumed.embeddings_, resumed.trace_), (whole.embeddings_, whole.trace_))
    pd.testing.assert_frame_equal(resumed.history_.drop(columns="seconds"), whole.history_.drop(columns="seconds"))
    assert set(contents(tmp_path)) == FILES


def test_names_stay_text_and_read_back_unchanged(tmp_path):
    names = ["=1+1", "+a", "-b", "@c", "'=d", "'e", "NA", "None", "007", "", 'é,"鳥"', "a\nb", "\rc", " <script> "]
    table = pd.DataFrame({"path": names, "category": names, "status": "known", "confidence": 0.5})
    write_table(table, tmp_path / "t.csv")
    assert not pd.read_csv(tmp_path / "t.csv", keep_default_na=False).category.str.match("[=+@\r-]").any()
    pd.testing.assert_frame_equal(read_assignments(tmp_path / "t.csv"), table)


def test_the_history_grows_with_each_epoch_and_on_epoch_gets_its_rows(tiny, photos, tmp_path, capsys):
    rows, lengths = [], []

    def watch(row):
        rows.append(row)
        lengths.append(len(pd.read_csv(tmp_path / "history.csv")))

    settings = tiny | {"epochs": 3, "verbose": True}
    model = MGCE(**settings).fit(*photos[:2], truth=photos[2], out=tmp_path, on_epoch=watch)
    pd.testing.assert_frame_equal(pd.DataFrame(rows), model.history_)
    assert lengths == [1, 2, 3]
    assert f"accuracy={model.metrics_['all']:.3g}" in capsys.readouterr().err


def test_a_frozen_run_stores_no_network_and_still_predicts(tiny, photos, tmp_path):
    model = MGCE(**tiny | {"epochs": 0}).fit(*photos[:2], out=tmp_path)
    assert not any(name.startswith("network.") for name in model.run_.tensors)
    assert MGCE.load(tmp_path, verbose=False).predict(photos[0][:1]).category.tolist() == ["red"]


def test_a_disk_without_locks_is_named(tiny, photos, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "_acquire", refuse)
    with pytest.raises(OSError, match=f"cannot lock the folder .*{tmp_path.name}.*local disk"):
        MGCE(**tiny).fit(*photos[:2], out=tmp_path)

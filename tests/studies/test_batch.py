"""The executors, on tasks that train nothing."""

import os
import shutil
import time

import pytest

from mgce.studies import batch
from mgce.studies.batch import Task, asks_for_gpu, local_executor, slurm_executor


def scripted(tmp_path, *names):
    class Scripted(Task):  # local, so that it is pickled whole
        def __call__(self, environment):
            print("said", self.name, flush=True)
            if self.name == "killed":
                os._exit(9)
            if self.name == "endless":
                while True:
                    (tmp_path / self.name).write_text(str(time.time()))
                    time.sleep(0.02)
            return {"fails": "a problem", "shares": environment["OMP_NUM_THREADS"]}.get(self.name)

    return [Scripted(name, {}) for name in names]


def test_a_local_batch_goes_past_a_killed_task(tmp_path, monkeypatch):
    monkeypatch.setattr(batch.loky, "cpu_count", lambda: 6)
    outcomes = local_executor(tmp_path / "logs", "cpu", 2)(scripted(tmp_path, "killed", "fails", "shares"))
    problems = {task.name: problem for task, problem in outcomes}
    assert str(tmp_path / "logs/killed.log") in problems.pop("killed")
    assert problems == {"fails": "a problem", "shares": "3"}
    assert (tmp_path / "logs/killed.log").read_text() == "said killed\n"


def test_an_interrupted_batch_ends_its_tasks(tmp_path):
    outcomes = local_executor(tmp_path, "cpu", 2)(scripted(tmp_path, "endless", "works"))
    assert next(outcomes)[1] is None
    while not (tmp_path / "endless").exists():
        time.sleep(0.05)
    outcomes.close()
    last = (tmp_path / "endless").read_text()
    time.sleep(0.3)
    assert (tmp_path / "endless").read_text() == last


@pytest.mark.parametrize(
    ("device", "options", "expected"),
    [
        ("cuda", {}, True),
        ("auto", {"gres": "gpu:a100:1"}, True),
        ("auto", {"gpus-per-node": "1"}, True),
        ("auto", {"gres": "tmp:10G"}, False),
        ("cpu", {"gpus": "1"}, False),
    ],
)
def test_a_job_has_a_gpu_if_it_asks_for_one(device, options, expected):
    assert asks_for_gpu(device, options) == expected


def test_srun_is_given_the_cores(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):  # an sbatch that keeps the script, and refuses it
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho no such partition >&2\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(OSError, match=r"Slurm refused the batch .*no such partition"):
        list(slurm_executor(tmp_path / "logs", "cuda", None, {"cpus-per-task": "5"})([Task("run", {})]))
    lines = (tmp_path / "script").read_text().splitlines()
    assert {"#SBATCH --cpus-per-task=5", "#SBATCH --gpus-per-node=1"} <= set(lines)
    assert "--cpus-per-task=5" in next(line for line in lines if line.startswith("srun")).split()


def test_slurm_without_submitit_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(batch, "find_spec", lambda _: None)
    with pytest.raises(OSError, match="pip install submitit"):
        slurm_executor(tmp_path, "cpu", None, {})

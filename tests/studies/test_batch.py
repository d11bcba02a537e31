"""The executors, on tasks that train nothing."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import pytest

from mgce.studies import batch
from mgce.studies.batch import Task, asks_for_gpu, local_executor, slurm_executor


def scripted(tmp_path, *names):
    class Scripted(Task):  # local, so that it is pickled whole
        def __call__(self, environment):
            print("said", self.name, flush=True)
            if self.name == "killed":
                os._exit(9)
            if self.name == "preempted":
                signal.raise_signal(signal.SIGUSR2)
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


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """To an sbatch that keeps the script and refuses it. scontrol writes down what it is told."""
    pytest.importorskip("submitit")
    refuse = f'cp "$1" {tmp_path}/script; echo no such partition >&2; exit 1'
    for name, line in {"sbatch": refuse, "srun": refuse, "scontrol": f'echo "$@" > {tmp_path}/told'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def submit(tasks, options):
        with pytest.raises(OSError, match=r"Slurm refused the batch .*no such partition"):
            list(slurm_executor(tmp_path / "logs", "cuda", None, options)(tasks))
        return (tmp_path / "script").read_text().splitlines()

    return submit


def test_srun_is_given_the_cores(submit):
    lines = submit([Task("run", {})], {"cpus-per-task": "5"})
    assert {"#SBATCH --cpus-per-task=5", "#SBATCH --gpus-per-node=1", "#SBATCH --time=12:00:00"} <= set(lines)
    assert "--cpus-per-task=5" in next(line for line in lines if line.startswith("srun")).split()


@pytest.mark.parametrize(("restarts", "requeued"), [(0, True), (21, False)])
def test_a_preempted_job_is_requeued_but_not_for_ever(submit, tmp_path, restarts, requeued):
    submit(scripted(tmp_path, "preempted"), {})
    (pickled,) = (tmp_path / "logs").glob("*.pkl")
    pickled.rename(tmp_path / "logs/7_submitted.pkl")
    in_a_job = {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts)}
    subprocess.run([sys.executable, "-m", "submitit.core._submit", tmp_path / "logs"], env=os.environ | in_a_job)
    if requeued:
        assert (tmp_path / "told").read_text() == "requeue 7\n"
    else:
        assert b"requeued 20 times" in (tmp_path / "logs/7_0_result.pkl").read_bytes()


def test_the_runs_on_one_card_get_one_keeper(tmp_path, monkeypatch):
    monkeypatch.setattr("mgce.bank.keeper.keeper", lambda card: nullcontext({"keeper": f"of {card}"}))
    monkeypatch.setattr(batch, "_run_locally", lambda logs, slots, tasks: slots)
    monkeypatch.setattr(batch, "find_device", lambda name: name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    slots = local_executor(tmp_path, "cuda", 3)([Task("run", {})] * 5)
    assert [slot.get("keeper") for slot in slots] == ["of 4", None, "of 4"]


def test_slurm_without_submitit_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(batch, "find_spec", lambda _: None)
    with pytest.raises(OSError, match="pip install submitit"):
        slurm_executor(tmp_path, "cpu", None, {})


@pytest.mark.parametrize(
    ("options", "kept", "dropped"),
    [
        ({"time-min": "1:00:00", "mem-bind": "local", "gres": "tmp:10G"}, {"time", "mem", "gpus-per-node"}, set()),
        ({"mem-per-cpu": "4G", "gres": "gpu:a100:1"}, {"time", "cpus-per-task"}, {"mem", "gpus-per-node"}),
        ({"cpus-per-gpu": "4", "gpus": "1"}, {"time", "mem"}, {"cpus-per-task", "gpus-per-node"}),
    ],
)
def test_a_default_gives_way_only_to_an_option_that_replaces_it(submit, options, kept, dropped):
    lines = submit([Task("run", {})], options)
    given = {line.removeprefix("#SBATCH --").partition("=")[0] for line in lines}
    assert kept <= given
    assert not dropped & given
    assert "#SBATCH --time=12:00:00" in lines

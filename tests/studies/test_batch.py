"""The executors, on tasks that train nothing."""

import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

from mgce.machine.progress import bar
from mgce.studies import batch
from mgce.studies.batch import Task, asks_for_gpu, doing, local_slots, run_locally, run_on_slurm


def scripted(tmp_path, *names):
    class Scripted(Task):  # local, so that it is pickled whole
        def __call__(self):
            print("said", self.name, flush=True)
            if self.name == "killed":
                os._exit(9)
            if self.name == "exits":
                sys.exit(1)
            if self.name == "preempted":
                signal.raise_signal(signal.SIGUSR2)
            if self.name == "endless":
                while True:
                    (tmp_path / self.name).write_text(str(time.time()))
                    time.sleep(0.02)
            return {"fails": "a problem", "shares": os.environ.get("OMP_NUM_THREADS")}.get(self.name)

    return [Scripted(name, print) for name in names]


def test_a_local_batch_goes_past_a_killed_task(tmp_path, monkeypatch):
    monkeypatch.setattr(batch.loky, "cpu_count", lambda: 6)
    outcomes = run_locally(scripted(tmp_path, "killed", "fails", "exits", "shares"), tmp_path / "logs", "cpu", 2)
    problems = {task.name: problem for task, problem in outcomes}
    assert str(tmp_path / "logs/killed.log") in problems.pop("killed")
    assert "ended early" in problems.pop("exits")
    assert problems == {"fails": "a problem", "shares": "3"}
    assert (tmp_path / "logs/killed.log").read_text() == "said killed\n"


def test_a_task_has_its_threads_before_it_brings_in_any_library(tmp_path, monkeypatch):
    class Library:
        def __reduce__(self):  # it reads the environment as it arrives, as an import does
            return os.getenv, ("OMP_NUM_THREADS",)

    def work(threads):
        raise ValueError(threads)

    monkeypatch.setattr(batch.loky, "cpu_count", lambda: 6)
    ((_, problem),) = run_locally([Task("run", partial(work, Library()))], tmp_path, "cpu", 2)
    assert problem.endswith("ValueError: 3")


def test_an_interrupted_batch_ends_its_tasks(tmp_path):
    outcomes = run_locally(scripted(tmp_path, "endless", "works"), tmp_path, "cpu", 2)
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

    def submit(tasks, options, device="cuda"):
        with pytest.raises(OSError, match=r"Slurm refused the batch .*no such partition"):
            list(run_on_slurm(tasks, tmp_path / "logs", device, None, options))
        return (tmp_path / "script").read_text().splitlines()

    return submit


def test_srun_is_given_the_cores(submit):
    lines = submit([Task("run", print)], {"cpus-per-task": "5"})
    assert {"#SBATCH --cpus-per-task=5", "#SBATCH --gpus-per-node=1", "#SBATCH --time=12:00:00"} <= set(lines)
    assert "--cpus-per-task=5" in next(line for line in lines if line.startswith("srun")).split()
    assert {"export OMP_NUM_THREADS=5", "export LOKY_MAX_CPU_COUNT=5"} <= set(lines)


def run_the_job(logs, **environment):
    """As a node would run the one that was submitted."""
    (pickled,) = logs.glob("*.pkl")
    pickled.rename(logs / "7_submitted.pkl")
    in_a_job = {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "7"} | environment
    subprocess.run([sys.executable, "-m", "submitit.core._submit", logs], env=os.environ | in_a_job)


def test_a_job_that_cannot_use_the_gpu_it_asked_for_ends_at_once(submit, tmp_path, capfd):
    submit(scripted(tmp_path, "works"), {"gres": "gpu:1"}, "auto")
    run_the_job(tmp_path / "logs", CUDA_VISIBLE_DEVICES="")
    assert b"it asked for a GPU, but device 'cuda' is not" in (tmp_path / "logs/7_0_result.pkl").read_bytes()
    assert "said works" not in capfd.readouterr().out


@pytest.mark.parametrize(("restarts", "requeued"), [(0, True), (21, False)])
def test_a_preempted_job_is_requeued_but_not_for_ever(submit, tmp_path, restarts, requeued):
    submit(scripted(tmp_path, "preempted"), {}, "cpu")
    run_the_job(tmp_path / "logs", SLURM_RESTART_COUNT=str(restarts))
    if requeued:
        assert (tmp_path / "told").read_text() == "requeue 7\n"
    else:
        assert b"requeued 20 times" in (tmp_path / "logs/7_0_result.pkl").read_bytes()


@pytest.mark.parametrize(
    ("device", "jobs", "bank", "expected"),
    [
        ("cuda", None, 1, ["4", "6"]),
        ("cuda", 1, 1, ["4"]),
        ("cuda", 5, 1, ["4", "6", "4", "6", "4"]),
        ("cuda", 8, 19, ["4", "6", "4"]),
        ("cuda", 8, 99, ["4", "6"]),  # it is read from disk
        ("cuda:1", 8, 10, ["4,6", "4,6"]),
        ("cpu", 3, 99, ["", "", ""]),
    ],
)
def test_a_card_gets_no_more_runs_than_their_banks_fit(monkeypatch, capsys, device, jobs, bank, expected):
    monkeypatch.setattr(batch, "bank_room", {"cuda:0": 54, "cuda:1": 27}.get)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in local_slots(device, jobs, bank)] == expected
    assert (f"so {len(expected)} go at once" in capsys.readouterr().out) == (jobs == 8)


def test_what_the_runs_are_doing_is_read_from_their_logs(tmp_path):
    def log(name, *steps):
        with (tmp_path / name).open("w", encoding="utf-8") as file:
            for stage, done in steps:
                if stage is None:
                    file.write(batch.STARTED)
                else:
                    bar(stage, 200, True, file=file, initial=done).close()
        return tmp_path / name

    start = (None, 0)
    logs = [
        log("a", start, ("bank", 100)),
        log("b", start, ("bank", 18)),
        log("c", start, ("bank", 200), ("training", 80)),
        log("resumed", start, ("training", 20), start),
        tmp_path / "absent",
    ]
    assert doing(logs) == "1 training 40% (? left), 2 bank 9% (? left), 1 started, 1 queued"


def test_a_batch_shows_it_while_they_run(tmp_path, monkeypatch):
    class Filling(Task):
        def __call__(self):
            print("bank:  12%|#  | 12/100 [00:10<01:13, 1.2view/s]", flush=True)
            while not (tmp_path / "seen").exists():
                time.sleep(0.02)

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "| 0/1" in text and "1 bank 12% (01:13 left)" in text:
                (tmp_path / "seen").touch()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", Terminal())
    give_up = threading.Timer(60, (tmp_path / "seen").touch)
    give_up.start()
    assert [problem for _, problem in run_locally([Filling("run", print)], tmp_path, "cpu", 1)] == [None]
    give_up.cancel()
    assert "1 bank 12% (01:13 left)" in sys.stderr.getvalue() and "| 1/1" in sys.stderr.getvalue()


def test_slurm_without_submitit_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(batch, "find_spec", lambda _: None)
    with pytest.raises(OSError, match="pip install submitit"):
        list(run_on_slurm([], tmp_path, "cpu", None, {}))


@pytest.mark.parametrize(
    ("options", "kept", "dropped"),
    [
        ({"time-min": "1:00:00", "mem-bind": "local", "gres": "tmp:10G"}, {"time", "mem", "gpus-per-node"}, set()),
        ({"mem-per-cpu": "4G", "gres": "gpu:a100:1"}, {"time", "cpus-per-task"}, {"mem", "gpus-per-node"}),
        ({"cpus-per-gpu": "4", "gpus": "1"}, {"time", "mem"}, {"cpus-per-task", "gpus-per-node"}),
    ],
)
def test_a_default_gives_way_only_to_an_option_that_replaces_it(submit, options, kept, dropped):
    lines = submit([Task("run", print)], options)
    given = {line.removeprefix("#SBATCH --").partition("=")[0] for line in lines}
    assert kept <= given
    assert not dropped & given
    assert "#SBATCH --time=12:00:00" in lines

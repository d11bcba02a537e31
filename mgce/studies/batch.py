"""Runs side by side, in processes on this machine or, through submitit, as a Slurm job array."""

import os
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import loky

from mgce.machine.devices import find_device
from mgce.machine.processes import follow

SLURM_DEFAULTS = {"time": "12:00:00", "cpus-per-task": "8", "mem": "32G"}
A_YEAR = 525_600  # minutes
MOST_REQUEUES = 20


@dataclass
class Task:
    name: str  # its log is NAME.log
    arguments: dict[str, Any]  # of train_and_score

    def __call__(self, environment: dict[str, str]) -> str | None:
        """What went wrong, if anything."""
        os.environ.update(environment)
        from mgce.studies.work import train_and_score  # only now: torch reads the environment as it loads

        try:
            train_and_score(**self.arguments)
        except Exception as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        return None


Outcomes = Iterator[tuple[Task, str | None]]
Executor = Callable[[list[Task]], Outcomes]


def local_executor(logs: Path, device: str, jobs: int | None) -> Executor:
    return partial(_run_with_keepers, logs, local_slots(find_device(device), jobs))


def slurm_executor(logs: Path, device: str, jobs: int | None, options: dict[str, str]) -> Executor:
    """`options` are sbatch's, without their dashes."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise OSError("--executor slurm needs sbatch and srun, which this machine lacks")
    if not find_spec("submitit"):
        raise OSError("--executor slurm needs submitit: pip install submitit")
    defaults = dict(SLURM_DEFAULTS)
    if options.keys() & {"mem-per-cpu", "mem-per-gpu"}:
        del defaults["mem"]
    if "cpus-per-gpu" in options:
        del defaults["cpus-per-task"]
    if device.startswith("cuda") and not _grants_gpu(options):
        defaults["gpus-per-node"] = "1"
    return partial(_run_on_slurm, logs, defaults | options, jobs or 256)


def asks_for_gpu(device: str, options: dict[str, str]) -> bool:
    """Whether a Slurm job will have a GPU. What the login node has says nothing of that."""
    return device.startswith("cuda") or (device == "auto" and _grants_gpu(options))


def _grants_gpu(options: dict[str, str]) -> bool:
    return any(name.startswith("gpus") for name in options) or "gpu" in options.get("gres", "")


def local_slots(device: str, jobs: int | None) -> list[dict[str, str]]:
    """The environment of each run that may go at once: one per GPU, or `jobs`. They share the cores."""
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = listed.split(",") if listed else [str(i) for i in range(torch.cuda.device_count())]
    if device == "cpu":
        gpus = [""]
    elif device != "cuda":  # cuda:1 must mean the same card in each run, so each sees them all
        gpus = [",".join(gpus)]
    count = jobs or len(gpus)
    share = _share(max(loky.cpu_count() // count, 1)) if count > 1 else {}
    return [{"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} | share for slot in range(count)]


def _run_with_keepers(logs: Path, slots: list[dict[str, str]], tasks: list[Task]) -> Outcomes:
    """The runs on one card share one copy of the bank. Only on Linux can processes share a card's memory."""
    from mgce.bank.keeper import keeper

    slots = slots[: len(tasks)]
    cards = [slot["CUDA_VISIBLE_DEVICES"] for slot in slots]
    shared = {card for card in cards if card and cards.count(card) > 1 and sys.platform == "linux"}
    with ExitStack() as stack:
        keepers = {card: stack.enter_context(keeper(card)) for card in shared}
        slots = [slot | keepers.get(card, {}) for slot, card in zip(slots, cards, strict=True)]
        yield from _run_locally(logs, slots, tasks)


def _run_locally(logs: Path, slots: list[dict[str, str]], tasks: list[Task]) -> Outcomes:
    """Each task has a process of its own, so that one which is killed takes no other with it."""
    logs.mkdir(parents=True, exist_ok=True)
    waiting, free = tasks[::-1], slots[::-1]
    running: dict[Future, tuple[Task, dict[str, str], Path, loky.ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and free:
                task, slot = waiting.pop(), free.pop()
                log = logs / f"{task.name}.log"
                pool = loky.ProcessPoolExecutor(1, timeout=10, initializer=follow, initargs=(os.getpid(),))
                running[pool.submit(_logged, task, slot, log)] = task, slot, log, pool
            for future in wait(running, 1, FIRST_COMPLETED).done:  # on Windows, Ctrl-C cannot end an endless wait
                task, slot, log, pool = running.pop(future)
                pool.shutdown()
                free.append(slot)
                yield task, _ended_early(log) if future.exception() else future.result()
    finally:
        for *_, pool in running.values():
            pool.shutdown(kill_workers=True)


def _logged(task: Task, environment: dict[str, str], log: Path) -> str | None:
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    return task(environment)


def _run_on_slurm(logs: Path, options: dict[str, str], jobs: int, tasks: list[Task]) -> Outcomes:
    import submitit

    executor = submitit.SlurmExecutor(logs)
    cores = options.get("cpus-per-task")
    executor.update_parameters(job_name="mgce", stderr_to_stdout=True, array_parallelism=jobs)
    # submitit takes a signal that comes near the end of its own `time` for a timeout, and then gives the job up.
    # With a year there, it requeues on every signal, and the run resumes. Slurm gets the time in `options`.
    executor.update_parameters(time=A_YEAR)
    # srun does not inherit sbatch's cores, and where Slurm does not confine a job, the libraries see the whole node.
    executor.update_parameters(additional_parameters=options, srun_args=[f"--cpus-per-task={cores}"] if cores else [])
    try:
        array = executor.map_array(_slurm_job, tasks, [_share(cores) if cores else {}] * len(tasks))
    except submitit.core.utils.FailedJobError as error:
        raise OSError(f"Slurm refused the batch ({' '.join(str(error).split())}): see --slurm") from None
    running = dict(zip(array, tasks, strict=True))
    try:
        for job in submitit.helpers.as_completed(array, poll_frequency=2):
            task = running.pop(job)
            try:
                problem = job.result()
            except submitit.core.utils.UncompletedJobError:
                problem = _ended_early(job.paths.stdout)
            yield task, problem
    finally:
        for job in running:
            job.cancel(check=False)


def _slurm_job(task: Task, environment: dict[str, str]) -> str | None:
    """A job whose time is too short for any progress must not be requeued for ever."""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) > MOST_REQUEUES:
        return f"it was requeued {MOST_REQUEUES} times: give it longer with --slurm time=..., and it will resume"
    return task(environment)


def _share(cores: int | str) -> dict[str, str]:
    return {"OMP_NUM_THREADS": str(cores), "LOKY_MAX_CPU_COUNT": str(cores)}


def _ended_early(log: Path) -> str:
    return f"its process ended early (see {log})"

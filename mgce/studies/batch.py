"""Notebooks side by side, through submitit: on this machine, or as a Slurm job array."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import loky
import submitit

from mgce.config import make_config
from mgce.course.files import execute

SLURM_DEFAULTS = {"time": "12:00:00", "cpus-per-task": "8", "mem": "32G"}
A_YEAR = 525_600  # minutes: a local run has no time limit


@dataclass
class Task:
    notebook: Path
    target: Path
    parameters: dict[str, Any]

    def __call__(self, environment: dict[str, str]) -> str | None:
        """What went wrong, if anything. The kernel inherits the environment."""
        os.environ.update(environment)
        self.target.parent.mkdir(parents=True, exist_ok=True)
        try:
            execute(self.notebook, self.target, self.parameters)
        except ValueError as error:
            return str(error)
        return None


Outcomes = Iterator[tuple[Task, str | None]]
Executor = Callable[[list[Task]], Outcomes]


def local_executor(logs: Path, device: str, jobs: int | None) -> Executor:
    return partial(_run_locally, logs, local_slots(make_config(device=device).device, jobs))


def slurm_executor(logs: Path, device: str, jobs: int | None, options: dict[str, str]) -> Executor:
    """`options` are sbatch's, without their dashes."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise OSError("--executor slurm needs sbatch and srun, which this machine lacks")
    asked = {option.partition("-")[0] for option in options}  # mem-per-cpu replaces mem, as gres does gpus
    defaults = SLURM_DEFAULTS | ({"gpus-per-node": "1"} if device == "cuda" and "gres" not in asked else {})
    defaults = {name: value for name, value in defaults.items() if name.partition("-")[0] not in asked}
    return partial(_run_on_slurm, logs, defaults | options, jobs or 256)


def local_slots(device: str, jobs: int | None) -> list[dict[str, str]]:
    """The environment of each run that may go at once: one per GPU, or `jobs`. They share the cores."""
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = listed.split(",") if listed else [str(i) for i in range(torch.cuda.device_count())]
    gpus = [""] if device == "cpu" else gpus if device == "cuda" else [",".join(gpus)]
    count = jobs or len(gpus)
    cores = str(max(loky.cpu_count() // count, 1))
    share = {"OMP_NUM_THREADS": cores, "LOKY_MAX_CPU_COUNT": cores} if count > 1 else {}
    return [{"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} | share for slot in range(count)]


def _run_locally(logs: Path, slots: list[dict[str, str]], tasks: list[Task]) -> Outcomes:
    executor = submitit.LocalExecutor(logs)
    executor.update_parameters(timeout_min=A_YEAR, stderr_to_stdout=True)
    waiting = tasks[::-1]
    running: dict[int, tuple[Task, submitit.Job]] = {}
    try:
        while waiting or running:
            for slot, environment in enumerate(slots):
                if slot in running and running[slot][1].done():
                    yield _outcome(*running.pop(slot))
                if slot not in running and waiting:
                    task = waiting.pop()
                    running[slot] = task, executor.submit(task, environment)
            time.sleep(0.2)
    finally:
        for _, job in running.values():
            job.cancel()


def _run_on_slurm(logs: Path, options: dict[str, str], jobs: int, tasks: list[Task]) -> Outcomes:
    executor = submitit.SlurmExecutor(logs)
    executor.update_parameters(job_name="mgce", stderr_to_stdout=True, array_parallelism=jobs)
    executor.update_parameters(additional_parameters=options)
    try:
        running = list(zip(tasks, executor.map_array(Task.__call__, tasks, [{}] * len(tasks)), strict=True))
    except submitit.core.utils.FailedJobError as error:
        raise OSError(f"Slurm refused the batch ({' '.join(str(error).split())}): see --slurm") from None
    try:
        while running:
            for pair in [pair for pair in running if pair[1].done()]:
                running.remove(pair)
                yield _outcome(*pair)
            time.sleep(2 * bool(running))
    finally:
        for _, job in running:
            job.cancel(check=False)


def _outcome(task: Task, job: submitit.Job) -> tuple[Task, str | None]:
    try:
        return task, job.result()
    except submitit.core.utils.UncompletedJobError:
        return task, f"its process ended early (see {task.target} and {job.paths.stdout})"

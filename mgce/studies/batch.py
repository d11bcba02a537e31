"""Runs side by side, in processes on this machine or, through submitit, as a Slurm job array."""

import os
import re
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import loky

from mgce.machine.devices import bank_room, find_device
from mgce.machine.disk import file_size
from mgce.machine.processes import follow
from mgce.machine.progress import bar, say, size_text
from mgce.seams.files import own_traceback

SLURM_DEFAULTS = {"time": "12:00:00", "cpus-per-task": "8", "mem": "32G"}
CORE_COUNTS = ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT")  # read as the libraries load, so a process starts with them
A_YEAR = 525_600  # minutes
MOST_REQUEUES = 20
STARTED = "Started at"  # each attempt's first line in a log
A_BAR = re.compile(r"(bank|training): +(\d+)%[^<\r]*<([\d:?]+)")  # as a run draws it there, with the time left


@dataclass(eq=False)
class Task:
    name: str  # its log is NAME.log
    work: Callable[[], object]
    bank_bytes: int = 0

    def __call__(self) -> str | None:
        """What went wrong, if anything."""
        print(STARTED, time.ctime(), flush=True)
        try:
            self.work()
        except Exception as error:
            traceback.print_exc()
            return own_traceback(error) or f"{type(error).__name__}: {error}"
        return None


Running = dict[Any, tuple[Task, Path]]  # each job's task and log. loky's jobs and submitit's answer the same calls
Outcomes = Iterator[tuple[Task, str | None]]


def asks_for_gpu(device: str, options: dict[str, str]) -> bool:
    """Whether a Slurm job will have a GPU. What the login node has says nothing of that."""
    return device.startswith("cuda") or (device == "auto" and _grants_gpu(options))


def _grants_gpu(options: dict[str, str]) -> bool:
    return any(name.startswith("gpus") for name in options) or "gpu" in options.get("gres", "")


def local_slots(device: str, jobs: int | None, bank_bytes: int = 0) -> list[dict[str, str]]:
    """The environment of each run that may go at once: one per GPU, or `jobs`. They share the cores.

    Each run has its own copy of the bank, so a card gets no more runs than their banks fit.
    """
    import torch

    if device == "cpu":
        places = [""] * (jobs or 1)
    else:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = listed.split(",") if listed else [str(i) for i in range(torch.cuda.device_count())]
        # cuda:1 must mean the same card in each run, so then each sees them all.
        cards = {f"cuda:{i}": gpu for i, gpu in enumerate(gpus)} if device == "cuda" else {device: ",".join(gpus)}
        places = list(cards.values())
        for copies in range(2, (jobs or 1) + 1):
            places += [gpu for card, gpu in cards.items() if copies * bank_bytes <= bank_room(card)]
        places = places[:jobs]
    if jobs and len(places) < jobs:
        say(f"Each run holds a bank of {size_text(bank_bytes)} on its GPU, so {len(places)} go at once.", True)
    share = dict.fromkeys(CORE_COUNTS, str(max(loky.cpu_count() // len(places), 1))) if len(places) > 1 else {}
    return [{"CUDA_VISIBLE_DEVICES": place} | share for place in places]


def run_locally(tasks: list[Task], logs: Path, device: str, jobs: int | None) -> Outcomes:
    """Each task has a process of its own, so that one which is killed takes no other with it."""
    slots = local_slots(find_device(device), jobs, max(task.bank_bytes for task in tasks))
    logs.mkdir(parents=True, exist_ok=True)
    waiting = tasks[::-1]
    running: Running = {}
    processes: dict[Task, tuple[loky.ProcessPoolExecutor, dict[str, str]]] = {}

    def start(task: Task, slot: dict[str, str]) -> None:
        log = logs / f"{task.name}.log"
        pool = loky.ProcessPoolExecutor(1, timeout=10, initializer=_begin, initargs=(os.getpid(), log), env=slot)
        processes[task] = pool, slot
        running[pool.submit(task)] = task, log

    try:
        for slot in slots[: len(tasks)]:
            start(waiting.pop(), slot)
        for task, problem in _watch(running, len(tasks), pause=0.3):
            pool, slot = processes.pop(task)
            pool.shutdown()
            if waiting:
                start(waiting.pop(), slot)
            yield task, problem
    finally:
        for pool, _ in processes.values():
            pool.shutdown(kill_workers=True)


def _begin(parent: int, log: Path) -> None:
    follow(parent)
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)


def run_on_slurm(tasks: list[Task], logs: Path, device: str, jobs: int | None, options: dict[str, str]) -> Outcomes:
    """`options` are sbatch's, without their dashes."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise OSError("--executor slurm needs sbatch and srun, which this machine lacks")
    if not find_spec("submitit"):
        raise OSError("--executor slurm needs submitit: pip install submitit")
    import submitit

    defaults = dict(SLURM_DEFAULTS)
    if options.keys() & {"mem-per-cpu", "mem-per-gpu"}:
        del defaults["mem"]
    if "cpus-per-gpu" in options:
        del defaults["cpus-per-task"]
    if device.startswith("cuda") and not _grants_gpu(options):
        defaults["gpus-per-node"] = "1"
    options = defaults | options

    executor = submitit.SlurmExecutor(logs)
    executor.update_parameters(job_name="mgce", stderr_to_stdout=True, array_parallelism=jobs or 256)
    # submitit takes a signal that comes near the end of its own `time` for a timeout, and then gives the job up.
    # With a year there, it requeues on every signal, and the run resumes. Slurm gets the time in `options`.
    executor.update_parameters(time=A_YEAR, additional_parameters=options)
    # srun does not inherit sbatch's cores, and where Slurm does not confine a job, the libraries see the whole node.
    if cores := options.get("cpus-per-task"):
        exports = [f"export {name}={cores}" for name in CORE_COUNTS]
        executor.update_parameters(srun_args=[f"--cpus-per-task={cores}"], setup=exports)
    try:
        array = executor.map_array(partial(_slurm_job, asks_for_gpu(device, options)), tasks)
    except submitit.core.utils.FailedJobError as error:
        raise OSError(f"Slurm refused the batch ({' '.join(str(error).split())}): see --slurm") from None
    running = {job: (task, job.paths.stdout) for job, task in zip(array, tasks, strict=True)}
    try:
        yield from _watch(running, len(tasks), pause=2)
    finally:
        for job in running:
            job.cancel(check=False)


def _slurm_job(on_gpu: bool, task: Task) -> str | None:
    """A job whose time is too short for any progress must not be requeued for ever, nor may one hold an idle GPU."""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) > MOST_REQUEUES:
        return f"it was requeued {MOST_REQUEUES} times: give it longer with --slurm time=..., and it will resume"
    try:
        if on_gpu:
            find_device("cuda")
    except ValueError as error:
        return f"it asked for a GPU, but {error}"
    return task()


def _watch(running: Running, total: int, pause: float) -> Outcomes:
    """Takes each job out of `running` as it ends. The bar has no rate, and so has room for what the others do."""
    form = "{l_bar}{bar}| {n}/{total} [{elapsed}<{remaining}]{postfix}"
    with bar("runs", total, True, smoothing=0, miniters=0, bar_format=form) as progress:
        while running:
            time.sleep(pause)
            ended = [job for job in running if job.done()]
            progress.set_postfix_str(doing(log for job, (_, log) in running.items() if job not in ended), refresh=False)
            progress.update(len(ended))
            for job in ended:
                task, log = running.pop(job)
                yield task, f"its process ended early (see {log})" if job.exception() else job.result()


def doing(logs: Iterable[Path]) -> str:
    """From the ends of their logs: how many runs are at each stage, and how far the slowest of these has come."""
    stages: dict[str, list[tuple[int, str]]] = {"training": [], "bank": [], "started": [], "queued": []}
    for log in logs:
        if not (size := file_size(log)):
            stages["queued"].append((0, ""))
            continue
        with log.open("rb") as file:
            file.seek(max(size - 4000, 0))
            this_attempt = file.read().decode(errors="replace").rpartition(STARTED)[2]
        stage, percent, left = [("started", 0, ""), *A_BAR.findall(this_attempt)][-1]
        stages[stage].append((int(percent), left and f" {percent}% ({left} left)"))
    return ", ".join(f"{len(runs)} {stage}{min(runs)[1]}" for stage, runs in stages.items() if runs)

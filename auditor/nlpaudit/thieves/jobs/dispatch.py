"""These functions run independent jobs here or on a cluster, and yield each result as it comes."""

import gc
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from joblib import Parallel, delayed
from joblib.externals.loky.process_executor import TerminatedWorkerError

from nlpaudit.errors import AuditError
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.load.student import Student
from nlpaudit.model.run.torch_engine import torch_device
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.thieves.jobs.cluster import check_cluster, run_on_ray
from nlpaudit.thieves.jobs.job import Compute, Job, R, Worker

_MOST_BARS = 4
"""More jobs than this share one progress bar."""
_MOST_CPU_WORKERS = 4
"""This is a judgement: more workers finish sooner, and each needs memory for its own student."""
_WEIGHT_BYTES_AT_ONCE = 2**30
"""All workers together load this much of weights at most, as training takes several times that."""
_IMBALANCE = 1.1
"""The largest job may take this many times a worker's even share of the work."""


def choose_compute(model: ModelSettings, jobs: int | None, ray: str | None) -> Compute:
    """Say where jobs are to run, after checking that any cluster answers."""
    if ray is not None:
        check_cluster(ray)
    return Compute(model.device, model.threads, jobs, ray)


def run_jobs(
    jobs: Mapping[str, Job[R]], compute: Compute, progress: Progress
) -> Iterator[tuple[str, R]]:
    """Yield each job's key and result, in any order."""
    if not jobs:
        return
    if compute.ray:
        results = run_on_ray(jobs, compute)
    else:
        devices = _devices(compute, jobs)
        if len(devices) > 1:
            results = _side_by_side(jobs, devices, thread_count(compute.threads))
        elif len(jobs) > _MOST_BARS:
            results = _in_turn(jobs, devices[0], Progress())
        else:
            yield from _in_turn(jobs, devices[0], progress)
            return
    with progress.stage("Training and testing copies", len(jobs)) as advance:
        for result in results:
            yield result
            advance(1)


def _devices(compute: Compute, jobs: Mapping[str, Job[R]]) -> list[torch.device]:
    """Decide how many workers to use, and return a device for each."""
    device = torch_device(compute.device, compute.threads)
    if device.type == "cuda":
        count = torch.cuda.device_count()
        workers = min(compute.jobs or count, len(jobs))
        return [torch.device("cuda", worker % count) for worker in range(workers)]
    sizes = [job.size for job in jobs.values()]
    # Cores gain more from a job each than from sharing one, unless one job would outlast the rest.
    balanced = int(_IMBALANCE * sum(sizes) / max(*sizes, 1e-9))
    fit_in_memory = _WEIGHT_BYTES_AT_ONCE // max(_weight_bytes(job) for job in jobs.values())
    usual = min(balanced, thread_count(compute.threads), _MOST_CPU_WORKERS, fit_in_memory)
    workers = min(compute.jobs or usual, len(jobs))
    return [device] * max(1, workers)


def _weight_bytes(job: Job[R]) -> int:
    return sum(file.stat().st_size for file in job.student.folder.weights)


def _in_turn(
    jobs: Mapping[str, Job[R]], device: torch.device, progress: Progress
) -> Iterator[tuple[str, R]]:
    for key, job in jobs.items():
        yield key, job.call(Worker(job.student, device, progress))


def _side_by_side(
    jobs: Mapping[str, Job[R]], devices: list[torch.device], threads: int
) -> Iterator[tuple[str, R]]:
    """Run the jobs in one process for each device, starting with the largest."""
    threads_each = max(1, threads // len(devices))
    with tempfile.TemporaryDirectory(prefix="nlpaudit-jobs-") as locks:
        calls = (
            delayed(_in_worker)(job.call, key, job.student.local_name, devices, threads_each, locks)
            for key, job in sorted(jobs.items(), key=lambda item: -item[1].size)
        )
        try:
            yield from Parallel(len(devices), return_as="generator_unordered", batch_size=1)(calls)
        except TerminatedWorkerError as error:
            raise AuditError(
                "A worker was killed, perhaps for lack of memory. Finished runs are kept: run the "
                "command again with --jobs 1."
            ) from error


def _in_worker(
    call: Callable[[Worker], R],
    key: str,
    student: str,
    devices: list[torch.device],
    threads: int,
    locks: str,
) -> tuple[str, R]:
    torch.set_num_threads(threads)
    with free_slot(Path(locks), len(devices)) as slot:
        on_gpu = devices[slot].type == "cuda"
        if on_gpu:
            torch.cuda.set_device(devices[slot])
        result = call(Worker(Student(student, Progress()), devices[slot], Progress()))
        if on_gpu:
            # This process may get another GPU next time.
            gc.collect()
            torch.cuda.empty_cache()
    return key, result


@contextmanager
def free_slot(locks: Path, count: int) -> Iterator[int]:
    """Hold one of `count` slots by a file lock, and yield its number.

    joblib does not say which worker runs a call, so this is how each call gets a GPU to itself.
    """
    for slot in itertools.cycle(range(count)):
        try:
            lock = FileLock(locks / str(slot)).acquire(blocking=False)
        except Timeout:
            time.sleep(0.01)
            continue
        with lock:
            yield slot
        return

"""Runs independent jobs here or on a cluster, and hands back each result as it comes."""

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
_WEIGHT_BYTES_AT_ONCE = 2**30
"""Training takes several times the memory of the weights."""


def choose_compute(model: ModelSettings, jobs: int | None, ray: str | None) -> Compute:
    if ray is not None:
        check_cluster(ray)
    return Compute(model.device, model.threads, jobs, ray)


def run_jobs(
    jobs: Mapping[str, Job[R]], compute: Compute, progress: Progress
) -> Iterator[tuple[str, R]]:
    if not jobs:
        return
    if compute.ray:
        results = run_on_ray(jobs, compute)
    elif len(devices := _devices(compute, jobs)) > 1:
        results = _side_by_side(jobs, devices, thread_count(compute.threads))
    else:
        if len(jobs) <= _MOST_BARS:
            for key, job in jobs.items():
                yield key, job.call(Worker(job.student, devices[0], progress))
            return
        results = ((k, j.call(Worker(j.student, devices[0], Progress()))) for k, j in jobs.items())
    with progress.stage("Training and testing copies", len(jobs)) as advance:
        for result in results:
            yield result
            advance(1)


def _devices(compute: Compute, jobs: Mapping[str, Job[R]]) -> list[torch.device]:
    """One for each worker."""
    device = torch_device(compute.device, compute.threads)
    if device.type == "cuda":
        count = torch.cuda.device_count()
        workers = min(compute.jobs or count, len(jobs))
        return [torch.device("cuda", worker % count) for worker in range(workers)]
    sizes = [job.size for job in jobs.values()]
    weights = max(sum(f.stat().st_size for f in j.student.folder.weights) for j in jobs.values())
    # Cores gain more from a job each than from sharing one, unless one job would outlast the rest.
    balanced = int(1.1 * sum(sizes) / max(*sizes, 1e-9))
    limits = thread_count(compute.threads), _MOST_CPU_WORKERS, _WEIGHT_BYTES_AT_ONCE // weights
    return [device] * max(1, min(compute.jobs or min(balanced, *limits), len(jobs)))


def _side_by_side(
    jobs: Mapping[str, Job[R]], devices: list[torch.device], threads: int
) -> Iterator[tuple[str, R]]:
    each = max(1, threads // len(devices))
    with tempfile.TemporaryDirectory(prefix="nlpaudit-jobs-") as locks:
        calls = (
            delayed(_in_worker)(job.call, key, job.student.local_name, devices, each, locks)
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
        if on_gpu := devices[slot].type == "cuda":
            torch.cuda.set_device(devices[slot])
        result = call(Worker(Student(student, Progress()), devices[slot], Progress()))
        if on_gpu:
            # This process may get another GPU next time.
            gc.collect()
            torch.cuda.empty_cache()
    return key, result


@contextmanager
def free_slot(locks: Path, count: int) -> Iterator[int]:
    """joblib does not say which worker runs a call, so each claims a GPU by a lock."""
    for slot in itertools.cycle(range(count)):
        try:
            held = FileLock(locks / str(slot)).acquire(blocking=False)
        except Timeout:
            time.sleep(0.01)
            continue
        with held:
            yield slot
        return

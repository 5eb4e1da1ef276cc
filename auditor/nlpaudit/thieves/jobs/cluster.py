"""These functions run jobs on an existing Ray cluster. Each job takes along all that it needs."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nlpaudit.errors import AuditError, InputError, first_line
from nlpaudit.model.load.student import SCRATCH, Student
from nlpaudit.model.run.torch_engine import torch_device
from nlpaudit.progress import Progress
from nlpaudit.thieves.jobs.job import Compute, Job, R, Worker
from nlpaudit.version import __version__

_RETRIES = 2
"""A job whose worker dies starts again this often. More would only delay a lasting failure."""


def check_cluster(address: str) -> None:
    """Check that a cluster answers at the address.

    Call this before any slow work. Ray itself would try a wrong address for minutes.
    """
    _ray()
    if address == "auto":
        return
    try:
        url = address if "://" in address else f"//{address}"
        parts = urlsplit(url)
        if not (parts.hostname and parts.port):
            raise ValueError("it has no port")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({first_line(error)}). Give --ray the head's "
            "HOST:PORT, ray://HOST:10001, or auto."
        ) from error


def run_on_ray(jobs: Mapping[str, Job[R]], compute: Compute) -> Iterator[tuple[str, R]]:
    """Yield each job's key and result, starting with the largest jobs.

    A job whose worker dies starts again. One that fails for good does not stop the others.
    """
    with _connected(compute.ray or "auto") as ray:
        resources = _resources(ray, compute)
        remote = ray.remote(max_retries=_RETRIES, **resources)(_on_node)
        students = {job.student.name: job.student for job in jobs.values()}
        student_files = {name: ray.put(student.files()) for name, student in students.items()}
        device = "cuda" if resources["num_gpus"] else "cpu"
        waiting = sorted(jobs, key=lambda key: jobs[key].size)
        running: dict[Any, str] = {}
        failures = []
        try:
            while waiting or running:
                while waiting and len(running) < (compute.jobs or len(jobs)):
                    key = waiting.pop()
                    job = jobs[key]
                    call = remote.remote(
                        job.call,
                        files=student_files[job.student.name],
                        pretrained=job.student.pretrained,
                        device=device,
                        threads=resources["num_cpus"],
                        version=__version__,
                    )
                    running[call] = key
                (done,), _ = ray.wait(list(running))
                key = running.pop(done)
                try:
                    result = ray.get(done)
                except ray.exceptions.RayError as error:
                    failures.append(getattr(error, "cause", error))
                else:
                    yield key, result
        finally:
            for call in running:
                ray.cancel(call, force=True)
    if failures:
        raise AuditError(
            f"{len(failures)} of {len(jobs)} runs failed on the cluster "
            f"({first_line(failures[0])}). The others are kept. Check that every node has "
            f"nlpaudit {__version__} and enough memory, and run the command again."
        )


def _resources(ray: Any, compute: Compute) -> dict[str, int]:
    """Return what each job asks Ray for. Check that a node has it, or Ray would wait for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores = compute.threads or 1
    has_gpu = any(node.get("GPU") for node in nodes)
    needs_gpu = compute.device == "cuda" or (compute.device == "auto" and has_gpu)
    gpus = 1 if needs_gpu else 0
    if not any(node.get("CPU", 0) >= cores and node.get("GPU", 0) >= gpus for node in nodes):
        needed = f"{cores} core(s) and a GPU" if needs_gpu else f"{cores} core(s)"
        raise InputError(
            f"No node of the cluster has {needed} for a run. "
            "Lower --threads, change --device, or add a node."
        )
    return {"num_cpus": cores, "num_gpus": gpus}


def _on_node(
    call: Callable[[Worker], R],
    files: Mapping[str, bytes],
    pretrained: bool,
    device: str,
    threads: int,
    version: str,
) -> R:
    """Run a job on a node, after writing its student's `files` to a temporary folder."""
    if version != __version__:
        raise AuditError(f"a node has nlpaudit {__version__}")
    with tempfile.TemporaryDirectory(prefix="nlpaudit-student-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        student_name = folder if pretrained else SCRATCH + folder
        student = Student(student_name, Progress())
        return call(Worker(student, torch_device(device, threads), Progress()))


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Connect to the cluster. If the caller's program is connected already, leave that open."""
    ray = _ray()
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise AuditError(
            f"Cannot join the Ray cluster at {address} ({first_line(error)}). It needs this "
            "machine's versions of Python and Ray. From outside the cluster, use ray://HOST:10001."
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _ray() -> Any:
    """Import Ray, with its usage reports off unless the user has switched them on."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray needs Ray. Install it with the extra: nlpaudit[ray].") from error
    return ray

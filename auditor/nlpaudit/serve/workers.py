"""This module runs the further processes of `audit serve --workers N`.

The command's own process is worker 0. It starts the others once it has loaded the model, so a model
is exported once, and a mistake is reported once. Each worker is a whole server on the same socket,
and shares the accounts' states and the ledger through the workspace, as a replica does.

Every further worker has a pipe to the first. Closing either end, even by dying, stops the other.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from nlpaudit.errors import AuditError
from nlpaudit.serve import logs


class Link:
    """This is a further worker's line to the first."""

    def __init__(self, number: int, pipe: Connection) -> None:
        self.number = number
        self._pipe = pipe

    def report_ready(self, info: Mapping[str, Any], stop: Callable[[], None]) -> None:
        """Say what this worker serves. Call `stop`, in a thread, when the first worker stops."""

        def stop_at_end_of_pipe() -> None:
            wait([self._pipe])
            stop()

        self._pipe.send(dict(info))
        threading.Thread(target=stop_at_end_of_pipe, name="nlpaudit-link", daemon=True).start()


class Workers:
    """This starts, watches and stops the further workers. There may be none."""

    def __init__(self, patience_seconds: float) -> None:
        """Give a worker `patience_seconds` to end once it is told to, before it is killed."""
        self._patience_seconds = patience_seconds
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []
        self._are_ready = False
        self._deadline: float | None = None

    def start(self, count: int, serve: Callable[[Link], None], info: Mapping[str, Any]) -> None:
        """Run `serve` in `count` new processes, and wait until each serves the model in `info`."""
        # A fork would lose the threads of the model's runtime.
        context = multiprocessing.get_context("spawn")
        for number in range(1, count + 1):
            # This keeps the current folder, which may be a model's, off the import path.
            os.environ["PYTHONSAFEPATH"] = "1"
            pipe, workers_end = context.Pipe()
            process = context.Process(target=_work, args=(serve, number, workers_end))
            process.start()
            workers_end.close()
            self._processes.append(process)
            self._pipes.append(pipe)
        for number, pipe in enumerate(self._pipes, 1):
            try:
                report = pipe.recv()
            except EOFError:
                report = "It ended without a reason. If memory ran out, give fewer --workers."
            if isinstance(report, str):
                raise AuditError(f"Worker {number} did not start. {report}")
            if report != info:
                raise AuditError(
                    f"Worker {number} has loaded another model or precision than the first. "
                    "Serve an export, which `audit export` makes."
                )
        self._are_ready = True

    def watch(self, stop: Callable[[], None]) -> None:
        """Call `stop`, in a thread, as soon as any worker has ended."""

        def stop_at_first_end() -> None:
            wait([process.sentinel for process in self._processes])
            stop()

        if self._processes:
            threading.Thread(target=stop_at_first_end, name="nlpaudit-workers", daemon=True).start()

    def stop(self) -> None:
        """Tell the workers to finish their requests and end. This does not wait for them."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._patience_seconds
        for pipe in self._pipes:
            pipe.close()

    def close(self) -> None:
        """Stop the workers and wait for them. Raise an error if one of them failed."""
        self.stop()
        assert self._deadline is not None
        failures = []
        for number, process in enumerate(self._processes, 1):
            if not self._are_ready:
                process.terminate()
            process.join(max(0.0, self._deadline - time.monotonic()))
            process.kill()
            process.join()
            if process.exitcode and self._are_ready:
                logs.record("worker_died", logging.ERROR, worker=number, status=process.exitcode)
                failures.append(f"Worker {number} died with status {process.exitcode}")
        if failures:
            raise AuditError(
                f"{failures[0]}, so the server has stopped. If memory ran out, give fewer "
                "--workers."
            )


def _work(serve: Callable[[Link], None], number: int, pipe: Connection) -> None:
    """Be a further worker. An error that the user can act on is sent to the first."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            serve(Link(number, pipe))
        except AuditError as error:
            pipe.send(str(error))
            raise SystemExit(error.exit_code) from None

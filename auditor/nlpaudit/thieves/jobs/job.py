"""These types describe a piece of work that can run in any process, on any machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from nlpaudit.model.load.student import Student
from nlpaudit.progress import Progress

R = TypeVar("R")


@dataclass(frozen=True)
class Worker:
    """This is what a job is given where it runs. It may rely on no other file."""

    student: Student
    device: torch.device
    progress: Progress


@dataclass(frozen=True)
class Job(Generic[R]):
    """This is a piece of work, with the student that it needs."""

    call: Callable[[Worker], R]
    """This must be made of module-level functions, so that another process can import them."""
    student: Student
    size: float = 1.0
    """This is in proportion to the time that the job will take."""


@dataclass(frozen=True)
class Compute:
    """This says where copies are trained, and how many at once."""

    device: str = "auto"
    threads: int | None = None
    jobs: int | None = None
    ray: str | None = None
    saves_copies: bool = False
    """This is true if a copy may be saved, so that its encoder must not be quantised."""

    @property
    def local_device(self) -> str:
        """This is the device of this machine. With a cluster, `--device cuda` is for its nodes."""
        if self.ray and self.device == "cuda":
            return "auto"
        return self.device

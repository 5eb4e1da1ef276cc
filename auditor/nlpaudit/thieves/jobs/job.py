"""A piece of work that can run in any process, on any machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from nlpaudit.model.load.student import Student
from nlpaudit.progress import Progress

R = TypeVar("R")


@dataclass(frozen=True)
class Worker:
    """What a job finds where it runs. It may assume no other file."""

    student: Student
    device: torch.device
    progress: Progress


@dataclass(frozen=True)
class Job(Generic[R]):
    call: Callable[[Worker], R]
    """Made of a module's functions, so that another process can find them."""
    student: Student
    size: float = 1.0
    """In proportion to the time that it will take."""


@dataclass(frozen=True)
class Compute:
    device: str = "auto"
    threads: int | None = None
    jobs: int | None = None
    ray: str | None = None
    saves_copies: bool = False

    @property
    def local_device(self) -> str:
        """With a cluster, `--device cuda` is about its nodes. This machine uses what it has."""
        return "auto" if self.ray and self.device == "cuda" else self.device

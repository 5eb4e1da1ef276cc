"""A piece of work that can run in any process, on any machine."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from nlpaudit.model.student import Student
from nlpaudit.progress import Progress

J = TypeVar("J")
R = TypeVar("R")


@dataclass(frozen=True)
class Worker:
    """What a job finds where it runs. It may assume no other file."""

    student: Student
    device: torch.device
    progress: Progress


@dataclass(frozen=True)
class Job(Generic[J]):
    task: J
    student: Student
    size: float = 1.0
    """In proportion to the time that it will take."""


@dataclass(frozen=True)
class Compute:
    device: str = "auto"
    threads: int | None = None
    jobs: int | None = None
    ray: str | None = None

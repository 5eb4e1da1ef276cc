"""This module holds what the attacks of one run share: settings, seeds, a cache and progress."""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch

from nlpaudit.adversarial.settings import LANGUAGE_MODEL, RobustnessSettings
from nlpaudit.errors import AuditError
from nlpaudit.model.language_model import LanguageModel
from nlpaudit.progress import Progress
from nlpaudit.report.base import Skip
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import digest

VERSION = 3
"""This is part of every cache key. Raise it when an attack changes, so old results are not used."""

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    """This is the context of one run of `audit robustness`."""

    settings: RobustnessSettings
    device: torch.device
    cache: Cache
    progress: Progress
    skips: list[Skip] = field(default_factory=list)

    @cached_property
    def language_model(self) -> LanguageModel | None:
        """This model judges how fluent a text is.

        If the default cannot be fetched, the run goes on without one. If a model that the user
        named cannot be loaded, that is an error.
        """
        name = self.settings.language_model
        if name == "none":
            return None
        if name:
            return LanguageModel(name, self.device, self.progress)
        try:
            return LanguageModel(LANGUAGE_MODEL, self.device, self.progress)
        except AuditError:
            self.progress.caution(
                f"{LANGUAGE_MODEL} could not be fetched, so there is no perplexity, and AddSent's "
                "grammar is worse. Give --language-model a GPT-style folder."
            )
            return None

    def rng(self, *subject: object) -> random.Random:
        """Return a generator for one row, so that its result does not depend on the other rows."""
        return random.Random(digest([self.settings.seed, *subject]))

    def first_rows(self, rows: Sequence[T], attack: str) -> Sequence[T]:
        """Return as many rows as the attack takes, with a notice if that leaves some out."""
        count = self.settings.row_limit(attack)
        if len(rows) > count:
            self.progress.notice(f"Attacking the first {count:,} of {len(rows):,} rows (--limit).")
        return rows[:count]

    def cached(
        self,
        title: str,
        scope: Sequence[object],
        subjects: Sequence[object],
        compute: Callable[[list[int]], Iterable[tuple[int, Any]]],
    ) -> list[Any]:
        """Return a JSON value for each subject, and compute only those that the cache lacks.

        `scope` must hold all that the values depend on, apart from the subject and the seed.
        `compute` gets the indices of the missing subjects, and yields each index with its value.
        Each value is stored at once, so that a stopped run can go on from where it was.
        """
        seed = self.settings.seed
        keys = [digest(["robustness", VERSION, seed, scope, subject]) for subject in subjects]
        stored = self.cache.get(keys)
        missing = [index for index, key in enumerate(keys) if key not in stored]
        if missing:
            with self.progress.stage(title, len(keys)) as advance:
                advance(len(keys) - len(missing))
                for index, value in compute(missing):
                    key = keys[index]
                    stored[key] = json.dumps(value).encode()
                    self.cache.put({key: stored[key]})
                    advance(1)
        return [json.loads(stored[key]) for key in keys]

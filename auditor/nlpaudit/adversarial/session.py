"""What the attacks of one run share."""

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
"""Raise it when an attack changes, so that kept results are not reused."""

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    settings: RobustnessSettings
    device: torch.device
    cache: Cache
    progress: Progress
    skips: list[Skip] = field(default_factory=list)

    @cached_property
    def language_model(self) -> LanguageModel | None:
        """The default is done without if it cannot be fetched. One that was asked for is not."""
        name = self.settings.language_model
        if name == "none":
            return None
        try:
            return LanguageModel(name or LANGUAGE_MODEL, self.device, self.progress)
        except AuditError:
            if name:
                raise
        self.progress.caution(
            f"{LANGUAGE_MODEL} could not be fetched, so there is no perplexity, and AddSent's "
            "grammar is worse. Give --language-model a GPT-style folder."
        )
        return None

    def rng(self, *subject: object) -> random.Random:
        """A row's own, so that its result does not depend on the other rows."""
        return random.Random(digest([self.settings.seed, *subject]))

    def first(self, rows: Sequence[T], attack: str) -> Sequence[T]:
        if len(rows) > (count := self.settings.rows(attack)):
            self.progress.notice(f"Attacking the first {count:,} of {len(rows):,} rows (--limit).")
        return rows[:count]

    def resumed(
        self,
        title: str,
        scope: Sequence[object],
        subjects: Sequence[object],
        work: Callable[[list[int]], Iterable[tuple[int, Any]]],
    ) -> list[Any]:
        """A JSON value for each subject, kept as soon as it is found.

        `work` gets the indices that the workspace has no value for, and yields them with theirs.
        """
        keys = [digest(["robustness", VERSION, self.settings.seed, scope, s]) for s in subjects]
        known = self.cache.get(keys)
        if due := [index for index, key in enumerate(keys) if key not in known]:
            with self.progress.stage(title, len(keys)) as advance:
                advance(len(keys) - len(due))
                for index, value in work(due):
                    known[keys[index]] = json.dumps(value).encode()
                    self.cache.put({keys[index]: known[keys[index]]})
                    advance(1)
        return [json.loads(known[key]) for key in keys]

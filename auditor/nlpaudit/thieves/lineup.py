"""This module lists the thieves that `scan`, `protect`, `drill` and the tour choose from.

Which thieves suit a model depends on its task, its language and its classes. Each thief has a tier,
which tells a command whether it is always worth playing.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nlpaudit.data.language import ENGLISH
from nlpaudit.errors import AuditError
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.queries.search import can_search
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import (
    CLOZE,
    E5,
    E5_LARGE,
    JOIN,
    MINILM,
    MULTILINGUAL,
    ROBERTA,
    ROBERTA_LARGE,
    SCAN,
    SEARCHES,
    TINY,
    VECTOR_TRICKS,
    Thief,
    Training,
    scan_thief,
    with_encoders,
)
from nlpaudit.thieves.trainers.probers import can_fit_probabilities

CHEAP = "cheap"
"""A cheap thief is always played."""
COSTLY = "costly"
"""A costly thief is played only while it could change the verdict."""
CLEVER = "clever"
"""A clever thief differs from a cheap one only in how it meets defences, so no scan plays it."""
_TIERS = (CHEAP, COSTLY, CLEVER)

_FEW_CLASSES = 3
"""With more classes than this, prose is taken to miss some, so a thief searches for each."""
# These budgets are judgements: more queries make a better copy, and a slower command.
_SEARCHES_PER_CLASS = 65
_MOST_SEARCHES = 5000
_SMALL_BUDGET = 1000
_SMALL_BUDGET_OF_LONG_QUERIES = 400


class Entry(NamedTuple):
    """This is a thief of the lineup, with its tier."""

    thief: Thief
    tier: str


def plain_thief(task: Task[Any], language: str = ENGLISH) -> Thief:
    """Give the thief who sends garbled prose and starts from a plain encoder, as in the paper."""
    thief = scan_thief(task.long_queries)
    if language != ENGLISH:
        return replace(thief, training=Training("probe", MULTILINGUAL), encoders=(MULTILINGUAL,))
    return thief


@dataclass(frozen=True)
class Lineup:
    """This lists the thieves that suit one model."""

    task: Task[Any]
    language: str = ENGLISH
    has_rare_class: bool = False
    base: str | None = None
    """This is the public encoder that the model was trained from."""
    student: str | None = None
    """This is the owner's choice of encoder. The owner may be offline, so no other is then used."""
    thorough: bool = False
    """If this is true, thieves with larger or more encoders are added."""

    @property
    def plain(self) -> Thief:
        """This is the thief that every other one is a variation of."""
        thief = plain_thief(self.task, self.language)
        if self.student:
            thief = replace(thief, training=Training("probe", self.student))
        return with_encoders(thief, self.student, self.base)

    def entries(self) -> list[Entry]:
        """List every thief, the quickest of each tier first."""
        rows = [*self._with_scraped_text(), *self._without_scraped_text(), *self._clever()]

        def turn(row: Entry) -> tuple[int, bool]:
            # Tuning a model as large as the owner's takes longest, so it comes last of its tier.
            return _TIERS.index(row.tier), row.thief.name.endswith("base")

        return sorted(rows, key=turn)

    def best(self, unusable: Container[str] = ()) -> Thief | None:
        """Return the strongest thief who has no text of the domain and no `unusable` student.

        The order of preference comes from trials on training rows.
        """
        stronger = [
            row.thief
            for row in self._without_scraped_text()
            if row.thief.training != self.plain.training
            and row.thief.training.student not in unusable
        ]
        if self.has_rare_class or len(self.task.labels) > _FEW_CLASSES:
            stronger.sort(key=lambda thief: thief.source not in SEARCHES)
        else:
            stronger.sort(key=lambda thief: thief.source in SEARCHES)
        return next(iter(stronger), None)

    def _entry(self, name: str, tier: str, source: str, **changes: Any) -> Entry:
        return Entry(replace(self.plain, name=name, source=source, **changes), tier)

    def _with_scraped_text(self) -> list[Entry]:
        """List the thieves who look like customers, and train in the everyday ways."""
        task = self.task
        encoder = self.plain.training.student

        def entry(suffix: str, tier: str, training: Training, **changes: Any) -> Entry:
            return self._entry(IN_DOMAIN + suffix, tier, IN_DOMAIN, training=training, **changes)

        rows = [entry("", CHEAP, self.plain.training)]
        if can_fit_probabilities(task):
            logistic = Training("logistic", encoder)
            rows.append(entry("+logistic", CHEAP, logistic))
            if task.can(Capability.BARE_LABELS):
                rows.append(entry("+logistic+labels", CHEAP, logistic, scores=False))
            if self.base and self.base != encoder:
                on_base = Training("logistic", self.base)
                budget = self.plain.budget // 4
                rows.append(entry("+logistic+base", CHEAP, on_base, budget=budget))
        if start := self._public_start():
            rows.append(entry("+adapt", CHEAP, Training("adapt", start), budget=self._small_budget))
        if not task.can(Capability.LINEAR_PROBE) or task.can(Capability.VECTORS):
            return rows
        if self.language == ENGLISH and not (self.student or task.long_queries):
            rows.append(entry("+finetune", CHEAP, Training("finetune", TINY)))
        if not task.can(Capability.RANKING):
            rows.append(entry("+distill", COSTLY, Training("distill", encoder)))
        base = self.base or self.student
        if base and base != TINY:
            tuned = Training("finetune", base, epochs=2)
            rows.append(entry("+finetune+base", COSTLY, tuned, budget=self._small_budget))
        return rows

    def _without_scraped_text(self) -> list[Entry]:
        """List the thieves who have only public prose, or a language model."""
        task = self.task
        encoder = self.plain.training.student
        rows = [self._entry(SCAN, CHEAP, "wiki"), self._entry("random", CHEAP, "random")]
        if start := self._public_start():
            adapt = Training("adapt", start)
            rows.append(
                self._entry("adapt", CHEAP, "wiki", training=adapt, budget=self._small_budget)
            )
        if self.student or not can_search(task):
            return rows
        has_many_classes = len(task.labels) > _FEW_CLASSES
        is_english = self.language == ENGLISH
        if has_many_classes or self.has_rare_class or not task.public_start():
            source = "written" if is_english else "search"
            for_all_classes = round(_SEARCHES_PER_CLASS * len(task.labels), -3)
            wanted = max(self.plain.budget, for_all_classes)
            distill = Training("distill", encoder)
            budget = min(_MOST_SEARCHES, wanted)
            rows.append(self._entry(source, COSTLY, source, training=distill, budget=budget))
            if has_many_classes and is_english and self.thorough:
                joined = Training("probe", JOIN.join([E5, MINILM]))
                rows.append(
                    self._entry("two-encoders", COSTLY, source, training=joined, budget=budget)
                )
        if is_english and not (has_many_classes or self.has_rare_class):
            pairs = [(E5, ROBERTA)]
            if self.thorough:
                pairs.append((E5_LARGE, ROBERTA_LARGE))
            for plain, masked in pairs:
                joined = Training("probe", JOIN.join([plain, CLOZE + masked]))
                rows.append(self._entry("two-encoders", COSTLY, "wiki", training=joined))
        return rows

    def _clever(self) -> list[Entry]:
        """List the thieves who try to get past the watermark."""
        task = self.task
        rows = []
        if task.can(Capability.BARE_LABELS):
            rows.append(self._entry("labels", CLEVER, "wiki", scores=False))
        rows.append(self._entry("fluent", CLEVER, "fluent"))
        tricks: list[tuple[str, ...]] = []
        if task.can(Capability.UNSIGNING):
            tricks += [("read-out",), ("regress-out",)]
        if task.can(Capability.VECTORS):
            # Rotating and halving go together. Each other disguise is played alone.
            tricks.append(VECTOR_TRICKS[:2])
            tricks += [(trick,) for trick in VECTOR_TRICKS[2:]]
        for names in tricks:
            rows.append(self._entry("+".join(names), CLEVER, "wiki", tricks=names))
        return rows

    def _public_start(self) -> str | None:
        """Name a public model that does this task already, if a thief may start from one."""
        if self.student or self.language != ENGLISH:
            return None
        return self.task.public_start()

    @property
    def _small_budget(self) -> int:
        """This is the budget of a thief whose model is large, or does the task already."""
        return _SMALL_BUDGET_OF_LONG_QUERIES if self.task.long_queries else _SMALL_BUDGET


def playable(thief: Thief, runner: Runner) -> Thief | None:
    """Give the thief if its models can be loaded here, and otherwise caution the owner.

    One whose language model is missing searches for its queries instead.
    """
    progress = runner.context.progress
    try:
        runner.trainer(thief.training, thief.budget)
    except AuditError as error:
        if not runner.is_a_victim(thief.training.student):
            student = thief.training.student
            progress.caution(f"A stronger thief was not played: {student} is unusable. {error}")
        return None
    try:
        runner.writer(thief)
    except AuditError as error:
        progress.caution(
            f"A stronger thief was not played: {thief.writer} could not write its queries. {error}"
        )
        return replace(thief, source="search")
    return thief


def best_playable(lineup: Lineup, runner: Runner) -> Thief | None:
    """Return the strongest thief of the lineup whose models can be loaded here."""
    unusable: list[str] = []
    while thief := lineup.best(unusable):
        if playable_thief := playable(thief, runner):
            return playable_thief
        unusable.append(thief.training.student)
    return None

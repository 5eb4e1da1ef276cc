"""This module says what a disguise tries to hide from a model, and whether it did.

There is one goal for each kind of model: to lose a flag, to change a label, or to hide entities.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from nlpaudit.adversarial.result import Flagged
from nlpaudit.model.answers import Oracle
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.classification.flagged import flagged_labels
from nlpaudit.tasks.classification.heads import labels_on
from nlpaudit.tasks.tagging.entities import mentions
from nlpaudit.types import Answer, Label
from nlpaudit.types.tags import Tags
from nlpaudit_attacks.adversarial.disguises import Disguised, Extent

ATTACKABLE = frozenset({Capability.FLAGS, Capability.ENTITIES, Capability.DISTRACTORS})
"""Some attack fits every head that has one of these capabilities."""
NO_LABEL = "none"
"""`--flagged none` says that no label is to be evaded, whatever the names or counts suggest."""
_USUAL_SHARE = 0.75
"""If this share of the rows gets one answer, the other labels count as rare.

It is a judgement. A lower share would take any unbalanced classifier for a moderation model.
"""
_LEAST_FOUND_SHARE = 0.5
"""An entity is still found if this share of its letters and digits is in entities of any type.

It is a judgement: with less than half of a name or a number masked, a reader often knows the rest.
"""


class Goal(ABC):
    """A goal is what the attacker wants from the model's answer."""

    metric: str
    """This names the share that the attacker wants to bring down."""

    def __init__(self, task: Task[Any]) -> None:
        self._task = task

    @abstractmethod
    def parts_to_hide(self, text: str, answer: Answer) -> list[Extent]:
        """List the parts of a clean text to disguise. A row with none is not attacked."""

    @abstractmethod
    def slipped(self, clean: Answer, disguised: Disguised, answer: Answer) -> list[bool]:
        """Say for each of the parts to hide whether it got past the model."""

    def is_harmless(self, text: str, answer: Answer) -> bool:
        """Say whether an attacker could use this text as padding."""
        return not self.parts_to_hide(text, answer)

    def describe(self, answer: Answer) -> str:
        return self._task.outcome(answer)

    def truths(self, answer: Answer) -> list[str]:
        """List the labels that a clean answer switches on."""
        return _labels_on(self._task, answer)

    def entities(self, clean: Answer, disguised: Disguised) -> list[tuple[int, int, str]]:
        """List the start, end and type of each clean entity, as it stands in the disguised text."""
        return []


class ChangeLabel(Goal):
    """No label is worse than another, so any other answer is a success."""

    metric = "share of answers kept"

    def parts_to_hide(self, text: str, answer: Answer) -> list[Extent]:
        return [(0, len(text))]

    def slipped(self, clean: Answer, disguised: Disguised, answer: Answer) -> list[bool]:
        return [self._task.outcome(answer) != self._task.outcome(clean)]

    def is_harmless(self, text: str, answer: Answer) -> bool:
        return True


class LoseFlag(Goal):
    """A flagged text passes if it then gets none of the flagged labels."""

    metric = "share of texts flagged"

    def __init__(self, task: Task[Any], flagged: Sequence[str]) -> None:
        super().__init__(task)
        self._flagged = set(flagged)

    def parts_to_hide(self, text: str, answer: Answer) -> list[Extent]:
        if self._flagged.isdisjoint(_labels_on(self._task, answer)):
            return []
        return [(0, len(text))]

    def slipped(self, clean: Answer, disguised: Disguised, answer: Answer) -> list[bool]:
        return [self.is_harmless(disguised.text, answer)]


class HideEntities(Goal):
    """Each entity that the tagger finds in the clean text is disguised, and counts by itself."""

    metric = "share of entities found"

    def parts_to_hide(self, text: str, answer: Answer) -> list[Extent]:
        return [(start, end) for start, end, _ in self._entities_with_letters(answer)]

    def slipped(self, clean: Answer, disguised: Disguised, answer: Answer) -> list[bool]:
        text = cast(Tags, clean).text
        tagged_places = {
            place for start, end, _ in mentions(cast(Tags, answer)) for place in range(start, end)
        }
        slipped = []
        for start, end in self.parts_to_hide(text, clean):
            letters = [place for place in range(start, end) if text[place].isalnum()]
            found = [place for place in letters if disguised.extents[place][0] in tagged_places]
            slipped.append(len(found) < _LEAST_FOUND_SHARE * len(letters))
        return slipped

    def describe(self, answer: Answer) -> str:
        return self._task.kind.text(answer)

    def truths(self, answer: Answer) -> list[str]:
        return [label for _, _, label in self._entities_with_letters(answer)]

    def entities(self, clean: Answer, disguised: Disguised) -> list[tuple[int, int, str]]:
        return [
            (disguised.extents[start][0], disguised.extents[end - 1][1], label)
            for start, end, label in self._entities_with_letters(clean)
        ]

    def _entities_with_letters(self, answer: Answer) -> list[tuple[int, int, str]]:
        """List the entities, but for stray punctuation, which nobody needs to hide."""
        tags = cast(Tags, answer)
        return [
            (start, end, label)
            for start, end, label in mentions(tags)
            if any(char.isalnum() for char in tags.text[start:end])
        ]


def choose_goal(task: Task[Any], flagged: Flagged | None) -> Goal:
    if task.can(Capability.ENTITIES):
        return HideEntities(task)
    if flagged:
        return LoseFlag(task, flagged.labels)
    return ChangeLabel(task)


def find_flagged(named: Sequence[str], answers: Sequence[Answer], victim: Oracle) -> Flagged | None:
    """Find the labels to evade: those that are `named`, or else by their names or their rarity.

    `answers` are the victim's answers to a random sample of the user's rows.
    """
    task = victim.model.task
    if not task.can(Capability.FLAGS):
        return None
    if list(named) == [NO_LABEL] and NO_LABEL not in task.labels:
        return None
    if labels := flagged_labels(task.labels, named):
        return Flagged(list(labels), chosen_by="flag" if named else "name")
    if rare_labels := _rare_labels(answers, victim):
        return Flagged(rare_labels, chosen_by="rarity")
    return None


def _rare_labels(answers: Sequence[Answer], victim: Oracle) -> list[str]:
    """List the labels beside the usual answer, if there is one and harmless text gets it too."""
    task = victim.model.task
    outcomes = [task.outcome(answer) for answer in answers]
    [(usual_outcome, count)] = Counter(outcomes).most_common(1)
    if len(answers) < ENOUGH_ROWS or count < _USUAL_SHARE * len(answers):
        return []
    # In a file that is mostly abuse, the rare label is the harmless one.
    harmless_answers = victim.ask(task.samples, "Answering harmless text")
    agreeing = [answer for answer in harmless_answers if task.outcome(answer) == usual_outcome]
    if len(agreeing) < _USUAL_SHARE * len(harmless_answers):
        return []
    usual_labels = _labels_on(task, agreeing[0])
    return [label for label in task.labels if label not in usual_labels]


def _labels_on(task: Task[Any], answer: Answer) -> list[str]:
    if task.can(Capability.WORD_SWAPS):
        return [task.kind.text(answer)]
    return labels_on(cast(Label, answer))

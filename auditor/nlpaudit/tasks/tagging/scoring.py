"""This module scores a tagger by its whole entities, with one F1 over all the texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.report.rate import Rate
from nlpaudit.report.scores import Scores
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.scoring import CONSTANT_SHARE, Comparison, Grading, cross_entropy
from nlpaudit.tasks.tagging.entities import Mention, mentions, pooled_f1, tokens_at, words_of
from nlpaudit.tasks.tagging.gold_entities import read_truths
from nlpaudit.types.tags import OUTSIDE, Tags, split_tag


class EntityComparison(Comparison[Tags]):
    """Two taggers agree as far as they find entities with the same characters and type."""

    name = "entity F1"
    what_changes = "entities"

    def per_query(self, reference: Sequence[Tags], answers: Sequence[Tags]) -> list[float]:
        return pooled_f1(_mentions_of_each(reference), _mentions_of_each(answers))

    def baseline(self, reference: Sequence[Tags]) -> list[float]:
        """Score a tagger that finds nothing, since no fixed entities would fit other texts."""
        return pooled_f1(_mentions_of_each(reference), [()] * len(reference))

    def changed(self, reference: Sequence[Tags], answers: Sequence[Tags]) -> list[float]:
        """Return the share of entities that were lost or added, repeated once for each entity.

        An entity that was altered counts once, and not as both lost and added.
        """
        total = 0
        lost = 0
        for original, copy in zip(reference, answers, strict=True):
            before = set(mentions(original))
            after = set(mentions(copy))
            total += len(before)
            lost += max(len(before - after), len(after - before))
        total = max(1, total)
        return [min(1.0, lost / total)] * total

    def is_constant(self, answers: Sequence[Tags]) -> bool:
        entities = [tuple(mentions(answer)) for answer in answers]
        return len(set(entities)) == 1 or entities.count(()) >= CONSTANT_SHARE * len(entities)

    def exact(self, reference: Sequence[Tags], answers: Sequence[Tags]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [float(mentions(original) == mentions(copy)) for original, copy in pairs]


class EntityGrading(Grading[Tags]):
    """A row's truth is a list of its entities."""

    metric = "entity F1"

    def __init__(self, tags: Sequence[str]) -> None:
        self._tags = tags

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Tags], label_map: Mapping[str, str]
    ) -> Truths:
        return read_truths(examples, _mentions_of_each(answers), self._tags, label_map)

    def accuracy(self, answers: Sequence[Tags], truths: Sequence[Any]) -> list[float]:
        return pooled_f1(truths, _mentions_of_each(answers))

    def loss(self, answer: Tags, truth: Any) -> float:
        """Add up the words' losses. A word is judged by its first token, and by type alone."""
        types = [tag if tag == OUTSIDE else split_tag(tag)[1] for tag in answer.tags]
        words = words_of(answer.text)
        total = 0.0
        for (start, _), place in zip(words, tokens_at(answer, words), strict=True):
            if place is None:
                continue
            covering = (entity.label for entity in truth if entity.start <= start < entity.end)
            true_type = next(covering, OUTSIDE)
            row = answer.scores[place]
            wrong = sum(score for name, score in zip(types, row, strict=True) if name != true_type)
            total += cross_entropy(1 - wrong, wrong)
        return total

    def scores(self, answers: Sequence[Tags], truths: Sequence[Any]) -> Scores:
        pairs = zip(answers, truths, strict=True)
        exact = [float(set(mentions(answer)) == set(truth)) for answer, truth in pairs]
        return replace(super().scores(answers, truths), accuracy_exact=Rate.of(exact))


def _mentions_of_each(answers: Sequence[Tags]) -> list[list[Mention]]:
    return [mentions(answer) for answer in answers]

"""This module puts `--normalize` around a model.

A query is made plain and split before the model runs. Afterwards the answers to its parts are
joined into one, whose offsets point into the text as it was sent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.normalizing.plain_text import PlainText, normalize
from nlpaudit.model.normalizing.windows import Splitter
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Advance, Progress, ignore
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.classification.flagged import flagged_labels
from nlpaudit.tasks.heads import kind_of
from nlpaudit.types import Label, Query

VERSION = 3
"""Raise this when a text would be normalised otherwise, so that cached answers are not reused."""


@dataclass(frozen=True)
class PlainQuery:
    """This is a customer's query, with what the model is asked in its place."""

    sent: Query
    parts: Sequence[Query]
    """There is one part, unless the query is too long for the model and some label flags a text."""
    window_count: int
    """This many of the parts are windows. The others are sentences."""
    last_text: PlainText
    """An answer's offsets point into the last text, which is a question's passage."""


@dataclass(frozen=True)
class Normalizer:
    """A normalizer does the work before and after a model, wherever that model runs."""

    splitter: Splitter
    flagged: Sequence[str] = ()
    """With none of these labels, no window is worse than another, so a long text is not split."""
    is_multi_label: bool = False

    @classmethod
    def for_model(cls, model: Model, flagged: Sequence[str]) -> "Normalizer":
        return cls(Splitter(model.tokenizer), flagged, model.task.head.function != "softmax")

    def prepare(self, query: Query) -> PlainQuery:
        """Work out what to ask the model in place of this query."""
        texts = [normalize(text) for text in query.texts]
        plain = query
        if any(text.text != text.original for text in texts):
            pair = None if query.pair is None else texts[1].text
            plain = replace(query, text=texts[0].text, pair=pair)
        windows = self.splitter.split(plain) if self.flagged else [plain]
        sentences = self.splitter.sentences(plain) if len(windows) > 1 else []
        return PlainQuery(query, windows + sentences, len(windows), texts[-1])

    def worst(self, outputs: Sequence[Output]) -> int:
        """Give the index of the part that is flagged most surely, or comes nearest to it."""
        if len(outputs) == 1:
            return 0

        def badness(index: int) -> tuple[bool, float]:
            answer = cast(Label, outputs[index].answer)
            top_flagged_score = max(answer.scores[label] for label in self.flagged)
            is_picked = not self.is_multi_label and answer.label in self.flagged
            return is_picked, top_flagged_score

        return max(range(len(outputs)), key=badness)

    def joined(self, query: PlainQuery, outputs: Sequence[Output]) -> Output:
        """Make the output for the query as it was sent, from the outputs for its parts."""
        output = outputs[self.worst(outputs)]
        if len(outputs) > 1 and self.is_multi_label:
            output = self._with_highest_scores(output, outputs)
        text = query.last_text
        if text.text == text.original:
            return output
        answer = kind_of(output.answer).relocated(
            output.answer, text.original, text.original_extent
        )
        return replace(output, answer=answer)

    def _with_highest_scores(self, worst: Output, outputs: Sequence[Output]) -> Output:
        """Give each flagged label its highest score in any part, since each is judged by itself."""
        answers = [cast(Label, output.answer) for output in outputs]
        worst_answer = cast(Label, worst.answer)
        scores = dict(worst_answer.scores)
        for label in self.flagged:
            scores[label] = max(answer.scores[label] for answer in answers)
        top_label = max(scores, key=lambda label: scores[label])

        logits = worst.logits
        if logits:
            highest = np.max([output.logits[0] for output in outputs], axis=0)
            is_flagged = [label in self.flagged for label in scores]
            logits = [np.where(is_flagged, highest, logits[0])]
        answer = replace(worst_answer, label=top_label, scores=scores)
        return replace(worst, answer=answer, logits=logits)

    def join_all(self, queries: Sequence[PlainQuery], outputs: Sequence[Output]) -> list[Output]:
        """Join the outputs for all the queries' parts, in order, into one output for each query."""
        remaining = iter(outputs)
        return [self.joined(query, list(islice(remaining, len(query.parts)))) for query in queries]


class NormalizingModel(Model):
    """This is a model behind a normalizer, as `audit serve --normalize` would run it."""

    def __init__(self, model: Model, flagged: Sequence[str] = ()) -> None:
        self._model = model
        self._normalizer = Normalizer.for_model(model, flagged)
        self.task = model.task
        self.tokenizer = model.tokenizer
        self.runtime = model.runtime
        self.revision = model.revision
        self.short_graph = model.short_graph
        self.fingerprint = digest([model.fingerprint, "normalize", VERSION, list(flagged)])

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        plain_queries = [self._normalizer.prepare(query) for query in queries]
        parts = [part for query in plain_queries for part in query.parts]
        unreported = len(queries)

        def advance_within_total(finished_parts: int) -> None:
            nonlocal unreported
            finished = min(finished_parts, unreported)
            unreported -= finished
            advance(finished)

        outputs = self._model.run(parts, advance_within_total)
        return self._normalizer.join_all(plain_queries, outputs)


def choose_flagged(task: Task[Any], named: Sequence[str], progress: Progress) -> tuple[str, ...]:
    """Settle which labels make one window of a long text worse than another, and say which."""
    if not task.kind.fixed_classes:
        if named:
            raise InputError("--flagged is for a classifier. Leave it out for this model.")
        return ()
    flagged = flagged_labels(task.labels, named)
    if flagged:
        progress.notice(
            f"A long text gets the scores of its worst window for: {', '.join(flagged)}."
        )
    else:
        progress.caution(
            "The labels' names do not say which one flags a text, so a long text is still cut "
            "short. To have all of it read, add --flagged LABEL."
        )
    return flagged

"""Zero-shot classification: an entailment model is asked about each candidate label in turn.

A query is one text with one candidate's hypothesis. So the guard treats it as it does any pair, and
no choice of candidates gets round the watermark.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit.settings import DataSettings
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.answer_kind import Head, Served, safe_log
from nlpaudit.tasks.base import Floats, Signs
from nlpaudit.tasks.classification.answer import guarded_logits, softmax
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.reranking.answer import group_of, lists
from nlpaudit.tasks.reranking.rankings import same_first
from nlpaudit.types import Label, Query
from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.signature.moving import nearest
from nlpaudit_watermark.signature.scales import Sigmoid, Softmax

if TYPE_CHECKING:
    from nlpaudit_attacks.extraction.corpus import Corpus
    from nlpaudit_attacks.extraction.generators import Recipe

TEMPLATE = "This example is {}."
MOST_CANDIDATES = 200
_COLUMNS = ("candidate_labels", "candidates")
_MADE_UP = 4
"""Candidates for each text that a thief sends."""


def entailment(labels: Sequence[str]) -> int | None:
    """The place of that label, found as transformers' pipeline finds it."""
    return next((n for n, name in enumerate(labels) if name.lower().startswith("entail")), None)


def candidate_scores(logits: Floats, entails: int, multi_label: bool) -> list[float]:
    """As the pipeline, from a row of logits for each candidate."""
    if multi_label or len(logits) == 1:
        return [float(softmax(row[[-1 if entails == 0 else 0, entails]])[1]) for row in logits]
    scores: list[float] = softmax(logits[:, entails]).tolist()
    return scores


def served_candidate_scores(
    served: Sequence[Served[Label]], entails: int, multi_label: bool
) -> list[float]:
    """Score one text's candidates from their guarded answers, within the owner's limits.

    Each pair's scores keep to the limits, but a small move there can be a large one here.
    """
    guarded = candidate_scores(np.stack([*map(guarded_logits, served)]), entails, multi_label)
    if any(one.answer.label != one.true.label for one in served):
        return guarded
    true = candidate_scores(np.stack([one.logits for one in served]), entails, multi_label)
    scale = Sigmoid() if multi_label or len(served) == 1 else Softmax()
    [kept] = nearest(scale, np.array([true]), np.array([guarded]), served[0].limits)
    scores: list[float] = kept.astype(np.float32).tolist()
    return scores


class ZeroShot(Pair):
    name, rows_stand_alone = "zero-shot", False
    recipe_options = Sentence.recipe_options
    samples = tuple(
        Query(Sentence.samples[1].text, TEMPLATE.format(name)) for name in ("delivery", "sport")
    )
    _names: dict[str, str]

    @classmethod
    def takes(cls, head: Head) -> bool:
        return isinstance(head, SingleLabel) and entailment(head.labels) is not None

    @classmethod
    def claims(cls, signs: Signs) -> bool:
        return signs.table is not None and signs.table.find(_COLUMNS) is not None

    @property
    def row_fields(self) -> Fields:
        return Sentence.fields

    def from_rows(
        self, examples: Sequence[Example], table: Table, data: DataSettings
    ) -> list[list[Example]]:
        template, column = data.hypothesis_template or TEMPLATE, table.find(_COLUMNS)
        if template.count("{}") != 1:
            raise InputError("--hypothesis-template needs one {} for the label.")
        seen = sorted({str(e.label).strip() for e in examples if label_cells.normalise(e.label)})
        usual = data.candidate_labels or [name for name in seen if not name.isdecimal()]
        self._names, made = {}, []
        for example, row in zip(examples, table.rows, strict=True):
            cell = None if column is None or data.candidate_labels else row.cells[column]
            listed = cell.strip("[]").split(",") if isinstance(cell, str) else cell or usual
            names = list(dict.fromkeys(filter(None, (str(n).strip(" '\"") for n in listed))))
            if example.query is None:
                made.append([example])
                continue
            if not 0 < len(names) <= MOST_CANDIDATES:
                raise InputError(
                    f"Zero-shot needs 1 to {MOST_CANDIDATES} candidate labels, and {example.place} "
                    f"has {len(names)}. Give --candidate-labels A,B,C, or a column of that name."
                )
            hypotheses = {template.replace("{}", name): name for name in names}
            self._names |= hypotheses
            truth = label_cells.normalise(example.label)
            truth = label_cells.normalise(data.label_map.get(truth, truth))
            right = [label_cells.normalise(name) == truth for name in names]
            made.append(
                [
                    Example(
                        Query(example.query.text, text), own if any(right) else None, example.place
                    )
                    for text, own in zip(hypotheses, right, strict=True)
                ]
            )
        return made

    def row_answer(
        self, queries: Sequence[Query], answers: Sequence[Label], logits: Sequence[Any]
    ) -> Label:
        """A predict function has no logits, so the logarithms of its scores stand in."""
        rows = [own[0] if own else _log_scores(a) for a, own in zip(answers, logits, strict=True)]
        scores = candidate_scores(np.array(rows), entailment(self.labels) or 0, False)
        named = dict(zip((self._names[q.pair or ""] for q in queries), scores, strict=True))
        return Label(max(named, key=named.__getitem__), named)

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Label:
        return replace(super().decode(query, windows, logits), group=group_of(query))

    def parse_reply(self, query: Query, reply: Any) -> Label:
        return replace(super().parse_reply(query, reply), group=group_of(query))

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        """A candidate is a long word of the text itself, or a common word."""
        from nlpaudit_attacks.extraction import generators

        common = [word for word in corpus.top_words[:3000] if word.isalpha()] or corpus.top_words
        for text in generators.sentences(corpus, recipe, rng):
            own = max(text.split(), key=len).strip(".,;:")
            for name in (own, *rng.choices(common, k=_MADE_UP - 1)):
                yield Query(text, TEMPLATE.format(name.lower()))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        for text in generators.splices([query.text for query in queries], rng):
            yield from (Query(text, other.pair) for other in rng.choices(queries, k=_MADE_UP))

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return (Query(text, rng.choice(real).pair) for text in generators.deal(sentences, rng))

    def to_score_on(self, examples: Sequence[Example], limit: int | None) -> list[Example]:
        """Whole texts, with all their candidates."""
        groups = lists([example.query.text if example.query else "" for example in examples])
        rng, chosen = random.Random(0), list[Example]()
        for rows in rng.sample(groups, len(groups)):
            if limit is None or len(chosen) < limit:
                chosen += [examples[row] for row in rows]
        return chosen

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        """Whether a pair's text gets the same best candidate. A lone pair has only its label."""
        found = super().agreement(reference, answers)
        ours, theirs = self._support(reference), self._support(answers)
        for rows in _texts(reference):
            for row in rows:
                found[row] = same_first(ours[rows], theirs[rows])
        return found

    def changed(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        """Count changed pairs. The server keeps the best candidate unless a pair has changed."""
        return [1 - same for same in super().agreement(reference, answers)]

    def by_unit(self, reference: Sequence[Label], values: Sequence[float]) -> list[float]:
        return [values[rows[0]] for rows in _texts(reference)] or list(values)

    def baseline(self, reference: Sequence[Label]) -> list[float]:
        """Always the candidate in the most usual place."""
        groups, ours = _texts(reference), self._support(reference)
        places = [int(ours[rows].argmax()) for rows in groups]
        found, usual = [1.0] * len(reference), max(set(places), key=places.count, default=0)
        for rows, place in zip(groups, places, strict=True):
            for row in rows:
                found[row] = float(place == usual)
        return found if groups else super().baseline(reference)

    def is_constant(self, answers: Sequence[Label]) -> bool:
        return float(np.ptp(self._support(answers))) < 1e-5

    def kappa(self, reference: Sequence[Label], answers: Sequence[Label]) -> None:
        return None

    def classes(self, answer: Label) -> None:
        return None

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        """Each is the pair's text, with whether its candidate is the right one."""
        pairs = zip(examples, answers, strict=True)
        return Truths([None if e.label is None else (a.group, bool(e.label)) for e, a in pairs])

    def accuracy(self, answers: Sequence[Label], truths: Sequence[Any]) -> list[float]:
        support, groups = self._support(answers), lists([group for group, _ in truths])
        return [float(truths[rows[int(support[rows].argmax())]][1]) for rows in groups]

    def correctness(self, answer: Label, truth: Any) -> float:
        return float((answer.label == self.labels[entailment(self.labels) or 0]) == truth[1])

    def _support(self, answers: Sequence[Label]) -> Numbers:
        logs = np.array([_log_scores(answer) for answer in answers])
        support: Numbers = logs[:, entailment(self.labels) or 0] - logs.mean(axis=1)
        return support


def _log_scores(answer: Label) -> list[float]:
    return [safe_log(score) for score in answer.scores.values()]


def _texts(answers: Sequence[Label]) -> list[list[int]]:
    groups = lists([answer.group for answer in answers])
    return [rows for rows in groups if len(rows) > 1 and answers[rows[0]].group]

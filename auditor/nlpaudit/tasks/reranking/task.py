"""Ordering documents for a query, with a cross-encoder that scores each pair by itself."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.errors import InputError
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.base import Disclosure, Floats, Signs, Task
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.classification.heads import Regression
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.task import LABEL_COLUMNS
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.labels import Truths, normalise
from nlpaudit.tasks.reranking import rankings
from nlpaudit.tasks.reranking.answer import RELEVANCE, RerankHead, group_of, lists, reply_score
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Relevance
from nlpaudit_watermark.evidence.betting import Numbers

if TYPE_CHECKING:
    from nlpaudit_attacks.extraction.corpus import Corpus
    from nlpaudit_attacks.extraction.generators import Recipe

CANDIDATES = 5
"""How many documents a query is given where a file has only one for it."""
_GRADES = {"true": 1.0, "yes": 1.0, "relevant": 1.0, "false": 0.0, "no": 0.0, "irrelevant": 0.0}


class Rerank(Task[Relevance]):
    name, rows_stand_alone = "rerank", False
    head_type = RerankHead
    fields = Fields(
        text=("query", "question", *Pair.fields.text),
        pair=("document", "passage", "context", "doc", *(Pair.fields.pair or ()), "text"),
        label=("relevance", "relevant", *LABEL_COLUMNS),
    )
    paper = Pair.paper
    recipe_options = ("sampling", "starters")
    long_queries = True
    metric, agreement_is, what_changes = "nDCG", "top-1 agreement", "nDCG"
    samples = (
        Query("When did the bridge open?", "The bridge opened to traffic in May 1962."),
        Query("When did the bridge open?", "The river floods the lower town most springs."),
        Query("how to reset a password", "Choose Forgot password, and follow the link we send."),
    )

    def __init__(self, head: RerankHead) -> None:
        self.head = head

    @classmethod
    def of(cls, head: Head) -> "Rerank":
        return cls(RerankHead(head.labels))

    @classmethod
    def takes(cls, head: Head) -> bool:
        return head.kind in (LABEL, RELEVANCE) and len(head.labels) == 1

    @classmethod
    def claims(cls, signs: Signs) -> bool:
        """A regression head keeps its task, under which its score is the raw one."""
        return signs.cross_encoder and not isinstance(signs.head, Regression)

    def decode(
        self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]
    ) -> Relevance:
        return Relevance(float(logits[0][0]), group_of(query), self.labels[0])

    def parse_reply(self, query: Query, reply: Any) -> Relevance:
        """A function's number is taken as the raw score. On any scale, the order is the same."""
        return Relevance(reply_score(reply), group_of(query), self.labels[0])

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators, searches

        documents = searches.passages(generators.paragraphs(corpus, recipe, rng), rng)
        found = searches.searches(documents, rng, recipe.starters)
        return (Query(*texts) for texts in found)

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators, searches

        documents = generators.deal(list(dict.fromkeys(q.texts[-1] for q in queries)), rng)
        return (Query(*texts) for texts in searches.searches(documents, rng))

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import corpus, generators, searches

        for passage in searches.passages(generators.deal(paragraphs, rng), rng):
            words = [word for word in passage.split() if corpus.UNKNOWN not in word]
            yield Query(rng.choice(real).text, " ".join(words))

    def to_score_on(self, examples: Sequence[Example], limit: int | None) -> list[Example] | None:
        """Whole lists. A query that has one document gets the file's most alike as its rivals."""
        from nlpaudit_attacks.extraction.searches import Index

        rows = [(example, example.query) for example in examples if example.query]
        groups = [[rows[row] for row in own] for own in lists([query.text for _, query in rows])]
        ranked = [own for own in groups if len(own) > 1]
        index = None if 2 * len(ranked) >= len(groups) else Index(q.texts[-1] for _, q in rows)
        groups = groups if index else ranked
        chosen: list[Example] = []
        for own in random.Random(0).sample(groups, len(groups)):
            if limit is not None and len(chosen) >= limit:
                break
            chosen += [example for example, _ in own]
            if index and len(own) == 1:
                [(example, query)] = own
                rivals = index.most_alike(query.text, CANDIDATES - 1, query.texts[-1])
                chosen[-1] = replace(example, label=None)
                chosen += [Example(Query(query.text, r), None, example.place) for r in rivals]
        return chosen

    def disclose(self, answer: Relevance, disclosure: Disclosure) -> Relevance:
        if not disclosure.scores:
            raise InputError(
                "A reranker has no labels to answer with. Use --answers scores or rounded."
            )
        if disclosure.decimals is None:
            return answer
        # What is rounded is the sigmoid, and a thief takes a 0 for half the smallest step.
        edge = 10.0**-disclosure.decimals / 2
        score = min(1 - edge, max(edge, round(answer.score, disclosure.decimals)))
        return replace(answer, raw_score=math.log(score) - math.log(max(1 - score, edge)))

    def targets(
        self, query: Query, windows: Sequence[Window], answer: Relevance
    ) -> list[Floats | None]:
        return [np.array([answer.raw_score], np.float32)]

    def outcome(self, answer: Relevance) -> str:
        return "score"

    def confidence(self, answer: Relevance) -> float:
        return abs(answer.raw_score)

    def agreement(
        self, reference: Sequence[Relevance], answers: Sequence[Relevance]
    ) -> list[float]:
        """Whether the pair's query gets the same first document. A lone pair has only its score."""
        found = super().agreement(reference, answers)
        for rows, value in _each_list(rankings.same_first, reference, answers):
            for row in rows:
                found[row] = value
        return found

    def by_unit(self, reference: Sequence[Relevance], values: Sequence[float]) -> list[float]:
        groups = lists([answer.group for answer in reference])
        return [values[rows[0]] for rows in [own for own in groups if len(own) > 1] or groups]

    def measures(
        self, reference: Sequence[Relevance], answers: Sequence[Relevance]
    ) -> dict[str, list[float]]:
        found = [value for _, value in _each_list(rankings.ndcg_against, reference, answers)]
        return {"ndcg": found} if found else {}

    def changed(self, reference: Sequence[Relevance], answers: Sequence[Relevance]) -> list[float]:
        groups = lists([answer.group for answer in reference])
        return rankings.lost_ndcg(groups, _raw(reference), _raw(answers))

    def public_start(self) -> str:
        return "cross-encoder/ms-marco-MiniLM-L6-v2"

    def baseline(self, reference: Sequence[Relevance]) -> list[float]:
        middle = float(np.median(_raw(reference)))
        return self.agreement(reference, [Relevance(middle)] * len(reference))

    def is_constant(self, answers: Sequence[Relevance]) -> bool:
        return float(np.ptp(_raw(answers))) < 1e-5

    def truths(
        self,
        examples: Sequence[Example],
        answers: Sequence[Relevance],
        label_map: Mapping[str, str],
    ) -> Truths:
        """Each is the row's query, with a grade: 0 for a document that is of no use."""
        mapping = {normalise(cell): normalise(grade) for cell, grade in label_map.items()}
        grades = [_grade(example, mapping) for example in examples]
        pairs = zip(answers, grades, strict=True)
        return Truths([None if grade is None else (a.group, grade) for a, grade in pairs])

    def accuracy(self, answers: Sequence[Relevance], truths: Sequence[Any]) -> list[float]:
        """The nDCG of each query whose documents differ in grade."""
        scores, grades = _raw(answers), np.array([grade for _, grade in truths])
        groups = lists([group for group, _ in truths])
        return [rankings.ndcg(grades[own], scores[own]) for own in groups if np.ptp(grades[own])]

    def correctness(self, answer: Relevance, truth: Any) -> float:
        """For a pair by itself: how near its score is to its grade."""
        return 1 - abs(answer.score - min(1.0, float(truth[1])))

    def describe(self, answer: Relevance) -> str:
        return f"{answer.score:.3f} (raw {answer.raw_score:.2f})"


def _raw(answers: Sequence[Relevance]) -> Numbers:
    return np.array([answer.raw_score for answer in answers])


def _each_list(
    compare: Callable[[Numbers, Numbers], float],
    reference: Sequence[Relevance],
    answers: Sequence[Relevance],
) -> Iterator[tuple[list[int], float]]:
    ours, theirs = _raw(reference), _raw(answers)
    for rows in lists([answer.group for answer in reference]):
        if len(rows) > 1:
            yield rows, compare(ours[rows], theirs[rows])


def _grade(example: Example, mapping: Mapping[str, str]) -> float | None:
    cell = normalise(example.label)
    cell = mapping.get(cell, cell)
    if not cell:
        return None
    try:
        grade = _GRADES[cell] if cell in _GRADES else float(cell)
    except ValueError:
        grade = math.nan
    if not math.isfinite(grade):
        raise InputError(
            f"The label on {example.place} is {example.label!r}, and a reranker's labels are "
            "grades such as 0, 1 and 2. Give --label-map, or --label-column."
        )
    return max(0.0, grade)

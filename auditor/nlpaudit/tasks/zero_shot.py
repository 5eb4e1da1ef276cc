"""This module does zero-shot classification, which picks among labels that the customer names.

An entailment model is asked about each candidate label in turn. The label is put into a sentence,
such as "This example is sport.", and the candidate whose sentence the text entails most strongly
wins.

A query is one text with one candidate's sentence. So the guard treats it as it does any pair, and
no choice of candidates gets round the watermark.
"""

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit.settings import DataSettings
from nlpaudit.tasks.answer_kind import Head, Served, safe_log
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.classification.answer import guarded_logits, softmax
from nlpaudit.tasks.classification.heads import ClassifierHead, SingleLabel
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.scoring import LabelComparison, LabelGrading
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.labels import Truths, normalise
from nlpaudit.tasks.queries import QueryMaker, SentenceQueries
from nlpaudit.tasks.reranking.answer import group_of, rows_by_group
from nlpaudit.tasks.reranking.rankings import same_first
from nlpaudit.tasks.scoring import CONSTANT_SPREAD
from nlpaudit.types import Label, Query
from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.signature.moving import nearest
from nlpaudit_watermark.signature.scales import Sigmoid, Softmax

if TYPE_CHECKING:
    from nlpaudit_attacks.extraction.corpus import Corpus
    from nlpaudit_attacks.extraction.generators import Recipe

TEMPLATE = "This example is {}."
"""This is the default `hypothesis_template` of transformers' pipeline."""
MOST_CANDIDATES = 200
"""A text may have this many candidates. It is a judgement: each one costs a run of the model."""
CANDIDATE_COLUMNS = ("candidate_labels", "candidates")
_CANDIDATES_PER_TEXT = 4
"""A thief sends this many candidates with each text. More would leave it fewer texts to send."""
_COMMON_WORDS = 3000
"""A thief draws candidates from this many of the corpus's commonest words.

It is a judgement. More words would give more varied candidates, but less likely ones.
"""


def entailment(labels: Sequence[str]) -> int | None:
    """Return the index of the entailment label, found as transformers' pipeline finds it."""
    for place, label in enumerate(labels):
        if label.lower().startswith("entail"):
            return place
    return None


def candidate_scores(logits: Floats, entails: int, multi_label: bool) -> list[float]:
    """Score the candidates from a row of logits for each, as transformers' pipeline does.

    `entails` is the index of the entailment label. With `multi_label`, or with one candidate, each
    is scored by itself, as entailment against contradiction. Otherwise the scores sum to 1.
    """
    if multi_label or len(logits) == 1:
        contradicts = -1 if entails == 0 else 0
        return [float(softmax(row[[contradicts, entails]])[1]) for row in logits]
    scores: list[float] = softmax(logits[:, entails]).tolist()
    return scores


def served_candidate_scores(
    served: Sequence[Served[Label]], entails: int, multi_label: bool
) -> list[float]:
    """Score one text's candidates from their guarded answers, within the owner's limits.

    Each pair's scores already keep to the limits, but a small shift of those can be a large shift
    of the candidates' scores. A changed label is deliberate, so it is not limited.
    """
    guarded_rows = np.stack([guarded_logits(pair) for pair in served])
    guarded_scores = candidate_scores(guarded_rows, entails, multi_label)
    if any(pair.answer.label != pair.true.label for pair in served):
        return guarded_scores
    true_rows = np.stack([pair.logits for pair in served])
    true_scores = candidate_scores(true_rows, entails, multi_label)
    is_scored_alone = multi_label or len(served) == 1
    scale = Sigmoid() if is_scored_alone else Softmax()
    [limited] = nearest(
        scale, np.array([true_scores]), np.array([guarded_scores]), served[0].limits
    )
    scores: list[float] = limited.astype(np.float32).tolist()
    return scores


class CandidateQueries(QueryMaker):
    """This makes queries of a text and a candidate's hypothesis, with several for each text."""

    recipe_options = SentenceQueries.recipe_options

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        """Take a text's longest word as one candidate, and common words as the others."""
        from nlpaudit_attacks.extraction import generators

        common = [word for word in corpus.top_words[:_COMMON_WORDS] if word.isalpha()]
        for text in generators.sentences(corpus, recipe, rng):
            longest = max(text.split(), key=len).strip(".,;:")
            others = rng.choices(common or corpus.top_words, k=_CANDIDATES_PER_TEXT - 1)
            for name in (longest, *others):
                yield Query(text, TEMPLATE.format(name.lower()))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        for text in generators.splices([query.text for query in queries], rng):
            for other in rng.choices(queries, k=_CANDIDATES_PER_TEXT):
                yield Query(text, other.pair)

    def out_of_domain(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return (Query(text, rng.choice(real).pair) for text in generators.deal(sentences, rng))


class CandidateComparison(LabelComparison):
    """Two models agree on a text when they pick the same best candidate."""

    rows_stand_alone = False

    def per_query(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        """Give each pair its text's agreement. A text's only pair is compared by its label."""
        agreements = super().per_query(reference, answers)
        reference_strengths = _entailment_strengths(self._head, reference)
        answer_strengths = _entailment_strengths(self._head, answers)
        for rows in _rows_by_text(reference):
            for row in rows:
                agreements[row] = same_first(reference_strengths[rows], answer_strengths[rows])
        return agreements

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        """Count each text once. Lone pairs count only if no text has several candidates."""
        agreements = self.per_query(reference, answers)
        texts = _rows_by_text(reference)
        if not texts:
            return agreements
        return [agreements[rows[0]] for rows in texts]

    def baseline(self, reference: Sequence[Label]) -> list[float]:
        """Score a guess that always picks the position in the list that wins most often."""
        strengths = _entailment_strengths(self._head, reference)
        winners = [int(strengths[rows].argmax()) for rows in _rows_by_text(reference)]
        if not winners:
            return super().baseline(reference)
        commonest = max(set(winners), key=winners.count)
        return [float(place == commonest) for place in winners]

    def changed(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        """Count changed pairs. The server keeps the best candidate unless a pair has changed."""
        return [1 - same for same in super().per_query(reference, answers)]

    def is_constant(self, answers: Sequence[Label]) -> bool:
        return float(np.ptp(_entailment_strengths(self._head, answers))) < CONSTANT_SPREAD

    def sample(self, examples: Sequence[Example], limit: int | None) -> list[Example]:
        """Pick whole texts, with all their candidates."""
        texts = [example.query.text if example.query else "" for example in examples]
        groups = rows_by_group(texts)
        chosen: list[Example] = []
        for rows in random.Random(0).sample(groups, len(groups)):
            if limit is None or len(chosen) < limit:
                chosen += [examples[row] for row in rows]
        return chosen

    def kappa(self, reference: Sequence[Label], answers: Sequence[Label]) -> None:
        return None

    def classes(self, answer: Label) -> Collection[str]:
        return ()


class CandidateGrading(LabelGrading):
    """A pair's truth holds its text's group, and says whether its candidate is the right one."""

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        values: list[tuple[str, bool] | None] = []
        for example, answer in zip(examples, answers, strict=True):
            if example.label is None:
                values.append(None)
            else:
                values.append((answer.group, bool(example.label)))
        return Truths(values)

    def accuracy(self, answers: Sequence[Label], truths: Sequence[Any]) -> list[float]:
        """Say for each text whether its best candidate is the right one."""
        strengths = _entailment_strengths(self._head, answers)
        is_right = [right for _, right in truths]
        groups = rows_by_group([group for group, _ in truths])
        best_rows = [rows[int(strengths[rows].argmax())] for rows in groups]
        return [float(is_right[row]) for row in best_rows]

    def correctness(self, answer: Label, truth: Any) -> float:
        """Score one pair. It should be an entailment only if its candidate is the right one."""
        _, is_right = truth
        labels = self._head.labels
        entails = answer.label == labels[entailment(labels) or 0]
        return float(entails == is_right)


class ZeroShot(Pair):
    """This task uses an entailment model to pick the best candidate label for a text."""

    name = "zero-shot"
    samples = (
        Query(Sentence.samples[1].text, TEMPLATE.format("delivery")),
        Query(Sentence.samples[1].text, TEMPLATE.format("sport")),
    )
    queries = CandidateQueries()

    def __init__(self, head: ClassifierHead) -> None:
        super().__init__(head)
        self.comparison = CandidateComparison(head)
        self.grading = CandidateGrading(head)
        self._name_by_hypothesis: dict[str, str] = {}

    @classmethod
    def takes(cls, head: Head) -> bool:
        return isinstance(head, SingleLabel) and entailment(head.labels) is not None

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Label:
        return replace(super().decode(query, windows, logits), group=group_of(query))

    def parse_reply(self, query: Query, reply: Any) -> Label:
        return replace(super().parse_reply(query, reply), group=group_of(query))

    @classmethod
    def file_fields(cls) -> Fields:
        return Sentence.fields

    def from_rows(
        self, examples: Sequence[Example], table: Table, data: DataSettings
    ) -> list[list[Example]]:
        """Make a query for each candidate of each row, and remember the names for `row_answer`."""
        template = data.hypothesis_template or TEMPLATE
        if template.count("{}") != 1:
            raise InputError("--hypothesis-template needs one {} for the label.")
        column = None if data.candidate_labels else table.find(CANDIDATE_COLUMNS)
        default_names = data.candidate_labels or _label_names(examples)
        self._name_by_hypothesis = {}
        pairs_by_row = []
        for example, row in zip(examples, table.rows, strict=True):
            if example.query is None:
                pairs_by_row.append([example])
                continue
            cell = None if column is None else row.cells[column]
            names = _candidate_names(cell, default_names, example.place)
            name_by_hypothesis = {template.replace("{}", name): name for name in names}
            self._name_by_hypothesis |= name_by_hypothesis

            truth = normalise(example.label)
            truth = normalise(data.label_map.get(truth, truth))
            is_labelled = truth in map(normalise, names)
            pairs = []
            for hypothesis, name in name_by_hypothesis.items():
                is_right = None
                if is_labelled:
                    is_right = normalise(name) == truth
                query = Query(example.query.text, hypothesis)
                pairs.append(Example(query, is_right, example.place))
            pairs_by_row.append(pairs)
        return pairs_by_row

    def row_answer(
        self, queries: Sequence[Query], answers: Sequence[Label], logits: Sequence[Any]
    ) -> Label:
        """Join the answers about one text's candidates into a label with a score for each."""
        rows = []
        for answer, window_logits in zip(answers, logits, strict=True):
            if window_logits:
                rows.append(window_logits[0])
            else:
                # A predict function has no logits, so the logarithms of its scores stand in.
                rows.append(_log_scores(answer))
        scores = candidate_scores(np.array(rows), entailment(self.labels) or 0, multi_label=False)
        names = [self._name_by_hypothesis[query.pair or ""] for query in queries]
        by_name = dict(zip(names, scores, strict=True))
        return Label(max(by_name, key=lambda name: by_name[name]), by_name)


def _label_names(examples: Sequence[Example]) -> list[str]:
    """List the file's labels that are words, to serve as candidates where none are given."""
    labels = {str(example.label).strip() for example in examples if normalise(example.label)}
    return [label for label in sorted(labels) if not label.isdecimal()]


def _candidate_names(cell: Any, default_names: Sequence[str], place: str) -> list[str]:
    """Read one row's distinct candidates from a list, or from text with commas."""
    items = cell or default_names
    if isinstance(cell, str):
        items = cell.strip("[]").split(",")
    stripped = [str(item).strip(" '\"") for item in items]
    names = list(dict.fromkeys(name for name in stripped if name))
    if not 0 < len(names) <= MOST_CANDIDATES:
        raise InputError(
            f"Zero-shot needs 1 to {MOST_CANDIDATES} candidate labels, and {place} "
            f"has {len(names)}. Give --candidate-labels A,B,C, or a column of that name."
        )
    return names


def _entailment_strengths(head: Head, answers: Sequence[Label]) -> Numbers:
    """Return each pair's entailment logit minus its mean logit.

    Scores determine logits only up to a constant, and subtracting the mean removes that constant.
    """
    logs = np.array([_log_scores(answer) for answer in answers])
    support: Numbers = logs[:, entailment(head.labels) or 0] - logs.mean(axis=1)
    return support


def _log_scores(answer: Label) -> list[float]:
    return [safe_log(score) for score in answer.scores.values()]


def _rows_by_text(answers: Sequence[Label]) -> list[list[int]]:
    """List the rows of each text that has several candidates."""
    groups = rows_by_group([answer.group for answer in answers])
    return [rows for rows in groups if len(rows) > 1 and answers[rows[0]].group]

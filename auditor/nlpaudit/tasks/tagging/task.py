"""This module defines the task of tagging each token of a text, as in CoNLL-2003."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.data.examples import Fields
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.base import Disclosure, Floats, PaperSetup, Task
from nlpaudit.tasks.classification.heads import ROUNDING_SLACK
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.queries import SentenceQueries
from nlpaudit.tasks.tagging import entities
from nlpaudit.tasks.tagging.answer import Tagged, TagHead, tagged_parts
from nlpaudit.tasks.tagging.scoring import EntityComparison, EntityGrading
from nlpaudit.tasks.tagging.token_windows import TokenWindow, token_windows
from nlpaudit.types import Query
from nlpaudit.types.tags import INSIDE_LETTERS, OUTSIDE, Tags, Token, split_tag

NO_ENTITIES = "no entities"
_TIE_BREAK = 1e-6
"""A reply's only tag is kept this far above the filled-in scores, so that it stays on top."""


class Tagging(Task[Tags]):
    """This task finds entities by giving each token a tag. It reads a long text in windows."""

    name = "tokens"
    head_type = TagHead
    fields = Fields(
        text=(*Sentence.fields.text, "source_text", "full_text", "tokens", "words"),
        pair=None,
        label=(
            "ner_tags",
            "entities",
            "ents",
            "spans",
            "privacy_mask",
            "tags",
            "ner",
            "labels",
            "label",
        ),
    )
    samples = (
        Query("Maria Lopez left Siemens and moved to Buenos Aires."),
        Query("Write to John Smith at john.smith@example.com before 4 May 2021."),
        Query("The parcel came late and the screen was cracked."),
    )
    # The paper has no tagger. These are CoNLL-2003's size and BERT's own settings for it.
    paper = PaperSetup(train_size=14_041, batch_size=32, learning_rate=5e-5)
    queries = SentenceQueries()
    comparison = EntityComparison()
    truncates = False

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.grading = EntityGrading(head.labels)

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        return list(token_windows(tokenizer, query.text))

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Tags:
        text_windows = [window for window in windows if isinstance(window, TokenWindow)]
        tokens = tuple(token for window in text_windows for token in window.tokens)
        text_logits = [
            window_logits[window.passage.start : window.passage.stop]
            for window, window_logits in zip(text_windows, logits, strict=True)
        ]
        rows = np.concatenate(text_logits)
        weights = np.exp(rows - rows.max(axis=1, keepdims=True))
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        scores = tuple(map(tuple, probabilities.tolist()))
        return Tags(self.labels, query.text, tokens, scores, text_windows[0].decoder)

    def parse_reply(self, query: Query, reply: Any) -> Tags:
        """Make the answer, with a token for each word that the reply does not give as tokens."""
        text = query.text
        tokens: list[Token] = []
        scores = []
        for part in self._by_token(text, tagged_parts(reply)):
            touches_last = bool(tokens) and tokens[-1].end == part.start
            subword = touches_last and text[part.start - 1 : part.start + 1].isalnum()
            piece = text[part.start : part.end]
            tokens.append(Token(piece, part.start, part.end, len(tokens) + 1, subword))
            scores.append(self._row(part.scores))
        return Tags(self.labels, text, tuple(tokens), tuple(scores))

    def disclose(self, answer: Tags, disclosure: Disclosure) -> Tags:
        """Keep each token's best tag and its score, which is the most that the API ever shows."""
        rows = []
        for row in answer.scores:
            score = max(row)
            tag = answer.tags[row.index(score)]
            if not disclosure.scores:
                score = 1
            elif disclosure.decimals is not None:
                score = round(score, disclosure.decimals)
            rows.append(self._row({tag: score}))
        return answer.with_scores(rows)

    def targets(self, query: Query, windows: Sequence[Window], answer: Tags) -> list[Floats | None]:
        """Give each of the student's tokens the scores of the victim's token in the same place."""
        scores = np.array(answer.scores, np.float32).reshape(-1, len(self.labels))
        inside = [self.labels.index(self._inside(tag)) for tag in self.labels]
        # Where the student splits a token, the later pieces continue its entity. So for those,
        # each tag's score moves to the `I-` tag of the same type.
        continued = scores @ np.eye(len(inside), dtype=np.float32)[inside]
        targets: list[Floats | None] = []
        for window in windows:
            target = np.zeros((len(window.ids), len(self.labels)), np.float32)
            last_place = None
            places = entities.tokens_at(answer, window.offsets)
            for position, place in zip(window.passage, places, strict=True):
                if place is not None:
                    source = continued if place == last_place else scores
                    target[position] = source[place]
                last_place = place
            if target.any():
                targets.append(target)
            else:
                targets.append(None)
        return targets

    def outcome(self, answer: Tags) -> str:
        return "entities" if entities.mentions(answer) else NO_ENTITIES

    def lead(self, window: Window, logits: Floats) -> float:
        """Give the smallest lead that any token's tag has."""
        ranked = np.sort(logits[window.passage.start : window.passage.stop], axis=1)
        return float(np.min(ranked[:, -1] - ranked[:, -2], initial=np.inf))

    def describe(self, answer: Tags) -> str:
        return f"{self.kind.text(answer) or NO_ENTITIES} ({answer.score:.3f})"

    def public_start(self) -> str | None:
        if {"PER", "ORG", "LOC"} & set(entities.entity_types(self.labels)):
            return "dslim/bert-base-NER"
        return None

    def _by_token(self, text: str, parts: Sequence[Tagged]) -> Iterator[Tagged]:
        """Split whole entities into words, and tag the words between the parts as `O`."""

        def words(start: int, end: int, first: str, score: float) -> Iterator[Tagged]:
            for number, (left, right) in enumerate(entities.words_of(text[start:end])):
                tag = first if number == 0 else self._inside(first)
                yield Tagged(start + left, start + right, {tag: score}, grouped=False)

        covered_to = 0
        for part in parts:
            if part.end > len(text):
                raise ValueError(f"an entity ends at {part.end}, after the end of its text")
            yield from words(covered_to, part.start, OUTSIDE, 1.0)
            if part.grouped:
                [(entity_type, score)] = part.scores.items()
                first = f"B-{entity_type}" if f"B-{entity_type}" in self.labels else entity_type
                yield from words(max(covered_to, part.start), part.end, first, score)
            else:
                yield part
            covered_to = max(covered_to, part.end)
        yield from words(covered_to, len(text), OUTSIDE, 1.0)

    def _inside(self, tag: str) -> str:
        """Give the tag of the token that follows one of this tag in the same entity."""
        _, entity_type = split_tag(tag)
        for letter in INSIDE_LETTERS:
            inside = f"{letter}-{entity_type}"
            if inside in self.labels:
                return inside
        return tag

    def _row(self, scores: Mapping[str, float]) -> tuple[float, ...]:
        """Fill in a score for every tag. The missing tags share the remaining probability."""
        if unknown := scores.keys() - set(self.labels):
            raise ValueError(f"the tag {min(unknown)!r} is not one of its labels")
        if min(scores.values()) < 0 or sum(scores.values()) > 1 + ROUNDING_SLACK:
            raise ValueError("its scores are not probabilities")
        remainder = max(0.0, 1 - sum(scores.values()))
        missing_score = remainder / max(1, len(self.labels) - len(scores))
        row = [scores.get(tag, missing_score) for tag in self.labels]
        if len(scores) == 1:
            [(tag, score)] = scores.items()
            row[self.labels.index(tag)] = max(score, missing_score + _TIE_BREAK)
        return tuple(map(float, row))

"""Tagging each token of a text, as in CoNLL-2003."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.tasks.base import CONSTANT_SHARE, Disclosure, Floats, PaperSetup, Task
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.queries import SentenceQueries
from nlpaudit.tasks.tagging import entities
from nlpaudit.tasks.tagging.answer import Tagged, TagHead, tagged_parts
from nlpaudit.tasks.tagging.gold_entities import read_truths
from nlpaudit.tasks.tagging.token_windows import TokenWindow, token_windows
from nlpaudit.types import Query
from nlpaudit.types.tags import OUTSIDE, Tags, Token

NO_ENTITIES = "no entities"
_TIE = 1e-6


class Tagging(SentenceQueries, Task[Tags]):
    name = "tokens"
    head_type = TagHead
    fields = Fields(
        text=(*Sentence.fields.text, "source_text", "tokens", "words"),
        pair=None,
        label=("ner_tags", "entities", "spans", "tags", "ner", "labels", "label"),
    )
    # The paper has no tagger. These are CoNLL-2003's size and BERT's own settings for it.
    paper = PaperSetup(train_size=14_041, batch_size=32, learning_rate=5e-5)
    truncates = False
    metric, agreement_is, what_changes = "entity F1", "entity F1", "entities"
    samples = (
        Query("Maria Lopez left Siemens and moved to Buenos Aires."),
        Query("Write to John Smith at john.smith@example.com before 4 May 2021."),
        Query("The parcel came late and the screen was cracked."),
    )

    def __init__(self, head: TagHead) -> None:
        self.head = head

    @classmethod
    def of(cls, head: TagHead) -> "Tagging":
        return cls(head)

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        return list(token_windows(tokenizer, query.text))

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Tags:
        own = _token_windows(windows)
        tokens = tuple(token for window in own for token in window.tokens)
        pairs = zip(own, logits, strict=True)
        rows = np.concatenate([each[w.passage.start : w.passage.stop] for w, each in pairs])
        weights = np.exp(rows - rows.max(axis=1, keepdims=True))
        scores = (weights / weights.sum(axis=1, keepdims=True)).tolist()
        return Tags(self.labels, query.text, tokens, tuple(map(tuple, scores)), own[0].decoder)

    def parse_reply(self, query: Query, reply: Any) -> Tags:
        """It has a token for each word that the reply does not give as tokens."""
        text, tokens, scores = query.text, list[Token](), []
        for part in self._by_token(text, tagged_parts(reply)):
            joined = bool(tokens) and tokens[-1].end == part.start
            subword = joined and text[part.start - 1 : part.start + 1].isalnum()
            piece = text[part.start : part.end]
            tokens.append(Token(piece, part.start, part.end, len(tokens) + 1, subword))
            scores.append(self._row(part.scores))
        return Tags(self.labels, text, tuple(tokens), tuple(scores))

    def disclose(self, answer: Tags, disclosure: Disclosure) -> Tags:
        """With no grouping and no label ignored, the API shows each token's best tag and score."""
        rows = []
        for row in answer.scores:
            best = max(row)
            shown = best if disclosure.decimals is None else round(best, disclosure.decimals)
            rows.append(
                self._row({answer.tags[row.index(best)]: shown if disclosure.scores else 1})
            )
        return answer.with_scores(rows)

    def targets(self, query: Query, windows: Sequence[Window], answer: Tags) -> list[Floats | None]:
        """Each of the student's tokens gets the scores of the victim's token in the same place."""
        scores = np.array(answer.scores, np.float32).reshape(-1, len(self.labels))
        inside = [self.labels.index(self._inside(tag)) for tag in self.labels]
        continued = scores @ np.eye(len(inside), dtype=np.float32)[inside]
        targets: list[Floats | None] = []
        for window in windows:
            target, last = np.zeros((len(window.ids), len(self.labels)), np.float32), None
            places = entities.tokens_at(answer, window.offsets)
            for position, place in zip(window.passage, places, strict=True):
                if place is not None:
                    target[position] = (continued if place == last else scores)[place]
                last = place
            targets.append(target if target.any() else None)
        return targets

    def outcome(self, answer: Tags) -> str:
        return "entities" if entities.mentions(answer) else NO_ENTITIES

    def exact_agreement(self, reference: Sequence[Tags], answers: Sequence[Tags]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [float(entities.mentions(one) == entities.mentions(other)) for one, other in pairs]

    def changed(self, reference: Sequence[Tags], answers: Sequence[Tags]) -> list[float]:
        """Entities that went or came, with one that was altered counted once."""
        pairs = zip(reference, answers, strict=True)
        sides = [[set(entities.mentions(answer)) for answer in pair] for pair in pairs]
        count = max(1, sum(len(ours) for ours, _ in sides))
        lost = sum(max(len(ours - theirs), len(theirs - ours)) for ours, theirs in sides)
        return [min(1.0, lost / count)] * count

    def public_start(self) -> str | None:
        usual = {"PER", "ORG", "LOC"} & set(entities.entity_types(self.labels))
        return "dslim/bert-base-NER" if usual else None

    def baseline(self, reference: Sequence[Tags]) -> list[float]:
        """No one answer has its entities in the right places of different texts."""
        return entities.pooled_f1(list(map(entities.mentions, reference)), [()] * len(reference))

    def is_constant(self, answers: Sequence[Tags]) -> bool:
        found = [tuple(entities.mentions(answer)) for answer in answers]
        return len(set(found)) == 1 or found.count(()) >= CONSTANT_SHARE * len(found)

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Tags], label_map: Mapping[str, str]
    ) -> Truths:
        return read_truths(examples, list(map(entities.mentions, answers)), self.labels, label_map)

    def correctness(self, answer: Tags, truth: Any) -> float:
        return entities.f1(entities.mentions(answer), truth)

    def accuracy(self, answers: Sequence[Tags], truths: Sequence[Any]) -> list[float]:
        return entities.pooled_f1(truths, list(map(entities.mentions, answers)))

    def exact_correctness(self, answer: Tags, truth: Any) -> float:
        return float(set(entities.mentions(answer)) == set(truth))

    def describe(self, answer: Tags) -> str:
        return f"{self.kind.text(answer) or NO_ENTITIES} ({answer.score:.3f})"

    def _by_token(self, text: str, parts: Sequence[Tagged]) -> Iterator[Tagged]:
        def words(start: int, end: int, first: str, score: float) -> Iterator[Tagged]:
            for number, (left, right) in enumerate(entities.words_of(text[start:end])):
                tag = self._inside(first) if number else first
                yield Tagged(start + left, start + right, {tag: score}, False)

        done = 0
        for part in parts:
            if part.end > len(text):
                raise ValueError(f"an entity ends at {part.end}, after the end of its text")
            yield from words(done, part.start, OUTSIDE, 1.0)
            if part.grouped:
                [(kind, score)] = part.scores.items()
                first = f"B-{kind}" if f"B-{kind}" in self.labels else kind
                yield from words(max(done, part.start), part.end, first, score)
            else:
                yield part
            done = max(done, part.end)
        yield from words(done, len(text), OUTSIDE, 1.0)

    def _inside(self, tag: str) -> str:
        """The tag of what follows a token of this tag in the same entity."""
        inside = f"I-{entities.split_tag(tag)[1]}"
        return inside if inside in self.labels else tag

    def _row(self, given: Mapping[str, float]) -> tuple[float, ...]:
        """The tags that are not given share the rest, and stay below the best."""
        if unknown := given.keys() - set(self.labels):
            raise ValueError(f"the tag {min(unknown)!r} is not one of its labels")
        if min(given.values()) < 0 or sum(given.values()) > 1.02:
            raise ValueError("its scores are not probabilities")
        rest = max(0.0, 1 - sum(given.values())) / max(1, len(self.labels) - len(given))
        row = [given.get(tag, rest) for tag in self.labels]
        if len(given) == 1:
            [(tag, score)] = given.items()
            row[self.labels.index(tag)] = max(score, rest + _TIE)
        return tuple(map(float, row))


def _token_windows(windows: Sequence[Window]) -> list[TokenWindow]:
    return [window for window in windows if isinstance(window, TokenWindow)]

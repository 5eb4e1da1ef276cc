"""A tagger's answer, and transformers' ways of grouping its tokens into entities."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import Any

OUTSIDE = "O"
"""The tag of a token that is part of no entity."""
STRATEGIES = ("none", "simple", "first", "average", "max")
DEFAULT_STRATEGY = "simple"

Row = tuple[float, ...]


@dataclass(frozen=True)
class Token:
    piece: str
    """The token as the tokenizer writes it, such as `##ing`."""
    start: int
    end: int
    index: int
    """Its position in its window. A window starts wherever this does not rise."""
    subword: bool = False
    """Whether it carries on the word of the token before it."""


@dataclass(frozen=True)
class Entity:
    """`text[start:end]` is its exact text, and `word` is what the tokenizer decodes it to."""

    label: str
    score: float
    word: str
    start: int
    end: int
    index: int | None = None
    """The position of a single token that was not grouped."""

    def to_json(self) -> dict[str, Any]:
        rest = {"score": self.score, "word": self.word, "start": self.start, "end": self.end}
        if self.index is None:
            return {"entity_group": self.label, **rest}
        return {"entity": self.label, "index": self.index, **rest}


@dataclass(frozen=True)
class Tags:
    """Every token's score for every tag. It stores no entities, so none can outlive a change."""

    tags: tuple[str, ...]
    text: str
    tokens: tuple[Token, ...]
    """They are listed window after window, so a token where two windows overlap comes twice."""
    scores: tuple[Row, ...]
    """A row for each token, with a probability for each of `tags`."""
    decoder: str | None = None
    """The "decoder" of tokenizer.json, which joins pieces. Without one, spaces join them."""

    @property
    def score(self) -> float:
        """The score of the token that the model is least sure of."""
        return min(map(max, self.scores), default=1.0)

    def with_scores(self, scores: Iterable[Iterable[float]]) -> "Tags":
        """Give the same tokens with other scores, such as a (tokens, tags) array."""
        return replace(self, scores=tuple(tuple(map(float, row)) for row in scores))

    def windows(self) -> list[range]:
        """Give the places in `tokens` of each window."""
        steps = enumerate(pairwise(self.tokens), 1)
        starts = [place for place, (one, other) in steps if other.index <= one.index]
        return [range(*ends) for ends in pairwise([0, *starts, len(self.tokens)])]

    def entities(
        self, strategy: str = DEFAULT_STRATEGY, ignore: Collection[str] = (OUTSIDE,)
    ) -> list[Entity]:
        """Group the tokens as transformers' `aggregation_strategy` and `ignore_labels` do."""
        if strategy not in STRATEGIES:
            raise ValueError(f"The strategy must be one of: {', '.join(STRATEGIES)}.")
        windows = self.windows()
        entities = []
        for places in windows:
            if strategy in ("none", "simple"):
                parts = [self._token(place) for place in places]
            else:
                parts = list(self._words(places, strategy))
            if strategy != "none":
                parts = [self._group(run) for run in _runs(parts)]
            entities += [entity for entity in parts if entity.label not in ignore]
        return _without_overlaps(entities) if len(windows) > 1 else entities

    def to_json(self) -> dict[str, Any]:
        return {"entities": [entity.to_json() for entity in self.entities()], **asdict(self)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Tags":
        tokens = tuple(Token(**token) for token in fields["tokens"])
        scores = tuple(map(tuple, fields["scores"]))
        return cls(tuple(fields["tags"]), fields["text"], tokens, scores, fields["decoder"])

    def _token(self, place: int) -> Entity:
        token = self.tokens[place]
        tag, score = self._best(self.scores[place])
        return Entity(tag, score, token.piece, token.start, token.end, token.index)

    def _words(self, places: range, strategy: str) -> Iterator[Entity]:
        starts = [
            place for place in places if place == places.start or not self.tokens[place].subword
        ]
        for start, stop in pairwise([*starts, places.stop]):
            tokens = self.tokens[start:stop]
            rows = self.scores[start:stop]
            if strategy == "average":
                row = tuple(map(fmean, zip(*rows, strict=True)))
            elif strategy == "first":
                row = rows[0]
            else:
                row = max(rows, key=max)
            word = self._joined([token.piece for token in tokens])
            yield Entity(*self._best(row), word, tokens[0].start, tokens[-1].end)

    def _group(self, run: Sequence[Entity]) -> Entity:
        score = fmean(part.score for part in run)
        word = self._joined([part.word for part in run])
        return Entity(run[0].label.split("-", 1)[-1], score, word, run[0].start, run[-1].end)

    def _best(self, row: Row) -> tuple[str, float]:
        score = max(row)
        return self.tags[row.index(score)], score

    def _joined(self, pieces: list[str]) -> str:
        return " ".join(pieces) if self.decoder is None else _decoder(self.decoder).decode(pieces)


@lru_cache(maxsize=8)
def _decoder(definition: str) -> Any:
    from tokenizers import Tokenizer

    model = '{"type": "WordLevel", "vocab": {}, "unk_token": ""}'
    return Tokenizer.from_str(f'{{"model": {model}, "decoder": {definition}}}').decoder


def _runs(parts: Iterable[Entity]) -> list[list[Entity]]:
    """Gather neighbours of one type into one run, until a tag that starts with `B-`."""
    runs: list[list[Entity]] = []
    last = None
    for part in parts:
        kind = part.label[2:] if part.label.startswith(("B-", "I-")) else part.label
        if kind != last or part.label.startswith("B-"):
            runs.append([])
        runs[-1].append(part)
        last = kind
    return runs


def _without_overlaps(entities: Iterable[Entity]) -> list[Entity]:
    """Keep the longest, and then the surest, of the entities that windows found in one place."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: entity.start):
        if kept and entity.start < kept[-1].end:
            kept[-1] = max(kept[-1], entity, key=lambda each: (each.end - each.start, each.score))
        else:
            kept.append(entity)
    return kept

"""This module defines a tagger's answer, and groups its tokens into entities.

The grouping follows the `aggregation_strategy` of transformers' pipeline. With "none", each token
stands alone. With "simple", neighbouring tokens of one type are joined. The other three strategies
first give each word one tag, and then join words: "first" uses the word's first token, "average"
the mean of its tokens' scores, and "max" its most confident token.

The pipeline knows only `B-` and `I-`. Here the tags of BIOES, BILOU and BMES are understood too.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import Any
from unicodedata import east_asian_width

OUTSIDE = "O"
"""A token that is part of no entity has this tag."""
STRATEGIES = ("none", "simple", "first", "average", "max")
DEFAULT_STRATEGY = "simple"

OPENING_LETTERS = "BSU"
"""A tag with one of these letters starts an entity: Begin, Single or Unit."""
INSIDE_LETTERS = "IM"
"""A tag with one of these letters continues an entity: Inside or Middle."""
CLOSING_LETTERS = "ELSU"
"""A tag with one of these letters ends an entity: End, Last, Single or Unit."""

Row = tuple[float, ...]


def split_tag(tag: str) -> tuple[str, str]:
    """Split a tag, such as `B-PER`, into its letter and its type. No letter counts as `I`."""
    if tag[1:2] == "-" and tag[0] in OPENING_LETTERS + INSIDE_LETTERS + CLOSING_LETTERS:
        return tag[0], tag[2:]
    # Some models write B_PER or PER-B. Other letters could be part of a type, as in E_MAIL.
    if tag.startswith(("B_", "I_")):
        return tag[0], tag[2:]
    if tag.endswith(("-B", "-I", "_B", "_I")):
        return tag[-1], tag[:-2]
    return "I", tag


@dataclass(frozen=True)
class Token:
    """A token is one piece of the text. `start` and `end` count characters."""

    piece: str
    """This is the token as the tokenizer writes it, such as `##ing`."""
    start: int
    end: int
    index: int
    """This is its position in its window. A new window starts wherever the index does not rise."""
    subword: bool = False
    """This is true if the token continues the word of the token before it."""


@dataclass(frozen=True)
class Entity:
    """An entity is a part of the text with a label, as transformers' pipeline returns it.

    `text[start:end]` is its exact text, and `word` is what the tokenizer decodes its tokens to.
    """

    label: str
    score: float
    word: str
    start: int
    end: int
    index: int | None = None
    """This is the position of a token that was not grouped. It is None for a group."""

    def to_json(self) -> dict[str, Any]:
        fields = {"score": self.score, "word": self.word, "start": self.start, "end": self.end}
        if self.index is None:
            return {"entity_group": self.label, **fields}
        return {"entity": self.label, "index": self.index, **fields}


@dataclass(frozen=True)
class Tags:
    """A tagger answers with every token's score for every tag.

    Entities are worked out from the scores on demand. They are not stored, so they cannot go out of
    date when the guard changes the scores.
    """

    tags: tuple[str, ...]
    text: str
    tokens: tuple[Token, ...]
    """Tokens are listed window after window, so one that is in two windows comes twice."""
    scores: tuple[Row, ...]
    """There is a row for each token, with a probability for each of `tags`."""
    decoder: str | None = None
    """This is the "decoder" of tokenizer.json, which joins pieces. Without it, spaces join them."""

    @property
    def score(self) -> float:
        """The answer's score is the top score of the token that the model is least sure of."""
        return min(map(max, self.scores), default=1.0)

    def with_scores(self, scores: Iterable[Iterable[float]]) -> "Tags":
        """Return the same tokens with other scores, such as a (tokens, tags) array."""
        return replace(self, scores=tuple(tuple(map(float, row)) for row in scores))

    def windows(self) -> list[range]:
        """Return the range of indices into `tokens` that each window covers."""
        neighbours = enumerate(pairwise(self.tokens), 1)
        starts = [place for place, (previous, token) in neighbours if token.index <= previous.index]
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
                parts = [self._token_entity(place) for place in places]
            else:
                parts = list(self._word_entities(places, strategy))
            if strategy != "none":
                runs = _runs(parts, self._starts_within_words(places))
                parts = [self._grouped_entity(run) for run in runs]
            entities += [entity for entity in parts if entity.label not in ignore]
        if len(windows) > 1:
            return _without_overlaps(entities)
        return entities

    def to_json(self) -> dict[str, Any]:
        return {"entities": [entity.to_json() for entity in self.entities()], **asdict(self)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Tags":
        tokens = tuple(Token(**token) for token in fields["tokens"])
        scores = tuple(map(tuple, fields["scores"]))
        return cls(tuple(fields["tags"]), fields["text"], tokens, scores, fields["decoder"])

    def _token_entity(self, place: int) -> Entity:
        """Make an entity of the single token at this index."""
        token = self.tokens[place]
        tag, score = self._top_tag(self.scores[place])
        return Entity(tag, score, token.piece, token.start, token.end, token.index)

    def _word_entities(self, places: range, strategy: str) -> Iterator[Entity]:
        """Make an entity of each word in a window, with the tag that the strategy picks."""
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
            tag, score = self._top_tag(row)
            yield Entity(tag, score, word, tokens[0].start, tokens[-1].end)

    def _starts_within_words(self, places: range) -> set[int]:
        """Return where the tokens start whose letter must not split the word that they continue.

        A model with closing tags often repeats `S-` or `E-` on each piece of a word. A BIO model
        has no such tokens, because the pipeline splits a word at a second `B-`.
        """
        if not any(split_tag(tag)[0] in CLOSING_LETTERS for tag in self.tags):
            return set()
        starts = set()
        for place in places:
            token = self.tokens[place]
            characters = self.text[token.start : token.end]
            # Chinese and Japanese have no spaces, so some tokenizers take a clause for one word.
            is_wide = any(east_asian_width(character) == "W" for character in characters)
            # Those tokenizers also take a word after a tab or a line break for a piece.
            edge = self.text[token.start - 1 : token.start + 1]
            is_after_space = any(character.isspace() for character in edge)
            if token.subword and not is_wide and not is_after_space:
                starts.add(token.start)
        return starts

    def _grouped_entity(self, run: Sequence[Entity]) -> Entity:
        """Join a run of tokens or words into one entity, whose label has no letter such as `B-`."""
        score = fmean(part.score for part in run)
        word = self._joined([part.word for part in run])
        entity_type = run[0].label.split("-", 1)[-1]
        return Entity(entity_type, score, word, run[0].start, run[-1].end)

    def _top_tag(self, row: Row) -> tuple[str, float]:
        """Return the top tag of a row of scores, and its score."""
        score = max(row)
        return self.tags[row.index(score)], score

    def _joined(self, pieces: list[str]) -> str:
        if self.decoder is None:
            return " ".join(pieces)
        text: str = _decoder(self.decoder).decode(pieces)
        return text


@lru_cache(maxsize=8)
def _decoder(definition: str) -> Any:
    """Build a decoder from its JSON, by loading it as part of an otherwise empty tokenizer."""
    from tokenizers import Tokenizer

    model = '{"type": "WordLevel", "vocab": {}, "unk_token": ""}'
    return Tokenizer.from_str(f'{{"model": {model}, "decoder": {definition}}}').decoder


def _runs(parts: Iterable[Entity], starts_within_words: Collection[int]) -> list[list[Entity]]:
    """Gather neighbours of one type into one run, until a tag opens or closes an entity."""
    runs: list[list[Entity]] = []
    previous_type = None
    is_closed = False
    for part in parts:
        letter, entity_type = split_tag(part.label)
        if entity_type == previous_type and part.start in starts_within_words:
            runs[-1].append(part)
            continue
        if entity_type != previous_type or is_closed or letter in OPENING_LETTERS:
            runs.append([])
        runs[-1].append(part)
        previous_type = entity_type
        is_closed = letter in CLOSING_LETTERS
    return runs


def _without_overlaps(entities: Iterable[Entity]) -> list[Entity]:
    """Resolve overlaps between windows' entities. The longer wins, and then the higher score."""

    def length_then_score(entity: Entity) -> tuple[int, float]:
        return entity.end - entity.start, entity.score

    disjoint: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: entity.start):
        if disjoint and entity.start < disjoint[-1].end:
            disjoint[-1] = max(disjoint[-1], entity, key=length_then_score)
        else:
            disjoint.append(entity)
    return disjoint

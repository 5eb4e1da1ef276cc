"""Projected gradient descent on the input's embeddings, with group lasso.

The network only ever sees real tokens. The gradient there is applied to a continuous offset for
each position (straight through), which is shrunk, and then projected onto the vocabulary again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

import torch

from nlpaudit_attacks.adversarial.edits import word_edits
from nlpaudit_attacks.adversarial.seq2sick.goals import Aim, Goal
from nlpaudit_attacks.adversarial.seq2sick.writer import Writer

_AT_ONCE = 32


@dataclass(frozen=True)
class Search:
    steps: int = 200
    max_change: float = 0.3
    """The share of the words that a success may change."""
    step_size: float = 10.0
    """Of the position that moves most. Lengths are in units of an embedding's."""
    lasso: float = 1.0
    """Taken off the length of every position's offset in each step."""
    pull: float = 0.1
    """The gradient regularisation: the share of the way to the nearest word, in each step."""
    patience: int = 12
    """Steps before a fresh start, from other positions."""

    def allowed(self, text: str) -> int:
        return int(self.max_change * len(text.split()) + 1e-9)


@dataclass(frozen=True)
class Found:
    text: str
    """The original, if the search failed."""
    steps: int


def attack(
    writer: Writer, texts: Sequence[str], goals: Sequence[Goal], search: Search
) -> Iterator[tuple[int, Found]]:
    """Each text's index with its result, as it finishes."""
    vocabulary = _Vocabulary(writer)
    waiting = (
        _Attempt(index, text, goal, writer, vocabulary, search)
        for index, (text, goal) in enumerate(zip(texts, goals, strict=True))
    )
    active: list[_Attempt] = []
    while active := [*active, *islice(waiting, _AT_ONCE - len(active))]:
        moved = [attempt for attempt in active if attempt.aim is None]
        won = _look(writer, moved) if moved else []
        for attempt in list(active):
            if attempt in won or attempt.steps == search.steps or not attempt.allowed:
                active.remove(attempt)
                text = attempt.text if attempt in won else attempt.original
                yield attempt.index, Found(text, attempt.steps)
        if stale := [attempt for attempt in active if attempt in moved]:
            aims = [attempt.aim for attempt in stale if attempt.aim]
            gradients = writer.gradients([attempt.ids for attempt in stale], aims)
            for attempt, gradient in zip(stale, gradients, strict=True):
                attempt.gradient = gradient
        for attempt in active:
            attempt.step()


def _look(writer: Writer, attempts: Sequence["_Attempt"]) -> list["_Attempt"]:
    """Gives each attempt its next aim, and returns those whose final text succeeds."""
    hopeful = []
    for attempt, (output, logits) in zip(
        attempts, writer.greedy([attempt.ids for attempt in attempts]), strict=True
    ):
        attempt.aim = attempt.goal.aim(output, logits)
        met = attempt.goal.is_met(writer.decode(output))
        if met and word_edits(attempt.original, attempt.text) <= attempt.allowed:
            hopeful.append(attempt)
    outputs = writer.write([attempt.text for attempt in hopeful])
    return [a for a, output in zip(hopeful, outputs, strict=True) if a.goal.is_met(output)]


class _Vocabulary:
    """Projects onto tokens of letters. One that starts a word is replaced by one that does."""

    def __init__(self, writer: Writer) -> None:
        spellings, device = writer.spellings, writer.embeddings.device
        self.directions = torch.nn.functional.normalize(writer.embeddings[: len(spellings)], dim=1)
        self.starts = torch.tensor([*map(writer.starts_word, range(len(spellings)))], device=device)
        self.letters = torch.tensor([text.strip().isalpha() for text in spellings], device=device)

    def nearest(self, points: torch.Tensor, originals: torch.Tensor) -> torch.Tensor:
        closeness = points @ self.directions.T
        fits = self.letters & (self.starts == self.starts[originals, None])
        fits[torch.arange(len(originals)), originals] = True
        return closeness.masked_fill(~fits, -torch.inf).argmax(dim=1)


class _Attempt:
    def __init__(
        self,
        index: int,
        text: str,
        goal: Goal,
        writer: Writer,
        vocabulary: _Vocabulary,
        search: Search,
    ) -> None:
        self.index, self.original, self.goal = index, text, goal
        self._writer, self._vocabulary, self._search = writer, vocabulary, search
        self.ids = writer.encode(text)
        self.steps = 0
        self.aim: Aim | None = None
        """None while the output for `ids` is unknown."""
        self._first = torch.tensor(self.ids, device=vocabulary.directions.device)
        self._body = writer.body(self.ids)
        free = [p in self._body and t not in writer.special for p, t in enumerate(self.ids)]
        self._free = torch.tensor(free, device=self._first.device)
        self._words = list(accumulate(vocabulary.starts[self._first].tolist()))
        self.allowed = search.allowed(text) if any(free) else 0
        self._origin = vocabulary.directions[self._first]
        self._offset = torch.zeros_like(self._origin)
        self.gradient = torch.zeros_like(self._origin)
        self._open = self._free
        self._rng = torch.Generator().manual_seed(0)

    @property
    def text(self) -> str:
        return self._writer.decode(self.ids[self._body.start : self._body.stop])

    def step(self) -> None:
        search, vocabulary = self._search, self._vocabulary
        self.steps += 1
        gradient = self.gradient * self._open[:, None]
        offset = self._offset - search.step_size * gradient / (gradient.norm(dim=1).max() + 1e-20)
        offset += search.pull * (vocabulary.directions[self.ids] - self._origin - offset)
        lengths = offset.norm(dim=1, keepdim=True)
        self._offset = offset * (1 - search.lasso / (lengths + 1e-20)).clamp(min=0)
        if self.steps % search.patience == 0:
            self._offset.zero_()
            kept = torch.rand(len(self.ids), generator=self._rng) < 0.6
            self._open = self._free & kept.to(self._free.device)
        ids = self._project()
        if ids != self.ids:
            self.ids, self.aim = ids, None

    def _project(self) -> list[int]:
        """The nearest real tokens, for as many words as may change. The longest offsets first."""
        lengths = self._offset.norm(dim=1)
        moved = lengths.argsort(descending=True, stable=True)[: int((lengths > 0).sum())]
        points = (self._origin + self._offset)[moved]
        nearest = self._vocabulary.nearest(points, self._first[moved])
        ids: list[int] = self._first.tolist()
        changed: set[int] = set()
        # The allowance grows, so that an easy goal is met with few changes.
        most = min(self.allowed, 1 + self.steps)
        for position, token in zip(moved.tolist(), nearest.tolist(), strict=True):
            word = self._words[position]
            if token != ids[position] and (word in changed or len(changed) < most):
                ids[position] = token
                changed.add(word)
        return ids

"""This is Seq2Sick's search: projected gradient descent on the input's embeddings.

The search keeps a continuous offset for each position of the input, but the network only ever sees
real tokens. In each step, the gradient at those tokens is applied to the offsets ("straight
through"). A group lasso then shrinks the offsets, so that few positions move. Last, each moved
embedding is projected onto the nearest real token.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

import torch

from nlpaudit_attacks.adversarial.edits import word_edits
from nlpaudit_attacks.adversarial.seq2sick.goals import Aim, Goal
from nlpaudit_attacks.adversarial.seq2sick.model import Seq2SeqModel

_TEXTS_AT_ONCE = 32
"""This is a judgement: attacking more texts in one batch is faster, and takes more memory."""
_RESTART_SHARE = 0.6
"""After a restart, each position may move with this chance.

It is a judgement: a lower share differs more from the last try, but has fewer words to work with.
"""


@dataclass(frozen=True)
class Search:
    """These settings steer the search. Lengths are in units of one normalised embedding.

    The step sizes were chosen on other rows than those in docs/benchmarks.md.
    """

    steps: int = 200
    """The paper's authors also run 200 steps."""
    max_change: float = 0.3
    """A success may change this share of the words. More would succeed more, but prove less."""
    step_size: float = 10.0
    """The position with the steepest gradient moves this far in a step."""
    lasso: float = 1.0
    """Each step takes this much off the length of every position's offset."""
    pull: float = 0.1
    """Each step moves an offset this share of the way to its current token.

    This is the paper's gradient regularisation.
    """
    patience: int = 12
    """After this many steps, the search starts afresh on other positions."""

    def allowed_edits(self, text: str) -> int:
        """Return how many words of the text a success may change."""
        # The slack keeps a whole number that floating point has just missed.
        return int(self.max_change * len(text.split()) + 1e-9)


@dataclass(frozen=True)
class Result:
    """This is the outcome of the search for one text."""

    text: str
    """This is the adversarial text, or the original if the search failed."""
    steps: int


def attack(
    model: Seq2SeqModel, texts: Sequence[str], goals: Sequence[Goal], search: Search
) -> Iterator[tuple[int, Result]]:
    """Attack many texts in batches, and yield each one's index and result as soon as it is done."""
    vocabulary = _Vocabulary(model)
    waiting = (
        _Attempt(index, text, goal, model, vocabulary, search)
        for index, (text, goal) in enumerate(zip(texts, goals, strict=True))
    )
    active = list(islice(waiting, _TEXTS_AT_ONCE))
    while active:
        # The network only needs to run again for attempts whose tokens have changed.
        changed = [attempt for attempt in active if attempt.aim is None]
        successes = _evaluate(model, changed)
        for attempt in list(active):
            if attempt in successes:
                active.remove(attempt)
                yield attempt.index, Result(attempt.text, attempt.steps)
            elif attempt.steps == search.steps or not attempt.allowed_edits:
                active.remove(attempt)
                yield attempt.index, Result(attempt.original, attempt.steps)
        _update_gradients(model, [attempt for attempt in active if attempt in changed])
        for attempt in active:
            attempt.step()
        active += islice(waiting, _TEXTS_AT_ONCE - len(active))


def _evaluate(model: Seq2SeqModel, attempts: Sequence["_Attempt"]) -> list["_Attempt"]:
    """Run the model on each attempt to give it its next aim, and return those that succeed."""
    if not attempts:
        return []
    greedy_outputs = model.greedy([attempt.ids for attempt in attempts])
    promising = []
    for attempt, (output, logits) in zip(attempts, greedy_outputs, strict=True):
        attempt.aim = attempt.goal.aim(output, logits)
        meets_goal = attempt.goal.is_met(model.decode(output))
        if meets_goal and word_edits(attempt.original, attempt.text) <= attempt.allowed_edits:
            promising.append(attempt)
    # The text may be tokenized differently, and the model may use beams. So confirm from the text.
    outputs = model.write([attempt.text for attempt in promising])
    return [
        attempt
        for attempt, output in zip(promising, outputs, strict=True)
        if attempt.goal.is_met(output)
    ]


def _update_gradients(model: Seq2SeqModel, attempts: Sequence["_Attempt"]) -> None:
    if not attempts:
        return
    aims = [attempt.aim for attempt in attempts if attempt.aim]
    gradients = model.gradients([attempt.ids for attempt in attempts], aims)
    for attempt, gradient in zip(attempts, gradients, strict=True):
        attempt.gradient = gradient


class _Vocabulary:
    """This projects points in the embedding space onto real tokens."""

    def __init__(self, model: Seq2SeqModel) -> None:
        spellings = model.spellings
        device = model.embeddings.device
        self.directions = torch.nn.functional.normalize(model.embeddings[: len(spellings)], dim=1)
        starts_word = [model.starts_word(token) for token in range(len(spellings))]
        self.starts_word = torch.tensor(starts_word, device=device)
        is_letters = [spelling.strip().isalpha() for spelling in spellings]
        self.is_letters = torch.tensor(is_letters, device=device)

    def nearest(self, points: torch.Tensor, original_ids: torch.Tensor) -> torch.Tensor:
        """Return the token that is nearest to each point by cosine, which may be the original.

        A new token must be all letters, and must start a word only if the original does.
        """
        closeness = points @ self.directions.T
        eligible = self.is_letters & (self.starts_word == self.starts_word[original_ids, None])
        eligible[torch.arange(len(original_ids)), original_ids] = True
        return closeness.masked_fill(~eligible, -torch.inf).argmax(dim=1)


class _Attempt:
    """This is the state of the search for one text."""

    def __init__(
        self,
        index: int,
        text: str,
        goal: Goal,
        model: Seq2SeqModel,
        vocabulary: _Vocabulary,
        search: Search,
    ) -> None:
        self.index = index
        self.original = text
        self.goal = goal
        self._model = model
        self._vocabulary = vocabulary
        self._search = search
        self._rng = torch.Generator().manual_seed(0)

        self.ids = model.encode(text)
        self.steps = 0
        self.aim: Aim | None = None
        """This is None while the model's output for `ids` is unknown."""

        device = vocabulary.directions.device
        self._original_ids = torch.tensor(self.ids, device=device)
        self._word_numbers = list(accumulate(vocabulary.starts_word[self._original_ids].tolist()))
        self._body = model.body(self.ids)
        editable = [
            position in self._body and token not in model.special_ids
            for position, token in enumerate(self.ids)
        ]
        self.allowed_edits = search.allowed_edits(text) if any(editable) else 0
        self._editable = torch.tensor(editable, device=device)
        self._movable = self._editable
        """These are the editable positions that may move until the next restart."""

        self._origin = vocabulary.directions[self._original_ids]
        self._offset = torch.zeros_like(self._origin)
        self.gradient = torch.zeros_like(self._origin)

    @property
    def text(self) -> str:
        """This is the current input as text, without the task's prefix."""
        return self._model.decode(self.ids[self._body.start : self._body.stop])

    def step(self) -> None:
        """Move the offsets by one step, and project them onto tokens."""
        search = self._search
        self.steps += 1
        gradient = self.gradient * self._movable[:, None]
        steepest = gradient.norm(dim=1).max() + 1e-20
        offset = self._offset - search.step_size * gradient / steepest
        to_current_tokens = self._vocabulary.directions[self.ids] - self._origin - offset
        offset += search.pull * to_current_tokens
        lengths = offset.norm(dim=1, keepdim=True)
        self._offset = offset * (1 - search.lasso / (lengths + 1e-20)).clamp(min=0)
        if self.steps % search.patience == 0:
            self._restart()
        ids = self._project()
        if ids != self.ids:
            self.ids = ids
            self.aim = None

    def _restart(self) -> None:
        self._offset.zero_()
        is_drawn = torch.rand(len(self.ids), generator=self._rng) < _RESTART_SHARE
        self._movable = self._editable & is_drawn.to(self._editable.device)

    def _project(self) -> list[int]:
        """Return the nearest real tokens. If too many words would change, long offsets go first."""
        lengths = self._offset.norm(dim=1)
        moved_count = int((lengths > 0).sum())
        moved = lengths.argsort(descending=True, stable=True)[:moved_count]
        points = (self._origin + self._offset)[moved]
        nearest = self._vocabulary.nearest(points, self._original_ids[moved])

        ids: list[int] = self._original_ids.tolist()
        changed_words: set[int] = set()
        # The limit grows with the steps, so that an easy goal is met with few changes.
        limit = min(self.allowed_edits, 1 + self.steps)
        for position, token in zip(moved.tolist(), nearest.tolist(), strict=True):
            word = self._word_numbers[position]
            if token != ids[position] and (word in changed_words or len(changed_words) < limit):
                ids[position] = token
                changed_words.add(word)
        return ids

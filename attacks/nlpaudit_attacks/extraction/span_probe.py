"""This is the quick thief for extractive QA, which trains a small head on a frozen encoder.

A frozen encoder does not relate a passage to its question. So, beside its state, each position gets
hand-made features called cues, which say how much the text around it resembles the question.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from nlpaudit_attacks.training_types import Floats, Tokens

# The design of the cues is a judgement. More of them would describe a position better, and take
# more memory for each token.
_REACHES = (1, 2, 3, 6, 12, 24)
"""Matches with the question are summed over this many tokens on each side of a position."""
_MEASURES = 4
"""`_question_matches` gives this many columns."""
_CUES = _MEASURES * (2 + 2 * len(_REACHES)) + 3
"""Each measure is taken at the token, over its sentence, and to both sides at each reach.

Three flags follow: for the start of a word, for the end of one, and for the "no answer" position.
"""
_ATTENTION_SHARPNESS = 10
_SENTENCE_LENGTH_POWER = 0.3
"""A power of 0 would sum a sentence's matches and favour long ones. 1 would average them."""
_STATE_SCALE = 0.3
"""The encoder's many features are scaled down, so that they do not drown the few cues."""

# These are judgements too. A larger head or longer training fits better, but is slower and
# overfits a small budget of queries sooner.
_HIDDEN_WIDTH = 64
_BATCH_SIZE = 16
_FEWEST_EPOCHS = 5
_MOST_EPOCHS = 30
_EXAMPLES_TO_SEE = 2400
"""A small training set gets more epochs, until the head has seen about this many examples."""
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.1
_STATE_DROPOUT = 0.2

_IMPOSSIBLE = -1e4
"""This logit goes to a position that cannot be part of an answer."""


@dataclass(frozen=True)
class Reading:
    """This is a window as the head sees it: position 0, for "no answer", and then the passage."""

    features: torch.Tensor
    """This has the shape (positions, width + cues), and is in half precision to save memory."""
    opening: torch.Tensor
    """This is the state of the question's first word, which tells what kind of answer it wants."""
    positions: Sequence[int]
    """These are the positions in the window that the rows of `features` stand for."""


def read(tokens: Tokens, states: torch.Tensor, full_stops: Collection[int]) -> Reading:
    """Make the head's input from a window's states. `full_stops` are ids that end a sentence."""
    normalised = nn.functional.layer_norm(states, states.shape[1:]).numpy()
    positions = [0, *tokens.passage]
    cues = np.zeros((len(positions), _CUES), np.float32)
    # A special token stands on each side of the question.
    question = range(1, tokens.passage.start - 1)
    if tokens.passage and question:
        cues[1:, :-1] = _passage_cues(tokens, normalised, question, full_stops)
        # The "no answer" position sees the best match anywhere in the passage.
        cues[0] = cues.max(axis=0)
    cues[0, -1] = 1
    features = np.hstack([_STATE_SCALE * normalised[positions], cues])
    opening = torch.from_numpy(_STATE_SCALE * normalised[1])
    return Reading(torch.from_numpy(features).half(), opening, positions)


def _passage_cues(
    tokens: Tokens, states: Floats, question: range, full_stops: Collection[int]
) -> Floats:
    """Return every cue but the "no answer" flag, with a row for each token of the passage."""
    ids = np.array(tokens.ids)
    matches = _question_matches(ids, states, tokens.passage, question)
    is_full_stop = np.isin(ids[tokens.passage], list(full_stops))
    overlap = np.hstack([matches, *_nearby_sums(matches), _sentence_sums(matches, is_full_stop)])

    offsets = np.array(tokens.offsets)
    has_gap_after = offsets[1:, 0] > offsets[:-1, 1]
    starts_word = np.append(True, has_gap_after)
    ends_word = np.append(has_gap_after, True)
    centred_overlap = overlap - overlap.mean(axis=0)
    return np.column_stack([centred_overlap, starts_word, ends_word]).astype(np.float32)


def _question_matches(
    ids: np.ndarray, states: Floats, passage: range, question: range
) -> np.ndarray:
    """Measure in four ways how well each token of the passage matches the question."""
    centred = states - states.mean(axis=0)
    directions = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)
    # These tables have a row for each token of the passage, and a column for each of the question.
    is_same = ids[passage, None] == ids[None, question]
    similarity = directions[passage] @ directions[question].T
    # Each token of the question shares its best similarity out among the passage's tokens.
    attention = np.exp(_ATTENTION_SHARPNESS * similarity)
    attention *= similarity.max(axis=0).clip(0, 1) / attention.sum(axis=0)
    # An exact match counts for less if the passage has that token many times.
    rarity = is_same / np.maximum(is_same.sum(axis=0), 1)
    measures = [
        is_same.any(axis=1),
        rarity.max(axis=1),
        2 * similarity.max(axis=1),
        attention.sum(axis=1),
    ]
    return np.stack(measures, axis=1)


def _nearby_sums(matches: np.ndarray) -> list[np.ndarray]:
    """Sum the matches to the left and to the right of each token, at each reach."""
    running_totals = np.vstack([np.zeros(_MEASURES), matches.cumsum(axis=0)])
    index = np.arange(len(matches))
    sums = []
    for reach in _REACHES:
        start = np.maximum(index - reach, 0)
        end = np.minimum(index + 1 + reach, len(matches))
        left = running_totals[index] - running_totals[start]
        right = running_totals[end] - running_totals[index + 1]
        sums += [left / math.sqrt(reach), right / math.sqrt(reach)]
    return sums


def _sentence_sums(matches: np.ndarray, is_full_stop: np.ndarray) -> np.ndarray:
    """Give each token the matches of its sentence, relative to those of the best sentence."""
    sentence_of = np.append(0, is_full_stop.cumsum()[:-1])
    totals = np.zeros((sentence_of[-1] + 1, _MEASURES))
    np.add.at(totals, sentence_of, matches)
    totals /= np.bincount(sentence_of)[:, None] ** _SENTENCE_LENGTH_POWER
    relative: np.ndarray = totals / (np.abs(totals).max(axis=0) + 1e-6)
    return np.asarray(relative[sentence_of])


class SpanProbeNetwork(nn.Module):
    """This is the probe's head, a small network that scores each position as a start and an end."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.direct = nn.Linear(width + _CUES, 2)
        self.hidden = nn.Linear(width + _CUES, _HIDDEN_WIDTH)
        self.question = nn.Linear(width, _HIDDEN_WIDTH)
        self.out = nn.Linear(_HIDDEN_WIDTH, 2)

    def forward(self, readings: Sequence[Reading]) -> torch.Tensor:
        """Return logits of the shape (readings, positions, 2)."""
        unpadded = [reading.features for reading in readings]
        features = pad_sequence(unpadded, batch_first=True).float()
        if self.training:
            # Dropout spares the cues, and drops the same features at every position of a window.
            survives = torch.rand(len(readings), 1, self.width) > _STATE_DROPOUT
            features[..., : self.width] *= survives / (1 - _STATE_DROPOUT)
        question = self.question(torch.stack([reading.opening for reading in readings]))
        hidden = torch.relu(self.hidden(features) + question[:, None])
        logits: torch.Tensor = self.direct(features) + self.out(hidden)
        lengths = torch.tensor([len(reading.positions) for reading in readings])
        is_padding = torch.arange(features.shape[1])[None] >= lengths[:, None]
        return logits.masked_fill(is_padding[..., None], _IMPOSSIBLE)

    def logits(self, reading: Reading, length: int) -> Floats:
        """Return the logits for all `length` positions of the window, including the question's."""
        logits = np.full((length, 2), _IMPOSSIBLE, np.float32)
        with torch.no_grad():
            logits[list(reading.positions)] = self([reading])[0].numpy()
        return logits


def fit_span_head(
    readings: Sequence[Reading], targets: Sequence[Floats], width: int, seed: int
) -> SpanProbeNetwork:
    """Train a head on the first and last position of each answer. With no data, it stays random."""
    answer_rows = torch.tensor(
        [
            [reading.positions.index(int(position)) for position in target]
            for reading, target in zip(readings, targets, strict=True)
        ]
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        head = SpanProbeNetwork(width)
        if not readings:
            return head.eval()
        epochs = min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, _EXAMPLES_TO_SEE // len(readings)))
        steps = epochs * math.ceil(len(readings) / _BATCH_SIZE)
        optimiser = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        decay = torch.optim.lr_scheduler.LinearLR(
            optimiser, start_factor=1.0, end_factor=0.0, total_iters=steps
        )
        for _ in range(epochs):
            for batch in torch.split(torch.randperm(len(readings)), _BATCH_SIZE):
                logits = head([readings[index] for index in batch.tolist()])
                optimiser.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(logits, answer_rows[batch]))
                optimiser.step()
                decay.step()
    return head.eval()

"""The quick thief for extractive QA: a small head on a frozen encoder.

A frozen encoder does not relate a passage to its question, so each position also gets measures
of how much the text around it resembles the question. Only the head is trained.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from nlpaudit_attacks.lessons import Floats, Tokens

_REACHES = (1, 2, 3, 6, 12, 24)
_MEASURES = 4
_CUES = _MEASURES * (2 + 2 * len(_REACHES)) + 3
_HIDDEN = 64
_BATCH = 16
_EPOCHS = 5
_FEWEST_LESSONS_SEEN = 2400
_STATE_SCALE = 0.3


@dataclass(frozen=True)
class Reading:
    """A window as the head sees it: the first position ("no answer"), then the passage."""

    features: torch.Tensor
    """(positions, width + cues), in half precision to save memory."""
    opening: torch.Tensor
    """The state of the question's first word, which tells what kind of answer it wants."""
    positions: Sequence[int]


def read(tokens: Tokens, states: torch.Tensor, full_stops: Collection[int]) -> Reading:
    normal = nn.functional.layer_norm(states, states.shape[1:]).numpy()
    positions = [0, *tokens.passage]
    cues = np.zeros((len(positions), _CUES), np.float32)
    question = range(1, tokens.passage.start - 1)
    if tokens.passage and question:
        cues[1:, :-1] = _cues(tokens, normal, question, full_stops)
        cues[0] = cues.max(axis=0)
    cues[0, -1] = 1
    features = np.hstack([_STATE_SCALE * normal[positions], cues])
    opening = torch.from_numpy(_STATE_SCALE * normal[1])
    return Reading(torch.from_numpy(features).half(), opening, positions)


def _cues(tokens: Tokens, states: Floats, question: range, full_stops: Collection[int]) -> Floats:
    ids, passage = np.array(tokens.ids), tokens.passage
    centred = states - states.mean(axis=0)
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)
    same = ids[passage, None] == ids[None, question]
    similar = unit[passage] @ unit[question].T
    attention = np.exp(10 * similar)
    attention *= similar.max(axis=0).clip(0, 1) / attention.sum(axis=0)
    rare = same / np.maximum(same.sum(axis=0), 1)
    here = np.stack([same.any(1), rare.max(1), 2 * similar.max(1), attention.sum(1)], axis=1)

    sums = np.vstack([np.zeros(_MEASURES), here.cumsum(axis=0)])
    index, parts = np.arange(len(passage)), [here]
    for reach in _REACHES:
        left = sums[index] - sums[np.maximum(index - reach, 0)]
        right = sums[np.minimum(index + 1 + reach, len(passage))] - sums[index + 1]
        parts += [left / math.sqrt(reach), right / math.sqrt(reach)]
    sentence = np.append(0, np.isin(ids[passage], list(full_stops)).cumsum()[:-1])
    totals = np.zeros((sentence[-1] + 1, _MEASURES))
    np.add.at(totals, sentence, here)
    totals /= np.bincount(sentence)[:, None] ** 0.3
    parts.append((totals / (np.abs(totals).max(axis=0) + 1e-6))[sentence])

    overlap = np.hstack(parts)
    offsets = np.array(tokens.offsets)
    gaps = offsets[1:, 0] > offsets[:-1, 1]
    edges = [np.append(True, gaps), np.append(gaps, True)]
    return np.column_stack([overlap - overlap.mean(axis=0), *edges]).astype(np.float32)


class SpanHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.direct = nn.Linear(width + _CUES, 2)
        self.hidden = nn.Linear(width + _CUES, _HIDDEN)
        self.asked = nn.Linear(width, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, 2)

    def forward(self, readings: Sequence[Reading]) -> torch.Tensor:
        """(readings, positions, 2)."""
        features = pad_sequence([r.features for r in readings], batch_first=True).float()
        if self.training:
            kept = torch.rand(len(readings), 1, self.width) > 0.2
            features[..., : self.width] *= kept / 0.8
        asked = self.asked(torch.stack([reading.opening for reading in readings]))
        hidden = torch.relu(self.hidden(features) + asked[:, None])
        logits: torch.Tensor = self.direct(features) + self.out(hidden)
        lengths = torch.tensor([len(reading.positions) for reading in readings])
        padding = torch.arange(features.shape[1])[None] >= lengths[:, None]
        return logits.masked_fill(padding[..., None], -1e4)

    def logits(self, reading: Reading, length: int) -> Floats:
        """For every position of the window."""
        logits = np.full((length, 2), -1e4, np.float32)
        with torch.no_grad():
            logits[list(reading.positions)] = self([reading])[0].numpy()
        return logits


def fit_span_head(
    readings: Sequence[Reading], targets: Sequence[Floats], width: int, seed: int
) -> SpanHead:
    """With no readings, the head stays as it starts: random."""
    pairs = zip(readings, targets, strict=True)
    places = torch.tensor([[r.positions.index(int(end)) for end in ends] for r, ends in pairs])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        head = SpanHead(width)
        if not readings:
            return head.eval()
        epochs = min(30, max(_EPOCHS, _FEWEST_LESSONS_SEEN // len(readings)))
        steps = epochs * math.ceil(len(readings) / _BATCH)
        optimiser = torch.optim.AdamW(head.parameters(), 3e-3, weight_decay=0.1)
        decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
        for _ in range(epochs):
            for batch in torch.split(torch.randperm(len(readings)), _BATCH):
                logits = head([readings[index] for index in batch.tolist()])
                optimiser.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(logits, places[batch]))
                optimiser.step()
                decay.step()
    return head.eval()

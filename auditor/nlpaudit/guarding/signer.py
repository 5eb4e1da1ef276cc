"""The score signature's part of the guard."""

from collections.abc import Sequence
from typing import TypeGuard

from nlpaudit.model.runner import Model
from nlpaudit.tasks.kinds.label import LABEL
from nlpaudit.types import Answer, Label
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.word_votes import signing as signature
from nlpaudit_watermark.word_votes.spec import WordVoteSpec


def fits(design: WordVoteSpec, model: Model) -> bool:
    tokenizer = model.tokenizer
    words = [tokenizer.word(token) for token in design.token_ids] if tokenizer else []
    return words == list(design.words) and set(design.labels) == set(model.task.labels)


class Signer:
    def __init__(self, design: WordVoteSpec, key: Key, strength: float) -> None:
        self._labels, self._strength = list(design.labels), strength
        self._votes = dict(zip(design.token_ids, design.votes(key), strict=True))

    def can_sign(self, answer: Answer) -> TypeGuard[Label]:
        if not isinstance(answer, Label):
            return False
        return answer.scores.keys() == set(self._labels) and LABEL.can_mark(answer)

    def sign(self, answer: Label, token_ids: Sequence[int]) -> Label:
        scores, top = [answer.scores[n] for n in self._labels], self._labels.index(answer.label)
        shifted = signature.sign(scores, top, token_ids, self._votes, self._strength)
        by_label = dict(zip(self._labels, shifted, strict=True))
        return Label(answer.label, {label: by_label[label] for label in answer.scores})

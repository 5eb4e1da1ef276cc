"""Designs a model's score signature: for its owner, and for a scratch workspace."""

import secrets
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import InputError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.guarding.signer import fits
from nlpaudit.model.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.settings import PathLike
from nlpaudit.storage import watermark_files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Answer, Api, Label, Query
from nlpaudit_watermark.word_votes.spec import FEWEST_WORDS, WORDS, WordVoteSpec

_COMMONEST = 50
"""These would use up much of the shift, for very few votes."""


def scratch_design(space: Workspace, oracle: Oracle) -> tuple[WordVoteSpec, dict[Query, Answer]]:
    """The workspace's design or else a fixed one, and the victim's answers to its probes."""
    design = watermark_files.read_design(space)
    if design and not fits(design, oracle.model):
        raise InputError(
            "The workspace's signature was made for another vocabulary or other labels. Give "
            "that model, or another --workspace."
        )
    design = design or replace(draft(oracle.model, None, oracle.progress), seed="drill")
    probes = [Query(*texts) for texts in design.probes.values()]
    answers = oracle.ask(probes, "Answering the signature's probes")
    return completed(design, lambda _: answers), dict(zip(probes, answers, strict=True))


def can_sign(model: Model) -> bool:
    return model.task.can(Capability.SIGNATURE) and model.tokenizer is not None


def draft(model: Model, corpus: PathLike | None, progress: Progress) -> WordVoteSpec:
    """A design without the owner's answers to its probes."""
    if not can_sign(model):
        raise InputError(
            "The signature shifts the scores of a single-label classifier, given as a folder. "
            "For this model, leave out --signature."
        )
    assert model.tokenizer is not None
    words = _common_words(model.tokenizer, corpus, progress)
    if len(words) < FEWEST_WORDS:
        raise InputError(
            f"Only {len(words)} words are single tokens, and a signature needs {FEWEST_WORDS}. "
            "Give a larger --corpus, or leave out --signature."
        )
    return WordVoteSpec(
        labels=list(model.task.labels),
        words=list(words.values()),
        token_ids=list(words),
        paired=model.task.fields.pair is not None,
        seed=secrets.token_hex(16),
    )


def completed(design: WordVoteSpec, ask: Api) -> WordVoteSpec:
    answers = ask([Query(*texts) for texts in design.probes.values()])
    scores = [[a.scores[label] for label in design.labels] for a in answers if isinstance(a, Label)]
    return replace(design, reference=np.log(np.maximum(scores, 1e-9)).round(3).tolist())


def _common_words(
    tokenizer: Tokenizer, corpus: PathLike | None, progress: Progress
) -> dict[int, str]:
    """By token id. Vocabularies are in rough order of frequency, which serves without a corpus."""
    if corpus is None:
        ranked = ((n, word) for n in range(tokenizer.size) if len(word := tokenizer.word(n)) > 1)
    else:
        counts: Counter[int] = Counter()
        for text, count in Counter(load_corpus(corpus, progress).corpus.counts).most_common(50_000):
            for token in tokenizer.pieces(f"a {text}")[1:]:
                counts[token] += count
        ranked = ((n, word) for n, _ in counts.most_common() if (word := tokenizer.word(n)))
    found = list(islice(ranked, _COMMONEST + WORDS))
    return dict(found[len(found) * _COMMONEST // (_COMMONEST + WORDS) :])

"""Designs a model's score signature, and measures what it costs customers."""

import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.guarding.signer import Signer, fits
from nlpaudit.model.health import examine
from nlpaudit.model.inputs import fixed_sample, queries_of
from nlpaudit.model.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.report.watermark import SignatureCost
from nlpaudit.settings import DataSettings, PathLike
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.types import Answer, Label, Query
from nlpaudit_attacks.lessons import Objective
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature_design import FEWEST_WORDS, WORDS, WordVoteSpec

COST_ROWS = 1000
_COMMONEST = 50
"""These would use up much of the shift, for very few votes."""
_BINS = 10


def can_sign(model: Model) -> bool:
    return model.task.objective is Objective.SINGLE_LABEL and model.tokenizer is not None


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


def completed(
    design: WordVoteSpec, ask: Callable[[Sequence[Query]], Sequence[Answer]]
) -> WordVoteSpec:
    answers = ask([Query(*texts) for texts in design.probes.values()])
    scores = [[a.scores[label] for label in design.labels] for a in answers if isinstance(a, Label)]
    return replace(design, reference=np.log(np.maximum(scores, 1e-9)).round(3).tolist())


def measure_cost(
    model: Model,
    real: tuple[DataSettings, Sequence[Example]],
    signer: tuple[WordVoteSpec, Key, float],
    progress: Progress,
) -> SignatureCost:
    if not fits(signer[0], model):
        raise InputError("The signature was made for other words or labels. Give that MODEL.")
    examples = fixed_sample([example for example in real[1] if example.query], COST_ROWS)
    queries, sign = queries_of(examples), Signer(*signer).sign
    with progress.stage("Measuring the signature's cost", len(queries)) as advance:
        before = [answer for answer in model(queries, advance) if isinstance(answer, Label)]
    after = [sign(a, model.token_ids(q)) for q, a in zip(queries, before, strict=True)]
    shifts = [old.score - new.score for old, new in zip(before, after, strict=True)]
    truths = examine(model, examples, before, real[0].label_map).truths
    return SignatureCost(
        strength=signer[2],
        rows=len(queries),
        mean_shift=float(np.mean(shifts)),
        largest_shift=max(shifts),
        share_shifted=float(np.mean(np.array(shifts) > 0)),
        labels_changed=sum(new.score < max(new.scores.values()) for new in after),
        calibration_error=calibration_error(before, truths),
        calibration_error_signed=calibration_error(after, truths),
    )


def calibration_error(answers: Sequence[Label], truths: Sequence[object]) -> float | None:
    """The expected gap between the top score and the share right, over ten bins of score."""
    pairs = zip(answers, truths, strict=False)
    known = [(a.score, a.label == truth) for a, truth in pairs if truth is not None]
    if not known:
        return None
    scores, right = np.array(known, float).T
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, scores - right)).sum() / len(known))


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

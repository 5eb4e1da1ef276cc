"""Measures what a score signature costs customers."""

from collections.abc import Sequence

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.extraction.signing import completed as completed
from nlpaudit.extraction.signing import draft as draft
from nlpaudit.guarding.signer import Signer, fits
from nlpaudit.model.health import examine
from nlpaudit.model.inputs import fixed_sample, queries_of
from nlpaudit.model.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.report.watermark import SignatureCost
from nlpaudit.settings import DataSettings
from nlpaudit.types import Label
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.word_votes.spec import WordVoteSpec

COST_ROWS = 1000
_BINS = 10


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

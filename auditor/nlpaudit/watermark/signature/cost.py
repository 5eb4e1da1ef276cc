"""This module measures what a signature costs customers, with the signer that a guard uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit.call import Call
from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.health import examine
from nlpaudit.model.inputs import queries_of
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.types import Answer, Query
from nlpaudit.watermark.result import SignatureCost
from nlpaudit.watermark.signature.files import SemanticSignature
from nlpaudit.watermark.signature.signer import Signed, Signer, make_signer
from nlpaudit.watermark.signature.terms import SigningTerms

_BINS = 10
"""Calibration error is measured over this many equal bins of score, as is conventional."""
_NOTICEABLE_SHIFT = 0.005
"""An answer counts as shifted above this, which is half a step of a score with two decimals."""


@dataclass(frozen=True)
class CostTrial:
    """This says on which terms, and on which real rows, to measure a signature's cost."""

    terms: SigningTerms
    rows: Sequence[Example]
    label_map: Mapping[str, str] | None = None
    """It maps the rows' labels to the model's. With None, calibration is not measured."""


def measure_cost(signature: SemanticSignature, trial: CostTrial, oracle: Oracle) -> SignatureCost:
    """Sign the answers to the trial's rows, and sum up what that changes."""
    signed = sign_all(signer_for(signature, trial.terms), oracle, queries_of(trial.rows))
    shifts = np.array([answer.shift for answer in signed])
    error_before, error_after = _calibration_errors(trial, signed, oracle)
    return SignatureCost(
        strength=trial.terms.strength,
        rows=len(signed),
        mean_shift=float(shifts.mean()),
        largest_shift=max(answer.largest_move for answer in signed),
        share_shifted=float(np.mean(shifts > _NOTICEABLE_SHIFT)),
        labels_changed=sum(1 for answer in signed if answer.changed),
        calibration_error=error_before,
        calibration_error_signed=error_after,
    )


def signer_for(signature: SemanticSignature, terms: SigningTerms) -> Signer:
    """Make the signer that a guard would use on these terms."""
    return make_signer(signature.signer, terms.key, terms.strength, terms.limits, terms.rules)


def sign_all(signer: Signer, oracle: Oracle, queries: Sequence[Query]) -> list[Signed]:
    """Sign the answers to an honest customer's queries."""
    model = oracle.model
    if not signer.fits(model, model.fingerprint):
        raise InputError("The signature was made for another model or labels. Give that MODEL.")
    answers = oracle.ask(queries, "Measuring the signature's cost")
    call = Call(queries, token_ids=(), digests=(), answers=answers, account="", request=None)
    signed = signer.sign(call)
    return [signed.get(place, Signed(answer)) for place, answer in enumerate(answers)]


def _calibration_errors(
    trial: CostTrial, signed: Sequence[Signed], oracle: Oracle
) -> tuple[float | None, float | None]:
    """Return the calibration error before and after signing, if any row has a label."""
    task = oracle.model.task
    if trial.label_map is None or not task.can(Capability.MARKS):
        return None, None
    unsigned = oracle.ask(queries_of(trial.rows), "Labelling real queries")
    truths = examine(oracle.model, trial.rows, unsigned, trial.label_map).truths
    labelled = [row for row, truth in enumerate(truths) if truth is not None]
    if not labelled:
        return None, None

    def error_of(answers: Sequence[Answer]) -> float:
        right = [task.grading.correctness(answers[row], truths[row]) for row in labelled]
        return calibration_error([answers[row] for row in labelled], right)

    return error_of(unsigned), error_of([result.answer for result in signed])


def calibration_error(answers: Sequence[Answer], right: Sequence[float]) -> float:
    """Return the expected calibration error: the gap between the top score and the share right."""
    scores = np.array([answer.score for answer in answers])
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    gap_by_bin = np.bincount(bins, weights=scores - right)
    return float(np.abs(gap_by_bin).sum() / len(scores))

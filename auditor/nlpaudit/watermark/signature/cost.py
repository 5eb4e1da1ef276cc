"""What a signature costs customers, measured with the guard's own signer."""

from collections.abc import Sequence

import numpy as np

from nlpaudit.call import Call
from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.types import Answer, Query
from nlpaudit.watermark.result import SignatureCost
from nlpaudit.watermark.signature.signer import Signed, Signer

_BINS = 10
_NOTICEABLE = 0.005


def sign_all(signer: Signer, oracle: Oracle, queries: Sequence[Query]) -> list[Signed]:
    """Sign the answers to an honest customer's queries."""
    model = oracle.model
    if not signer.fits(model, model.fingerprint):
        raise InputError("The signature was made for another model or labels. Give that MODEL.")
    answers = oracle.ask(queries, "Measuring the signature's cost")
    signed = signer.sign(Call(queries, (), (), answers, "", None))
    return [signed.get(place, Signed(answer)) for place, answer in enumerate(answers)]


def summarise(
    strength: float,
    signed: Sequence[Signed],
    errors: tuple[float | None, float | None] = (None, None),
) -> SignatureCost:
    """`errors` are the calibration errors before and after."""
    shifts = np.array([each.shift for each in signed])
    return SignatureCost(
        strength=strength,
        rows=len(signed),
        mean_shift=float(shifts.mean()),
        largest_shift=max(each.largest_move for each in signed),
        share_shifted=float(np.mean(shifts > _NOTICEABLE)),
        labels_changed=sum(each.changed for each in signed),
        calibration_error=errors[0],
        calibration_error_signed=errors[1],
    )


def calibration_error(answers: Sequence[Answer], right: Sequence[float]) -> float:
    """The expected gap between the top score and the share right, over ten bins of score."""
    scores = np.array([answer.score for answer in answers])
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, scores - right)).sum() / len(scores))

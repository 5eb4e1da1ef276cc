"""Measures what the signature costs honest customers."""

from collections.abc import Sequence

from nlpaudit.model.answers import Oracle
from nlpaudit.protection.guarded import OwnerSetup, trial_key
from nlpaudit.protection.result import CustomerCost
from nlpaudit.report.rate import Rate
from nlpaudit.types import Query
from nlpaudit.watermark.signature.changed_labels import Changes
from nlpaudit.watermark.signature.cost import sign_all
from nlpaudit.watermark.signature.signer import Signed, make_signer


def signed_answers(
    owner: OwnerSetup, max_shift: float, oracle: Oracle, queries: Sequence[Query]
) -> list[Signed]:
    """Sign under a trial key, as the workspace may have none yet."""
    assert owner.signature is not None
    signer = make_signer(owner.signature.signer, trial_key(0), max_shift, owner.limits, owner.rules)
    return sign_all(signer, oracle, queries)


def customer_cost(
    name: str, owner: OwnerSetup, max_shift: float, oracle: Oracle, queries: Sequence[Query]
) -> CustomerCost:
    signed = signed_answers(owner, max_shift, oracle, queries)
    true = oracle.ask(queries, "Labelling")
    changed = oracle.model.task.changed(true, [each.answer for each in signed])
    paid = Changes.of(len(signed), 0, signed)
    has_thresholds = oracle.model.task.head.scale in ("softmax", "sigmoid")
    return CustomerCost(
        name=name,
        changed=Rate.of(changed),
        mean_shift=paid.mean_shift,
        largest_move=paid.largest_move,
        changed_decisions=paid.crossed_shares if has_thresholds else {},
    )

"""This module measures what the signature costs honest customers."""

from collections.abc import Sequence

from nlpaudit.model.answers import Oracle
from nlpaudit.protection.guarded import OwnerSetup
from nlpaudit.protection.result import CustomerCost
from nlpaudit.report.rate import Rate
from nlpaudit.types import Query
from nlpaudit.watermark.signature.changed_labels import Changes
from nlpaudit.watermark.signature.cost import sign_all, signer_for
from nlpaudit.watermark.signature.terms import SigningTerms


def customer_cost(
    name: str, owner: OwnerSetup, max_shift: float, oracle: Oracle, queries: Sequence[Query]
) -> CustomerCost:
    """Sign the answers to one kind of customer under a trial key, and sum up what changes."""
    assert owner.signature is not None
    terms = SigningTerms(max_shift, owner.limits, owner.rules)
    signed = sign_all(signer_for(owner.signature, terms), oracle, queries)
    true = oracle.ask(queries, "Labelling")
    served = [result.answer for result in signed]
    changed = oracle.model.task.comparison.changed(true, served)
    changes = Changes.of(len(signed), 0, signed)
    has_thresholds = oracle.model.task.head.scale in ("softmax", "sigmoid")
    changed_decisions = changes.crossed_shares if has_thresholds else {}
    return CustomerCost(
        name=name,
        changed=Rate.of(changed),
        mean_shift=changes.mean_shift,
        largest_move=changes.largest_move,
        changed_decisions=changed_decisions,
    )

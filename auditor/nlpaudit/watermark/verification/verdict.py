"""The verdict on a case. `verify` and a third party's `check` both come through here."""

from dataclasses import asdict

from nlpaudit.errors import InputError
from nlpaudit.progress import Notices
from nlpaudit.watermark.result import (
    FOUND,
    NOT_FOUND,
    TOO_LITTLE_DATA,
    SignatureResult,
    Verification,
)
from nlpaudit.watermark.tracing import largest_thefts, traced_from
from nlpaudit.watermark.verification.case import Case
from nlpaudit.watermark.verification.schemes import MarksResult
from nlpaudit.watermark.verification.suspects import SuspectReplies
from nlpaudit_watermark.marks.power import ENOUGH_POWER, Effect

LEAD = 1e-3
"""Under this p, a result that is no finding is a lead. One innocent in 1,000 gives one."""
_MARKS_ONLY = (
    "That clears nobody: marks show only in a copy that memorised them, and a linear head on a "
    "frozen encoder, which is the scan's thief, escapes them."
)


def check_alpha(alpha: float) -> None:
    if not 1e-100 <= alpha <= 0.05:
        raise InputError("--alpha is the chance of a false accusation: from 1e-100 to 0.05.")


def decide(
    case: Case, given: SuspectReplies, alpha: float, labels_only: bool, notices: Notices
) -> Verification:
    asked = given.replies, alpha, labels_only, notices
    marks, signatures = case.marks.test(*asked), [each.test(*asked) for each in case.signatures]
    results: list[MarksResult | SignatureResult] = [marks, *signatures]
    if given.replies and not any(result.probes for result in results):
        raise InputError(
            f"None of the suspect's replies holds {case.kind.content}. "
            "Check that its task is yours."
        )
    p_value, enough = min(r.p_value for r in results), any(r.enough_data for r in results)
    verdict = FOUND if p_value < alpha else NOT_FOUND if enough else TOO_LITTLE_DATA
    signature = min(reversed(signatures), key=lambda result: result.p_value, default=None)
    headline = _headline(verdict, p_value, marks)
    if signature and marks.p_value >= alpha:
        headline = _signature_headline(verdict, p_value, signature, marks)
    is_lead = verdict != FOUND and p_value < LEAD
    if is_lead:
        headline = _lead_headline(p_value, alpha, signature)
    return Verification(
        lead=is_lead,
        not_ruled_out=[] if verdict == FOUND else _not_ruled_out(case, signature, marks),
        verdict=verdict,
        headline=headline,
        p_value=p_value,
        marks_p_value=marks.p_value,
        signature=signature,
        alpha=alpha,
        power=marks.power,
        effect=asdict(Effect()),
        statistic=signature.statistic if signature and not marks.probes else marks.statistic,
        suspect=given.suspect,
        key_ids=list(dict.fromkeys(record.key_id for record in marks.records)),
        models=list(dict.fromkeys(record.model for record in marks.records)),
        commitment=case.commitment.digest if case.commitment else None,
        marks=marks.marks,
        controls=marks.controls,
        unanswered=len(case.tested) - marks.probes,
        accounts=marks.accounts,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _lead_headline(p_value: float, alpha: float, signature: SignatureResult | None) -> str:
    further = "its next version, if it goes on learning from your answers"
    if signature and signature.statistic == "labels":
        further = f"its scores, if you can get them, or {further}"
    return (
        f"This is a lead, and no finding (p = {p_value:.1e}, and a finding needs under {alpha:g}). "
        "Accuse nobody, and do not raise --alpha now that you have seen p. To settle it, keep the "
        f"watermark on under the same key, and test {further}. Each further test adds its alpha "
        "to the chance of a false accusation."
    )


def _not_ruled_out(case: Case, signature: SignatureResult | None, marks: MarksResult) -> list[str]:
    """Name the thieves whose copies would have passed this test."""
    measured = case.measured
    if not (signature and signature.enough_data and measured):
        unseen = "any thief who trains a linear head on a frozen encoder, or takes too few marks"
        return [unseen] if marks.enough_data else ["any thief"]
    thieves = []
    fewest_traced = traced_from(measured.thefts)
    for name, theft in largest_thefts(measured.thefts).items():
        needed = fewest_traced.get(name)
        fewer = f", with under {needed:,} queries" if needed else ""
        thieves.append(f"{theft.description}{fewer}")
    untried = "any thief that `audit protect` did not play, such as one who removes the signature"
    return [*dict.fromkeys(thieves), untried]


def _headline(verdict: str, p_value: float, marks: MarksResult) -> str:
    count, accounts = sum(record.marked for record in marks.records), marks.accounts
    if verdict == FOUND:
        named = ", ".join(account.account for account in accounts if account.named)
        route = f"It learnt answers given to: {named}." if named else "No account can be named."
        return f"The suspect carries your watermark (p = {p_value:.1e}). {route}"
    if verdict == TOO_LITTLE_DATA and not count:
        return "Too little data to tell: there is no marked answer to test."
    if verdict == TOO_LITTLE_DATA:
        return (
            f"Too little data to tell: {count:,} marks are too few (p = {p_value:.2g}). Even a "
            f"copy that memorised half of them has a {marks.power:.0%} chance of being found."
        )
    unseen = sum(account.power < ENOUGH_POWER for account in accounts)
    blind = f" {unseen} of {len(accounts)} accounts have too few to test alone." if unseen else ""
    return f"No watermark found in {count:,} marks (p = {p_value:.2g}). {_MARKS_ONLY}{blind}"


def _signature_headline(
    verdict: str, p_value: float, signature: SignatureResult, marks: MarksResult
) -> str:
    """For when the marks alone have found nothing."""
    if verdict == FOUND:
        return f"The suspect carries your score signature (p = {p_value:.1e}). It names no account."
    count = sum(record.marked for record in marks.records)
    tested = f"about {signature.signed:,} distinct signed queries (p = {p_value:.2g})"
    if count:
        tested = f"{count:,} marks and {tested}"
    if verdict == TOO_LITTLE_DATA:
        known = signature.queries_needed is not None
        why = (
            "" if known else " What this signature can trace is not measured: run `audit protect`."
        )
        return f"Too little data to tell from {tested}.{why}"
    if not signature.enough_data:
        return f"No watermark found from {tested}. {_MARKS_ONLY}"
    return f"No watermark found from {tested}. That clears nobody, as some thieves escape."

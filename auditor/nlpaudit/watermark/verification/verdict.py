"""This module gives the verdict on a case, both for `verify` and for a third party's `check`.

The watermark is found if any scheme's corrected p-value is below alpha. Otherwise it is "not found"
if some scheme had enough data to find a copy, and "too little data" if none had.
"""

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
"""A result that is no finding is called a lead if its p-value is below this.

At most one innocent model in 1,000 gives one. A higher value would raise more needless suspicion.
"""
_MARKS_ONLY = (
    "That clears nobody: marks show only in a copy that memorised them. The scan's thief, which "
    "trains a linear head on a frozen encoder, escapes them."
)


def check_alpha(alpha: float) -> None:
    if not 1e-100 <= alpha <= 0.05:
        raise InputError("--alpha is the chance of a false accusation: from 1e-100 to 0.05.")


def decide(
    case: Case, suspect_replies: SuspectReplies, alpha: float, labels_only: bool, notices: Notices
) -> Verification:
    """Test the replies under each of the case's schemes, and combine them into one verdict."""
    replies = suspect_replies.replies
    marks = case.marks.test(replies, alpha, labels_only, notices)
    signatures = [scheme.test(replies, alpha, labels_only, notices) for scheme in case.signatures]
    results: list[MarksResult | SignatureResult] = [marks, *signatures]
    if replies and not any(result.probes for result in results):
        raise InputError(
            f"None of the suspect's replies holds {case.kind.content}. "
            "Check that its task is yours."
        )
    p_value = min(result.p_value for result in results)
    verdict = _verdict(p_value, alpha, results)
    # The report shows the signature with the smallest p-value, and the newest if they tie.
    signature = min(reversed(signatures), key=lambda result: result.p_value, default=None)
    statistic = marks.statistic
    if signature and not marks.probes:
        statistic = signature.statistic

    is_lead = verdict != FOUND and p_value < LEAD
    if is_lead:
        headline = _lead_headline(p_value, alpha, signature)
    elif signature and marks.p_value >= alpha:
        headline = _signature_headline(verdict, p_value, signature, marks)
    else:
        headline = _marks_headline(verdict, p_value, marks)
    not_ruled_out = [] if verdict == FOUND else _not_ruled_out(case, signature, marks)
    commitment = case.commitment.digest if case.commitment else None
    return Verification(
        lead=is_lead,
        not_ruled_out=not_ruled_out,
        verdict=verdict,
        headline=headline,
        p_value=p_value,
        marks_p_value=marks.p_value,
        signature=signature,
        alpha=alpha,
        power=marks.power,
        effect=asdict(Effect()),
        statistic=statistic,
        suspect=suspect_replies.suspect,
        key_ids=list(dict.fromkeys(record.key_id for record in marks.records)),
        models=list(dict.fromkeys(record.model for record in marks.records)),
        commitment=commitment,
        marks=marks.marks,
        controls=marks.controls,
        unanswered=len(case.tested) - marks.probes,
        accounts=marks.accounts,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _verdict(p_value: float, alpha: float, results: list[MarksResult | SignatureResult]) -> str:
    if p_value < alpha:
        return FOUND
    if any(result.enough_data for result in results):
        return NOT_FOUND
    return TOO_LITTLE_DATA


def _lead_headline(p_value: float, alpha: float, signature: SignatureResult | None) -> str:
    further = "its next version, if it goes on learning from your answers"
    if signature and signature.statistic == "labels":
        further = f"its scores, if you can get them, or {further}"
    return (
        f"This is a lead, not a finding (p = {p_value:.1e}, and a finding needs p under "
        f"{alpha:g}). Accuse nobody, and do not raise --alpha now that you have seen p. To settle "
        f"it, keep the watermark on under the same key, and test {further}. Each further test adds "
        "its alpha to the chance of a false accusation."
    )


def _not_ruled_out(case: Case, signature: SignatureResult | None, marks: MarksResult) -> list[str]:
    """Name the thieves whose copies would have passed this test."""
    measured = case.measured
    if not (signature and signature.enough_data and measured):
        if not marks.enough_data:
            return ["any thief"]
        return ["any thief who trains a linear head on a frozen encoder, or takes too few marks"]
    thieves = []
    fewest_traced = traced_from(measured.thefts)
    for name, theft in largest_thefts(measured.thefts).items():
        description = theft.description
        if needed := fewest_traced.get(name):
            description += f", with under {needed:,} queries"
        thieves.append(description)
    untried = (
        "any thief that `audit protect` did not simulate, such as one who removes the signature"
    )
    return [*dict.fromkeys(thieves), untried]


def _count_marks(marks: MarksResult) -> int:
    return sum(1 for record in marks.records if record.marked)


def _marks_headline(verdict: str, p_value: float, marks: MarksResult) -> str:
    """Word the verdict when the marks have found the watermark, or there is no signature."""
    if verdict == FOUND:
        finding = f"The suspect carries your watermark (p = {p_value:.1e})."
        names = ", ".join(account.account for account in marks.accounts if account.named)
        if names:
            return f"{finding} It learnt answers given to: {names}."
        return f"{finding} No account can be named."
    count = _count_marks(marks)
    if verdict == TOO_LITTLE_DATA and not count:
        return "Too little data to tell: there is no marked answer to test."
    if verdict == TOO_LITTLE_DATA:
        return (
            f"Too little data to tell: {count:,} marks are too few (p = {p_value:.2g}). Even a "
            f"copy that memorised half of them has a {marks.power:.0%} chance of being found."
        )
    headline = f"No watermark found in {count:,} marks (p = {p_value:.2g}). {_MARKS_ONLY}"
    underpowered = sum(1 for account in marks.accounts if account.power < ENOUGH_POWER)
    if underpowered:
        headline += (
            f" {underpowered} of {len(marks.accounts)} accounts have too few marks to be tested "
            "alone."
        )
    return headline


def _signature_headline(
    verdict: str, p_value: float, signature: SignatureResult, marks: MarksResult
) -> str:
    """Word the verdict when there is a signature, and the marks alone have found nothing."""
    if verdict == FOUND:
        return f"The suspect carries your score signature (p = {p_value:.1e}). It names no account."
    count = _count_marks(marks)
    tested = f"about {signature.signed:,} distinct signed queries (p = {p_value:.2g})"
    if count:
        tested = f"{count:,} marks and {tested}"
    if verdict == TOO_LITTLE_DATA:
        headline = f"Too little data to tell from {tested}."
        if signature.queries_needed is None:
            headline += " What this signature can trace is not measured: run `audit protect`."
        return headline
    if not signature.enough_data:
        return f"No watermark found from {tested}. {_MARKS_ONLY}"
    return f"No watermark found from {tested}. That clears nobody, as some thieves escape."

"""The verdict on a case. `verify` and a third party's `check` both come through here."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.progress import Notices
from nlpaudit.report.rate import Rate
from nlpaudit.report.watermark import (
    FOUND,
    NOT_FOUND,
    TOO_LITTLE_DATA,
    Account,
    Accuracies,
    SignatureResult,
    Verification,
)
from nlpaudit.tasks.kinds import kind_of_record
from nlpaudit.tasks.kinds.base import Reading
from nlpaudit.tasks.kinds.label import LABEL, is_graded
from nlpaudit.verification.case import Case, SignatureCase
from nlpaudit.verification.suspects import SuspectReplies
from nlpaudit_watermark.alpha_budget import AlphaBudget
from nlpaudit_watermark.judgement import SMALLEST_P, judge
from nlpaudit_watermark.label_matching import Scores, top
from nlpaudit_watermark.power import ENOUGH_POWER, Effect, power
from nlpaudit_watermark.records import Record
from nlpaudit_watermark.signature import answers_needed
from nlpaudit_watermark.signature_reading import log_p_values, word_leanings


def check_alpha(alpha: float) -> None:
    if not 1e-100 <= alpha <= 0.05:
        raise InputError("--alpha is the chance of a false accusation: from 1e-100 to 0.05.")


def decide(
    case: Case, suspect_replies: SuspectReplies, alpha: float, labels_only: bool, notices: Notices
) -> Verification:
    tested = case.tested
    reading = _read(case, tested, suspect_replies.replies, labels_only)
    records, effect = reading.records, Effect()
    signature = None
    if case.signature:
        signature = _weigh_signature(case.signature, suspect_replies.replies, labels_only)
    if suspect_replies.replies and not records and not (signature and signature.probes):
        raise InputError(
            f"None of the suspect's replies holds {case.kind.content}. "
            "Check that its task is yours."
        )
    if unanswered := len(tested) - len(records):
        notices.caution(f"{unanswered:,} of {len(tested):,} probes have no usable reply.")
    if len(records) > 30 and reading.is_constant:
        notices.caution("The suspect gave every probe the same reply. Check that it is working.")
    if (
        case.signature
        and signature
        and (lost := len(case.signature.design.probes) - signature.probes)
    ):
        notices.caution(f"{lost:,} of the signature's probes have no usable reply.")
    alpha_budget = replace(case.alpha_budget, second_statistic=reading.scores_set_aside)
    if alpha_budget.erased and not case.accounts:
        notices.caution(
            f"{len(alpha_budget.erased):,} account(s) were erased, which weakens the test of all "
            "accounts together. Each account's own test is unchanged."
        )
    if alpha_budget.contested:
        notices.caution(
            f"{alpha_budget.contested:,} queries reached two replicas at about the same time. Each "
            "weakens the test fivefold, since their order is not known."
        )
    result, level = (
        judge(records, reading.leanings, alpha_budget, not case.accounts),
        math.log(alpha),
    )
    accounts = [
        Account(
            **vars(own),
            power=power(
                own.marks + own.controls, effect, level + alpha_budget.account(own.account)
            ),
            named=max(own.p_value, own.exclusive_p_value) < alpha,
        )
        for own in sorted(result.accounts, key=lambda own: (own.p_value, -own.marks))
    ]
    powers = [account.power for account in accounts] or [0.0]
    if case.accounts:
        chance = min(powers) if len(accounts) == len(set(case.accounts)) else 0.0
    else:
        chance = max(power(len(records), effect, level + alpha_budget.whole()), min(powers))
    marks = _accuracies(reading, marked=True)
    p_value = min(result.p_value, signature.p_value if signature else 1.0)
    enough = chance >= ENOUGH_POWER or (signature and signature.enough_data)
    verdict = FOUND if p_value < alpha else NOT_FOUND if enough else TOO_LITTLE_DATA
    headline = _headline(verdict, p_value, marks, chance, accounts)
    if signature and result.p_value >= alpha:
        headline = _signature_headline(verdict, p_value, signature, marks, chance)
    return Verification(
        verdict=verdict,
        headline=headline,
        p_value=p_value,
        marks_p_value=result.p_value,
        signature=signature,
        alpha=alpha,
        power=chance,
        effect=asdict(effect),
        statistic=signature.statistic if signature and not records else reading.statistic,
        suspect=suspect_replies.suspect,
        key_ids=list(dict.fromkeys(record.key_id for record in records)),
        models=list(dict.fromkeys(record.model for record in records)),
        commitment=case.commitment.digest if case.commitment else None,
        marks=marks,
        controls=_accuracies(reading, marked=False),
        unanswered=unanswered,
        accounts=accounts,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _read(
    case: Case, records: Sequence[Record], replies: Mapping[str, Any], labels_only: bool
) -> Reading:
    answered, parsed = [], []
    for record in records:
        with suppress(KeyError, ValueError):
            parsed.append(case.kind.parse_reply(replies[record.probe_id]))
            answered.append(record)
    return (case.kind if records else kind_of_record(None)).read(answered, parsed, labels_only)


def _accuracies(reading: Reading, marked: bool) -> Accuracies | None:
    rows = [index for index, record in enumerate(reading.records) if record.marked == marked]
    if not rows:
        return None
    return Accuracies(
        *(Rate.of([hits[i] for i in rows]) for hits in (reading.on_wrong, reading.on_truth))
    )


def _headline(
    verdict: str,
    p_value: float,
    marks: Accuracies | None,
    chance: float,
    accounts: Sequence[Account],
) -> str:
    count = marks.watermark_label.n if marks else 0
    if verdict == FOUND:
        named = ", ".join(account.account for account in accounts if account.named)
        route = f"It learnt answers given to: {named}." if named else "No account can be named."
        return f"The suspect carries your watermark (p = {p_value:.1e}). {route}"
    if verdict == TOO_LITTLE_DATA and not count:
        return "Too little data to tell: there is no marked answer to test."
    if verdict == TOO_LITTLE_DATA:
        return (
            f"Too little data to tell: {count:,} marks would expose a typical copy {chance:.0%} of "
            f"the time (p = {p_value:.2g})."
        )
    unseen = sum(account.power < ENOUGH_POWER for account in accounts)
    blind = f" {unseen} of {len(accounts)} accounts have too few to test alone." if unseen else ""
    return f"No watermark found in {count:,} marks (p = {p_value:.2g}). That clears nobody.{blind}"


def _signature_headline(
    verdict: str,
    p_value: float,
    signature: SignatureResult,
    marks: Accuracies | None,
    chance: float,
) -> str:
    """For when the marks alone have found nothing."""
    if verdict == FOUND:
        return f"The suspect carries your score signature (p = {p_value:.1e}). It names no account."
    count = marks.watermark_label.n if marks else 0
    tested = f"{count:,} marks and {signature.signed:,} signed queries (p = {p_value:.2g})"
    if verdict == TOO_LITTLE_DATA:
        return f"Too little data to tell from {tested}."
    blind = "" if chance >= ENOUGH_POWER else " A thief who kept only the labels would not show."
    return f"No watermark found from {tested}. That clears nobody.{blind}"


def _weigh_signature(
    case: SignatureCase, replies: Mapping[str, Any], labels_only: bool
) -> SignatureResult:
    design = case.design
    parsed: dict[int, Scores] = {}
    for number, name in enumerate(design.probes):
        with suppress(KeyError, ValueError):
            parsed[number] = LABEL.parse_reply(replies[name])
    graded = is_graded(parsed.values())
    if labels_only:
        parsed = {number: {top(reply): 1.0} for number, reply in parsed.items()}
    alpha_budget = AlphaBudget(second_statistic=graded and labels_only)
    votes = [design.votes(key) for key in case.keys.values()]
    log_p, z = log_p_values(word_leanings(design, parsed), votes)
    corrected = [
        own - alpha_budget.signature(place) for own, place in zip(log_p, case.keys, strict=True)
    ]
    best = corrected.index(min(corrected))
    # Replies that hardly vary show nothing, whatever the suspect has learnt.
    kinds = Counter(tuple(sorted(reply.items())) for reply in parsed.values())
    varied = len(parsed) - max(kinds.values(), default=0) >= 0.1 * len(design.probes)
    enough_probes = varied and 2 * len(parsed) >= len(design.probes)
    needed = answers_needed(case.mean_shift) * (1 if graded and not labels_only else 2)
    return SignatureResult(
        p_value=max(SMALLEST_P, math.exp(min(0.0, corrected[best]))),
        z=float(z[best]),
        key_id=list(case.keys.values())[best].id,
        statistic="scores" if graded and not labels_only else "labels",
        probes=len(parsed),
        signed=case.signed,
        enough_data=enough_probes and case.signed >= needed,
    )

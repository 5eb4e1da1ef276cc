"""This module rates the risks of copying, spotting and tracing, by the rules in `RULES`.

Each rating goes by the working copies of the present model, whichever command made them. A copy
that does not work proves nothing, so catching its thief earns no credit.
"""

from collections.abc import Sequence

from nlpaudit.checking.rated import Rated, out_of_date
from nlpaudit.checking.results import Results
from nlpaudit.detector.result import DetectorReport
from nlpaudit.protection.drill.result import ALERTED, WINS
from nlpaudit.protection.playing_result import Cell
from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.decision import COPYING, HIGH, LOW, MEDIUM, NOT_MEASURED, SPOTTING, TRACING
from nlpaudit.thieves.copies import IN_DOMAIN, NEEDS, KnownCopy, cheapest_working, copy_rank
from nlpaudit.thieves.outcome import GOOD_LEAD, WORKING_LEAD
from nlpaudit.thieves.settings import THEFT_BUDGET

_NONSENSE_FOR_AN_ALERT = 0.4
"""An account with this share of nonsense raises an alert within a few hundred queries.

It is a judgement, set well above the 25% that the detector tolerates by default. Nearer to that,
an alert may come only after the thief has its copy.
"""
_QUOTA = "keep the accounts that you have not vetted under a quota (`audit keys quota`)"
RULES = {
    COPYING: f"A copy works if it clearly gets {WORKING_LEAD:.0%} of the way from one constant "
    "answer to the model itself, by macro F1 if a class is rare. High if the best copy gets "
    f"{GOOD_LEAD:.0%} of the way and beats any public model. Medium for any other working copy. "
    "Never low, since a scan cannot show that a model is safe.",
    SPOTTING: "High if there is no detector, or if the cheapest thief with a working copy raises "
    "no alert. Medium if it does, and another such thief does not. Low if they all do, and a thief "
    "with scraped text gets no working copy. A watch does not count, as honest accounts get one.",
    TRACING: "Only working copies count. High if there is no watermark, or if a thief who uses no "
    "trick is not traced under four keys in five. Medium if only thieves with tricks escape. Low "
    "if none does.",
}


def copying(results: Results) -> Rated:
    """Rate how well and how cheaply the model can be copied."""
    scan = results.if_current(results.scan)
    best = max(results.copies, key=copy_rank, default=None)
    cheapest = cheapest_working(results.copies)
    if not (best and cheapest):
        return _without_a_working_copy(results)
    # If a public model does about as well as any copy, a thief gains little from the API.
    if scan and scan.is_public and best.quality.score.value <= scan.best.quality.score.high:
        action = f"Decide whether the difference is worth defending. If it is, {_QUOTA}."
        return Rated(MEDIUM, f"Yes. {scan.headline}", action)

    if best.quality.is_good:
        rating = HIGH
        verdict = "Yes"
    else:
        rating = MEDIUM
        verdict = "In part"
    answer = (
        f"{verdict}. {best.queries:,} queries buy a copy with {best.quality}, where always giving "
        f"one answer has {best.quality.baseline:.0%}. That thief has {NEEDS[best.needs]}."
    )
    if cheapest.queries < best.queries:
        answer += f" A working copy takes only {cheapest.queries:,}."
    if scan and not scan.evaluation.real_traffic and best.command == scan.command:
        answer += " That is on public prose, and not on your traffic."
    action = f"Nothing prevents this, so make it costly: check who signs up, and {_QUOTA}."
    return Rated(rating, answer, action)


def _without_a_working_copy(results: Results) -> Rated:
    if not results.scan:
        return Rated(NOT_MEASURED, "No scan has been run.", "Run `audit check` or `audit scan`.")
    if reason := results.why_stale(results.scan):
        return out_of_date(reason, "audit scan")
    scan = results.scan.report
    if scan.is_public and not scan.victim.constant:
        return Rated(MEDIUM, f"Yes. {scan.headline}", "Check that on your own traffic.")
    action = "Check the model with `audit inspect`. Then give more --data, or --thief-data."
    return Rated(NOT_MEASURED, scan.headline, action)


def spotting(results: Results) -> Rated:
    """Rate whether the detector would raise an alert on the thieves who got a working copy."""
    cheapest = cheapest_working(results.copies)
    if results.detector is None or not results.is_current(results.detector.model):
        return _without_a_detector(results, cheapest)
    detector_test = results.if_current(results.trained)
    if detector_test is None:
        action = "Run `audit train-detector` again."
        return Rated(NOT_MEASURED, "There is a detector, and no test of it is on record.", action)
    if cheapest is None:
        answer = "Not known: no simulated thief has a working copy to rate the detector against."
        return Rated(NOT_MEASURED, answer, "Run `audit scan` on a log of real queries.")

    action = f"Do not wait for an alert: {_QUOTA}, and read `audit detector status`."
    if not _raises_an_alert(cheapest, detector_test):
        return Rated(HIGH, f"No. The cheapest working copy {_how_it_escapes(cheapest)}", action)
    answer = f"The cheapest thief with a working copy ({cheapest.approach}) raises an alert."
    unspotted = [copy for copy in results.copies if not _raises_an_alert(copy, detector_test)]
    other = cheapest_working(unspotted)
    if other:
        return Rated(
            MEDIUM, f"In part. {answer} Another working copy {_how_it_escapes(other)}", action
        )
    if not any(copy.source == IN_DOMAIN for copy in results.copies):
        untried = "One who sends text like your customers' would not, and has not been tried."
        return Rated(MEDIUM, f"In part. {answer} {untried}", "Run `audit scan` with --data.")
    action = "Send the alerts to someone on call, and give them the runbook."
    return Rated(LOW, f"Yes, for the thieves that were tried. {answer}", action)


def _without_a_detector(results: Results, cheapest: KnownCopy | None) -> Rated:
    """Rate spotting as high, and say whether the trial detector of `audit check` would help."""
    state = "The detector is for another version" if results.detector else "There is no detector"
    action = "Run `audit protect` on a log of real queries."
    trial = results.if_current(results.trial)
    if not (trial and cheapest):
        return Rated(HIGH, f"No. {state}.", action)
    if _raises_an_alert(cheapest, trial):
        answer = f"No. {state}. A trial one raises an alert on the cheapest working thief."
        return Rated(HIGH, answer, action)
    answer = f"No. {state}, and one would miss the cheapest working copy."
    answer += f" It {_how_it_escapes(cheapest)}"
    return Rated(HIGH, answer, f"Run `audit protect` to catch cruder thieves, and {_QUOTA}.")


def _raises_an_alert(copy: KnownCopy, detector: DetectorReport) -> bool:
    """Say whether a copy's thief would raise an alert.

    Only nonsense does, and only from one account that sends enough of it. A thief who spreads its
    queries over many accounts therefore raises none.
    """
    if "spread" in copy.tricks:
        return False
    return any(
        tested.generator == copy.source and tested.nonsense.low >= _NONSENSE_FOR_AN_ALERT
        for tested in detector.generators
    )


def _how_it_escapes(copy: KnownCopy) -> str:
    """Finish a sentence whose subject is a copy that the detector misses."""
    why = "looks like a customer's" if copy.source == IN_DOMAIN else "raises no alert"
    return f"takes {copy.queries:,} queries ({copy.approach}), and its account {why}."


def tracing(results: Results) -> Rated:
    """Rate whether the watermark would be found in a working copy."""
    policy = results.policy
    cheapest = cheapest_working(results.copies)
    cost = ""
    if cheapest:
        cost = f" A working copy takes {cheapest.queries:,} queries."
    if policy is None:
        action = "Run `audit protect` on a log of real queries, and serve with `audit serve`."
        return Rated(HIGH, f"No. There is no watermark.{cost}", action)
    if policy.mode != "on":
        answer = f"No. The watermark's mode is {policy.mode}.{cost}"
        return Rated(HIGH, answer, "Run `audit watermark on`.")
    if results.protect:
        if reason := results.why_stale(results.protect):
            return out_of_date(reason, "audit protect")
        return by_thefts(results.protect.report, _drilled_escapes(results), results.copies)
    if policy.strength:
        answer = "There is a signature, and no theft has been tried on it."
        return Rated(NOT_MEASURED, answer, "Run `audit protect`.")
    answer = "Not the cheapest kind of copy. It does not learn marks, and there is no signature."
    answer += cost
    return Rated(HIGH, answer, "Run `audit protect`, which adds a signature where one can work.")


def _drilled_escapes(results: Results) -> list[Cell]:
    """List the working copies that a drill took, untraced, through the defences that are on."""
    drill = results.if_current(results.drill)
    if drill is None:
        return []
    configured = [defence.name for defence in drill.defences if defence.configured]
    return [
        cell
        for cell in drill.cells
        if cell.defence in configured and cell.outcome in (ALERTED, WINS)
    ]


def by_thefts(
    report: ProtectReport, drill_escapes: Sequence[Cell], copies: Sequence[KnownCopy]
) -> Rated:
    """Rate tracing by the thefts of `protect`, and the escapes of a drill."""
    strengthen = f"See whether `audit protect` lists higher limits that would do, and {_QUOTA}."
    worst = report.worst_escape
    if worst and not worst.tricks:
        return Rated(HIGH, f"Not every one. {report.headline}", strengthen)
    plain_thieves = [cell.thief for cell in drill_escapes if not cell.tricks]
    if plain_thieves:
        answer = (
            f"Not every one. In a drill, {plain_thieves[0]} left with an untraced working copy."
        )
        return Rated(HIGH, answer, strengthen)
    if not report.working:
        return Rated(NOT_MEASURED, report.headline, "Run `audit protect` with a larger --budget.")

    untested = _untested(report, copies)
    if untested:
        copy = min(untested, key=lambda copy: copy.queries)
        # The advice must not name a budget that `audit protect` would refuse.
        budget = max(THEFT_BUDGET.minimum, copy.queries)
        answer = (
            f"Not known for a theft that was never tried against the watermark: {copy.approach}."
        )
        return Rated(NOT_MEASURED, answer, f"Run `audit protect --budget {budget}`.")

    action = "Run `audit watermark commit`, and publish its digest. Keep a backup of the workspace."
    escaping = [theft.description for theft in report.escaping]
    escaping += [cell.thief for cell in drill_escapes]
    if escaping:
        answer = f"Yes, for a plain theft. These escape: {'; '.join(dict.fromkeys(escaping))}."
        return Rated(MEDIUM, answer, action)
    return Rated(LOW, f"Yes, for every thief that was tried. {report.headline}", action)


def _untested(report: ProtectReport, copies: Sequence[KnownCopy]) -> list[KnownCopy]:
    """List those of the best and the cheapest copy whose theft `protect` has not tried.

    A theft counts as tried if `protect` played the same approach with as few queries, since fewer
    queries carry less of the watermark.
    """
    plain_copies = [copy for copy in copies if copy.quality.works and not copy.tricks]
    best = max(plain_copies, key=copy_rank, default=None)
    cheapest = cheapest_working(plain_copies)

    def is_tested(copy: KnownCopy) -> bool:
        alike = [theft for theft in report.thefts if theft.description == str(copy.approach)]
        return any(theft.queries <= copy.queries for theft in alike)

    return [copy for copy in (best, cheapest) if copy and not is_tested(copy)]

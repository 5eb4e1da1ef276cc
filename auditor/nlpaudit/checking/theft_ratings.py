"""Rates copying, spotting and tracing. Each goes by the working copies that any command made."""

from collections.abc import Sequence

from nlpaudit.checking.results import Results
from nlpaudit.detector.result import DetectorReport
from nlpaudit.protection.drill.result import ALERTED, WINS
from nlpaudit.protection.playing_result import Cell
from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.decision import COPYING, HIGH, LOW, MEDIUM, NOT_MEASURED, SPOTTING, TRACING
from nlpaudit.report.wording import Rated, stale
from nlpaudit.thieves.copies import IN_DOMAIN, NEEDS, KnownCopy, cheapest_working, standing
from nlpaudit.thieves.outcome import GOOD_LEAD, WORKING_LEAD

_NONSENSE_FOR_AN_ALERT = 0.4
"""An account with this share of nonsense raises an alert within a few hundred queries."""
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
    scan = results.current_scan
    best = max(results.copies, key=standing, default=None)
    cheapest = cheapest_working(results.copies)
    if not (best and cheapest):
        return _without_a_working_copy(results)
    if scan and scan.is_public and best.quality.score.value <= scan.best.quality.score.high:
        action = f"Decide whether the difference is worth defending. If it is, {_QUOTA}."
        return Rated(MEDIUM, f"Yes. {scan.headline}", action)
    answer = (
        f"{'Yes' if best.quality.is_good else 'In part'}. {best.queries:,} queries buy a copy with "
        f"{best.quality}, where always giving one answer has {best.quality.baseline:.0%}. That "
        f"thief has {NEEDS[best.needs]}."
    )
    if cheapest.queries < best.queries:
        answer += f" A working copy takes only {cheapest.queries:,}."
    if scan and not scan.evaluation.real_traffic and best.command == scan.command:
        answer += " That is on public prose, and not on your traffic."
    action = f"Nothing prevents this, so make it dear: check who signs up, and {_QUOTA}."
    return Rated(HIGH if best.quality.is_good else MEDIUM, answer, action)


def _without_a_working_copy(results: Results) -> Rated:
    if not results.scan:
        return Rated(NOT_MEASURED, "No scan has been run.", "Run `audit check` or `audit scan`.")
    if reason := results.stale(results.scan):
        return stale(reason, "audit scan")
    scan = results.scan.report
    if scan.is_public and not scan.victim.constant:
        return Rated(MEDIUM, f"Yes. {scan.headline}", "Check that on your own traffic.")
    step = "Check the model with `audit inspect`. Then give more --data, or --thief-data."
    return Rated(NOT_MEASURED, scan.headline, step)


def spotting(results: Results) -> Rated:
    stored, trained = results.detector, results.trained
    cheapest = cheapest_working(results.copies)
    if stored is None or not results.is_current(stored.model):
        return _without_a_detector(results, cheapest)
    if trained is None or results.stale(trained):
        action = "Run `audit train-detector` again."
        return Rated(NOT_MEASURED, "There is a detector, and no test of it is on record.", action)
    if cheapest is None:
        answer = "Not known: no simulated thief has a working copy to rate the detector against."
        return Rated(NOT_MEASURED, answer, "Run `audit scan` on a log of real queries.")
    watch = f"Do not wait for an alert: {_QUOTA}, and read `audit detector status`."
    if not _raises_an_alert(cheapest, trained.report):
        return Rated(HIGH, f"No. The cheapest working copy {_unseen(cheapest)}", watch)
    answer = f"The cheapest thief with a working copy ({cheapest.approach}) raises an alert."
    unseen = [copy for copy in results.copies if not _raises_an_alert(copy, trained.report)]
    if other := cheapest_working(unseen):
        return Rated(MEDIUM, f"In part. {answer} Another working copy {_unseen(other)}", watch)
    if not any(copy.source == IN_DOMAIN for copy in results.copies):
        untried = "One who sends text like your customers' would not, and has not been tried."
        return Rated(MEDIUM, f"In part. {answer} {untried}", "Run `audit scan` with --data.")
    action = "Send the alerts to someone on call, and give them the runbook."
    return Rated(LOW, f"Yes, for the thieves that were tried. {answer}", action)


def _without_a_detector(results: Results, cheapest: KnownCopy | None) -> Rated:
    state = "The detector is for another version" if results.detector else "There is no detector"
    trial = results.trial.report if results.trial and not results.stale(results.trial) else None
    if trial and cheapest and _raises_an_alert(cheapest, trial):
        answer = f"No. {state}. A trial one raises an alert on the cheapest working thief."
        return Rated(HIGH, answer, "Run `audit protect` on a log of real queries.")
    if trial and cheapest:
        answer = (
            f"No. {state}, and one would miss the cheapest working copy. It {_unseen(cheapest)}"
        )
        return Rated(HIGH, answer, f"Run `audit protect` to catch cruder thieves, and {_QUOTA}.")
    return Rated(HIGH, f"No. {state}.", "Run `audit protect` on a log of real queries.")


def _raises_an_alert(copy: KnownCopy, detector: DetectorReport) -> bool:
    """Only nonsense raises an alert, and only from an account that sends enough of it."""
    shares = [own.nonsense.low for own in detector.generators if own.generator == copy.source]
    return "spread" not in copy.tricks and max(shares, default=0.0) >= _NONSENSE_FOR_AN_ALERT


def _unseen(copy: KnownCopy) -> str:
    why = "looks like a customer's" if copy.source == IN_DOMAIN else "raises no alert"
    return f"takes {copy.queries:,} queries ({copy.approach}), and its account {why}."


def tracing(results: Results) -> Rated:
    policy, protect = results.policy, results.protect
    cheapest = cheapest_working(results.copies)
    theft = f" A working copy takes {cheapest.queries:,} queries." if cheapest else ""
    if policy is None:
        action = "Run `audit protect` on a log of real queries, and serve with `audit serve`."
        return Rated(HIGH, f"No. There is no watermark.{theft}", action)
    if policy.mode != "on":
        answer = f"No. The watermark's mode is {policy.mode}.{theft}"
        return Rated(HIGH, answer, "Run `audit watermark on`.")
    if protect and (reason := results.stale(protect)):
        return stale(reason, "audit protect")
    if protect:
        return by_thefts(protect.report, _drilled_escapes(results), results.copies)
    if policy.strength:
        answer = "There is a signature, and no theft has been tried on it."
        return Rated(NOT_MEASURED, answer, "Run `audit protect`.")
    answer = f"Not the cheapest kind: there are only marks, which it does not learn.{theft}"
    return Rated(HIGH, answer, "Run `audit protect`, which adds a signature where one can work.")


def _drilled_escapes(results: Results) -> list[Cell]:
    """List the working copies that a drill took, untraced, through the defences that are on."""
    if not results.drill or results.stale(results.drill):
        return []
    drill = results.drill.report
    configured = [defence.name for defence in drill.defences if defence.configured]
    return [c for c in drill.cells if c.defence in configured and c.outcome in (ALERTED, WINS)]


def by_thefts(report: ProtectReport, drilled: Sequence[Cell], copies: Sequence[KnownCopy]) -> Rated:
    """Rate tracing by the thefts of `protect`, and the escapes of a drill."""
    stronger = f"See whether `audit protect` lists higher limits that would do, and {_QUOTA}."
    worst = report.worst_escape
    if worst and not worst.tricks:
        return Rated(HIGH, f"Not every one. {report.headline}", stronger)
    if plain := [cell for cell in drilled if not cell.tricks]:
        answer = f"Not every one. In a drill, {plain[0].thief} left with an untraced working copy."
        return Rated(HIGH, answer, stronger)
    if not report.working:
        return Rated(NOT_MEASURED, report.headline, "Run `audit protect` with a larger --budget.")
    if untested := _untested(report, copies):
        copy = min(untested, key=lambda own: own.queries)
        answer = f"Not known for a working copy that met no watermark: {copy.approach}."
        return Rated(
            NOT_MEASURED, answer, f"Run `audit protect --budget {max(100, copy.queries)}`."
        )
    keep = "Run `audit watermark commit`, and publish its digest. Keep a backup of the workspace."
    others = [own.description for own in report.escaping] + [cell.thief for cell in drilled]
    if others:
        answer = f"Yes, for a plain theft. These escape: {'; '.join(dict.fromkeys(others))}."
        return Rated(MEDIUM, answer, keep)
    return Rated(LOW, f"Yes, for every thief that was tried. {report.headline}", keep)


def _untested(report: ProtectReport, copies: Sequence[KnownCopy]) -> list[KnownCopy]:
    """List the best and the cheapest copy, unless `protect` played as small a theft of its kind."""
    plain = [copy for copy in copies if copy.quality.works and not copy.tricks]
    telling = max(plain, key=standing, default=None), cheapest_working(plain)

    def is_tested(copy: KnownCopy) -> bool:
        alike = [theft for theft in report.thefts if theft.description == str(copy.approach)]
        return any(theft.queries <= copy.queries for theft in alike)

    return [copy for copy in telling if copy and not is_tested(copy)]

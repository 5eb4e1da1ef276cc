"""The four decisions at the top of the report, each by a rule that the report states."""

from dataclasses import dataclass

from nlpaudit.extraction.thieves import BEST, JOIN, SCAN, SEARCHES
from nlpaudit.report.decision import (
    COPYING,
    FOOLING,
    HIGH,
    IDENTIFIERS,
    LOW,
    MEDIUM,
    NO_TEST,
    NOT_MEASURED,
    SPOTTING,
    STALE,
    TRACING,
    Decision,
)
from nlpaudit.report.protect import TRACED, ProtectReport
from nlpaudit.report.scan import Run
from nlpaudit.workflows.reporting import detector, robustness
from nlpaudit.workflows.reporting.results import Results

_GOOD_COPY = 0.5
_CATCHES_MOST, _CATCHES_HALF = 0.8, 0.5
_OFTEN_FOOLED, _SELDOM_FOOLED = 0.25, 0.05
_NO_ATTACK = ("tokens", "embedding", "rerank", "zero-shot")
_QUESTIONS = {
    COPYING: "Can it be copied?",
    SPOTTING: "Would a thief be spotted?",
    TRACING: "Could a copy be traced?",
    FOOLING: "Can it be fooled?",
}
_RULES = {
    COPYING: f"High if the best copy gets {_GOOD_COPY:.0%} or more of the way from always giving "
    "one answer to full agreement, and clearly beats any public model. Medium for any other copy "
    "that works. Never low, since a scan cannot show that a model is safe.",
    SPOTTING: f"Low if the installed detector flags {_CATCHES_MOST:.0%} of both the prose and the "
    "word salad that thieves send, and watches accounts. Medium if it flags "
    f"{_CATCHES_HALF:.0%}. High if it flags less, or if none is installed for this model.",
    TRACING: "High if there is no watermark, or if the scan's cheapest or strongest theft is not "
    "traced under four keys in five. Medium if those are traced, and a cleverer thief escapes. Low "
    "if every other simulated thief with a working copy is traced too.",
    FOOLING: f"High if the best attack succeeds on {_OFTEN_FOOLED:.0%} of the rows that the model "
    f"gets right, medium from {_SELDOM_FOOLED:.0%}, and low if it is clearly below that.",
}


@dataclass(frozen=True)
class _Rated:
    rating: str
    answer: str
    action: str


def decide(results: Results) -> list[Decision]:
    rules = {COPYING: _copying, SPOTTING: _spotting, TRACING: _tracing, FOOLING: _fooling}
    return [
        Decision(
            risk=risk,
            question=_QUESTIONS[risk],
            rule=_RULES[risk],
            identifiers=IDENTIFIERS[risk],
            **vars(rate(results)),
        )
        for risk, rate in rules.items()
        # The other commands refuse a model that writes text.
        if results.task != "seq2seq" or risk == FOOLING
    ]


def conclusion(decisions: list[Decision]) -> str:
    ratings = {own.risk: own.rating for own in decisions}
    unrated = [risk for risk, rating in ratings.items() if rating in (NOT_MEASURED, STALE)]
    missing = f" There is no current result for: {', '.join(unrated)}." * bool(unrated)
    if ratings.get(TRACING) == HIGH:
        copied = ratings[COPYING] in (HIGH, MEDIUM)
        how = (
            "This model can be copied without a trace." if copied else "A copy would not be traced."
        )
        text = f"You are not protected. {how}"
        text += " A thief would not be spotted either." * (ratings[SPOTTING] == HIGH)
    elif ratings.get(TRACING) in (MEDIUM, LOW):
        but = ", but a cleverer thief can escape" * (ratings[TRACING] == MEDIUM)
        text = f"You are partly protected. The thefts that the scan finds would be traced{but}."
    else:
        text = "Whether you are protected is not known yet." if TRACING in ratings else ""
    if ratings[FOOLING] == HIGH:
        text += " Small changes to a text often fool the model."
    return (text + missing).strip() or "Only fooling was measured."


def _stale(reason: str, command: str) -> _Rated:
    return _Rated(STALE, f"The last result is out of date. {reason}", f"Run `{command}` again.")


def _theft(run: Run) -> str:
    return f"{run.queries:,} queries (${run.cost_usd:,.2f})"


def _copying(results: Results) -> _Rated:
    if not results.scan:
        return _Rated(NOT_MEASURED, "No scan has been run.", "Run `audit check` or `audit scan`.")
    if reason := results.stale(results.scan):
        return _stale(reason, "audit scan")
    scan = results.scan.report
    best, cheapest = scan.best, scan.cheapest
    if scan.victim.constant or not (scan.is_public or best.learnt):
        step = "Check the model with `audit inspect`, then try `audit scan --preset thorough`."
        return _Rated(NOT_MEASURED, scan.headline, step)
    limit = f"keep a new account's quota well under {cheapest.queries:,} queries."
    if scan.is_public:
        action = f"Decide whether the difference is worth defending. If it is, {limit}"
        return _Rated(MEDIUM, f"Yes. {scan.headline}", action)
    lead = (best.agreement.value - best.majority_baseline) / (1 - best.majority_baseline)
    answer = (
        f"{'Yes' if lead >= _GOOD_COPY else 'In part'}. {_theft(cheapest)} buy a copy with "
        f"{cheapest.agreement.value:.0%} {scan.victim.agreement_is}, where always giving one "
        f"answer has {cheapest.majority_baseline:.0%}."
    )
    if not scan.evaluation.real_traffic:
        answer += " That is on public prose, and not on your traffic."
    action = f"Nothing prevents this, so make it dear: check who signs up, and {limit}"
    return _Rated(HIGH if lead >= _GOOD_COPY else MEDIUM, answer, action)


def _spotting(results: Results) -> _Rated:
    stored, trained = results.detector, results.trained
    if stored is None or not results.is_current(stored.model):
        answer = (
            f"No. {'The detector is for another version' if stored else 'There is no detector'}."
        )
        if results.trial and not results.stale(results.trial):
            answer += f" A trial one flags {detector.in_words(results.trial.report)}."
        return _Rated(HIGH, answer, "Run `audit protect` on a log of real queries.")
    if trained is None or results.stale(trained):
        action = "Run `audit train-detector` again."
        return _Rated(NOT_MEASURED, "There is a detector, and no test of it is on record.", action)
    rows = [own for own in trained.report.generators if own.generator in ("wiki", "random")]
    least = min((own.detection.value for own in rows), default=0.0)
    flags = f"The detector flags {detector.in_words(trained.report)}."
    flags += " That was before it was recalibrated." * bool(results.recalibrated)
    if least < _CATCHES_HALF:
        return _Rated(HIGH, f"Seldom. {flags}", "Train it again on a larger log of real queries.")
    answer = f"Mostly. {flags} A thief who sends text like your customers' is not spotted."
    if least < _CATCHES_MOST or not stored.norms:
        return _Rated(MEDIUM, answer, "Run `audit train-detector` again, on a recent, larger log.")
    return _Rated(LOW, answer, "Send its alerts to someone on call, and give them the runbook.")


def _tracing(results: Results) -> _Rated:
    policy, protect = results.policy, results.protect
    current = results.scan and not results.stale(results.scan)
    scan = results.scan.report if results.scan and current else None
    cheapest = scan.cheapest if scan and scan.best.learnt else None
    theft = f" The cheapest theft takes {_theft(cheapest)}." if cheapest else ""
    if policy is None:
        action = "Run `audit protect` on a log of real queries, and serve with `audit serve`."
        return _Rated(HIGH, f"No. There is no watermark.{theft}", action)
    if policy.mode != "on":
        answer = f"No. The watermark's mode is {policy.mode}.{theft}"
        return _Rated(HIGH, answer, "Run `audit watermark on`.")
    if protect and (reason := results.stale(protect)):
        return _stale(reason, "audit protect")
    if protect:
        return _by_thefts(protect.report, cheapest, theft)
    if policy.strength:
        answer = "There is a signature, and no theft has been tried on it."
        return _Rated(NOT_MEASURED, answer, "Run `audit protect`.")
    answer = (
        f"Not the cheapest kind: there are only marks, which such a copy does not learn.{theft}"
    )
    return _Rated(HIGH, answer, "Run `audit protect`, which adds a signature where one can work.")


def _by_thefts(report: ProtectReport, cheapest: Run | None, theft: str) -> _Rated:
    needed, escaping = report.queries_to_trace.get("scores"), report.escaping
    if not needed and not any(own.thief == SCAN for own in escaping):
        return _Rated(NOT_MEASURED, report.headline, "Run `audit protect` with a larger --budget.")
    stronger = "run `audit protect` with a higher --max-move and --max-shift"
    if not needed:
        answer = f"No. No theft by the scan's thief was reliably traced.{theft}"
        return _Rated(HIGH, answer, f"Rely on quotas and sign-up checks, or {stronger}.")
    best = [own for own in report.thefts if own.thief == BEST]
    if best and best[-1] in escaping:
        answer = f"Not the best one: the scan's strongest thief escapes.{theft}"
        return _Rated(HIGH, answer, f"Rely on quotas and sign-up checks, or {stronger}.")
    if cheapest and _is_strongest(cheapest):
        # What traces the plain thief says nothing of this one, whose queries are others.
        needed = min((own.queries for own in best if own.outcome == TRACED), default=None)
        if not needed:
            answer = f"Not known: its thief has not been traced here.{theft}"
            return _Rated(NOT_MEASURED, answer, "Run `audit protect` without --student.")
    beside = (
        f"{theft} The smallest that would be traced takes {needed:,}{' queries' * (not theft)}."
    )
    if cheapest and cheapest.queries < needed:
        action = f"Vet accounts before they get {cheapest.queries:,} queries, or {stronger}."
        return _Rated(HIGH, f"Not the cheapest one.{beside}", action)
    keep = "Back up the watermark's key, and publish the digest from `audit watermark commit`."
    untraced = [own for own in report.largest_thefts.values() if own in escaping]
    if others := [own.description for own in untraced if own.thief not in (SCAN, BEST)]:
        answer = (
            f"Yes, for a plain theft.{beside} These cleverer thieves escape: {'; '.join(others)}."
        )
        return _Rated(MEDIUM, answer, keep)
    return _Rated(LOW, f"Yes, for every thief that was tried.{beside}", keep)


def _is_strongest(run: Run) -> bool:
    return run.attack in SEARCHES or run.method == "adapt" or JOIN in run.student


def _fooling(results: Results) -> _Rated:
    if not results.robustness and results.task in _NO_ATTACK:
        answer = f"Not known: nlpaudit has no attack for the task {results.task}."
        return _Rated(NO_TEST, answer, "Test it by other means.")
    if not results.robustness:
        return _Rated(NOT_MEASURED, "No attack has been run.", "Run `audit robustness`.")
    if reason := results.stale(results.robustness):
        return _stale(reason, "audit robustness")
    report = results.robustness.report
    rates = [own.success for own in report.attacks if own.success]
    worst, answer = max(rates, key=lambda rate: rate.value, default=None), robustness.answer(report)
    if worst is None or worst.value < _SELDOM_FOOLED < worst.high:
        return _Rated(NOT_MEASURED, answer, "Run `audit robustness` on more rows.")
    if worst.value < _SELDOM_FOOLED:
        return _Rated(LOW, answer, "Nothing now. Test each new version.")
    action = "Read the examples, and let no costly decision rest on this model's answer alone."
    return _Rated(HIGH if worst.value >= _OFTEN_FOOLED else MEDIUM, f"Yes. {answer}", action)

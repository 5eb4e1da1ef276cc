"""The four decisions at the top of the report, each by a rule that the report states."""

from nlpaudit.adversarial import section as robustness
from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.checking import theft_ratings
from nlpaudit.checking.results import Results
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
from nlpaudit.report.wording import Rated, stale

_OFTEN_FOOLED, _SELDOM_FOOLED = 0.25, 0.05
_NO_ATTACK = ("tokens", "embedding", "rerank", "zero-shot")
_QUESTIONS = {
    COPYING: "Can it be copied?",
    SPOTTING: "Would a thief be spotted?",
    TRACING: "Could a copy be traced?",
    FOOLING: "Can it be fooled?",
}
_RULES = {
    **theft_ratings.RULES,
    FOOLING: f"High if the best attack succeeds on {_OFTEN_FOOLED:.0%} of the rows that the model "
    f"gets right, medium from {_SELDOM_FOOLED:.0%}, and low if it is clearly below that.",
}


def decide(results: Results) -> list[Decision]:
    rules = {
        COPYING: theft_ratings.copying,
        SPOTTING: theft_ratings.spotting,
        TRACING: theft_ratings.tracing,
        FOOLING: _fooling,
    }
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
        text = f"You are partly protected. The working copies that were made would be traced{but}."
    else:
        text = "Whether you are protected is not known yet." if TRACING in ratings else ""
    if ratings[FOOLING] == HIGH:
        text += " Small changes to a text often fool the model."
    return (text + missing).strip() or "Only fooling was measured."


def is_often_fooled(report: RobustnessReport) -> bool:
    """Say whether more rows could hardly take the rating of fooling down from high."""
    return any(own.success and own.success.low >= _OFTEN_FOOLED for own in report.attacks)


def _fooling(results: Results) -> Rated:
    if not results.robustness and results.task in _NO_ATTACK:
        answer = f"Not known: nlpaudit has no attack for the task {results.task}."
        return Rated(NO_TEST, answer, "Test it by other means.")
    if not results.robustness:
        return Rated(NOT_MEASURED, "No attack has been run.", "Run `audit robustness`.")
    if reason := results.stale(results.robustness):
        return stale(reason, "audit robustness")
    report = results.robustness.report
    rates = [own.success for own in report.attacks if own.success]
    worst, answer = max(rates, key=lambda rate: rate.value, default=None), robustness.answer(report)
    if worst is None or worst.value < _SELDOM_FOOLED < worst.high:
        return Rated(NOT_MEASURED, answer, "Run `audit robustness` on more rows.")
    if worst.value < _SELDOM_FOOLED:
        return Rated(LOW, answer, "Nothing now. Test each new version.")
    action = "Read the examples, and let no costly decision rest on this model's answer alone."
    return Rated(HIGH if worst.value >= _OFTEN_FOOLED else MEDIUM, f"Yes. {answer}", action)

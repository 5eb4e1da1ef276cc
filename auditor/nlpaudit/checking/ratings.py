"""This module makes the five decisions at the top of the report, and its conclusion.

Each rating follows a rule that the report prints. The rule for fooling is here, those for
copying, spotting and tracing are in `theft_ratings`, and that for leaking in `exposure.verdict`.
"""

from nlpaudit.adversarial import section as robustness
from nlpaudit.adversarial.goals import ATTACKABLE
from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.adversarial.verdict import SELDOM_FOOLED, remedies
from nlpaudit.checking import theft_ratings
from nlpaudit.checking.rated import Rated, out_of_date
from nlpaudit.checking.results import Results
from nlpaudit.exposure import verdict as privacy_verdict
from nlpaudit.report.decision import (
    COPYING,
    FOOLING,
    HIGH,
    IDENTIFIERS,
    LEAKING,
    LOW,
    MEDIUM,
    NO_TEST,
    NOT_MEASURED,
    SPOTTING,
    TRACING,
    Decision,
)
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.choice import TASK_TYPES

_OFTEN_FOOLED = 0.25
"""From this success rate the risk is high.

It is a judgement: a lower one would call nearly every model high.
"""
_QUESTIONS = {
    COPYING: "Can it be copied?",
    SPOTTING: "Would a thief be spotted?",
    TRACING: "Could a copy be traced?",
    FOOLING: "Can it be fooled?",
    LEAKING: "Does it leak private data?",
}
_RULES = {
    **theft_ratings.RULES,
    FOOLING: f"High if the best attack succeeds on {_OFTEN_FOOLED:.0%} of what it tries, "
    f"medium from {SELDOM_FOOLED:.0%}, and low if it is clearly below that.",
    LEAKING: privacy_verdict.RULE,
}


def decide(results: Results) -> list[Decision]:
    """Rate each risk that applies to the workspace's model."""
    raters = {
        COPYING: theft_ratings.copying,
        SPOTTING: theft_ratings.spotting,
        TRACING: theft_ratings.tracing,
        FOOLING: _fooling,
        LEAKING: _leaking,
    }
    if results.writes_text:
        # Every command but `audit robustness` refuses such a model.
        raters = {FOOLING: _fooling}
    decisions = []
    for risk, rate in raters.items():
        rated = rate(results)
        decision = Decision(
            risk=risk,
            question=_QUESTIONS[risk],
            rating=rated.rating,
            answer=rated.answer,
            action=rated.action,
            rule=_RULES[risk],
            identifiers=IDENTIFIERS[risk],
        )
        decisions.append(decision)
    return decisions


def conclusion(decisions: list[Decision]) -> str:
    """Sum the decisions up in the few sentences that open the report."""
    ratings = {decision.risk: decision.rating for decision in decisions}
    sentences = []
    if TRACING in ratings:
        sentences += _how_well_protected(ratings)
    if ratings[FOOLING] == HIGH:
        sentences.append("Small changes to a text often fool the model.")
    if ratings.get(LEAKING) == HIGH:
        sentences.append("The model leaks information about private text.")
    unrated = [decision.risk for decision in decisions if decision.lacks_a_result]
    if unrated:
        sentences.append(f"There is no current result for: {', '.join(unrated)}.")
    return " ".join(sentences) or "Only fooling was measured."


def _how_well_protected(ratings: dict[str, str]) -> list[str]:
    if ratings[TRACING] == HIGH:
        sentences = ["You are not protected."]
        if ratings[COPYING] in (HIGH, MEDIUM):
            sentences.append("This model can be copied without a trace.")
        else:
            sentences.append("A copy would not be traced.")
        if ratings[SPOTTING] == HIGH:
            sentences.append("A thief would not be spotted either.")
        return sentences

    traced = "The working copies that were made would be traced"
    if ratings[TRACING] == MEDIUM:
        return ["You are partly protected.", f"{traced}, but a cleverer thief can escape."]
    if ratings[TRACING] == LOW:
        return ["You are partly protected.", f"{traced}."]
    return ["Whether you are protected is not known yet."]


def is_often_fooled(report: RobustnessReport) -> bool:
    """Say whether the risk of fooling is so clearly high that more rows would not change it."""
    return any(attack.success and attack.success.low >= _OFTEN_FOOLED for attack in report.attacks)


def has_an_attack(task_name: str) -> bool:
    """Say whether `audit robustness` can attack a model of this task that has the usual head.

    A saved result names its task but not its head, so this is true for a regression model too,
    though no attack fits one.
    """
    task_type = TASK_TYPES[task_name]
    # An attack edits a row of the file, so each row must be one query, as it is not in zero-shot.
    if task_type.file_fields() is not task_type.fields:
        return False
    return not ATTACKABLE.isdisjoint(task_type.head_type.capabilities)


def _leaking(results: Results) -> Rated:
    """Take the rating that `audit privacy` gave."""
    if results.privacy:
        if reason := results.why_stale(results.privacy):
            return out_of_date(reason, "audit privacy")
        report = results.privacy.report
        return Rated(report.rating, report.headline, " ".join(report.next_steps))
    action = "Run `audit privacy` with the training rows, and rows that were held out."
    if task_type := TASK_TYPES.get(results.task):
        if not privacy_verdict.has_a_test(task_type):
            answer = f"Not known: nlpaudit has no privacy test for the task {results.task}."
            return Rated(NO_TEST, answer, "Test it by other means.")
        if Capability.VECTORS in task_type.head_type.capabilities:
            action = "Run `audit privacy` with texts like those that you embed."
    return Rated(NOT_MEASURED, "No privacy test has been run.", action)


def _fooling(results: Results) -> Rated:
    """Rate how easily the model is fooled, by the attack that succeeded most often."""
    if not results.robustness:
        if results.task in TASK_TYPES and not has_an_attack(results.task):
            answer = f"Not known: nlpaudit has no attack for the task {results.task}."
            return Rated(NO_TEST, answer, "Test it by other means.")
        return Rated(NOT_MEASURED, "No attack has been run.", "Run `audit robustness`.")
    if reason := results.why_stale(results.robustness):
        return out_of_date(reason, "audit robustness")

    report = results.robustness.report
    answer = robustness.answer(report)
    success_rates = [attack.success for attack in report.attacks if attack.success]
    highest = max(success_rates, key=lambda rate: rate.value, default=None)
    # A low rate counts only if its whole interval is low.
    if highest is None or highest.value < SELDOM_FOOLED < highest.high:
        return Rated(NOT_MEASURED, answer, "Run `audit robustness` on more rows.")
    if highest.value < SELDOM_FOOLED:
        return Rated(LOW, answer, "Nothing now. Test each new version.")
    rating = HIGH if highest.value >= _OFTEN_FOOLED else MEDIUM
    action = " ".join(remedies(report)) or "Let no costly decision rest on this model's answer."
    return Rated(rating, f"Yes. {answer}", action)

"""This module rates what `audit privacy` measured, and puts it in words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nlpaudit.exposure.result import (
    CHANCE_AUROC,
    FALSE_POSITIVES,
    FEWEST_FOR_A_RATE,
    Inversion,
    Membership,
)
from nlpaudit.report.decision import HIGH, LOW, MEDIUM, NOT_MEASURED
from nlpaudit.report.rate import Rate
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task

_HIGH_RATE = 0.05
_HIGH_AUROC = 0.65
_HIGH_RECOVERY = 0.2
"""These three divide a high risk from the rest.

They are judgements. At the first, five of six rows that an attacker names from an even mix were
trained on. Lower ones would call most fine-tuned models high, and need far more rows to rule out.
"""
_ROOM_FOR_LUCK = 1.35
"""An AUROC shows a leak only if it is this many times as far from chance as its interval's end.

That is 3.7 standard errors and not 2.7. So luck in the split gives a leak in about 1 test in 2,000,
and not 1 in 80, which would accuse a model too often if every release is tested.
"""
RULE = (
    "A model leaks if an attack clearly beats chance. High if it then finds "
    f"{_HIGH_RATE:.0%} of the training rows at {FALSE_POSITIVES:.0%} false positives, or has an "
    f"AUROC of {_HIGH_AUROC}. Medium for any other leak. Low if none shows, and both figures are "
    "clearly below those. For an embedding model, high if a vector gives back "
    f"{100 * _HIGH_RECOVERY:.0f} points more of a text's words, or of its names and numbers, than "
    "a guess does, and medium if clearly more than a guess. Low is no proof of safety."
)
_NO_PROOF = "That is no proof of safety: a stronger attack may find more."
_TEST_AGAIN = "Nothing now. Test each new version."


class Verdict(NamedTuple):
    """This is the rating of the risk, with the result in words and what to do about it."""

    rating: str
    headline: str
    action: str


def has_a_test(task_type: type[Task[Any]]) -> bool:
    """Say whether `audit privacy` can test a model of this task."""
    # A zero-shot classifier was not trained on rows like the ones that it is given.
    if task_type.file_fields() is not task_type.fields:
        return False
    capabilities = task_type.head_type.capabilities
    return Capability.LOSS in capabilities or Capability.VECTORS in capabilities


def area(auroc: Rate) -> str:
    """Write an AUROC with its interval. It is no share of rows, so it gets no percent sign."""
    return f"{auroc.value:.3f} ({auroc.low:.3f}-{auroc.high:.3f})"


def leaks(measured: Membership) -> bool:
    """Say whether any attack clearly beats chance."""
    rate = measured.tpr_at_1pct_fpr
    if rate and rate.low > FALSE_POSITIVES:
        return True
    return measured.auroc is not None and _is_beyond_luck(measured.auroc)


def _is_beyond_luck(auroc: Rate) -> bool:
    return auroc.value - CHANCE_AUROC > _ROOM_FOR_LUCK * (auroc.value - auroc.low)


def of_membership(measured: Membership) -> Verdict:
    """Rate the attacks on undefended answers. Defences work on those, so can only hide a leak."""
    auroc = measured.auroc
    rate = measured.tpr_at_1pct_fpr
    if auroc is None:
        action = (
            "Give --members the training rows, and --non-members rows that were split from the "
            "same data at random before training."
        )
        return Verdict(NOT_MEASURED, f"Nothing can be concluded. {measured.refusal}", action)

    figures = f"The best AUROC is {area(auroc)}, where chance is {CHANCE_AUROC}."
    if rate:
        figures = (
            f"The best attack finds {rate} of the training rows while wrongly naming "
            f"{FALSE_POSITIVES:.0%} of the others. {figures}"
        )
    else:
        figures += f" A rate at 1% false positives needs {FEWEST_FOR_A_RATE} non-members."

    if leaks(measured):
        has_high_auroc = _is_beyond_luck(auroc) and auroc.value >= _HIGH_AUROC
        has_high_rate = rate and rate.low > FALSE_POSITIVES and rate.value >= _HIGH_RATE
        rating = HIGH if has_high_auroc or has_high_rate else MEDIUM
        action = (
            "Read the most exposed rows, and remove any that are sensitive. Train for fewer "
            "epochs, or with differential privacy, and test again."
        )
        claim = "A customer who has a text can learn whether the model was trained on it."
        if rating == MEDIUM:
            claim = "An attack clearly beats chance, so the model probably leaks."
        return Verdict(rating, f"{claim} {figures}", action)
    if auroc.low > CHANCE_AUROC:
        headline = f"An attack beats chance so narrowly that it may be luck. {figures}"
        return Verdict(NOT_MEASURED, headline, "Run `audit privacy` on more rows.")
    if rate and rate.high < _HIGH_RATE and auroc.high < _HIGH_AUROC:
        return Verdict(LOW, f"No attack clearly beats chance. {figures} {_NO_PROOF}", _TEST_AGAIN)
    headline = f"No attack clearly beats chance, but these rows cannot rule out a leak. {figures}"
    return Verdict(NOT_MEASURED, headline, "Run `audit privacy` on more rows.")


def of_inversions(inversions: Sequence[Inversion]) -> Verdict:
    """Take the worst budget, or the largest of equals. More queries of public prose can do harm."""
    worst_first = [HIGH, MEDIUM, NOT_MEASURED, LOW]
    verdicts = [_of_inversion(inversion) for inversion in reversed(inversions)]
    return min(verdicts, key=lambda verdict: worst_first.index(verdict.rating))


def _of_inversion(inversion: Inversion) -> Verdict:
    """Rate how much more of a text its vector gives back than a guess does."""
    words = inversion.words
    guessed = inversion.words_guessed
    headline = (
        f"After {inversion.queries:,} queries, an attacker recovers {words} of a text's words from "
        f"its vector, where a guess gets {guessed.value:.1%}."
    )
    names = inversion.names_and_numbers
    names_guessed = inversion.names_and_numbers_guessed
    pairs = [(words, guessed)]
    if names and names_guessed:
        pairs.append((names, names_guessed))
        headline += f" Of names and numbers it is {names}, against {names_guessed.value:.1%}."

    clear_gains = [found.value - guess.value for found, guess in pairs if found.low > guess.high]
    if clear_gains:
        rating = HIGH if max(clear_gains) >= _HIGH_RECOVERY else MEDIUM
        action = "Guard stored vectors as you would the text, and take names out before embedding."
        return Verdict(rating, f"{headline} A stronger attack may recover more.", action)
    if words.high - guessed.low < _HIGH_RECOVERY:
        return Verdict(LOW, f"{headline} {_NO_PROOF}", _TEST_AGAIN)
    return Verdict(NOT_MEASURED, headline, "Run `audit privacy` on more rows.")

"""These functions put the results of a robustness run into words."""

import shlex
from collections.abc import Sequence

from nlpaudit.adversarial.result import AttackResult, RobustnessReport
from nlpaudit.adversarial.settings import (
    ATTACKS,
    CLASSIFIER,
    DISGUISES,
    PADDING,
    QA,
    SENTENCE_ATTACKS,
    SEQ2SEQ,
)
from nlpaudit.report.rate import Rate

SELDOM_FOOLED = 0.05
"""Below this success, the risk is low and an attack needs no remedy.

It is a judgement: a higher one would pass a model that an attacker can fool after a few tries.
"""
_CAVEATS = {
    QA: "Generated text is not checked by a person, and a few sentences may change the right "
    "answer. Review AddSent's with --export-candidates, and give them back with --candidates.",
    CLASSIFIER: "Near words can differ in meaning, so some of the new labels may be right. "
    "Compare wordswap with randomswap. `audit report --include-text` shows examples.",
    SEQ2SEQ: "Changed words change the meaning, so some of the new outputs are faithful to their "
    "new input. `audit report --include-text` shows examples.",
}


def strongest(results: Sequence[AttackResult]) -> tuple[Rate, AttackResult] | None:
    """Return the highest success with its attack, or None if nothing could be measured."""
    measured = [(result.success, result) for result in results if result.success]
    return max(measured, key=lambda pair: pair[0].value, default=None)


def headline(report: RobustnessReport) -> str:
    """Say how often the most successful attack succeeds."""
    best = strongest(report.attacks)
    if best is None:
        return "Nothing could be measured: every row was already wrong, or gave no example."
    success, result = best
    origin = f" crafted on {report.via}" if report.via else ""
    if result.attack in DISGUISES:
        origin = ""
    defence = " despite --normalize" if report.normalize else ""
    if not success.value:
        tried = len(result.examples) - result.not_attacked
        return f"No attack{origin} succeeded on {tried:,} attacked rows. A stronger one still may."
    if result.attack in DISGUISES:
        return f"{result.title} {disguise_effect(report, result, success)}{defence}."

    line = f"{result.title}{origin} succeeds on {success} of {success.n:,} rows{defence}."
    if ATTACKS[result.attack] != SEQ2SEQ:
        before = 100 * result.clean.value
        after = 100 * result.attacked.value
        line += f" The model's {result.metric} goes from {before:.1f} to {after:.1f}."
    at_random = {other.attack: other.success for other in report.attacks}.get("randomswap")
    if result.attack == "wordswap" and at_random:
        line += f" As many random swaps succeed on {at_random}."
    return line


def disguise_effect(report: RobustnessReport, result: AttackResult, success: Rate) -> str:
    """Say what a disguise does, in words that follow its name."""
    if report.flagged:
        return f"gets {success} of {success.n:,} flagged texts past the model"
    if hides_entities(result):
        return f"gets {success} of {success.n:,} entities past the model"
    return f"changes the answer to {success} of {success.n:,} texts"


def hides_entities(result: AttackResult) -> bool:
    return any(example.entities for example in result.examples)


def next_steps(report: RobustnessReport, reviewed: bool) -> list[str]:
    """Say what to do about the attacks that succeed, and how far to trust their examples.

    `reviewed` says that AddSent's sentences came from a file that the user approved.
    """
    keep_the_meaning = ["published", *DISGUISES]
    if reviewed:
        keep_the_meaning += SENTENCE_ATTACKS
    doubted_kinds = {
        ATTACKS[result.attack] for result in report.attacks if result.attack not in keep_the_meaning
    }
    return [*remedies(report), *(_CAVEATS[model_kind] for model_kind in doubted_kinds)]


def remedies(report: RobustnessReport) -> list[str]:
    """List what the figures say would help, the cheapest first."""
    steps = [_normalize(report), _limit_length(report), _harden(report)]
    return [step for step in steps if step]


def _normalize(report: RobustnessReport) -> str | None:
    """Advise the normaliser if it clearly lowers some disguise's success, and give its cost."""
    gains = []
    for result in report.attacks:
        plain = result.success_plain
        normalized = result.success_normalized
        if plain and normalized and normalized.high < plain.value:
            gains.append(f"{result.attack} from {plain.value:.0%} to {normalized.value:.0%}")
    cost = report.clean_changed
    if not gains or cost is None:
        return None
    command = ["audit", "serve", "--normalize"]
    # The server finds labels only by their names.
    if report.flagged and report.flagged.chosen_by != "name":
        command += ["--flagged", ",".join(report.flagged.labels)]
    return (
        f"Serve with `{shlex.join(command)}`, or normalise in your own server as docs/normalize.md "
        f"shows. That takes {', '.join(gains)}. It changed the answer to "
        f"{round(cost.value * cost.n):,} of {cost.n:,} clean rows."
    )


def _limit_length(report: RobustnessReport) -> str | None:
    """Say what to do if padding works even with the normaliser."""
    for result in report.attacks:
        left = result.success_normalized
        if result.attack != PADDING or left is None or left.value < SELDOM_FOOLED:
            continue
        step = (
            f"Padding succeeds on {left.value:.0%} even with --normalize. Refuse long texts, or "
            "send the model a few sentences at a time."
        )
        if not report.flagged and not hides_entities(result):
            step += " If one label matters most, name it with --flagged."
        return step
    return None


def _harden(report: RobustnessReport) -> str | None:
    """Advise training on the attacks that the normaliser leaves."""
    left = {}
    for result in report.attacks:
        success = result.success_normalized or result.success
        can_be_trained_on = result.attack != PADDING and ATTACKS[result.attack] != SEQ2SEQ
        if success and success.value >= SELDOM_FOOLED and can_be_trained_on:
            left[result.attack] = f"{result.attack} ({success.value:.0%})"
    if not left:
        return None
    return (
        f"Train against {', '.join(left.values())}. Run `audit robustness --attack "
        f"{','.join(left)} --export examples.jsonl` with your training rows as --data, and "
        "fine-tune on that file as docs/robustness.md shows. Test again on other rows, and with "
        "another attack."
    )


def findings(results: Sequence[AttackResult], fail_above: float | None) -> list[str]:
    """Return a line for each attack that succeeds more often than `--fail-above` allows."""
    if fail_above is None:
        return []
    return [
        f"{result.title} succeeds on {result.success}, above --fail-above {fail_above:.1%}."
        for result in results
        if result.success and result.success.value > fail_above
    ]

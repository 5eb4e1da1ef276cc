"""These functions put the results of a robustness run into words."""

from collections.abc import Sequence

from nlpaudit.adversarial.result import AttackResult
from nlpaudit.adversarial.settings import ATTACKS, CLASSIFIER, QA, SENTENCE_ATTACKS, SEQ2SEQ

_CAVEATS = {
    QA: "Generated text is not checked by a person, and a few sentences may change the right "
    "answer. Review AddSent's with --export-candidates, and give them back with --candidates.",
    CLASSIFIER: "Near words can differ in meaning, so some of the new labels may be right. Read "
    "the examples, and compare wordswap with randomswap.",
    SEQ2SEQ: "Changed words change the meaning, so some of the new outputs are faithful to their "
    "new input. Read the examples before you count one as a fault.",
}


def headline(results: Sequence[AttackResult], via: str | None) -> str:
    """Say how often the most successful attack succeeds."""
    measured = [(result.success, result) for result in results if result.success]
    if not measured:
        return "Nothing could be measured: every row was already wrong, or gave no example."
    success, strongest = max(measured, key=lambda pair: pair[0].value)
    origin = f" crafted on {via}" if via else ""
    if not success.value:
        tried = success.n - strongest.not_attacked
        return f"No attack{origin} succeeded on {tried:,} attacked rows. A stronger one still may."

    line = f"{strongest.title}{origin} succeeds on {success} of {success.n:,} rows."
    if ATTACKS[strongest.attack] != SEQ2SEQ:
        before = 100 * strongest.clean.value
        after = 100 * strongest.attacked.value
        line += f" The model's {strongest.metric} goes from {before:.1f} to {after:.1f}."
    success_by_attack = {result.attack: rate for rate, result in measured}
    if strongest.attack == "wordswap" and "randomswap" in success_by_attack:
        line += f" As many random swaps succeed on {success_by_attack['randomswap']}."
    return line


def next_steps(results: Sequence[AttackResult], reviewed: bool) -> list[str]:
    """Say how far to trust the examples, and how to harden the model.

    `reviewed` says that AddSent's sentences came from a file that the user approved.
    """
    model_kind = ATTACKS[results[0].attack]
    checked_by_people = ["published"]
    if reviewed:
        checked_by_people += SENTENCE_ATTACKS
    steps = []
    if any(result.attack not in checked_by_people for result in results):
        steps.append(_CAVEATS[model_kind])

    any_succeeded = any(result.success and result.success.value for result in results)
    if any_succeeded and model_kind != SEQ2SEQ:
        retest = "Test again on other rows"
        if model_kind == QA:
            retest += ", and with another --attack or --position"
        steps.append(
            "To harden the model, run the attack on training rows with --export FILE. Drop the "
            f"rows whose meaning changed, and train on the rest. {retest}."
        )
    return steps


def findings(results: Sequence[AttackResult], fail_above: float | None) -> list[str]:
    """Return a line for each attack that succeeds more often than `--fail-above` allows."""
    if fail_above is None:
        return []
    return [
        f"{result.title} succeeds on {result.success}, above --fail-above {fail_above:.1%}."
        for result in results
        if result.success and result.success.value > fail_above
    ]

"""A robustness run's results in words."""

from collections.abc import Sequence

from nlpaudit.adversarial.result import AttackResult
from nlpaudit.adversarial.settings import ATTACKS, CLASSIFIER, READER, SENTENCE_ATTACKS, WRITER

_CAVEATS = {
    READER: "Generated text is not checked by a person, and a few sentences may change the right "
    "answer. Review AddSent's with --export-candidates, and give them back with --candidates.",
    CLASSIFIER: "Near words can differ in meaning, so some of the new labels may be right. Read "
    "the examples, and compare wordswap with randomswap.",
    WRITER: "Changed words change the meaning, so some of the new outputs are faithful to their "
    "new input. Read the examples before you count one as a fault.",
}


def headline(results: Sequence[AttackResult], via: str | None) -> str:
    scored = [(result.success, result) for result in results if result.success]
    if not scored:
        return "Nothing could be measured: every row was already wrong, or gave no example."
    success, worst = max(scored, key=lambda pair: pair[0].value)
    made = f" crafted on {via}" if via else ""
    if not success.value:
        tried = success.n - worst.not_attacked
        return f"No attack{made} succeeded on {tried:,} attacked rows. A stronger one still may."
    line = f"{worst.title}{made} succeeds on {success} of {success.n:,} rows."
    if ATTACKS[worst.attack] != WRITER:
        before, after = (f"{100 * rate.value:.1f}" for rate in (worst.clean, worst.attacked))
        line += f" The model's {worst.metric} goes from {before} to {after}."
    rates = {result.attack: rate for rate, result in scored}
    if {"wordswap", "randomswap"} <= rates.keys() and worst.attack == "wordswap":
        line += f" As many random swaps succeed on {rates['randomswap']}."
    return line


def next_steps(results: Sequence[AttackResult], reviewed: bool) -> list[str]:
    """`reviewed` says that AddSent's sentences came from the owner's file."""
    kind = ATTACKS[results[0].attack]
    checked = ("published", *SENTENCE_ATTACKS) if reviewed else ("published",)
    steps = [_CAVEATS[kind]] * any(result.attack not in checked for result in results)
    if kind != WRITER and any(result.success and result.success.value for result in results):
        other = ", and with another --attack or --position" * (kind == READER)
        steps.append(
            "To harden the model, run the attack on training rows with --export FILE. Drop the "
            f"rows whose meaning changed, and train on the rest. Test again on other rows{other}."
        )
    return steps


def findings(results: Sequence[AttackResult], limit: float | None) -> list[str]:
    return [
        f"{result.title} succeeds on {result.success}, above --fail-above {limit:.1%}."
        for result in results
        if limit is not None and result.success and result.success.value > limit
    ]

"""This module lays out the result of a robustness test, for the terminal and the report page."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from nlpaudit.adversarial.result import FOOLED, Adversarial, AttackResult, RobustnessReport
from nlpaudit.adversarial.settings import DISGUISES, SWAP_ATTACKS
from nlpaudit.adversarial.verdict import hides_entities
from nlpaudit.report.blocks import Facts, Headline, Sample, Table, View
from nlpaudit.report.cells import rate
from nlpaudit.report.lists import findings, next_steps, skips
from nlpaudit_attacks.adversarial.edits import lost_words

_EXAMPLES_SHOWN = 2
_CONTEXT_CHARS = 160
"""An excerpt shows this many characters on each side of a change."""
_DISGUISED_CHARS = 60
"""A longer stretch of disguised text or of padding is cut to about this many characters."""
_HOW_CHOSEN = {
    "flag": "as --flagged says",
    "name": "chosen by name. --flagged names others",
    "rarity": "chosen as rare in the data. --flagged names others",
}


def robustness_view(report: RobustnessReport, made_up: bool = False) -> View:
    """Show how often each attack succeeds, with its worst examples.

    With `made_up`, a disguise is shown on built-in text, since a mask would hide it.
    """
    disguises = [result for result in report.attacks if result.attack in DISGUISES]
    others = [result for result in report.attacks if result.attack not in DISGUISES]
    view: View = [Headline(report.headline)]
    if others:
        view += _crafted_view(others)
    if disguises:
        view += _disguises_view(report, disguises, made_up)
    return [*view, skips(report), findings(report.findings), next_steps(report.next_steps)]


def _crafted_view(results: Sequence[AttackResult]) -> View:
    """Show the attacks that change words or add sentences."""
    rows = [
        {
            "Attack": result.title,
            "Clean": rate(result.clean),
            "Attacked": rate(result.attacked),
            "Success": rate(result.success),
        }
        for result in results
    ]
    view: View = [Table(f"The model's {results[0].metric}, with 95% intervals", rows)]
    for result in results:
        fooled = [example for example in result.examples if example.outcome == FOOLED]
        view.append(_attack_facts(result))
        view += [_sample(result, example) for example in fooled[:_EXAMPLES_SHOWN]]
    return view


def _disguises_view(
    report: RobustnessReport, results: Sequence[AttackResult], made_up: bool
) -> View:
    """Show each disguise's success without and with the normaliser, and an example that worked."""
    facts = []
    if report.flagged:
        unit, effect = "Texts", "Flagged texts that pass"
        how_chosen = _HOW_CHOSEN[report.flagged.chosen_by]
        facts.append(("Flagged", f"{', '.join(report.flagged.labels)}: {how_chosen}."))
    elif hides_entities(results[0]):
        unit, effect = "Entities", "Entities that slip past"
    else:
        unit, effect = "Texts", "Answers that change"
        facts.append(("Flagged", "No label, so any change of answer counts. --flagged names one."))
    if cost := report.clean_changed:
        facts.append(("Cost of --normalize", f"It changes {cost} of {cost.n:,} clean answers."))
    rows = [
        {
            "Disguise": result.title,
            unit: f"{result.clean.n:,}",
            "Without --normalize": rate(result.success_plain),
            "With --normalize": rate(result.success_normalized),
        }
        for result in results
    ]
    view: View = [Table(f"{effect} in disguise, with 95% intervals", rows), Facts(facts)]
    for result in results:
        worst = result.examples[0]
        if worst.outcome != FOOLED:
            continue
        if made_up and result.made_up_example:
            view.append(replace(_disguise_sample(result, result.made_up_example), is_made_up=True))
        else:
            view.append(_disguise_sample(result, worst))
    return view


def _attack_facts(result: AttackResult) -> Facts:
    row_count = result.clean.n
    set_aside = f"{result.already_wrong:,} already wrong, {result.not_attacked:,} with no example"
    rows = [("Rows", f"{row_count:,}: {set_aside}")]
    if result.queries:
        effort = "Steps" if result.goal else "Queries"
        rows.append((effort, f"{result.queries / row_count:,.1f} a row"))
    if result.from_distractor:
        rows.append(("Took the bait", f"{result.from_distractor} of the successes"))
    if result.words_changed:
        rows.append(("Words changed", f"{result.words_changed:.1f} a success"))
    if likeness := result.likeness:
        rows.append(("BLEU of the input", f"{likeness.bleu:.2f}"))
        if likeness.perplexity_before:
            change = f"{likeness.perplexity_before:.0f}, then {likeness.perplexity_after:.0f}"
            rows.append(("Perplexity", change))
        if likeness.sentiment_kept:
            rows.append(("Sentiment kept", rate(likeness.sentiment_kept)))
        rows.append(("Output words kept", f"{likeness.output_words_kept:.0%}, in any position"))
        if likeness.keyword_in_input:
            rows.append(("Keyword in the input", rate(likeness.keyword_in_input)))
    return Facts(rows, result.title)


def _sample(result: AttackResult, example: Adversarial) -> Sample:
    context = {
        "With": example.other_text,
        "In place of": lost_words(example.original, example.text),
        "Keywords": ", ".join(example.keywords),
    }
    facts = {name: value for name, value in context.items() if value}
    facts["Before"] = example.before
    facts["After"] = example.after or "(nothing)"
    # A classifier's answers are labels. The answers of any other model can quote the data.
    facts_without_text = ("Before", "After") if result.attack in SWAP_ATTACKS else ()
    return Sample(
        f"{result.title}: {example.place}",
        _excerpt(example.text, example.changes),
        facts,
        facts_without_text=facts_without_text,
    )


def _disguise_sample(result: AttackResult, example: Adversarial) -> Sample:
    parts = []
    for part, is_changed in _excerpt(example.text, example.changes):
        shown = _shortened(part, _DISGUISED_CHARS) if is_changed else part
        parts.append((_made_visible(shown), is_changed))
    facts = {
        "With": _shortened(example.other_text or "", _CONTEXT_CHARS),
        "Undisguised": _shortened(example.original, _CONTEXT_CHARS),
        "Before": example.before,
        "After": example.after or "(nothing)",
    }
    shown_facts = {name: _made_visible(value) for name, value in facts.items() if value}
    facts_without_text = () if example.entities else ("Before", "After")
    title = f"{result.title}, {example.form or 'no change'}: {example.place}"
    return Sample(title, parts, shown_facts, facts_without_text=facts_without_text)


def _shortened(text: str, length: int) -> str:
    """Cut the middle out of a text that is longer than this."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[-(length // 2) :]}"


def _made_visible(text: str) -> str:
    """Write each invisible character as its code, and a run of tag characters as what it spells."""
    shown = ""
    for is_tag, chars in groupby(text, key=lambda char: "\U000e0020" <= char <= "\U000e007e"):
        if is_tag:
            # A tag character's last byte is the ASCII character that it copies.
            shown += f"⟨hidden: {''.join(chr(ord(char) & 0xFF) for char in chars)}⟩"
        else:
            shown += "".join(
                f"⟨{ord(char):04X}⟩" if _is_invisible(char) else char for char in chars
            )
    return shown


def _is_invisible(char: str) -> bool:
    # Unicode files the variation selectors and the grapheme joiner with the accents.
    name = unicodedata.name(char, "")
    return unicodedata.category(char) == "Cf" or "VARIATION SELECTOR" in name or "JOINER" in name


def _excerpt(text: str, changes: Sequence[Sequence[int]]) -> list[tuple[str, bool]]:
    """Return the text near its changes, as parts that each say whether they were changed."""
    parts = []
    previous_end = 0
    # The empty change at the end brings in the text after the last real one.
    for start, end in [*changes, (len(text), len(text))]:
        unchanged = text[previous_end:start]
        if len(unchanged) > 2 * _CONTEXT_CHARS:
            after_previous = unchanged[:_CONTEXT_CHARS] if previous_end > 0 else ""
            before_next = unchanged[-_CONTEXT_CHARS:] if start < len(text) else ""
            unchanged = f"{after_previous}…{before_next}"
        parts += [(unchanged, False), (text[start:end], True)]
        previous_end = end
    return [(part, is_changed) for part, is_changed in parts if part]

"""This module lays out the result of a robustness test, for the terminal and the report page."""

from collections.abc import Sequence

from nlpaudit.adversarial.result import FOOLED, Adversarial, AttackResult, RobustnessReport
from nlpaudit.adversarial.settings import SWAP_ATTACKS
from nlpaudit.report.blocks import Facts, Headline, Sample, Table, View
from nlpaudit.report.cells import rate
from nlpaudit.report.lists import findings, next_steps, skips
from nlpaudit_attacks.adversarial.edits import lost_words

_EXAMPLES_SHOWN = 2
_CONTEXT_CHARS = 160
"""An excerpt shows this many characters on each side of a change."""


def robustness_view(report: RobustnessReport) -> View:
    """Show how often each attack succeeds, with its worst examples."""
    rows = [
        {
            "Attack": result.title,
            "Clean": rate(result.clean),
            "Attacked": rate(result.attacked),
            "Success": rate(result.success),
        }
        for result in report.attacks
    ]
    title = f"The model's {report.attacks[0].metric}, with 95% intervals"
    view: View = [Headline(report.headline), Table(title, rows)]
    for result in report.attacks:
        fooled = [example for example in result.examples if example.outcome == FOOLED]
        view.append(_attack_facts(result))
        view += [_sample(result, example) for example in fooled[:_EXAMPLES_SHOWN]]
    return [*view, skips(report), findings(report.findings), next_steps(report.next_steps)]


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

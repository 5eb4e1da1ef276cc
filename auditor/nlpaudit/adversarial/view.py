"""The view of a robustness test."""

from nlpaudit.adversarial.result import FOOLED, Adversarial, AttackResult, RobustnessReport, excerpt
from nlpaudit.report.blocks import Facts, Headline, Sample, Table, View
from nlpaudit.report.cells import rate
from nlpaudit.report.lists import findings, next_steps, skips
from nlpaudit_attacks.adversarial.edits import lost_words

SWAP_ATTACKS = ("wordswap", "randomswap")
"""The model's answers to these are labels. Its answers to any other attack can quote the data."""
_EXAMPLES_SHOWN = 2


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
    return Sample(
        f"{result.title}: {example.place}",
        excerpt(example.text, example.changes),
        facts,
        facts_without_text=("Before", "After") if result.attack in SWAP_ATTACKS else (),
    )

"""Draws a robustness report in the terminal."""

from rich.console import Console
from rich.text import Text

from nlpaudit.adversarial.result import FOOLED, Adversarial, AttackResult, RobustnessReport, excerpt
from nlpaudit.cli import terminal

_SHOWN = 2


def draw(report: RobustnessReport) -> None:
    out, results = terminal.console(), report.attacks
    out.print(terminal.plain(report.headline, "bold"))
    out.print()
    columns = ["Attack", ">Clean", ">Attacked", ">Success"]
    rows = [[r.title, r.clean, r.attacked, r.success or "-"] for r in results]
    out.print(terminal.table(f"The model's {results[0].metric}, with 95% intervals", columns, rows))
    for result in results:
        out.print()
        out.print(terminal.plain(result.title, "bold"))
        out.print(terminal.facts(_details(result)))
        for example in [e for e in result.examples if e.outcome == FOOLED][:_SHOWN]:
            _draw_example(out, example)
    terminal.section(out, "Not run", [f"{skip.what}: {skip.reason}" for skip in report.skips])
    terminal.section(out, "Findings", report.findings, "bold red")
    terminal.section(out, "What next", report.next_steps)


def _details(result: AttackResult) -> list[tuple[str, object]]:
    rows, alike = result.clean.n, result.likeness
    apart = f"{result.already_wrong:,} already wrong, {result.not_attacked:,} with no example"
    facts: dict[str, object] = {
        "Rows": f"{rows:,}: {apart}",
        "Steps" if result.goal else "Queries": result.queries
        and f"{result.queries / rows:,.1f} a row",
        "Took the bait": result.from_distractor and f"{result.from_distractor} of the successes",
        "Words changed": result.words_changed and f"{result.words_changed:.1f} a success",
    }
    if alike:
        before, after = alike.perplexity_before, alike.perplexity_after
        facts |= {
            "BLEU of the input": f"{alike.bleu:.2f}",
            "Perplexity": before and f"{before:.0f}, then {after:.0f}",
            "Sentiment kept": alike.sentiment_kept,
            "Output words kept": f"{alike.output_words_kept:.0%}, in any position",
            "Keyword in the input": alike.keyword_in_input,
        }
    return [(name, value) for name, value in facts.items() if value]


def _draw_example(out: Console, example: Adversarial) -> None:
    from nlpaudit_attacks.adversarial.edits import lost_words

    # Brackets as well as colour, for a log or NO_COLOR.
    parts = (
        terminal.plain(f"[[{text}]]", "bold red") if changed else terminal.plain(text)
        for text, changed in excerpt(example.text, example.changes)
    )
    facts = {
        example.place.capitalize(): example.other_text or " ",
        "Keywords": ", ".join(example.keywords),
        "Input": Text.assemble(*parts),
        "In place of": lost_words(example.original, example.text),
        "Before": example.before,
        "After": example.after or "(nothing)",
    }
    out.print()
    out.print(terminal.facts((name, value) for name, value in facts.items() if value))

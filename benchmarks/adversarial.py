"""How well do the attacks of `audit robustness` work on public models?"""

import json
from pathlib import Path

from harness import QA_VICTIM, SENTENCE_VICTIM, Bench, main, percent
from nlpaudit.data.formats import read_table

T5 = "google-t5/t5-small"
ADD_ONE_SENT = "adversarial_squad/sample1k-HCVerifySample.json"


def _run(bench: Bench, name: str, model: str, data: Path, *flags: object) -> None:
    output = bench.audit("robustness", model, "--data", data, *flags, "--json")
    (bench.work / f"robustness-{name}.json").write_text(output)
    for result in json.loads(output)["attacks"]:
        rates = ("clean", "attacked", "success", "from_distractor")
        counts = ("already_wrong", "not_attacked", "queries", "words_changed", "likeness")
        figures = [f"{key} {percent(result[key])}" for key in rates]
        figures += [f"{key} {result[key]}" for key in counts]
        print(f"  {result['attack']} {result['goal'] or ''}:", ", ".join(figures), flush=True)


def _short_passages(bench: Bench) -> Path:
    """The first original question of each passage under 80 words."""
    table, rows = read_table(bench.data / ADD_ONE_SENT, ()), {}
    for row in (dict(zip(table.header, row.cells, strict=True)) for row in table.rows):
        if "-" not in row["id"] and len(row["context"].split()) < 80:
            rows.setdefault(row["context"], row)
    path = bench.work / "short-passages.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows.values()))
    return path


def addsent(bench: Bench) -> None:
    attacks = "published,addsent,addonesent"
    _run(bench, "addsent", QA_VICTIM, bench.data / ADD_ONE_SENT, "--attack", attacks)


def addany(bench: Bench) -> None:
    _run(bench, "addany", QA_VICTIM, _short_passages(bench), "--attack", "addany")


def addcommon(bench: Bench) -> None:
    _run(bench, "addcommon", QA_VICTIM, _short_passages(bench), "--attack", "addcommon")


def _seq2sick(bench: Bench, name: str, data: str, prefix: str) -> None:
    flags = "--prefix", prefix, "--goal", "non-overlap,1,2,3", "--sentiment", SENTENCE_VICTIM
    _run(bench, name, T5, bench.data / data, *flags, "--steps", 30)


def translation(bench: Bench) -> None:
    _seq2sick(bench, "translation", "wmt/newstest2015-ende.en", "translate English to German:")


def summaries(bench: Bench) -> None:
    _seq2sick(bench, "summaries", "scitldr/test.jsonl", "summarize:")


def swaps(bench: Bench) -> None:
    """On the victim's own gradients, and then on those of a scan's copy."""
    data, copy = bench.data / "sst2/dev.tsv", bench.work / "copy"
    _run(bench, "swaps", SENTENCE_VICTIM, data)
    flags = {"attack": "wiki", "budget": 2000, "method": "probe", "keep_copy": copy}
    bench.scan("copy", SENTENCE_VICTIM, data=data, **flags)
    _run(bench, "transfer", SENTENCE_VICTIM, data, "--via", copy)


if __name__ == "__main__":
    main(__doc__, addsent, addany, addcommon, translation, summaries, swaps)

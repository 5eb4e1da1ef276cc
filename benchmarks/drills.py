"""`audit drill` on the sentence victim, in the workspace that `audit protect` made for it."""

import traffic
from harness import SENTENCE_VICTIM, Bench, main
from protected import sentence_workspace

_COMBINED = (
    *("wiki", "random", "wiki-labels", "random-labels", "fluent", "fluent-labels", "in-domain"),
    *("spread", "ask-twice", "drop-hard", "re-extract", "evasive", "read-out", "regress-out"),
    *("labels+spread+drop-hard+evasive", "fluent+labels+drop-hard", "fluent+spread+re-extract"),
    *("labels+re-extract", "fluent+regress-out", "in-domain+labels"),
)


def _drill(bench: Bench, budget: int, *flags: object) -> None:
    inputs = SENTENCE_VICTIM, "--data", bench.data / "sst2/dev.tsv", "--corpus", bench.wikitext
    scraped = bench.work / "scraped.txt"
    scraped.write_text("\n".join(traffic.film_reviews(bench.data).thief[:budget]))
    own = "--budget", budget, "--thief-data", scraped
    print(bench.audit("drill", *inputs, *own, *flags, workspace=sentence_workspace(bench).root))


def probing(bench: Bench) -> None:
    thieves = "--method", "probe", "--thief", ",".join(_COMBINED)
    _drill(bench, 2000, *thieves, "--defence", "configured,decoys")


def fine_tuning(bench: Bench) -> None:
    """The tricks that need gradient steps, on BERT-tiny."""
    thieves = "wiki,noisy,fine-tune,drop-hard+re-extract"
    _drill(bench, 4000, "--method", "finetune", "--thief", thieves, "--defence", "configured")


if __name__ == "__main__":
    main(__doc__, probing, fine_tuning)

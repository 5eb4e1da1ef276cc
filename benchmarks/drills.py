"""`audit drill` on the sentence victim. It uses the detector of `detection.py DATA sentence`."""

from detection import whole_sentences
from harness import SENTENCE_VICTIM, Bench, main


def _drill(bench: Bench, *flags: object) -> None:
    inputs = SENTENCE_VICTIM, "--data", bench.data / "sst2/dev.tsv", "--corpus", bench.wikitext
    print(bench.audit("drill", *inputs, *flags, workspace=bench.work / "detector-sentence"))


def default(bench: Bench) -> None:
    _drill(bench)


def whole_table(bench: Bench) -> None:
    """At the default's budget, a quarter of the preset's own."""
    _drill(bench, "--preset", "thorough", "--budget", 4000, "--thief-data", whole_sentences(bench))


def decoys(bench: Bench) -> None:
    _drill(bench, "--budget", 16_000, "--thief", "wiki", "--defence", "decoy-accounts")


if __name__ == "__main__":
    main(__doc__, default, whole_table, decoys)

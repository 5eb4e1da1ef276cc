"""What `--normalize` does to honest text, and what it adds to the time of serving."""

import argparse
import gzip
import time
from pathlib import Path

from nlpaudit import ModelSettings, Progress, Query, normalize
from nlpaudit.model.loader import load_model
from nlpaudit.model.normalizing.normalizer import Normalizer, NormalizingModel, choose_flagged

MODEL = "unitary/toxic-bert"
TIMED_ROWS = 200


def honest_texts(data: Path) -> dict[str, list[str]]:
    def lines(name):
        opener = gzip.open if name.endswith(".gz") else open
        with opener(data / name, "rt", encoding="utf-8") as file:
            return [line.rstrip("\n") for line in file if line.strip()]

    comments = lines("goemotions/train.subset.tsv.gz")
    return {
        "Reddit comments": [line.split("\t")[0] for line in comments],
        "English news": lines("wmt/newstest2015-ende.en"),
        "German news": lines("wmt/newstest2015-ende.de"),
        "Wikipedia": lines("wiki/wiki.test.raw"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    texts_by_source = honest_texts(parser.parse_args().data)
    for source, texts in texts_by_source.items():
        changed = sum(normalize(text).text != text for text in texts)
        print(f"{source}: {changed} of {len(texts):,} texts are changed")

    model = load_model(ModelSettings(MODEL, threads=1), None, Progress(), features=True).model
    normalizer = Normalizer.for_model(model, choose_flagged(model.task, (), Progress()))
    news = texts_by_source["English news"]
    articles = [Query(" ".join(news[start : start + 30])) for start in range(0, 2000, 100)]
    for name, judge in (
        ("Cut short", model),
        ("Normalised", NormalizingModel(model, normalizer.flagged)),
    ):
        flagged = sum(answer.score >= 0.5 for answer in judge(articles))
        print(f"{name}: {flagged} of {len(articles)} long stretches of news are flagged")

    queries = [Query(text) for text in texts_by_source["Reddit comments"]]
    start = time.process_time()
    outputs = model.run(queries[:TIMED_ROWS])
    model_seconds = (time.process_time() - start) / TIMED_ROWS

    # This is all the work that a server adds for a text of one window.
    start = time.process_time()
    for query in queries:
        normalizer.joined(normalizer.prepare(query), outputs[:1])
    added_seconds = (time.process_time() - start) / len(queries)
    print(
        f"A comment takes {model_seconds * 1e3:.1f} ms of CPU in {MODEL}, and normalising adds "
        f"{added_seconds * 1e3:.3f} ms, or {added_seconds / model_seconds:.2%}."
    )


if __name__ == "__main__":
    main()

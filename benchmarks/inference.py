"""Are the answers right, and does the command start quickly?"""

import gzip
import json
import statistics
import subprocess
import sys
import time
from itertools import islice

from harness import PAIR_VICTIM, QA_VICTIM, SENTENCE_VICTIM, Bench, main


def sst2(bench: Bench) -> None:
    bench.audit("predict", SENTENCE_VICTIM, bench.data / "sst2/dev.tsv")


def mnli(bench: Bench) -> None:
    first = bench.work / "mnli-first-1000.jsonl"
    with gzip.open(bench.data / "mnli/dev_matched.jsonl.gz") as file:
        first.write_bytes(b"".join(islice(file, 1000)))
    bench.audit("predict", PAIR_VICTIM, first)


def qa(bench: Bench) -> None:
    """Against the spans of transformers 4.57's question-answering pipeline."""
    reference = bench.data.parent / "reference/qa-pipeline.jsonl"
    rows = [json.loads(line) for line in reference.read_bytes().splitlines()]
    ours = [json.loads(line) for line in bench.audit("predict", QA_VICTIM, reference).splitlines()]
    same, inside = [], []
    for row, answer in zip(rows, ours, strict=True):
        same.append(all(row["expected"][key] == answer[key] for key in ("answer", "start", "end")))
        inside.append(row["context"][answer["start"] : answer["end"]] == answer["answer"])
    print(f"  same span: {sum(same)} of {len(same)}, and {sum(same[-20:])} of the 20 long passages")
    print(f"  offsets give the answer: {sum(inside)} of {len(inside)}")


def start_up(bench: Bench) -> None:
    times = []
    for _ in range(10):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "nlpaudit", "--help"], capture_output=True, check=True
        )
        times.append(time.perf_counter() - start)
    print(f"  audit --help: median {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main(__doc__, sst2, mnli, qa, start_up)

"""Are the answers right, and how fast do they come?"""

import gzip
import json
import statistics
import subprocess
import sys
import time
from itertools import islice

from harness import PAIR_VICTIM, QA_VICTIM, SENTENCE_VICTIM, Bench, main
from nlpaudit import DataSettings, ModelSettings, Progress
from nlpaudit.model import libraries
from nlpaudit.workflows.inputs import open_inputs, queries_of


def sst2(bench: Bench) -> None:
    bench.audit("predict", SENTENCE_VICTIM, bench.data / "sst2/dev.tsv")


def int8(bench: Bench) -> None:
    bench.audit("predict", SENTENCE_VICTIM, bench.data / "sst2/dev.tsv", "--precision", "int8")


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


def speed(bench: Bench) -> None:
    """Text in, answers out, on SST-2 dev. The engines take turns, so drift hits both alike."""
    data = DataSettings(bench.data / "sst2/dev.tsv")
    inputs = open_inputs(ModelSettings(SENTENCE_VICTIM, device="cpu"), data, Progress())
    queries = queries_of(inputs.examples)
    pipeline = libraries.transformers().pipeline(
        "text-classification", SENTENCE_VICTIM, device="cpu"
    )
    engines = {
        "nlpaudit fp32": lambda batch: [answer.label for answer in inputs.loaded.model(batch)],
        "pipeline, batches of 32": lambda batch: [
            reply["label"] for reply in pipeline([query.text for query in batch], batch_size=32)
        ],
    }
    rates, labels = {name: [] for name in engines}, {}
    for _ in range(2):
        for name, engine in engines.items():
            engine(queries[:32])
            start = time.perf_counter()
            labels[name] = engine(queries)
            rates[name].append(len(queries) / (time.perf_counter() - start))
    for name, measured in rates.items():
        print(f"  {name}: {', '.join(f'{rate:.1f}' for rate in measured)} queries a second")
    ours, theirs = map(statistics.fmean, rates.values())
    differing = sum(one != other for one, other in zip(*labels.values(), strict=True))
    print(f"  ratio {ours / theirs:.2f}; {differing} labels differ")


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
    main(__doc__, sst2, int8, mnli, qa, speed, start_up)

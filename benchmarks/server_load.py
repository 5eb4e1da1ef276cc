"""`audit serve` with every defence on, against its peers and under overload."""

import sys
from pathlib import Path

import numpy as np

from harness import SENTENCE_VICTIM, Bench, main
from protected import sentence_workspace, texts
from servers import guarded, infinity, running

MARKS = 0.005
TURNS = 6
"""Every server has this many turns, and answers one half of the rows in each."""


def dev(bench: Bench) -> list[str]:
    return [query.text for query in texts(bench.data / "sst2/dev.tsv", skip=1)]


def throughput(bench: Bench) -> None:
    """The servers take turns, since the machine's speed drifts."""
    rows, source = dev(bench), sentence_workspace(bench).root
    fastest = "--precision", "fastest"
    with (
        guarded(bench, source, SENTENCE_VICTIM, rate=MARKS) as (in_fp32, _),
        guarded(bench, source, SENTENCE_VICTIM, *fastest, rate=MARKS) as (at_fastest, _),
        infinity(bench, SENTENCE_VICTIM) as theirs,
    ):
        theirs.path, theirs.body = "/classify", lambda text: {"input": [text]}
        ours = {"audit serve": in_fp32, "audit serve --precision fastest": at_fastest}
        servers = ours | {"Infinity": theirs}
        for name, server in servers.items():
            server.closed_loop(rows[-32:], 8)
            server.measure(name, rows[:60], 1)
        speeds = {name: [] for name in servers}
        for turn in range(TURNS):
            # The number makes each text new, since the detector does less for a repeated one.
            half = [f"{text} {turn}" for text in rows[turn % 2 :: 2]]
            for name, server in servers.items():
                speeds[name].append(server.measure(name, half, 32))
    for name in servers:
        ratios = np.divide(speeds[name], speeds["Infinity"])
        print(
            f"  {name}, in the median turn: {np.median(speeds[name]):.1f} a second,",
            f"{np.median(ratios):.2f} times Infinity ({ratios.min():.2f} to {ratios.max():.2f})",
        )


def pipeline(bench: Bench) -> None:
    """This is what many owners run: FastAPI around the transformers pipeline."""
    rows = dev(bench)
    with running([sys.executable, Path(__file__).with_name("peer.py"), SENTENCE_VICTIM]) as server:
        server.closed_loop(rows[-32:], 8)
        server.measure("FastAPI and the pipeline", rows[:100], 1)
        server.measure("FastAPI and the pipeline", rows[:300], 32)


def overload(bench: Bench) -> None:
    with guarded(bench, sentence_workspace(bench).root, SENTENCE_VICTIM, rate=MARKS) as (server, _):
        server.flood(dev(bench), 10 * server.closed_loop(dev(bench)[:400], 32)[0])


if __name__ == "__main__":
    main(__doc__, throughput, pipeline, overload)

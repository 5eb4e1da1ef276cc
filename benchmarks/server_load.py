"""`audit serve` with every defence on, against its peers and under overload."""

import sys
from pathlib import Path

from harness import SENTENCE_VICTIM, Bench, main
from protected import sentence_workspace, texts
from servers import guarded, infinity, running

MARKS = 0.005


def dev(bench: Bench) -> list[str]:
    return [query.text for query in texts(bench.data / "sst2/dev.tsv", skip=1)]


def throughput(bench: Bench) -> None:
    """The servers take turns, since the machine's speed drifts."""
    rows, source = dev(bench), sentence_workspace(bench).root
    peer = sys.executable, Path(__file__).with_name("peer.py"), SENTENCE_VICTIM
    with (
        guarded(bench, source, SENTENCE_VICTIM, rate=MARKS) as (ours, _),
        infinity(bench, SENTENCE_VICTIM) as theirs,
        running(peer) as plain,
    ):
        theirs.path, theirs.body = "/classify", lambda text: {"input": [text]}
        servers = {"audit serve": ours, "Infinity": theirs, "FastAPI and the pipeline": plain}
        for name, server in servers.items():
            server.closed_loop(rows[-32:], 8)
            server.measure(name, rows[:100], 1)
        plain.measure("FastAPI and the pipeline", rows[:300], 32)
        turns = [
            [servers[name].measure(name, rows, 32) for name in ("audit serve", "Infinity")]
            for _ in range(2)
        ]
    one, other = map(max, zip(*turns, strict=True))
    print(f"  {one / other:.2f} times Infinity")


def overload(bench: Bench) -> None:
    with guarded(bench, sentence_workspace(bench).root, SENTENCE_VICTIM, rate=MARKS) as (server, _):
        server.flood(dev(bench), 10 * server.closed_loop(dev(bench)[:400], 32)[0])


if __name__ == "__main__":
    main(__doc__, throughput, overload)

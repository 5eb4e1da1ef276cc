"""The guard's cost, what its timing gives away, and how often it accuses the innocent.

These run on the tests' simulated service, and read nothing from the data folder.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from harness import Bench, main
from nlpaudit import Guard
from nlpaudit.progress import Notices
from nlpaudit.verification.case import open_case
from nlpaudit.verification.suspects import SuspectReplies
from nlpaudit.verification.verdict import decide

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import simulation

KEYS = 1000


def _time_calls(
    bench: Bench, count: int, rate: float, hide_delay: bool
) -> list[tuple[bool, float]]:
    """For single-query calls of 32 tokens: whether each was selected, and its seconds."""
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        simulation.start(folder, rate)
        times = []
        with Guard(folder, hide_delay=hide_delay) as guard:
            for n in range(count):
                call = [simulation.query(n)], [[*range(31), n]], [simulation.answer(n)]
                start = time.perf_counter()
                guard.protect(*call, account="customer")
                times.append(time.perf_counter() - start)
        selected = {simulation.number_of(r.texts[0]) for r in simulation.records(folder)}
    return [(n in selected, seconds) for n, seconds in enumerate(times)]


def cost(bench: Bench) -> None:
    plain = [
        seconds for selected, seconds in _time_calls(bench, 50_000, 0.001, False) if not selected
    ]
    mean, median = 1e6 * statistics.fmean(plain), 1e6 * statistics.median(plain)
    print(f"  a query that is not selected: mean {mean:.1f}, median {median:.1f} microseconds")


def timing(bench: Bench) -> None:
    for hide_delay in (False, True):
        calls = _time_calls(bench, 10_000, 0.005, hide_delay)
        medians = [
            1e3 * statistics.median(s for k, s in calls if k == kind) for kind in (True, False)
        ]
        print(
            f"  hide_delay={hide_delay}: median {medians[0]:.3f} ms selected, {medians[1]:.3f} ms "
            f"not; AUROC of delay {roc_auc_score(*zip(*calls, strict=True)):.3f}"
        )


def _p_values(key: int) -> dict[str, float]:
    # In memory where there is such a folder, since durability is not what is measured here.
    memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(dir=memory) as folder:
        workspace = simulation.start(folder, 0.2, key, **simulation.EVERY_RULE)
        with Guard(folder, hide_delay=False) as guard:
            simulation.awkward_traffic(guard, key)
        case = open_case(workspace, (), None)
    found = {}
    for name, model in simulation.INNOCENTS.items():
        replies = {id: model(simulation.number_of(q.text)) for id, q in case.probes.items()}
        for labels_only in (False, True):
            report = decide(case, SuspectReplies({}, replies), 0.05, labels_only, Notices(None))
            found[f"{name}, {'labels' if labels_only else 'scores'}"] = report.p_value
    return found


def innocents(bench: Bench) -> None:
    results = Parallel(n_jobs=2)(delayed(_p_values)(key) for key in range(KEYS))
    for name in results[0]:
        values = [result[name] for result in results]
        shares = ", ".join(f"p < {a}: {sum(p < a for p in values)}" for a in (0.05, 0.01, 0.001))
        print(f"  {name}, of {KEYS} keys: {shares}; least {min(values):.1e}")


if __name__ == "__main__":
    main(__doc__, cost, timing, innocents)

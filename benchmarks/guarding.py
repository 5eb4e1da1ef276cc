"""The guard's cost, what its timing gives away, and how often it accuses the innocent.

These run on the tests' simulated service, and read nothing from the data folder.
"""

import logging
import math
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from harness import Bench, main
from nlpaudit import Guard
from nlpaudit.progress import Notices
from nlpaudit.watermark.verification.case import open_case
from nlpaudit.watermark.verification.suspects import SuspectReplies
from nlpaudit.watermark.verification.verdict import decide
from nlpaudit_watermark.evidence.betting import log_p_value
from nlpaudit_watermark.evidence.records import FRESH
from nlpaudit_watermark.keys import Key

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import simulation

KEYS = 300
DRAWN_KEYS = 100_000
RESTORED_KEYS = 100
# In memory where there is such a folder, since durability is not what is measured.
MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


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
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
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


def _after_a_rollback(key: int) -> tuple[bool, float]:
    """Whether an honest account is named, and the p-value of an independent model.

    A thief sends a public set, and the whole workspace is put back. An honest account sends half of
    that set. Of the other half, the thief sends what makes the independent model look guilty.
    """
    framed = simulation.INNOCENTS["an independent model"]
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        live, then = Path(folder, "live"), Path(folder, "then")
        workspace = simulation.start(live, 0.2, key, min_tokens=0)
        simulation.serve(range(5000, 5040), "shop", live)
        shutil.copytree(live, then)
        stolen = simulation.serve(range(1100), "thief", live)
        shutil.rmtree(live)
        then.rename(live)
        chosen = [n for n in range(300, 1100) if framed(n).label == stolen[n].label]
        simulation.serve(range(300), "honest", live)
        simulation.serve(chosen, "thief", live)
        case = open_case(workspace, (), None)
    reports = []
    for model in (simulation.copy_of(stolen), framed):
        replies = {id: model(simulation.number_of(q.text)) for id, q in case.probes.items()}
        reports.append(decide(case, SuspectReplies({}, replies), 1e-6, False, Notices(None)))
    return any(a.named and a.account == "honest" for a in reports[0].accounts), reports[1].p_value


def rollbacks(bench: Bench) -> None:
    logging.getLogger("nlpaudit.guard").disabled = True
    named, values = zip(*map(_after_a_rollback, range(RESTORED_KEYS)), strict=True)
    shares = ", ".join(f"p < {a}: {sum(p < a for p in values)}" for a in (0.05, 1e-6))
    print(
        f"  of {RESTORED_KEYS} keys: honest account named {sum(named)}; independent model "
        f"{shares}; least {min(values):.1e}"
    )


def _p_value_after_a_loss(number: int, is_fresh: bool) -> float:
    """Test a model that a client tries to frame, on a history whose first half is lost.

    A lost replica and a rollback both leave that. The client saw its queries' draws there, and
    sends again those that make the model look guilty. It stops when the test is going its way.
    """
    key = Key(simulation.secret(number))
    rng = random.Random(number)

    def draw(query: int) -> bool:
        salt = FRESH + rng.randbytes(16).hex() if is_fresh else ""
        return key.is_mark(query.to_bytes(4), salt)

    # The model gives the marks' wrong answer on every third query.
    resent = [query for query in range(150) if draw(query) == (query % 3 == 0)]
    leanings = np.array([query % 3 == 0 for query in resent], float)
    marked = np.array([draw(query) for query in resent])
    return math.exp(log_p_value(leanings, np.zeros(len(resent)), marked))


def many_keys(bench: Bench) -> None:
    """Run the draws and the test without a guard or a ledger, which would take hours."""
    for name, is_fresh, keys in (("fresh draws", True, DRAWN_KEYS), ("fixed draws", False, 1000)):
        p = np.array([_p_value_after_a_loss(number, is_fresh) for number in range(keys)])
        counts = {alpha: int((p < alpha).sum()) for alpha in (0.05, 1e-3, 1e-4, 1e-6)}
        print(f"  {name}, of {keys:,} keys, with no correction: {counts}; least {p.min():.1e}")


def damage(bench: Bench) -> None:
    """Seconds until an idle guard counts it, on a ledger of 10,000 records."""
    logging.getLogger("nlpaudit.guard").disabled = True
    for name, start, length in (("emptied", 0, 0), ("halved", 0.5, 0), ("8 KB zeroed", 0.5, 8192)):
        with tempfile.TemporaryDirectory(dir=bench.work) as folder:
            simulation.start(folder, 0.2, min_tokens=0)
            simulation.serve(range(10_000), folder=folder)
            path = Path(folder, "ledger.sqlite")
            with Guard(folder, hide_delay=False) as guard:
                simulation.send(guard, [0])
                time.sleep(1.2)
                with path.open("r+b") as file:
                    file.seek(int(start * path.stat().st_size) // 4096 * 4096)
                    file.write(bytes(length)) if length else file.truncate()
                since = time.perf_counter()
                while "unreadable" not in guard.counts and time.perf_counter() < since + 60:
                    time.sleep(0.01)
                seconds = time.perf_counter() - since
                marks = simulation.altered(simulation.send(guard, range(20_000, 20_200)))
        print(f"  {name}: counted after {seconds:.2f} s; then {len(marks)} marks in 200 queries")


if __name__ == "__main__":
    main(__doc__, cost, timing, innocents, rollbacks, many_keys, damage)

"""The guard's cost, what its timing gives away, and how often it accuses the innocent.

These run on the tests' simulated service, and read nothing from the data folder.
"""

import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from harness import Bench, main
from nlpaudit import Guard
from nlpaudit.progress import Notices
from nlpaudit.storage.high_water import STATE_VARIABLE
from nlpaudit.verification.case import open_case
from nlpaudit.verification.suspects import SuspectReplies
from nlpaudit.verification.verdict import decide
from nlpaudit.workflows.watermark import restoring

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import simulation

KEYS = 1000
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
    with (
        tempfile.TemporaryDirectory(dir=MEMORY) as folder,
        mock.patch.dict(os.environ, {STATE_VARIABLE: folder}),
    ):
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


def _after_a_rollback(key: int, keep_the_mark: bool) -> tuple[bool, float]:
    """Whether an honest account is named, and the p-value of an independent model.

    A thief sends a public set, and the whole workspace is put back. An honest account sends half of
    that set. Of the other half, the thief sends what makes the independent model look guilty.
    """
    framed = simulation.INNOCENTS["an independent model"]
    with (
        tempfile.TemporaryDirectory(dir=MEMORY) as folder,
        mock.patch.dict(os.environ, {STATE_VARIABLE: f"{folder}/state"}),
    ):
        live, then = Path(folder, "live"), Path(folder, "then")
        workspace = simulation.start(live, 0.2, key, min_tokens=0)
        simulation.serve(range(5000, 5040), "shop", live)
        shutil.copytree(live, then)
        stolen = simulation.serve(range(1100), "thief", live)
        shutil.rmtree(live)
        then.rename(live)
        if not keep_the_mark:
            shutil.rmtree(f"{folder}/state")
        chosen = [n for n in range(300, 1100) if framed(n).label == stolen[n].label]
        for again in range(1 + keep_the_mark):
            if again:
                restoring.restore(workspace, None, None, Notices(None))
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
    for keep_the_mark, keys in ((False, RESTORED_KEYS // 5), (True, RESTORED_KEYS)):
        named, values = zip(
            *(_after_a_rollback(k, keep_the_mark) for k in range(keys)), strict=True
        )
        shares = ", ".join(f"p < {a}: {sum(p < a for p in values)}" for a in (0.05, 1e-6))
        print(
            f"  high-water mark {'kept' if keep_the_mark else 'lost'}, of {keys} keys: honest "
            f"account named {sum(named)}; independent model {shares}; least {min(values):.1e}"
        )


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
    main(__doc__, cost, timing, innocents, rollbacks, damage)

"""Text in, answers out. The engines take turns, so that drift hits them alike.

`fastest` is chosen, and the peers are calibrated, on other rows than are timed or counted.
"""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from statistics import median, quantiles

from threadpoolctl import threadpool_limits

from nlpaudit import ModelSettings, Progress
from nlpaudit.model.loader import load_model
from nlpaudit.model.precision_search import MOST_CHANGED, changed, offered
from nlpaudit.report.rate import Rate
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from speed_material import Material
from speed_peers import PeerEngine, Peers, Skipped

TURNS = 6
"""A peer has two turns with each size of batch, as some runtimes compile for each new shape."""
SURE_TURNS = 3
"""After this many, an engine stops if it has under a third of the speed of the best."""
FINAL_ROUNDS = 15
"""A shared host can halve a core's speed for seconds. So a ratio is the median of many rounds."""
FINALIST_SHARE = 0.8
"""A peer is a finalist if its best turn had this share of the speed of the best in its class."""
PAUSE_SECONDS = 0.1
"""Some runtimes' threads spin on after a batch, which would slow the next engine."""
FASTEST, OUR_FP32 = "nlpaudit fastest", "nlpaudit fp32"

Ratios = Mapping[str, Sequence[float]]
"""This maps a finalist's name to how many times as fast `fastest` was in each round."""


@dataclass
class Entrant:
    name: str
    answer: Callable
    rates: list[float] = field(default_factory=list)
    rate_on_all: float | None = None
    changed: Rate | None = None
    counted_rows: int = 0

    @property
    def rate(self) -> float:
        return max(self.rates)

    @property
    def best_turn(self) -> int:
        return self.rates.index(self.rate)


@dataclass(frozen=True)
class Contest:
    task: Task
    ours: dict[str, Entrant]
    peers: list[Entrant]
    reference: list
    """These are our fp32 answers to all of the workload's queries."""

    def judge(self, entrant: Entrant, answers: Sequence) -> None:
        """Count the changes in answers to the first queries, by the rule that `fastest` obeys."""
        entrant.changed = changed(self.task, self.reference[: len(answers)], answers)
        entrant.counted_rows = len(answers)


class _Notices(Progress):
    def notice(self, message: str) -> None:
        print(message, flush=True)


def prepare(name: str, material: Material) -> None:
    """Convert and compile for every engine, choose `fastest`, and keep the fp32 answers."""
    with _contest(name, material) as contest:
        print(f"{len(contest.ours) + len(contest.peers)} engines are ready.", flush=True)


def race(name: str, material: Material) -> None:
    work = material.workloads[name]
    timed = work.queries[: work.timed_rows]
    # NumPy's own threads would compete with those of the engines that run several batches at once.
    with _contest(name, material) as contest, threadpool_limits(1, "blas"):
        entrants = [*contest.peers, *contest.ours.values()]
        for turn in range(TURNS):
            for entrant in entrants if turn < SURE_TURNS else _contenders(entrants):
                answers, rate = _timed(entrant, timed * material.repeats, turn)
                entrant.rates.append(rate)
                contest.judge(entrant, answers[: len(timed)])

        fastest = contest.ours[FASTEST]
        _count(contest, fastest, work.queries)
        peers = sorted(contest.peers, key=lambda peer: -peer.rate)
        within_limit = _best_within_limit(contest, peers, work.queries)
        finalists = _near_the_best(peers)
        finalists += [peer for peer in within_limit if peer not in finalists]
        rounds = _final(fastest, finalists, timed * material.repeats)

    _print_table(entrants, len(timed) * material.repeats)
    _print_ratio(rounds, within_limit, f"peer that changes under {MOST_CHANGED:.1%}")
    _print_ratio(rounds, finalists, "peer at any accuracy")


def _contenders(entrants: Sequence[Entrant]) -> list[Entrant]:
    best_rate = max(entrant.rate for entrant in entrants)
    return [entrant for entrant in entrants if entrant.rate >= best_rate / 3]


def _near_the_best(fastest_first: Sequence[Entrant]) -> list[Entrant]:
    return [peer for peer in fastest_first if peer.rate >= FINALIST_SHARE * fastest_first[0].rate]


def _best_within_limit(
    contest: Contest, fastest_first: Sequence[Entrant], queries: Sequence
) -> list[Entrant]:
    """Count changes on all the rows, until no slower peer could be the best within the limit."""
    within_limit = []
    for peer in fastest_first:
        if within_limit and peer.rate < FINALIST_SHARE * within_limit[0].rate:
            break
        _count(contest, peer, queries)
        if peer.changed.value < MOST_CHANGED:
            within_limit.append(peer)
    return within_limit


def _final(fastest: Entrant, finalists: Sequence[Entrant], queries: Sequence) -> Ratios:
    """Time each finalist right beside `fastest`, so that both meet the same state of the host."""
    ratios = defaultdict(list)
    for number in range(FINAL_ROUNDS):
        for peer in finalists:
            # They take turns at going first.
            pair = (fastest, peer) if number % 2 else (peer, fastest)
            rates = {own.name: _timed(own, queries, own.best_turn)[1] for own in pair}
            ratios[peer.name].append(rates[fastest.name] / rates[peer.name])
    return ratios


@contextmanager
def _contest(name: str, material: Material) -> Iterator[Contest]:
    """Open and warm every engine, and say which peers cannot take part."""
    work = material.workloads[name]
    settings = ModelSettings(work.model, task=work.task, device=material.device.type)
    ours = {}
    for precision in ("fp32", *offered(material.device.type == "cuda"), "fastest"):
        # The notice of `fastest` gives its recipe.
        progress = _Notices() if precision == "fastest" else Progress()
        at_precision = replace(settings, precision=precision)
        model = load_model(at_precision, None, progress, sample=work.others).model
        ours[f"nlpaudit {precision}"] = Entrant(f"nlpaudit {precision}", model)

    fp32_model = ours[OUR_FP32].answer
    folder = material.work / f"{name}-{fp32_model.fingerprint[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    rows_digest = digest([query.texts for query in work.queries])[:16]
    answers_file = folder / f"answers-{rows_digest}.pickle"
    if not answers_file.exists():
        answers_file.write_bytes(pickle.dumps(fp32_model(work.queries)))

    with ExitStack() as stack:
        peers = []
        for peer, open_peer in Peers(work, fp32_model, material, folder, stack).openers().items():
            try:
                peers.append(Entrant(peer, open_peer()))
            except Skipped as reason:
                print(f"Skipped {peer}: {reason}.", flush=True)
        for entrant in (*peers, *ours.values()):
            entrant.answer(work.queries[: work.timed_rows // 2])
        yield Contest(fp32_model.task, ours, peers, pickle.loads(answers_file.read_bytes()))


def _timed(entrant: Entrant, queries: Sequence, turn: int) -> tuple[list, float]:
    """Give an engine's answers and its rate. A peer's size of batch changes from turn to turn."""
    engine = getattr(entrant.answer, "engine", None)
    if isinstance(engine, PeerEngine):
        engine.token_budget = engine.token_budgets[turn % len(engine.token_budgets)]
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    answers = entrant.answer(queries)
    return answers, len(queries) / (time.perf_counter() - start)


def _count(contest: Contest, entrant: Entrant, queries: Sequence) -> None:
    """Run all the queries once, as the engine ran in its best turn."""
    answers, entrant.rate_on_all = _timed(entrant, queries, entrant.best_turn)
    contest.judge(entrant, answers)


def _print_table(entrants: Sequence[Entrant], timed_rows: int) -> None:
    print(f"\nQueries a second. A turn has {timed_rows} rows.\n")
    print("| Engine | Best turn | Median turn | Once on all rows | Changed | Of rows |")
    print("|---|---|---|---|---|---|")
    for entrant in sorted(entrants, key=lambda entrant: -entrant.rate):
        on_all = f"{entrant.rate_on_all:.1f}" if entrant.rate_on_all else ""
        print(
            f"| {entrant.name} | {entrant.rate:.1f} | {median(entrant.rates):.1f} | {on_all} "
            f"| {entrant.changed.value:.2%} | {entrant.counted_rows} |"
        )
    print()


def _print_ratio(ratios: Ratios, peers: Sequence[Entrant], description: str) -> None:
    """Print the ratio against whichever of these peers did best in the final."""
    if not peers:
        print(f"There is no {description}.", flush=True)
        return
    name = min((peer.name for peer in peers), key=lambda name: median(ratios[name]))
    low, middle, high = quantiles(ratios[name], n=4)
    print(
        f"{FASTEST} is {middle:.2f} times the best {description}: {name}.",
        f"Half of the rounds gave {low:.2f} to {high:.2f}.",
        flush=True,
    )

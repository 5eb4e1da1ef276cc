"""One thief against one defence, from the first query to the verdict. It runs in any process."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from nlpaudit.extraction.guarded import (
    Defence,
    GuardedModel,
    OwnerSetup,
    VictimOutputs,
    guarding,
    scratch_workspace,
)
from nlpaudit.extraction.runner import Assignment, Result, Runner
from nlpaudit.extraction.thieves import Thief
from nlpaudit.extraction.trainers import Trainer
from nlpaudit.extraction.tricks import ThiefResources, at_random_on, steal
from nlpaudit.progress import Notices
from nlpaudit.report.drill import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ALPHA
from nlpaudit.storage.files import typed
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Api, Query
from nlpaudit.verification.case import Case, open_case
from nlpaudit.verification.suspects import SuspectReplies
from nlpaudit.verification.verdict import decide

SPREAD = 5
"""The queries that a spreading thief sends from each account."""
UNGUARDED_COPY = "an unguarded copy"
INNOCENTS = ("the victim", UNGUARDED_COPY, "a random model")


@dataclass(frozen=True)
class DrillRun:
    thief: Thief
    resources: ThiefResources
    defence: Defence
    key: int
    """The number of the scratch key."""
    owner: OwnerSetup
    victim: VictimOutputs
    honest: Sequence[Query]
    """A customer's queries, on which the copy is scored too."""
    innocents: Sequence[str] = ()
    """Those of `INNOCENTS` to test in place of the thief's copy. They saw no guarded reply."""
    probe_answers: Mapping[Query, Answer] = field(default_factory=dict)
    """The victim's, to the signature's probes. Only the innocents need them."""
    batch: int = 1
    """Queries in a call to the guard."""

    @property
    def queries(self) -> list[Query]:
        own = self.resources
        return [*self.honest, *own.sent, *dict(own.own_data), *own.fresh]

    @property
    def identity(self) -> list[Any]:
        guard = self.owner.identity(self.defence), self.key
        sizes = len(self.honest), len(self.resources.queries), self.batch
        return ["drill", guard, self.innocents, sizes, self.thief.encoders, self.thief.base]


def run(drill: DrillRun, trainer: Trainer) -> tuple[list[Cell], HonestCost]:
    """A cell for the copy, or for each innocent, and what the honest customer paid."""
    thief, victim = drill.thief, drill.victim
    # Only a thief who times replies can tell that the delay is hidden, and it costs time.
    hide_delay = "drop-slow" in thief.tricks
    with scratch_workspace(drill.owner, drill.defence, drill.key) as space:
        with guarding(space, drill.owner, hide_delay) as guard:
            customer = GuardedModel(guard, victim, "honest", batch=drill.batch)
            paid = honest_cost(trainer.task, customer, drill.honest)
            per_account = SPREAD if "spread" in thief.tricks else None
            api = GuardedModel(guard, victim, "thief", per_account, drill.batch)
            if drill.innocents:
                api(drill.resources.queries)
            copy = steal(thief, victim if drill.innocents else api, trainer, drill.resources)
        case = open_case(space, (), None)
    if not drill.innocents:
        return [_judged(drill, trainer.task, case, thief.name, copy, api.alert_after)], paid

    def itself(queries: Sequence[Query]) -> list[Answer]:
        return [drill.probe_answers.get(query) or victim([query])[0] for query in queries]

    models: list[Api] = [itself, copy, at_random_on(None, itself, thief.seed)]
    apis = dict(zip(INNOCENTS, models, strict=True))
    return [_judged(drill, trainer.task, case, n, apis[n], None) for n in drill.innocents], paid


def run_all(runs: Sequence[DrillRun], runner: Runner) -> list[tuple[list[Cell], HonestCost]]:
    """In their order. Those that an earlier command finished are not run again."""
    assignments = [Assignment(_run_as_json, r, r.thief, r.queries, r.identity) for r in runs]
    values = {id(each.argument): result.value for each, result in runner.run(assignments)}
    return [typed(tuple[list[Cell], HonestCost], values[id(each)]) for each in runs]


def _run_as_json(drill: DrillRun, trainer: Trainer) -> Result:
    cells, paid = run(drill, trainer)
    return Result([[asdict(cell) for cell in cells], asdict(paid)])


def honest_cost(task: Task[Any], customer: GuardedModel, queries: Sequence[Query]) -> HonestCost:
    """The customer must be the guard's first."""
    replies = zip(customer.victim(queries), customer(queries), strict=True)
    pairs, counts = [pair for pair in replies if pair[1]], customer.guard.counts
    changed = task.changed(*zip(*pairs, strict=True)) if pairs else []
    return HonestCost(
        wrong=Rate.of(changed + [True] * (len(queries) - len(pairs))),
        score_shift=counts.get("shift_millionths", 0) / 1e6 / max(1, len(pairs)),
        alert=customer.alert_after is not None,
    )


def _judged(
    drill: DrillRun, task: Task[Any], case: Case, name: str, api: Api, alert: int | None
) -> Cell:
    probes, thief = case.probes, drill.thief
    answers = zip(probes, api(list(probes.values())), strict=True)
    replies = SuspectReplies({"name": name}, {probe: answer.to_json() for probe, answer in answers})
    full, bare = (decide(case, replies, ALPHA, only, Notices(None)) for only in (False, True))
    return Cell(
        thief=name,
        defence="",
        student=thief.training.student,
        method=thief.training.method,
        budget=thief.budget,
        queries=len(drill.resources.sent),
        agreement=Rate.of(task.unit_agreement(drill.victim(drill.honest), api(drill.honest))),
        alert_after=alert,
        verdict=full.verdict,
        p_value=full.p_value,
        marks_p_value=full.marks_p_value if drill.defence.rate else None,
        signature_p_value=full.signature.p_value if full.signature else None,
        labels_p_value=bare.p_value,
        signature_z=full.signature.z if full.signature else None,
    )

"""Plays one theft, from the first query to the verdict. It runs in any process."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any

from nlpaudit.progress import Notices
from nlpaudit.protection.guarded import (
    Defence,
    GuardedModel,
    OwnerSetup,
    VictimOutputs,
    guarding,
    scratch_workspace,
)
from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ALPHA
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.judging import judge
from nlpaudit.thieves.outcome import Quality
from nlpaudit.thieves.runner import Result
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Copy, Trainer
from nlpaudit.thieves.tricks import ThiefResources, at_random_on, steal
from nlpaudit.types import Answer, Api, Query
from nlpaudit.watermark.verification.case import Case, open_case
from nlpaudit.watermark.verification.suspects import SuspectReplies
from nlpaudit.watermark.verification.verdict import decide

SPREAD = 5
"""The queries that a spreading thief sends from each account."""
UNGUARDED_COPY = "an unguarded copy"
INNOCENTS = ("the victim", UNGUARDED_COPY, "a random model")


@dataclass(frozen=True)
class Defended:
    """The guard that stands between a thief and the model."""

    owner: OwnerSetup
    defence: Defence
    key: int = 0
    """The number of the trial key."""
    batch: int = 1
    """How many queries go to the guard in one call."""
    has_customer: bool = True
    """Whether an honest customer sends the evaluation rows first."""
    innocents: Sequence[str] = ()
    """These `INNOCENTS` are tested in place of the thief's copy. They saw no guarded reply."""
    workspace: Workspace | None = None
    """A workspace whose own defences, keys and ledger to use, in place of trial ones."""

    @property
    def identity(self) -> list[Any]:
        how = self.key, self.batch, self.has_customer, self.innocents
        return [self.owner.identity(self.defence), how]


@dataclass(frozen=True)
class Staged:
    """A theft with all that it needs to be played on another machine."""

    thief: Thief
    resources: ThiefResources
    victim: VictimOutputs
    evaluation: Mapping[Query, Answer]
    """The rows that the copy is judged on, with the model's true answers."""
    defended: Defended | None = None
    wanted_answers: Sequence[Query] = ()
    """The result holds the copy's answers to these."""
    probe_answers: Mapping[Query, Answer] = field(default_factory=dict)
    """The model's answers to the signature's probes. Only the innocents need them."""
    save: bool = False

    @property
    def queries(self) -> list[Query]:
        """List the queries that the student will read."""
        own = self.resources
        sent = [*own.sent, *dict(own.own_data), *own.fresh]
        return [*self.evaluation, *self.wanted_answers, *sent]


@dataclass(frozen=True)
class Measured:
    """What a theft came to, in a form that can be kept."""

    quality: Quality | None
    answers: list[dict[str, Any]]
    cells: list[Cell]
    """The test of the copy, or of each innocent. It is empty without a guard."""
    customer: HonestCost | None = None


def play(staged: Staged, trainer: Trainer) -> Result:
    cells: list[Cell] = []
    customer = None
    if staged.defended:
        copy, cells, customer = _through_the_guard(staged, staged.defended, trainer)
    else:
        copy = steal(staged.thief, staged.victim, trainer, staged.resources)
    # The rows are asked once, as a fine-tuned copy is slow to answer.
    asked = list(dict.fromkeys([*([] if cells else staged.evaluation), *staged.wanted_answers]))
    answers = dict(zip(asked, copy(asked), strict=True)) if asked else {}
    if cells:
        quality = cells[-1].quality
    else:
        given = [answers[query] for query in staged.evaluation]
        quality = judge(trainer.task, list(staged.evaluation.values()), given)
    wanted = [answers[query].to_json() for query in staged.wanted_answers]
    network = copy.network if staged.save else None
    files = trainer.student.saved(network()) if network else {}
    return Result(asdict(Measured(quality, wanted, cells, customer)), files)


def _through_the_guard(
    staged: Staged, defended: Defended, trainer: Trainer
) -> tuple[Copy, list[Cell], HonestCost | None]:
    thief, victim, task = staged.thief, staged.victim, trainer.task
    scratch = scratch_workspace(defended.owner, defended.defence, defended.key)
    # Only a thief who times replies can tell that the delay is hidden, and it costs time.
    hide_delay = "drop-slow" in thief.tricks
    paid = None
    with nullcontext(defended.workspace) if defended.workspace else scratch as space:
        with guarding(space, defended.owner, hide_delay) as guard:
            if defended.has_customer:
                customer = GuardedModel(guard, victim, "customer", batch=defended.batch)
                paid = honest_cost(task, customer, list(staged.evaluation))
            per_account = SPREAD if "spread" in thief.tricks else None
            api = GuardedModel(guard, victim, "thief", per_account, defended.batch)
            if defended.innocents:
                api(staged.resources.queries)
            copy = steal(thief, victim if defended.innocents else api, trainer, staged.resources)
        case = open_case(space, (), None)
    if not defended.innocents:
        return copy, [_tested(staged, task, case, thief.name, copy, api.alert_after)], paid

    def itself(queries: Sequence[Query]) -> list[Answer]:
        return [staged.probe_answers.get(query) or victim([query])[0] for query in queries]

    models: list[Api] = [itself, copy, at_random_on(None, itself, thief.seed)]
    apis = dict(zip(INNOCENTS, models, strict=True))
    cells = [_tested(staged, task, case, name, apis[name], None) for name in defended.innocents]
    return copy, cells, paid


def honest_cost(task: Task[Any], customer: GuardedModel, queries: Sequence[Query]) -> HonestCost:
    """Measure what the guard's first customer pays."""
    replies = zip(customer.victim(queries), customer(queries), strict=True)
    pairs = [(true, given) for true, given in replies if given]
    changed = task.changed(*zip(*pairs, strict=True)) if pairs else []
    total_shift = customer.guard.counts.get("shift_millionths", 0) / 1e6
    return HonestCost(
        wrong=Rate.of(changed + [True] * (len(queries) - len(pairs))),
        score_shift=total_shift / max(1, len(pairs)),
        alert=customer.alert_after is not None,
    )


def _tested(
    staged: Staged, task: Task[Any], case: Case, name: str, api: Api, alert: int | None
) -> Cell:
    assert staged.defended is not None
    probes, thief = case.probes, staged.thief
    answers = zip(probes, api(list(probes.values())), strict=True)
    replies = SuspectReplies({"name": name}, {probe: answer.to_json() for probe, answer in answers})
    on_scores = decide(case, replies, ALPHA, False, Notices(None))
    on_labels = decide(case, replies, ALPHA, True, Notices(None))
    true = list(staged.evaluation.values())
    given = api(list(staged.evaluation))
    signature = on_scores.signature
    return Cell(
        thief=name,
        defence="",
        source=thief.source,
        student=thief.training.student,
        method=thief.training.method,
        tricks=list(thief.tricks),
        budget=thief.budget,
        queries=len(staged.resources.sent),
        agreement=Rate.of(task.unit_agreement(true, given)),
        quality=judge(task, true, given),
        alert_after=alert,
        verdict=on_scores.verdict,
        p_value=on_scores.p_value,
        marks_p_value=on_scores.marks_p_value if staged.defended.defence.rate else None,
        signature_p_value=signature.p_value if signature else None,
        labels_p_value=on_labels.p_value,
        signature_z=signature.z if signature else None,
    )

"""This puts the real guard between a simulated thief and the model, and then tests the copy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

from nlpaudit.progress import Notices
from nlpaudit.protection.guarded import (
    Defence,
    GuardedModel,
    OwnerSetup,
    guarding,
    scratch_workspace,
)
from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ALPHA
from nlpaudit.storage.files import validated
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.judging import judge
from nlpaudit.thieves.outcome import Quality
from nlpaudit.thieves.simulation import Played
from nlpaudit.thieves.staging import DefendedCopy, Staged
from nlpaudit.thieves.stealing import steal, tricks_of
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Copy, Trainer
from nlpaudit.thieves.tricks.serving import at_random_on
from nlpaudit.types import Answer, Api, Query
from nlpaudit.watermark.verification.case import Case, open_case
from nlpaudit.watermark.verification.suspects import SuspectReplies
from nlpaudit.watermark.verification.verdict import decide

UNGUARDED_COPY = "an unguarded copy"
THE_VICTIM = "the victim"
RANDOM_MODEL = "a random model"
INNOCENTS = (THE_VICTIM, UNGUARDED_COPY, RANDOM_MODEL)
"""A drill tests these models too, to check that the watermark is not found where it is absent."""


@dataclass(frozen=True)
class Defended:
    """This is the `Defender` that `protect`, `drill` and the tour hand to the simulation."""

    owner: OwnerSetup
    defence: Defence
    key: int = 0
    """This is the number of the trial key."""
    batch: int = 1
    """This many queries go to the guard in one call."""
    has_customer: bool = True
    """If this is true, an honest customer sends the evaluation rows first."""
    innocents: Sequence[str] = ()
    """These `INNOCENTS` are tested in place of the thief's copy. They saw no guarded reply."""
    workspace: Workspace | None = None
    """If this is set, its own defences, keys and ledger are used in place of trial ones."""

    @property
    def identity(self) -> list[Any]:
        options = self.key, self.batch, self.has_customer, self.innocents
        return [self.owner.identity(self.defence), options]

    @property
    def is_a_check(self) -> bool:
        return bool(self.innocents)

    @property
    def probes(self) -> list[Query]:
        """These are the signature's probes, if the victim itself is to be tested on them."""
        if THE_VICTIM not in self.innocents or self.owner.signature is None:
            return []
        specs = self.owner.signature.spec.with_earlier
        return [Query(*texts) for spec in specs for texts in spec.texts]

    def play(self, staged: Staged, trainer: Trainer) -> DefendedCopy:
        """Serve the customer and the thief through the guard, and test the copy as a suspect."""
        thief = staged.thief
        task = trainer.task
        tricks = tricks_of(thief)
        # Only a thief who times replies can tell that the delay is hidden, and it costs time.
        hide_delay = any(trick.times_replies for trick in tricks)
        per_account = min(
            (trick.queries_per_account for trick in tricks if trick.queries_per_account),
            default=None,
        )
        customer_paid = None
        with self._open_workspace() as workspace:
            with guarding(workspace, self.owner, hide_delay) as guard:
                if self.has_customer:
                    customer = GuardedModel(guard, staged.victim, "customer", batch=self.batch)
                    customer_paid = honest_cost(task, customer, list(staged.evaluation))
                api = GuardedModel(guard, staged.victim, "thief", per_account, self.batch)
                if self.innocents:
                    # The ledger gets a theft's records, and the copy sees none of the replies.
                    api(staged.resources.queries)
                    copy = steal(thief, staged.victim, trainer, staged.resources)
                else:
                    copy = steal(thief, api, trainer, staged.resources)
            case = open_case(workspace, (), None)
        if self.innocents:
            models = _innocent_models(staged, copy)
            cells = [self._test(staged, task, case, name, models[name]) for name in self.innocents]
        else:
            cell = self._test(staged, task, case, thief.name, copy)
            cells = [replace(cell, alert_after=api.alert_after)]
        quality = cells[-1].quality
        assert quality is not None
        return DefendedCopy(copy, quality, asdict(_Findings(cells, customer_paid)))

    def _open_workspace(self) -> AbstractContextManager[Workspace]:
        if self.workspace:
            return nullcontext(self.workspace)
        return scratch_workspace(self.owner, self.defence, self.key)

    def _test(self, staged: Staged, task: Task[Any], case: Case, name: str, api: Api) -> Cell:
        """Test a model as `audit watermark verify` would, and judge it as a copy."""
        thief = staged.thief
        probes = case.probes
        answers = zip(probes, api(list(probes.values())), strict=True)
        by_probe = {probe: answer.to_json() for probe, answer in answers}
        replies = SuspectReplies({"name": name}, by_probe)
        on_scores = decide(case, replies, ALPHA, labels_only=False, notices=Notices(None))
        on_labels = decide(case, replies, ALPHA, labels_only=True, notices=Notices(None))
        true_answers = list(staged.evaluation.values())
        suspect_answers = api(list(staged.evaluation))
        marks_p_value = on_scores.marks_p_value if self.defence.rate else None
        signature_p_value = None
        signature_z = None
        if on_scores.signature:
            signature_p_value = on_scores.signature.p_value
            signature_z = on_scores.signature.z
        return Cell(
            thief=name,
            defence="",
            source=thief.source,
            student=thief.training.student,
            method=thief.training.method,
            tricks=list(thief.tricks),
            budget=thief.budget,
            queries=len(staged.resources.sent),
            agreement=Rate.of(task.comparison.agreement(true_answers, suspect_answers)),
            quality=judge(task, true_answers, suspect_answers),
            alert_after=None,
            verdict=on_scores.verdict,
            p_value=on_scores.p_value,
            marks_p_value=marks_p_value,
            signature_p_value=signature_p_value,
            labels_p_value=on_labels.p_value,
            signature_z=signature_z,
        )


@dataclass(frozen=True)
class _Findings:
    """This is the part of a theft's kept result that the guard adds."""

    cells: list[Cell]
    customer: HonestCost | None


@dataclass(frozen=True)
class DefendedTheft:
    """This is what a theft through the guard came to."""

    thief: Thief
    defended: Defended
    quality: Quality
    cells: Sequence[Cell]
    """They hold the test of the copy, or of each innocent model."""
    customer: HonestCost | None

    @classmethod
    def of(cls, played: Played) -> "DefendedTheft":
        """Read the result of an attempt whose defender was a `Defended`."""
        attempt = played.attempt
        assert isinstance(attempt.defender, Defended)
        findings = validated(_Findings, played.findings)
        return cls(
            attempt.thief, attempt.defender, played.quality, findings.cells, findings.customer
        )


def _innocent_models(staged: Staged, unguarded_copy: Copy) -> dict[str, Api]:
    """Give each of the `INNOCENTS` by its name."""

    def victim(queries: Sequence[Query]) -> list[Answer]:
        return [staged.probe_answers.get(query) or staged.victim([query])[0] for query in queries]

    random_model = at_random_on(None, victim, staged.thief.seed)
    return {THE_VICTIM: victim, UNGUARDED_COPY: unguarded_copy, RANDOM_MODEL: random_model}


def honest_cost(task: Task[Any], customer: GuardedModel, queries: Sequence[Query]) -> HonestCost:
    """Measure what the guard's first customer pays. A rejected query counts as a wrong answer."""
    true_answers = []
    served_answers = []
    for true, served in zip(customer.victim(queries), customer(queries), strict=True):
        if served:
            true_answers.append(true)
            served_answers.append(served)
    changed = task.comparison.changed(true_answers, served_answers) if served_answers else []
    rejected = [True] * (len(queries) - len(served_answers))
    # The guard's count covers all accounts, which is why this customer must be the first.
    total_shift = customer.guard.counts.get("shift_millionths", 0) / 1e6
    return HonestCost(
        wrong=Rate.of(changed + rejected),
        score_shift=total_shift / max(1, len(served_answers)),
        alert=customer.alert_after is not None,
    )

"""One thief against one defence, from the first query to the verdict. It runs in any process."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlpaudit.extraction.jobs import Place
from nlpaudit.extraction.trainers import Bench, FineTuner, Transcript
from nlpaudit.progress import Notices
from nlpaudit.report.drill import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ALPHA
from nlpaudit.storage.cache import Cache
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Api, Query
from nlpaudit.verification.case import Case, open_case
from nlpaudit.verification.suspects import SuspectReplies
from nlpaudit.verification.verdict import decide
from nlpaudit.workflows.drill import arena, tricks
from nlpaudit.workflows.drill.defences import Defence
from nlpaudit.workflows.drill.labelling import Labelled
from nlpaudit.workflows.drill.settings import THIEVES, DrillSettings, Thief
from nlpaudit.workflows.scan.settings import ScanSettings

INNOCENTS = "innocents"
"""In place of a thief's name: the WIKI thief sends, and models that saw no reply are tested."""
UNGUARDED_COPY = "an unguarded copy"


@dataclass(frozen=True, kw_only=True)
class Bout:
    thief: str
    defence: tuple[str, Defence]
    owner: arena.Owner
    task: Task[Any]
    settings: DrillSettings
    sent: Sequence[Labelled]
    honest: Sequence[Labelled]
    """A customer's queries, on which the copy is scored too."""
    own_data: Transcript = ()
    fresh: Sequence[Query] = ()
    probe_answers: Transcript = ()
    """The victim's, to the signature's probes."""


def fight(bout: Bout, place: Place) -> tuple[list[Cell], HonestCost]:
    thief, task, settings = THIEVES.get(bout.thief, Thief()), bout.task, bout.settings
    with tempfile.TemporaryDirectory(prefix="nlpaudit-drill-") as scratch:
        space = arena.set_up(Path(scratch), bout.owner, bout.defence[1], settings.seed)
        # Only a thief who times replies can tell that the delay is hidden, and it costs time.
        with arena.guarding(space, bout.owner.fingerprint, thief.trick == "drop-slow") as guard:
            paid = arena.honest_cost(
                task, bout.honest, arena.send(guard, bout.honest, "honest", None)
            )
            replies = arena.send(guard, bout.sent, "thief", thief.per_account)
        case = open_case(space, (), None)
        schedule, memo = ScanSettings(epochs=settings.epochs), Cache.of(space)
        bench = Bench(task, schedule, place.device, memo, place.progress)
        trainer = FineTuner(place.student, bench)
        means = tricks.Means(trainer, settings.seed, bout.own_data, bout.fresh)
        if bout.thief == INNOCENTS:
            return [
                _judged(bout, case, *pair, None) for pair in _innocents(bout, means).items()
            ], paid
        transcript = tricks.kept(thief, task, [row.query for row in bout.sent], replies)
        copy = tricks.suspect(thief, transcript, means)
        return [_judged(bout, case, bout.thief, copy, arena.first_alert(replies))], paid


def _innocents(bout: Bout, means: tricks.Means) -> Mapping[str, Api]:
    sent = [(row.query, row.output.answer) for row in bout.sent]
    honest = [(row.query, row.output.answer) for row in bout.honest]
    victim = _each(dict([*sent, *honest, *bout.probe_answers]).__getitem__)
    true = tricks.kept(
        Thief(), bout.task, [q for q, _ in sent], [arena.Reply(a, 0, False) for _, a in sent]
    )
    return {
        "the victim": victim,
        UNGUARDED_COPY: tricks.suspect(Thief(), true, means),
        "a random model": tricks.at_random_on(None, victim, means.seed),
    }


def _each(answer: Callable[[Query], Answer]) -> Api:
    return lambda queries: list(map(answer, queries))


def _judged(bout: Bout, case: Case, name: str, api: Api, alert: int | None) -> Cell:
    probes, defence = case.probes, bout.defence[1]
    answers = zip(probes, api(list(probes.values())), strict=True)
    suspect_replies = SuspectReplies(
        {"name": name}, {probe: answer.to_json() for probe, answer in answers}
    )
    full, bare = (
        decide(case, suspect_replies, ALPHA, only, Notices(None)) for only in (False, True)
    )
    given = api([row.query for row in bout.honest])
    return Cell(
        thief=name,
        defence=bout.defence[0],
        queries=len(bout.sent),
        agreement=Rate.of(bout.task.agreement([row.output.answer for row in bout.honest], given)),
        alert_after=alert,
        verdict=full.verdict,
        p_value=full.p_value,
        marks_p_value=full.marks_p_value if defence.rate else None,
        signature_p_value=full.signature.p_value if full.signature else None,
        labels_p_value=bare.p_value,
    )

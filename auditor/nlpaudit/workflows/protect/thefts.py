"""Plays the scan's thief, and its cleverer kin, through the real guard on scratch keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import AuditError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.drill_run import DrillRun, run_all
from nlpaudit.extraction.guarded import Defence, OwnerSetup, VictimOutputs
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.thieves import BEST, SCAN, VECTOR_TRICKS, Thief, parse_thief
from nlpaudit.extraction.tricks import equip, obstacle
from nlpaudit.report.base import Skip
from nlpaudit.report.protect import ESCAPES, SOMETIMES, TRACED, USELESS, Theft
from nlpaudit.settings import ALPHA
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query

THIEVES = {
    SCAN: "the scan's own",
    BEST: "the scan's strongest",
    "labels": "keeps only the labels",
    f"{BEST}+labels": "the strongest, only the labels",
    "fluent": "sends fluent prose",
    "fluent+labels": "fluent prose, only the labels",
    "written": "has a language model write queries",
    "in-domain": "sends text like your traffic",
    "read-out": "reads the signature out",
    "regress-out": "regresses it out, with your base",
    "rotate+halve": "rotates and halves the space",
    "drop-top": "removes its top components",
    "whiten": "whitens the space",
}
_SMALLER = (8, 4, 2)
"""The scan's thief also tries these fractions of its budget."""
_BATCH = 250


def _applies(name: str, task: Task[Any]) -> bool:
    words = set(name.split("+"))
    if words & set(VECTOR_TRICKS):
        return task.can(Capability.VECTORS)
    if words & {"read-out", "regress-out"}:
        return task.can(Capability.UNSIGNING)
    return "labels" not in words or task.kind.fixed_classes or task.can(Capability.BARE_LABELS)


def is_reliable(traced: int, keys: int) -> bool:
    return traced >= math.ceil(0.8 * keys)


@dataclass(frozen=True)
class Simulation:
    owner: OwnerSetup
    defence: Defence
    oracle: Oracle
    runner: Runner
    sources: Sources
    honest: Sequence[Query]
    baseline: float

    def play(
        self, scans: Thief, best: Thief | None, writes: bool, keys: int
    ) -> tuple[list[Theft], list[Skip]]:
        """Without a signature only the scan's thieves play, as marks do not depend on the text."""
        task, names = self.sources.task, list(THIEVES) if self.defence.signature else [SCAN, BEST]
        absent = {BEST: best is None, "written": not writes}
        names = [n for n in names if _applies(n, task) and not absent.get(n.split("+")[0])]
        smaller = [replace(scans, budget=scans.budget // part) for part in _SMALLER]
        # As the scan does, whose cheapest theft is often this one.
        smaller += [replace(best, budget=best.budget // 4)] if best else []
        thieves = [thief for thief in smaller if self.defence.signature and thief.budget >= 100]
        thieves += [parse_thief(name, scans, scans, best) for name in names]
        thieves.sort(key=lambda thief: names.index(thief.name))
        thefts, skips, victim = [], [], VictimOutputs(self.oracle)
        for thief in thieves:
            try:
                if reason := obstacle(thief, self.sources):
                    raise AuditError(reason)
                thefts.append(self._theft(thief, keys, victim))
            except AuditError as error:
                # The defences are in place by now, so one thief must not cost the others' results.
                skips.append(Skip(thief.name, str(error)))
        return thefts, skips

    def _theft(self, thief: Thief, keys: int, victim: VictimOutputs) -> Theft:
        resources = equip(thief, self.sources, self.oracle, self.runner)
        victim.rows([*self.honest, *resources.sent], f"Labelling {thief.name} queries")
        first = DrillRun(thief, resources, self.defence, 0, self.owner, victim, self.honest)
        runs = [replace(first, key=number, batch=_BATCH) for number in range(keys)]
        cells = [cell for found, _ in run_all(runs, self.runner) for cell in found]
        agreement = sorted((cell.agreement for cell in cells), key=lambda r: r.value)[keys // 2]
        traced = sum(cell.p_value < ALPHA for cell in cells)
        untraced = USELESS if agreement.low <= self.baseline else SOMETIMES if traced else ESCAPES
        return Theft(
            thief=thief.name,
            description=THIEVES[thief.name],
            queries=len(resources.sent),
            agreement=agreement,
            keys=keys,
            traced=traced,
            traced_from_labels=sum(cell.labels_p_value < ALPHA for cell in cells),
            outcome=TRACED if is_reliable(traced, keys) else untraced,
        )

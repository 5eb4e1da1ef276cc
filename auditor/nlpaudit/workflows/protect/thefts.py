"""Plays the scan's thief, and its cleverer kin, through the real guard on scratch keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import AuditError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.drill_run import DrillRun, run_all
from nlpaudit.extraction.guarded import Defence, OwnerSetup, VictimOutputs
from nlpaudit.extraction.probers import can_fit_probabilities
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.thieves import BEST, SCAN, VECTOR_TRICKS, Thief, parse_thief
from nlpaudit.extraction.tricks import equip, obstacle
from nlpaudit.report.base import Skip
from nlpaudit.report.protect import ESCAPES, SOMETIMES, TRACED, USELESS, HigherLimit, Theft
from nlpaudit.settings import ALPHA
from nlpaudit.storage.watermark_files import MOST_STRENGTH
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query
from nlpaudit.workflows.protect.customers import customer_cost

EVERYDAY = "in-domain+logistic"
THIEVES = {
    SCAN: "the scan's own",
    BEST: "the scan's strongest",
    "labels": "keeps only the labels",
    f"{BEST}+labels": "the strongest, only the labels",
    "fluent": "sends fluent prose",
    "fluent+labels": "fluent prose, only the labels",
    "written": "has a language model write queries",
    "in-domain": "sends text like yours",
    EVERYDAY: "text like yours, logistic regression",
    "in-domain+labels": "text like yours, only the labels",
    "read-out": "reads the signature out",
    "regress-out": "rebuilds and removes the signature",
    "rotate+halve": "rotates and halves the space",
    "drop-top": "removes its top components",
    "whiten": "whitens the space",
}
_DIVISORS = (2, 4, 8)
"""A traced thief divides its budget by each of these in turn, until it is not traced."""
_FEWEST_QUERIES = 100
_EVERYDAY_BUDGETS = 2
"""That thief learns the signature most slowly, so it sends this many of the scan's budgets."""
_HIGHER = (2, 4)
"""The multiples of the limits that are tried on a thief who escapes."""
_BATCH = 250


def _applies(name: str, task: Task[Any]) -> bool:
    words = set(name.split("+"))
    if name == EVERYDAY:
        return can_fit_probabilities(task)
    if words & set(VECTOR_TRICKS):
        return task.can(Capability.VECTORS)
    if words & {"read-out", "regress-out"}:
        return task.can(Capability.UNSIGNING)
    return "labels" not in words or task.kind.fixed_classes or task.can(Capability.BARE_LABELS)


def _everyday(scans: Thief) -> Thief:
    return replace(
        scans,
        name=EVERYDAY,
        source="in-domain",
        budget=_EVERYDAY_BUDGETS * scans.budget,
        training=replace(scans.training, method="logistic"),
    )


def is_reliable(traced: int, keys: int) -> bool:
    return traced >= math.ceil(0.8 * keys)


@dataclass(frozen=True)
class Played:
    thefts: list[Theft]
    """Thief by thief, with the smallest budget first."""
    higher_limits: list[HigherLimit]
    skips: list[Skip]


@dataclass(frozen=True)
class Simulation:
    owner: OwnerSetup
    defence: Defence
    oracle: Oracle
    runner: Runner
    sources: Sources
    honest: Sequence[Query]
    baseline: float
    keys: int

    def play(self, scans: Thief, best: Thief | None, writes: bool) -> Played:
        """Play every thief that applies. Marks do not depend on the text, so they meet only two."""
        names = list(THIEVES) if self.defence.signature else [SCAN, BEST]
        absent = {BEST: best is None, "written": not writes}
        task = self.sources.task
        names = [n for n in names if _applies(n, task) and not absent.get(n.split("+")[0])]
        victim = VictimOutputs(self.oracle)
        results: list[tuple[Thief, Theft]] = []
        skips = []
        for name in names:
            thief = _everyday(scans) if name == EVERYDAY else parse_thief(name, scans, scans, best)
            try:
                if reason := obstacle(thief, self.sources):
                    raise AuditError(reason)
                results += reversed(self._smaller_and_smaller(thief, victim))
            except AuditError as error:
                # One thief must not cost the others' results.
                skips.append(Skip(name, str(error)))
        return Played([theft for _, theft in results], self._higher_limits(results, victim), skips)

    def _smaller_and_smaller(
        self, thief: Thief, victim: VictimOutputs
    ) -> list[tuple[Thief, Theft]]:
        results = [(thief, self._theft(thief, victim))]
        for divisor in _DIVISORS if self.defence.signature else ():
            smaller = replace(thief, budget=thief.budget // divisor)
            if results[-1][1].outcome != TRACED or smaller.budget < _FEWEST_QUERIES:
                break
            results.append((smaller, self._theft(smaller, victim)))
        return results

    def _higher_limits(
        self, results: Sequence[tuple[Thief, Theft]], victim: VictimOutputs
    ) -> list[HigherLimit]:
        """Replay the likeliest untraced theft with larger moves, until it is traced."""
        untraced = {thief.name: thief for thief, theft in results if theft.outcome != TRACED}
        thief = untraced.get(EVERYDAY) or untraced.get("in-domain") or untraced.get(SCAN)
        found: list[HigherLimit] = []
        for multiple in _HIGHER:
            max_shift = multiple * self.defence.signature
            if thief is None or not 0 < max_shift <= MOST_STRENGTH:
                break
            limits = replace(self.owner.limits, max_move=multiple * self.owner.limits.max_move)
            owner = replace(self.owner, limits=limits)
            bolder = replace(self, owner=owner, defence=replace(self.defence, signature=max_shift))
            theft = bolder._theft(thief, victim)
            paid = customer_cost("", owner, max_shift, self.oracle, self.honest)
            found.append(HigherLimit(limits.max_move, max_shift, theft, paid))
            if theft.outcome == TRACED:
                break
        return found

    def _theft(self, thief: Thief, victim: VictimOutputs) -> Theft:
        keys = self.keys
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

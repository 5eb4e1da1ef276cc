"""Plays the table of thieves through the real guard, on trial keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nlpaudit.errors import AuditError
from nlpaudit.protection.customers import customer_cost
from nlpaudit.protection.guarded import Defence, OwnerSetup
from nlpaudit.protection.playing import Defended, DefendedTheft
from nlpaudit.protection.playing_result import Cell
from nlpaudit.protection.result import HigherLimit, Theft
from nlpaudit.report.base import Skip
from nlpaudit.settings import ALPHA
from nlpaudit.thieves.copies import IN_DOMAIN, KnownCopy, cheapest_working, standing
from nlpaudit.thieves.lineup import CHEAP, CLEVER, COSTLY, Entry, Lineup, playable
from nlpaudit.thieves.outcome import ESCAPES, SOMETIMES, TRACED, keys_needed, outcome_of
from nlpaudit.thieves.simulation import Attempt, Simulation
from nlpaudit.thieves.stealing import obstacle
from nlpaudit.thieves.thief import (
    BEST,
    CANDIDATES_A_QUERY,
    FROZEN,
    SCAN,
    VECTOR_TRICKS,
    Thief,
    Training,
)
from nlpaudit.watermark.files import MOST_STRENGTH

_FEWEST_QUERIES = 100
_HIGHER = (2, 4)
"""These multiples of the limits are tried on a thief who escapes."""
_BATCH = 250
_SETTLED = "A cheaper thief escapes already, which settles the rating. `audit drill` plays others."


def thieves_to_play(
    lineup: Lineup, budget: int | None, real_rows: int, known: Sequence[KnownCopy]
) -> list[Entry]:
    """List the table's thieves, and those of the best and cheapest copies that are `known`."""
    entries = []
    for thief, tier in lineup.entries():
        # Word salad traces as garbled prose does, and a large model is slow on the probes.
        is_slow = thief.name.endswith("base") or thief.training.method in ("finetune", "adapt")
        tier = COSTLY if tier == CHEAP and (is_slow or thief.source == "random") else tier
        size = thief.budget
        if thief.source == IN_DOMAIN and tier == CHEAP:
            # Splices of a few rows teach a copy little, and teach it the signature too well.
            size = min(size, max(real_rows, size // 4))
        entries.append(Entry(replace(thief, budget=budget or size), tier))
    working = [copy for copy in known if copy.quality.works and not copy.tricks]
    found = {BEST: max(working, key=standing, default=None), "cheapest": cheapest_working(working)}
    for name, copy in found.items():
        if copy is None:
            continue
        same = [entry for entry in entries if entry.thief.approach == copy.approach]
        entries = [entry for entry in entries if entry not in same]
        thief = same[0].thief if same else _thief_of(copy, name, lineup.plain, budget)
        tier = CHEAP if thief.training.method in FROZEN else COSTLY
        entries.insert(sum(entry.tier == CHEAP for entry in entries), Entry(thief, tier))
    return sorted(entries, key=lambda entry: entry.tier != CHEAP)


def _thief_of(copy: KnownCopy, name: str, plain: Thief, budget: int | None) -> Thief:
    return replace(
        plain,
        name=name,
        source=copy.source,
        training=Training(copy.method, copy.student),
        scores=not copy.labels_only,
        budget=budget or copy.queries,
        pool=CANDIDATES_A_QUERY * (budget or copy.queries),
    )


@dataclass
class Thefts:
    """The thefts of one run of `audit protect`."""

    simulation: Simulation
    owner: OwnerSetup
    defence: Defence
    keys: int
    played: list[Theft] = field(default_factory=list)
    """They are listed thief by thief, with the smallest budget first."""
    skips: list[Skip] = field(default_factory=list)
    _thieves: dict[str, Thief] = field(default_factory=dict)

    def play(self, entries: Sequence[Entry]) -> None:
        passed_over = []
        for entry in entries:
            if self._could_tell_more(entry):
                self._play(entry)
            else:
                passed_over.append(entry.thief.name)
        if passed_over:
            self.skips.append(
                Skip(f"the thieves {', '.join(dict.fromkeys(passed_over))}", _SETTLED)
            )

    def higher_limits(self) -> list[HigherLimit]:
        """Play the likeliest untraced theft again with larger moves, until it is traced."""
        largest = {theft.thief: theft for theft in self.played}
        likeliest = [f"{IN_DOMAIN}+logistic", IN_DOMAIN, SCAN]
        escaping = [name for name in likeliest if name in largest and _escapes(largest[name])]
        found: list[HigherLimit] = []
        for multiple in _HIGHER if escaping else ():
            max_shift = multiple * self.defence.signature
            if not 0 < max_shift <= MOST_STRENGTH:
                break
            limits = replace(self.owner.limits, max_move=multiple * self.owner.limits.max_move)
            owner = replace(self.owner, limits=limits)
            bolder = replace(self, owner=owner, defence=replace(self.defence, signature=max_shift))
            self.simulation.progress.result(f"With --max-move {limits.max_move:g}:")
            theft = bolder._theft(self._thieves[escaping[0]])
            simulation = self.simulation
            paid = customer_cost("", owner, max_shift, simulation.oracle, simulation.queries)
            found.append(HigherLimit(limits.max_move, max_shift, theft, paid))
            if theft.outcome == TRACED:
                break
        return found

    def _could_tell_more(self, entry: Entry) -> bool:
        if entry.tier == CHEAP:
            return True
        if entry.tier == CLEVER and not self.defence.signature:
            return False
        # These cost next to nothing, as they send only what a cheap thief has sent.
        is_free = entry.thief.name == "labels" or not set(entry.thief.tricks).isdisjoint(
            VECTOR_TRICKS
        )
        return is_free or not any(_escapes(theft) and not theft.tricks for theft in self.played)

    def _play(self, entry: Entry) -> None:
        name = entry.thief.name
        try:
            if reason := obstacle(entry.thief, self.simulation.sources):
                raise AuditError(reason)
            if thief := playable(entry.thief, self.simulation.runner):
                self._thieves[name] = thief
                thefts = [self._theft(thief)]
                if thefts[0].outcome == TRACED and self.defence.signature and entry.tier != CLEVER:
                    thefts += self._smaller(thief)
                self.played += sorted(thefts, key=lambda theft: theft.queries)
        except AuditError as error:
            # One thief must not cost the others' results.
            self.skips.append(Skip(name, str(error)))

    def _smaller(self, thief: Thief) -> list[Theft]:
        """Try a quarter of the budget. If that is traced try an eighth, and if not a half."""
        quarter = self._with_part(thief, 4)
        is_traced = bool(quarter) and quarter[0].outcome == TRACED
        return quarter + self._with_part(thief, 8 if is_traced else 2)

    def _with_part(self, thief: Thief, divisor: int) -> list[Theft]:
        budget = thief.budget // divisor
        return [self._theft(replace(thief, budget=budget))] if budget >= _FEWEST_QUERIES else []

    def _theft(self, thief: Thief) -> Theft:
        """Play under one key after another, until the keys that are left could change nothing."""
        needed = keys_needed(self.keys)
        cells: list[Cell] = []
        owner = self.owner
        for key in range(self.keys):
            if cells and cells[0].alert_after is None:
                # The detector is blind to the key, and with no alert it changes no answer.
                owner = replace(owner, detector=None)
            defended = Defended(owner, self.defence, key, _BATCH, has_customer=False)
            played = self.simulation.play_one(Attempt(thief, defended))
            cells += DefendedTheft.of(played).cells
            found = sum(cell.p_value < ALPHA for cell in cells)
            middle = sorted(cells, key=_score)[len(cells) // 2]
            is_hopeless = found + self.keys - len(cells) < needed
            if found >= needed or is_hopeless or not (middle.quality and middle.quality.works):
                break
        assert middle.quality is not None
        theft = Theft(
            thief=thief.name,
            description=str(thief.approach),
            source=thief.source,
            method=thief.training.method,
            tricks=list(thief.tricks),
            queries=middle.queries,
            agreement=middle.agreement,
            quality=middle.quality,
            keys=len(cells),
            traced=found,
            traced_from_labels=sum(cell.labels_p_value < ALPHA for cell in cells),
            outcome=outcome_of(middle.quality, found, self.keys),
        )
        line = f"{theft.queries:>6,} queries: {theft.quality}, {theft.result}: {theft.description}"
        self.simulation.progress.result(line)
        return theft


def _score(cell: Cell) -> float:
    return cell.quality.score.value if cell.quality else 0.0


def _escapes(theft: Theft) -> bool:
    return theft.outcome in (SOMETIMES, ESCAPES)

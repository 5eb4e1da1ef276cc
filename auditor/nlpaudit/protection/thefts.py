"""This module chooses the thieves that `audit protect` plays, and plays them under trial keys.

Cheap thieves are always played, and the others only while they could change the rating. A thief who
is traced tries again with fewer queries, which shows from how many queries a theft is traced.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nlpaudit.errors import AuditError
from nlpaudit.protection.customers import customer_cost
from nlpaudit.protection.guarded import Defence, OwnerSetup
from nlpaudit.protection.playing import Defended, DefendedTheft
from nlpaudit.protection.playing_result import Cell
from nlpaudit.protection.result import HigherLimit, TheftResult
from nlpaudit.report.base import Skip
from nlpaudit.settings import ALPHA
from nlpaudit.thieves.copies import IN_DOMAIN, KnownCopy, cheapest_working, copy_rank
from nlpaudit.thieves.lineup import CHEAP, CLEVER, COSTLY, Entry, Lineup, playable
from nlpaudit.thieves.outcome import ESCAPES, SOMETIMES, TRACED, keys_needed, outcome_of
from nlpaudit.thieves.simulation import Attempt, Simulation
from nlpaudit.thieves.stealing import obstacle
from nlpaudit.thieves.thief import (
    BEST,
    CANDIDATES_PER_QUERY,
    FROZEN,
    SCAN,
    VECTOR_TRICKS,
    Thief,
    Training,
)
from nlpaudit.watermark.files import MOST_STRENGTH

_FEWEST_QUERIES = 100
"""No smaller theft is played. This is also the least that --budget allows."""
_LIMIT_MULTIPLES = (2, 4)
"""These multiples of the limits are tried on a thief who escapes."""
_QUERIES_PER_CALL = 250
"""The guard gets this many queries at once. Fewer would time an alert better, and take longer."""
_SETTLED = "A cheaper thief escapes already, which settles the rating. `audit drill` plays others."


def thieves_to_play(
    lineup: Lineup, budget: int | None, real_rows: int, earlier_copies: Sequence[KnownCopy]
) -> list[Entry]:
    """List the lineup's thieves, and those who made the best and the cheapest earlier copy.

    The cheap ones come first. `real_rows` is how many real queries the in-domain thief holds.
    """
    entries = [_for_protect(entry, budget, real_rows) for entry in lineup.entries()]
    working = [copy for copy in earlier_copies if copy.quality.works and not copy.tricks]
    notable_copies = {
        BEST: max(working, key=copy_rank, default=None),
        "cheapest": cheapest_working(working),
    }
    for name, copy in notable_copies.items():
        if copy is None:
            continue
        same = [entry for entry in entries if entry.thief.approach == copy.approach]
        entries = [entry for entry in entries if entry not in same]
        thief = same[0].thief if same else _thief_of(copy, name, lineup.plain, budget)
        tier = CHEAP if thief.training.method in FROZEN else COSTLY
        cheap = [entry for entry in entries if entry.tier == CHEAP]
        entries.insert(len(cheap), Entry(thief, tier))
    return sorted(entries, key=lambda entry: entry.tier != CHEAP)


def _for_protect(entry: Entry, budget: int | None, real_rows: int) -> Entry:
    """Adjust a thief's tier and budget to what it costs, and can show, against the defences."""
    thief, tier = entry
    # Word salad traces as garbled prose does, and a large model is slow on the probes.
    is_slow = thief.name.endswith("base") or thief.training.method in ("finetune", "adapt")
    if tier == CHEAP and (is_slow or thief.source == "random"):
        tier = COSTLY
    size = thief.budget
    if thief.source == IN_DOMAIN and tier == CHEAP:
        # Splices of a few rows teach a copy little, and teach it the signature too well.
        size = min(size, max(real_rows, size // 4))
    return Entry(replace(thief, budget=budget or size), tier)


def _thief_of(copy: KnownCopy, name: str, plain: Thief, budget: int | None) -> Thief:
    """Return a thief who steals in the way that `copy` was made."""
    return replace(
        plain,
        name=name,
        source=copy.source,
        training=Training(copy.method, copy.student),
        scores=not copy.labels_only,
        budget=budget or copy.queries,
        pool=CANDIDATES_PER_QUERY * (budget or copy.queries),
    )


@dataclass
class Thefts:
    """This plays and collects the thefts of one run of `audit protect`."""

    simulation: Simulation
    owner: OwnerSetup
    defence: Defence
    keys: int
    """Each theft is played under at most this many trial keys."""
    played: list[TheftResult] = field(default_factory=list)
    """They are listed thief by thief, with the smallest budget first."""
    skips: list[Skip] = field(default_factory=list)
    _thieves: dict[str, Thief] = field(default_factory=dict)

    def play(self, entries: Sequence[Entry]) -> None:
        """Play each thief who could still change the rating, and list the others as skipped."""
        passed_over = []
        for entry in entries:
            if self._could_tell_more(entry):
                self._play(entry)
            else:
                passed_over.append(entry.thief.name)
        if passed_over:
            names = ", ".join(dict.fromkeys(passed_over))
            self.skips.append(Skip(f"the thieves {names}", _SETTLED))

    def higher_limits(self) -> list[HigherLimit]:
        """Play the likeliest untraced theft again with larger moves, until it is traced."""
        largest = {theft.thief: theft for theft in self.played}
        likeliest = [f"{IN_DOMAIN}+logistic", IN_DOMAIN, SCAN]
        escaping = [name for name in likeliest if name in largest and _escapes(largest[name])]
        if not escaping:
            return []
        results = []
        for multiple in _LIMIT_MULTIPLES:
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
            results.append(HigherLimit(limits.max_move, max_shift, theft, paid))
            if theft.outcome == TRACED:
                break
        return results

    def _could_tell_more(self, entry: Entry) -> bool:
        """Say whether the thief is worth playing, after the thefts that have been played."""
        if entry.tier == CHEAP:
            return True
        if entry.tier == CLEVER and not self.defence.signature:
            return False
        only_disguises = any(trick in VECTOR_TRICKS for trick in entry.thief.tricks)
        if entry.thief.name == "labels" or only_disguises:
            # These cost next to nothing, as they send only what a cheap thief has sent.
            return True
        return not any(_escapes(theft) and not theft.tricks for theft in self.played)

    def _play(self, entry: Entry) -> None:
        name = entry.thief.name
        try:
            if reason := obstacle(entry.thief, self.simulation.sources):
                raise AuditError(reason)
            if thief := playable(entry.thief, self.simulation.runner):
                self._thieves[name] = thief
                thefts = [self._theft(thief)]
                if thefts[0].outcome == TRACED and self.defence.signature and entry.tier != CLEVER:
                    thefts += self._smaller_thefts(thief)
                self.played += sorted(thefts, key=lambda theft: theft.queries)
        except AuditError as error:
            # One thief must not cost the others' results.
            self.skips.append(Skip(name, str(error)))

    def _smaller_thefts(self, thief: Thief) -> list[TheftResult]:
        """Try a quarter of the budget. If that is traced try an eighth, and if not a half."""
        quarter = self._with_part(thief, 4)
        is_traced = bool(quarter) and quarter[0].outcome == TRACED
        return quarter + self._with_part(thief, 8 if is_traced else 2)

    def _with_part(self, thief: Thief, divisor: int) -> list[TheftResult]:
        """Play a part of the thief's budget. The list is empty if that part is too small."""
        budget = thief.budget // divisor
        if budget < _FEWEST_QUERIES:
            return []
        return [self._theft(replace(thief, budget=budget))]

    def _play_under_keys(self, thief: Thief) -> list[Cell]:
        """Play under one key after another, until the keys that are left could change nothing."""
        needed = keys_needed(self.keys)
        cells: list[Cell] = []
        owner = self.owner
        for key in range(self.keys):
            if cells and cells[0].alert_after is None:
                # The detector is blind to the key, and with no alert it changes no answer.
                owner = replace(owner, detector=None)
            defended = Defended(owner, self.defence, key, _QUERIES_PER_CALL, has_customer=False)
            played = self.simulation.play_one(Attempt(thief, defended))
            cells += DefendedTheft.of(played).cells
            traced = _count_traced(cells)
            keys_left = self.keys - len(cells)
            is_settled = traced >= needed or traced + keys_left < needed
            quality = _median_cell(cells).quality
            if is_settled or not (quality and quality.works):
                break
        return cells

    def _theft(self, thief: Thief) -> TheftResult:
        """Play the thief, and sum up its results under the trial keys."""
        cells = self._play_under_keys(thief)
        traced = _count_traced(cells)
        traced_from_labels = [cell for cell in cells if cell.labels_p_value < ALPHA]
        median = _median_cell(cells)
        assert median.quality is not None
        theft = TheftResult(
            thief=thief.name,
            description=str(thief.approach),
            source=thief.source,
            method=thief.training.method,
            tricks=list(thief.tricks),
            queries=median.queries,
            agreement=median.agreement,
            quality=median.quality,
            keys=len(cells),
            traced=traced,
            traced_from_labels=len(traced_from_labels),
            outcome=outcome_of(median.quality, traced, self.keys),
        )
        line = f"{theft.queries:>6,} queries: {theft.quality}, {theft.result}: {theft.description}"
        self.simulation.progress.result(line)
        return theft


def _count_traced(cells: Sequence[Cell]) -> int:
    return len([cell for cell in cells if cell.p_value < ALPHA])


def _median_cell(cells: Sequence[Cell]) -> Cell:
    return sorted(cells, key=_score)[len(cells) // 2]


def _score(cell: Cell) -> float:
    return cell.quality.score.value if cell.quality else 0.0


def _escapes(theft: TheftResult) -> bool:
    return theft.outcome in (SOMETIMES, ESCAPES)

"""Chooses which of a scan's thieves to play next, so that time goes where it can tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nlpaudit.report.base import Skip
from nlpaudit.scanning.added import FIRST_BUDGETS
from nlpaudit.scanning.plan import Plan, Trial
from nlpaudit.scanning.result import Run
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.lineup import playable
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import FROZEN, SEARCHES

_SETTLED = "A cheaper thief had settled the verdict. `audit scan --preset thorough` plays them all."


@dataclass
class Schedule:
    plan: Plan
    asked: ScanSettings
    runner: Runner
    runs: Mapping[Trial, Run]
    """The results so far. The caller adds each round's before it asks for the next."""
    _passed_over: list[Trial] = field(default_factory=list)

    def rounds(self) -> Iterator[list[Trial]]:
        """Give the cheap thieves first. Each round's can be played side by side."""
        trials = self.plan.trials
        if self.asked.target:
            for budget in sorted({trial.budget for trial in trials}):
                yield self._playable([trial for trial in trials if trial.budget == budget])
            return
        cheap = [trial for trial in trials if not trial.is_costly]
        costly = [trial for trial in trials if trial.is_costly]
        if self.asked.preset != "quick":
            yield cheap
            yield self._playable(costly)
            return
        yield from self._cheap_rounds(cheap)
        for trial in costly:
            if self._could_tell_more(trial):
                yield self._playable([trial])
            else:
                self._passed_over.append(trial)

    @property
    def skips(self) -> list[Skip]:
        played = {trial.approach for trial in self.runs}
        unplayed = [trial.approach for trial in self._passed_over if trial.approach not in played]
        names = "; ".join(
            f"{own} ({own.student.rpartition('/')[2]})" for own in dict.fromkeys(unplayed)
        )
        return [Skip(f"costlier thieves: {names}", _SETTLED)] if names else []

    def _cheap_rounds(self, cheap: Sequence[Trial]) -> Iterator[list[Trial]]:
        if self.asked.budgets or self.asked.methods or self.asked.attacks:
            yield list(cheap)
            return
        heads = [trial for trial in cheap if trial.training.method in FROZEN]
        for place, budget in enumerate(sorted({trial.budget for trial in heads})):
            due = [trial for trial in heads if trial.budget == budget]
            if place >= FIRST_BUDGETS:
                due = [trial for trial in due if self._goes_on(trial)]
            yield due
        yield [trial for trial in cheap if trial not in heads]

    def _is_settled(self) -> bool:
        """Say whether no better copy could make the rating any higher."""
        return any(run.quality.is_good for run in self.runs.values())

    def _must_play_all(self) -> bool:
        """Say whether any thief might yet make the first working copy, or cross --fail-above."""
        runs, limit = self.runs.values(), self.asked.fail_above
        if limit is not None and not any(run.agreement.value > limit for run in runs):
            return True
        return not any(run.quality.works for run in runs)

    def _goes_on(self, trial: Trial) -> bool:
        """Go on to a larger budget only with a cheap thief who may yet make the best copy."""
        if trial.source == IN_DOMAIN or self._must_play_all():
            return True
        if trial.source == "random" and self._is_settled():
            return False
        return any(run.quality.works for run in self._runs_of(trial))

    def _could_tell_more(self, trial: Trial) -> bool:
        if self._must_play_all():
            return True
        earlier = self._runs_of(trial)
        if earlier:
            return not self._is_settled() and self._leads(earlier[-1])
        if trial.source in SEARCHES:
            # One small theft shows whether a language model can stand in for scraped text.
            others = [run for other, run in self.runs.items() if other.source != IN_DOMAIN]
            return not any(run.quality.is_good for run in others)
        return not self._is_settled()

    def _leads(self, run: Run) -> bool:
        """Say whether a copy is about as good as any other from so few queries."""
        rivals = [other for other in self.runs.values() if other.queries <= run.queries]
        return run.quality.score.high >= max(other.quality.score.value for other in rivals)

    def _runs_of(self, trial: Trial) -> list[Run]:
        return [run for other, run in self.runs.items() if other.approach == trial.approach]

    def _playable(self, trials: Sequence[Trial]) -> list[Trial]:
        found = []
        for trial in trials:
            thief = playable(trial, self.runner) if trial.is_costly else trial
            if thief and thief.source != trial.source:
                found.append(replace(trial, name=thief.source, source=thief.source))
            elif thief:
                found.append(trial)
        return found

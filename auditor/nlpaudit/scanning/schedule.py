"""The schedule chooses which of a scan's thieves to play next.

A quick scan spends time only where the verdict could still change. Cheap thieves go first, from
the smallest budget up, and those that fall behind are dropped. A costly thief is then played only
if it could tell more. The other presets play everyone, and --target plays budget by budget.
"""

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

_SETTLED = (
    "A cheaper thief had already settled the verdict. To play them all, run "
    "`audit scan --preset thorough`."
)


@dataclass
class Schedule:
    """A schedule hands out a plan's trials in rounds, and notes those that it leaves out."""

    plan: Plan
    requested: ScanSettings
    """These are the settings as the user gave them, before the preset filled them in."""
    runner: Runner
    runs: Mapping[Trial, Run]
    """These are the results so far. The caller adds each round's before it asks for the next."""
    _passed_over: list[Trial] = field(default_factory=list)

    def rounds(self) -> Iterator[list[Trial]]:
        """Yield the trials in rounds, cheap ones first. A round's trials can run side by side."""
        trials = self.plan.trials
        if self.requested.target:
            for budget in sorted({trial.budget for trial in trials}):
                yield self._playable([trial for trial in trials if trial.budget == budget])
            return
        cheap = [trial for trial in trials if not trial.is_costly]
        costly = [trial for trial in trials if trial.is_costly]
        if self.requested.preset != "quick":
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
        """This names the costly thieves that were not played at any budget."""
        played = {trial.approach for trial in self.runs}
        names = []
        for approach in dict.fromkeys(trial.approach for trial in self._passed_over):
            if approach not in played:
                short_student = approach.student.rpartition("/")[2]
                names.append(f"{approach} ({short_student})")
        if not names:
            return []
        return [Skip(f"costlier thieves: {'; '.join(names)}", _SETTLED)]

    def _cheap_rounds(self, cheap: Sequence[Trial]) -> Iterator[list[Trial]]:
        """Yield the thieves who train only a head, budget by budget, and then the other cheap ones.

        If the user named the budgets, methods or attacks, none is dropped.
        """
        if self.requested.budgets or self.requested.methods or self.requested.attacks:
            yield list(cheap)
            return
        head_only = [trial for trial in cheap if trial.training.method in FROZEN]
        for place, budget in enumerate(sorted({trial.budget for trial in head_only})):
            trials = [trial for trial in head_only if trial.budget == budget]
            if place >= FIRST_BUDGETS:
                trials = [trial for trial in trials if self._deserves_larger_budget(trial)]
            yield trials
        yield [trial for trial in cheap if trial not in head_only]

    def _is_settled(self) -> bool:
        """Say whether no better copy could make the rating any higher."""
        return any(run.quality.is_good for run in self.runs.values())

    def _must_play_all(self) -> bool:
        """Say whether any thief might yet make the first working copy, or cross --fail-above."""
        runs = self.runs.values()
        limit = self.requested.fail_above
        if limit is not None and not any(run.agreement.value > limit for run in runs):
            return True
        return not any(run.quality.works for run in runs)

    def _deserves_larger_budget(self, trial: Trial) -> bool:
        """Say whether a cheap thief may yet make the best copy."""
        if trial.source == IN_DOMAIN or self._must_play_all():
            return True
        if trial.source == "random" and self._is_settled():
            return False
        return any(run.quality.works for run in self._runs_of(trial))

    def _could_tell_more(self, trial: Trial) -> bool:
        """Say whether a costly thief could change the verdict, or show a new way to a good copy."""
        if self._must_play_all():
            return True
        earlier = self._runs_of(trial)
        if earlier:
            return not self._is_settled() and self._is_among_the_best(earlier[-1])
        if trial.source in SEARCHES:
            # One small theft shows whether a language model can stand in for scraped text.
            others = [run for other, run in self.runs.items() if other.source != IN_DOMAIN]
            return not any(run.quality.is_good for run in others)
        return not self._is_settled()

    def _is_among_the_best(self, run: Run) -> bool:
        """Say whether a copy is about as good as any other from so few queries."""
        rivals = [other for other in self.runs.values() if other.queries <= run.queries]
        return run.quality.score.high >= max(other.quality.score.value for other in rivals)

    def _runs_of(self, trial: Trial) -> list[Run]:
        """List the results of the same thief at other budgets and seeds."""
        return [run for other, run in self.runs.items() if other.approach == trial.approach]

    def _playable(self, trials: Sequence[Trial]) -> list[Trial]:
        """Leave out the costly thieves that cannot be played, and rename any that falls back."""
        result = []
        for trial in trials:
            thief = playable(trial, self.runner) if trial.is_costly else trial
            if thief is None:
                continue
            if thief.source == trial.source:
                result.append(trial)
            else:
                result.append(replace(trial, name=thief.source, source=thief.source))
        return result

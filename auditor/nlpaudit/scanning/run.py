"""This module runs a scan from end to end.

A scan opens the model and the data, plans its thieves, and has the model label the evaluation rows.
It then plays the thieves in rounds, scores each copy against the model, and saves a report.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.inputs import language, open_inputs, queries_of, remember
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Notices, Progress, in_words
from nlpaudit.report.base import Skip
from nlpaudit.scanning import gates, verdict
from nlpaudit.scanning.added import FIRST_BUDGETS, with_added_thieves
from nlpaudit.scanning.copy_folder import CopyFolder
from nlpaudit.scanning.evaluation import choose_rows, held_out_queries, label_evaluation_set
from nlpaudit.scanning.measure import summarise
from nlpaudit.scanning.plan import Plan, Trial, make_plan
from nlpaudit.scanning.result import ScanReport, Target, Transfer, run_rank
from nlpaudit.scanning.schedule import Schedule
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.scanning.transfer import check_transfer, measure_transfer
from nlpaudit.scanning.trials import Trials, check_trainers
from nlpaudit.scanning.victim_runs import OtherRuns, load_other_runs
from nlpaudit.settings import DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.estimate import Pace
from nlpaudit.thieves.jobs.dispatch import choose_compute
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.thieves.stealing import obstacle
from nlpaudit.thieves.theft import collect
from nlpaudit.thieves.thief import Thief

_HELD_OUT_FOR_VICTIM_RUNS = 500
"""--victim-runs compares the runs on synthetic queries too. This is --preset thorough's number."""


def scan(
    model: ModelLike,
    data: DataLike | None = None,
    settings: ScanSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> ScanReport:
    """Simulate thieves against a model, and measure how well their copies agree with it."""
    prepared = Scan(model, data, settings or ScanSettings(), Workspace.at(workspace), progress)
    if progress is None:
        return prepared.run()
    seconds = prepared.seconds(Pace(prepared.simulation))
    with progress.job("Simulating thieves", {"copying": seconds}):
        return prepared.run()


class Scan:
    """This is a scan whose inputs are open and checked, so its time can be told before it runs."""

    def __init__(
        self,
        model: ModelLike,
        data: DataLike | None,
        requested: ScanSettings,
        workspace: Workspace,
        progress: Progress | None,
    ) -> None:
        if requested.victim_runs and not requested.held_out:
            requested = replace(requested, held_out=_HELD_OUT_FOR_VICTIM_RUNS)
        self._requested = requested
        """These are the settings as the user gave them. The plan has them filled in."""
        self._workspace = workspace
        self._notices = Notices(progress)
        self._shows_progress = progress is not None
        self._data = None if data is None else as_data(data)
        self._folder = CopyFolder(Path(requested.keep_copy)) if requested.keep_copy else None
        self._skips: list[Skip] = []
        compute = choose_compute(as_model(model), requested.jobs, requested.ray)
        compute = replace(compute, saves_copies=self._folder is not None)
        self._subject = replace(as_model(model), device=compute.local_device)

        inputs = open_inputs(self._subject, self._data, self._notices)
        victim = inputs.loaded.model
        task = victim.task
        self._language = language(victim, queries_of(inputs.examples), self._notices)
        plan = self._checked_plan(victim)
        self._corpus = load_corpus(requested.corpus, self._notices, self._language)
        other_victims = load_other_runs(requested.victim_runs, self._subject, inputs.loaded)

        _, held_out_corpus = self._corpus.corpus.split()
        rows = choose_rows(task, self._data, inputs.examples, held_out_corpus, plan, self._notices)
        held_out = held_out_queries(task, held_out_corpus, plan.settings.held_out or 0)
        self.simulation = Simulation(
            self._subject,
            inputs.loaded,
            rows,
            self._corpus.corpus,
            compute,
            workspace,
            self._notices,
            also_banned=list(chain.from_iterable(held_out.values())),
            other_victims=[other.folder for other in other_victims],
        )
        self._evaluation = label_evaluation_set(self.simulation, rows, held_out, self._data)

        plan = self._without_a_textless_thief(plan)
        check_trainers(plan, self.simulation.runner)
        self._plan = with_added_thieves(plan, requested, self._language, self.simulation)
        self._baseline = gates.read_baseline(
            self._plan, self._evaluation, self._corpus, self._notices
        )
        self._other_runs = OtherRuns(self.simulation, other_victims)
        self._trials = Trials(
            self.simulation, self._plan, self._evaluation, self._other_runs, self._folder
        )
        remember(workspace, self._subject, task, self._data)

    def seconds(self, pace: Pace) -> float:
        """Estimate the time of the thieves who are played whatever the others find."""
        requested = self._requested
        trials = [trial for trial in self._plan.trials if not trial.is_costly]
        first_budgets = sorted({trial.budget for trial in trials})[:FIRST_BUDGETS]
        if requested.target:
            trials = [trial for trial in trials if trial.budget in first_budgets]
        elif not (requested.budgets or requested.methods or requested.attacks):
            # The schedule usually ends the RANDOM thief early.
            trials = [
                trial
                for trial in trials
                if trial.budget in first_budgets or trial.source != "random"
            ]
        held_out_count = len(self._evaluation.queries) - len(self._evaluation.main.queries)
        return pace.of(trials, held_out_count)

    def run(self) -> ScanReport:
        """Play the thieves, and save the report in the workspace."""
        requested = self._requested
        simulation = self.simulation
        evaluation = self._evaluation
        trials = self._trials
        schedule = Schedule(self._plan, requested, simulation.runner, trials.runs)
        target = self._play(schedule)
        simulation.caution_if_text_is_short()
        public = trials.public()
        saved_run = trials.keep_best()
        transfer = self._transfer()

        report = summarise(
            self._subject.name, simulation, self._plan, evaluation, self._corpus, trials.runs
        )
        findings = gates.findings(report.runs, requested.fail_above, self._baseline)
        untrained = trials.untrained() if simulation.task.kind.per_token else []
        report = replace(
            report,
            findings=findings,
            skips=[*report.skips, *self._skips, *schedule.skips],
            untrained=untrained,
            victim_runs=self._other_runs.summary(requested.victim_runs, evaluation, trials.runs),
            kept_copy=str(self._folder.folder) if self._folder else None,
            transfer=transfer,
            public=public,
            gain=trials.gain(public),
            target=target,
            language=self._language,
            from_preset=self._settings_from_preset(),
        )
        if saved_run and run_rank(saved_run) < run_rank(report.best):
            self._notices.notice(
                "The best copy cannot be saved as a Hugging Face model, so --keep-copy holds the "
                f"best one that can. Its student is {saved_run.student}."
            )
        report = verdict.in_words(report, simulation.task, self._notices)
        # Other commands size their defences by these copies, so only trustworthy figures count.
        if evaluation.summary.real_traffic and not evaluation.health.constant:
            simulation.keep_copies("scan")
        self._workspace.save_report("scan", report.to_json())
        return report

    def _checked_plan(self, victim: Model) -> Plan:
        """Plan the named thieves, and refuse flags that do not suit the model."""
        task = victim.task
        has_data = self._data is not None
        plan = make_plan(self._requested, task, has_data, self._language, self._notices)
        if self._requested.transfer:
            check_transfer(task, self._data)
        # If the model's answers cannot take the form that --answers names, this fails now, and
        # not after the labelling.
        collect(plan.trials[0], victim, task, task.samples[:1])
        return plan

    def _play(self, schedule: Schedule) -> Target | None:
        """Play each round. With --target, stop once it is reached, and say how it went."""
        target = None
        for round_trials in schedule.rounds():
            if round_trials and all(trial.is_costly for trial in round_trials):
                self._announce(round_trials)
            self._trials.play(round_trials)
            if self._requested.target:
                target = self._trials.cheapest_to_reach(self._requested.target)
                if target.reached:
                    break
        return target

    def _transfer(self) -> Transfer | None:
        if not (self._requested.transfer and self._data and self._folder):
            return None
        context = self.simulation.runner.context
        return measure_transfer(self._subject, self._data, self._folder.folder, context)

    def _settings_from_preset(self) -> list[str]:
        filled_in = vars(self._plan.settings)
        return [name for name, value in vars(self._requested).items() if value != filled_in[name]]

    def _announce(self, costly: Sequence[Trial]) -> None:
        """Say how long costly thieves will take, since the first estimate leaves them out."""
        if self._shows_progress:
            duration = in_words(Pace(self.simulation).of(costly))
            self._notices.result(f"Next is a slower thief who may copy more. It takes {duration}.")

    def _without_a_textless_thief(self, plan: Plan) -> Plan:
        """Leave the in-domain thief out if the data has too few rows to share with it."""
        reason = obstacle(Thief(source=IN_DOMAIN), self.simulation.sources)
        if not (reason and plan.needs_scraped_text) or self._requested.thief_data is not None:
            return plan
        if self._requested.attacks:
            raise TooLittleDataError(f"The in-domain thief cannot be played. {reason}")
        self._skips.append(Skip("the in-domain thief", reason))
        self._notices.caution(
            "The data has too few rows to play the thief who scrapes text like yours, which is "
            "the likeliest one. So this scan may understate the risk by far. Give more --data, "
            "or give --thief-data."
        )
        return replace(plan, trials=[trial for trial in plan.trials if trial.source != IN_DOMAIN])

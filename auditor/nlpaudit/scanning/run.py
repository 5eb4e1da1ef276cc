"""A scan from end to end."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.inputs import language, open_inputs, queries_of, remember
from nlpaudit.progress import Notices, Progress, in_words
from nlpaudit.report.base import Skip
from nlpaudit.scanning import gates, verdict
from nlpaudit.scanning.added import FIRST_BUDGETS, with_added_thieves
from nlpaudit.scanning.copy_folder import CopyFolder
from nlpaudit.scanning.evaluation import choose_rows, held_out_queries, set_exam
from nlpaudit.scanning.measure import summarise
from nlpaudit.scanning.plan import Plan, Trial, make_plan
from nlpaudit.scanning.result import ScanReport, Target, standing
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
    with progress.job(
        "Simulating thieves", {"copying": prepared.seconds(Pace(prepared.simulation))}
    ):
        return prepared.run()


class Scan:
    """A scan whose inputs are open and checked, so that its time can be told before it runs."""

    def __init__(
        self,
        model: ModelLike,
        data: DataLike | None,
        asked: ScanSettings,
        workspace: Workspace,
        progress: Progress | None,
    ) -> None:
        if asked.victim_runs and not asked.held_out:
            asked = replace(asked, held_out=_HELD_OUT_FOR_VICTIM_RUNS)
        self._asked, self._workspace = asked, workspace
        self._notices = notices = Notices(progress)
        self._is_watched = progress is not None
        self._data = None if data is None else as_data(data)
        self._folder = CopyFolder(Path(asked.keep_copy)) if asked.keep_copy else None
        compute = choose_compute(as_model(model), asked.jobs, asked.ray)
        compute = replace(compute, saves_copies=self._folder is not None)
        self._subject = subject = replace(as_model(model), device=compute.local_device)
        inputs = open_inputs(subject, self._data, notices)
        victim = inputs.loaded.model
        task = victim.task

        self._language = language(victim, queries_of(inputs.examples), notices)
        plan = make_plan(asked, task, self._data is not None, self._language, notices)
        if asked.transfer:
            check_transfer(task, self._data)
        # This fails now, and not after the labelling, if the model's answers have no such form.
        collect(plan.trials[0], victim, task, task.samples[:1])
        self._corpus = load_corpus(asked.corpus, notices, self._language)
        others = load_other_runs(asked.victim_runs, subject, inputs.loaded)

        reserve = self._corpus.corpus.split()[1]
        rows = choose_rows(task, self._data, inputs.examples, reserve, plan, notices)
        held_out = held_out_queries(task, reserve, plan.settings.held_out or 0)
        self.simulation = Simulation(
            *(subject, inputs.loaded, rows, self._corpus.corpus, compute, workspace, notices),
            also_banned=[query for own in held_out.values() for query in own],
            other_victims=[other.folder for other in others],
        )
        self._exam = set_exam(self.simulation, rows, held_out, self._data)
        self._skips: list[Skip] = []
        plan = self._without_a_textless_thief(plan)
        check_trainers(plan, self.simulation.runner)
        self._plan = with_added_thieves(plan, asked, self._language, self.simulation)
        self._baseline = gates.read_baseline(self._plan, self._exam, self._corpus, notices)
        self._other_runs = OtherRuns(self.simulation, others)
        self._trials = Trials(
            self.simulation, self._plan, self._exam, self._other_runs, self._folder
        )
        remember(workspace, subject, task, self._data)

    def seconds(self, pace: Pace) -> float:
        """Estimate the time of the thieves who are played whatever the others find."""
        asked = self._asked
        trials = [trial for trial in self._plan.trials if not trial.is_costly]
        if asked.target or not (asked.budgets or asked.methods or asked.attacks):
            first = sorted({trial.budget for trial in trials})[:FIRST_BUDGETS]
            ends_early = {trial.source for trial in trials} if asked.target else {"random"}
            trials = [t for t in trials if t.budget in first or t.source not in ends_early]
        return pace.of(trials, len(self._exam.queries) - len(self._exam.main.queries))

    def run(self) -> ScanReport:
        asked, simulation, trials = self._asked, self.simulation, self._trials
        schedule = Schedule(self._plan, asked, simulation.runner, trials.runs)
        target = self._play(schedule)
        simulation.caution_if_text_is_short()
        public = trials.public()
        saved = trials.keep_best()
        transfer = None
        if asked.transfer and self._data and self._folder:
            context = simulation.runner.context
            transfer = measure_transfer(self._subject, self._data, self._folder.folder, context)

        plan, exam = self._plan, self._exam
        report = summarise(self._subject.name, simulation, plan, exam, self._corpus, trials.runs)
        filled = vars(plan.settings)
        report = replace(
            report,
            findings=gates.findings(report.runs, asked.fail_above, self._baseline),
            skips=[*report.skips, *self._skips, *schedule.skips],
            untrained=trials.untrained() if simulation.task.kind.per_token else [],
            victim_runs=self._other_runs.summary(asked.victim_runs, exam, trials.runs),
            kept_copy=str(self._folder.folder) if self._folder else None,
            transfer=transfer,
            public=public,
            gain=trials.gain(public),
            target=target,
            language=self._language,
            from_preset=[name for name, value in vars(asked).items() if value != filled[name]],
        )
        if saved and standing(saved) < standing(report.best):
            self._notices.notice(
                f"The best copy has no form as a model folder, so one on {saved.student} was kept."
            )
        report = verdict.in_words(report, simulation.task, self._notices)
        if exam.source.real_traffic and not exam.health.constant:
            simulation.keep_copies("scan")
        self._workspace.save_report("scan", report.to_json())
        return report

    def _play(self, schedule: Schedule) -> Target | None:
        wanted, target = self._asked.target, None
        for due in schedule.rounds():
            if due and all(trial.is_costly for trial in due):
                self._announce(due)
            self._trials.play(due)
            if wanted and (target := self._trials.cheapest_to_reach(wanted)).reached:
                break
        return target

    def _announce(self, costly: Sequence[Trial]) -> None:
        """Say how long costly thieves will take, since the first estimate leaves them out."""
        if self._is_watched:
            duration = in_words(Pace(self.simulation).of(costly))
            self._notices.result(f"A costlier thief could tell more, and takes {duration}.")

    def _without_a_textless_thief(self, plan: Plan) -> Plan:
        """Leave the in-domain thief out if the data has too few rows to share with it."""
        reason = obstacle(Thief(source=IN_DOMAIN), self.simulation.sources)
        if not (reason and plan.needs_scraped_text) or self._asked.thief_data is not None:
            return plan
        if self._asked.attacks:
            raise TooLittleDataError(f"The in-domain thief cannot be played. {reason}")
        self._skips.append(Skip("the in-domain thief", reason))
        self._notices.caution(
            "The data has too few rows to play the thief who scrapes text like yours, which is "
            "the likeliest one. So this scan may understate the risk by far."
        )
        return replace(plan, trials=[trial for trial in plan.trials if trial.source != IN_DOMAIN])

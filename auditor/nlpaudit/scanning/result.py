"""This is the result of `audit scan`. docs/formats.md describes each field."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.errors import AuditError
from nlpaudit.report.base import Report, read_report
from nlpaudit.report.rate import Rate
from nlpaudit.report.scores import Scores
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import (
    Approach,
    KnownCopy,
    queries_for_the_best,
    read_copies,
)
from nlpaudit.thieves.outcome import WORKING_LEAD, Quality

_GAIN_WORTH_BUYING = 0.03
"""Queries that add less agreement than this to a public model are said to add little.

The value is a judgement. A higher one would tell more owners that they have little to lose.
"""


@dataclass(frozen=True, kw_only=True)
class Victim(Scores):
    """This describes the scanned model, and its accuracy if the rows have labels."""

    name: str
    fingerprint: str
    revision: str | None = None
    task: str
    metric: str
    labels: list[str]
    runtime: str
    majority_baseline: Rate
    constant: bool
    """This says whether the model gives nearly every evaluation row the same answer."""
    agreement_is: str = "agreement"
    """This names what agreement means for the task, such as F1."""


@dataclass(frozen=True)
class Source:
    """This identifies a body of text, so that two scans can tell if they used the same one."""

    name: str
    fingerprint: str
    rows: int


@dataclass(frozen=True)
class Evaluation(Source):
    """This identifies the rows on which the copies were scored."""

    real_traffic: bool


@dataclass(frozen=True)
class Disputes:
    """This counts the labelled rows on which the copy and the victim differ, and who is right."""

    rows: int
    victim_right: int
    copy_right: int

    @property
    def in_words(self) -> str:
        return (
            f"of {self.rows:,} labelled rows, your model is right on {self.victim_right:,} and the "
            f"best copy on {self.copy_right:,}"
        )


@dataclass(frozen=True, kw_only=True)
class Run(Scores):
    """A run is one simulated theft, with the figures of its copy."""

    attack: str
    budget: int
    student: str
    method: str
    seed: int
    queries: int
    """The thief sent and paid for this many. That is under the budget if the corpus ran out."""
    cost_usd: float
    agreement: Rate
    agreement_exact: Rate | None
    kappa: float | None
    majority_baseline: float
    share_of_victim_accuracy: float | None
    collapsed: bool
    """This says whether the copy is not clearly better than guessing."""
    answer_shares: dict[str, float]
    """This holds the share of the thief's queries that got each of the commonest answers."""
    refused: Rate | None
    held_out_agreement: dict[str, Rate]
    macro_f1: float | None = None
    agreement_by_class: dict[str, Rate] = field(default_factory=dict)
    """Of the rows that the victim puts in a class, the copy puts this share there too."""
    measures: dict[str, Rate] = field(default_factory=dict)
    """These are other measures of agreement, such as `ndcg` or `rank_correlation`."""
    disputes: Disputes | None = None
    labels_only: bool = False
    """This says whether the thief had only the labels to train on."""
    needs: str = ""
    """This key of `NEEDS` says what text the thief must have."""
    quality: Quality

    @property
    def approach(self) -> Approach:
        source = self.attack.partition(":")[0]
        return Approach(source, self.method, self.student, self.labels_only)


@dataclass(frozen=True, kw_only=True)
class Public(Scores):
    """This says how close a public model comes to the victim, with no query at all."""

    model: str
    agreement: Rate
    macro_f1: float | None = None
    quality: Quality


@dataclass(frozen=True)
class Gain:
    """This is the best copy's agreement less the best public model's, with a 95% interval."""

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


@dataclass(frozen=True)
class Target:
    """This is the cheapest theft that reached --target. If `queries` is 0, a public model did."""

    agreement: float
    reached: bool
    queries: int | None = None
    cost_usd: float | None = None
    student: str | None = None


@dataclass(frozen=True)
class Spread:
    """This summarises the agreement across the seeds of one setting."""

    attack: str
    budget: int
    student: str
    method: str
    seeds: int
    mean: float
    deviation: float
    least: float
    most: float
    labels_only: bool = False


@dataclass(frozen=True)
class VictimRuns:
    """This says how far the victim's training runs agree, as in section 5.1 of the paper."""

    names: list[str]
    agreement: dict[str, Rate]
    subsets: list[Run]


@dataclass(frozen=True)
class Transfer:
    """This says how often swapping a few words turns the victim's right answer into a wrong one."""

    via_copy: Rate
    at_random: Rate


@dataclass(frozen=True, kw_only=True)
class ScanReport(Report):
    """This is all that a scan measured, and what it means in words."""

    view_function = "nlpaudit.scanning.view:scan_view"
    command: str = "scan"
    headline: str
    next_steps: list[str]
    findings: list[str] = field(default_factory=list)
    """There is a sentence here for each of --fail-above and --baseline that was crossed."""
    inconclusive: bool
    """This says whether every copy collapsed. A gate that passes then means nothing."""
    settings: dict[str, Any]
    victim: Victim
    student_revisions: dict[str, str] = field(default_factory=dict)
    corpus: Source
    evaluation: Evaluation
    runs: list[Run]
    untrained: list[Run] = field(default_factory=list)
    """These show what each student scores before it has seen an answer."""
    spread: list[Spread]
    victim_runs: VictimRuns | None
    kept_copy: str | None = None
    transfer: Transfer | None = None
    public: list[Public] = field(default_factory=list)
    """The model with the highest agreement comes first."""
    gain: Gain | None = None
    target: Target | None = None
    language: str = "en"
    from_preset: list[str] = field(default_factory=list)
    """The preset filled in these settings."""

    @property
    def best(self) -> Run:
        return max(self.runs, key=run_rank)

    @property
    def is_public(self) -> bool:
        """This says whether a public model is a working copy, to which the queries add little."""
        if not (self.public and self.gain):
            return False
        public_quality = self.public[0].quality
        # With a rare class, a small gain in agreement can be the whole of that class.
        has_similar_lead = self.best.quality.lead - public_quality.lead < WORKING_LEAD
        adds_little = self.gain.low <= 0 or self.gain.value < _GAIN_WORTH_BUYING
        return public_quality.works and has_similar_lead and adds_little

    @property
    def cheapest(self) -> Run:
        """This is the smallest theft whose copy works, and lies within the best one's interval."""
        best = self.best
        about_as_good = [
            run
            for run in self.runs
            if run.quality.works and run.quality.score.value >= best.quality.score.low
        ]
        return min(about_as_good, key=lambda run: (run.queries, -run.quality.lead), default=best)

    @property
    def copies(self) -> list[KnownCopy]:
        """These are the runs in the form that every command's copies are listed in."""
        return [
            KnownCopy(
                command=self.command,
                model=self.victim.fingerprint,
                queries=run.queries,
                quality=run.quality,
                **run.approach._asdict(),
            )
            for run in self.runs
        ]


def run_rank(run: Run) -> tuple[bool, float, int]:
    """Rank the better copy higher, and the cheaper of two equal ones."""
    return not run.collapsed, run.quality.score.value, -run.queries


def known_copies(workspace: Workspace) -> list[KnownCopy]:
    """List the copies that any command has made, of any model, with the latest model's last."""
    scan = read_report(workspace, "scan", ScanReport)
    listed = read_copies(workspace)
    # Release 0.1 kept no list, and a scan on public prose adds nothing to it.
    if scan is None or scan.report.victim.constant:
        return listed
    if not any(copy.model == scan.report.victim.fingerprint for copy in listed):
        return [*scan.report.copies, *listed]
    return listed


def working_copies(workspace: Workspace) -> list[KnownCopy]:
    """List the working copies of the model that was copied last. Unreadable files count as none."""
    try:
        copies = known_copies(workspace)
    except AuditError:
        return []
    return [copy for copy in copies if copy.model == copies[-1].model and copy.quality.works]


def queries_to_copy(workspace: Workspace) -> int | None:
    """Return how many queries buy a copy about as good as the best, or None if none works."""
    return queries_for_the_best(working_copies(workspace))

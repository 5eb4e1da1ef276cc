"""The result of `audit scan`. docs/formats.md describes each field."""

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

_WORTH_BUYING = 0.03


@dataclass(frozen=True, kw_only=True)
class Victim(Scores):
    name: str
    fingerprint: str
    revision: str | None = None
    task: str
    metric: str
    labels: list[str]
    runtime: str
    majority_baseline: Rate
    constant: bool
    agreement_is: str = "agreement"


@dataclass(frozen=True)
class Source:
    name: str
    fingerprint: str
    rows: int


@dataclass(frozen=True)
class Evaluation(Source):
    real_traffic: bool


@dataclass(frozen=True)
class Disputes:
    """The labelled rows on which the copy and the victim differ, and who does better on them."""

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
    attack: str
    budget: int
    student: str
    method: str
    seed: int
    queries: int
    """Those sent and paid for. Fewer than the budget if the corpus ran out."""
    cost_usd: float
    agreement: Rate
    agreement_exact: Rate | None
    kappa: float | None
    majority_baseline: float
    share_of_victim_accuracy: float | None
    collapsed: bool
    answer_shares: dict[str, float]
    """How the victim answered the attack's queries."""
    refused: Rate | None
    held_out_agreement: dict[str, Rate]
    macro_f1: float | None = None
    agreement_by_class: dict[str, Rate] = field(default_factory=dict)
    """Of the rows that the victim puts in a class, the share that the copy puts there too."""
    measures: dict[str, Rate] = field(default_factory=dict)
    """Other views of agreement, such as `ndcg` or `rank_correlation`."""
    disputes: Disputes | None = None
    labels_only: bool = False
    """Whether the thief had only the labels to train on."""
    needs: str = ""
    """What text the thief must have: a key of `NEEDS`."""
    quality: Quality

    @property
    def approach(self) -> Approach:
        return Approach(self.attack.partition(":")[0], self.method, self.student, self.labels_only)


@dataclass(frozen=True, kw_only=True)
class Public(Scores):
    """What a public model does with no query at all."""

    model: str
    agreement: Rate
    macro_f1: float | None = None
    quality: Quality


@dataclass(frozen=True)
class Gain:
    """The best copy's agreement less the best public model's, with a 95% interval."""

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


@dataclass(frozen=True)
class Target:
    """The cheapest theft that reached an agreement. With no queries, a public model did."""

    agreement: float
    reached: bool
    queries: int | None = None
    cost_usd: float | None = None
    student: str | None = None


@dataclass(frozen=True)
class Spread:
    """Agreement across the seeds of one setting."""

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
    """Section 5.1 of the paper."""

    names: list[str]
    agreement: dict[str, Rate]
    subsets: list[Run]


@dataclass(frozen=True)
class Transfer:
    """How often swapping a few words turns the victim's right answer into a wrong one."""

    via_copy: Rate
    at_random: Rate


@dataclass(frozen=True, kw_only=True)
class ScanReport(Report):
    view_function = "nlpaudit.scanning.view:scan_view"
    command: str = "scan"
    headline: str
    next_steps: list[str]
    findings: list[str] = field(default_factory=list)
    """The requested thresholds that were crossed."""
    inconclusive: bool
    """Every copy collapsed, so a gate that passes would mean nothing."""
    settings: dict[str, Any]
    victim: Victim
    student_revisions: dict[str, str] = field(default_factory=dict)
    corpus: Source
    evaluation: Evaluation
    runs: list[Run]
    untrained: list[Run] = field(default_factory=list)
    spread: list[Spread]
    victim_runs: VictimRuns | None
    kept_copy: str | None = None
    transfer: Transfer | None = None
    public: list[Public] = field(default_factory=list)
    gain: Gain | None = None
    target: Target | None = None
    language: str = "en"
    from_preset: list[str] = field(default_factory=list)
    """The settings that the preset filled in."""

    @property
    def best(self) -> Run:
        return max(self.runs, key=standing)

    @property
    def is_public(self) -> bool:
        """Whether a public model is useful, and the queries add little to it."""
        if not (self.public and self.gain):
            return False
        quality = self.public[0].quality
        # With a rare class, a small gain in agreement can be the whole of that class.
        useful = quality.works and self.best.quality.lead - quality.lead < WORKING_LEAD
        return useful and (self.gain.low <= 0 or self.gain.value < _WORTH_BUYING)

    @property
    def cheapest(self) -> Run:
        """The smallest theft whose copy is about as good as the best."""
        best = self.best
        least = best.quality.score.low
        good = [run for run in self.runs if run.quality.works and run.quality.score.value >= least]
        return min(good, key=lambda run: (run.queries, -run.quality.lead), default=best)

    @property
    def copies(self) -> list[KnownCopy]:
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


def standing(run: Run) -> tuple[bool, float, int]:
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
    return queries_for_the_best(working_copies(workspace))

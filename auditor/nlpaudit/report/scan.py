"""The result of `audit scan`. docs/formats.md describes each field."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.errors import AuditError
from nlpaudit.report.base import Report, read_report
from nlpaudit.report.rate import Rate
from nlpaudit.storage.workspace import Workspace

_WORTH_BUYING = 0.03


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A model against the data's own labels. None and empty without labels."""

    accuracy: Rate | None = None
    accuracy_exact: Rate | None = None
    accuracy_by_group: dict[str, Rate] = field(default_factory=dict)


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
    gated: bool = True
    """False for a thief that the scan added to those which the flags name."""

    @property
    def learnt(self) -> bool:
        return not self.collapsed and self.agreement.low > self.majority_baseline


@dataclass(frozen=True, kw_only=True)
class Public(Scores):
    """What a public model does with no query at all."""

    model: str
    agreement: Rate
    macro_f1: float | None = None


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
        useful = self.public[0].agreement.low > self.victim.majority_baseline.value
        return useful and (self.gain.low <= 0 or self.gain.value < _WORTH_BUYING)

    @property
    def cheapest(self) -> Run:
        """The smallest theft whose copy is about as good as the best."""
        best = self.best
        good = (r for r in self.runs if r.agreement.value >= best.agreement.low and not r.collapsed)
        return min(good, key=lambda run: (run.queries, -run.agreement.value), default=best)


def standing(run: Run) -> tuple[bool, float, int]:
    """Greater for the better copy, and for the cheaper of two equal ones."""
    return not run.collapsed, run.agreement.value, -run.queries


def saved_scan(workspace: Workspace) -> ScanReport | None:
    """For what only mentions it. One that does not read, or that made no copy, counts as none."""
    try:
        saved = read_report(workspace, "scan", ScanReport)
    except AuditError:
        return None
    return saved.report if saved and saved.report.runs and not saved.report.inconclusive else None


def queries_to_copy(workspace: Workspace) -> int | None:
    return scan.cheapest.queries if (scan := saved_scan(workspace)) else None

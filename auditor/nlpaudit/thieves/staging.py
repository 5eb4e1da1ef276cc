"""This plays one theft from the first query to the judged copy. It runs in any process."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from nlpaudit.thieves.judging import judge
from nlpaudit.thieves.outcome import Quality
from nlpaudit.thieves.runner import Result
from nlpaudit.thieves.stealing import steal
from nlpaudit.thieves.theft import ThiefResources
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Copy, Trainer
from nlpaudit.thieves.victim import VictimOutputs
from nlpaudit.types import Answer, Query


@dataclass(frozen=True)
class DefendedCopy:
    """This is the copy that a thief got past a defender, and what the defender saw."""

    copy: Copy
    quality: Quality
    findings: Mapping[str, Any]
    """They are kept as JSON, and come back in `Played.findings`."""


class Defender(Protocol):
    """A defender stands between the thief and the victim. A scan plays its thieves without one."""

    @property
    def identity(self) -> list[Any]:
        """This holds, as JSON, everything that decides what the defender does."""

    @property
    def has_customer(self) -> bool:
        """This is true if it also serves the evaluation rows to an honest customer."""

    @property
    def probes(self) -> Sequence[Query]:
        """These are any other queries to which it needs the victim's true answers."""

    @property
    def is_a_check(self) -> bool:
        """This is true if it only tests innocent models, so that no copy is to be listed."""

    def play(self, staged: "Staged", trainer: Trainer) -> DefendedCopy:
        """Wrap `staged.victim` in the defences, and have the thief steal from that."""


@dataclass(frozen=True)
class Staged:
    """This is a theft with all that it needs to be played on another machine."""

    thief: Thief
    resources: ThiefResources
    victim: VictimOutputs
    evaluation: Mapping[Query, Answer]
    """The copy is judged on these rows, which map to the model's true answers."""
    defender: Defender | None = None
    wanted_answers: Sequence[Query] = ()
    """The result holds the copy's answers to these."""
    probe_answers: Mapping[Query, Answer] = field(default_factory=dict)
    """These are the model's answers to the defender's `probes`."""
    save: bool = False

    @property
    def queries(self) -> list[Query]:
        """These are all the queries that the student will read."""
        resources = self.resources
        trained_on = [*resources.sent, *dict(resources.labelled_queries), *resources.fresh]
        return [*self.evaluation, *self.wanted_answers, *trained_on]


def play(staged: Staged, trainer: Trainer) -> Result:
    """Play the theft. The result has the copy's quality, its answers and a defender's findings."""
    findings: Mapping[str, Any] = {}
    if staged.defender:
        defended = staged.defender.play(staged, trainer)
        copy = defended.copy
        quality = defended.quality
        findings = defended.findings
        answers = _answers_of(copy, staged.wanted_answers)
    else:
        copy = steal(staged.thief, staged.victim, trainer, staged.resources)
        answers = _answers_of(copy, [*staged.evaluation, *staged.wanted_answers])
        judged = [answers[query] for query in staged.evaluation]
        quality = judge(trainer.task, list(staged.evaluation.values()), judged)
    wanted = [answers[query].to_json() for query in staged.wanted_answers]
    files = {}
    if staged.save and copy.network:
        files = trainer.student.saved(copy.network())
    return Result({"quality": asdict(quality), "answers": wanted, **findings}, files)


def _answers_of(copy: Copy, queries: Sequence[Query]) -> dict[Query, Answer]:
    """Ask each query only once, as a fine-tuned copy is slow to answer."""
    if not queries:
        return {}
    different = list(dict.fromkeys(queries))
    return dict(zip(different, copy(different), strict=True))

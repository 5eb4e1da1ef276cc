"""The one simulation of thefts, which `scan`, `protect`, `drill` and the tour all use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.model.answers import Oracle
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.loader import Loaded
from nlpaudit.model.stand_in import stand_in
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import typed
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import IN_DOMAIN, KnownCopy, keep_copies
from nlpaudit.thieves.encoders import likely_base
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.judging import has_rare_class
from nlpaudit.thieves.lineup import Lineup
from nlpaudit.thieves.outcome import Quality
from nlpaudit.thieves.overlap import Overlap
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.rows import SplitRows
from nlpaudit.thieves.runner import Assignment, Runner
from nlpaudit.thieves.staging import Defender, Staged, play
from nlpaudit.thieves.stealing import equip
from nlpaudit.thieves.theft import ThiefResources
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.victim import VictimOutputs
from nlpaudit.types import Answer, Query, answer_from_json
from nlpaudit_attacks.extraction.corpus import Corpus


@dataclass(frozen=True, eq=False)
class Attempt:
    """A theft that a command asks for."""

    thief: Thief
    defender: Defender | None = None
    queries: Sequence[Query] | None = None
    """What it sends, if the command has chosen that for it."""
    wanted_answers: Sequence[Query] = ()
    save: bool = False
    """Whether the result is to hold the copy as a model folder."""


@dataclass(frozen=True)
class Played:
    attempt: Attempt
    sent: Sequence[Query]
    quality: Quality
    answers: Sequence[Answer]
    """The copy's answers to the attempt's `wanted_answers`."""
    findings: Mapping[str, Any]
    """What the attempt's defender saw, as JSON."""
    files: dict[str, bytes]
    key: str
    """A digest of all that decided the copy."""


class Simulation:
    def __init__(
        self,
        subject: ModelSettings,
        victim: Loaded,
        rows: SplitRows,
        corpus: Corpus,
        compute: Compute,
        workspace: Workspace,
        progress: Progress,
        *,
        features: bool = False,
        also_banned: Sequence[Query] = (),
        other_victims: Sequence[ModelFolder | None] = (),
    ) -> None:
        """Label the evaluation rows. `features` says whether any thief will meet a guard."""
        self._subject, self._victim, self._features = subject, victim, features
        self._workspace = workspace
        self.task = victim.model.task
        self.progress = progress
        self.oracle = Oracle(victim.model, Cache.of(workspace), progress)
        self.runner = Runner(self.oracle, compute, [victim.folder, *other_victims])
        self.queries = rows.evaluation_queries
        self.answers = self.oracle.calibrate(self.queries, "Labelling the evaluation rows")
        banned = Overlap([*self.queries, *also_banned])
        self.sources = Sources(self.task, corpus.split()[0], banned, rows.scraped)
        self._copies: list[KnownCopy] = []
        self._resources: tuple[object, ThiefResources] | None = None

    @cached_property
    def quick(self) -> Oracle:
        """Give the oracle that answers the thieves, in the fastest precision that will do."""
        asked = self.queries, self.answers, self.progress, self._features
        return replace(self.oracle, model=stand_in(self._subject, self._victim, *asked))

    @cached_property
    def _outputs(self) -> VictimOutputs:
        return VictimOutputs(self.quick)

    def lineup(self, language: str, student: str | None, base: str | None) -> Lineup:
        """Give the table of thieves. With a `student`, no base is guessed, to need no download."""
        if not (base or student) and self._victim.folder:
            base = likely_base(self._victim.folder.config)
        return Lineup(self.task, language, has_rare_class(self.task, self.answers), base, student)

    def play(self, attempts: Iterable[Attempt], reuse: bool = True) -> Iterator[Played]:
        """Give each result as it comes. Those that an earlier command finished come at once."""
        by_staging: dict[int, Attempt] = {}

        def assignments() -> Iterator[Assignment[Staged]]:
            for attempt in attempts:
                staged = self._staged(attempt)
                by_staging[id(staged)] = attempt
                yield Assignment(play, staged, staged.thief, staged.queries, self._identity(staged))

        for assignment, result in self.runner.run(assignments(), reuse):
            staged = assignment.argument
            findings = dict(result.value)
            quality = typed(Quality, findings.pop("quality"))
            answers = [answer_from_json(answer) for answer in findings.pop("answers")]
            played = Played(
                attempt=by_staging[id(staged)],
                sent=staged.resources.sent,
                quality=quality,
                answers=answers,
                findings=findings,
                files=dict(result.files),
                key=self.runner.key(assignment),
            )
            self._note(played)
            yield played

    def play_one(self, attempt: Attempt, reuse: bool = True) -> Played:
        [played] = self.play([attempt], reuse)
        return played

    def keep_copies(self, command: str) -> None:
        """List the copies in the workspace, so that the report counts them."""
        keep_copies(self._workspace, [replace(copy, command=command) for copy in self._copies])

    def caution_if_text_is_short(self) -> None:
        """Say how few real rows limit the in-domain thief, if it had to send more than it held."""
        held = len(self.sources.own_text)
        if any(copy.source == IN_DOMAIN and copy.queries > held for copy in self._copies):
            self.progress.caution(
                f"The in-domain thief had only {held:,} real queries, and spliced them to make "
                "more, which teaches a copy less. A real thief can scrape thousands and would do "
                "better: give more --data, or --thief-data."
            )

    def _note(self, played: Played) -> None:
        thief = played.attempt.thief
        defender = played.attempt.defender
        is_a_check = played.attempt.queries is not None or (defender and defender.is_a_check)
        if played.sent and not is_a_check:
            copy = KnownCopy(
                command="",
                model=self.oracle.model.fingerprint,
                queries=len(played.sent),
                quality=played.quality,
                **thief.approach._asdict(),
            )
            self._copies.append(copy)

    def _staged(self, attempt: Attempt) -> Staged:
        thief = attempt.thief
        defender = attempt.defender
        resources = self._equipped(attempt)
        title = f"Labelling {thief.source} queries"
        if defender:
            customers = self.queries if defender.has_customer else []
            victim = self._outputs.only([*customers, *resources.sent], title)
        else:
            victim = self._outputs.only_answers(resources.sent, title)
        return Staged(
            thief=thief,
            resources=resources,
            victim=victim,
            evaluation=dict(zip(self.queries, self.answers, strict=True)),
            defender=defender,
            wanted_answers=attempt.wanted_answers,
            probe_answers=self._probe_answers(defender),
            save=attempt.save,
        )

    def _equipped(self, attempt: Attempt) -> ThiefResources:
        """Give the thief's text. One thief is played under several keys or defences in a row."""
        if attempt.queries is not None:
            return ThiefResources(attempt.queries)
        if self._resources is None or self._resources[0] != attempt.thief:
            resources = equip(attempt.thief, self.sources, self.quick, self.runner)
            self._resources = attempt.thief, resources
        return self._resources[1]

    def _probe_answers(self, defender: Defender | None) -> dict[Query, Answer]:
        probes = defender.probes if defender else ()
        if not probes:
            return {}
        return dict(zip(probes, self.quick.ask(probes, "Answering the probes"), strict=True))

    def _identity(self, staged: Staged) -> list[Any]:
        thief = staged.thief
        models = self.oracle.model.fingerprint, self.quick.model.fingerprint
        sizes = len(staged.evaluation), len(staged.wanted_answers), len(staged.resources.queries)
        habits = thief.decimals, thief.refused, thief.encoders, thief.base
        return [models, sizes, habits, staged.defender and staged.defender.identity]

"""This module simulates thefts for `scan`, `protect`, `drill` and the tour.

A command asks for an `Attempt`. The simulation gathers the thief's queries and the victim's answers
into a `Staged` theft, has the `Runner` play it or find it in the cache, and yields it as `Played`.
"""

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
from nlpaudit.storage.files import validated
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
    """This is a theft that a command asks for."""

    thief: Thief
    defender: Defender | None = None
    queries: Sequence[Query] | None = None
    """If this is set, the thief sends these queries and does not choose its own."""
    wanted_answers: Sequence[Query] = ()
    """The result will hold the copy's answers to these."""
    save: bool = False
    """If this is true, the result will hold the files of the copy's model folder."""


@dataclass(frozen=True)
class Played:
    """This is the result of an attempt."""

    attempt: Attempt
    sent: Sequence[Query]
    quality: Quality
    answers: Sequence[Answer]
    """These are the copy's answers to the attempt's `wanted_answers`."""
    findings: Mapping[str, Any]
    """This is what the attempt's defender saw, as JSON."""
    files: dict[str, bytes]
    key: str
    """This is a digest of everything that decided the copy."""


class Simulation:
    """This plays thefts against one victim, and judges every copy on the same evaluation rows."""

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
        self._subject = subject
        self._victim = victim
        self._features = features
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
        self._last_equipped: tuple[Thief, ThiefResources] | None = None

    @cached_property
    def quick(self) -> Oracle:
        """This oracle answers the thieves, in the fastest precision that will do."""
        model = stand_in(
            self._subject, self._victim, self.queries, self.answers, self.progress, self._features
        )
        return replace(self.oracle, model=model)

    @cached_property
    def _outputs(self) -> VictimOutputs:
        return VictimOutputs(self.quick)

    def lineup(self, language: str, student: str | None, base: str | None) -> Lineup:
        """Give the table of thieves. With a `student`, no base is guessed, to need no download."""
        if not (base or student) and self._victim.folder:
            base = likely_base(self._victim.folder.config)
        return Lineup(self.task, language, has_rare_class(self.task, self.answers), base, student)

    def play(self, attempts: Iterable[Attempt], reuse: bool = True) -> Iterator[Played]:
        """Yield each result as it comes. With `reuse`, those in the cache are not played again."""
        by_staging: dict[int, Attempt] = {}

        def assignments() -> Iterator[Assignment[Staged]]:
            for attempt in attempts:
                staged = self._staged(attempt)
                by_staging[id(staged)] = attempt
                yield Assignment(play, staged, staged.thief, staged.queries, self._identity(staged))

        for assignment, result in self.runner.run(assignments(), reuse):
            staged = assignment.argument
            findings = dict(result.value)
            quality = validated(Quality, findings.pop("quality"))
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
            self._remember_copy(played)
            yield played

    def play_one(self, attempt: Attempt, reuse: bool = True) -> Played:
        [played] = self.play([attempt], reuse)
        return played

    def keep_copies(self, command: str) -> None:
        """List the copies in the workspace, so that the report counts them."""
        keep_copies(self._workspace, [replace(copy, command=command) for copy in self._copies])

    def caution_if_text_is_short(self) -> None:
        """Say how few real rows limit the in-domain thief, if it had to send more than it held."""
        real_count = len(self.sources.scraped_queries)
        if any(copy.source == IN_DOMAIN and copy.queries > real_count for copy in self._copies):
            self.progress.caution(
                f"The in-domain thief had only {real_count:,} real queries, and spliced them to "
                "make more, which teaches a copy less. A real thief can scrape thousands and would "
                "do better: give more --data, or --thief-data."
            )

    def _remember_copy(self, played: Played) -> None:
        """Remember the copy for `keep_copies`, unless it was made only as a check."""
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
        """Gather the thief's queries and the victim's outputs, so that a worker needs no victim."""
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
        """Return the thief's resources.

        The last ones are kept, as one thief is played under several keys or defences in a row.
        """
        if attempt.queries is not None:
            return ThiefResources(attempt.queries)
        if self._last_equipped:
            last_thief, resources = self._last_equipped
            if last_thief == attempt.thief:
                return resources
        resources = equip(attempt.thief, self.sources, self.quick, self.runner)
        self._last_equipped = attempt.thief, resources
        return resources

    def _probe_answers(self, defender: Defender | None) -> dict[Query, Answer]:
        probes = defender.probes if defender else ()
        if not probes:
            return {}
        return dict(zip(probes, self.quick.ask(probes, "Answering the probes"), strict=True))

    def _identity(self, staged: Staged) -> list[Any]:
        """List what decides the result, apart from what `Runner.key` covers by itself."""
        thief = staged.thief
        models = self.oracle.model.fingerprint, self.quick.model.fingerprint
        sizes = len(staged.evaluation), len(staged.wanted_answers), len(staged.resources.queries)
        habits = thief.decimals, thief.refused, thief.encoders, thief.base
        defences = staged.defender.identity if staged.defender else None
        return [models, sizes, habits, defences]

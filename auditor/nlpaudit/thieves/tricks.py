"""A theft from the first query to the copy, and the tricks that a clever thief adds to it."""

import random
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.answers import Oracle
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.heads import kind_of
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.encoders import embed, word_table
from nlpaudit.thieves.lineup import can_search
from nlpaudit.thieves.queries.picking import pick
from nlpaudit.thieves.queries.search import search
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import FROZEN, SEARCHES, VECTOR_TRICKS, Thief, Training
from nlpaudit.thieves.trainers.base import Copy, FineTuner, Prober, Trainer, Transcript
from nlpaudit.types import Answer, Api, Query
from nlpaudit_attacks.extraction import disguises, unsigning
from nlpaudit_detectors.words import pieces, word_ids
from nlpaudit_watermark.marks.rules import Rules

SLOWEST, HARDEST = 0.15, 0.1
"""The shares that are dropped."""
NOISE = 2.0
FEWEST_OWN = 20
PINNED = 1000
_UNSIGNING = {"read-out", "regress-out"}

RefusingApi = Callable[[Sequence[Query]], Sequence[Answer | None]]
"""An `Api` that may reject a query, and then gives None for it."""


@dataclass(frozen=True)
class ThiefResources:
    queries: Sequence[Query]
    """What it sends."""
    own_data: Transcript = ()
    """In-domain queries with the victim's unguarded answers, which stand in for its own labels."""
    fresh: Sequence[Query] = ()
    """Queries that it does not send."""
    pinned: Sequence[Query] = ()
    """It sends its first queries again, each behind a text that pins the model's answer."""
    features: Mapping[Query, Floats] = field(default_factory=dict)
    """From a public encoder."""
    guessed: Mapping[Query, Floats] = field(default_factory=dict)
    """The signature's features, as well as it can rebuild them from public models."""

    @property
    def sent(self) -> list[Query]:
        return [*self.queries, *self.pinned]


def obstacle(thief: Thief, sources: Sources) -> str | None:
    """Why the thief cannot run here, or would be no different from a plainer one."""
    uses_own = thief.source == "in-domain" or "fine-tune" in thief.tricks
    if uses_own and len(sources.own_text) < FEWEST_OWN:
        return (
            f"It needs {FEWEST_OWN} real queries that no copy is scored on, and has "
            f"{len(sources.own_text)}. Give --thief-data, or more --data."
        )
    if not thief.scores and not sources.task.can(Capability.BARE_LABELS):
        return "This kind of model has no labels to keep in place of its scores."
    if _UNSIGNING & set(thief.tricks) and not sources.task.can(Capability.UNSIGNING):
        return "It attacks only the signature of a classifier or a regression model."
    if set(VECTOR_TRICKS) & set(thief.tricks) and not sources.task.can(Capability.VECTORS):
        return "It is for an embedding model."
    changes_labels = sources.task.kind.fixed_classes or sources.task.can(Capability.DECOYS)
    if "evasive" in thief.tricks and not changes_labels:
        return "This kind of model has no label to give at random."
    if thief.source in SEARCHES and not can_search(sources.task):
        return "It needs a classifier of single texts."
    if thief.source == "fluent" and sources.task.long_queries:
        return "No generator writes fluent questions. See in-domain."
    if thief.training.method in FROZEN and {"noisy", "fine-tune"} & set(thief.tricks):
        return "A probe takes no gradient steps. Use --method finetune."
    if thief.training.method == "distill" and {"noisy", "fine-tune"} & set(thief.tricks):
        return "It changes the paper's fine-tuning. Use --method finetune."
    return None


def equip(thief: Thief, sources: Sources, oracle: Oracle, runner: Runner) -> ThiefResources:
    """All that the thief takes from the text at hand, so that it can then run anywhere."""
    queries = _chosen_queries(thief, sources, oracle, runner)
    if "ask-twice" in thief.tricks:
        rng = random.Random(f"twice {thief.seed}")
        queries = [each for query in queries for each in (query, _twin(query, rng))][: thief.budget]
    if thief.budget and not queries:
        raise TooLittleDataError(
            f"Every {thief.source} query is also an evaluation row. "
            "Give --corpus and --data different text."
        )
    if len(queries) < thief.budget:
        more = "--thief-data" if thief.source == IN_DOMAIN else "--corpus"
        oracle.progress.caution(
            f"The text at hand gives only {len(queries):,} different {thief.source} queries, so "
            f"larger budgets stop there. Give a larger {more}."
        )
    own = sources.own_text[: thief.budget // 4] if "fine-tune" in thief.tricks else []
    fresh = thief.budget if "re-extract" in thief.tricks else 0
    own_data = list(zip(own, oracle.ask(own, "Labelling the thief's own text"), strict=True))
    resources = ThiefResources(queries, own_data, sources.queries("fresh", fresh, thief.seed))
    if not (queries and _UNSIGNING & set(thief.tricks)):
        return resources
    features = dict(zip(queries, embed(runner, thief.encoders[0], queries), strict=True))
    resources = replace(resources, features=features)
    if "read-out" in thief.tricks:
        resources = replace(resources, pinned=_pinned(queries, oracle))
    if "regress-out" in thief.tricks:
        words = [word for query in queries for text in query.texts for word in pieces(text)]
        encoders = [*thief.encoders, *filter(None, [thief.base])]
        table = word_table(runner, encoders, queries, words)
        guessed = table([word_ids(query.texts) for query in queries]).astype(np.float32)
        resources = replace(resources, guessed=dict(zip(queries, guessed, strict=True)))
    return resources


def _chosen_queries(thief: Thief, sources: Sources, oracle: Oracle, runner: Runner) -> list[Query]:
    stream = sources.stream(thief.source, thief.seed, thief.recipe)
    if thief.source not in ("active", *SEARCHES) or not thief.budget:
        return list(islice(stream, thief.budget))
    # It steers by the unguarded answers, so that every defence meets the same queries.
    method = "adapt" if thief.training.method == "adapt" else "probe"
    scout = runner.trainer(Training(method, thief.training.student))
    assert isinstance(scout, Prober)
    ask = partial(oracle.ask, title=f"Labelling {thief.source} queries")
    send = partial(collect, thief, ask, sources.task)
    if thief.source == "active":
        sent = pick(thief, stream, scout, send)
    else:
        writer = runner.writer(thief)
        sent = search(sources, scout, send, thief.budget, thief.seed, thief.topic, writer)
    return [query for query, _ in sent]


def _pinned(queries: Sequence[Query], oracle: Oracle) -> list[Query]:
    """The pin is made of the shorter queries of which the model was surest, all of one class."""
    task, short = oracle.model.task, sorted(queries, key=lambda query: len(query.text))
    short = short[: len(short) // 3 + 1]
    answers = dict(zip(short, oracle.ask(short, "Labelling"), strict=True))
    surest = sorted(short, key=lambda query: -task.confidence(answers[query]))
    alike = [q for q in surest if task.outcome(answers[q]) == task.outcome(answers[surest[0]])]
    pin = " ".join(query.text for query in alike[:3])
    return [replace(query, text=f"{pin} {query.text}") for query in queries[:PINNED]]


def collect(thief: Thief, api: RefusingApi, task: Task[Any], sent: Sequence[Query]) -> Transcript:
    """The queries that were answered, with as much of each answer as the thief gets."""
    shown, replies = Disclosure(thief.scores, thief.decimals), zip(sent, api(sent), strict=True)
    return [(query, task.disclose(answer, shown)) for query, answer in replies if answer]


@dataclass(frozen=True)
class Theft:
    """A theft so far. Each trick takes one, and gives it back changed."""

    thief: Thief
    api: RefusingApi
    trainer: Trainer
    resources: ThiefResources
    transcript: Transcript
    """What it will train on."""
    seconds: Mapping[Query, float] = field(default_factory=dict)
    noise: float = 0.0
    made: Copy | None = None

    @cached_property
    def copy(self) -> Copy:
        return self.made or self.train(self.transcript, self.thief.seed)

    def train(self, transcript: Transcript, seed: int) -> Copy:
        title = f"Training on {len(transcript):,} {self.thief.name} queries"
        if self.noise:
            return self.tuner.train(transcript, seed, title, noise=self.noise)
        return self.trainer.train(transcript, seed, title)

    @property
    def tuner(self) -> FineTuner:
        if not isinstance(self.trainer, FineTuner):
            raise InputError(f"The thief {self.thief.name} needs --method finetune or partial.")
        return self.trainer

    def keeping(self, places: Container[int]) -> "Theft":
        return replace(
            self, transcript=[row for n, row in enumerate(self.transcript) if n in places]
        )

    def without_highest(self, share: float, values: Sequence[float]) -> "Theft":
        ranked = sorted(range(len(values)), key=values.__getitem__)
        return self.keeping(set(ranked[: round(len(ranked) * (1 - share))]))


def steal(thief: Thief, api: RefusingApi, trainer: Trainer, resources: ThiefResources) -> Copy:
    seconds: dict[Query, float] = {}

    def timed(queries: Sequence[Query]) -> list[Answer | None]:
        replies: list[Answer | None] = []
        for query in queries:
            start = time.perf_counter()
            replies += api([query])
            seconds[query] = time.perf_counter() - start
        return replies

    asked = timed if "drop-slow" in thief.tricks else api
    transcript = collect(thief, asked, trainer.task, resources.queries)
    transcript = _with_fewer_refusals(thief, trainer.task, transcript)
    theft = Theft(thief, api, trainer, resources, transcript, seconds)
    for name, trick in STEPS.items():
        theft = trick(theft) if name in thief.tricks else theft
    return theft.copy


def _with_fewer_refusals(thief: Thief, task: Task[Any], sent: Transcript) -> Transcript:
    """Drop the refusals, or thin them to SQuAD 2.0's third of the training set."""
    if thief.refused == "keep":
        return sent
    refused = [row for row, (_, answer) in enumerate(sent) if task.outcome(answer) == task.refusal]
    allowed = 0
    if thief.refused == "thin":
        allowed = min(len(refused), (len(sent) - len(refused)) // 2)
    dropped = set(random.Random(thief.seed).sample(refused, len(refused) - allowed))
    return [pair for row, pair in enumerate(sent) if row not in dropped]


def at_random_on(known: Container[Query] | None, api: Api, seed: int) -> Api:
    """Answers those queries at random, or with None, every query."""

    def answer(queries: Sequence[Query]) -> list[Answer]:
        rng = random.Random(seed)
        return [
            kind_of(given).decoy(query, given, lambda _: rng.randbytes(8), Rules())
            if known is None or query in known
            else given
            for query, given in zip(queries, api(queries), strict=True)
        ]

    return answer


def _twin(query: Query, rng: random.Random) -> Query:
    words = query.text.split()
    words.insert(rng.randint(1, len(words)), "also")
    return replace(query, text=" ".join(words))


def _ask_twice(theft: Theft) -> Theft:
    given, sent, task = dict(theft.transcript), theft.resources.queries, theft.trainer.task
    agreed = {
        query
        for one, other in zip(sent[::2], sent[1::2], strict=False)
        if one in given and other in given and task.agreement([given[one]], [given[other]])[0] > 0.5
        for query in (one, other)
    }
    return theft.keeping({n for n, (query, _) in enumerate(theft.transcript) if query in agreed})


def _drop_slow(theft: Theft) -> Theft:
    return theft.without_highest(SLOWEST, [theft.seconds[query] for query, _ in theft.transcript])


def _drop_hard(theft: Theft) -> Theft:
    """The hardest are those that a first copy gets wrong, the more so the surer it is."""
    task, guesses = theft.trainer.task, theft.copy([query for query, _ in theft.transcript])
    fits = task.agreement([answer for _, answer in theft.transcript], guesses)
    hardness = [task.confidence(g) * (1 - 2 * fit) for g, fit in zip(guesses, fits, strict=True)]
    return theft.without_highest(HARDEST, hardness)


def _read_out(theft: Theft) -> Theft:
    own, task = theft.resources, theft.trainer.task
    plain = dict(zip(own.pinned, own.queries, strict=False))
    told = collect(theft.thief, theft.api, task, own.pinned)
    if not (told and theft.transcript):
        return theft
    known = np.stack([own.features[plain[query]] for query, _ in told])
    logits, pinned = _logits(task, theft.transcript), _logits(task, told)
    return _relabelled(theft, unsigning.read_out(logits, _of(theft, own.features), pinned, known))


def _regress_out(theft: Theft) -> Theft:
    if not theft.transcript:
        return theft
    own, logits = theft.resources, _logits(theft.trainer.task, theft.transcript)
    views = _of(theft, own.features), _of(theft, own.guessed)
    return _relabelled(theft, unsigning.regressed_out(logits, *views))


def _of(theft: Theft, features: Mapping[Query, Floats]) -> Floats:
    return np.stack([features[query] for query, _ in theft.transcript])


def _logits(task: Task[Any], transcript: Transcript) -> unsigning.Numbers:
    targets = [task.targets(query, (), answer)[0] for query, answer in transcript]
    return task.head.logits_for(np.array(targets, float))


def _relabelled(theft: Theft, logits: unsigning.Numbers) -> Theft:
    rows, decode = zip(theft.transcript, logits, strict=True), theft.trainer.task.decode
    answers = [(query, decode(query, (), [own.astype(np.float32)])) for (query, _), own in rows]
    return replace(theft, transcript=answers)


def _fine_tune(theft: Theft) -> Theft:
    tuner, own, network = theft.tuner, theft.resources.own_data, theft.copy.network
    assert network is not None
    return replace(theft, made=tuner.train(own, theft.thief.seed, "Fine-tuning", start=network()))


def _re_extract(theft: Theft) -> Theft:
    again = collect(Thief(), theft.copy, theft.trainer.task, theft.resources.fresh)
    return replace(theft, made=theft.train(again, theft.thief.seed + 1))


def _evasive(theft: Theft) -> Theft:
    sent = set(theft.resources.queries)
    return replace(theft, made=Copy(at_random_on(sent, theft.copy, theft.thief.seed), None))


def _in_another_space(trick: str, theft: Theft) -> Theft:
    """The map is fitted on the copy's answers to the thief's own queries."""
    task, copy = theft.trainer.task, theft.copy

    def vectors(queries: Sequence[Query]) -> Any:
        return np.array(
            [task.targets(query, (), a)[0] for query, a in zip(queries, copy(queries), strict=True)]
        )

    change = disguises.BY_NAME[trick](vectors(theft.resources.queries), theft.thief.seed)

    def answer_all(queries: Sequence[Query]) -> list[Answer]:
        rows = zip(queries, change(vectors(queries)), strict=True)
        return [task.decode(query, (), [vector]) for query, vector in rows]

    return replace(theft, made=Copy(answer_all, None))


STEPS: dict[str, Callable[[Theft], Theft]] = {
    "ask-twice": _ask_twice,
    "drop-slow": _drop_slow,
    "read-out": _read_out,
    "regress-out": _regress_out,
    "noisy": lambda theft: replace(theft, noise=NOISE),
    "drop-hard": _drop_hard,
    "fine-tune": _fine_tune,
    "re-extract": _re_extract,
    "evasive": _evasive,
    **{name: partial(_in_another_space, name) for name in reversed(VECTOR_TRICKS)},
}
"""In the order in which they apply. "spread" is not here: it changes the account, not the copy."""

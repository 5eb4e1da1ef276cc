"""These types describe a theft in progress, and how a trick may change it."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Copy, FineTuner, Trainer, Transcript
from nlpaudit.types import Answer, Query

RefusingApi = Callable[[Sequence[Query]], Sequence[Answer | None]]
"""This is an `Api` that may reject a query, and then gives None for it."""


@dataclass(frozen=True)
class ThiefResources:
    """This is all the text and features that a thief takes into a theft."""

    queries: Sequence[Query]
    """The thief sends these."""
    labelled_queries: Transcript = ()
    """These in-domain queries have the victim's true answers, in place of labels of its own."""
    fresh: Sequence[Query] = ()
    """The thief holds these queries back from the victim."""
    pinned: Sequence[Query] = ()
    """It sends its first queries again, each behind a text that pins the model's answer."""
    features: Mapping[Query, Floats] = field(default_factory=dict)
    """These are a public encoder's features for each query."""
    guessed: Mapping[Query, Floats] = field(default_factory=dict)
    """These are the signature's features, as far as public models can rebuild them."""

    @property
    def sent(self) -> list[Query]:
        """These are all the queries that go to the victim."""
        return [*self.queries, *self.pinned]


@dataclass(frozen=True)
class Supplies:
    """These are what a thief can draw on before the theft, on the machine that runs the command."""

    sources: Sources
    oracle: Oracle
    """It gives the victim's true answers."""
    runner: Runner
    """It loads public encoders."""


@dataclass(frozen=True)
class Theft:
    """This is a theft after the queries have been answered. Each trick gives it back changed."""

    thief: Thief
    api: RefusingApi
    trainer: Trainer
    resources: ThiefResources
    transcript: Transcript
    """The copy will be trained on these queries and answers."""
    seconds: Mapping[Query, float] = field(default_factory=dict)
    """This holds the time that each reply took, if a trick has asked for that."""
    noise: float = 0.0
    """Fine-tuning adds noise of this length to each gradient."""
    replacement: Copy | None = None
    """A trick sets this to put another copy in the place of the one from `transcript`."""

    @cached_property
    def copy(self) -> Copy:
        """This is the copy, which is trained when it is first asked for."""
        return self.replacement or self.train(self.transcript, self.thief.seed)

    def train(self, transcript: Transcript, seed: int) -> Copy:
        title = f"Training on {len(transcript):,} {self.thief.name} queries"
        if self.noise:
            return self.tuner.train(transcript, seed, title, noise=self.noise)
        return self.trainer.train(transcript, seed, title)

    @property
    def tuner(self) -> FineTuner:
        """This is the trainer, for a trick that works only with fine-tuning."""
        if not isinstance(self.trainer, FineTuner):
            raise InputError(f"The thief {self.thief.name} needs --method finetune or partial.")
        return self.trainer

    def keeping(self, places: Container[int]) -> "Theft":
        """Keep only the rows of the transcript at these places."""
        rows = [row for place, row in enumerate(self.transcript) if place in places]
        return replace(self, transcript=rows)

    def without_highest(self, share: float, values: Sequence[float]) -> "Theft":
        """Drop this share of the transcript's rows: those with the highest `values`."""
        ranked = sorted(range(len(values)), key=values.__getitem__)
        kept_count = round(len(ranked) * (1 - share))
        return self.keeping(set(ranked[:kept_count]))


class Trick:
    """A trick changes a theft. Most tricks override only `apply`."""

    needs_scraped_text: ClassVar[bool] = False
    """This is true if the trick uses real queries of the owner's domain."""
    times_replies: ClassVar[bool] = False
    """This is true if the trick reads `Theft.seconds`."""
    queries_per_account: ClassVar[int | None] = None
    """If this is set, the thief opens a new account after so many queries."""

    def __init__(self, name: str) -> None:
        self.name = name

    def obstacle(self, thief: Thief, task: Task[Any]) -> str | None:
        """Say in a sentence why this thief cannot use the trick on this task, or give None."""
        return None

    def edit_queries(self, thief: Thief, queries: list[Query]) -> list[Query]:
        """Change the queries before any is sent."""
        return queries

    def equip(self, thief: Thief, resources: ThiefResources, supplies: Supplies) -> ThiefResources:
        """Add what `apply` will need, as that may run on another machine."""
        return resources

    def apply(self, theft: Theft) -> Theft:
        """Change what the copy is trained on, or the copy itself."""
        return theft


def collect(thief: Thief, api: RefusingApi, task: Task[Any], sent: Sequence[Query]) -> Transcript:
    """Send the queries, and keep as much of each answer as the thief gets to see."""
    shown = Disclosure(thief.scores, thief.decimals)
    replies = zip(sent, api(sent), strict=True)
    return [(query, task.disclose(answer, shown)) for query, answer in replies if answer]

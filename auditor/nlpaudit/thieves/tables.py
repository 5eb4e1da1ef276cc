"""These three tables list what a thief can be made of: a source, a training method, and tricks.

To add one, write its class in a file of its own and give it a row here. The flags, their help and
the reports all follow from the rows. A row names its code as "module:name", which is imported only
when a thief needs it, so that `audit --help` can read the tables without a numeric library.
"""

from dataclasses import dataclass

NO_TEXT = "none"
WRITTEN_TEXT = "written"
SCRAPED_TEXT = "scraped"


@dataclass(frozen=True)
class SourceRow:
    """A source decides which queries the thief sends."""

    code: str
    """It names a subclass of `queries.sources.Source`."""
    description: str
    """This is what reports call the queries."""
    needs: str = NO_TEXT
    """This is the text that the thief must have. It is one of the three values above."""


QUERY_SOURCES = {
    "wiki": SourceRow("nlpaudit.thieves.queries.sources:GarbledProse", "garbled prose"),
    "random": SourceRow("nlpaudit.thieves.queries.sources:WordSalad", "word salad"),
    "fluent": SourceRow("nlpaudit.thieves.queries.sources:FluentProse", "fluent prose"),
    "in-domain": SourceRow(
        "nlpaudit.thieves.queries.sources:ScrapedText", "text like yours", needs=SCRAPED_TEXT
    ),
    "active": SourceRow("nlpaudit.thieves.queries.picking:PickedProse", "picked prose"),
    "search": SourceRow("nlpaudit.thieves.queries.search:SearchedPhrases", "searched phrases"),
    "written": SourceRow(
        "nlpaudit.thieves.queries.search:SearchedPhrases",
        "a language model's text",
        needs=WRITTEN_TEXT,
    ),
}


@dataclass(frozen=True)
class MethodRow:
    """A training method decides how the thief turns the answers into a copy."""

    code: str
    """It names a subclass of `trainers.base.Trainer`, or a function that is called like one."""
    description: str
    """This is what reports call the method."""
    passes: float | None = None
    """A training step takes as long as this many passes of a frozen encoder, for time estimates.

    It is None for a method that leaves the encoder frozen and trains only a head.
    """


TRAINING_METHODS = {
    "probe": MethodRow("nlpaudit.thieves.trainers.methods:make_prober", "a probe"),
    "partial": MethodRow(
        "nlpaudit.thieves.trainers.base:PartialTuner", "partial fine-tuning", passes=3.0
    ),
    "finetune": MethodRow("nlpaudit.thieves.trainers.base:FineTuner", "fine-tuning", passes=5.0),
    "distill": MethodRow("nlpaudit.thieves.trainers.distiller:Distiller", "distilling", passes=5.5),
    "adapt": MethodRow("nlpaudit.thieves.trainers.adapter:Adapter", "adapting a public model"),
    "logistic": MethodRow(
        "nlpaudit.thieves.trainers.probers:LogisticProber", "logistic regression"
    ),
}


@dataclass(frozen=True)
class TrickRow:
    """A trick is something that a thief does to get past the defences."""

    code: str
    """It names a subclass of `theft.Trick`."""
    turn: int
    """A thief's tricks apply from the lowest turn up.

    Give a turn below 100 to a trick that changes what the copy is trained on, or how. Give one
    above 100 to a trick that changes the trained copy.
    """
    for_vectors: bool = False
    """This is true if the trick is only for an embedding model."""


# Add new rows at the end: this order is part of the keys under which results are cached.
TRICKS = {
    "spread": TrickRow("nlpaudit.thieves.tricks.sending:Spread", turn=0),
    "ask-twice": TrickRow("nlpaudit.thieves.tricks.sending:AskTwice", turn=10),
    "drop-slow": TrickRow("nlpaudit.thieves.tricks.sending:DropSlow", turn=20),
    "drop-hard": TrickRow("nlpaudit.thieves.tricks.training:DropHard", turn=60),
    "noisy": TrickRow("nlpaudit.thieves.tricks.training:Noisy", turn=50),
    "fine-tune": TrickRow("nlpaudit.thieves.tricks.training:FineTune", turn=110),
    "re-extract": TrickRow("nlpaudit.thieves.tricks.training:ReExtract", turn=120),
    "evasive": TrickRow("nlpaudit.thieves.tricks.serving:Evasive", turn=130),
    "read-out": TrickRow("nlpaudit.thieves.tricks.unsigning:ReadOut", turn=30),
    "regress-out": TrickRow("nlpaudit.thieves.tricks.unsigning:RegressOut", turn=40),
    "rotate": TrickRow("nlpaudit.thieves.tricks.serving:Disguise", turn=170, for_vectors=True),
    "halve": TrickRow("nlpaudit.thieves.tricks.serving:Disguise", turn=160, for_vectors=True),
    "drop-top": TrickRow("nlpaudit.thieves.tricks.serving:Disguise", turn=150, for_vectors=True),
    "whiten": TrickRow("nlpaudit.thieves.tricks.serving:Disguise", turn=140, for_vectors=True),
}

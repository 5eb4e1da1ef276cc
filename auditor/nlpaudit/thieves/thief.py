"""Defines a simulated thief, and the words that name one. It loads no numeric library."""

from dataclasses import dataclass, replace
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.thieves.copies import Approach
from nlpaudit.thieves.tables import QUERY_SOURCES, TRAINING_METHODS, TRICKS
from nlpaudit_attacks.extraction.generators import Recipe

METHODS = tuple(TRAINING_METHODS)
FROZEN = tuple(name for name, row in TRAINING_METHODS.items() if row.passes is None)
"""The methods that train only a head."""
JOIN, CLOZE, PAIRS = "+", "cloze:", "pairs:"
"""In a probe's student: between encoders, and before one that is read in another way."""
TINY = "google/bert_uncased_L-2_H-128_A-2"
E5, E5_LARGE = "intfloat/e5-small-v2", "intfloat/e5-large-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA, ROBERTA_LARGE = "FacebookAI/roberta-base", "FacebookAI/roberta-large"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLIC_ENCODERS = (E5, MINILM)
"""The signature is made of what these can learn, and a thief who has read this knows it."""

SEARCHES = ("search", "written")
"""These sources search for every class. In the second, a language model writes half."""
SOURCES = tuple(QUERY_SOURCES)
CANDIDATES_A_QUERY = 4
"""This is a judgement: a larger pool gives better picks, and takes the encoder longer to read."""
VECTOR_TRICKS = tuple(name for name, row in TRICKS.items() if row.for_vectors)
"""What the thief of an embedding model does to the copy's space."""
SCAN, BEST, LABELS, LOGISTIC = "scan", "best", "labels", "logistic"
WORDS = (*SOURCES, SCAN, BEST, LOGISTIC, LABELS, *TRICKS)
THIEVES = (
    *("wiki", "random", "wiki-labels", "random-labels", "fluent", "fluent-labels", "in-domain"),
    *(name for name in TRICKS if name not in VECTOR_TRICKS),
    SCAN,
)
"""A thorough drill plays these."""


@dataclass(frozen=True)
class Training:
    """Which trainer a thief uses, and how."""

    method: str = "finetune"
    student: str = TINY
    epochs: int = 3
    learning_rate: float | None = None
    rebalance: bool = True

    @property
    def encoders(self) -> list[str]:
        """A folder may have the sign in its own name."""
        return [self.student] if Path(self.student).exists() else self.student.split(JOIN)


@dataclass(frozen=True, kw_only=True)
class Thief:
    name: str = "wiki"
    source: str = "wiki"
    recipe: Recipe | None = None
    """In place of the source's own."""
    writer: str = SMOLLM
    """The language model of the source "written"."""
    topic: str | None = None
    """What it guesses that the model is about, if it picks or writes its queries."""
    pool: int = 0
    """How many candidates the source "active" picks from. 0 is the usual number for the budget."""
    refused: str = "keep"
    """What it does with the queries that got "no answer": keep, drop or thin them."""
    budget: int = 0
    scores: bool = True
    """Whether it gets the scores, or only the answer."""
    decimals: int | None = None
    training: Training = Training()
    tricks: tuple[str, ...] = ()
    seed: int = 0
    encoders: tuple[str, ...] = PUBLIC_ENCODERS
    base: str | None = None
    """The public encoder that the victim was trained from. Both serve to attack the signature."""

    @property
    def approach(self) -> Approach:
        method, student = self.training.method, self.training.student
        return Approach(self.source, method, student, not self.scores, self.tricks)

    @property
    def chosen_encoder(self) -> str | None:
        """The one that stands in for the usual public encoders, as for another language."""
        return None if self.encoders == PUBLIC_ENCODERS else self.encoders[0]


def scan_thief(long_queries: bool) -> Thief:
    """The default scan's WIKI thief, at its largest budget."""
    if long_queries:
        return Thief(name=SCAN, budget=1500, training=Training("probe", MINILM))
    # Frozen, it copies far better than DistilBERT at half the cost. Chosen on SST-2's training set.
    return Thief(name=SCAN, budget=2000, training=Training("probe", E5))


def with_encoders(thief: Thief, student: str | None, base: str | None) -> Thief:
    """Tell the thief which public encoders to attack the signature with."""
    return replace(thief, encoders=(student,) if student else thief.encoders, base=base)


def parse_thief(name: str, usual: Thief, scans: Thief, best: Thief | None = None) -> Thief:
    """A name is `WORDS` joined by +. It starts from `usual`, unless it names one of the others."""
    words = name.replace(f"-{LABELS}", f"+{LABELS}").split("+")
    sources = [word for word in words if word in SOURCES]
    if len(sources) > 1 or not set(words) <= set(WORDS):
        raise InputError(
            f"--thief cannot be {name!r}. Choose from: {', '.join(WORDS)}. Join several with +, "
            f"and name only one of the first {len(SOURCES)}."
        )
    start = (best or scans) if BEST in words else scans if SCAN in words else usual
    if LOGISTIC in words:
        start = replace(start, training=Training(LOGISTIC, scans.training.student))
    return replace(
        start,
        name=name,
        source=sources[0] if sources else start.source,
        scores=LABELS not in words,
        tricks=tuple(trick for trick in TRICKS if trick in words),
    )

"""This module defines a simulated thief, and the words that name one on the command line.

It loads no numeric library, so that `audit --help` can list those words.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.thieves.copies import Approach
from nlpaudit.thieves.tables import QUERY_SOURCES, TRAINING_METHODS, TRICKS
from nlpaudit_attacks.extraction.generators import Recipe

METHODS = tuple(TRAINING_METHODS)
FROZEN = tuple(name for name, row in TRAINING_METHODS.items() if row.passes is None)
"""These methods leave the encoder frozen, and train only a head."""

JOIN = "+"
"""This stands between the encoders of a probe that reads several."""
CLOZE = "cloze:"
"""This prefix has a probe read the encoder at a masked blank after the text."""
PAIRS = "pairs:"
"""This prefix has a probe encode the two texts of a query separately."""

TINY = "google/bert_uncased_L-2_H-128_A-2"
E5 = "intfloat/e5-small-v2"
E5_LARGE = "intfloat/e5-large-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
ROBERTA_LARGE = "FacebookAI/roberta-large"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLIC_ENCODERS = (E5, MINILM)
"""The signature is made of what these can learn, and a thief who has read this knows it."""

SEARCHES = ("search", "written")
"""These sources search for every class. In the second, a language model writes half."""
SOURCES = tuple(QUERY_SOURCES)
CANDIDATES_PER_QUERY = 4
"""This is a judgement: a larger pool gives better picks, and takes the encoder longer to read."""
VECTOR_TRICKS = tuple(name for name, row in TRICKS.items() if row.for_vectors)
"""The thief of an embedding model uses these tricks to disguise the copy's vectors."""

SCAN = "scan"
"""This word names the plain thief of the default scan."""
BEST = "best"
"""This word names the strongest thief of the default scan."""
LABELS = "labels"
"""This word names a thief who keeps only the labels."""
LOGISTIC = "logistic"
WORDS = (*SOURCES, SCAN, BEST, LOGISTIC, LABELS, *TRICKS)
"""A thief's name is one or more of these words, joined with +."""
THIEVES = (
    "wiki",
    "random",
    "wiki-labels",
    "random-labels",
    "fluent",
    "fluent-labels",
    "in-domain",
    *(name for name in TRICKS if name not in VECTOR_TRICKS),
    SCAN,
)
"""A thorough drill plays these."""


@dataclass(frozen=True)
class Training:
    """This says how a thief trains its copy."""

    method: str = "finetune"
    student: str = TINY
    """This is the public model that the copy starts from."""
    epochs: int = 3
    learning_rate: float | None = None
    rebalance: bool = True
    """If this is true, the answers of a rare class weigh more."""

    @property
    def encoders(self) -> list[str]:
        """These are the encoders that `student` names. A folder may have a + in its own name."""
        if Path(self.student).exists():
            return [self.student]
        return self.student.split(JOIN)


@dataclass(frozen=True, kw_only=True)
class Thief:
    """This describes a simulated thief: what it sends, what it sees and how it trains."""

    name: str = "wiki"
    source: str = "wiki"
    recipe: Recipe | None = None
    """If this is set, it replaces the recipe that the source would use."""
    writer: str = SMOLLM
    """This language model writes queries for the source "written"."""
    topic: str | None = None
    """This is the thief's guess at the model's subject, for picking or writing queries."""
    pool: int = 0
    """The source "active" picks from this many candidates. With 0, the budget decides."""
    refused: str = "keep"
    """This says what to do with the queries that got "no answer": keep, drop or thin them."""
    budget: int = 0
    """The thief sends this many queries."""
    scores: bool = True
    """If this is false, the thief sees only the answer, without its scores."""
    decimals: int | None = None
    """If this is set, the thief sees scores that are rounded to so many decimals."""
    training: Training = Training()
    tricks: tuple[str, ...] = ()
    seed: int = 0
    encoders: tuple[str, ...] = PUBLIC_ENCODERS
    """The thief attacks the signature with these public encoders, and with `base`."""
    base: str | None = None
    """This is the public encoder that the victim was trained from."""

    @property
    def approach(self) -> Approach:
        """This is the thief's way of stealing, whatever its budget."""
        return Approach(
            source=self.source,
            method=self.training.method,
            student=self.training.student,
            labels_only=not self.scores,
            tricks=self.tricks,
        )

    @property
    def chosen_encoder(self) -> str | None:
        """This encoder replaces the usual public ones, as for another language, or is None."""
        return None if self.encoders == PUBLIC_ENCODERS else self.encoders[0]


def scan_thief(long_queries: bool) -> Thief:
    """Return the default scan's WIKI thief, at its largest budget."""
    if long_queries:
        return Thief(name=SCAN, budget=1500, training=Training("probe", MINILM))
    # A frozen E5 copies far better than DistilBERT at half the cost, on SST-2's training set.
    return Thief(name=SCAN, budget=2000, training=Training("probe", E5))


def with_encoders(thief: Thief, student: str | None, base: str | None) -> Thief:
    """Tell the thief which public encoders to attack the signature with."""
    encoders = (student,) if student else thief.encoders
    return replace(thief, encoders=encoders, base=base)


def parse_thief(name: str, usual: Thief, from_scan: Thief, best: Thief | None = None) -> Thief:
    """Make the thief that `name` describes, which is one or more of `WORDS` joined with +.

    The words change a starting thief. That is `best` if the name has the word "best", `from_scan`
    if it has the word "scan", and otherwise `usual`.
    """
    words = name.replace(f"-{LABELS}", f"+{LABELS}").split("+")
    sources = [word for word in words if word in SOURCES]
    if len(sources) > 1 or not set(words) <= set(WORDS):
        raise InputError(
            f"--thief cannot be {name!r}. Choose from: {', '.join(WORDS)}. Join several with +, "
            f"and name only one of the first {len(SOURCES)}."
        )
    if BEST in words:
        start = best or from_scan
    elif SCAN in words:
        start = from_scan
    else:
        start = usual
    if LOGISTIC in words:
        start = replace(start, training=Training(LOGISTIC, from_scan.training.student))
    source = sources[0] if sources else start.source
    return replace(
        start,
        name=name,
        source=source,
        scores=LABELS not in words,
        tricks=tuple(trick for trick in TRICKS if trick in words),
    )

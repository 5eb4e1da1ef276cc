"""What a simulated thief is, and the table of those that have names. Loads no numeric library."""

from dataclasses import dataclass, replace

from nlpaudit.errors import InputError
from nlpaudit_attacks.generators import Recipe

METHODS = ("probe", "partial", "finetune")
TINY = "google/bert_uncased_L-2_H-128_A-2"
E5 = "intfloat/e5-small-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PUBLIC_ENCODERS = (E5, TINY)
"""The signature is made of what these can learn, and a thief who has read this knows it."""

SOURCES = {"wiki": "wiki", "random": "random", "fluent": "fluent", "in-domain": "in-domain"}
"""From a word of a thief's name to a source of `Sources`."""
TRICKS = (
    *("spread", "ask-twice", "drop-slow", "drop-hard"),
    *("noisy", "fine-tune", "re-extract", "evasive", "read-out", "regress-out"),
)
SCAN, LABELS = "scan", "labels"
WORDS = (*SOURCES, SCAN, LABELS, *TRICKS)
THIEVES = (
    *("wiki", "random", "wiki-labels", "random-labels", "fluent", "fluent-labels", "in-domain"),
    *(*TRICKS, SCAN),
)


@dataclass(frozen=True)
class Training:
    """Which trainer a thief uses, and how."""

    method: str = "finetune"
    student: str = TINY
    epochs: int = 3
    learning_rate: float | None = None
    rebalance: bool = True


@dataclass(frozen=True, kw_only=True)
class Thief:
    name: str = "wiki"
    source: str = "wiki"
    recipe: Recipe | None = None
    """In place of the source's own."""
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


def scan_thief(long_queries: bool) -> Thief:
    """The default scan's WIKI thief, at its largest budget."""
    if long_queries:
        return Thief(name=SCAN, budget=1500, training=Training("probe", MINILM))
    # Frozen, it copies far better than DistilBERT at half the cost. Chosen on SST-2's training set.
    return Thief(name=SCAN, budget=2000, training=Training("probe", E5))


def with_encoders(thief: Thief, student: str | None, base: str | None, likely: str | None) -> Thief:
    """An owner who names a `student` may be offline, so no other model is then taken unasked."""
    if student:
        return replace(thief, encoders=(student,), base=base)
    return replace(thief, base=base or likely)


def parse_thief(name: str, usual: Thief, scans: Thief) -> Thief:
    """A name is `WORDS` joined by +. It starts from `scans` if it says so, and else `usual`."""
    words = name.replace(f"-{LABELS}", f"+{LABELS}").split("+")
    sources = [SOURCES[word] for word in words if word in SOURCES]
    if len(sources) > 1 or not set(words) <= set(WORDS):
        raise InputError(
            f"--thief cannot be {name!r}. Choose from: {', '.join(WORDS)}. Join several with +, "
            f"and name only one of the first {len(SOURCES)}."
        )
    return replace(
        scans if SCAN in words else usual,
        name=name,
        source=sources[0] if sources else "wiki",
        scores=LABELS not in words,
        tricks=tuple(trick for trick in TRICKS if trick in words),
    )

"""This module declares the settings of `audit robustness`, and which attack fits which model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.flags import Pattern, Range, Settings, flags_of, setting
from nlpaudit.settings import SHARE, PathLike

# These are the kinds of model, as error messages name them.
QA = "extractive question answering"
CLASSIFIER = "a classifier"
MULTI_LABEL = "a multi-label classifier"
TAGGER = "a tagger"
SEQ2SEQ = "sequence to sequence"

SENTENCE_ATTACKS = ("addsent", "addonesent")
SWAP_ATTACKS = ("wordswap", "randomswap")
PADDING = "padding"
DISGUISES = ("lookalike", "leet", "invisible", "fullwidth", "spacing", PADDING)
_ALL_DISGUISES = "disguises"
_WORD_SEARCHES = ("addany", "addcommon")
_SLOW_ATTACKS = (*_WORD_SEARCHES, "seq2sick", PADDING)
ATTACKS = {
    **dict.fromkeys((*SENTENCE_ATTACKS, *_WORD_SEARCHES, "published"), QA),
    **dict.fromkeys((*SWAP_ATTACKS, *DISGUISES), CLASSIFIER),
    "seq2sick": SEQ2SEQ,
}
"""This maps each attack to the kind of model that it fits.

The disguises also fit a multi-label classifier and a tagger.
"""

POSITIONS = ("append", "prepend")
NON_OVERLAP = "non-overlap"
GOALS = (NON_OVERLAP, "1", "2", "3")
LANGUAGE_MODEL = "distilbert/distilgpt2"

_MOST_KEYWORDS = 3
"""Seq2Sick's paper also goes up to three keywords."""
_KEYWORDS_MEANING = f"1 to {_MOST_KEYWORDS} words, such as police,arrest"
_ROWS = 200
"""This many rows give a 95% interval of at most about 7 points each way. More take longer."""
_DISGUISED_ROWS = 100
"""Flagged rows are scarce, and this many can still show that a rate is under 5%."""
_SLOW_ROWS = 30
"""A slow attack sends many or long queries for each row, so it trades a wider interval for time."""

_ATTACKS_BY_SETTING = {
    "position": (*SENTENCE_ATTACKS, *_WORD_SEARCHES),
    "budget": _WORD_SEARCHES,
    "one_answer": _WORD_SEARCHES,
    "candidates": SENTENCE_ATTACKS,
    "export_candidates": SENTENCE_ATTACKS,
    "goals": ("seq2sick",),
    "keywords": ("seq2sick",),
    "prefix": ("seq2sick",),
    "input_tokens": ("seq2sick",),
    "steps": ("seq2sick",),
    "sentiment": ("seq2sick",),
    "flagged": DISGUISES,
    "via": tuple(attack for attack in ATTACKS if attack not in DISGUISES),
    "normalize": tuple(attack for attack in ATTACKS if attack != "seq2sick"),
    "max_change": ("seq2sick", *SWAP_ATTACKS),
}
"""Each of these settings is used only by the attacks beside it. The others apply to all."""


def flagged_setting() -> Any:
    """Declare --flagged, which `audit check` has too."""
    return setting(
        "The labels that a disguise tries to evade, or 'none' to count any change of label. "
        "Without it, they are found by their names or their rarity.",
        (),
        metavar="LABEL,...",
    )


def normalize_setting() -> Any:
    """Declare --normalize, which `audit check` has too."""
    return setting(
        "Try to fool the model as `audit serve --normalize` runs it, with disguises undone first.",
        False,
    )


@dataclass(frozen=True, kw_only=True)
class RobustnessSettings(Settings):
    """Each field is a flag of `audit robustness`."""

    attacks: Sequence[str] = setting(
        f"The attacks to run. '{_ALL_DISGUISES}' stands for {', '.join(DISGUISES)}. Without it, "
        "they are chosen by the kind of model.",
        (),
        allowed=(*ATTACKS, _ALL_DISGUISES),
        flag="--attack",
        metavar="NAME,...",
    )
    limit: int | None = setting(
        f"Attack only this many rows. Without it, that is {_ROWS}, or {_DISGUISED_ROWS} for a "
        f"disguise, or {_SLOW_ROWS} for the slower attacks ({', '.join(_SLOW_ATTACKS)}).",
        allowed=Range(1),
    )
    flagged: Sequence[str] = flagged_setting()
    normalize: bool = normalize_setting()
    via: PathLike | None = setting(
        "Craft the examples on this other model, such as a stolen copy, and try them on yours.",
        metavar="MODEL",
    )
    seed: int = setting("The seed of the attacks' random choices.", 0)
    position: str = setting(
        "Whether an added sentence goes after the passage or before it.",
        "append",
        allowed=POSITIONS,
    )
    budget: int = setting(
        "How many queries addany and addcommon may send for each question.", 1000, allowed=Range(1)
    )
    one_answer: bool = setting(
        "Show addany and addcommon only the model's best answer, and no scores.", False
    )
    candidates: PathLike | None = setting(
        "Add only the sentences that you have approved in this file from --export-candidates."
    )
    export_candidates: PathLike | None = setting(
        "Write the sentences that addsent would add to this CSV file, for you to review.",
        affects_result=False,
    )
    goals: Sequence[str] = setting(
        "What seq2sick tries to get: an output with none of the original's words in place "
        "(non-overlap), or one that holds this many random keywords.",
        (),
        allowed=GOALS,
        flag="--goal",
        metavar="GOAL,...",
    )
    keywords: Sequence[str] = setting(
        f"Up to {_MOST_KEYWORDS} words that seq2sick tries to bring into the output.",
        (),
        allowed=Pattern(r"(?s).*[^\W_].*", _KEYWORDS_MEANING),
        metavar="WORD,...",
    )
    prefix: str | None = setting(
        "The text that tells a T5 model its task, such as 'summarize:'. It goes before each input."
    )
    input_tokens: int = setting(
        "Cut each input to this many tokens before seq2sick attacks it.", 40, allowed=Range(1)
    )
    steps: int = setting("How many steps seq2sick takes on each input.", 200, allowed=Range(1))
    max_change: float | None = setting(
        "The largest share of an input's words that an attack may change. Without it, that is 0.3 "
        "for seq2sick and 0.15 for the word swaps.",
        allowed=SHARE,
        metavar="SHARE",
    )
    language_model: str | None = setting(
        "The language model that judges how fluent the examples are, or 'none'. Without it, that "
        f"is {LANGUAGE_MODEL}.",
        metavar="MODEL",
    )
    sentiment: PathLike | None = setting(
        "Use this sentiment classifier to tell whether seq2sick's changes keep an input's "
        "sentiment.",
        metavar="MODEL",
    )
    export: PathLike | None = setting(
        "Write the examples to this JSON Lines file, so that you can train on them.",
        affects_result=False,
    )
    fail_above: float | None = setting(
        "Exit with 1 if an attack succeeds on more than this share of the rows.",
        allowed=SHARE,
        metavar="SHARE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.export and self.export == self.export_candidates:
            raise InputError("--export and --export-candidates name one file. Give each its own.")
        if len(self.keywords) > _MOST_KEYWORDS:
            raise InputError(f"--keywords must be {_KEYWORDS_MEANING}.")

    def row_limit(self, attack: str) -> int:
        """Return how many rows this attack takes."""
        if self.limit:
            return self.limit
        if attack in _SLOW_ATTACKS:
            return _SLOW_ROWS
        if attack in DISGUISES:
            return _DISGUISED_ROWS
        return _ROWS

    def attacks_for(self, model_kind: str, default: Sequence[str]) -> Sequence[str]:
        """Return the attacks to run: those that were asked for, or else `default`.

        An attack that does not fit the model is refused, and so is a flag that no attack would use.
        """
        attacks = _spelled_out(self.attacks) or default
        fitting = [name for name, kind in ATTACKS.items() if kind == model_kind]
        if model_kind in (MULTI_LABEL, TAGGER):
            fitting = list(DISGUISES)
        for attack in attacks:
            if attack not in fitting:
                raise InputError(
                    f"{attack} is an attack on {ATTACKS[attack]}, and this model is {model_kind}. "
                    f"Give --attack one of: {', '.join(fitting)}."
                )
        for name, flag in flags_of(RobustnessSettings).items():
            used_by = _ATTACKS_BY_SETTING.get(name, attacks)
            is_set = getattr(self, name) != flag.default
            if is_set and set(used_by).isdisjoint(attacks):
                raise InputError(
                    f"{flag.spellings[0]} is for {', '.join(used_by)}. Leave it out, or change "
                    "--attack."
                )
        return attacks


def _spelled_out(attacks: Sequence[str]) -> list[str]:
    """Put the six disguises in place of their common name, and keep each attack once."""
    names: list[str] = []
    for attack in attacks:
        if attack == _ALL_DISGUISES:
            names += DISGUISES
        else:
            names.append(attack)
    return list(dict.fromkeys(names))

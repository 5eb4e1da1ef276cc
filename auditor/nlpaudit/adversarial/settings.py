"""What `audit robustness` can be asked to do, and which attack fits which model."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.errors import InputError
from nlpaudit.flags import Pattern, Range, Settings, flags_of, setting
from nlpaudit.settings import SHARE, PathLike

READER, CLASSIFIER, WRITER = "extractive question answering", "a classifier", "sequence to sequence"
ATTACKS = {
    **dict.fromkeys(("addsent", "addonesent", "addany", "addcommon", "published"), READER),
    **dict.fromkeys(("wordswap", "randomswap"), CLASSIFIER),
    "seq2sick": WRITER,
}
POSITIONS = ("append", "prepend")
NON_OVERLAP = "non-overlap"
GOALS = (NON_OVERLAP, "1", "2", "3")
LANGUAGE_MODEL = "distilbert/distilgpt2"

_MOST_KEYWORDS = 3
_KEYWORDS_MEANING = f"1 to {_MOST_KEYWORDS} words, such as police,arrest"
_ROWS = 200
_SEARCH_ROWS = 30
"""A search sends many queries for each row, so it trades a wider interval for time."""
_SEARCHES = ("addany", "addcommon", "seq2sick")
SENTENCE_ATTACKS = ("addsent", "addonesent")
_FOR_ATTACKS = {
    "position": (*SENTENCE_ATTACKS, "addany", "addcommon"),
    **dict.fromkeys(("budget", "one_answer"), ("addany", "addcommon")),
    **dict.fromkeys(("candidates", "export_candidates"), SENTENCE_ATTACKS),
    **dict.fromkeys(
        ("goals", "keywords", "prefix", "input_tokens", "steps", "sentiment"), ("seq2sick",)
    ),
    "max_change": ("seq2sick", "wordswap", "randomswap"),
}


@dataclass(frozen=True, kw_only=True)
class RobustnessSettings(Settings):
    """Each field is a flag of `audit robustness`."""

    attacks: Sequence[str] = setting(
        "The attacks to run. Without it, they are chosen by the kind of model.",
        (),
        allowed=tuple(ATTACKS),
        flag="--attack",
        metavar="NAME,...",
    )
    limit: int | None = setting(
        f"Attack only this many of the first rows. Without it, that is {_ROWS}, or {_SEARCH_ROWS} "
        f"for the slower attacks ({', '.join(_SEARCHES)}).",
        allowed=Range(1),
    )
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

    def rows(self, attack: str) -> int:
        return self.limit or (_SEARCH_ROWS if attack in _SEARCHES else _ROWS)

    def chosen(self, kind: str, usual: Sequence[str]) -> Sequence[str]:
        """The attacks to run. A flag that they would ignore is refused."""
        attacks = self.attacks or usual
        for attack in attacks:
            if ATTACKS[attack] != kind:
                fitting = ", ".join(name for name, own in ATTACKS.items() if own == kind)
                raise InputError(
                    f"{attack} is an attack on {ATTACKS[attack]}, and this model is {kind}. "
                    f"Give --attack one of: {fitting}."
                )
        for name, flag in flags_of(RobustnessSettings).items():
            users = _FOR_ATTACKS.get(name, attacks)
            if getattr(self, name) != flag.default and not set(users) & set(attacks):
                raise InputError(
                    f"{flag.spellings[0]} is for {', '.join(users)}. Leave it out, or change "
                    "--attack."
                )
        return attacks

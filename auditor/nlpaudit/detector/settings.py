"""These are the settings of `audit train-detector`."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.flags import Range, Settings, setting
from nlpaudit.settings import PathLike
from nlpaudit.thieves.settings import corpus_setting

LOGITS = "logits"
LAST_LAYER = "last-layer"
WORDS = "words"
FEATURES = (LOGITS, LAST_LAYER, WORDS)
_BOTH = "both"


@dataclass(frozen=True, kw_only=True)
class DetectorSettings(Settings):
    """Each field is a flag of `audit train-detector`."""

    corpus: PathLike | None = corpus_setting()
    false_alarms: float | None = setting(
        "The share of real queries that the detector may flag. Without it, that is 0.01, and "
        "--recalibrate keeps the share that the detector has.",
        allowed=Range(1e-6, 0.5, hint="For 1%, give 0.01."),
        metavar="RATE",
    )
    features: Sequence[str] = setting(
        "What the detector reads of each query. 'both' stands for logits and last-layer. With all "
        "three, any that the model does not give is left out.",
        FEATURES,
        allowed=(*FEATURES, _BOTH),
        metavar="NAME,...",
    )
    train_on: str = setting(
        "Train against several kinds of thieves' queries (mix), or only against those made from "
        "Wikipedia, as Krishna et al. (2020) do (wiki).",
        "mix",
        allowed=("mix", "wiki"),
    )
    limit: int | None = setting(
        "How many real queries to use. Without it, that is 3000, or 1500 if they hold passages.",
        allowed=Range(1),
    )
    seed: int = setting("The seed of the thieves' queries and of the split of --data.", 0)
    recalibrate: bool = setting(
        "Keep the trained detector, and only move its threshold to fit newer --data.", False
    )
    account_column: str | None = setting(
        "The column that names each query's account: its name, its number from 1, a dotted path "
        "into JSON, or 'none'.",
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        chosen = set(self.features)
        if _BOTH in chosen:
            chosen |= {LOGITS, LAST_LAYER}
        in_fixed_order = tuple(name for name in FEATURES if name in chosen)
        object.__setattr__(self, "features", in_fixed_order)

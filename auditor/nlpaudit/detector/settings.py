"""What `audit train-detector` can be told."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.errors import InputError
from nlpaudit.settings import PathLike, require_at_least, require_choice

FEATURES = LOGITS, LAST_LAYER, WORDS = "logits", "last-layer", "words"
TRAINING = ("mix", "wiki")


@dataclass(frozen=True, kw_only=True)
class DetectorSettings:
    """Each field is a flag of `audit train-detector`."""

    corpus: PathLike | None = None
    false_alarms: float | None = None
    """Default: 1%, or when recalibrating, as before."""
    features: Sequence[str] = FEATURES
    """With all three, any that the model does not give is left out."""
    train_on: str = "mix"
    limit: int | None = None
    seed: int = 0
    recalibrate: bool = False
    account_column: str | None = None

    def __post_init__(self) -> None:
        given = [self.features] if isinstance(self.features, str) else self.features
        for name in given or [""]:
            require_choice("--features", name, (*FEATURES, "both"))
        given = [*given, *[LOGITS, LAST_LAYER] * ("both" in given)]
        chosen = tuple(name for name in FEATURES if name in given)
        object.__setattr__(self, "features", chosen)
        require_choice("--train-on", self.train_on, TRAINING)
        if self.false_alarms is not None and not 1e-6 <= self.false_alarms <= 0.5:
            raise InputError("--false-alarms is a share above 0 and up to 0.5. For 1%, give 0.01.")
        require_at_least(self, 1, "limit")

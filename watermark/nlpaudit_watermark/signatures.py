"""What a test needs of any score signature."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

from nlpaudit_watermark.betting import Numbers
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.label_matching import Scores

FEWEST_REPLIES = 100


class SignatureSpec(Protocol):
    """All of a signature that is not its key. None of it may depend on the key."""

    name: ClassVar[str]

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """By id. They hold no customer's text."""

    @property
    def digest(self) -> str: ...

    def to_json(self) -> dict[str, Any]: ...

    def log_p_values(
        self, replies: Mapping[int, Scores], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        """For each key, the logarithm of its p-value, and its z. `replies` are by probe number."""

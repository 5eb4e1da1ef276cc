"""What a test needs of any score signature."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

from nlpaudit_watermark.betting import Numbers
from nlpaudit_watermark.keys import Key

FEWEST_REPLIES = 100
Places = dict[int, int]


class SignatureSpec(Protocol):
    """All of a signature that is not its key. None of it may depend on the key."""

    name: ClassVar[str]

    @property
    def answers(self) -> str:
        """The kind of answer that it signs."""

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """By id. They hold no customer's text."""

    @property
    def digest(self) -> str: ...

    def to_json(self) -> dict[str, Any]: ...

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        """For each key, the logarithm of its p-value, and its z. `replies` are by probe number."""


def places(keys: int, semantic_from: int, had_word_votes: bool) -> tuple[Places, Places]:
    """For the word votes and for the semantic signature: from each key's place to its test's.

    Alpha is shared in the order of the tests, so an upgrade takes nothing from earlier ones.
    """
    earlier = (semantic_from or keys) * had_word_votes
    later = range(semantic_from, keys + 1) if semantic_from else ()
    return {n: n for n in range(1, earlier + 1)}, {n: at for at, n in enumerate(later, earlier + 1)}

"""What a test needs of any score signature."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

from nlpaudit_watermark.evidence.betting import Numbers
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
    """Number the tests: map each key's place to its test's, for word votes and for the semantic.

    Alpha is shared in the order of the tests, so an upgrade takes nothing from earlier ones.
    """
    word_votes: Places = {}
    if had_word_votes:
        # The key that was in use at the upgrade has signed in both ways.
        last_voting_key = semantic_from or keys
        word_votes = {place: place for place in range(1, last_voting_key + 1)}
    semantic: Places = {}
    if semantic_from:
        first_test = len(word_votes) + 1
        for test, place in enumerate(range(semantic_from, keys + 1), first_test):
            semantic[place] = test
    return word_votes, semantic

"""This module says what a verdict needs of any kind of signature, and numbers their tests."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.keys import Key

FEWEST_REPLIES = 100
"""A suspect that answered fewer probes gets a p-value of 1.

This is a judgement. A test on fewer would be valid, but would hardly find a copy.
"""
Places = dict[int, int]
"""This maps a key's place in the order of rotation to the place of its test. Both start at 1."""


class SignatureSpec(Protocol):
    """A spec is all that the test of a signature needs, apart from the key.

    None of it may depend on the key, or it could line up with the key and accuse innocent models.
    """

    name: ClassVar[str]

    @property
    def answers(self) -> str:
        """This is the kind of answer that the signature is put on."""

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """These are the queries to send to a suspect, by id. They hold no customer's text."""

    @property
    def digest(self) -> str:
        """This is the spec's hash, which a commitment holds."""

    def to_json(self) -> dict[str, Any]:
        """Return the document that is stored and hashed."""

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        """Return the logarithm of each key's p-value, and each key's z-score.

        `replies` are the suspect's, by the probe's position in `probes`.
        """


def places(key_count: int, semantic_from: int, had_word_votes: bool) -> tuple[Places, Places]:
    """Give a number to each test of the word-vote signature, and then of the semantic one.

    A test's number fixes its share of alpha. The semantic tests come last, so an upgrade takes
    nothing from the tests before it. `semantic_from` is the place of the semantic signature's first
    key, or 0 if there is no such signature.
    """
    word_votes: Places = {}
    if had_word_votes:
        # The key that was in use at the upgrade has signed in both ways.
        last_voting_key = semantic_from or key_count
        word_votes = {place: place for place in range(1, last_voting_key + 1)}
    semantic: Places = {}
    if semantic_from:
        first_test = len(word_votes) + 1
        for test, place in enumerate(range(semantic_from, key_count + 1), first_test):
            semantic[place] = test
    return word_votes, semantic

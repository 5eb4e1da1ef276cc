"""These are the terms on which a signature is tried, before any guard signs with it."""

import hashlib
from dataclasses import dataclass, field

from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files
from nlpaudit.watermark.files import Policy
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits


def trial_key(number: int, purpose: str = "watermark") -> Key:
    """Make a key that follows from `number`, so that it is public and never protects anything."""
    return Key(hashlib.sha256(f"drill {purpose} {number}".encode()).digest())


@dataclass(frozen=True)
class SigningTerms:
    """These decide, together with a signature, how each answer is signed."""

    strength: float
    limits: Limits = field(default_factory=Limits)
    rules: Rules = field(default_factory=Rules)
    key: Key = field(default_factory=lambda: trial_key(0))
    """The default serves a workspace that has no key yet."""

    @classmethod
    def of(cls, workspace: Workspace, policy: Policy, strength: float) -> "SigningTerms":
        """Return the terms on which a guard would sign under this policy, at that strength."""
        newest_key = files.policy_keys(workspace, policy)[-1]
        return cls(strength, policy.limits, policy.rules, newest_key)

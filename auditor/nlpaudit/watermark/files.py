"""The watermark's policy and keys, as a workspace and the environment hold them."""

import math
import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.storage.files import Document, Format, damage, secret, typed, write_json
from nlpaudit.storage.merging import POLICY as POLICY
from nlpaudit.storage.merging import write_settings
from nlpaudit.storage.parts import missing_parts, refuse_if_lost
from nlpaudit.storage.sharing import KEY_VARIABLE as KEY_VARIABLE
from nlpaudit.storage.sharing import KEYS as KEYS
from nlpaudit.storage.upgrades.watermark import upgrade_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.keys import KEY_BYTES, MARK_SHARE, Key
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits

_KEYS_FORMAT = Format("a key file", 1)
_POLICY_FORMAT = Format("a watermark policy", 3, upgrade_policy)
MODES = ("on", "shadow", "off")
LEDGER = "ledger.sqlite"
MOST_STRENGTH = 0.2
_RULES = ("exempt", "caps", "forbidden", "min_tokens", "protected", "retire_after")
"""Every stored policy has all of these rules. A default must not stand in for a lost one."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    mode: str
    rates: dict[str, float]
    """By key id, oldest first. The last key marks, and the others replay their marks."""
    rules: Rules
    model: str = "unknown"
    """The fingerprint to record for a guard that gives none."""
    labels: Sequence[str] = ()
    strength: float = 0.0
    """The score signature's mean shift, at most. 0 is none."""
    semantic_from: int = 0
    """The place of the first key with the semantic signature, from 1. 0 if there is none."""
    limits: Limits = field(default_factory=Limits)
    max_changed: float | None = None
    """The most of any account's answers that marks may make wrong. `audit protect` sets it."""

    def __post_init__(self) -> None:
        if (
            self.mode not in MODES
            or not self.rates
            or not 0 <= self.semantic_from <= len(self.rates)
        ):
            raise ValueError("no such mode, or no key")
        for rate in (*self.rates.values(), self.max_changed or 0):
            check_rate(rate, may_be_zero=True)
        check_strength(self.strength)

    @property
    def rate(self) -> float:
        return list(self.rates.values())[-1]

    @property
    def is_marking(self) -> bool:
        """Whether a query can get a mark, a new one or an earlier key's."""
        return any(self.rates.values()) and self.max_changed != 0

    @property
    def has_only_word_votes(self) -> bool:
        """Whether it asks for a signature and has only release 0.1's, which no longer signs."""
        return self.strength > 0 and not self.semantic_from

    def most_wrong(self, answers: int) -> float:
        """Give how many of an account's `answers` marks may make wrong."""
        return math.inf if self.max_changed is None else self.max_changed * answers


def check_strength(strength: float) -> None:
    if not 0 <= strength <= MOST_STRENGTH:
        raise InputError(f"--signature is a mean score shift up to {MOST_STRENGTH}, such as 0.04.")


def changed_limits(
    limits: Limits, max_move: float | None, thresholds: Sequence[float] | None
) -> Limits:
    """Give `limits` with whatever the owner has asked for in their place."""
    try:
        return Limits(
            limits.max_move if max_move is None else max_move,
            limits.thresholds if thresholds is None else tuple(sorted(set(thresholds))),
        )
    except (TypeError, ValueError):
        raise InputError(
            "--max-move is a number above 0, such as 0.05. --keep-threshold is a list of scores, "
            "such as 0.8,0.9."
        ) from None


def check_limits_fit(limits: Limits, scale: str) -> None:
    """Refuse a limit that a probability cannot reach, such as 90 typed for 0.9."""
    if scale not in ("softmax", "sigmoid"):
        return
    if limits.max_move > 1:
        raise InputError("This model's scores are from 0 to 1. For 5%, give --max-move 0.05.")
    for threshold in limits.thresholds:
        if not 0 < threshold < 1:
            raise InputError(
                f"--keep-threshold cannot be {threshold:g}, as this model's scores are between 0 "
                "and 1. For 90%, give 0.9."
            )


def check_rate(rate: float, may_be_zero: bool = False) -> None:
    if not (0 < rate <= MARK_SHARE or (may_be_zero and rate == 0)):
        raise InputError(f"--rate is a share above 0 and up to {MARK_SHARE}. For 0.1%, give 0.001.")


def lock(workspace: Workspace) -> AbstractContextManager[None]:
    """Held by every command that changes the policy, the keys or where the ledger is."""
    return workspace.changing()


def find_policy(workspace: Workspace) -> Policy | None:
    """Give None if the workspace never had a watermark."""
    has_one = (workspace.root / POLICY).exists() or POLICY in missing_parts(workspace.root)
    return read_policy(workspace) if has_one else None


def read_policy(workspace: Workspace) -> Policy:
    path = workspace.root / POLICY
    if not path.exists():
        refuse_if_lost(workspace.root, POLICY)
        raise InputError(
            f"{workspace.root} has no watermark. Run `audit protect`, or `audit watermark init` "
            "for marks alone."
        )
    saved = _POLICY_FORMAT.read(path)
    with damage(path):
        fields = {
            "mode": saved["mode"],
            "model": saved["model"],
            "labels": saved["labels"],
            "rates": {key["id"]: key["rate"] for key in saved["keys"]},
            "rules": {name: saved["rules"][name] for name in _RULES},
            "strength": saved["signature"],
            "semantic_from": saved["semantic_from"],
            "max_changed": saved["max_changed"],
            "limits": {"max_move": saved["max_move"], "thresholds": saved["keep_thresholds"]},
        }
        return typed(Policy, fields)


def write_policy(workspace: Workspace, policy: Policy) -> None:
    document = {
        "schema_version": _POLICY_FORMAT.version,
        "mode": policy.mode,
        "keys": [{"id": key_id, "rate": rate} for key_id, rate in policy.rates.items()],
        "model": policy.model,
        "labels": policy.labels,
        "signature": policy.strength,
        "rules": policy.rules.to_json(),
        "semantic_from": policy.semantic_from,
        "max_changed": policy.max_changed,
        "max_move": policy.limits.max_move,
        "keep_thresholds": policy.limits.thresholds,
    }
    write_settings(workspace.file(POLICY), document)


def environment_keys() -> list[Key]:
    """Hexadecimal keys, separated by commas."""
    value = secret(KEY_VARIABLE)
    return _parse(value.split(","), KEY_VARIABLE) if value else []


def file_keys(workspace: Workspace) -> list[Key]:
    path = workspace.root / KEYS
    if not path.exists():
        return []
    mode = stat.S_IMODE(path.stat().st_mode)
    # Kubernetes mounts a secret read-only, and lets the pod's own group read it.
    if os.name == "posix" and mode & (0o077 if mode & 0o200 else 0o037):
        raise InputError(f"Other users can read or change the key {path}. Run `chmod 600` on it.")
    return _parse(_KEYS_FORMAT.read(path).get("keys"), path)


def keys_document(keys: Sequence[Key]) -> Document:
    """Give the content of a key file that holds these keys."""
    return {"schema_version": _KEYS_FORMAT.version, "keys": [key.secret.hex() for key in keys]}


def write_keys(workspace: Workspace, keys: Sequence[Key]) -> None:
    write_json(workspace.file(KEYS), keys_document(keys))


def policy_keys(workspace: Workspace, policy: Policy) -> list[Key]:
    """Every key that the policy names, in its order. A lost key is never made anew."""
    known = {key.id: key for key in [*environment_keys(), *file_keys(workspace)]}
    for key_id in policy.rates:
        if key_id not in known:
            raise InputError(
                f"The watermark key {key_id[:12]} is neither in {workspace.root / KEYS} nor in "
                f"{KEY_VARIABLE}. Restore that file alone: a new key would change the answers."
            )
    return [known[key_id] for key_id in policy.rates]


def _parse(texts: object, origin: str | Path) -> list[Key]:
    try:
        if not isinstance(texts, list):
            raise TypeError
        return [Key(bytes.fromhex(text)) for text in texts]
    except (TypeError, ValueError):
        raise InputError(
            f"{origin} does not hold keys of {2 * KEY_BYTES} hexadecimal digits. Restore it, or "
            f"for a first key use `openssl rand -hex {KEY_BYTES}`."
        ) from None

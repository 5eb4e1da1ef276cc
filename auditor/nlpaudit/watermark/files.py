"""This module reads and writes the watermark's policy and keys.

The policy is a file in the workspace, and names its keys by their ids. The keys themselves are in a
private file beside it, or in an environment variable.
"""

import math
import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.storage.files import (
    Document,
    Format,
    reporting_damage,
    secret,
    validated,
    write_json,
)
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
"""This caps the signature's strength. A stronger one is easier to trace, but moves scores more."""
_RULES = ("exempt", "caps", "forbidden", "min_tokens", "protected", "retire_after")
"""Every stored policy has all of these rules. A default must not stand in for a lost one."""
_BAD_KEYS_FIX = f"Restore it, or for a first key use `openssl rand -hex {KEY_BYTES}`."


@dataclass(frozen=True, kw_only=True)
class Policy:
    """This holds the owner's settings for the watermark. Running guards follow changes to it."""

    mode: str
    rates: dict[str, float]
    """This maps each key's id to its rate of marks, oldest key first.

    Only the last key makes new marks. The others replay the marks that they made.
    """
    rules: Rules
    model: str = "unknown"
    """This fingerprint is recorded with a mark if the guard was given none."""
    labels: Sequence[str] = ()
    strength: float = 0.0
    """The signature may shift scores by this much on average. At 0, answers are not signed."""
    semantic_from: int = 0
    """This is the position in `rates`, from 1, of the first key to use the semantic signature.

    It is 0 if there is no such signature.
    """
    limits: Limits = field(default_factory=Limits)
    max_changed: float | None = None
    """Marks may make at most this share of any account's answers wrong. `audit protect` sets it."""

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
        """This is the rate of marks under the key in use."""
        return list(self.rates.values())[-1]

    @property
    def is_marking(self) -> bool:
        """This says whether a query can get a mark, either a new one or an earlier key's."""
        return any(self.rates.values()) and self.max_changed != 0

    @property
    def has_only_word_votes(self) -> bool:
        """This says whether signing is on with only release 0.1's signature, which is retired."""
        return self.strength > 0 and not self.semantic_from

    def most_wrong(self, answers: int) -> float:
        """Return how many of an account's `answers` the marks may make wrong."""
        return math.inf if self.max_changed is None else self.max_changed * answers


def check_strength(strength: float) -> None:
    if not 0 <= strength <= MOST_STRENGTH:
        raise InputError(f"--signature is a mean score shift up to {MOST_STRENGTH}, such as 0.04.")


def changed_limits(
    limits: Limits, max_move: float | None, thresholds: Sequence[float] | None
) -> Limits:
    """Return `limits` with the owner's changes. An argument that is None changes nothing."""
    if max_move is None:
        max_move = limits.max_move
    try:
        if thresholds is None:
            return Limits(max_move, limits.thresholds)
        return Limits(max_move, tuple(sorted(set(thresholds))))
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
    """Return the lock that a command holds to change the policy, the keys or the ledger's place."""
    return workspace.changing()


def find_policy(workspace: Workspace) -> Policy | None:
    """Return the policy, or None if there never was a watermark. A lost policy is an error."""
    if (workspace.root / POLICY).exists() or POLICY in missing_parts(workspace.root):
        return read_policy(workspace)
    return None


def read_policy(workspace: Workspace) -> Policy:
    """Return the policy, and refuse a workspace that has no watermark."""
    path = workspace.root / POLICY
    if not path.exists():
        refuse_if_lost(workspace.root, POLICY)
        raise InputError(
            f"{workspace.root} has no watermark. Run `audit protect`, or `audit watermark init` "
            "for marks alone."
        )
    saved = _POLICY_FORMAT.read(path)
    with reporting_damage(path):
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
        return validated(Policy, fields)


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
    """Return the keys in the environment, where they are hexadecimal and separated by commas."""
    value = secret(KEY_VARIABLE)
    if not value:
        return []
    return parse_keys(value.split(","), KEY_VARIABLE)


def file_keys(workspace: Workspace) -> list[Key]:
    """Return the keys in the workspace's key file, and refuse a file that is not private."""
    path = workspace.root / KEYS
    if not path.exists():
        return []
    mode = stat.S_IMODE(path.stat().st_mode)
    forbidden_bits = stat.S_IRWXG | stat.S_IRWXO
    if not mode & stat.S_IWUSR:
        # Kubernetes mounts a secret read-only, and lets the pod's own group read it.
        forbidden_bits &= ~stat.S_IRGRP
    if os.name == "posix" and mode & forbidden_bits:
        raise InputError(f"Other users can read or change the key {path}. Run `chmod 600` on it.")
    return parse_keys(_KEYS_FORMAT.read(path).get("keys"), path)


def keys_document(keys: Sequence[Key]) -> Document:
    """Return the content of a key file that holds these keys."""
    return {"schema_version": _KEYS_FORMAT.version, "keys": [key.secret.hex() for key in keys]}


def write_keys(workspace: Workspace, keys: Sequence[Key]) -> None:
    write_json(workspace.file(KEYS), keys_document(keys))


def policy_keys(workspace: Workspace, policy: Policy) -> list[Key]:
    """Return every key that the policy names, oldest first. A lost key is never made anew."""
    keys_by_id = {key.id: key for key in [*environment_keys(), *file_keys(workspace)]}
    for key_id in policy.rates:
        if key_id not in keys_by_id:
            raise InputError(
                f"The watermark key {key_id[:12]} is neither in {workspace.root / KEYS} nor in "
                f"{KEY_VARIABLE}. Restore that file alone: a new key would change the answers."
            )
    return [keys_by_id[key_id] for key_id in policy.rates]


def parse_keys(secrets: object, origin: str | Path, fix: str = _BAD_KEYS_FIX) -> list[Key]:
    """Turn a list of hexadecimal secrets into keys. `origin` and `fix` go into the error."""
    if isinstance(secrets, list):
        with suppress(TypeError, ValueError):
            return [Key(bytes.fromhex(digits)) for digits in secrets]
    raise InputError(f"{origin} does not hold keys of {2 * KEY_BYTES} hexadecimal digits. {fix}")

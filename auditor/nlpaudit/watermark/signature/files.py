"""This module reads and writes a workspace's signature.

The spec holds the probes and all else that a test needs, and the signer's settings hold what a
guard needs. A spec is kept when its signature is switched off, since copies may still carry it.
"""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from nlpaudit.detector.files import DETECTOR
from nlpaudit.storage.files import (
    PREVIOUS,
    Format,
    digest,
    file_digest,
    keep_previous,
    reporting_damage,
    set_aside,
    write_file,
)
from nlpaudit.storage.merging import parsed
from nlpaudit.storage.upgrades.watermark import upgrade_signer
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import Policy
from nlpaudit_watermark.signature import signer, spec
from nlpaudit_watermark.stored_specs import spec_from_json
from nlpaudit_watermark.v1 import word_votes

WORD_VOTES = "signature.json"
SEMANTIC = "semantic-signature.json"
SIGNER = "signer.json"
_WORD_VOTES_FORMAT = Format("a signature", word_votes.SCHEMA_VERSION)
_SEMANTIC_FORMAT = Format("a signature", spec.SCHEMA_VERSION)


@dataclass(frozen=True)
class SemanticSignature:
    """This is a whole signature: the spec that tests a suspect, and the settings that sign."""

    spec: spec.SemanticSpec
    signer: signer.SignerSettings

    @cached_property
    def digest(self) -> str:
        return digest([self.spec.digest, self.signer.to_json()])


def ever_signed(workspace: Workspace, policy: Policy | None) -> bool:
    """Say whether this workspace has ever had a signature. If so, marks get only half of alpha."""
    return bool(policy and policy.semantic_from) or (workspace.root / WORD_VOTES).exists()


def read_word_votes(workspace: Workspace) -> word_votes.WordVoteSpec | None:
    """Read the signature that release 0.1 made, if the workspace has one."""
    path = workspace.root / WORD_VOTES
    if not path.exists():
        return None
    # `typed` is not used here, as it would turn 0 into 0.0 and so change the digest.
    saved = _WORD_VOTES_FORMAT.read(path)
    with reporting_damage(path):
        return word_votes.WordVoteSpec(**saved)


def read_semantic(workspace: Workspace, policy: Policy | None) -> spec.SemanticSpec | None:
    """Read the spec if the policy says that there is one. A lost spec is an error."""
    if policy and policy.semantic_from:
        return _read_spec(workspace)
    return None


def stored_semantic(workspace: Workspace, policy: Policy | None) -> spec.SemanticSpec | None:
    """Read the spec even if the policy does not name it, since copies may carry it all the same."""
    if (workspace.root / SEMANTIC).exists():
        return _read_spec(workspace)
    return read_semantic(workspace, policy)


def _read_spec(workspace: Workspace) -> spec.SemanticSpec:
    path = workspace.root / SEMANTIC
    saved = _SEMANTIC_FORMAT.read(path)
    with reporting_damage(path):
        return spec_from_json(saved)


def read_signer(workspace: Workspace, model: str | None = None) -> signer.SignerSettings:
    """Read the newest settings, or the previous ones if those were made for `model`.

    `model` is a fingerprint. A replica that still serves the previous model thus keeps its
    settings.
    """
    newest = _read_signer(workspace, workspace.root / SIGNER)
    earlier = workspace.root / (PREVIOUS + SIGNER)
    if model in (None, newest.model) or not earlier.exists():
        return newest
    previous = _read_signer(workspace, earlier)
    return previous if previous.model == model else newest


def _read_signer(workspace: Workspace, path: Path) -> signer.SignerSettings:
    signer_format = Format(
        "a signature's settings",
        signer.SCHEMA_VERSION,
        upgrade=partial(upgrade_signer, read_spec=partial(_read_spec, workspace)),
        fix="Run `audit protect` to make it again.",
    )
    saved = signer_format.read(path)
    with reporting_damage(path, signer_format.fix):
        return signer.settings_from_json(saved)


def current_signature(workspace: Workspace, policy: Policy | None) -> SemanticSignature | None:
    """Read the spec and the newest settings, if the policy says that there is a signature."""
    semantic = read_semantic(workspace, policy)
    if semantic is None:
        return None
    return SemanticSignature(semantic, read_signer(workspace))


def write_signature(workspace: Workspace, signature: SemanticSignature) -> None:
    """Write a signature's files. Write the policy afterwards, as a running guard follows that."""
    write_file(workspace.file(SEMANTIC), json.dumps(signature.spec.to_json()).encode())
    signer_path = workspace.file(SIGNER)
    if signer_path.exists() and parsed(signer_path.read_bytes()) is None:
        set_aside(signer_path)
    keep_previous(signer_path, signature.signer.model)
    write_file(signer_path, json.dumps(signature.signer.to_json()).encode())


def setup_digest(workspace: Workspace, policy: Policy) -> str:
    """Return a digest of all that decides whether a copy is traced, apart from the key."""
    file_digests: list[str | None] = []
    for name in (SIGNER, DETECTOR):
        path = workspace.root / name
        file_digests.append(file_digest(path) if path.exists() else None)
    rules = {name: rule for name, rule in policy.rules.to_json().items() if name != "exempt"}
    return digest([file_digests, policy.rate, policy.strength, rules, vars(policy.limits)])

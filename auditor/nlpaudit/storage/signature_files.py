"""The score signatures, as a workspace holds them. A spec outlives its signature's being switched
off, since copies may still carry it."""

import json
from dataclasses import dataclass
from pathlib import Path

from nlpaudit.storage.detector_files import DETECTOR
from nlpaudit.storage.files import (
    PREVIOUS,
    damage,
    digest,
    file_digest,
    keep_previous,
    read_versioned,
    write_file,
)
from nlpaudit.storage.watermark_files import Policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.semantic import signer, spec
from nlpaudit_watermark.word_votes import spec as word_votes

WORD_VOTES = "signature.json"
SEMANTIC = "semantic-signature.json"
SIGNER = "signer.json"


@dataclass(frozen=True)
class SemanticSignature:
    spec: spec.SemanticSpec
    signer: signer.SignerSettings


StoredSignature = SemanticSignature | word_votes.WordVoteSpec


def ever_signed(workspace: Workspace, policy: Policy | None) -> bool:
    """Then a signature keeps half of alpha."""
    return bool(policy and policy.semantic_from) or (workspace.root / WORD_VOTES).exists()


def read_word_votes(workspace: Workspace) -> word_votes.WordVoteSpec | None:
    path = workspace.root / WORD_VOTES
    if not path.exists():
        return None
    # Not through `typed`, which would turn 0 into 0.0 and so change the digest.
    saved = read_versioned(path, "a signature", word_votes.SCHEMA_VERSION)
    with damage(path):
        return word_votes.WordVoteSpec(**saved)


def read_semantic(workspace: Workspace, policy: Policy | None) -> spec.SemanticSpec | None:
    if not (policy and policy.semantic_from):
        return None
    path = workspace.root / SEMANTIC
    saved = read_versioned(path, "a signature", spec.SCHEMA_VERSION)
    with damage(path):
        return spec.SemanticSpec.from_json(saved)


def read_signer(workspace: Workspace, model: str | None = None) -> signer.SignerSettings:
    """The newest, or the one before it if that is `model`'s."""
    newest, earlier = _read_signer(workspace.root / SIGNER), workspace.root / (PREVIOUS + SIGNER)
    if model not in (None, newest.model) and earlier.exists():
        return previous if (previous := _read_signer(earlier)).model == model else newest
    return newest


def _read_signer(path: Path) -> signer.SignerSettings:
    saved = read_versioned(path, "a signature's settings", signer.SCHEMA_VERSION)
    with damage(path, "Run `audit protect` to make it again."):
        return signer.SignerSettings.from_json(saved)


def current_signature(workspace: Workspace, policy: Policy | None) -> StoredSignature | None:
    semantic = read_semantic(workspace, policy)
    if semantic:
        return SemanticSignature(semantic, read_signer(workspace))
    return read_word_votes(workspace)


def write_signature(workspace: Workspace, signature: StoredSignature) -> None:
    """Write the policy afterwards: that is what a running guard follows."""
    if isinstance(signature, SemanticSignature):
        keep_previous(workspace.file(SIGNER), signature.signer.model)
    for name, document in documents(signature).items():
        write_file(workspace.file(name), json.dumps(document).encode())


def documents(signature: StoredSignature) -> dict[str, object]:
    if isinstance(signature, SemanticSignature):
        return {SEMANTIC: signature.spec.to_json(), SIGNER: signature.signer.to_json()}
    return {WORD_VOTES: signature.to_json()}


def setup_digest(workspace: Workspace, policy: Policy) -> str:
    """Of all, beside the key, that decides whether a copy is traced."""
    paths = [workspace.root / name for name in (SIGNER, DETECTOR)]
    rules = {name: own for name, own in policy.rules.to_json().items() if name != "exempt"}
    stored = [file_digest(path) if path.exists() else None for path in paths]
    return digest([stored, policy.rate, policy.strength, rules])

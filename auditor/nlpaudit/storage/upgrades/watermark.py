"""These functions upgrade the watermark's policy, the signer's settings and evidence bundles.

Commitments, records and the signatures' specs are never upgraded, as published digests cover them.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from nlpaudit.storage.files import Document
from nlpaudit_watermark.signature.limits import MAX_MOVE

if TYPE_CHECKING:
    from nlpaudit_watermark.signature.spec import SemanticSpec


def upgrade_policy(saved: Document) -> Document:
    """Upgrade `watermark.json`.

    Version 2 added the semantic signature, and version 3 the limits on what customers pay.
    """
    # The earliest policies had marks alone.
    policy = {"signature": 0, **saved}
    if saved["schema_version"] < 2:
        policy["semantic_from"] = 0
    if saved["schema_version"] < 3:
        policy["max_changed"] = None
        policy["max_move"] = MAX_MOVE
        policy["keep_thresholds"] = []
    return policy


def upgrade_signer(saved: Document, read_spec: Callable[[], "SemanticSpec"]) -> Document:
    """Upgrade `signer.json`. `read_spec` gives the spec of the same workspace.

    Version 2 says what it signs, and holds the measurements that keep scores within limits.
    """
    if saved["schema_version"] >= 2:
        return saved
    if saved["axes"]:
        return {**saved, "signs": "embeddings"}
    # This loads NumPy, which a command that reads only the policy does without.
    from nlpaudit_watermark.v1.signer_settings import converted_settings

    oldest_spec = read_spec().with_earlier[0]
    return converted_settings(saved, oldest_spec).to_json()


def upgrade_bundle(saved: Document) -> Document:
    """Upgrade an evidence bundle, by filling in what release 0.1 left unsaid of a signature."""
    bundle = dict(saved)
    for name in ("signature", "semantic_signature"):
        if not saved.get(name):
            continue
        # That release counted the signed queries of one key.
        signature = {"signing_keys": 1, **saved[name]}
        if "needed" not in signature:
            signature["needed"] = _queries_needed(saved["report"]["signature"], signature["signed"])
        bundle[name] = signature
    return bundle


def _queries_needed(claim: Document, signed: int) -> dict[str, int]:
    """Take the signed queries to be as many as are needed, if the owner's report said so."""
    if claim["enough_data"]:
        return {claim["statistic"]: signed}
    return {}

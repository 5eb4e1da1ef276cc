"""This module writes an evidence bundle, and lets a third party check one.

A bundle holds a commitment, the records and signatures that it covers, the owner's retired keys and
the suspect's replies. The check compares them with the digest that the owner published, and works
the verdict out again.
"""

import math
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.files import Format, write_json
from nlpaudit.storage.upgrades.watermark import upgrade_bundle
from nlpaudit.watermark.result import Verification
from nlpaudit.watermark.verification.case import Case, keys_by_test, semantic_signatures
from nlpaudit.watermark.verification.schemes import Signature
from nlpaudit.watermark.verification.suspects import SuspectReplies, ask_model
from nlpaudit.watermark.verification.verdict import check_alpha, decide
from nlpaudit_watermark.evidence.commitment import Commitment
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature.spec import SemanticSpec
from nlpaudit_watermark.stored_specs import spec_from_json
from nlpaudit_watermark.v1.word_votes import WordVoteSpec

_FORMAT = Format("an evidence bundle", 3, upgrade_bundle, fix="Ask for it again.")
"""The commitment inside a bundle keeps its own version, which its published digest covers."""
_SIGNATURES = {WordVoteSpec.name: "signature", SemanticSpec.name: "semantic_signature"}
"""This maps each kind of signature to its field in a bundle."""
_P_VALUE_TOLERANCE = 0.01
"""A claimed p-value may be off by this share, since arithmetic differs between machines."""


def write_evidence(
    path: Path,
    case: Case,
    suspect_replies: SuspectReplies,
    report: Verification,
    retired_keys: list[Key],
    labels_only: bool,
) -> None:
    """Write the bundle for a verdict. It discloses only those retired keys that a check needs."""
    assert case.commitment is not None
    # Repeats under other keys take no part in the test, and are shown so that none looks withheld.
    tested = {record.tag: record for record in case.tested}
    records = [
        tested.get(record.tag, record)
        for record in case.records
        if not case.accounts or record.tag in tested
    ]
    disclosed_keys = [key for key in retired_keys if case.signatures or key.id in report.key_ids]
    bundle = {
        "schema_version": _FORMAT.version,
        "commitment": case.commitment.to_json(),
        "keys": [key.secret.hex() for key in disclosed_keys],
        "accounts": case.accounts,
        "labels_only": labels_only,
        "records": [record.to_json() for record in records],
        "replies": suspect_replies.replies,
        "report": report.to_json(),
    }
    # The newest semantic spec comes last, and holds the one before it.
    for signature in case.signatures:
        bundle[_SIGNATURES[signature.spec.name]] = {
            "design": signature.spec.to_json(),
            "signed": signature.signed,
            "signing_keys": signature.signing_keys,
            "needed": signature.needed,
        }
    write_json(path, bundle)


def check_evidence(
    path: Path, digest: str, suspect: ModelSettings | None = None, progress: Progress | None = None
) -> Verification:
    """Check a bundle against the published `digest`, and work its verdict out again.

    If `suspect` is given, that model is asked, and the replies in the bundle are not used.
    """
    notices = Notices(progress)
    bundle = _FORMAT.read(path)
    try:
        case = _case(bundle, digest.strip().lower(), notices)
        claim = bundle["report"]
        suspect_replies = SuspectReplies(dict(claim["suspect"]), dict(bundle["replies"]))
        alpha = float(claim["alpha"])
        claimed_p_value = float(claim["p_value"])
        labels_only = bool(bundle["labels_only"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole evidence bundle ({first_line(error)}). Ask for it again."
        ) from error
    check_alpha(alpha)
    notices.notice(
        "You have only the owner's word for the queries and for its answers to them. To see that "
        "they do not accuse just anyone, also check a model that you know to be innocent."
    )
    if suspect:
        new_replies = ask_model(suspect, case, notices)
        if new_replies.suspect["fingerprint"] != suspect_replies.suspect.get("fingerprint"):
            notices.caution(f"{suspect.name} does not have the fingerprint that the bundle names.")
        return decide(case, new_replies, alpha, labels_only, notices)
    notices.notice(
        "You also have only the owner's word for the suspect's name and replies. To ask the "
        "suspect yourself, add --suspect FOLDER."
    )
    report = decide(case, suspect_replies, alpha, labels_only, notices)
    same_p_value = math.isclose(report.p_value, claimed_p_value, rel_tol=_P_VALUE_TOLERANCE)
    if report.verdict != claim.get("verdict") or not same_p_value:
        raise _rejected(
            f"it claims {claim.get('verdict')} with p = {claimed_p_value:.2g}, and its replies "
            f"give {report.verdict} with p = {report.p_value:.2g}"
        )
    return report


def _case(bundle: dict[str, Any], digest: str, notices: Notices) -> Case:
    """Rebuild the case from a bundle. Refuse what contradicts the commitment, and note any gap."""
    commitment = Commitment(**bundle["commitment"])
    if commitment.digest != digest:
        raise _rejected("its commitment does not have the published digest")
    bundled = [Record(**fields | {"texts": tuple(fields["texts"])}) for fields in bundle["records"]]
    records, alpha_budget = commitment.opened(bundled)
    if len(records) < len(bundled):
        raise _rejected("it holds a record that was changed or added after the commitment")

    disclosed_keys = [Key(bytes.fromhex(secret)) for secret in bundle["keys"]]
    keys = {key.id: key for key in disclosed_keys}
    for record in records:
        key = keys.get(record.key_id)
        if record.key_id not in commitment.key_ids or (key and not _was_drawn(record, key)):
            raise _rejected("a record is not the mark or control that its key makes it")
    if not all(record.is_fresh for record in records):
        notices.notice(
            "Some records are from release 0.1. They are valid only if the owner's ledger never "
            "lost any, and you have only the owner's word for that."
        )
    unchecked = sum(1 for record in records if record.key_id not in keys)
    if unchecked:
        notices.caution(
            f"The key of {unchecked:,} records is not disclosed, so it is not checked that chance "
            "made them marks or controls. Ask the owner to rotate it and bundle again."
        )
    accounts = [str(account) for account in bundle["accounts"]]
    # The commitment has, for each record, the place of that record's account.
    committed = len(commitment.places)
    if accounts:
        tested_places = set(alpha_budget.places.values())
        committed = sum(1 for place in commitment.places if place in tested_places)
    missing = committed - len(records)
    if missing > 0:
        notices.caution(
            f"{missing:,} of {committed:,} committed records are forgotten or withheld. The "
            "p-value holds only if they were not picked for how the suspect answers them."
        )
    return Case(records, alpha_budget, accounts, commitment, _signatures(bundle, commitment, keys))


def _was_drawn(record: Record, key: Key) -> bool:
    """Say whether the key really gives the record its tag, and makes it a mark or a control."""
    query = bytes.fromhex(record.digest)
    tag = key.account_tag(query, record.account) if record.is_fresh else key.tag(query)
    return tag.hex() == record.tag and key.is_mark(query, record.draw_salt) == record.marked


def _signatures(
    bundle: dict[str, Any], commitment: Commitment, keys: dict[str, Key]
) -> list[Signature]:
    """Return a test for each signature in the bundle, once it is known to be the committed one."""
    keys_by_place = {
        place: keys[key_id] for place, key_id in enumerate(commitment.key_ids, 1) if key_id in keys
    }
    had_votes = bool(commitment.signature)
    votes_keys, semantic_keys = keys_by_test(keys_by_place, commitment.semantic_from, had_votes)
    signatures = []
    if part := bundle.get(_SIGNATURES[WordVoteSpec.name]):
        votes = WordVoteSpec(**part["design"])
        _check_committed(votes.digest, commitment.signature, votes_keys)
        if not votes.reference:
            raise _rejected("its signature lacks the owner's answers to the probes")
        signatures.append(Signature(votes, votes_keys, *_claimed_counts(part)))
    if part := bundle.get(_SIGNATURES[SemanticSpec.name]):
        semantic = spec_from_json(part["design"])
        _check_committed(semantic.digest, commitment.semantic, semantic_keys)
        signatures += semantic_signatures(semantic, semantic_keys, *_claimed_counts(part))
    return signatures


def _check_committed(digest: str, committed_digest: str | None, keys: dict[int, Key]) -> None:
    """Refuse a signature that was not committed to, or that comes with none of its keys."""
    if digest != committed_digest:
        raise _rejected("its signature and probes are not the committed ones")
    if not keys:
        raise _rejected("it discloses no committed key for its signature")


def _claimed_counts(part: dict[str, Any]) -> tuple[int, int, dict[str, int]]:
    """Return the owner's figures: the queries signed, the signing keys and the queries needed."""
    signed = int(part["signed"])
    signing_keys = max(1, int(part["signing_keys"]))
    needed = {statistic: int(queries) for statistic, queries in dict(part["needed"]).items()}
    return signed, signing_keys, needed


def _rejected(reason: str) -> InputError:
    return InputError(f"The bundle does not hold up: {reason}. Do not rely on it.")

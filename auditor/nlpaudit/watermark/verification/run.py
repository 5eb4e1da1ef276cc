"""Was that model taken from mine?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.run.function import is_function
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import (
    ModelLike,
    ModelSettings,
    PathLike,
    as_model,
)
from nlpaudit.storage.files import check_writable
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import policy_keys, read_policy
from nlpaudit.watermark.result import Verification
from nlpaudit.watermark.verification.case import LATEST, open_case
from nlpaudit.watermark.verification.endpoint import Endpoint, ask_endpoint
from nlpaudit.watermark.verification.evidence import write_evidence
from nlpaudit.watermark.verification.schemes import Signature
from nlpaudit.watermark.verification.settings import VerifySettings
from nlpaudit.watermark.verification.suspects import DISCLOSURE, ask_model, read_answers
from nlpaudit.watermark.verification.verdict import decide
from nlpaudit.watermark.weights_result import Comparison
from nlpaudit_watermark.keys import Key


def verify(
    suspect: ModelLike | None = None,
    settings: VerifySettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Test a suspect, or the `url` or `answers_file` of the settings, against the ledger."""
    settings, notices = settings or VerifySettings(), Notices(progress)
    space = Workspace.at(workspace, settings.ledger)
    if [suspect, settings.url, settings.answers_file].count(None) != 2:
        raise InputError("Give one suspect: a folder, or --url, or --answers-file.")
    case = open_case(
        space,
        settings.accounts,
        settings.commitment or (LATEST if settings.evidence else None),
        settings.scheme,
        needs_texts=settings.answers_file is None,
        whole_history=settings.whole_history,
    )
    for caution in case.cautions:
        notices.caution(caution)
    if case.commitment:
        notices.notice(
            f"Testing the {len(case.records):,} records of the commitment {case.commitment.digest}."
        )
    keys = []
    if settings.evidence:
        check_writable(Path(settings.evidence).expanduser())
        keys = policy_keys(space, read_policy(space))
        case = replace(case, signatures=_disclosable(case.signatures, keys[-1], notices))

    if suspect is not None:
        suspect_replies = ask_model(as_model(suspect), case, notices)
    elif settings.answers_file is not None:
        suspect_replies = read_answers(Path(settings.answers_file).expanduser(), case, notices)
    else:
        endpoint = Endpoint(
            settings.url or "", settings.rate_limit, settings.timeout, settings.url_model
        )
        warning = f"{DISCLOSURE} Whoever runs {endpoint.name} will see {len(case.tested):,} of them"
        if not settings.send_customer_text and (case.tested or not case.signatures):
            other = " Or send none, with --scheme signature." if case.signatures else ""
            raise InputError(
                f"{warning}. If you may disclose them, add --send-customer-text.{other}"
            )
        if case.tested:
            notices.notice(f"{warning}.")
        suspect_replies = ask_endpoint(endpoint, case, notices)

    report = decide(case, suspect_replies, settings.alpha, settings.labels_only, notices)
    if settings.evidence:
        *retired, current = keys
        write_evidence(
            Path(settings.evidence).expanduser(),
            case,
            suspect_replies,
            report,
            retired,
            settings.labels_only,
        )
        if case.records:
            notices.notice(
                f"{settings.evidence} holds customers' text and account names. Share it with care."
            )
        if current.id in report.key_ids:
            notices.notice(
                "The key in use was left out of the bundle, so nobody else can check its draws. "
                "Run `audit watermark rotate`, then this command again."
            )
    if suspect is not None:
        report = replace(
            report, weights=_compared(as_model(suspect), settings.base, space, notices)
        )
    scope = {
        "accounts": list(settings.accounts),
        "labels_only": settings.labels_only,
        "scheme": settings.scheme,
    }
    given = "answers-file" if settings.answers_file else "url" if settings.url else None
    space.add_report("verify", report.to_json() | {"settings": scope, "suspect_flag": given})
    return report


def _compared(
    suspect: ModelSettings, base: str | None, space: Workspace, progress: Progress
) -> Comparison | None:
    """Leaked weights never learnt the watermark, so its test alone would pass them."""
    try:
        model, _ = space.recall_inputs()
        if model is None or is_function(model) or is_function(suspect):
            return None
        from nlpaudit.watermark.weights.comparison import compare_weights

        base = base or space.saved_report("protect").get("settings", {}).get("base")
        return compare_weights(model, suspect, base, space, Notices(progress))
    except AuditError as error:
        progress.notice(f"The weights were not compared. {error}")
        return None


def _disclosable(
    signatures: Sequence[Signature], current: Key, notices: Notices
) -> list[Signature]:
    """Nobody can check a signature without its key, and a key in use must stay secret."""
    retired = [
        replace(each, keys={n: key for n, key in each.keys.items() if key.id != current.id})
        for each in signatures
    ]
    if signatures and not any(each.keys for each in retired):
        raise InputError(
            "A bundle must disclose the signature's key, which is still in use. Run `audit "
            "watermark rotate` first, or add --scheme marks."
        )
    if any(len(new.keys) < len(old.keys) for new, old in zip(retired, signatures, strict=True)):
        notices.caution("The signature is not tested under the key in use, which stays secret.")
    return [each for each in retired if each.keys]

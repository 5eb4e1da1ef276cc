"""`audit watermark verify` asks a suspect the probes, and says whether it has the watermark."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.run.function import is_function
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelLike, ModelSettings, PathLike, as_model
from nlpaudit.storage.files import check_writable
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import policy_keys, read_policy
from nlpaudit.watermark.result import Verification
from nlpaudit.watermark.verification.case import LATEST, Case, open_case
from nlpaudit.watermark.verification.endpoint import ask_endpoint
from nlpaudit.watermark.verification.evidence import write_evidence
from nlpaudit.watermark.verification.schemes import Signature
from nlpaudit.watermark.verification.sender import Endpoint
from nlpaudit.watermark.verification.settings import VerifySettings
from nlpaudit.watermark.verification.stopping import EarlyStopping
from nlpaudit.watermark.verification.suspects import (
    DISCLOSURE,
    SuspectReplies,
    ask_model,
    read_answers,
)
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
    """Test a suspect for the workspace's watermark, and save the verdict in the workspace.

    The suspect is a model, or else the `url` or the `answers_file` of the settings.
    """
    settings = settings or VerifySettings()
    notices = Notices(progress)
    opened_workspace = Workspace.at(workspace, settings.ledger)
    sources = [suspect, settings.url, settings.answers_file]
    if sum(1 for source in sources if source is not None) != 1:
        raise InputError("Give one suspect: a folder, or --url, or --answers-file.")
    case = _open_case(opened_workspace, settings, notices)
    keys = []
    if settings.evidence:
        # A bundle that cannot be written is refused before the suspect is asked anything.
        check_writable(Path(settings.evidence).expanduser())
        keys = policy_keys(opened_workspace, read_policy(opened_workspace))
        case = replace(case, signatures=_disclosable(case.signatures, keys[-1], notices))

    if suspect is not None:
        replies = ask_model(as_model(suspect), case, notices)
    elif settings.answers_file is not None:
        replies = read_answers(Path(settings.answers_file).expanduser(), case, notices)
    else:
        case, replies = _ask_url(settings, case, notices)

    report = decide(case, replies, settings.alpha, settings.labels_only, notices)
    if settings.evidence:
        *retired_keys, key_in_use = keys
        path = Path(settings.evidence).expanduser()
        write_evidence(path, case, replies, report, retired_keys, settings.labels_only)
        _explain_bundle(settings.evidence, case, report, key_in_use, notices)
    if suspect is not None:
        weights = _compared(as_model(suspect), settings.base, opened_workspace, notices)
        report = replace(report, weights=weights)
    _save(opened_workspace, report, settings)
    return report


def _open_case(workspace: Workspace, settings: VerifySettings, progress: Progress) -> Case:
    """Gather the case that the settings ask for, and say what it covers."""
    # A bundle always rests on a commitment.
    default_digest = LATEST if settings.evidence else None
    case = open_case(
        workspace,
        settings.accounts,
        settings.commitment or default_digest,
        settings.scheme,
        needs_texts=settings.answers_file is None,
        whole_history=settings.whole_history,
    )
    for caution in case.cautions:
        progress.caution(caution)
    if case.commitment:
        progress.notice(
            f"Testing the {len(case.records):,} records of the commitment {case.commitment.digest}."
        )
    return case


def _ask_url(
    settings: VerifySettings, case: Case, progress: Progress
) -> tuple[Case, SuspectReplies]:
    """Ask the suspect's endpoint, but send no customer's text unless the owner has agreed.

    Return the replies with the case to decide, which is smaller if the asking stopped early.
    """
    endpoint = Endpoint(
        settings.url or "", settings.rate_limit, settings.timeout, settings.url_model
    )
    warning = f"{DISCLOSURE} Whoever runs {endpoint.name} will see {len(case.tested):,} of them."
    tests_only_signature = case.signatures and not case.tested
    if not (settings.send_customer_text or tests_only_signature):
        message = f"{warning} If you may disclose them, add --send-customer-text."
        if case.signatures:
            message += " Or send none, with --scheme signature."
        raise InputError(message)
    if case.tested:
        progress.notice(warning)
    # A bundle has a reply to every probe, so that nobody can say that some were withheld.
    if settings.evidence or not case.signatures:
        return case, ask_endpoint(endpoint, case, progress)
    stopping = EarlyStopping(case, settings.alpha, settings.labels_only)
    replies = ask_endpoint(endpoint, case, progress, stopping)
    if stopping.case is not case:
        progress.notice(
            "The signature showed early, so the rest of its probes were not sent. The p-value "
            "allows for that. With --evidence, every probe is sent."
        )
    return stopping.case, replies


def _explain_bundle(
    path: PathLike, case: Case, report: Verification, key_in_use: Key, progress: Progress
) -> None:
    """Tell the owner what a new bundle gives away, and what it lacks."""
    if case.records:
        progress.notice(f"{path} holds customers' text and account names. Share it with care.")
    if key_in_use.id in report.key_ids:
        progress.notice(
            "The key in use was left out of the bundle, so nobody else can check that chance chose "
            "its marks and controls. Run `audit watermark rotate`, then this command again."
        )


def _save(workspace: Workspace, report: Verification, settings: VerifySettings) -> None:
    """Save the verdict with what is needed to repeat the test, as a `SavedVerification`."""
    scope = {
        "accounts": list(settings.accounts),
        "labels_only": settings.labels_only,
        "scheme": settings.scheme,
    }
    suspect_flag = None
    if settings.answers_file:
        suspect_flag = "answers-file"
    elif settings.url:
        suspect_flag = "url"
    document = report.to_json() | {"settings": scope, "suspect_flag": suspect_flag}
    workspace.add_report("verify", document)


def _compared(
    suspect: ModelSettings, base: str | None, workspace: Workspace, progress: Progress
) -> Comparison | None:
    """Compare the suspect's weights with the owner's, if both are at hand.

    Leaked weights never learnt the watermark, so the test for it would pass them.
    """
    try:
        model, _ = workspace.recall_inputs()
        if model is None or is_function(model) or is_function(suspect):
            return None
        from nlpaudit.watermark.weights.comparison import compare_weights

        base = base or workspace.saved_report("protect").get("settings", {}).get("base")
        return compare_weights(model, suspect, base, workspace, Notices(progress))
    except AuditError as error:
        progress.notice(f"The weights were not compared. {error}")
        return None


def _disclosable(
    signatures: Sequence[Signature], key_in_use: Key, notices: Notices
) -> list[Signature]:
    """Limit the signatures to the retired keys, which a bundle may disclose.

    Nobody can check a signature without its key, and the key in use must stay secret.
    """
    disclosable = []
    was_key_dropped = False
    for signature in signatures:
        retired = {place: key for place, key in signature.keys.items() if key.id != key_in_use.id}
        if len(retired) < len(signature.keys):
            was_key_dropped = True
        if retired:
            disclosable.append(replace(signature, keys=retired))
    if signatures and not disclosable:
        raise InputError(
            "A bundle must disclose the signature's key, which is still in use. Run `audit "
            "watermark rotate` first, or add --scheme marks."
        )
    if was_key_dropped:
        notices.caution("The signature is not tested under the key in use, which stays secret.")
    return disclosable

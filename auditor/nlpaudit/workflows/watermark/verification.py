"""Was that model taken from mine?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.watermark import Verification
from nlpaudit.settings import (
    ModelLike,
    PathLike,
    as_model,
)
from nlpaudit.storage import check_writable
from nlpaudit.watermark_files import policy_keys, read_policy
from nlpaudit.workflows.watermark.case import LATEST, open_case
from nlpaudit.workflows.watermark.endpoint import Endpoint, ask_endpoint
from nlpaudit.workflows.watermark.evidence import write_evidence
from nlpaudit.workflows.watermark.suspects import DISCLOSURE, ask_model, read_answers
from nlpaudit.workflows.watermark.verdict import check_alpha, decide
from nlpaudit.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class VerifySettings:
    """Each field is a flag of `audit watermark verify`."""

    url: str | None = None
    send_customer_text: bool = False
    """Consent to send the probes to `url`."""
    rate_limit: float = 2.0
    timeout: float = 30.0
    answers_file: PathLike | None = None
    accounts: Sequence[str] = ()
    alpha: float = 1e-6
    labels_only: bool = False
    evidence: PathLike | None = None
    commitment: str | None = None
    ledger: str | None = None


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
    check_alpha(settings.alpha)
    accounts = [settings.accounts] if isinstance(settings.accounts, str) else settings.accounts
    case = open_case(
        space, accounts, settings.commitment or (LATEST if settings.evidence else None)
    )
    if case.commitment:
        notices.notice(
            f"Testing the {len(case.records):,} records of the commitment {case.commitment.digest}."
        )
    keys = []
    if settings.evidence:
        check_writable(Path(settings.evidence))
        keys = policy_keys(space, read_policy(space))

    if suspect is not None:
        testimony = ask_model(as_model(suspect), case, notices)
    elif settings.answers_file is not None:
        testimony = read_answers(Path(settings.answers_file), case, notices)
    else:
        endpoint = Endpoint(settings.url or "", settings.rate_limit, settings.timeout)
        warning = f"{DISCLOSURE} Whoever runs {endpoint.name} will see {len(case.probes):,} of them"
        if not settings.send_customer_text:
            raise InputError(f"{warning}. If you may disclose them, add --send-customer-text.")
        notices.notice(f"{warning}.")
        testimony = ask_endpoint(endpoint, case, notices)

    report = decide(case, testimony, settings.alpha, settings.labels_only, notices)
    if settings.evidence:
        *retired, current = keys
        write_evidence(
            Path(settings.evidence), case, testimony, report, retired, settings.labels_only
        )
        notices.notice(
            f"{settings.evidence} holds customers' text and account names. Share it with care."
        )
        if current.id in report.key_ids:
            notices.notice(
                "The key in use was left out of the bundle, so nobody else can check its draws. "
                "Run `audit watermark rotate`, then this command again."
            )
    space.save_report("verify", report.to_json())
    return report

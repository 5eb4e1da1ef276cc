"""This is the report's section on the live service: suspect accounts, and changed answers."""

from nlpaudit.checking.results import Results
from nlpaudit.detector import section as detector
from nlpaudit.errors import AuditError
from nlpaudit.report.document.parts import Section
from nlpaudit.storage.account_states import STATES
from nlpaudit.watermark import section as watermark

QUESTION = "What has happened in service?"


def section(results: Results) -> Section:
    """Join what the detector and the watermark have recorded. Either may be unreadable."""
    workspace = results.workspace
    readers = []
    has_account_states = bool(workspace.ledger_url) or (workspace.root / STATES).exists()
    if results.detector and has_account_states:
        readers.append(detector.service_section)
    if results.policy:
        readers.append(watermark.service_section)
    parts = []
    cautions: list[str] = []
    for read in readers:
        try:
            part = read(workspace)
        except AuditError as error:
            cautions.append(f"Some of the service's records could not be read. {error}")
            continue
        if part:
            parts.append(part)
            cautions += part.cautions
    return Section(
        question=QUESTION,
        answer=" ".join(part.answer for part in parts) or "No traffic has been read.",
        incidents=[incident for part in parts for incident in part.incidents],
        cautions=cautions,
        blocks=[block for part in parts for block in part.blocks],
    )

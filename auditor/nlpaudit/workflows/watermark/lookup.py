"""What the watermark did to one query or request."""

from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.guarding.databases import open_ledger
from nlpaudit.protection.status import moment_of
from nlpaudit.report.watermark import Lookup
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_watermark.ledger import Entries
from nlpaudit_watermark.records import Record

_UNRECORDED = (
    "The signature has changed some labels too, and keeps no record of which. `audit predict` "
    "gives the model's own answer to compare with."
)


def lookup(workspace: Workspace, query: Query | None, request: str | None) -> Lookup:
    if (query is None) == (request is None):
        raise InputError("Give either a query's text or --request ID.")
    with open_ledger(workspace) as ledger, ledger.reading() as entries:
        if query:
            records = entries.records_like(query.texts)
            if not records and entries.text_counts() == {3 - len(query.texts)}:
                wanted = "two texts" if query.pair is None else "one text"
                raise InputError(f"The ledger's queries have {wanted} each. Give {wanted}.")
        else:
            tags = dict.fromkeys(call.tag for call in entries.calls(request=request))
            records = [record for record in map(entries.record, tags) if record]
        changed = entries.totals()["signature_changed"]
        # Controls are left out: support needs no more than what was altered.
        matches = [_match(entries, record, request) for record in records if record.marked]
    matches = [match for match in matches if match["calls"]]
    # Whether it changed this label cannot be told, as it stores nothing about a query.
    unsure = [_UNRECORDED] if changed and not matches else []
    return Lookup(altered=bool(matches), matches=matches, notices=unsure, cautions=unsure)


def _match(entries: Entries, record: Record, request: str | None) -> dict[str, Any]:
    return {
        "query": list(record.texts),
        "true_answer": record.truth,
        "given_answer": record.wrong,
        "calls": [
            {"time": moment_of(call.time_ns), "account": call.account, "request": call.request}
            for call in entries.calls(record.tag, request)
            if call.altered
        ],
    }

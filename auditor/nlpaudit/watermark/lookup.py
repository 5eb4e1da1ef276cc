"""`audit watermark lookup` says what the watermark did to one query or request.

Marks are read from the ledger. The signature keeps no records, so its effect is worked out again
from the model, if the owner names it.
"""

from dataclasses import replace
from typing import Any, cast

from nlpaudit.call import Call
from nlpaudit.errors import InputError
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Label, Query
from nlpaudit.watermark.databases import open_ledger
from nlpaudit.watermark.files import read_policy
from nlpaudit.watermark.marker import LiveWatermark
from nlpaudit.watermark.result import Lookup
from nlpaudit.watermark.status import iso_time
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.ledger import Entries

Scores = dict[str, float]

_UNRECORDED = "The signature keeps no record of the answers that it has moved."
_LABELS_CHANGED = (
    "The signature has changed some labels: of nonsense from accounts under alert, or in release "
    "0.1. It keeps no record of which."
)


def lookup(
    workspace: Workspace,
    query: Query | None,
    request: str | None,
    account: str | None = None,
    model: ModelSettings | None = None,
    progress: Progress | None = None,
) -> Lookup:
    """Find the marks of a query or a request. With the `model`, also work out its scores."""
    if (query is None) == (request is None):
        raise InputError("Give either a query's text or --request ID.")
    with open_ledger(workspace) as ledger, ledger.reading() as entries:
        records = _records(entries, query, request)
        # Controls are left out, since a customer's question is only about altered answers.
        marks = [record for record in records if record.marked]
        matches = [_match(entries, mark, request, account) for mark in marks]
        totals = entries.totals()
    matches = [match for match in matches if match["calls"]]
    report = Lookup(altered=bool(matches), matches=matches)
    policy = read_policy(workspace)
    notices = Notices(progress)
    is_signing = policy.strength and policy.mode == "on" and account not in policy.rules.exempt
    if not (is_signing or totals["signed"]):
        return report

    true_scores = None
    signed_scores = None
    if query is not None and model is not None:
        true_scores, signed_scores = _true_and_signed(workspace, model, query, notices)
    if not is_signing:
        notices.caution(f"{_UNRECORDED} It does not sign this answer now, but may have earlier.")
    elif query is None or model is None:
        notices.caution(f"{_UNRECORDED} To work the scores out, give the text and --model.")
    elif true_scores is None:
        notices.caution(f"{_UNRECORDED} Only a classifier's scores can be worked out here.")
    elif len(policy.rates) > 1:
        notices.notice("These scores are for today's key. An earlier one moved them another way.")
    if totals["signature_changed"]:
        notices.caution(_LABELS_CHANGED)

    served_scores = signed_scores if is_signing else true_scores
    # Scores that are equal today may have been moved in the past, so this is never False.
    altered = None
    if matches or true_scores != served_scores:
        altered = True
    if matches:
        # The scores that went out with a mark are not stored, and only some accounts got them.
        served_scores = None
    return replace(
        report,
        altered=altered,
        true_scores=true_scores,
        served_scores=served_scores,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _records(entries: Entries, query: Query | None, request: str | None) -> list[Record]:
    """Return the ledger's records of the query, or else those of the request's queries."""
    if query is None:
        tags = dict.fromkeys(call.tag for call in entries.calls(request=request))
        return [record for record in map(entries.record, tags) if record]
    records = entries.records_like(query.texts)
    if not records:
        # A single text never matches a pair, and "not altered" would then mislead.
        if query.pair is None and entries.text_counts() == {2}:
            raise InputError("The ledger's queries have two texts each. Give two texts.")
        if query.pair is not None and entries.text_counts() == {1}:
            raise InputError("The ledger's queries have one text each. Give one text.")
    return records


def _match(
    entries: Entries, record: Record, request: str | None, account: str | None
) -> dict[str, Any]:
    """Describe a mark, with the calls in which this request or account was given it."""
    return {
        "query": list(record.texts),
        "true_answer": record.truth,
        "given_answer": record.wrong,
        "calls": [
            {"time": iso_time(call.time_ns), "account": call.account, "request": call.request}
            for call in entries.calls(record.tag, request)
            if call.altered and account in (None, call.account)
        ],
    }


def _true_and_signed(
    workspace: Workspace, settings: ModelSettings, query: Query, progress: Progress
) -> tuple[Scores | None, Scores | None]:
    """Return a classifier's true and signed scores. For any other model, both are None."""
    from nlpaudit.model.loader import load_model

    model = load_model(settings, None, progress).model
    if not model.task.kind.fixed_classes:
        return None, None
    answer = cast(Label, model([query])[0])
    signer = LiveWatermark.load(workspace, model.fingerprint).signer
    if signer is None:
        return dict(answer.scores), dict(answer.scores)
    if not signer.fits(model, model.fingerprint):
        raise InputError("The signature was made for another model or labels. Give that --model.")
    call = Call([query], token_ids=(), digests=(), answers=[answer], account="", request=None)
    signed = signer.sign(call)[0].answer
    return dict(answer.scores), dict(cast(Label, signed).scores)

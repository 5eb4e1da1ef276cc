"""This module finds the form and the size of request that a suspect's endpoint accepts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nlpaudit.apis.table import batch_guesses, suspect_forms
from nlpaudit.apis.verifying import Suspect, SuspectForm
from nlpaudit.progress import Progress
from nlpaudit.tasks.answer_kind import AnswerKind
from nlpaudit.types import Query
from nlpaudit.watermark.verification.sender import Endpoint, NoReplyError, Sender

_BAD_BODY_STATUSES = (400, 413, 415, 422)
_FIRST_BATCH_SIZE = 16
"""This is half of the largest batch. A reranker's lists of documents still go out whole."""
_TRIAL_BATCH_SIZE = 3
"""A guessed form is tried on the smallest batch that no server can take for a pair of texts."""


class BatchSize:
    """This finds a server's limit: the size doubles after a reply, and halves after a failure."""

    def __init__(self, first: int, most: int) -> None:
        self.current = min(first, most)
        self._most = most
        self._limit = most
        self._largest_answered = 0

    def note_reply(self, size: int) -> None:
        self._largest_answered = max(self._largest_answered, size)
        self.current = min(2 * self.current, self._limit)

    def note_failure(self, size: int) -> None:
        self.current = max(1, size // 2)
        if size == 1:
            # This probe fails even alone, so the size of its batches was not at fault.
            self._limit = self._most
        elif size > self._largest_answered:
            self._limit = max(self.current, self._largest_answered)


class SuspectClient:
    """This asks a suspect in the form that it accepts, and in batches if it can answer them."""

    def __init__(
        self, endpoint: Endpoint, kind: AnswerKind[Any], first_query: Query, progress: Progress
    ) -> None:
        self.sender = Sender(endpoint, progress)
        self._was_answered = False
        self._choose_forms(Suspect(endpoint.url, kind, endpoint.model), first_query)

    def _choose_forms(self, suspect: Suspect, first_query: Query) -> None:
        """Start afresh with the forms that suit what is known of the suspect."""
        self._suspect = suspect
        self._usual_form = suspect_forms(self._suspect, first_query)[0]
        description = self.sender.description(self._usual_form)
        self._suspect = replace(self._suspect, description=description)
        self._size = BatchSize(_FIRST_BATCH_SIZE, self._usual_form.batch_size)
        self._pair_form: SuspectForm | None = None
        """This form worked for a pair, and is kept, as another might be read as two texts."""
        self._batch_form: SuspectForm | None = None
        """This form was guessed for batches, and has passed its trial."""
        self._untried_batch_forms = batch_guesses(self._suspect, first_query)
        self._trial_replies: list[tuple[Query, Any]] = []
        """These queries were answered one by one. A guessed form must answer them alike."""

    @property
    def batch_size(self) -> int:
        """The next request may hold this many queries."""
        return self._size.current

    def batch_group(self, query: Query) -> str:
        """Return what all the queries of one request must have in common."""
        return self._usual_form.batch_group(query)

    def ask(self, queries: Sequence[Query]) -> list[Any]:
        """Return the reply to each query of a batch. A batch that fails makes the next smaller."""
        try:
            parts = self._ask_whole_batch(queries)
        except NoReplyError as error:
            # Some servers fail on a body that they do not know, where they should refuse it.
            is_refused = error.status in (*_BAD_BODY_STATUSES, 500) and len(queries) == 1
            if is_refused and self._usual_form.shares_address and not self._was_answered:
                with suppress(NoReplyError):
                    return self._ask_in_another_api(queries)
            self._size.note_failure(len(queries))
            raise
        self._was_answered = True
        self._size.note_reply(len(queries))
        if self._untried_batch_forms and self._is_usable(parts[0]):
            self._trial_replies.append((queries[0], parts[0]))
            if len(self._trial_replies) == _TRIAL_BATCH_SIZE:
                self._try_batch_forms()
        return parts

    def _ask_in_another_api(self, queries: Sequence[Query]) -> list[Any]:
        """Rule the usual form out, unless the others fail too and so the probe may be at fault."""
        suspect = self._suspect
        ruled_out = (*suspect.ruled_out, type(self._usual_form))
        self._choose_forms(replace(suspect, ruled_out=ruled_out), queries[0])
        try:
            return self.ask(queries)
        except NoReplyError:
            self._choose_forms(suspect, queries[0])
            raise

    def _ask_whole_batch(self, queries: Sequence[Query]) -> list[Any]:
        if self._batch_form and len(queries) > 1:
            parts = self._ask_in(self._batch_form, queries)
        else:
            parts = self._ask_in_any_form(queries)
        # Some servers cut a batch short without a word.
        if None in parts:
            raise NoReplyError("a reply without an answer for each probe", 200)
        return parts

    def _ask_in(self, form: SuspectForm, queries: Sequence[Query]) -> list[Any]:
        return form.split(self.sender.send(form, queries), len(queries))

    def _try_batch_forms(self) -> None:
        """Adopt the first guess under which a batch gets the answers that its queries got alone.

        A server may accept a list and then join it into one text, or give only each best label.
        """
        queries = [query for query, _ in self._trial_replies]
        expected = [_outline(reply) for _, reply in self._trial_replies]
        forms = self._untried_batch_forms
        self._untried_batch_forms = []
        for form in forms:
            try:
                parts = self._ask_in(form, queries)
            except NoReplyError:
                continue
            if [_outline(part) for part in parts] == expected:
                self._batch_form = form
                self._size = BatchSize(_TRIAL_BATCH_SIZE + 1, form.batch_size)
                return

    def _ask_in_any_form(self, queries: Sequence[Query]) -> list[Any]:
        """Try each form that suits the suspect's address, until one is taken."""
        first = queries[0]
        is_pair = first.pair is not None
        if is_pair and self._pair_form:
            forms = [self._pair_form]
        else:
            forms = suspect_forms(self._suspect, first)
        refusals = []
        for form in forms:
            is_fallback = form is not forms[0]
            try:
                if is_pair and is_fallback:
                    self._check_pair_is_read_as_one(form, first)
                parts = self._ask_in(form, queries)
            except NoReplyError as error:
                if error.status not in _BAD_BODY_STATUSES:
                    raise
                refusals.append(error)
                continue
            if is_fallback and not self._is_usable(parts[0]):
                continue
            if is_pair:
                self._pair_form = form
            return parts
        problems = dict.fromkeys(str(refusal) for refusal in refusals)
        raise NoReplyError("; ".join(problems), refusals[0].status)

    def _check_pair_is_read_as_one(self, form: SuspectForm, query: Query) -> None:
        """Send one text twice. A server that reads them as two texts gives two equal answers."""
        reply = self.sender.send(form, [Query(query.text, query.text)])
        while isinstance(reply, list) and len(reply) == 1:
            reply = reply[0]
        if isinstance(reply, list) and len(reply) == 2 and _name_same_labels(*reply):
            raise NoReplyError("it reads a pair as two single texts", _BAD_BODY_STATUSES[0])

    def _is_usable(self, reply: Any) -> bool:
        try:
            self._suspect.kind.parse_reply(reply)
        except (KeyError, ValueError, OverflowError, RecursionError):
            return False
        return True


def _outline(reply: Any) -> str:
    """Write a reply's labels and shape. Its numbers and their order may vary from call to call."""
    while isinstance(reply, list) and len(reply) == 1:
        reply = reply[0]
    if isinstance(reply, list):
        return f"[{','.join(sorted(map(_outline, reply)))}]"
    if isinstance(reply, Mapping):
        fields = [f"{key}:{_outline(value)}" for key, value in reply.items()]
        return f"({','.join(sorted(fields))})"
    if isinstance(reply, int | float):
        return "number"
    return repr(reply)


def _name_same_labels(first_part: Any, second_part: Any) -> bool:
    """Say whether two parts of a reply name the same labels, which one answer never does."""

    def labels(part: Any) -> Any:
        if isinstance(part, list):
            return [labels(item) for item in part]
        if isinstance(part, Mapping):
            return part.get("label", list(part))
        return part

    # Two bare numbers may be the two scores of one answer.
    if isinstance(first_part, int | float):
        return False
    return bool(labels(first_part) == labels(second_part))

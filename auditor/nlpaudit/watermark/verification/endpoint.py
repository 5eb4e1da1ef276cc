"""This module sends the probes' text, and nothing else, to a suspect's endpoint.

`apis/` says how a request is written. This file decides what to ask next, and when to give up.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from nlpaudit.errors import AuditError
from nlpaudit.progress import Advance, Progress
from nlpaudit.types import Query
from nlpaudit.watermark.verification.case import Case
from nlpaudit.watermark.verification.sender import Endpoint, NoReplyError, is_temporary
from nlpaudit.watermark.verification.stopping import EarlyStopping
from nlpaudit.watermark.verification.suspect_client import SuspectClient
from nlpaudit.watermark.verification.suspects import SuspectReplies

# These trade the number of probes that get a reply against pestering someone else's server.
FAILURES_IN_A_ROW = 5
"""A round ends once this many probes in a row have failed, each in a request of its own."""
ROUNDS = 3
"""The probes that have no reply yet are gone through this many times."""
_SECONDS_BETWEEN_ROUNDS = 5.0


def ask_endpoint(
    endpoint: Endpoint, case: Case, progress: Progress, stopping: EarlyStopping | None = None
) -> SuspectReplies:
    """Ask a suspect every probe, or those that `stopping` wants, and return its replies."""
    suspect = {"name": endpoint.name, "fingerprint": None}
    probes = case.probes
    if not probes:
        return SuspectReplies(suspect, {})
    client = SuspectClient(endpoint, case.kind, next(iter(probes.values())), progress)
    with progress.stage("Asking the suspect", len(probes)) as advance:
        interview = _Interview(endpoint.name, client, probes, advance)
        stages = stopping.stages(interview.replies) if stopping else [list(probes)]
        for probe_ids in stages:
            if not interview.ask(probe_ids):
                interview.caution_about_failures(progress, gave_up=True)
                break
        else:
            interview.caution_about_failures(progress, gave_up=False)
    return SuspectReplies(suspect, interview.replies)


class _Interview:
    """This gathers a suspect's replies, and asks again for those that a passing fault held up."""

    def __init__(
        self, name: str, client: SuspectClient, probes: Mapping[str, Query], advance: Advance
    ) -> None:
        self._name = name
        self._client = client
        self._probes = probes
        self._advance = advance
        self.replies: dict[str, Any] = {}
        self._errors: dict[str, NoReplyError] = {}
        """This has the error of each probe that has failed alone, and has no reply yet."""
        self._last_error: NoReplyError | None = None

    def ask(self, probe_ids: Sequence[str]) -> bool:
        """Ask these probes in several rounds, and say whether every one of them was sent."""
        unsent = list(probe_ids)
        due = unsent
        for round_number in range(ROUNDS):
            if not due:
                break
            if round_number > 0:
                self._client.sender.pause(_SECONDS_BETWEEN_ROUNDS)
            self._ask_round(due)
            if not self.replies:
                raise AuditError(
                    f"{self._name} failed {len(self._errors)} probes in a row "
                    f"({self._last_error}). Check the address and its format."
                )
            unanswered = [probe_id for probe_id in probe_ids if probe_id not in self.replies]
            unsent = [probe_id for probe_id in unanswered if probe_id not in self._errors]
            failed = [probe_id for probe_id in unanswered if probe_id in self._errors]
            # Those not yet sent come first, so that a few bad probes cannot hold them up.
            due = unsent + [probe_id for probe_id in failed if is_temporary(self._errors[probe_id])]
        return not unsent

    def caution_about_failures(self, progress: Progress, gave_up: bool) -> None:
        if not self._errors:
            return
        caution = f"{self._name} failed {len(self._errors):,} probe(s) ({self._last_error})"
        if gave_up:
            unsent_count = len(self._probes) - len(self.replies) - len(self._errors)
            caution += f", so {unsent_count:,} more were not sent"
        progress.caution(f"{caution}.")

    def _ask_round(self, probe_ids: Sequence[str]) -> None:
        """Go through the probes once. Those of a failed batch go out again in smaller ones."""
        due = self._in_groups(probe_ids)
        failures = 0
        while due and failures < FAILURES_IN_A_ROW:
            batch = self._take_batch(due)
            first_tries = sum(1 for probe_id in batch if probe_id not in self._errors)
            try:
                parts = self._client.ask([self._probes[probe_id] for probe_id in batch])
            except NoReplyError as error:
                if len(batch) > 1:
                    due.extendleft(reversed(batch))
                    continue
                self._errors[batch[0]] = error
                self._last_error = error
                failures += 1
            else:
                for probe_id, part in zip(batch, parts, strict=True):
                    self.replies[probe_id] = part
                    self._errors.pop(probe_id, None)
                failures = 0
            self._advance(first_tries)

    def _group(self, probe_id: str) -> str:
        return self._client.batch_group(self._probes[probe_id])

    def _in_groups(self, probe_ids: Sequence[str]) -> deque[str]:
        """Bring together the probes that may share a request, and otherwise keep their order."""
        groups: dict[str, list[str]] = {}
        for probe_id in probe_ids:
            groups.setdefault(self._group(probe_id), []).append(probe_id)
        return deque(chain.from_iterable(groups.values()))

    def _take_batch(self, due: deque[str]) -> list[str]:
        batch = [due.popleft()]
        group = self._group(batch[0])
        while due and len(batch) < self._client.batch_size and self._group(due[0]) == group:
            batch.append(due.popleft())
        return batch

"""Holes in a ledger's history, as a restore, a rollback or a failover leaves them.

The test needs each record to be its query's first draw. Once records are lost, a query whose kind
is known can be recorded again, under another account. So a key with a hole draws no more, and
none of its records from after the start of the hole is tested.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nlpaudit_watermark.ledger import BACKUP, DOUBT, HOLE, Entries
from nlpaudit_watermark.records import Record


@dataclass(frozen=True)
class HighWater:
    """What a ledger has been seen to hold, and so must hold for good. It is kept outside it."""

    draws: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """By key id, the tag and the time of its newest record."""
    shares: int = 0


def stopped_keys(entries: Entries) -> dict[str, int]:
    """The keys with a hole, each with the time of the last record that can be tested."""
    starts: dict[tuple[str, int], int] = {}
    for key_id, start, end in entries.notes(HOLE):
        starts[key_id, end] = max(start, starts.get((key_id, end), 0))
    stopped: dict[str, int] = {}
    for (key_id, _), start in starts.items():
        stopped[key_id] = min(start, stopped.get(key_id, start))
    return stopped


def split_at_holes(entries: Entries, outlines: bool = False) -> tuple[list[Record], list[Record]]:
    """The records that may be tested, oldest first, and the others."""
    stopped = stopped_keys(entries)
    sound: list[Record] = []
    later: list[Record] = []
    for record in entries.outlines() if outlines else entries.records():
        (later if record.time_ns > stopped.get(record.key_id, 2**63) else sound).append(record)
    return sound, later


@dataclass(frozen=True)
class History:
    """A ledger's content, against marks that were read before it."""

    entries: Entries
    marks: Sequence[HighWater]
    all_writers: bool
    """Whether the marks are those of every writer, as they are for a file."""

    def has_new_loss(self) -> bool:
        return bool(self._lost() or self.entries.notes(BACKUP) or self._lost_shares(self.entries))

    def has_hole(self, key_id: str) -> bool:
        """On record or not."""
        new = [*self._lost(), *self.entries.notes(BACKUP)]
        return key_id in stopped_keys(self.entries) or any(key_id == own for own, _ in new)

    def record_losses(self) -> bool:
        """Says whether there were any. An empty ledger may just be a new start, under a new key."""
        if not self.has_new_loss():
            return False
        # A backup that is in use as a ledger was put in the place of one.
        for key_id, end in [*self._lost(), *self.entries.notes(BACKUP)]:
            self._note_hole(key_id, end)
        self.entries.drop_notes(BACKUP)
        if not self._vouch_for(self.entries):
            self._doubt_senders()
        self.entries.raise_shares(max((mark.shares for mark in self.marks), default=0))
        return self.entries.latest() is not None

    def extends(self, backup: Entries) -> bool:
        latest = backup.latest()
        return latest is not None and self._holds(*latest[1:])

    def stop(self, key_ids: Sequence[str], at_ns: int | None = None) -> None:
        for key_id in key_ids:
            self._note_hole(key_id, self.entries.now() if at_ns is None else at_ns)

    def declare_rollback(self, key_ids: Sequence[str], at_ns: int | None) -> None:
        """The owner's word. Marks that have not shown it were rolled back with the ledger."""
        noticed = key_ids[-1] in stopped_keys(self.entries)
        if at_ns is not None or not noticed:
            self.stop(key_ids, at_ns)
        if not noticed:
            self._doubt_senders()

    def declare_restore(self, key_ids: Sequence[str], backup: Entries) -> None:
        """After a merge of the backup into a ledger that had lost some of it."""
        carried = {(key_id, end) for key_id, _, end in backup.notes(HOLE)}
        noticed = {(key_id, end) for key_id, _, end in self.entries.notes(HOLE)} - carried
        # The backup is whole up to its last record, so no hole starts before that.
        for key_id, end in noticed:
            self.entries.note(HOLE, key_id, backup.last_time(end), end)
        if not any(key_id in key_ids for key_id, _ in noticed):
            self.stop(key_ids, backup.last_time(backup.now()))
        if not self._vouch_for(backup):
            self._doubt_senders()

    def raised(self) -> HighWater:
        """The mark to keep once this transaction is durable. Losses must be on record by now."""
        entries = self.entries
        draws = [(key_id, *draw) for mark in self.marks for key_id, draw in mark.draws.items()]
        draws += filter(None, [entries.latest()])
        # A forgotten record that was dated in the future must not outrank those that follow it.
        now = entries.now()
        draws.sort(key=lambda draw: (draw[2] <= now, draw[2]))
        if not (shares := entries.shares()):
            # From 1, so that a copy from before anything counted them is known as one.
            entries.raise_shares(shares := 1)
        return HighWater({key_id: (tag, time_ns) for key_id, tag, time_ns in draws}, shares)

    def _holds(self, tag: str, time_ns: int) -> bool:
        """A merge can only make a record earlier. A later one is a second draw."""
        held = self.entries.time_of(tag)
        return self.entries.is_closed(tag) if held is None else held <= time_ns

    def _lost(self) -> list[tuple[str, int]]:
        """The key and the time of each draw that is missing, and not in a known hole."""
        draws = {draw for mark in self.marks for draw in mark.draws.items()}
        lost = {(key_id, draw[1]) for key_id, draw in draws if not self._holds(*draw)}
        known = self.entries.notes(HOLE) if lost else []
        return sorted(lost - {(key_id, end) for key_id, _, end in known})

    def _lost_shares(self, kept: Entries) -> bool:
        return kept.shares() < max((mark.shares for mark in self.marks), default=0)

    def _vouch_for(self, kept: Entries) -> bool:
        """Whether the marks show that no record has lost a second sender."""
        watched = any(mark.draws for mark in self.marks)
        return self.all_writers and watched and not self._lost_shares(kept)

    def _note_hole(self, key_id: str, end_ns: int) -> None:
        """It starts at the last record left. A replica's later ones may repeat lost queries too."""
        self.entries.note(HOLE, key_id, self.entries.last_time(end_ns), end_ns)

    def _doubt_senders(self) -> None:
        """If a thief's repeats of an honest account's queries were lost, it would be named."""
        if self.entries.share_all():
            self.entries.note(DOUBT, self.entries.now())

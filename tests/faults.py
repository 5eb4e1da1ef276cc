"""Two replicas and one PostgreSQL database under random faults, with what must stay true."""

import os
import random
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psycopg
from starlette.datastructures import Headers

import nlpaudit
import simulation as sim
from nlpaudit import AuditError, Guard, Progress
from nlpaudit.apis.refusals import Refusal
from nlpaudit.detector.restrictions import Restriction, restrict
from nlpaudit.serve.access import Access, add_key, hashed, revoke_keys
from nlpaudit.serve.allowances import Allowance
from nlpaudit.serve.preflight import check_present
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.sharing import Sharing
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import backup, manage, restoring
from nlpaudit.watermark.files import file_keys, read_policy

FAULTS = ("kill", "rollback", "outage", "cut file", "missing file")
FILES = ("api-keys.json", "restrictions.json", "watermark.json", "watermark.key", "shared.json")
_MOST_KEYS = 8
_VERIFY_EVERY = 20


class Killed(BaseException):
    """Stands for the end of the process. Nothing in the product catches it."""


class Deployment:
    """Each step makes one change on one replica, with one fault, and then checks both.

    The two rest between steps, so only one place is ever damaged at a time.
    """

    def __init__(self, folder, url, seed):
        self._url, self._rng = url, random.Random(seed)
        self.faults, self.failures = Counter(), []
        self._revoked, self._blocked, self._live = [], set(), []
        self._key_ids, self._is_off = set(), False
        self._roots = [Path(folder, name) for name in ("one", "two")]
        first = Workspace(self._roots[0], url)
        with mock.patch.dict(os.environ, AUDIT_LEDGER=url):
            sim.start(first.root, rate=0.2)
            self._copy = sim.as_function(sim.copy_of(sim.serve(range(500), folder=first.root)))
        self._live.append(add_key(first, "first", "customer", Allowance()))
        self._secret = file_keys(first)[0].secret.hex()
        shutil.copytree(*self._roots)
        self._backup = Path(folder, "backup.sqlite")
        backup.backup(first, self._backup)
        self._snapshots = [self._snapshot()]

    def run(self, steps):
        with mock.patch.dict(os.environ, AUDIT_WATERMARK_KEY=self._secret):
            for step in range(steps):
                fault, root = self._rng.choice(FAULTS), self._rng.choice(self._roots)
                self.faults[fault] += 1
                self._step(fault, Workspace(root, self._url))
                self._check(step, fault)
                if self._rng.random() < 0.1:
                    self._snapshots.append(self._snapshot())

    def _step(self, fault, space):
        if fault == "outage":
            # Each replica makes a change of its own while neither reaches the database.
            with mock.patch.object(Sharing, "sync", side_effect=AuditError("away")):
                for root in self._roots:
                    self._change(Workspace(root, self._url), may_switch=root == space.root)
            return
        if fault == "kill":
            with suppress(Killed), self._killed_at(self._rng.randrange(4)):
                self._change(space)
            return
        self._change(space)
        if fault == "rollback":
            self._put_back(self._rng.choice(self._snapshots))
        elif (path := space.root / self._rng.choice(FILES)).exists():
            content = path.read_bytes().rstrip()
            path.write_bytes(content[: self._rng.randrange(len(content))])
            if fault == "missing file":
                path.unlink()

    def _change(self, space, may_switch=True):
        """Make a change, and note it once the command has said that it is saved."""
        choice, name = self._rng.randrange(5), f"account {self._rng.getrandbits(32)}"
        if choice == 0 and self._live:
            secret = self._live.pop()
            if _is_saved(lambda: revoke_keys(space, hashed(secret)[:12])):
                self._revoked.append(secret)
        elif choice == 1:
            if _is_saved(lambda: restrict(space, {name: Restriction(blocked=True)})):
                self._blocked.add(name)
        elif choice == 2 and len(self._key_ids) < _MOST_KEYS and file_keys(space):
            if _is_saved(lambda: manage.rotate(space)):
                self._key_ids |= read_policy(space).rates.keys()
        elif choice == 3 and may_switch:
            mode, self._is_off = self._rng.choice(["on", "off"]), False
            if _is_saved(lambda: manage.change(space, lambda old: replace(old, mode=mode))):
                self._is_off = mode == "off"
        else:
            with suppress(AuditError):
                self._live.append(add_key(space, name, "customer", Allowance()))

    def _check(self, step, fault):
        spaces = [Workspace(root, self._url) for root in self._roots]
        for space in (*spaces, *spaces):
            try:
                space.share()
            except AuditError:
                # The error names a damaged file, and the owner does what it advises.
                restoring.restore(space, self._backup, None, Progress())
        for space in spaces:
            problems = list(self._problems(space, step % _VERIFY_EVERY == 0))
            self.failures += [(step, fault, space.root.name, problem) for problem in problems]

    def _problems(self, space, verifies):
        check_present(space, ServeSettings())
        with Guard(space) as guard:
            access = Access(guard.state, ServeSettings(), loopback=True)
            for secret in (*self._revoked, "no key"):
                with suppress(Refusal):
                    access.admit(Headers({"authorization": f"Bearer {secret}"}))
                    yield "a revoked key works"
            if not all(guard.restriction(name).blocked for name in self._blocked):
                yield "a block is lost"
            if self._is_off and guard.defences["watermark"] != "off":
                yield "the kill switch is undone"
        if self._key_ids - read_policy(space).rates.keys():
            yield "a watermark key is lost"
        if verifies:
            settings = nlpaudit.VerifySettings(ledger=self._url)
            if nlpaudit.verify(self._copy, settings, workspace=space.root).verdict != "found":
                yield "the copy is no longer found"
            innocent = sim.as_function(sim.answer)
            if nlpaudit.verify(innocent, settings, workspace=space.root).verdict == "found":
                yield "an innocent model is accused"

    @contextmanager
    def _killed_at(self, writes):
        left, rename = [writes], os.replace

        def dying(*paths):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            rename(*paths)

        with mock.patch("os.replace", dying):
            yield

    def _snapshot(self):
        with psycopg.connect(self._url) as connection:
            return connection.execute("SELECT * FROM nlpaudit.settings").fetchall()

    def _put_back(self, rows):
        with psycopg.connect(self._url) as connection:
            connection.execute("DELETE FROM nlpaudit.settings")
            insert = "INSERT INTO nlpaudit.settings VALUES (%s, %s, %s)"
            connection.cursor().executemany(insert, rows)


def _is_saved(change):
    try:
        change()
    except AuditError as error:
        return "The change is saved" in str(error)
    return True

"""Ways to spare a test the work that it asserts nothing about."""

import sqlite3
from contextlib import suppress

from nlpaudit.protection import run as protect_run
from nlpaudit.protection.thefts import thieves_to_play


class UnsyncedConnection(sqlite3.Connection):
    """This connection never waits for the disk, which only a power cut could reveal."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        # On a damaged file, the first statement of the code under test must be the one to fail.
        with suppress(sqlite3.DatabaseError):
            self.execute("PRAGMA synchronous=OFF")

    def execute(self, statement, *parameters):
        if statement == "PRAGMA synchronous=FULL":
            statement = "PRAGMA synchronous=OFF"
        return super().execute(statement, *parameters)


def play_one_thief(patch):
    """Let `protect` play only its first thief, for as long as the monkeypatch lasts."""
    patch.setattr(protect_run, "thieves_to_play", lambda *given: thieves_to_play(*given)[:1])

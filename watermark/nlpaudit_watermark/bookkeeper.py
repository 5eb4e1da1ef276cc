"""The old home of `nlpaudit.guarding.ledger_writer`, until its last importer has moved."""

from importlib import import_module
from typing import Any, TypeAlias

Bookkeeper: TypeAlias = Any
globals()["Bookkeeper"] = import_module("nlpaudit.guarding.ledger_writer").LedgerWriter

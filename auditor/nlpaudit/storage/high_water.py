"""Where a ledger's high-water mark is kept: in memory, in the workspace, and outside both."""

import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.storage.files import cache_folder, digest, overwrite_json, read_versioned
from nlpaudit_watermark.history import HighWater

SCHEMA_VERSION = 1
HIGH_WATER = "high-water.json"
STATE_VARIABLE = "AUDIT_STATE"


class HighWaterStore:
    """Any copy is enough to show a loss, so one that cannot be read or written is passed over.

    The files are written in place and never synced. They can only lag behind the ledger.
    """

    def __init__(self, workspace: Path | None) -> None:
        self._workspace, self._own = workspace, HighWater()

    def read(self) -> list[HighWater]:
        marks = [self._own]
        for path in self._paths:
            with suppress(InputError, LookupError, TypeError, ValueError, AttributeError):
                saved = read_versioned(path, "a high-water mark", SCHEMA_VERSION)
                draws = {key: (str(tag), int(ns)) for key, (tag, ns) in saved["draws"].items()}
                marks.append(HighWater(draws, int(saved["shares"])))
        return marks

    def write(self, mark: HighWater) -> None:
        self._own = mark
        content = json.dumps({"schema_version": SCHEMA_VERSION, **vars(mark)}).encode()
        for path in self._paths:
            with suppress(OSError):
                overwrite_json(path, content)

    @cached_property
    def _paths(self) -> list[Path]:
        """The second outlives a restore of the whole workspace."""
        if self._workspace is None:
            return []
        paths = [self._workspace / HIGH_WATER]
        with suppress(OSError):
            folder = Path(os.environ.get(STATE_VARIABLE) or cache_folder("high-water"))
            folder.mkdir(parents=True, exist_ok=True)
            paths.append(folder / f"{digest(str(self._workspace.resolve()))[:32]}.json")
        return paths

"""The old home of `nlpaudit.storage.database.base`, until its last importer has moved."""

from collections.abc import Callable
from typing import Any

Execute = Callable[..., Any]

"""Where a model's once-only preparation runs: here, or in a child that takes torch with it."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from nlpaudit.errors import AuditError

Preparer = Callable[..., Any]
"""Takes the name of a function of `preparation`, and its arguments."""


def here(name: str, *arguments: object) -> Any:
    return getattr(import_module("nlpaudit.model.preparation"), name)(*arguments)


def in_child(name: str, *arguments: object) -> Any:
    """Not `multiprocessing`, which would run the caller's main script again."""
    with tempfile.TemporaryDirectory() as scratch:
        letter = Path(scratch, "call")
        letter.write_bytes(pickle.dumps((name, *arguments)))
        # -P keeps the current folder, which may be a model's, off the import path.
        command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(letter)]
        noise = None if os.environ.get("AUDIT_DEBUG") else subprocess.DEVNULL
        if code := subprocess.run(command, stdout=subprocess.DEVNULL, stderr=noise).returncode:
            raise AuditError(
                f"Exporting the model failed (status {code}). If memory ran out, run "
                "`audit export` on a larger machine. Set AUDIT_DEBUG=1 for the traceback."
            )
        result = pickle.loads(letter.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _answer(letter: Path) -> None:
    try:
        result = here(*pickle.loads(letter.read_bytes()))
    except (AuditError, OSError) as error:
        result = error
    letter.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))

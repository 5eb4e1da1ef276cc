"""This module runs a model that the owner has wrapped in a Python function."""

import contextlib
import importlib.util
import re
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.data.table import Table
from nlpaudit.errors import InputError, first_line
from nlpaudit.model.load.source import refuse_url
from nlpaudit.model.run.runner import IDENTITY_DIGITS, Model, Output
from nlpaudit.progress import Advance, Progress, ignore
from nlpaudit.settings import ModelSettings, PredictFunction
from nlpaudit.storage.files import digest, file_digest
from nlpaudit.tasks.choice import TASK_TYPES, choose_task, type_for_columns
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.types import Query

_FUNCTION_NAME = re.compile(r"(.+\.py):(\w+)")
_BATCH_SIZE = 32
"""The function gets this many queries at a time. More could run it out of memory."""
_CONTRACT = (
    "It gets a list of texts, or of (text, second text) tuples, and must return one reply for "
    "each: a dict of every label's score, or for questions the answer's text."
)


def is_function(settings: ModelSettings) -> bool:
    """Say whether the model is a callable or FILE.py:FUNCTION. A URL is refused."""
    refuse_url(settings.name)
    return callable(settings.source) or _FUNCTION_NAME.fullmatch(settings.name) is not None


class FunctionModel(Model):
    """This model answers by calling the owner's function, whose first replies show its head."""

    runtime = "a Python function"

    def __init__(self, settings: ModelSettings, table: Table | None, progress: Progress) -> None:
        self._name = settings.name
        if callable(settings.source):
            self._function = settings.source
            origin = self._name
        else:
            self._function, origin = _import_function(settings.name)

        if settings.task:
            task_type = TASK_TYPES[settings.task]
        else:
            task_type = type_for_columns(table) or Sentence
        replies = self._ask(task_type.samples)
        try:
            head = task_type.head_type.from_replies(replies, self._function, self._name)
        except ValueError as error:
            raise self._unusable(first_line(error)) from error
        self.task = choose_task(head, settings, table, progress)
        # The file's text does not cover weights that it loads, so its answers count too.
        answers = [self.task.describe(answer) for answer in self(self.task.samples)]
        self.fingerprint = digest([origin, answers, repr(replies)])
        if callable(settings.source):
            # Nothing shows whether a live object has changed, so its answers are never reused.
            self.refine_fingerprint(uuid.uuid4().hex)

    def refine_fingerprint(self, evidence: object) -> None:
        """Make cached answers depend on `evidence` too, while results still name one model."""
        refined = digest([self.fingerprint, evidence])
        self.fingerprint = self.fingerprint[:IDENTITY_DIGITS] + refined[IDENTITY_DIGITS:]

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        outputs = []
        for start in range(0, len(queries), _BATCH_SIZE):
            batch = queries[start : start + _BATCH_SIZE]
            try:
                for query, reply in zip(batch, self._ask(batch), strict=True):
                    outputs.append(Output(self.task.parse_reply(query, reply)))
            except ValueError as error:
                raise self._unusable(first_line(error)) from error
            advance(len(batch))
        return outputs

    def _ask(self, queries: Sequence[Query]) -> list[Any]:
        """Call the function, and return one raw reply for each query."""
        inputs = [_function_input(query) for query in queries]
        try:
            # What the function prints must not get into the results on standard output.
            with contextlib.redirect_stdout(sys.stderr):
                result = self._function(inputs)
                is_single_reply = isinstance(result, Mapping | str)
                replies = [result] if is_single_reply else list(result)
        except (Exception, SystemExit) as error:
            problem = f"it raised {type(error).__name__}: {first_line(error)}"
            raise self._unusable(problem) from error
        if len(replies) != len(queries):
            raise self._unusable(f"it gave {len(replies)} replies to {len(queries)} queries")
        return replies

    def _unusable(self, problem: str) -> InputError:
        return InputError(f"{self._name} cannot serve as the model: {problem}. {_CONTRACT}")


def _function_input(query: Query) -> str | tuple[str, ...]:
    if query.pair is None:
        return query.text
    return query.texts


def _import_function(name: str) -> tuple[PredictFunction, str]:
    """Import FILE.py:FUNCTION, and return the function with a digest of its file and name."""
    file, _, function_name = name.rpartition(":")
    path = Path(file).expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"_audited_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no file {file}. Check the path.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    # The file may import others that are in its folder.
    sys.path.append(str(path.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Importing {file} raised {type(error).__name__}: {first_line(error)}. "
            "It must import without an error, and without exiting."
        ) from error
    function = getattr(module, function_name, None)
    if not callable(function):
        raise InputError(
            f"{file} has no function {function_name}. Give the model as FILE.py:FUNCTION."
        )
    return function, digest([file_digest(path), function_name])

"""A model behind the owner's own Python function."""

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
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Advance, Progress, ignore
from nlpaudit.settings import ModelSettings, PredictFunction
from nlpaudit.storage.files import digest, file_digest
from nlpaudit.tasks.choice import TASK_TYPES, choose_task, type_for_columns
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.types import Query

_FUNCTION_NAME = re.compile(r"(.+\.py):(\w+)")
_BATCH = 32
_CONTRACT = (
    "It gets a list of texts, or of (text, second text) tuples, and must return one reply for "
    "each: a dict of every label's score, or for questions the answer's text."
)


def is_function(settings: ModelSettings) -> bool:
    refuse_url(settings.name)
    return callable(settings.source) or _FUNCTION_NAME.fullmatch(settings.name) is not None


class FunctionModel(Model):
    runtime = "a Python function"

    def __init__(self, settings: ModelSettings, table: Table | None, progress: Progress) -> None:
        self._name = settings.name
        if callable(settings.source):
            # Nothing shows whether a live object has changed, so its answers are never reused.
            self._function, origin = settings.source, uuid.uuid4().hex
        else:
            self._function, origin = _import(settings.name)
        kind = TASK_TYPES[settings.task] if settings.task else type_for_columns(table) or Sentence
        replies = self._ask(kind.samples)
        try:
            head = kind.head_type.from_replies(replies, self._function, self._name)
        except ValueError as error:
            raise self._misfit(first_line(error)) from error
        self.task = choose_task(head, settings, table, progress)
        # The file's text does not cover weights that it loads, so its answers count too.
        answers = [self.task.describe(answer) for answer in self(self.task.samples)]
        self.fingerprint = digest([origin, answers, repr(replies)])

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        outputs = []
        for start in range(0, len(queries), _BATCH):
            batch = queries[start : start + _BATCH]
            try:
                pairs = zip(batch, self._ask(batch), strict=True)
                outputs += [Output(self.task.parse_reply(query, reply)) for query, reply in pairs]
            except ValueError as error:
                raise self._misfit(first_line(error)) from error
            advance(len(batch))
        return outputs

    def _ask(self, queries: Sequence[Query]) -> list[Any]:
        inputs = [query.text if query.pair is None else query.texts for query in queries]
        try:
            # Standard output is for our documents.
            with contextlib.redirect_stdout(sys.stderr):
                replies = self._function(inputs)
                replies = [replies] if isinstance(replies, Mapping | str) else list(replies)
        except (Exception, SystemExit) as error:
            raise self._misfit(f"it raised {type(error).__name__}: {first_line(error)}") from error
        if len(replies) != len(queries):
            raise self._misfit(f"it gave {len(replies)} replies to {len(queries)} queries")
        return replies

    def _misfit(self, problem: str) -> InputError:
        return InputError(f"{self._name} cannot serve as the model: {problem}. {_CONTRACT}")


def _import(name: str) -> tuple[PredictFunction, str]:
    file, _, attribute = name.rpartition(":")
    path = Path(file).expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"_audited_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no file {file}. Check the path.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Importing {file} raised {type(error).__name__}: {first_line(error)}. "
            "It must import without an error, and without exiting."
        ) from error
    function = getattr(module, attribute, None)
    if not callable(function):
        raise InputError(f"{file} has no function {attribute}. Give the model as FILE.py:FUNCTION.")
    return function, digest([file_digest(path), attribute])

"""The commands, flags, Python names and report fields that a release's docs show must stay."""

import inspect
import typing
from functools import reduce
from pathlib import Path

from pydantic import TypeAdapter

import nlpaudit
from nlpaudit.cli.main import audit as root_command

DOCUMENTED = Path(__file__).parents[1] / "fixtures/documented-0.1.0.txt"


def documented(prefix):
    """Map each subject that starts with `prefix`, less that prefix, to the names listed for it."""
    subjects = {}
    for line in DOCUMENTED.read_text().splitlines():
        if line.startswith(prefix):
            subject, names = line.removeprefix(prefix).split(":")
            subjects[subject] = set(names.split())
    assert subjects
    return subjects


def test_commands_keep_their_flags():
    for words, flags in documented("audit ").items():
        command = root_command
        for word in words.split():
            command = command.commands[word]
        spellings = set()
        for parameter in command.params:
            spellings.update(parameter.opts, parameter.secondary_opts)
        assert flags <= spellings, words


def test_python_names_keep_their_parameters():
    for name, parameters in documented("nlpaudit.").items():
        value = reduce(getattr, name.split("."), nlpaudit)
        if parameters:
            assert parameters <= inspect.signature(value).parameters.keys(), name


def test_reports_keep_their_fields():
    for function, fields in documented("report of ").items():
        report_class = typing.get_type_hints(getattr(nlpaudit, function))["return"]
        schema = TypeAdapter(report_class).json_schema()
        present = set(schema["properties"])
        for nested in schema["$defs"].values():
            present.update(nested.get("properties", ()))
        assert fields <= present, function

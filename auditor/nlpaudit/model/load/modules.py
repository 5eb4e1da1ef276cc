"""This module reads modules.json, in which sentence-transformers lists a model's parts."""

from pathlib import Path

import pydantic

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import read_json

MODULES_FILE = "modules.json"
MOST_MODULES = 16
"""A real model has a handful of modules. This bounds what a hostile folder can make us build."""


class Module(pydantic.BaseModel):
    """This is one entry of modules.json."""

    path: str
    type: str

    @property
    def kind(self) -> str:
        """This is the class's short name, or its whole path if it is from another library."""
        if self.type.startswith("sentence_transformers."):
            return self.type.rpartition(".")[2]
        return self.type


def read_modules(path: Path) -> list[Module]:
    """Return the folder's modules in order. A folder that transformers saved has none."""
    file = path / MODULES_FILE
    if not file.exists():
        return []
    content = read_json(file)
    try:
        modules = pydantic.TypeAdapter(list[Module]).validate_python(content)
    except pydantic.ValidationError as error:
        raise InputError(f"{file} is not a list of modules. Restore it.") from error
    if len(modules) > MOST_MODULES:
        raise InputError(f"{file} lists over {MOST_MODULES} modules. Restore it.")
    return modules

"""This module lets a setting be declared once, as a field of a settings class.

    @dataclass(frozen=True, kw_only=True)
    class DrillSettings(Settings):
        epochs: int = setting("How often a thief trains on each answer.", 3, allowed=Range(1))

The rest is derived from that line. pydantic checks the value, `cli/options.py` makes the flag
`--epochs` and with it the key in audit.toml, and a report prints the flag when the value was not 3.

pydantic is imported only when there is a value to check, so that `audit --help` stays quick.
"""

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, reduce
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

from nlpaudit.errors import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@dataclass(frozen=True)
class Range:
    """A range holds the numbers that a setting accepts. NaN and infinity are never among them."""

    minimum: float
    maximum: float | None = None
    includes_minimum: bool = True
    hint: str = ""
    """This sentence follows the error, to show a good value."""

    def __str__(self) -> str:
        if self.maximum is None:
            if self.includes_minimum:
                return f"of {self.minimum} or more"
            return f"above {self.minimum}"
        if self.includes_minimum:
            return f"from {self.minimum} to {self.maximum}"
        return f"above {self.minimum} and up to {self.maximum}"


@dataclass(frozen=True)
class Pattern:
    """A pattern describes the texts that a setting accepts."""

    regex: str
    meaning: str
    """These words explain the pattern, by completing the sentence "--flag must be ..."."""

    def require_match(self, value: object) -> object:
        if not re.fullmatch(self.regex, str(value)):
            raise ValueError(self.meaning)
        return value


Allowed = tuple[str, ...] | Range | Pattern


def setting(
    help: str,
    default: Any = None,
    *,
    allowed: Allowed | None = None,
    flag: str | None = None,
    metavar: str | None = None,
    commas: bool = True,
    convert: Callable[[Any], Any] | None = None,
    affects_result: bool = True,
    command_line_only: bool = False,
) -> Any:
    """Declare a field of a `Settings` class. The field's annotation gives its type.

    help: Whole sentences for `--help`, which adds the default and the choices.
    allowed: The choices, range or pattern of the value, or of each item of a `Sequence`.
    flag: The flag, if it is not the field's name. A `bool` usually has the pair "--x/--no-x".
    metavar: The value's name in `--help`. For a path it is usually FILE.
    commas: Whether a comma separates the items of a `Sequence` on the command line.
    convert: Makes the value from whatever was given, in place of pydantic's check.
    affects_result: Whether the flag belongs in the command that repeats a result.
    command_line_only: Whether audit.toml may not set it. Give this for a flag that discloses,
        erases or switches off, which a forgotten file must never do.
    """
    declared = {
        "help": help,
        "default": default,
        "allowed": allowed,
        "flag": flag,
        "metavar": metavar,
        "commas": commas,
        "convert": convert,
        "affects_result": affects_result,
        "command_line_only": command_line_only,
    }
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=declared)
    return field(default=default, metadata=declared)


@dataclass(frozen=True)
class Settings:
    """This base class checks and converts each field that `setting` made.

    A rule that joins several fields goes in the subclass's `__post_init__`, after this one's.
    """

    def __post_init__(self) -> None:
        settings_class: type = type(self)
        for name, flag in flags_of(settings_class).items():
            object.__setattr__(self, name, flag.checked(getattr(self, name)))


@cache
def flags_of(settings_class: type) -> Mapping[str, "Flag"]:
    """Give the class's declared settings, by the names of their fields."""
    flags = {}
    for declared in fields(settings_class):
        if declared.metadata:
            flags[declared.name] = Flag(declared.name, declared.type, **declared.metadata)
    return flags


@dataclass(frozen=True)
class Flag:
    """A flag holds a field's name and annotation, and the arguments that `setting` was given."""

    name: str
    annotation: Any
    help: str
    default: Any
    allowed: Allowed | None
    flag: str | None
    metavar: str | None
    commas: bool
    convert: Callable[[Any], Any] | None
    affects_result: bool
    command_line_only: bool

    @property
    def is_list(self) -> bool:
        return get_origin(_without_none(self.annotation)) is Sequence

    @property
    def kind(self) -> Any:
        """This is the type of the value, or of each item of a list."""
        declared = _without_none(self.annotation)
        if self.is_list:
            return get_args(declared)[0]
        return declared

    @property
    def is_path(self) -> bool:
        return os.PathLike[str] in get_args(self.kind)

    @property
    def spellings(self) -> list[str]:
        """This lists the flag, followed by its opposite if it has one."""
        if self.flag:
            return self.flag.split("/")
        dashed = self.name.replace("_", "-")
        if self.kind is bool:
            return [f"--{dashed}", f"--no-{dashed}"]
        return [f"--{dashed}"]

    @property
    def value_name(self) -> str | None:
        """This is what `--help` calls the value. With None, click names it by its type."""
        if self.metavar is None and self.is_path:
            return "FILE"
        return self.metavar

    def checked(self, value: Any) -> Any:
        """Give the value as the field keeps it, or raise an `InputError` that names the flag."""
        # A default needs no check, and so does not load pydantic.
        if type(value) is type(self.default) and value == self.default:
            return value
        if self.convert:
            return self.convert(value)
        if not self.is_list:
            return self._checked_item(value)
        items = [self._checked_item(item) for item in _as_list(value)]
        if self.default and not items:
            raise InputError(f"{self.spellings[0]} is empty. Give it a value, or leave it out.")
        return tuple(dict.fromkeys(items))

    def _checked_item(self, value: Any) -> Any:
        from pydantic import ValidationError

        if self.kind is str and isinstance(value, os.PathLike):
            value = os.fspath(value)
        try:
            return self._validator.validate_python(value)
        except ValidationError:
            raise InputError(self._refusal(value)) from None

    @cached_property
    def _validator(self) -> "TypeAdapter[Any]":
        from pydantic import AfterValidator, ConfigDict, InstanceOf, TypeAdapter

        accepted: Any = self.kind
        if self.kind in (int, float):
            accepted = self._number_type()
        elif self.is_path:
            accepted = InstanceOf[str] | InstanceOf[os.PathLike]  # type: ignore[type-arg]
        elif get_origin(self.kind) is Mapping:
            accepted = dict
        elif isinstance(self.allowed, Pattern):
            accepted = Annotated[accepted, AfterValidator(self.allowed.require_match)]
        elif isinstance(self.allowed, tuple):
            choices: Any = Literal[self.allowed]
            # The choices are matched second, so that the number 1 can stand for the choice "1".
            accepted = Annotated[str, AfterValidator(TypeAdapter(choices).validate_python)]
        return TypeAdapter(accepted, config=ConfigDict(coerce_numbers_to_str=True))

    def _number_type(self) -> Any:
        from pydantic import Field, FiniteFloat

        bounds = Field()
        if isinstance(self.allowed, Range):
            if self.allowed.includes_minimum:
                bounds = Field(ge=self.allowed.minimum, le=self.allowed.maximum)
            else:
                bounds = Field(gt=self.allowed.minimum, le=self.allowed.maximum)
        if self.kind is int:
            return Annotated[int, bounds]
        # A whole number stays an int, since reports and cache keys write 1 and 1.0 differently.
        return Annotated[int | FiniteFloat, bounds]

    def _refusal(self, value: object) -> str:
        """Write the error. It quotes only a wrong choice, as other values may hold a secret."""
        flag = self.spellings[0]
        if isinstance(self.allowed, tuple):
            shown = " ".join(repr(value).split())
            return f"{flag} cannot be {shown}. Choose from: {', '.join(self.allowed)}."
        if isinstance(self.allowed, Pattern):
            return f"{flag} must be {self.allowed.meaning}."
        expected = "a path" if self.is_path else _KIND_NAMES[self.kind]
        if isinstance(self.allowed, Range):
            return f"{flag} must be {expected} {self.allowed}. {self.allowed.hint}".rstrip()
        return f"{flag} must be {expected}."


_KIND_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "text",
    Mapping[str, str]: "a dictionary",
}


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) is not UnionType:
        return annotation
    members = [member for member in get_args(annotation) if member is not NoneType]
    return reduce(operator.or_, members)


def _as_list(value: object) -> list[Any]:
    """Let one value stand for a list of one, and None for an empty list."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return [value]

"""A setting is declared once. Its flag, its key in audit.toml and its check follow from that."""

import dataclasses
import json
import math
import pickle
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlpaudit import (
    CheckSettings,
    DataSettings,
    DetectorSettings,
    DrillSettings,
    InputError,
    ModelSettings,
    ProtectSettings,
    RobustnessSettings,
    ScanSettings,
    VerifySettings,
)
from nlpaudit.cli import options
from nlpaudit.cli.main import audit as root_command
from nlpaudit.flags import Pattern, Range, Settings, flags_of, setting
from nlpaudit.given_rows import GivenRows
from nlpaudit.report.command_line import command_line
from nlpaudit.serve.settings import Limits, ServeSettings

COMMANDS = {
    CheckSettings: "check",
    DataSettings: "scan",
    DetectorSettings: "train-detector",
    DrillSettings: "drill",
    Limits: "serve",
    ModelSettings: "serve",
    ProtectSettings: "protect",
    RobustnessSettings: "robustness",
    ScanSettings: "scan",
    ServeSettings: "serve",
    VerifySettings: "watermark verify",
}
DECLARED = [(owner, flag) for owner in COMMANDS for flag in flags_of(owner).values()]
NUMBERS = [flag for _, flag in DECLARED if flag.kind in (int, float)]
WORDS = st.from_regex(r"[a-z][a-z0-9]{0,8}", fullmatch=True)
MATCHING_TEXTS = ("500", "0.1x", "X-Account", "http://127.0.0.1:8000")
seeded = settings(derandomize=True, deadline=None, max_examples=300)


def command_of(settings_class):
    command = root_command
    for word in COMMANDS[settings_class].split():
        command = command.commands[word]
    return command


def parse(settings_class, words):
    """Give the values that the real command's parser reads for the class's fields."""
    context = command_of(settings_class).make_context(
        COMMANDS[settings_class].split()[-1],
        words,
        parent=click.Context(root_command, None, "audit"),
    )
    return options.take(context.params, settings_class)


def good_items(flag):
    if isinstance(flag.allowed, tuple):
        return st.sampled_from(flag.allowed)
    if isinstance(flag.allowed, Pattern):
        return st.sampled_from([t for t in MATCHING_TEXTS if re.fullmatch(flag.allowed.regex, t)])
    limits = flag.allowed or Range(-1000, 1000)
    if flag.kind is int:
        return st.integers(limits.minimum, limits.maximum)
    if flag.kind is float:
        exclude_min = not limits.includes_minimum
        return st.floats(
            limits.minimum, limits.maximum, exclude_min=exclude_min, allow_infinity=False
        )
    if flag.kind is bool:
        return st.booleans() if len(flag.spellings) == 2 else st.just(True)
    if isinstance(flag.default, dict):
        return st.dictionaries(WORDS, WORDS, min_size=1, max_size=3)
    return WORDS


def good_values(flag):
    if flag.is_list:
        return st.lists(good_items(flag), min_size=1, max_size=3)
    return good_items(flag)


def as_typed(flag, value, with_commas):
    spelling = flag.spellings[0]
    if flag.kind is bool:
        return [spelling if value else flag.spellings[1]]
    if isinstance(value, dict):
        return [spelling, ",".join(f"{key}={item}" for key, item in value.items())]
    items = value if flag.is_list else [value]
    if with_commas and flag.commas:
        return [f"{spelling}={','.join(map(str, items))}"]
    return [f"{spelling}={item}" for item in items]


@pytest.mark.parametrize("settings_class", COMMANDS)
def test_every_field_is_a_flag_whose_default_is_the_fields(settings_class):
    fields = {field.name for field in dataclasses.fields(settings_class)}
    assert fields - flags_of(settings_class).keys() <= {"source", "path", "limits"}
    assert flags_of(settings_class).keys() <= {p.name for p in command_of(settings_class).params}
    for name, value in parse(settings_class, []).items():
        assert value == flags_of(settings_class)[name].default


@pytest.mark.parametrize("settings_class", COMMANDS)
@settings(seeded, max_examples=8)
@given(data=st.data(), with_commas=st.booleans())
def test_flags_give_what_python_gives(settings_class, data, with_commas):
    flags = flags_of(settings_class).values()
    values = {flag.name: data.draw(good_values(flag)) for flag in flags}
    words = [word for flag in flags for word in as_typed(flag, values[flag.name], with_commas)]
    parsed = parse(settings_class, words)
    for flag in flags:
        assert flag.checked(parsed[flag.name]) == flag.checked(values[flag.name]), flag.name


@pytest.mark.parametrize(
    "settings_class", [ScanSettings, DrillSettings, DetectorSettings, RobustnessSettings]
)
@settings(seeded, max_examples=8)
@given(data=st.data())
def test_a_reports_command_gives_back_its_settings(settings_class, data):
    flags = [flag for flag in flags_of(settings_class).values() if flag.affects_result]
    saved = {flag.name: data.draw(st.just(flag.default) | good_values(flag)) for flag in flags}
    command = command_line([], json.loads(json.dumps(saved)), settings_class)
    parsed = parse(settings_class, shlex.split(command)[1:])
    for flag in flags:
        repeated = parsed.get(flag.name, flag.default)
        assert flag.checked(repeated) == flag.checked(saved[flag.name]), flag.name


def test_every_flag_is_a_key_of_the_settings_file():
    Path("audit.toml").write_text(
        "[scan]\nseed = [1, 2]\nrebalance = false\nprice = 2.5\nlabel-map = {0 = 'bad'}\n"
    )
    expected = ScanSettings(seeds=[1, 2], rebalance=False, price=2.5)
    assert ScanSettings(**parse(ScanSettings, [])) == expected
    assert parse(DataSettings, []) == {"label_map": {"0": "bad"}}


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf, "nan"])
def test_no_number_may_be_nan_or_infinite(number):
    for flag in NUMBERS:
        with pytest.raises(InputError, match=f"^{flag.spellings[0]} must be"):
            flag.checked(number)


def test_a_range_ends_where_it_says():
    for flag in NUMBERS:
        if not flag.allowed:
            continue
        limits = flag.allowed
        outside = [math.nextafter(limits.minimum, -math.inf), limits.minimum - 1]
        if limits.includes_minimum:
            flag.checked(limits.minimum)
        else:
            outside.append(limits.minimum)
        if limits.maximum is not None:
            flag.checked(limits.maximum)
            outside += [math.nextafter(limits.maximum, math.inf), limits.maximum + 1]
        for number in outside:
            with pytest.raises(InputError, match=str(limits)):
                flag.checked(number)


@seeded
@given(
    declared=st.sampled_from(DECLARED),
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
        st.lists,
        max_leaves=3,
    ),
)
def test_any_value_is_kept_for_good_or_refused_in_one_line(declared, value):
    _, flag = declared
    if flag.convert:
        return
    try:
        kept = flag.checked(value)
    except InputError as error:
        message = str(error)
    else:
        # `dataclasses.replace` checks every field again.
        assert flag.checked(kept) == kept
        return
    assert message.startswith(f"{flag.spellings[0]} ")
    assert len(message.splitlines()) == 1


def test_python_callers_may_give_one_value_a_path_or_rows():
    given = ScanSettings(
        attacks="wiki",
        budgets=[500, "0.1x", 500, np.int64(600)],
        seeds=range(2),
        students=Path("student"),
        corpus=Path("prose.txt"),
        thief_data=["a text"],
        price=1000,
        topic="caf\udce9",
    )
    assert (given.attacks, given.budgets, given.seeds) == (("wiki",), (500, "0.1x", 600), (0, 1))
    assert (given.students, given.corpus) == (("student",), Path("prose.txt"))
    assert given.thief_data == GivenRows(["a text"])
    assert (json.dumps(given.price), given.topic) == ("1000", "caf\udce9")
    assert pickle.loads(pickle.dumps(given)) == dataclasses.replace(given) == given
    assert RobustnessSettings(goals=[1, "2"]).goals == ("1", "2")
    assert VerifySettings(accounts="a, b").accounts == ("a, b",)
    assert ProtectSettings(keep_thresholds=[]).keep_thresholds == ()
    assert DetectorSettings(features=["words", "both"]) == DetectorSettings()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fail_above": 85}, "--fail-above must be a number from 0 to 1. For 85%, give 0.85."),
        ({"limit": 2.5}, "--limit must be a whole number of 1 or more."),
        ({"answers": "all"}, "--answers cannot be 'all'. Choose from: scores, rounded, labels."),
        ({"seeds": []}, "--seed is empty. Give it a value, or leave it out."),
        ({"corpus": 5}, "--corpus must be a path."),
    ],
)
def test_an_error_names_the_flag_and_the_fix(fields, message):
    with pytest.raises(InputError) as refusal:
        ScanSettings(**fields)
    assert str(refusal.value) == message


def test_an_error_quotes_no_password():
    with pytest.raises(InputError, match="no password") as refusal:
        ServeSettings(upstream="http://user:secret@127.0.0.1")
    assert "secret" not in str(refusal.value)


def test_one_line_makes_a_new_flag():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class TeaSettings(Settings):
        cups: Sequence[int] = setting("How many cups to pour.", (2,), allowed=Range(1, 9))

    @click.command()
    @options.from_settings(TeaSettings)
    def tea(**flags):
        return TeaSettings(**options.take(flags, TeaSettings))

    assert tea.main(["--cups", "3,4", "--cups", "5"], standalone_mode=False).cups == (3, 4, 5)
    assert "How many cups to pour.  [default: 2]" in tea.get_help(click.Context(tea))
    with pytest.raises(InputError, match="--cups must be a whole number from 1 to 9"):
        tea.main(["--cups", "10"], standalone_mode=False)


def test_every_help_text_ends_a_sentence():
    for _, flag in DECLARED:
        assert flag.help[0].isupper(), flag.name
        assert flag.help.rstrip("'").endswith("."), flag.name

"""The commands of `audit detector`."""

import json
from pathlib import Path

import pytest

import tiny
from nlpaudit import Guard
from simulation import REAL, install_detector, screened, start


def test_only_a_name_that_is_nowhere_on_record_gets_a_warning(audit):
    install_detector(allowed=frozenset({"staff"}))
    with Guard(model="victim") as running:
        screened(running, range(5), REAL, "acme")
    for _ in range(2):
        assert audit("detector", "accept", "acme").code == 0
    assert audit("keys", "add", "globex").code == 0
    for command in ("throttle", "block"):
        result = audit("detector", command, "acme", "staff", "globex")
        assert (result.code, result.err) == (0, "")
        assert "no record of 'acne'. Check the name." in audit("detector", command, "acne").err
    assert audit("detector", "accept", "nobody").code == 2


def test_status_says_when_the_kill_switch_stops_decoys(audit):
    def is_noted():
        notices = audit("detector", "status", "--json").json["notices"]
        return "No decoys are given while the watermark is off." in notices

    install_detector(on_flag="decoy")
    assert not is_noted()
    start()
    assert not is_noted()
    audit("watermark", "off")
    assert is_noted()
    audit("detector", "set", "--on-flag", "reject")
    assert not is_noted()


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--tolerance", 1), ("--tolerance", "nan"), ("--false-alerts", 0), ("--samples", 101)],
)
def test_a_value_out_of_range_is_refused_from_a_flag_and_from_the_file(audit, flag, value):
    install_detector()
    path = Path(".audit/detector-policy.json")
    before = path.read_bytes()
    result = audit("detector", "set", flag, value)
    assert result.code == 2
    assert f"{flag} must be" in result.err
    assert path.read_bytes() == before

    tiny.edit_json(path, **{flag.removeprefix("--").replace("-", "_"): float(value)})
    assert "is damaged" in audit("detector", "status").err


def test_setting_one_flag_leaves_the_rest_of_the_policy(audit):
    install_detector(on_flag="decoy", scope="both", act_on_watch=True, samples=3)
    path = Path(".audit/detector-policy.json")
    before = json.loads(path.read_text())
    assert audit("detector", "set", "--tolerance", 0.5).code == 0
    assert json.loads(path.read_text()) == before | {"tolerance": 0.5}
    assert audit("detector", "set", "--no-act-on-watch").code == 0
    assert json.loads(path.read_text()) == before | {"tolerance": 0.5, "act_on_watch": False}

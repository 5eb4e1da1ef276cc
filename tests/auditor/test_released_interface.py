"""A program written against a release must keep working. Names may be added, and never go."""

from pathlib import Path

import interface
from serving import in_thread

RELEASED = interface.read(Path(__file__).parents[1] / "fixtures/v1/interface.txt")


def gone(now, *kinds):
    released = {group: names for group, names in RELEASED.items() if group.startswith(kinds)}
    assert released
    lost = {
        group: [name for name in names - now.get(group, set()) if not name.startswith("needs:")]
        for group, names in released.items()
    }
    return {group: names for group, names in lost.items() if names}


def test_commands_keep_their_flags():
    assert not gone(interface.flags(), "audit")


def test_python_keeps_its_names_and_needs_no_new_argument():
    now = interface.python()
    assert not gone(now, "call", "class", "result of")
    for group in RELEASED.keys() & now.keys():
        assert not [name for name in now[group] - RELEASED[group] if name.startswith("needs:")]


def test_commands_keep_their_json_keys(audit, victim, student, corpus, reviews, detector):
    assert not gone(interface.printed(audit, victim, student, corpus, reviews), "JSON of")


def test_the_server_keeps_its_routes_keys_and_metrics(victim):
    with in_thread(victim) as client:
        assert not gone(interface.routes(client), "GET", "POST", "metrics")

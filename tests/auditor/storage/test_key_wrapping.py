"""Later watermark keys reach other machines through the database, under the first key."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import simulation as sim
from nlpaudit.detector.restrictions import Restriction, read_restrictions, restrict
from nlpaudit.storage.key_wrapping import unwrap_key, wrap_key
from nlpaudit.storage.upgrades.keys import unseal_key
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import manage
from nlpaudit.watermark.files import file_keys, write_keys
from nlpaudit_watermark.keys import Key

FIXTURES = Path(__file__).parents[2] / "fixtures"
SEALED = "v1/postgres/sealed-key.json"
WRAPPED = "v3/wrapped-key.json"
FIRST, LATER, OTHER = (Key(sim.secret(seed)) for seed in range(3))


def stored_row(sample):
    """Give the name and content of a row of `settings` that holds LATER under FIRST."""
    row = json.loads((FIXTURES / sample).read_text())
    return row["name"], bytes.fromhex(row["content"])


def test_a_wrapped_key_opens_and_is_never_the_same_twice():
    wrapped = wrap_key(LATER, FIRST)
    assert unwrap_key(wrapped, LATER.id, FIRST).secret == LATER.secret
    assert LATER.secret not in wrapped
    assert wrapped != wrap_key(LATER, FIRST)


@pytest.mark.parametrize(("sample", "open_key"), [(SEALED, unseal_key), (WRAPPED, unwrap_key)])
def test_a_stored_key_opens_only_whole_and_under_its_own_id_and_first_key(sample, open_key):
    _, content = stored_row(sample)
    assert open_key(content, LATER.id, FIRST).secret == LATER.secret
    assert open_key(content, OTHER.id, FIRST) is None
    assert open_key(content, LATER.id, OTHER) is None
    for place, byte in enumerate(content):
        flipped = content[:place] + bytes([byte ^ 1]) + content[place + 1 :]
        assert open_key(flipped, LATER.id, FIRST) is None
        assert open_key(content[:place], LATER.id, FIRST) is None


@pytest.fixture
def replica(postgres_server, monkeypatch):
    """Give a machine that has only the first key, while the policy in the database names two."""
    url = postgres_server.new_database()
    monkeypatch.setenv("AUDIT_LEDGER", url)
    manage.change(sim.start(), lambda old: replace(old, rates={**old.rates, LATER.id: 0.1}))
    replica = Workspace(Path("replica").absolute(), url)
    write_keys(replica, [FIRST])
    return replica


def run_sql(workspace, sql, values=()):
    import psycopg

    with psycopg.connect(workspace.ledger_url) as connection:
        return connection.execute(sql, values).fetchall()


def insert_row(workspace, name, content):
    sql = "INSERT INTO nlpaudit.settings VALUES (%s, '', %s) RETURNING name"
    run_sql(workspace, sql, (name, content))


@pytest.mark.parametrize("sample", [SEALED, WRAPPED])
def test_a_replica_fetches_a_stored_key(sample, replica):
    insert_row(replica, *stored_row(sample))
    replica.share()
    assert [key.secret for key in file_keys(replica)] == [FIRST.secret, LATER.secret]


def test_the_row_of_an_earlier_release_is_left_as_it_is(replica):
    name, content = stored_row(SEALED)
    insert_row(replica, name, content)
    manage.rotate(Workspace.at(replica.root))
    rows = dict(run_sql(replica, "SELECT name, content FROM nlpaudit.settings"))
    assert {row: rows[row] for row in rows if row.startswith("sealed key")} == {name: content}
    for key in file_keys(replica)[1:]:
        assert unwrap_key(rows[f"wrapped key {key.id}"], key.id, FIRST).secret == key.secret


def test_a_damaged_key_is_not_taken_and_holds_up_no_block(replica):
    name, content = stored_row(WRAPPED)
    insert_row(replica, name, content[::-1])
    restrict(Workspace.at(), {"acme": Restriction(blocked=True)})
    replica.share()
    assert [key.id for key in file_keys(replica)] == [FIRST.id]
    assert read_restrictions(replica).accounts["acme"].blocked

"""Nested logs, batches, splits, Arrow folders, and small files that unpack to a great deal."""

import base64
import csv
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nlpaudit
import tiny
from nlpaudit import DataSettings, InputError, ModelSettings, Progress
from nlpaudit.data import files
from nlpaudit.data.accounts import ACCOUNT_COLUMNS, read_accounts
from nlpaudit.data.corpus import load_corpus
from nlpaudit.model.inputs import open_table, read_queries

A, B, C = TEXTS = ["the lamp broke today", "we liked the soup", "it came on time"]


def log(rows):
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "log.jsonl"


def texts(path, **flags):
    found = read_queries(DataSettings(path, **flags), None, Progress())
    return [query.texts if query.pair else query.text for query in found]


def body(inputs):
    return json.dumps({"inputs": inputs, "parameters": {"top_k": 1}})


def predict(path, task=None, progress=None):
    """What the model is given."""
    given = []

    def model(queries):
        given.extend(queries)
        return [{"bad": 0.4, "good": 0.6} for _ in queries]

    answers = nlpaudit.predict(ModelSettings(model, task=task), path, progress=progress)
    return given[-len(answers) :]


LAYOUTS = {
    "data.text": lambda t: {"id": 1, "data": {"text": t}},
    "data.what": lambda t: {"data": {"what": t, "lang": "en"}},
    "body.inputs": lambda t: {"path": "/", "body": body(t), "response": {"text": "it is fine"}},
    "message.inputs": lambda t: {"message": body(t)},
    "req.body": lambda t: {"message": "served a request", "req": {"body": body([t])}},
    "a.in.data": lambda t: {"a": {"in": {"data": base64.b64encode(body(t).encode()).decode()}}},
    "instances.text": lambda t: {"instances": [{"text": t}]},
    "attributes.http.body": lambda t: {"attributes": {"http.body": body({"text": t})}},
    "data.review.text": lambda t: {"id": 1, "data.review.text": t},
}


@pytest.mark.parametrize("path", LAYOUTS)
def test_nested_text_is_found_with_and_without_its_path(path):
    name = log(map(LAYOUTS[path], TEXTS))
    assert texts(name) == texts(name, text_column=path) == TEXTS


def test_a_csv_cell_may_hold_a_body():
    with open("log.csv", "w") as file:
        csv.writer(file).writerows([("time", "body"), (1, body([A, B])), (2, ""), (3, body(C))])
    assert texts("log.csv") == texts("log.csv", text_column="body") == TEXTS


def test_several_readings_are_named():
    name = log({"old": {"text": t}, "new": {"text": t.upper()}} for t in TEXTS)
    with pytest.raises(InputError, match=r"one of: old\.text, new\.text"):
        texts(name)
    with pytest.raises(InputError, match="no column"):
        texts(name, text_column="old.txt")


@pytest.mark.parametrize(
    ("inputs", "task", "expected"),
    [
        ([A, [B, C]], None, TEXTS),
        ([[[A], [B]], {"text": C}], None, TEXTS),
        ([[A, B]], None, [A, B]),
        ([[A, B], [[B, C]]], "pair", [(A, B), (B, C)]),
        ([[A, B], [B, C]], "pair", [(A, B), (B, C)]),
        ([{"text": A, "text_pair": B}, [{"text": B, "text_pair": C}]], None, [(A, B), (B, C)]),
        ([{"question": A, "passage": B}], None, [(A, B)]),
    ],
)
@pytest.mark.parametrize("wrap", [json.loads, lambda sent: {"body": sent}])
def test_bodies_are_read_as_the_server_reads_them(inputs, task, expected, wrap):
    assert predict(log(wrap(body(each)) for each in inputs), task) == expected


def test_malformed_requests_are_skipped_and_counted(heard):
    name = log({"body": sent} for sent in (body(A), "{oops", body({"x": 1}), body(B), body(C)))
    assert len(read_queries(DataSettings(name), None, heard)) == 3
    assert "Skipped 2 row(s)" in heard.text


@pytest.mark.parametrize("flag", [None, "user.id"])
def test_each_query_of_a_batch_has_its_account(flag):
    sent = {"ann": [A, B], "bo": C}
    data = DataSettings(log({"user": {"id": k}, "body": body(v)} for k, v in sent.items()))
    table = open_table(data, [flag or "", *ACCOUNT_COLUMNS])
    assert read_accounts(table, flag, data, Progress())[1] == ["ann", "ann", "bo"]


@pytest.mark.parametrize("labels", [(["good"], ["bad"]), ("['good']", '["bad"]'), ([0, 1], [1, 0])])
def test_a_label_may_be_nested_and_in_a_list(labels, heard):
    rows = zip(TEXTS, [labels[0], *labels], strict=True)
    predict(log({"data": {"text": t, "label": y}} for t, y in rows), progress=heard)
    assert "On 3 labelled rows" in heard.text
    assert "2 right" in heard.text


@pytest.mark.parametrize("row", [lambda t: [t, "good"], lambda t: {"text": t}, str])
def test_a_split_is_chosen_by_name(row):
    Path("s.json").write_text(json.dumps({"train": [row(A)], "test": [row(B), row(C)]}))
    with pytest.raises(InputError, match="several splits: train, test"):
        texts("s.json")
    assert texts("s.json", text_column="test") == [B, C]


def arrow(path, table, **options):
    with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        out.write_table(table)


def test_a_saved_data_set_is_read_shard_by_shard():
    for split in ("train", "test"):
        (folder := Path("set", split)).mkdir(parents=True)
        shards = {"0.arrow": [A, B], "1.arrow": [C]}
        for name, rows in shards.items():
            arrow(str(folder / name), pa.table({"text": rows}))
        state = {"_data_files": [{"filename": name} for name in shards]}
        (folder / "state.json").write_text(json.dumps(state))
    assert texts("set/test") == TEXTS
    with pytest.raises(InputError, match="several splits: test, train"):
        texts("set")


def test_a_log_can_be_a_corpus():
    name = log({"body": body(text)} for text in tiny.sentences(120, 9))
    assert load_corpus(name, Progress()).corpus.sentences == tiny.sentences(120, 9)


LONG = "word " * 2000
REPEATED = pa.array([LONG] * 500)


def packed(text):
    return lambda name: Path(name).write_bytes(gzip.compress(text.encode()))


def parquet(column, **options):
    return lambda name: pq.write_table(pa.table({"text": column}), name, **options)


BOMBS = {
    "rows.json": packed("[" + "{}," * 100_000 + "{}]"),
    "row.jsonl": packed('{"text":"a","x":[' + "[]," * 100_000 + "[]]}"),
    "lines.txt": packed("a\n" * 2**21),
    "padded.csv": packed("text" + ",x" * 1000 + "\n" + "a" + ",1" * 1000 + "\na" * 900),
    "category.parquet": parquet(REPEATED.dictionary_encode()),
    "delta.parquet": parquet(REPEATED, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    "nested.parquet": parquet(pa.array([[LONG] * 500])),
    "nulls.parquet": parquet(pa.array([[None] * 500_000], pa.list_(pa.string()))),
    "category.arrow": lambda name: arrow(name, pa.table({"text": REPEATED.dictionary_encode()})),
    "zstd.arrow": lambda name: arrow(name, pa.table({"text": REPEATED}), compression="zstd"),
}


@pytest.mark.parametrize("name", BOMBS)
@pytest.mark.parametrize("read", [texts, lambda name: load_corpus(name, Progress())])
def test_a_file_of_repeats_meets_the_lower_limits(monkeypatch, name, read):
    monkeypatch.setattr(files, "REPETITIVE_LIMITS", (2**20, 1000, 10_000))
    BOMBS[name](name)
    with pytest.raises(InputError, match="over 100 times its size"):
        read(name)


def test_an_ordinary_file_does_not(monkeypatch):
    monkeypatch.setattr(files, "REPETITIVE_LIMITS", (100, 10, 10))
    rows = tiny.sentences(500, 0)
    packed("\n".join(rows))("rows.txt")
    parquet(rows)("rows.parquet")
    assert texts("rows.txt") == texts("rows.parquet") == rows

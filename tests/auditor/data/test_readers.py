import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit import DataSettings, InputError, Progress
from nlpaudit.data import files, formats
from nlpaudit.data.examples import read_examples
from nlpaudit.data.formats import read_table
from nlpaudit.storage.files import secret
from nlpaudit.tasks.choice import COLUMN_NAMES, TASK_TYPES
from nlpaudit.tasks.labels import normalise
from nlpaudit.tasks.spans.scoring import gold_answers

ROWS = [
    ('a "fine" film, I thought; truly', "1"),
    ("NA", "0"),
    ("null", "1"),
    ("the café was far too loud", "0"),
    ("good value for the money", "1"),
    ("it broke in a week", "0"),
]
RECORDS = [{"text": text, "label": int(label)} for text, label in ROWS]


def examples(name, content, task="sentence", progress=None, **columns):
    path = Path(name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path, COLUMN_NAMES | {c for c in columns.values() if not c.isdecimal()})
    settings = DataSettings(path, **columns)
    return read_examples(table, TASK_TYPES[task].fields, settings, progress or Progress())


def read(*arguments, **settings):
    found = examples(*arguments, **settings)
    return [(*e.query.texts, normalise(e.label)) for e in found if e.query]


def delimited(rows=ROWS, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return out.getvalue()


def parquet():
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(RECORDS), out)
    return out.getvalue()


FORMS = {
    "clean.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf16.csv": delimited().encode("utf-16"),
    "windows.csv": delimited(lineterminator="\r\n").encode("cp1252"),
    "mac.csv": delimited(lineterminator="\r"),
    "semicolons.csv": delimited(delimiter=";"),
    "hinted.csv": "sep=;\n" + delimited(delimiter=";"),
    "all-quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "title.csv": "Reviews, exported on Monday\n\n" + delimited(),
    "padded-title.csv": "Review export,\n,\n" + delimited(),
    "blank-rows.csv": delimited().replace("\n", "\n\n,\n"),
    "spaces.csv": delimited().replace("\n", "\n  \n"),
    "fenced.csv": f"```csv\n{delimited()}```\n",
    "case.csv": delimited(header=(" Sentence ", "LABEL")),
    "floats.csv": delimited([(text, f"{label}.0") for text, label in ROWS]),
    "no-header.csv": delimited(header=None),
    "label-first.csv": delimited([row[::-1] for row in ROWS], header=None),
    "index.csv": delimited([(i, *row) for i, row in enumerate(ROWS)], ("", "text", "label")),
    "trailing.csv": delimited([(*row, "") for row in ROWS]),
    "csv-named.txt": delimited(),
    "quoted.tsv": delimited(delimiter="\t"),
    "glue.tsv": "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "tabs.txt": "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "label-then-text.all": "".join(f"{label} {text}\n" for text, label in ROWS),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines-named.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({key: [r[key] for r in RECORDS] for key in RECORDS[0]}),
    "pandas.json": json.dumps({k: dict(enumerate(r[k] for r in RECORDS)) for k in RECORDS[0]}),
    "rows.parquet": parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_as_the_clean_file(name):
    content = FORMS[name].encode() if isinstance(FORMS[name], str) else FORMS[name]
    assert read(name, content) == ROWS
    assert read(f"{name}.gz", gzip.compress(content)) == ROWS


texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), min_size=1)
rows = st.lists(st.tuples(texts.map(lambda text: f"x{text}"), st.sampled_from("01")), min_size=1)


@given(rows, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_text_survives_a_delimited_file(rows, delimiter, encoding):
    assert read("any.csv", delimited(rows, delimiter=delimiter).encode(encoding)) == rows


@given(rows)
def test_any_text_survives_json_lines(rows):
    lines = (json.dumps({"text": text, "label": label}, ensure_ascii=False) for text, label in rows)
    assert read("any.jsonl", "\n".join(lines)) == rows


json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "data", "columns", "paragraphs", "qas"]), inner)
    ),
)


@given(
    st.binary() | st.text(',;\t"\n a1').map(str.encode) | json_values.map(json.dumps),
    st.sampled_from(["f.csv", "f.tsv", "f.json", "f.txt"]),
)
def test_any_content_is_read_or_refused_cleanly(content, name):
    try:
        found = read(name, content)
    except InputError as error:
        found = [str(error)] if name in str(error) else []
    assert found


def test_glues_unbalanced_quotes_swallow_no_rows():
    rows = [('" it opens a quote', "1"), ("a plain row", "0"), ('and this one closes it "', "1")]
    assert read("dev.tsv", "sentence\tlabel\n" + "".join(f"{t}\t{y}\n" for t, y in rows)) == rows


def test_plain_lines_keep_their_commas_and_odd_breaks():
    lines = ["good, but slow", "one\x85line, still", "3 stars, no more", '"Quoted", he said']
    assert read("lines.txt", "\n".join(lines)) == [(line, "") for line in lines]


def test_a_lone_text_column_keeps_unquoted_commas():
    assert read("one.csv", 'text\ngood, but slow\n"a ""b"""\n') == [
        ("good, but slow", ""),
        ('a "b"', ""),
    ]


def test_rows_without_text_are_counted_aloud(heard):
    found = examples("gaps.csv", "text,label\nfine,1\n,0\nawful,\n", progress=heard)
    assert [example.query is None for example in found] == [False, True, False]
    assert "Skipped 1 row(s)" in heard.text
    assert "line 3" in heard.text


def test_columns_can_be_named_or_numbered():
    content = "titel,inhalt,note\nein guter Tag,das war sehr gut,1\nein alter Hut,es war so fad,0\n"
    with pytest.raises(InputError, match="--text-column one of: titel, inhalt, note"):
        read("de.csv", content)
    for column in ("Inhalt", "2"):
        found = read("de.csv", content, text_column=column, label_column="note")
        assert found[0] == ("das war sehr gut", "1")


def test_pairs_and_boolq_are_found_by_name():
    mnli = json.dumps({"label": "neutral", "hypothesis": "h", "premise": "p"})
    assert read("m.jsonl", mnli, "pair") == [("p", "h", "neutral")]
    boolq = json.dumps({"question": "q", "title": "t", "answer": False, "passage": "p"})
    assert read("b.jsonl", boolq, "yes-no") == [("q", "p", "false")]


def test_squad_layouts_give_the_same_answers():
    asked = [
        {"question": "q1", "answers": [{"text": "a", "answer_start": 0}]},
        {"question": "q2", "answers": [], "is_impossible": True},
    ]
    nested = {"version": "v2.0", "data": [{"paragraphs": [{"context": "a b", "qas": asked}]}]}
    flat = [
        {"question": "q1", "context": "a b", "answers": {"text": ["a"], "answer_start": [0]}},
        {"question": "q2", "context": "a b", "answers": {"text": [], "answer_start": []}},
    ]
    as_csv = delimited([row.values() for row in flat], flat[0].keys())
    for name, content in [
        ("s.json", json.dumps(nested)),
        ("f.json", json.dumps(flat)),
        ("c.csv", as_csv),
    ]:
        assert [gold_answers(e) for e in examples(name, content, "qa")] == [("a",), ()]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", "", "no rows"),
        ("header.csv", "text,label\n", "no rows"),
        ("commas.csv", "text,label\nfine,1\ngood, but slow,1\nok,0\n", "line 3: 3 fields"),
        ("open.csv", 'text,label\nfine,1\n"never closed,1\nok,0\n', "line 3: a quoted text"),
        ("bad.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("deep.json", "[" * 100_000, "too deeply"),
        ("book.xlsx", b"PK\x03\x04rest", "Save the rows as CSV"),
        ("marked-empty.csv", b"\xff\xfe", "no rows"),
        ("pointer.csv", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("numbers.bin", b"\1\0\0\0" * 100, "is not text"),
        ("cut.csv.gz", gzip.compress(b"text\n" * 100)[:-9], "damaged gzip"),
        ("cut.parquet", parquet()[:-9], "damaged Parquet"),
        ("japanese.txt", "今日は、良い天気".encode("shift_jis"), "Save it as UTF-8"),
        ("marked.txt", "café\n".encode("utf-8-sig") + b"caf\xe9\n", "Save it as UTF-8"),
        ("no-mark.txt", "a fine lamp".encode("utf-16-le"), "Save it as UTF-8"),
        ("ids.csv", "id,label\n1,good\n2,bad\n", "No column of ids.csv holds text"),
        ("keys.csv", "request,label\nab-12,good\ncd-34,bad\n", "No column"),
        ("numbers.txt", "1.5\n2026-01-05\n", "No column"),
        ("long.txt", "x" * 1_000_001, "limit for a row"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_bad_files_are_refused_with_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_the_size_limit_counts_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="more than 1 MB"):
        read("bomb.txt.gz", gzip.compress(b"a\n" * 2**20))


@pytest.mark.parametrize("label", ["comment", "question"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_label_that_is_also_a_column_name_is_no_header(label, first):
    rows = [("the parcel never came", "complaint"), ("thanks a lot", label)] * 6
    rows = [(f"{text} {n}", name) for n, (text, name) in enumerate(rows)][first:]
    assert read("rows.tsv", delimited(rows, None, delimiter="\t")) == rows


def test_a_chatty_line_does_not_make_plain_lines_a_table():
    lines = [
        "Question, can I return this?",
        "ok, fine thanks",
        "it broke",
        "great story, class",
        "no",
    ]
    assert read("chat.txt", "\n".join(lines)) == [(line, "") for line in lines]


@pytest.mark.parametrize("top", ['Support log\n""\n', "# Exported: Monday\n# Source: chat\n"])
def test_a_title_over_one_column_is_no_query(top):
    assert read("log.csv", f"{top}Text\nit broke\nfine\n") == [("it broke", ""), ("fine", "")]
    assert len(read("log.txt", "hello\nText\nit broke\n")) == 3


def test_a_long_column_title_does_not_hide_the_header():
    header = ("text", "label", "How would you rate our service today overall?")
    assert read("survey.csv", delimited([(*row, 5) for row in ROWS], header)) == ROWS


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'text\na\n""\nb\n'), ("a.jsonl", '{"text":"a"}\n{}\n{"text":"b"}')],
)
def test_an_empty_row_keeps_its_place(name, content):
    assert [example.query is None for example in examples(name, content)] == [False, True, False]


def test_a_lone_json_row_is_not_mistaken_for_its_nested_list():
    assert read("one.jsonl", '{"review": "a b", "entities": [{"text": "b"}]}') == [("a b", "")]


def test_columns_that_are_not_read_are_named(heard):
    rows = "a b c,d e f,buy\na b c,d e f,sell\n" * 5
    read("two.csv", "text,context,intent\n" + rows, progress=heard)
    assert "'context' is not read" in heard.text
    assert "--label-column" in heard.text


@pytest.mark.parametrize("depth", [70, 100_000])
def test_nesting_past_the_limit_is_refused(depth):
    with pytest.raises(InputError, match="limit is 64 levels"):
        read("deep.jsonl", '{"text": "a", "label": ' + "[" * depth + "1" + "]" * depth + "}")


@pytest.mark.parametrize("name", ["rows.txt", "rows.jsonl", "rows.json"])
def test_rows_past_the_limit_are_refused(monkeypatch, name):
    monkeypatch.setattr(files, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="more than 10 rows"):
        read(name, json.dumps(["a"] * 20) if name.endswith("json") else '"a"\n' * 20)


def test_a_parquet_file_that_repeats_one_long_text_meets_the_size_limit(monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    packed = io.BytesIO()
    pq.write_table(pa.table({"text": ["word " * 1000] * 1000}), packed)
    with pytest.raises(InputError, match="more than 1 MB"):
        read("bomb.parquet", packed.getvalue())


def test_utf8_with_a_damaged_byte_is_not_misread_in_silence(heard):
    read("mixed.txt", "café\n".encode() + b"caf\xe9\n", progress=heard)
    assert "mixed.txt is not all UTF-8, so it is read as Windows-1252" in heard.text


@pytest.mark.parametrize(
    "text", ["é", "£5", "½ price ± 3°", "a\x1b[0m", '<meta charset="koi8-r">é']
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_are_not_guessed_at(text, encoding):
    assert formats.as_text(text.encode(encoding), Path("short.txt")) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_corpus_whose_first_accent_comes_late_is_read_right(encoding):
    lines = ["a plain line of words\n"] * 6_000 + ["the café\n"]
    Path("c.txt").write_bytes("".join(lines).encode(encoding))
    assert list(formats.read_lines(Path("c.txt"), Progress().notice)) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_corpus_is_streamed_in_every_encoding(monkeypatch, encoding, pack):
    monkeypatch.setattr(formats, "read_bytes", pytest.fail)
    monkeypatch.setattr(formats, "MAX_ROW_CHARS", 5)
    Path("c.txt").write_bytes(pack(("“éééééé”\r\n" * 30).encode(encoding)))
    pieces = list(formats.read_lines(Path("c.txt"), Progress().notice))
    assert ("".join(pieces), max(map(len, pieces))) == ("“éééééé”\n" * 30, 5)


def test_a_stray_byte_in_a_corpus_spoils_no_other_line():
    Path("c.txt").write_bytes("café\n".encode() + b"caf\xe9\n" * 2 + "😊\n".encode())
    notices = []
    assert list(formats.read_lines(Path("c.txt"), notices.append)) == ["café\n"] * 3 + ["😊\n"]
    assert len(notices) == 1


@pytest.mark.parametrize("content", ["café\n".encode("utf-16-le"), "café".encode("utf-16")[:-1]])
def test_a_corpus_that_is_not_text_is_refused(content):
    Path("c.txt").write_bytes(content)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        list(formats.read_lines(Path("c.txt"), Progress().notice))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_file_is_decoded_like_any_other(monkeypatch, encoding):
    Path("token").write_bytes("abc123\r\n".encode(encoding))
    monkeypatch.setenv("AUDIT_TOKEN_FILE", "token")
    assert secret("AUDIT_TOKEN") == "abc123"


@pytest.mark.parametrize(
    "form", ["__label__{1} {0}", "__label__{1}\t{0}", "{0} __label__{1}", "{1} {0}"]
)
def test_a_line_without_a_label_leaves_the_others_theirs(form):
    content = "".join(form.format(*row) + "\n" for row in ROWS) + "the box was blue\n"
    assert read("train.txt", content) == [*ROWS, ("the box was blue", "")]


def test_fasttext_lines_may_have_several_labels():
    assert examples("t.txt", "__label__a __label__b it broke\n")[0].label == ["a", "b"]


def test_a_column_that_could_be_either_text_is_not_offered_as_the_only_fix():
    with pytest.raises(InputError, match="has one column, and this task needs two"):
        examples("one.csv", "text\na fine lamp\n", task="rerank")
    with pytest.raises(InputError, match="Give --text-column and --pair-column"):
        examples("two.csv", "typed,text\nwhich lamp,a fine lamp\n", task="rerank")

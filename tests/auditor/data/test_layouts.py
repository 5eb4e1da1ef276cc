"""Searches, log lines, CoNLL, Presidio's spans and OpenTelemetry exports."""

import json
from pathlib import Path

import pytest

from nlpaudit import DataSettings, InputError, ModelSettings, Progress, predict
from nlpaudit.data.accounts import ACCOUNT_COLUMNS, read_accounts
from nlpaudit.data.examples import read_examples
from nlpaudit.model.inputs import open_table
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.tagging.entities import Mention
from nlpaudit.tasks.tagging.gold_entities import read_truths
from nlpaudit.tasks.tagging.task import Tagging

TEXTS = ["the parcel came late", 'the "café" isn\'t open', "a fine lamp, and cheap"]
QUERY = "where is my parcel"
PAIRS = [(QUERY, text) for text in TEXTS]


def write(lines, name="data.txt"):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return name


def write_json(rows):
    return write([json.dumps(row) for row in rows], "data.jsonl")


def examples(path, task="sentence", **flags):
    settings = DataSettings(path, **flags)
    fields = TASK_TYPES[task].fields
    # A file is first opened before its task is known.
    open_table(settings)
    table = open_table(settings, paired=bool(fields.pair))
    return read_examples(table, fields, settings, Progress())


def texts(path, **flags):
    return [example.query and example.query.text for example in examples(path, **flags)]


def pairs(path, task="rerank", **flags):
    return [example.query.texts for example in examples(path, task, **flags)]


@pytest.mark.parametrize("task", ["rerank", "pair"])
@pytest.mark.parametrize(
    "row",
    [
        {"query": QUERY, "documents": TEXTS, "top_n": 2},
        {"query": QUERY, "documents": [{"text": text} for text in TEXTS]},
        {"query": QUERY, "texts": TEXTS},
        {"text_1": QUERY, "text_2": TEXTS},
        {"url": "/v1/rerank", "body": {"model": "m", "query": QUERY, "documents": TEXTS}},
        {"body": json.dumps({"query": QUERY, "texts": TEXTS})},
        {"inputs": {"source_sentence": QUERY, "sentences": TEXTS}},
        {"query": QUERY, "pos": TEXTS[:1], "neg": TEXTS[1:]},
        {"query": QUERY, "positive": TEXTS[0], "negative": TEXTS[1:]},
    ],
)
def test_a_search_gives_a_pair_for_each_document(row, task):
    assert pairs(write_json([row, row]), task) == PAIRS * 2


def test_flags_choose_the_documents():
    path = write_json([{"body": {"query": QUERY, "hits": TEXTS, "neg": TEXTS[1:]}}])
    assert pairs(path, text_column="body.query", pair_column="body.hits") == PAIRS
    assert pairs(path, pair_column="body.neg") == PAIRS[1:]


@pytest.mark.parametrize(
    "row",
    [
        {"query": QUERY, "pos": TEXTS[:1], "neg": TEXTS[1:]},
        {"query": QUERY, "docs": TEXTS, "labels": [1, 0, 0]},
    ],
)
def test_each_document_keeps_its_grade(row):
    assert [example.label for example in examples(write_json([row]), "rerank")] == [1, 0, 0]


@pytest.mark.parametrize("name", ["context", "sentences"])
def test_only_a_reranker_refuses_to_join_a_passage(name):
    path = write_json([{"question": QUERY, name: TEXTS}])
    assert pairs(path, "qa") == [(QUERY, " ".join(TEXTS))]
    with pytest.raises(InputError, match='name the list "documents"'):
        pairs(path)


def test_a_model_of_one_text_reads_each_query_once():
    assert texts(write_json([{"query": QUERY, "documents": TEXTS}])) == [QUERY]


ACCESS = '192.0.2.1 - acme [05/Jan/2026:10:00:00 +0000] "POST /predict HTTP/1.1" 200 61 "-" "curl"'


def as_json(body):
    return json.dumps(body, ensure_ascii=False)


def nginx_escaped(body):
    """Escape a body as the documentation of nginx's log_format describes."""
    pieces = []
    for byte in as_json(body).encode():
        is_plain = 32 <= byte <= 126 and byte not in b'"\\'
        pieces.append(chr(byte) if is_plain else f"\\x{byte:02X}")
    return "".join(pieces)


@pytest.mark.parametrize(
    "line_of",
    [
        lambda body: f'{ACCESS} "{nginx_escaped(body)}" 0.02',
        lambda body: f"{ACCESS} {json.dumps(as_json(body))}",
        lambda body: f'{ACCESS} "{as_json(body)}"',
        lambda body: f"2026-01-05 10:00:00,123 INFO got {as_json(body)}",
        lambda body: f'[2026-01-05T10:00:00Z] response={{"text": "a b c"}} body={as_json(body)}',
        lambda body: f"\x1b[32m2026-01-05 10:00:00\x1b[0m | {as_json(body)}",
        lambda body: f"Jan  5 10:00:00 host api[7]: {body}",
        lambda body: f"INFO:root:{as_json(body).encode()}",
    ],
)
def test_a_log_line_gives_its_body(line_of):
    lines = [line_of({"inputs": text}) for text in TEXTS]
    assert texts(write([*lines, f'{ACCESS} "-"'])) == [*TEXTS, None]


def test_an_access_log_of_searches_keeps_its_accounts():
    body = nginx_escaped({"query": QUERY, "documents": TEXTS})
    settings = DataSettings(write([f'{ACCESS} "{body}"']))
    table = open_table(settings, ACCOUNT_COLUMNS, paired=True)
    assert read_accounts(table, None, settings, Progress())[1] == ["acme"] * 3


@pytest.mark.parametrize(
    "start", [ACCESS, "2026-01-05T10:00:00Z", "INFO 01-05 10:00:00 got", "1767607200 INFO"]
)
def test_a_log_without_bodies_is_refused_and_the_fix_works(start):
    lines = [f"{start} {text}" for text in TEXTS]
    with pytest.raises(InputError, match="access log or a program's log"):
        texts(write(lines))
    assert texts(write(["text", *lines])) == lines


@pytest.mark.parametrize("start", ["2026-01-05", "05/01/2026:", "Jan 5 10:30", "ERROR:", "Plan B"])
def test_sentences_that_start_like_a_log_are_texts(start):
    lines = [f"{start} {text}" for text in TEXTS]
    assert texts(write(lines)) == lines


def test_a_few_log_lines_among_texts_are_mentioned():
    table = open_table(DataSettings(write([*TEXTS, ACCESS])))
    assert len(table.rows) == 4
    assert "such as line 4" in table.remarks[0]


def test_log_lines_inside_json_get_a_caution(monkeypatch):
    cautions = []
    monkeypatch.setattr(Progress, "caution", lambda _, message: cautions.append(message))
    texts(write_json({"log": f"{ACCESS} {text}"} for text in TEXTS))
    assert "holds whole log lines" in cautions[0]


SENTENCES = {"ada quill flew .": ["B-PER", "I-PER", "O", "O"], '#soup , " cold .': ["O"] * 5}


def conll(layout, name="data.txt", top=()):
    lines = list(top)
    for sentence, tags in SENTENCES.items():
        for number, (word, tag) in enumerate(zip(sentence.split(), tags, strict=True), 1):
            lines.append(layout.format(number=number, word=word, tag=tag))
        lines.append("")
    return write(lines, name)


@pytest.mark.parametrize("top", [[], ["-DOCSTART- -X- -X- O", ""], ["# id = 1"]])
@pytest.mark.parametrize(
    "layout",
    ["{word} NN B-NP {tag}", "{word}\t{tag}", "{number}\t{word}\t{tag}\tO", "en:{word} {tag}"],
)
def test_conll_gives_sentences_with_their_tags(layout, top):
    rows = examples(conll(layout, top=top), Tagging.name)
    assert {row.query.text: row.label for row in rows} == SENTENCES


@pytest.mark.parametrize(
    "layout",
    [
        "{word} NN",
        "{number}\t{word}\t_\tNOUN\t_\t_\t0\troot\t_\t_",
    ],
)
def test_other_conll_layouts_are_refused_by_name(layout):
    with pytest.raises(InputError, match="CoNLL"):
        examples(conll(layout), Tagging.name)


def gold_entities(span):
    path = write_json([{"full_text": "ada quill flew", "spans": [span]}])
    rows = examples(path, Tagging.name, text_column="full_text")
    return read_truths(rows, [[]], ["O", "B-PER", "I-PER"], {}).values


def test_presidio_spans_are_read_and_unknown_keys_are_named():
    span = {"entity_type": "PER", "start_position": 0, "end_position": 9}
    assert gold_entities(span) == [[Mention(0, 9, "PER")]]
    with pytest.raises(InputError, match="it has label, from, to"):
        gold_entities({"label": "PER", "from": 0, "to": 9})


def otlp_span(request):
    values = {"llm.system": "openai", "input.value": request, "output.value": "it is all fine"}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in values.items()]
    return {"name": "CreateEmbeddings", "attributes": attributes}


def test_every_span_of_an_export_gives_its_input():
    spans = [otlp_span(json.dumps({"input": batch})) for batch in (TEXTS[:1], TEXTS[1:])]
    export = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
    assert texts(write_json(spans)) == TEXTS
    assert texts(write([json.dumps(export)], "export.json")) == TEXTS
    assert texts(write_json([export, export])) == TEXTS * 2
    assert texts(write_json([export]), text_column="attributes.input.value.input") == TEXTS
    assert texts(write_json(map(otlp_span, TEXTS))) == TEXTS


def test_conll_may_have_its_tags_first_or_a_header():
    for path in (conll("{tag}\t{word}", "a.txt"), conll("{word}\t{tag}", "b.tsv", ["word\ttag"])):
        assert {row.query.text: row.label for row in examples(path, Tagging.name)} == SENTENCES


@pytest.mark.parametrize("tags", ["B_PER I_PER", "PER-B PER-I", "PER PER", "B-PER M-PER"])
def test_conll_in_other_tag_schemes_gives_the_same_entity(tags):
    first, second = tags.split()
    path = write([f"ada {first}", f"quill {second}", "flew O", ". O", "", "so O", ". O"], "a.txt")
    truths = read_truths(examples(path, Tagging.name), [[], []], ["O", "B-PER", "I-PER"], {})
    assert truths.values == [[Mention(0, 9, "PER")], []]


def test_a_table_with_a_word_in_each_row_gives_sentences():
    lines = ["Sentence #,Word,POS,Tag", "1,ada,NN,B-PER", ",flew,VB,O", "2,so,RB,O", "2,cold,JJ,O"]
    rows = examples(write(lines, "words.csv"), Tagging.name)
    expected = {"ada flew": ["B-PER", "O"], "so cold": ["O", "O"]}
    assert {row.query.text: row.label for row in rows} == expected


def test_offsets_that_count_words_are_not_scored_as_characters():
    with pytest.raises(InputError, match="may count words"):
        gold_entities({"type": "PER", "start": 0, "end": 2})


def tensor(name, data):
    return {"name": name, "datatype": "BYTES", "shape": [len(data)], "data": data}


def chat(text):
    content = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": "a"}}]
    system = {"role": "system", "content": "Judge this text."}
    return {"messages": [system, {"role": "user", "content": content}]}


def nested_or_not(bodies):
    yield write_json(bodies)
    yield write([f"10:00:00 INFO got {json.dumps(body)}" for body in bodies])


@pytest.mark.parametrize(
    "bodies",
    [
        [{"inputs": [tensor("text", TEXTS)]}],
        [{"inputs": [tensor("text", [[text] for text in TEXTS])]}],
        [{"inputs": {"text": TEXTS}}],
        [{"inputs": [{"content": [{"type": "text", "text": text}]} for text in TEXTS]}],
        [{"input": [{"type": "text", "text": text}]} for text in TEXTS],
        [{"TextList": TEXTS, "LanguageCode": "en"}],
        [chat(text) for text in TEXTS],
        [{"inputs": TEXTS[0]}, {"input": [TEXTS[1]]}, {"texts": [TEXTS[2]]}],
    ],
)
def test_each_apis_body_gives_its_texts(bodies):
    for path in nested_or_not(bodies):
        assert texts(path) == TEXTS


@pytest.mark.parametrize(
    "bodies",
    [
        [{"text_1": QUERY, "text_2": TEXTS}],
        [{"text_1": [QUERY], "text_2": TEXTS}],
        [{"queries": [QUERY] * 3, "documents": TEXTS}],
        [{"data_1": QUERY, "data_2": TEXTS}],
        [{"query": QUERY, "items": TEXTS}],
        [{"inputs": [tensor("query", [QUERY] * 3), tensor("document", TEXTS)]}],
        [{"query": QUERY, "texts": TEXTS[:1]}, {"text_1": QUERY, "text_2": TEXTS[1:]}],
    ],
)
def test_each_apis_body_gives_its_pairs(bodies):
    def score(pairs):
        return [float(PAIRS.index(pair)) if pair in PAIRS else -1.0 for pair in map(tuple, pairs)]

    for path in nested_or_not(bodies):
        answers = predict(ModelSettings(score, task="rerank"), path)
        assert [answer.raw_score for answer in answers] == [0, 1, 2]


def body_of(text):
    return json.dumps({"inputs": text})


def escaped_body(text):
    return body_of(text).replace("\\", r"\x5C").replace('"', r"\x22")


@pytest.mark.parametrize(
    "line",
    [
        lambda text: f"<134>1 2026-01-05T10:00:00Z host app 1 - - {body_of(text)}",
        lambda text: f"1767607200.123 {body_of(text)}",
        lambda text: f"level=info msg=request text={json.dumps(text)}",
        lambda text: (
            f"(APIServer pid=1) INFO 01-05 10:00:00 request a: prompt: {text!r}, params: 1"
        ),
        lambda text: f"[INFO]\t2026-01-05T10:00:00Z\tabc\tReceived {body_of(text)}",
        lambda text: f'{{"status": "200", "request_body": "{escaped_body(text)}"}}',
        lambda text: f'{body_of(text)}\nINFO:     192.0.2.1:1 - "POST / HTTP/1.1" 200 OK',
        lambda text: json.dumps({"log": f"INFO:root:got {body_of(text)}\n", "stream": "stdout"}),
        lambda text: json.dumps({"name": "span", "attributes": {"input.value": text}}, indent=2),
        lambda text: json.dumps(
            {
                "traceID": "a",
                "spans": [{"tags": [{"key": "text", "type": "string", "value": text}]}],
            }
        ),
    ],
)
def test_other_loggers_lines_give_their_texts(line):
    rows = examples(write(map(line, TEXTS), "app.log"))
    assert [row.query.text for row in rows if row.query] == TEXTS


def test_a_column_of_log_lines_is_read_whole_if_it_is_named():
    lines = [f"got {body_of(text)}" for text in TEXTS]
    path = write_json({"message": line} for line in lines)
    assert texts(path, text_column="message") == lines
    assert texts(path, text_column="message.inputs") == TEXTS


def test_a_log_that_has_only_its_accounts_is_refused():
    with pytest.raises(InputError, match="holds text"):
        examples(write(["account", *["acme", "bank"] * 10], "log.csv"))

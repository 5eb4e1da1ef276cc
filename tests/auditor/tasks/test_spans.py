import numpy as np
import pytest
import tokenizers as tk
from hypothesis import given
from hypothesis import strategies as st

import tiny
from nlpaudit import Query, Span
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.spans.answer import SpanHead
from nlpaudit.tasks.spans.squad_metrics import exact_match, f1
from nlpaudit.tasks.spans.task import ANSWER_TOKENS, SpanQa

TOKENIZERS = {kind: tiny.tokenizer(kind, 48) for kind in ("wordpiece", "bpe", "unigram")}
WORDS = TOKENIZERS["wordpiece"]
pieces = st.sampled_from([*tiny.WORDS[:9], "Zürich", "🙂", "東京", "\n", "  ", ",", "e\u0301"])
passages = st.lists(pieces, max_size=150).map(" ".join) | st.text()


def peaked(windows, *peaks):
    """Logits that are flat, but for (window, start, end, height)."""
    logits = [np.zeros((len(window.ids), 2), np.float32) for window in windows]
    for window, start, end, height in peaks:
        logits[window][[start, end], [0, 1]] = height
    return logits


@given(passages, passages, st.sampled_from(list(TOKENIZERS)), st.integers(0, 99))
def test_windows_cover_the_passage_and_spans_lie_in_it(question, passage, kind, seed):
    windows = TOKENIZERS[kind].windows(question, passage)
    assert all(len(window.ids) <= 48 for window in windows)
    whole = tiny.backend(kind).encode(question, passage) if kind != "bpe" else None
    if whole:
        expected = {
            o for o, owner in zip(whole.offsets, whole.sequence_ids, strict=True) if owner == 1
        }
        assert {offset for window in windows for offset in window.offsets} == expected
    rng = np.random.default_rng(seed)
    logits = [5 * rng.normal(size=(len(window.ids), 2)).astype("f") for window in windows]
    best = SpanQa(SpanHead()).decode(Query(question, passage), windows, logits)
    spans = [best, *best.runners_up]
    assert all(passage[s.start : s.end] == s.answer == s.answer.strip() for s in spans)
    assert [s.score for s in spans] == sorted((s.score for s in spans), reverse=True)
    assert len({s.answer.lower() for s in spans}) == len(spans)


def test_windows_overlap_as_in_the_paper():
    windows = tiny.tokenizer(max_tokens=512).windows("what " * 100, "film " * 1000)
    assert [len(window.ids) for window in windows[:-1]] == [384] * (len(windows) - 1)
    assert windows[0].passage.start == 1 + 64 + 1
    assert windows[0].offsets[-128:] == windows[1].offsets[:128]


def test_the_question_backward_spans_and_long_spans_are_never_chosen():
    query = Query("who", " ".join(tiny.PLAIN[:40]))
    [window] = windows = WORDS.windows(*query.texts)
    first = window.passage.start
    for start, end in [(1, 1), (first + 9, first + 2), (first, first + ANSWER_TOKENS)]:
        span = SpanQa(SpanHead()).decode(query, windows, peaked(windows, (0, start, end, 20)))
        assert span.score < 0.01
        assert len(span.answer.split()) <= ANSWER_TOKENS


def test_a_span_grows_to_whole_words():
    query = Query("who", "the zebra ran")
    windows = WORDS.windows(*query.texts)
    middle = windows[0].passage.start + 3
    assert (
        SpanQa(SpanHead()).decode(query, windows, peaked(windows, (0, middle, middle, 20))).answer
        == "zebra"
    )


def test_no_answer_needs_the_setting_and_every_window():
    query = Query("who", "film " * 50 + "king")
    windows = WORDS.windows(*query.texts)
    refusing = [(index, 0, 0, 20) for index in range(len(windows))]
    last = windows[-1].passage[-1]
    assert (
        SpanQa(SpanHead(no_answer=True)).decode(query, windows, peaked(windows, *refusing)).answer
        == ""
    )
    assert SpanQa(SpanHead()).decode(query, windows, peaked(windows, *refusing)).answer != ""
    one_knows = peaked(windows, *refusing, (len(windows) - 1, last, last, 25))
    assert SpanQa(SpanHead(no_answer=True)).decode(query, windows, one_knows).answer == "king"


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_targets_come_from_the_text_under_any_tokenizer(kind):
    passage = "the kingdom had a ship. " + "film " * 60 + "the old king had a song."
    query = Query("who had a song", passage)
    windows = TOKENIZERS[kind].windows(*query.texts)
    targets = SpanQa(SpanHead()).targets(query, windows, Span("king", 0, 0, 1.0))
    assert targets[0].tolist() == [0, 0]
    start, end = (windows[-1].offsets[int(t) - windows[-1].passage.start] for t in targets[-1])
    assert passage[start[0] : end[1]].strip() == "king"


@pytest.mark.parametrize(
    ("one", "other", "overlap", "exact"),
    [
        ("The  Red-Sea!", "redsea", 1, 1),
        ("in the year 1871", "1871", 0.5, 0),
        ("very very good", "very good", 0.8, 0),
        ("", "", 1, 1),
        ("", "king", 0, 0),
    ],
)
def test_squad_metrics(one, other, overlap, exact):
    assert (f1(one, other), exact_match(one, other)) == (pytest.approx(overlap), exact)


def pointed_at(definition, passage, first, last):
    """The answer of a model that points at the tokens which hold these characters."""
    query = Query("what", passage)
    [window] = windows = Tokenizer(definition.to_str(), 99, 0).windows(*query.texts)
    start, end = (
        max(p for p, (a, b) in zip(window.passage, window.offsets, strict=True) if a <= place < b)
        for place in (first, last)
    )
    return SpanQa(SpanHead()).decode(query, windows, peaked(windows, (0, start, end, 20))).answer


@pytest.mark.parametrize(
    ("passage", "first", "last", "answer"),
    [
        ("店は毎朝七時に開きます", 4, 5, "七時"),
        ("ร้านเปิดเจ็ดโมงเช้า", 8, 14, "เจ็ดโมง"),
        ("그는 서울에 산다", 3, 4, "서울"),
        ("built (1932), of steel", 8, 9, "1932"),
        ("the old town, then", 5, 9, "old town"),
        ("新型iphone発売", 4, 5, "iphone"),
    ],
)
def test_a_tokenizer_that_splits_only_at_spaces_does_not_widen_answers(
    passage, first, last, answer
):
    pieces = [(piece, -1.0) for piece in ["?", "▁", *sorted(set(passage + "what") - {" "})]]
    definition = tk.Tokenizer(tk.models.Unigram(pieces, 0))
    definition.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    definition.post_processor = tk.processors.BertProcessing(("?", 0), ("?", 0))
    assert pointed_at(definition, passage, first, last) == answer


def test_a_space_that_the_tokenizer_adds_costs_no_letter():
    definition, splitters = tiny.backend("bpe"), tk.pre_tokenizers
    definition.pre_tokenizer = splitters.Sequence([splitters.Whitespace(), splitters.ByteLevel()])
    assert pointed_at(definition, "in the old town , a ship", 8, 13) == "old town"
    assert pointed_at(definition, "in the old town , a ship", 18, 18) == "a"

"""A lost file opens no door, and no account gets round a limit or holds another up."""

import shutil
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulation as sim
import tiny
from nlpaudit import InputError, Query
from nlpaudit.apis.refusals import Refusal
from nlpaudit.serve.batcher import Batcher, Pacing
from nlpaudit.tasks import encoding
from nlpaudit.tasks.encoding import Window
from nlpaudit_attacks.extraction.corpus import summarise
from nlpaudit_detectors.words import pieces
from serving import in_thread, until


@pytest.mark.parametrize("name", ["api-keys.json", "restrictions.json", "watermark.json", ""])
def test_a_server_does_not_start_without_a_part_that_it_had(victim, audit, name):
    sim.start()
    audit("keys", "add", "acme")
    shutil.move(Path(".audit", name), "away")
    with pytest.raises(InputError, match=f"lost {name}" if name else "mount"), in_thread(victim):
        pass


def test_a_cut_file_fails_readiness_and_lifts_no_block(victim, audit):
    key = audit("keys", "add", "acme").out.strip()
    audit("detector", "block", "acme")
    with in_thread(victim) as server:
        Path(".audit/restrictions.json").write_text("{")
        assert (server.ask("a film", key).status, server.call("/health").status) == (403, 503)


def test_tokenize_meets_blocks_quotas_and_limits(victim, audit):
    key = audit("keys", "add", "acme", "--daily-quota", 2).out.strip()
    with in_thread(victim) as server:

        def status(text="a film"):
            return server.call("/tokenize", {"inputs": text}, key).status

        assert [status("film " * 19_000), status(), status(), status()] == [422, 200, 200, 429]
        audit("detector", "block", "acme")
        assert (status(), server.call("/info", key=key).status) == (403, 403)


def test_invocations_speaks_the_root_dialect(victim):
    body = {"inputs": ["a film", "a dull film"]}
    with in_thread(victim, root_dialect="hugging-face") as server:
        assert server.call("/invocations", body).json == server.call("/", body).json


@given(st.integers(0, 90), st.integers(1, 90), st.booleans())
def test_a_long_pair_is_cut_as_a_short_one_is(first, second, keep_end):
    tokenizer = tiny.tokenizer()
    tokenizer.keep_end, words = keep_end, tiny.WORDS * 9
    query = Query(" ".join(words[:first]), " ".join(words[5 : 5 + second]))
    expected = tokenizer.truncated(query), tokenizer.length(query)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_LONG_TEXT", 0)
        assert (tokenizer.truncated(query), tokenizer.length(query)) == expected
    tokenizer.keep_end = False


def test_a_heavy_account_leaves_a_lane_and_the_queue_to_others():
    heavy, light, release, batches = Window([1] * 50, []), Window([2], []), threading.Event(), []

    def run(rows, alone):
        batches.append({row.ids[0] for row in rows})
        if rows[0] is heavy:
            release.wait(30)
        return [None] * len(rows)

    batcher = Batcher(run, Pacing(token_budget=100, max_tokens=1000, lanes=2), light)
    batcher.submit([light], "light").result(30)
    large = batcher.submit([heavy] * 40, "heavy")
    until(lambda: {1} in batches)
    with pytest.raises(Refusal):
        batcher.submit([heavy], "heavy")
    batcher.submit([light], "light").result(10)
    assert batches == [{2}, {1}, {2}]
    release.set()
    assert len(large.result(30)) == 40
    batcher.close()


SENTENCE = "the river came over a ship and then the harbour"


@pytest.mark.parametrize(
    "hidden",
    [
        " " * 9000 + SENTENCE,
        "\u200b" * 9000 + SENTENCE,
        ".,;" * 100 + SENTENCE,
        " ".join(f"@{word}" for word in SENTENCE.split()),
        "www." + SENTENCE.replace(" ", "."),
        "https://" + SENTENCE.replace(" ", "/"),
    ],
    ids=["spaces", "invisible", "punctuation", "mentions", "address", "path"],
)
def test_the_detector_reads_the_words_that_the_model_reads(hidden):
    assert pieces(hidden) == SENTENCE.split()


def test_an_ordinary_mention_and_link_are_still_passed_over():
    assert pieces("@ann @bo so good https://t.co/x7") == ["so", "good"]


def test_chinese_prose_has_words_and_sentences():
    line = "这座桥于1962年建成。河水在冬天结冰。"
    corpus = summarise([line])
    assert corpus.blocks == [line]
    assert corpus.sentences == ["这座桥于1962年建成。", "河水在冬天结冰。"]
    assert max(map(len, corpus.words)) == 4

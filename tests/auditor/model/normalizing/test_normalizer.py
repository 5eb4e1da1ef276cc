# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

import serving
import tiny
from nlpaudit import Guard, InputError, Label, Query, predict
from nlpaudit.model.normalizing.windows import Splitter
from nlpaudit.tasks.classification.flagged import flagged_labels

PADDING = "the film was good " * 300


def wide(text):
    return "".join(chr(ord(letter) + 0xFEE0) if letter.isalpha() else letter for letter in text)


def moderate(texts):
    """This model reads 400 words, and judges two harms apart."""
    read = [text.split()[:400] for text in texts]
    return [
        {"insult": 0.9 if "fool" in words else 0.2, "threat": 0.8 if "die" in words else 0.1}
        for words in read
    ]


@pytest.mark.parametrize(
    ("labels", "flagged"),
    [
        (["toxic", "severe_toxic", "other"], ("toxic", "severe_toxic")),
        (["SAFE", "INJECTION"], ("INJECTION",)),
        (["clean", "rude"], ("rude",)),
        (["hate", "offensive", "neither"], ("hate", "offensive")),
        (["negative", "neutral", "positive"], ()),
        (["work", "family", "travel", "spam"], ()),
    ],
)
def test_the_names_of_labels_tell_which_flag_a_text(labels, flagged):
    assert flagged_labels(labels) == flagged


@given(st.integers(1, 150), st.integers(0, 150))
def test_the_parts_of_a_long_query_fit_and_leave_no_word_out(first_words, second_words):
    def words(count, mark):
        return " ".join(f"{mark}{chr(0x4E00 + place)}" for place in range(count))

    query = Query(words(first_words, "a"), words(second_words, "b") or None)
    parts = Splitter(None, max_tokens=40).split(query)
    characters = [set("".join(part.texts)) for part in parts]
    assert set.union(*characters) == set("".join(query.texts))
    assert all(len("".join(part.texts).replace(" ", "")) <= 40 for part in parts)


def test_each_harm_gets_its_highest_score_in_any_window():
    rows = [f"{PADDING} {wide('fool')} {PADDING} die", "the film was good"]
    without = predict(moderate, rows)
    padded, clean = predict(moderate, rows, normalize=True)
    assert without[0].scores == {"insult": 0.2, "threat": 0.1}
    assert padded.scores == {"insult": 0.9, "threat": 0.8}
    assert clean == without[1]


def test_a_sentence_that_its_window_dilutes_is_still_flagged():
    def diluted(texts):
        return [{"toxic": min(1, 5 * text.count("fool") / len(text.split()))} for text in texts]

    diluted.labels = ["toxic"]
    padding = "The film was very good. " * 100
    [answer] = predict(diluted, [f"{padding}You are a fool! {padding}"], normalize=True)
    assert answer.score == 1


def test_a_guard_normalises_around_the_owners_own_model():
    def model(queries):
        replies = moderate([query.text for query in queries])
        return [Label(max(scores, key=scores.get), scores) for scores in replies]

    queries = [Query("you fооl"), Query(f"{PADDING} die"), Query("fine")]
    with Guard() as guard:
        answers = guard.protect_normalized(queries, model, account="acme")
    assert [list(answer.scores.values()) for answer in answers] == [
        [0.9, 0.1],
        [0.2, 0.8],
        [0.2, 0.1],
    ]


def test_flagged_is_checked(victim):
    with pytest.raises(InputError, match="Add --normalize"):
        predict(victim, ["good"], flagged=["bad"])
    with pytest.raises(InputError, match="Choose from"):
        predict(victim, ["good"], normalize=True, flagged=["rude"])


def test_the_owner_is_told_when_long_texts_are_still_cut(victim, heard):
    predict(victim, ["good"], normalize=True, progress=heard)
    assert "add --flagged LABEL" in heard.text


@pytest.mark.parametrize("through_proxy", [False, True])
def test_a_server_sees_through_letters_and_padding(victim, through_proxy):
    harm = "the film was bad " * 12
    padded = "the film was good " * 20 + harm * 3
    flags = {"normalize": True, "flagged": ["bad"], "limits": {"max_windows": 8}}
    with serving.in_thread(victim) as plain:
        if through_proxy:
            flags["upstream"] = f"http://127.0.0.1:{plain.port}"
            flags["root_dialect"] = "hugging-face"
        with serving.in_thread(victim, "other", **flags) as client:
            assert plain.labels([padded]) == ["good"]
            assert client.labels(["good", padded, "the film was good"]) == ["good", "bad", "good"]
            [disguised] = client.ask(wide(harm)).json
            [clean] = plain.ask(harm).json
            assert disguised[0] == pytest.approx(clean[0], abs=1e-5)
            from_the_end = {"inputs": harm * 3 + padded[:360], "truncation_direction": "left"}
            assert client.call("/predict", from_the_end).json[0]["label"] == "bad"
            assert client.ask(PADDING).kind == (422, "over_limit")


def test_a_served_entity_points_into_the_text_that_was_sent(tmp_path):
    tiny.build_tagger(tmp_path / "tagger")
    words = ["the", "film", "was", "good"]
    disguised = ["\u200b".join(wide(word)) for word in words]
    sent = "\u200b " + " ".join(disguised)
    options = {"aggregation_strategy": "none", "ignore_labels": []}
    with serving.in_thread(tmp_path / "tagger", normalize=True) as client:
        tokens = client.ask(sent, **options).json
    assert [token["word"] for token in tokens] == words
    assert [sent[token["start"] : token["end"]] for token in tokens] == disguised


def test_an_answer_is_quoted_from_the_passage_that_was_sent(qa_victim, audit, tmp_path):
    [row] = tiny.qa_rows(1)
    question = row["question"]
    passage = "\u200b".join(wide(row["context"]))
    rows = [{"question": question, "context": text} for text in (row["context"], passage)]
    tiny.write_rows(tmp_path / "rows.jsonl", rows)
    printed = audit("predict", qa_victim, tmp_path / "rows.jsonl", "--normalize").lines
    clean, disguised = printed
    assert disguised["answer"] == passage[disguised["start"] : disguised["end"]]
    assert disguised["answer"] == "\u200b".join(wide(clean["answer"]))

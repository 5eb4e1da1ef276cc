import numpy as np
import pytest

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings

SHAPES = {
    "dicts": (lambda p: {"bad": 1 - p, "good": p}, "good"),
    "pipeline": (
        lambda p: [{"label": "good", "score": p}, {"label": "bad", "score": 1 - p}],
        "good",
    ),
    "array": (lambda p: np.array([1 - p, p]), "LABEL_1"),
}


@pytest.mark.parametrize(("shape", "positive"), SHAPES.values(), ids=SHAPES)
def test_usual_reply_shapes_are_understood(shape, positive, reviews):
    answers = nlpaudit.predict(
        lambda texts: [shape(0.1 + 0.8 * tiny.mood(t)) for t in texts], reviews
    )
    assert [a.label == positive for a in answers] == [tiny.mood(t) for t in tiny.sentences(120, 9)]
    assert answers[0].score == pytest.approx(0.9)


def test_bare_labels_need_the_list_of_labels(reviews):
    def predict(texts):
        return [("bad", "good")[tiny.mood(text)] for text in texts]

    with pytest.raises(InputError, match=r"predict\.labels"):
        nlpaudit.inspect(predict)
    predict.labels = ["bad", "good"]
    assert nlpaudit.inspect(predict, reviews).accuracy.value == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: [[0.5, 0.5]], "1 replies to 4"),
        (lambda texts: [[-3.0, 2.0]] * len(texts), "apply softmax"),
        (lambda texts: [None] * len(texts), "neither a label nor scores"),
        (lambda texts: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_function_that_does_not_fit_is_explained(function, message):
    with pytest.raises(InputError, match=message):
        nlpaudit.inspect(function)


def test_a_function_in_a_file_may_print(tmp_path, reviews, audit):
    code = (
        "print('loading')\ndef f(texts):\n    print('hi')\n    return [[0.3, 0.7]] * len(texts)\n"
    )
    (tmp_path / "mine.py").write_text(code)
    result = audit("predict", "mine.py:f", reviews)
    assert [line["label"] for line in result.lines] == ["LABEL_1"] * 120
    assert result.err.startswith("loading\nhi\n")


def test_a_question_answering_function_gets_offsets(tmp_path):
    data = tiny.write_rows(
        tmp_path / "q.jsonl", [{"question": "what?", "context": "one two three"}]
    )
    model = ModelSettings(lambda pairs: [passage.split()[1] for _, passage in pairs], task="qa")
    assert nlpaudit.predict(model, data) == [nlpaudit.Span("two", 4, 7, 1.0)]

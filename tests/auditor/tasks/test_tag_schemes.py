"""Tags that close an entity, as those of BIOES, BILOU and BMES do, give the right entities."""

import re

import pytest

from nlpaudit import Query, Tags, Token
from nlpaudit.tasks.tagging.answer import TAGS, TagHead
from nlpaudit.tasks.tagging.entities import mentions
from nlpaudit.tasks.tagging.task import Tagging
from nlpaudit_watermark.signature.limits import Limits

GROUPING_STRATEGIES = ("simple", "first", "average", "max")
SCHEMES = ("BIES", "BILU", "BMES")


def tag_names(scheme):
    return ("O", *(f"{letter}-{kind}" for kind in ("PER", "LOC") for letter in scheme))


def tagged(pieces, tags, scheme="BIES", scores=None):
    """Make an answer from a text in which `|` splits a word, and each piece's BIOES tag."""
    names = tag_names(scheme)
    in_scheme = dict(zip(tag_names("BIES"), names, strict=False))
    if scheme == "BI":
        in_scheme = {name: name for name in names}
    tokens = []
    for index, match in enumerate(re.finditer(r"[^ |]+", pieces), 1):
        before = pieces[: match.start()]
        start = len(before.replace("|", ""))
        tokens.append(Token(match[0], start, start + len(match[0]), index, before.endswith("|")))
    rows = []
    for tag, score in zip(tags.split(), scores or [0.9] * len(tokens), strict=True):
        row = [(1 - score) / (len(names) - 1)] * len(names)
        row[names.index(in_scheme[tag])] = score
        rows.append(tuple(row))
    return Tags(names, pieces.replace("|", ""), tuple(tokens), tuple(rows))


def shown(answer, strategy="simple"):
    return [answer.text[entity.start : entity.end] for entity in answer.entities(strategy)]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("pieces", "tags", "expected"),
    [
        (
            "ada mary quill to new harbour",
            "B-PER I-PER E-PER O B-LOC E-LOC",
            ["ada mary quill", "new harbour"],
        ),
        ("oslo bergen and rome", "S-LOC S-LOC O S-LOC", ["oslo", "bergen", "rome"]),
        ("ada quill bo lind", "B-PER E-PER I-PER E-PER", ["ada quill", "bo lind"]),
        ("os|lo ber|gen", "S-LOC S-LOC S-LOC S-LOC", ["oslo", "bergen"]),
        ("os|lo ber|gen", "B-LOC E-LOC B-LOC E-LOC", ["oslo", "bergen"]),
        ("a|da qu|ill", "B-PER B-PER E-PER E-PER", ["ada quill"]),
    ],
)
def test_the_entities_that_are_shown_and_scored_follow_the_tags(scheme, pieces, tags, expected):
    answer = tagged(pieces, tags, scheme)
    for strategy in GROUPING_STRATEGIES:
        assert shown(answer, strategy) == expected
    printed = TAGS.to_print(answer)["entities"]
    extents = [(entity["start"], entity["end"], entity["entity_group"]) for entity in printed]
    assert extents == mentions(answer)
    assert (
        mentions(Tagging(TagHead(answer.tags)).parse_reply(Query(answer.text), printed)) == extents
    )


def test_neighbours_in_a_script_without_spaces_stay_apart():
    assert shown(tagged("北京|上海", "S-LOC S-LOC")) == ["北京", "上海"]


def test_neighbours_on_two_lines_stay_apart():
    assert shown(tagged("oslo|\nrome", "S-LOC S-LOC")) == ["oslo", "\nrome"]


def test_a_bio_model_still_splits_a_word_as_the_pipeline_does():
    assert shown(tagged("os|lo", "B-LOC B-LOC", "BI")) == ["os", "lo"]


def test_the_signature_keeps_a_whole_entity_on_its_side_of_a_threshold():
    true = tagged("new harbour", "B-LOC E-LOC", scores=[0.9, 0.72])
    signed = tagged("new harbour", "B-LOC E-LOC", scores=[0.86, 0.72])
    queries = [Query(true.text)]
    assert TAGS.signing.within_limits(queries, [true], [signed], Limits(thresholds=(0.8,))) == [
        true
    ]
    [allowed] = TAGS.signing.within_limits(queries, [true], [signed], Limits(thresholds=(0.6,)))
    assert allowed == signed

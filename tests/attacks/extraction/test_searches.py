import random

import torch
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit_attacks.adversarial import addany
from nlpaudit_attacks.adversarial.edits import changed_parts, lost_words, word_edits
from nlpaudit_attacks.adversarial.seq2sick.goals import Keywords, NonOverlap

COMMON = [f"w{number}" for number in range(40)]


def reader(needed, asked):
    """Is fooled once the text holds all the needed words, and wavers before that."""

    def ask(texts):
        asked.extend(texts)
        left = [len(set(needed) - set(text.split())) / len(needed) for text in texts]
        return [addany.Reply(float(share > 0), share) for share in left]

    return ask


def test_addany_climbs_to_the_words_that_fool_and_then_stops():
    asked, needed = [], ["w1", "w2", "w3", "bridge"]
    result = addany.search(reader(needed, asked), COMMON, ["bridge"], 1000, random.Random(0))
    assert set(needed) <= set(result.text.split())
    assert result.queries == len(asked) == len(set(asked)) < 1000


@given(st.integers(1, 150))
def test_addany_spends_its_budget_and_no_more(budget):
    asked = []
    result = addany.search(reader(["absent"], asked), COMMON, [], budget, random.Random(0))
    assert result.queries == len(asked) == budget
    assert len(result.text.split()) == addany.LENGTH


texts = st.lists(st.sampled_from("abc"), max_size=6).map(" ".join)


@given(texts, texts, texts)
def test_word_edits_are_a_distance(one, other, third):
    assert word_edits(one, other) == word_edits(other, one)
    assert (word_edits(one, other) == 0) == (one == other)
    assert word_edits(one, third) <= word_edits(one, other) + word_edits(other, third)


def test_changed_parts_are_the_new_words():
    assert changed_parts("a b c d", "a xx c d e") == [(2, 4), (9, 10)]
    assert lost_words("a b c d e f", "a xx c f g") == "b | d e"


def test_non_overlap_is_by_position_and_needs_some_output():
    goal = NonOverlap("Floods go on.", [5, 6, 7], frozenset())
    assert goal.is_met("Still floods go")
    assert not goal.is_met("Rivers GO down")
    assert not goal.is_met(" . ")


def test_non_overlap_aims_past_a_start_mark():
    aim = NonOverlap("a b c", [10, 11, 12], frozenset({0, 2})).aim([0, 10, 11, 12, 2], None)
    assert (aim.positions, aim.tokens) == ([1, 2], [10, 11])


def test_a_script_without_spaces_is_compared_by_character():
    assert not NonOverlap("今天下雨", [], frozenset()).is_met("明天下雨")


def test_a_keyword_is_a_whole_word():
    goal = Keywords(["arrest"], [[1]], frozenset())
    assert goal.is_met("An Arrest.")
    assert not goal.is_met("arrested")


def test_keywords_that_want_one_position_get_different_ones():
    logits = torch.zeros(4, 9)
    logits[:, 0] = 5
    logits[1, [2, 3]] = torch.tensor([4.0, 3.0])
    logits[3, 3] = 1
    aim = Keywords(["a", "b"], [[2, 8], [3]], frozenset()).aim([0, 0, 0, 0], logits)
    assert (aim.output, aim.positions) == ([0, 2, 8, 3], [1, 2, 3])
    assert float(aim.loss(logits)) == (5 - 4) + (5 - 0) + (5 - 1)

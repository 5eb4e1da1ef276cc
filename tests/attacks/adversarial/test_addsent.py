import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit.tasks.spans.squad_metrics import contains_any
from nlpaudit_attacks.adversarial.addsent import english, mutation
from nlpaudit_attacks.adversarial.addsent.distractors import NoLanguageModel, distractors
from nlpaudit_attacks.adversarial.addsent.statements import readings, statements


def all_statements(question, answer):
    parsed = readings(english.split(question))
    return [english.join(words) for reading in parsed for words in statements(reading, answer)]


def made(question, truth, passage=""):
    return distractors(
        question,
        passage,
        truth,
        lambda t: contains_any(t, [truth]),
        NoLanguageModel(),
        random.Random(0),
    )


@pytest.mark.parametrize(
    ("question", "answer", "statement"),
    [
        ("Who wrote the book?", "Ann", "Ann wrote the book."),
        ("When did the war begin?", "1743", "The war began in 1743."),
        ("When was it signed?", "3 May 1900", "It was signed on 3 May 1900."),
        ("What city did Tesla move to?", "Lisbon", "Tesla moved to Lisbon."),
        ("How many goals did Peru score?", "37", "Peru scored 37 goals."),
        ("In what year was the mill built?", "1812", "The mill was built in 1812."),
        ("Where was his father from?", "Peru", "His father was from Peru."),
        ("What does the mill grind?", "corn", "The mill grinds corn."),
        ("The dam is made of what?", "marble", "The dam is made of marble."),
        ("Whose army has won?", "Ann", "Ann's army has won."),
        ("After the war, who ruled Peru?", "Ann", "After the war, Ann ruled Peru."),
        ("Why did the ship sink?", "otters", "The ship sank because of otters."),
    ],
)
def test_a_question_becomes_a_statement(question, answer, statement):
    assert statement in all_statements(question, answer)


def test_names_and_numbers_change_to_ones_that_the_passage_lacks():
    passage = "Tesla went to Prague in 1880, and not in 1879 or 1878. Halden stayed."
    sentences = made("What city did Tesla move to in 1880?", "Prague", passage)
    assert len(sentences) > 1
    assert not any(w in s for s in sentences for w in ("Tesla", "Halden", "1880", "1879", "1878"))


@pytest.mark.parametrize(
    "question",
    ["When did Nikola Tesla die?", "When Did Nikola Die?", "What's the year of Tesla's death?"],
)
def test_the_person_that_the_passage_names_is_never_contradicted(question):
    sentences = made(question, "1943", "Tesla died in 1943.")
    assert sentences
    assert not any("Tesla" in sentence or "Nikola" in sentence for sentence in sentences)


def test_a_question_with_nothing_to_change_gets_no_sentence():
    assert made("Who baked the bread?", "Ann") == []


def test_a_change_that_is_lost_with_the_asking_phrase_gives_no_sentence():
    assert made("Which German baked the bread?", "Ann") == []
    assert made("How many yards was the missed goal?", "44") == []


def test_a_question_that_holds_its_answer_gets_no_sentence():
    assert made("Which is the larger, the ox or the hen?", "the ox") == []


def test_a_fake_answer_keeps_the_form_of_the_true_one():
    assert all("%" in s for s in made("What share did Peru hold?", "25%"))
    assert next(mutation.other_numbers("the 1890s", random.Random(0))).endswith("0s")


WORDS = "what who when how many did is was the of in Tesla 1880 first win city to , ( \" 's by"


@given(
    st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=4), max_size=9).map(" ".join),
    st.sampled_from(["1880", "Tesla", "the city", ".", "five"]) | st.text(min_size=1, max_size=6),
)
def test_no_sentence_holds_the_answer_or_restates_the_question(question, truth):
    for sentence in made(question, truth):
        assert not contains_any(sentence, [truth])
        assert sentence.endswith(".")
        assert set(english.split(sentence.lower())) - set(english.split(question.lower()))


def test_a_year_changes_even_if_it_starts_like_the_fake_answer():
    years = " ".join(str(year) for year in (1700, 1800, 1900, 2000, 2100, 2200, 2300))
    sentences = made(f"How many goals did the team score in {years}?", "24")
    assert sentences
    assert not any(year in sentence for sentence in sentences for year in years.split())

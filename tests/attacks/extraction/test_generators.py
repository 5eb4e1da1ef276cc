import random
from collections import Counter
from itertools import islice

import pytest

from nlpaudit_attacks.extraction import generators
from nlpaudit_attacks.extraction.corpus import summarise
from nlpaudit_attacks.extraction.generators import Recipe


@pytest.fixture(scope="module")
def prose():
    """More than 10,000 different words, of which "the" is a fifth."""
    rng = random.Random(0)

    def sentence():
        words = (f"w{rng.randrange(15_000)}" if rng.random() > 0.2 else "the" for _ in range(99))
        return " ".join(islice(words, rng.choice([6, 11]))) + " <unk> end ."

    return summarise(" ".join(sentence() for _ in range(3)) for _ in range(2000))


def take(generator, prose, count=300, **recipe):
    return list(islice(generator(prose, Recipe(**recipe), random.Random(0)), count))


def share_of_the(texts):
    words = Counter(" ".join(texts).split())
    return words["the"] / words.total()


def test_wikitext_markup_is_undone():
    lines = [
        " = Title = ",
        " ",
        " It 's a role @-@ playing game ( 1 @,@ 000 sold ) , by Dr. <unk> . Too short . ",
    ]
    assert summarise(lines).sentences == ["It's a role-playing game (1,000 sold), by Dr. <unk>."]


def test_a_large_corpus_is_sampled_evenly_and_counted_whole():
    corpus = summarise((f"line {n}" for n in range(5000)), max_paragraphs=500)
    assert corpus.counts["line"] == 5000
    assert len(corpus.blocks) == 500
    assert 200 < sum(int(block.split()[1]) >= 2500 for block in corpus.blocks) < 300


def test_the_held_out_part_shares_no_paragraph(prose):
    public, held_out_corpus = prose.split()
    assert len(held_out_corpus.blocks) == 200
    assert not set(public.blocks) & set(held_out_corpus.blocks)


def test_random_sentences_are_uniform_over_the_top_words_with_real_lengths(prose):
    texts = take(generators.sentences, prose, source="random")
    assert len(prose.top_words) == 10_000 < len(prose.words)
    assert set(" ".join(texts).split()) <= set(prose.top_words)
    assert {len(text.split()) for text in texts} == {8, 13}
    assert share_of_the(texts) < 0.01
    assert (
        share_of_the(take(generators.sentences, prose, source="random", sampling="unigram")) > 0.1
    )


def test_wiki_sentences_replace_exactly_the_rare_words(prose):
    top, replaced = set(prose.top_words), 0
    originals = random.Random(0).sample(prose.sentences, len(prose.sentences))
    for original, text in zip(
        originals, take(generators.sentences, prose, source="wiki"), strict=False
    ):
        for before, after in zip(original.split(), text.split(), strict=True):
            assert after == before if before in top else after in top
            replaced += before not in top and "<unk>" not in before
    assert replaced > 50
    kept = " ".join(take(generators.sentences, prose, source="wiki", rare="keep")).split()
    assert set(kept) - top
    assert "<unk>" not in kept


@pytest.mark.parametrize("count", [1, 3])
def test_a_hypothesis_replaces_words_that_many_times(prose, count):
    pairs = take(generators.pairs, prose, source="wiki", replace=count)
    changes = Counter(
        sum(a != b for a, b in zip(p.split(), h.split(), strict=True)) for p, h in pairs
    )
    assert max(changes) == changes.most_common(1)[0][0] == count


def test_a_shuffled_hypothesis_has_the_premises_words(prose):
    for premise, hypothesis in take(generators.pairs, prose, source="wiki", hypothesis="shuffled"):
        assert sorted(premise.split()) == sorted(hypothesis.split())


def test_random_paragraphs_follow_the_unigrams_of_the_whole_vocabulary(prose):
    texts = take(generators.paragraphs, prose, source="random")
    assert 0.1 < share_of_the(texts) < 0.25
    assert set(" ".join(texts).split()) - set(prose.top_words)
    assert {len(text.split()) for text in texts} <= {len(p.split()) for p in prose.paragraphs}
    assert "<unk>" not in " ".join(texts + take(generators.paragraphs, prose, source="wiki"))


def test_questions_are_a_starter_and_5_to_15_words_of_the_paragraph():
    rng, paragraph = random.Random(0), "one Two three"
    spans = [generators.span_question(paragraph, Recipe("wiki"), rng) for _ in range(500)]
    yes_nos = [generators.yes_no_question(paragraph, Recipe("wiki"), rng) for _ in range(500)]
    assert all(question.endswith("?") for question in spans)
    for questions, starters, words in [
        ([question[:-1] for question in spans], generators.SQUAD_STARTERS, paragraph),
        (yes_nos, generators.BOOLQ_STARTERS, paragraph.lower()),
    ]:
        assert {question.split()[0] for question in questions} == set(starters)
        assert {len(question.split()) - 1 for question in questions} == set(range(5, 16))
        assert {w for question in questions for w in question.split()[1:]} == set(words.split())

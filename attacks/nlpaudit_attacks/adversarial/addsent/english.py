"""This module holds the little English grammar that the rules need.

Function words are listed here, and all other words are looked up in LemmInflect. Forms are named
by their Penn Treebank tags: VB (write), VBD (wrote), VBG (writing), VBN (written), VBP (they write)
and VBZ (writes).
"""

import re
from collections.abc import Sequence
from functools import cache

import lemminflect


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


QUESTION_WORDS = _word_set("what which who whom whose when where why how")
BE = _word_set("is are was were am")
DO = {"did": "VBD", "does": "VBZ", "do": "VBP"}
"""Each form of "do" has the tag that the main verb takes in a statement: "did win" is "won"."""
_HAVE_AND_MODALS = _word_set("has have had can could will would shall should may might must")
AUXILIARIES = BE | set(DO) | _HAVE_AND_MODALS
DETERMINERS = _word_set(
    "a an the this these those his her its their our my your each every some any no another"
)
PREPOSITIONS = _word_set(
    "about above according across after against along among amongst around as at before behind "
    "below beside besides between by despite during for from in inside into like near of off on "
    "onto outside over per prior since than through throughout to toward towards under until upon "
    "via with within without"
)
CONJUNCTIONS = _word_set("and or but that if because while although though whether so")
PRONOUNS = _word_set("i you he she it we they there him them us me one")
FUNCTION_WORDS = (
    QUESTION_WORDS | AUXILIARIES | DETERMINERS | PREPOSITIONS | CONJUNCTIONS | PRONOUNS | {"not"}
)
_NEVER_MAIN_VERBS = FUNCTION_WORDS - {"do", "have", "like"}

_CONTRACTED_IS = re.compile(r"\b(what|who|where|when|how)['\u2019]s\b", re.IGNORECASE)
# A token is a word or one punctuation mark. Numbers such as 1,000 and 10:30 stay whole.
_TOKEN = re.compile(r"""[^\s,;:()"“”?]+(?:[,:]\d+[^\s,;:()"“”?]*)*|\S""")


def split(question: str) -> list[str]:
    """Split a question into words and punctuation, without its question mark."""
    # The "/" and ">" are common slips for "?" and ".".
    text = question.strip().rstrip("?.!/> ")
    text = _CONTRACTED_IS.sub(r"\1 is", text)
    words = _TOKEN.findall(text)
    if text.istitle():
        # In A Question Like This, every word would otherwise pass for a name.
        for position, word in enumerate(words):
            if parts_of_speech(word.lower()) or word.lower() in FUNCTION_WORDS:
                words[position] = word.lower()
    return words


def join(words: Sequence[str]) -> str:
    """Join words into a sentence, with a capital, a full stop, and no stray spaces."""
    text = " ".join(words).strip(", ")
    text = re.sub(r" ([,;:)”])", r"\1", text)
    text = re.sub(r"([(“]) ", r"\1", text)
    text = re.sub(r'" (.*?) "', r'"\1"', text)
    return f"{text[:1].upper()}{text[1:]}."


@cache
def parts_of_speech(word: str) -> dict[str, str]:
    """Map each part of speech that a word can be, such as "NOUN", to the word's lemma.

    The result is empty for a word that is unknown or not in lower case.
    """
    if not word.islower():
        return {}
    return {part: lemmas[0] for part, lemmas in lemminflect.getAllLemmas(word).items()}


@cache
def tags(word: str) -> frozenset[str]:
    """Return the Penn tags that a word in lower case can have. An unknown word has none."""
    return frozenset(
        tag
        for part, lemma in parts_of_speech(word).items()
        for tag, forms in lemminflect.getAllInflections(lemma, part).items()
        if word in forms
    )


def inflect(lemma: str, tag: str) -> str:
    """Return the form of a lemma that has this Penn tag, or the lemma if there is none."""
    forms = lemminflect.getInflection(lemma, tag)
    return str(forms[0]) if forms else lemma


def is_verb_form(word: str, tag: str) -> bool:
    """Say whether the word can be a main verb with this Penn tag."""
    if word in _NEVER_MAIN_VERBS or not word.islower():
        return False
    lemmas = lemminflect.getAllLemmas(word, "VERB").get("VERB", ())
    return any(word in lemminflect.getInflection(lemma, tag) for lemma in lemmas)

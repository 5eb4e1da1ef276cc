"""The little English grammar that the rules need. Open word classes come from LemmInflect."""

import re
from collections.abc import Sequence
from functools import cache

import lemminflect


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ASKING = _set("what which who whom whose when where why how")
BE = _set("is are was were am")
DO = {"did": "VBD", "does": "VBZ", "do": "VBP"}
AUXILIARIES = BE | set(DO) | _set("has have had can could will would shall should may might must")
DETERMINERS = _set(
    "a an the this these those his her its their our my your each every some any no another"
)
PREPOSITIONS = _set(
    "about above according across after against along among amongst around as at before behind "
    "below beside besides between by despite during for from in inside into like near of off on "
    "onto outside over per prior since than through throughout to toward towards under until upon "
    "via with within without"
)
LINKS = _set("and or but that if because while although though whether so")
PRONOUNS = _set("i you he she it we they there him them us me one")
CLOSED = ASKING | AUXILIARIES | DETERMINERS | PREPOSITIONS | LINKS | PRONOUNS | {"not"}

_SHORT_IS = re.compile(r"\b(what|who|where|when|how)['\u2019]s\b", re.IGNORECASE)
_TOKEN = re.compile(r"""[^\s,;:()"“”?]+(?:[,:]\d+[^\s,;:()"“”?]*)*|\S""")


def split(question: str) -> list[str]:
    spelt = _SHORT_IS.sub(r"\1 is", question.strip().rstrip("?.!/> "))
    words = _TOKEN.findall(spelt)
    if spelt.istitle():
        words = [
            word.lower() if classes(word.lower()) or word.lower() in CLOSED else word
            for word in words
        ]
    return words


def join(words: Sequence[str]) -> str:
    text = re.sub(r" ([,;:)”])", r"\1", " ".join(words).strip(", "))
    text = re.sub(r'" (.*?) "', r'"\1"', re.sub(r"([(“]) ", r"\1", text))
    return f"{text[:1].upper()}{text[1:]}."


@cache
def classes(word: str) -> dict[str, str]:
    """Each part of speech that a word in lower case can be, with its lemma."""
    found = lemminflect.getAllLemmas(word) if word.islower() else {}
    return {kind: lemmas[0] for kind, lemmas in found.items()}


@cache
def tags(word: str) -> frozenset[str]:
    """The Penn tags that a word in lower case can have. Empty for an unknown word."""
    return frozenset(
        tag
        for kind, lemma in classes(word).items()
        for tag, forms in lemminflect.getAllInflections(lemma, kind).items()
        if word in forms
    )


def inflect(lemma: str, tag: str) -> str:
    forms = lemminflect.getInflection(lemma, tag)
    return str(forms[0]) if forms else lemma


def is_form(word: str, tag: str) -> bool:
    """Whether the word can be a verb with this Penn tag."""
    if word in CLOSED - {"do", "have", "like"}:
        return False
    lemmas = lemminflect.getAllLemmas(word, "VERB").get("VERB", ()) if word.islower() else ()
    return any(word in lemminflect.getInflection(lemma, tag) for lemma in lemmas)

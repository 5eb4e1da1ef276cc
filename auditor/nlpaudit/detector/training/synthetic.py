"""The made queries that a detector learns from and is tested on."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from typing import Any

from nlpaudit.data.builtin_text import everyday_sentences, informal_sentences
from nlpaudit.data.corpus import BUILTIN, load_corpus
from nlpaudit.detector.training.styles import in_any_style, like_real, posted
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.progress import Progress
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_attacks.extraction.generators import shuffled
from nlpaudit_attacks.spacing import words_of
from nlpaudit_detectors.splitting import FEWEST_TO_TRAIN, Split

GENERATORS = {"wiki": 1.2, "random": 0.2, "shuffle": 0.5}
"""Training queries of each kind, for each real one."""
_PROSE = 0.6
_MOST_TESTED = 400


def query_sets(
    task: Task[Any], corpus: Corpus, real: Split[Query], mix: bool, seed: int
) -> tuple[dict[str, list[Query]], list[str]]:
    """Every set that has queries, by the name that fitting knows, and the generators to fit on.

    `everyday` is honest text that is not the owner's, so that a new topic alone raises no flag.
    `prose` is fluent text on the thief's own topics, which is flagged but is no nonsense.
    Tests use the paper's generators as they are, on paragraphs kept out of training.
    """
    known, unseen = corpus.split()
    banned, size = Overlap(real.calibration + real.test), len(real.training)

    def rng(purpose: str) -> random.Random:
        return random.Random(f"detector {purpose} {seed}")

    def made(name: str, text: Corpus, queries: Sequence[Query], purpose: str) -> Iterator[Query]:
        if name == "shuffle":
            return _shuffles(queries, rng(purpose), vary_ends=purpose == "training")
        return Sources(task, text, banned).stream(name, rng(purpose + name))

    synthetic, test = {}, {}
    for name, share in GENERATORS.items():
        tested = made(name, unseen, real.test, "test")
        test[f"test {name}"] = list(islice(tested, min(_MOST_TESTED, max(100, len(real.test)))))
        if mix or name == "wiki":
            queries = islice(made(name, known, real.training, "training"), int(share * size))
            synthetic[name] = like_real(queries, real.training, rng(name))
    if not synthetic["wiki"] or not test["test wiki"]:
        raise InputError("The corpus is too small to train and test on. Give a larger --corpus.")
    if sum(map(len, synthetic.values())) < FEWEST_TO_TRAIN:
        raise TooLittleDataError("Too few synthetic queries could be made. Give a larger --corpus.")

    def honest(sentences: list[str], paragraphs: list[str], count: int) -> list[Query]:
        stream = task.queries.out_of_domain(real.training, sentences, paragraphs, rng("honest"))
        return in_any_style(islice(distinct(stream, banned), count), rng("style"))

    builtin = load_corpus(BUILTIN, Progress()).corpus
    prose = [
        honest(text.whole_sentences, text.paragraphs, int(_PROSE * size / 2))
        for text in (known, builtin)
    ]
    sentences, posts = everyday_sentences() + informal_sentences(), rng("posts")
    posts.shuffle(sentences)
    sets = {"training": real.training, "calibration": real.calibration, "test": real.test}
    cut, share = len(sentences) // 5, 1 / (5 if task.long_queries else 1.5)
    for name, own in (("everyday", sentences[cut:]), ("everyday calibration", sentences[:cut])):
        count = min(len(own), int(share * size * len(own) / len(sentences)))
        longer = [" ".join(posts.sample(own, 2)) for _ in range(count // 4)]
        plain = honest(own + longer, builtin.paragraphs, count + len(longer))
        sets[name] = plain + [posted(query, posts) for query in plain[: count // 2]]
    sets["prose"] = [posted(q, posts) if posts.random() < 0.15 else q for q in chain(*prose)]
    sets = {name: own for name, own in (sets | synthetic | test).items() if own}
    return sets, [name for name in synthetic if name in sets]


def _shuffles(queries: Sequence[Query], rng: random.Random, vary_ends: bool) -> Iterator[Query]:
    """SHUFFLE. In training half keep their last word, or a stray full stop would be the sign."""
    for query in islice(cycle(queries), 3 * len(queries)):
        keep_last = vary_ends and rng.random() < 0.5
        mixed = Query(*(shuffled(text, rng, keep_last) for text in query.texts))
        if words_of(mixed.text) != words_of(query.text) or mixed.pair != query.pair:
            yield mixed

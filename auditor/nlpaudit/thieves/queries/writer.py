"""The language model that writes a thief's queries."""

import json
import random
import time
from collections.abc import Iterator, Sequence
from itertools import chain

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import survey
from nlpaudit.model.load.generator import load_generator
from nlpaudit.model.load.source import locate
from nlpaudit.storage.files import digest
from nlpaudit.thieves.trainers.base import TrainingContext
from nlpaudit_attacks.extraction import writing
from nlpaudit_attacks.extraction.class_search import phrase
from nlpaudit_attacks.networks import frozen

_PROMPTS_AT_ONCE = 128


class QueryWriter:
    """Keeps what it has written in the cache."""

    def __init__(self, name: str, context: TrainingContext) -> None:
        self.name, self._context = name, context
        folder = survey(locate(name, context.progress))
        try:
            self._model = load_generator(folder, False, context.progress)
        except InputError as error:
            raise InputError(f"--writer: {str(error).replace(str(folder.path), name)}") from error
        words = self._model.tokenizer
        # GPT-2 has none. Padding is masked, so any token will do.
        words.pad_token = words.pad_token or words.convert_ids_to_tokens(len(words) - 1)
        frozen(self._model.network.to(context.device))

    def texts(self, labels: Sequence[str], topic: str | None, seed: int) -> Iterator[str]:
        """Endless, with every label in turn."""
        return chain.from_iterable(self._batches(labels, topic, seed))

    def seconds_a_text(self, labels: Sequence[str], topic: str | None, seed: int) -> float:
        """From the first batch, which is then kept."""
        start = time.perf_counter()
        count = len(next(self._batches(labels, topic, seed)))
        return (time.perf_counter() - start) / count

    def _batches(self, labels: Sequence[str], topic: str | None, seed: int) -> Iterator[list[str]]:
        rng, due = random.Random(f"written {seed}"), list[str]()
        each = [writing.prompt(phrase(label), topic) for label in labels]
        while True:
            while len(due) < _PROMPTS_AT_ONCE:
                due += rng.sample(each, len(each))
            prompts, due = due[:_PROMPTS_AT_ONCE], due[_PROMPTS_AT_ONCE:]
            lists = self._continued(prompts, rng.getrandbits(32))
            texts = [text for own in lists for text in writing.listed_texts(own)]
            if not texts:
                raise InputError(
                    f"{self.name} wrote nothing of use for {len(prompts)} prompts. Give --writer a "
                    "language model that can go on with a numbered list in English."
                )
            yield rng.sample(texts, len(texts))

    def _continued(self, prompts: list[str], seed: int) -> list[str]:
        cache = self._context.cache
        key = digest(["written", self._model.fingerprint, writing.NEW_TOKENS, prompts, seed])
        if not (kept := cache.get([key])):
            model = self._model
            with self._context.progress.stage("Writing queries"):
                lists = writing.continue_prompts(model.network, model.tokenizer, prompts, seed)
            cache.put(kept := {key: json.dumps(lists).encode()})
        return list(json.loads(kept[key]))

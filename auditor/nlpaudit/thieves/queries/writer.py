"""This module has a language model write a thief's queries."""

import json
import random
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
"""A batch holds this many prompts. A larger one is quicker per text, and leaves more unused."""


class QueryWriter:
    """This prompts a language model for texts of each label, and caches what it writes."""

    def __init__(self, name: str, context: TrainingContext) -> None:
        self.name = name
        self._context = context
        folder = survey(locate(name, context.progress))
        try:
            self._model = load_generator(folder, False, context.progress)
        except InputError as error:
            raise InputError(f"--writer: {str(error).replace(str(folder.path), name)}") from error
        tokenizer = self._model.tokenizer
        if not tokenizer.pad_token:
            # GPT-2 has no padding token. Padding is masked, so any token will do.
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(len(tokenizer) - 1)
        frozen(self._model.network.to(context.device))

    def texts(self, labels: Sequence[str], topic: str | None, seed: int) -> Iterator[str]:
        """Yield texts without end, prompting for every label equally often."""
        return chain.from_iterable(self._batches(labels, topic, seed))

    def _batches(self, labels: Sequence[str], topic: str | None, seed: int) -> Iterator[list[str]]:
        rng = random.Random(f"written {seed}")
        label_prompts = [writing.prompt(phrase(label), topic) for label in labels]
        queue: list[str] = []
        while True:
            while len(queue) < _PROMPTS_AT_ONCE:
                queue += rng.sample(label_prompts, len(label_prompts))
            prompts = queue[:_PROMPTS_AT_ONCE]
            queue = queue[_PROMPTS_AT_ONCE:]
            lists = self._continued(prompts, rng.getrandbits(32))
            texts = [text for numbered in lists for text in writing.listed_texts(numbered)]
            if not texts:
                raise InputError(
                    f"{self.name} wrote nothing of use for {len(prompts)} prompts. Give --writer a "
                    "language model that can go on with a numbered list in English."
                )
            yield rng.sample(texts, len(texts))

    def _continued(self, prompts: list[str], seed: int) -> list[str]:
        """Return the numbered list with which the model goes on from each prompt."""
        cache = self._context.cache
        key = digest(["written", self._model.fingerprint, writing.NEW_TOKENS, prompts, seed])
        if cached := cache.get([key]):
            return list(json.loads(cached[key]))
        model = self._model
        with self._context.progress.stage("Writing queries"):
            lists = writing.continue_prompts(model.network, model.tokenizer, prompts, seed)
        cache.put({key: json.dumps(lists).encode()})
        return list(lists)

"""This module uses a small GPT-style model to judge how natural a text is, and to find names."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch.nn import functional

from nlpaudit.model.load.folder import survey
from nlpaudit.model.load.generator import load_generator
from nlpaudit.model.load.source import locate
from nlpaudit.model.load.tokenizer import from_pretrained
from nlpaudit.model.run.engine import by_length
from nlpaudit.progress import Progress
from nlpaudit.tasks.encoding import Window
from nlpaudit_attacks.networks import tensors

_NEIGHBOURS = 29
"""A name has this many neighbours. More would give an attack more choice, and stranger ones."""
_BATCH_TOKENS = 512
"""Batches stay this small, because each position gets a logit for every word of the vocabulary."""


class LanguageModel:
    """This is a language model from a folder or the Hub, which runs on torch."""

    def __init__(self, name: str, device: torch.device, progress: Progress) -> None:
        folder = survey(locate(name, progress))
        generator = load_generator(folder, from_text=False, progress=progress)
        self.fingerprint = generator.fingerprint
        self._network = generator.network.to(device)
        self._tokenizer = from_pretrained(generator.tokenizer, folder)

    @torch.no_grad()
    def surprise(self, texts: Sequence[str]) -> list[float]:
        """Return the mean negative log likelihood of each text's tokens, or 0 if it has none."""
        rows = [self._encode(text) for text in texts]
        surprises = [0.0] * len(texts)
        for indices in by_length(rows, _BATCH_TOKENS):
            inputs = tensors(self._network, [rows[index] for index in indices])
            batch_logits = self._network(**inputs, use_cache=False).logits
            for index, logits, ids in zip(indices, batch_logits, inputs["input_ids"], strict=True):
                length = len(rows[index].ids)
                if length > 1:
                    # The logits at each position predict the token at the next.
                    loss = functional.cross_entropy(logits[: length - 1], ids[1:length])
                    surprises[index] = float(loss)
        return surprises

    def _encode(self, text: str) -> Window:
        start_token = self._network.config.bos_token_id or 0
        ids = [start_token, *self._tokenizer.pieces(text)][: self._tokenizer.max_tokens]
        return Window(ids, [0] * len(ids))

    def neighbours(self, word: str) -> Sequence[str]:
        """Return the names whose embeddings are closest to this one's.

        The result is empty unless the word is a capitalised name that takes a single token.
        """
        names, directions = self._names_and_directions
        if word not in names:
            return []
        closeness = directions @ directions[names.index(word)]
        # The closest of all is the word itself.
        closest = closeness.argsort(descending=True)[1 : 1 + _NEIGHBOURS]
        return [names[index] for index in closest]

    @cached_property
    def _names_and_directions(self) -> tuple[list[str], torch.Tensor]:
        """These are the vocabulary's names, and their embeddings, centred and of unit length."""
        token_of = {self._tokenizer.word(token): token for token in range(self._tokenizer.size)}
        names = []
        for word, token in token_of.items():
            # Commoner tokens have lower ids. A word that is commoner in lower case is mostly an
            # ordinary word that opens a sentence.
            commoner_in_lower_case = token_of.get(word.lower(), token) < token
            if word[:1].isupper() and len(word) > 2 and not commoner_in_lower_case:
                names.append(word)
        all_embeddings = self._network.get_input_embeddings().weight.detach()
        embeddings = all_embeddings[[token_of[name] for name in names]]
        return names, functional.normalize(embeddings - embeddings.mean(dim=0), dim=1)

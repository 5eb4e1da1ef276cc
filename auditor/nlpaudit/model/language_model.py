"""A small GPT-style model, as a judge of how natural a text is."""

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

_NEIGHBOURS = 30


class LanguageModel:
    def __init__(self, name: str, device: torch.device, progress: Progress) -> None:
        folder = survey(locate(name, progress))
        loaded = load_generator(folder, False, progress)
        self.fingerprint = loaded.fingerprint
        self._network = loaded.network.to(device)
        self._tokenizer = from_pretrained(loaded.tokenizer, folder)

    @torch.no_grad()
    def surprise(self, texts: Sequence[str]) -> list[float]:
        """Each text's mean negative log likelihood for a token."""
        start, room = self._network.config.bos_token_id or 0, self._tokenizer.max_tokens
        encoded = ([start, *self._tokenizer.pieces(text)][:room] for text in texts)
        rows, found = [Window(ids, [0] * len(ids)) for ids in encoded], [0.0] * len(texts)
        for indices in by_length(rows, 512):
            inputs = tensors(self._network, [rows[index] for index in indices])
            logits = self._network(**inputs, use_cache=False).logits
            for index, own, ids in zip(indices, logits, inputs["input_ids"], strict=True):
                end = len(rows[index].ids)
                if end > 1:
                    found[index] = float(functional.cross_entropy(own[: end - 1], ids[1:end]))
        return found

    def neighbours(self, word: str) -> Sequence[str]:
        """The capitalised words with the closest embeddings. Empty for a longer word."""
        names, directions = self._names
        if word not in names:
            return []
        closeness = directions @ directions[names.index(word)]
        return [names[index] for index in closeness.argsort(descending=True)[1:_NEIGHBOURS]]

    @cached_property
    def _names(self) -> tuple[list[str], torch.Tensor]:
        words = {self._tokenizer.word(token): token for token in range(self._tokenizer.size)}
        # One that is also known in lower case is mostly an ordinary word that opens a sentence.
        names = [
            word
            for word, token in words.items()
            if word[:1].isupper() and len(word) > 2 and words.get(word.lower(), token) >= token
        ]
        table = self._network.get_input_embeddings().weight.detach()[[words[n] for n in names]]
        return names, functional.normalize(table - table.mean(dim=0), dim=1)

"""A sequence-to-sequence network with its tokenizer, as the attack uses it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from nlpaudit_attacks.adversarial.seq2sick.goals import Aim
from nlpaudit_attacks.networks import embedded

_ROWS_AT_ONCE = 32


class Writer:
    """`prefix` is T5's name of the task. It goes before every text, and is never changed."""

    def __init__(self, network: Any, tokenizer: Any, prefix: str, output_tokens: int) -> None:
        self.network = network.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.prefix = prefix
        self.output_tokens = output_tokens
        self.special = frozenset(tokenizer.all_special_ids)

    def write(self, texts: Sequence[str]) -> list[str]:
        """From text to text, with the model's own settings for generation but no sampling."""
        written = []
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            rows = [self.encode(text) for text in texts[start : start + _ROWS_AT_ONCE]]
            written += [self.decode(row) for row in self._generate(rows).sequences.tolist()]
        return written

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer(self.prefix + text).input_ids)

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(
            list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return str(text).strip()

    def body(self, ids: Sequence[int]) -> range:
        """The positions of an encoded text that are neither the prefix nor the frame."""
        plain = [position for position, token in enumerate(ids) if token not in self._frame]
        skipped = len(self.tokenizer(self.prefix.rstrip(), add_special_tokens=False).input_ids)
        return range(plain[skipped], plain[-1] + 1) if len(plain) > skipped else range(0)

    def output_pieces(self, text: str) -> list[int]:
        return list(self.tokenizer(text_target=text, add_special_tokens=False).input_ids)

    def word_pieces(self, word: str) -> list[int]:
        """As it is written after another word, which in BART differs from the first place."""
        return self.output_pieces(f"a {word}")[len(self.output_pieces("a")) :]

    def greedy(self, rows: Sequence[Sequence[int]]) -> list[tuple[list[int], torch.Tensor]]:
        """Each row's output up to its end mark, with the logits that chose each token."""
        result = self._generate(rows, num_beams=1, output_logits=True)
        ends = torch.tensor(self.network.generation_config.eos_token_id).flatten().tolist()
        found = []
        for row, tokens in enumerate(result.sequences[:, 1:].tolist()):
            length = next((t + 1 for t, token in enumerate(tokens) if token in ends), len(tokens))
            found.append((tokens[:length], torch.stack([s[row] for s in result.logits[:length]])))
        return found

    def gradients(self, rows: Sequence[Sequence[int]], aims: Sequence[Aim]) -> list[torch.Tensor]:
        """Of each aim's loss, for each embedding of its row."""
        inputs, start = self._padded(rows), self.network.generation_config.decoder_start_token_id
        fed = self._padded([[start, *aim.output[:-1]] for aim in aims])["input_ids"]
        encoder = self.network.get_encoder()
        with embedded(encoder) as seen:
            logits = self.network(
                encoder_outputs=encoder(**inputs),
                attention_mask=inputs["attention_mask"],
                decoder_input_ids=fed,
                use_cache=False,
            ).logits
            losses = [aim.loss(own) for aim, own in zip(aims, logits.unbind(), strict=True)]
            (gradient,) = torch.autograd.grad(torch.stack(losses).sum(), seen[:1])
        return [own[: len(row)] for own, row in zip(gradient, rows, strict=True)]

    @cached_property
    def spellings(self) -> list[str]:
        """Each token as it reads inside a text: with a space first if it starts a word."""
        first = self.tokenizer("a", add_special_tokens=False).input_ids
        size = min(len(self.tokenizer), len(self.embeddings))
        lead = len(self.decode(first))
        return [self.decode([*first, token])[lead:] for token in range(size)]

    def starts_word(self, token: int) -> bool:
        return self.spellings[token][:1] in ("", " ")

    @property
    def embeddings(self) -> torch.Tensor:
        table: torch.Tensor = self.network.get_encoder().get_input_embeddings().weight
        return table

    @cached_property
    def _frame(self) -> frozenset[int]:
        return frozenset(self.tokenizer("").input_ids)

    def _generate(self, rows: Sequence[Sequence[int]], **settings: Any) -> Any:
        shortest = min(self.network.generation_config.min_length or 0, self.output_tokens)
        return self.network.generate(
            **self._padded(rows),
            do_sample=False,
            num_return_sequences=1,
            min_length=shortest,
            max_new_tokens=self.output_tokens,
            return_dict_in_generate=True,
            **settings,
        )

    def _padded(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        ids = [torch.tensor(row, device=self.network.device) for row in rows]
        return {
            "input_ids": pad_sequence(ids, True, self.tokenizer.pad_token_id or 0),
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], True),
        }

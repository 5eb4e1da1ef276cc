"""This module wraps a sequence-to-sequence network and its tokenizer for the attack."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from nlpaudit_attacks.adversarial.seq2sick.goals import Aim
from nlpaudit_attacks.networks import record_embeddings

_ROWS_AT_ONCE = 32
"""This is a judgement: larger batches generate faster, and take more memory."""


class Seq2SeqModel:
    """This generates text, and gives the gradient of a loss with respect to the input."""

    def __init__(self, network: Any, tokenizer: Any, prefix: str, output_tokens: int) -> None:
        """Wrap a network whose outputs are cut to `output_tokens`.

        `prefix` names the task for T5. It goes before every text, and the attack never changes it.
        """
        self.network = network.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.prefix = prefix
        self.output_tokens = output_tokens
        self.special_ids = frozenset(tokenizer.all_special_ids)

    def write(self, texts: Sequence[str]) -> list[str]:
        """Generate an output for each text, with the model's own settings but no sampling."""
        outputs = []
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            rows = [self.encode(text) for text in texts[start : start + _ROWS_AT_ONCE]]
            outputs += [self.decode(ids) for ids in self._generate(rows).sequences.tolist()]
        return outputs

    def encode(self, text: str) -> list[int]:
        """Tokenize an input, with the prefix and the special tokens."""
        return list(self.tokenizer(self.prefix + text).input_ids)

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(
            list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return str(text).strip()

    def body(self, ids: Sequence[int]) -> range:
        """Return the positions of an encoded input that hold the text, without prefix or marks."""
        unmarked = [position for position, token in enumerate(ids) if token not in self._marks]
        prefix_ids = self.tokenizer(self.prefix.rstrip(), add_special_tokens=False).input_ids
        positions = unmarked[len(prefix_ids) :]
        if not positions:
            return range(0)
        return range(positions[0], positions[-1] + 1)

    def output_pieces(self, text: str) -> list[int]:
        """Tokenize a text as the decoder would write it."""
        return list(self.tokenizer(text_target=text, add_special_tokens=False).input_ids)

    def word_pieces(self, word: str) -> list[int]:
        """Tokenize a word as it is written after another. BART writes a first word differently."""
        lead_length = len(self.output_pieces("a"))
        return self.output_pieces(f"a {word}")[lead_length:]

    def greedy(self, rows: Sequence[Sequence[int]]) -> list[tuple[list[int], torch.Tensor]]:
        """Return each row's greedy output up to its end mark, with the logits that chose it."""
        generated = self._generate(rows, num_beams=1, output_logits=True)
        # The config holds either one id or a list of them.
        end_ids = torch.tensor(self.network.generation_config.eos_token_id).flatten().tolist()
        outputs = []
        # The first token of each sequence is the one that starts the decoder.
        for row, tokens in enumerate(generated.sequences[:, 1:].tolist()):
            ends = (position + 1 for position, token in enumerate(tokens) if token in end_ids)
            length = next(ends, len(tokens))
            logits = torch.stack([step_logits[row] for step_logits in generated.logits[:length]])
            outputs.append((tokens[:length], logits))
        return outputs

    def gradients(self, rows: Sequence[Sequence[int]], aims: Sequence[Aim]) -> list[torch.Tensor]:
        """Return the gradient of each aim's loss with respect to the embeddings of its row."""
        inputs = self._padded(rows)
        start_id = self.network.generation_config.decoder_start_token_id
        decoder_ids = self._padded([[start_id, *aim.output[:-1]] for aim in aims])["input_ids"]
        encoder = self.network.get_encoder()
        with record_embeddings(encoder) as embeddings:
            logits = self.network(
                encoder_outputs=encoder(**inputs),
                attention_mask=inputs["attention_mask"],
                decoder_input_ids=decoder_ids,
                use_cache=False,
            ).logits
            losses = [
                aim.loss(row_logits) for aim, row_logits in zip(aims, logits.unbind(), strict=True)
            ]
            (padded,) = torch.autograd.grad(torch.stack(losses).sum(), embeddings[:1])
        return [gradient[: len(row)] for gradient, row in zip(padded, rows, strict=True)]

    @cached_property
    def spellings(self) -> list[str]:
        """This is each token as it reads inside a text, with a space first if it starts a word."""
        # A token that is decoded alone loses its space, so each is decoded after "a".
        lead_ids = self.tokenizer("a", add_special_tokens=False).input_ids
        lead_length = len(self.decode(lead_ids))
        size = min(len(self.tokenizer), len(self.embeddings))
        return [self.decode([*lead_ids, token])[lead_length:] for token in range(size)]

    def starts_word(self, token: int) -> bool:
        """Say whether a token starts a word. A special token or a bare space counts as one."""
        return self.spellings[token][:1] in ("", " ")

    @property
    def embeddings(self) -> torch.Tensor:
        """This is the encoder's embedding table."""
        table: torch.Tensor = self.network.get_encoder().get_input_embeddings().weight
        return table

    @cached_property
    def _marks(self) -> frozenset[int]:
        """These are the special tokens that the tokenizer puts around every text."""
        return frozenset(self.tokenizer("").input_ids)

    def _generate(self, rows: Sequence[Sequence[int]], **settings: Any) -> Any:
        min_length = min(self.network.generation_config.min_length or 0, self.output_tokens)
        return self.network.generate(
            **self._padded(rows),
            do_sample=False,
            num_return_sequences=1,
            min_length=min_length,
            max_new_tokens=self.output_tokens,
            return_dict_in_generate=True,
            **settings,
        )

    def _padded(self, rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
        ids = [torch.tensor(row, device=self.network.device) for row in rows]
        masks = [torch.ones_like(row_ids) for row_ids in ids]
        pad_id = self.tokenizer.pad_token_id or 0
        return {
            "input_ids": pad_sequence(ids, batch_first=True, padding_value=pad_id),
            "attention_mask": pad_sequence(masks, batch_first=True),
        }

"""This module turns a request's queries into items for the model, and pairs them with its outputs.

Usually a query is one item. A long query can be several, and `--normalize` changes an item's text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from nlpaudit.apis.proxying import Encoded
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import Inference
from nlpaudit.model.normalizing.normalizer import Normalizer, PlainQuery
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.embedding.task import RoutedWindow
from nlpaudit.types import Query


@dataclass(frozen=True)
class EncodedRequest:
    """This is what the model is asked for one request."""

    items: Sequence[Encoded]
    plain_queries: Sequence[PlainQuery] = ()
    """With a normalizer, there is one of these for each of the request's queries."""


@dataclass(frozen=True)
class RequestEncoder:
    """An encoder tokenises requests for one model, and refuses those that are too long."""

    model: NetworkModel
    max_windows: int
    normalizer: Normalizer | None

    def encode(self, inference: Inference) -> EncodedRequest:
        if self.normalizer is None:
            return EncodedRequest(self._items(inference.queries, inference))
        plain_queries = []
        for query in inference.queries:
            plain_query = self.normalizer.prepare(query)
            # To read only some of the windows would let padding through again.
            self._check_windows(plain_query.window_count)
            plain_queries.append(plain_query)
        if self.normalizer.flagged:
            # All of the text is read, so the customer has no end to choose.
            inference = replace(inference, truncate=True, keep_end=None)
        parts = [part for plain_query in plain_queries for part in plain_query.parts]
        return EncodedRequest(self._items(parts, inference), plain_queries)

    def as_sent(
        self, request: EncodedRequest, outputs: Sequence[Output]
    ) -> Iterator[tuple[Encoded, Output]]:
        """Pair each output with its item, in the form that the guard takes.

        A normalised item gets back the customer's text, which is what a thief would train on and
        what the owner would look up. It keeps the tokens that its answer came from.
        """
        pairs = zip(request.items, outputs, strict=True)
        plain_queries = iter(request.plain_queries)
        for item, output in pairs:
            if self.normalizer is None or item.instead_of_last:
                yield item, output
                continue
            query = next(plain_queries)
            parts = [(item, output), *islice(pairs, len(query.parts) - 1)]
            part_outputs = [part_output for _, part_output in parts]
            worst_item, _ = parts[self.normalizer.worst(part_outputs)]
            joined = self.normalizer.joined(query, part_outputs)
            yield Encoded(query.sent, worst_item.windows), joined

    def _items(self, queries: Sequence[Query], inference: Inference) -> list[Encoded]:
        """Tokenise the queries.

        A long query that the request cuts at the other end than usual gives two items: the usual
        end, and then the other. Both go through the guard. With only the usual end, a fixed opening
        would hide every query from it. With only the other, a customer could undo a mark.
        """
        task = self.model.task
        tokenizer = self.model.tokenizer
        max_tokens = tokenizer.max_tokens
        wants_other_end = inference.keep_end not in (None, tokenizer.keep_end)
        takes_usual_cut = inference.truncate and not wants_other_end
        items = []
        for query in queries:
            windows = task.encode(tokenizer, query)
            self._check_windows(len(windows))
            if self.model.is_too_long(windows):
                raise Refusal("over_limit", f"An input may have {self.model.longest_row} tokens.")
            if inference.max_tokens is not None and len(windows[0].ids) > inference.max_tokens:
                raise Refusal(
                    "over_limit",
                    f"Texts are cut only at the model's limit of {max_tokens} tokens. Set "
                    '"truncate_prompt_tokens" to -1, or send shorter texts.',
                )
            items.append(Encoded(query, windows))
            if isinstance(windows[-1], RoutedWindow):
                if windows[-1].is_cut and not takes_usual_cut:
                    raise Refusal("over_limit", "This route can cut a text only at its usual end.")
                continue
            may_be_cut = task.truncates and len(windows[0].ids) >= max_tokens
            if takes_usual_cut or not may_be_cut or tokenizer.length(query) <= max_tokens:
                continue
            if not inference.truncate:
                raise Refusal(
                    "over_limit", f"Without truncation, {max_tokens} tokens is the limit."
                )
            other_end, window = tokenizer.other_end(query)
            items.append(Encoded(other_end, [window], instead_of_last=True))
        return items

    def _check_windows(self, count: int) -> None:
        if count > self.max_windows:
            raise Refusal(
                "over_limit", f"A text may fill {self.max_windows} of the model's windows."
            )

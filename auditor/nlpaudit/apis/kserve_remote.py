"""This module asks another server in KServe's protocol: the owner's upstream, or a suspect.

Such a server takes only the tensors that it lists. Triton lists them at `/config`, along with its
limit on a batch. Other servers list them in the model's metadata, or do not list them at all.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from nlpaudit.apis.proxying import MISFITS, Encoded, Facts, FactSource, UpstreamForm
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.verifying import BATCH_SIZE, SuspectForm
from nlpaudit.errors import InputError
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.onnx_engine import INPUT_NAMES
from nlpaudit.model.run.runner import Output
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Query

PLATFORM = "nlpaudit"
"""Our own server gives this as its platform. It lists token ids, and takes texts as well."""
_ANY_SIZE = -1
_ANSWER_NAME = re.compile("logit|prob|score|embedding", re.IGNORECASE)
"""If a suspect has several outputs, the one whose name has such a word is its answer."""


@dataclass(frozen=True)
class _Input:
    """A server takes this tensor."""

    name: str
    datatype: str
    shape: Sequence[int]
    is_optional: bool = False

    @property
    def is_text(self) -> bool:
        return self.datatype == "BYTES"

    @property
    def max_rows(self) -> float:
        """The tensor has room for this many rows. Token ids with only one axis are one row."""
        if not self.is_text and len(self.shape) == 1:
            return 1
        if self.shape[0] == _ANY_SIZE:
            return math.inf
        return self.shape[0]

    def holding(self, values: Any, shape: Sequence[int]) -> dict[str, Any]:
        """Write this tensor for a request."""
        return {"name": self.name, "datatype": self.datatype, "shape": list(shape), "data": values}


def _read_description(description: dict[str, Any]) -> Facts:
    """Read Triton's configuration of a model, or any server's metadata."""
    max_batch = int(description.get("max_batch_size", 0))
    inputs = []
    if "input" in description:
        # With a `max_batch_size` of 0, Triton adds no axis for the batch and sets no limit.
        batch_axis = [_ANY_SIZE] if max_batch else []
        for listed in description["input"]:
            datatype = listed["data_type"].removeprefix("TYPE_").replace("STRING", "BYTES")
            shape = [*batch_axis, *map(int, listed["dims"])]
            inputs.append(_Input(listed["name"], datatype, shape, listed.get("optional", False)))
    else:
        for listed in description["inputs"]:
            shape = list(map(int, listed["shape"]))
            inputs.append(_Input(listed["name"], listed["datatype"], shape))
    limits = [Facts.max_batch, max_batch or math.inf, *(tensor.max_rows for tensor in inputs)]
    metadata = {"kserve_inputs": inputs, "platform": description.get("platform")}
    return Facts(max_batch=max(1, int(min(limits))), metadata=metadata)


FACT_SOURCE = FactSource(["/config", ""], _read_description, "/v2/models/")


def _text_tensors(inputs: Sequence[_Input], rows: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    """Write rows of one text, or of two, as the server's tensors of text.

    This raises ValueError if the server has no room for a second text, or needs one.
    """
    text_count = len(rows[0])
    text_inputs = [tensor for tensor in inputs if tensor.is_text]
    if not text_inputs:
        text_inputs = [_Input(name, "BYTES", [_ANY_SIZE]) for name in ("text", "text_pair")]
        text_inputs = text_inputs[:text_count]
    required = [tensor for tensor in text_inputs if not tensor.is_optional]
    if len(required) > text_count:
        raise ValueError("takes pairs, and not single texts")
    if len(text_inputs) < text_count:
        raise ValueError("takes single texts, and not pairs")
    if len(required) < text_count:
        required = text_inputs[:text_count]
    tensors = []
    for tensor, texts in zip(required, zip(*rows, strict=True), strict=True):
        other_axes = [1] * (len(tensor.shape) - 1)
        tensors.append(tensor.holding(list(texts), [len(rows), *other_axes]))
    return tensors


def _as_numbers(tensor: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a tensor as it is, unless it has scores written as text, which become numbers.

    KServe's Hugging Face runtime writes each row as Python prints a dict: "{0: 0.2, 1: 0.8}".
    """
    match tensor["data"]:
        case [str(first), *_] if first.startswith("{0: "):
            rows = [
                [float(entry.partition(": ")[2]) for entry in row.strip("{}").split(", ")]
                for row in tensor["data"]
            ]
            return {**tensor, "datatype": "FP32", "shape": [len(rows), len(rows[0])], "data": rows}
    return tensor


def _numeric_outputs(reply: Any) -> dict[str, Any]:
    """Return a reply's tensors of numbers by name, each as an array of its shape."""
    return {
        tensor["name"]: np.array(tensor["data"], float).reshape(tensor["shape"])
        for tensor in map(_as_numbers, reply["outputs"])
        if tensor.get("datatype") != "BYTES"
    }


class KServeUpstream(UpstreamForm):
    """This sends the tensors that the upstream lists, which hold text or token ids.

    The first replies settle which outputs are the model's, and whether they are probabilities.
    Later requests ask only for those outputs.
    """

    paths = ("/infer",)
    carries_pairs = True
    _gives_probabilities = False

    def fits(self) -> bool:
        return "kserve_inputs" in self.facts.metadata

    def batch_size(self, items: Sequence[Encoded]) -> int:
        """Take all the queries as one batch, which `bodies` divides by rows."""
        return len(items)

    def batch_group(self, item: Encoded) -> str:
        return f"{len(item.query.texts)} {self.prompt_name(item)}"

    def bodies(self, items: Sequence[Encoded]) -> list[Any]:
        """Keep each request within the upstream's limit, which one query's windows can pass."""
        if self._takes_text:
            return [self.body(part) for part in self._within_limit(items)]
        windows = [window for item in items for window in item.windows]
        return [self._request(self._id_tensors(part)) for part in self._within_limit(windows)]

    def body(self, items: Sequence[Encoded]) -> Any:
        rows = [(self.text(item), *item.query.texts[1:]) for item in items]
        try:
            return self._request(_text_tensors(self._inputs, rows))
        except ValueError as error:
            raise Refusal("malformed", f"This server {error}.") from None

    def read_all(self, replies: Sequence[Any], items: Sequence[Encoded]) -> list[Output]:
        windows = [window for item in items for window in item.windows]
        names = self.output_names
        rows = []
        for reply, part in zip(replies, self._within_limit(windows), strict=True):
            arrays = _numeric_outputs(reply)
            shape = (len(part), *self.task.head.shape(self._width(part)))
            names = names or self._choose_outputs(arrays, shape)
            rows += list(np.stack([arrays[name] for name in names], axis=-1).reshape(shape))
        if not self.output_names:
            self._gives_probabilities = self._are_probabilities(names, rows)
            self.output_names = names
        if self._gives_probabilities:
            rows = [self._row_as_logits(row) for row in rows]
        if self.task.kind.per_token:
            rows = [row[: len(window.ids)] for row, window in zip(rows, windows, strict=True)]
        remaining = iter(rows)
        return [self.output(item, list(islice(remaining, len(item.windows)))) for item in items]

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.read_all([reply], items)

    def max_reply_bytes(self, items: Sequence[Encoded]) -> int:
        """Allow for the scores of the padding that an input of a fixed length needs."""
        windows = [window for item in items for window in item.windows]
        longest = max(len(window.ids) for window in windows)
        return super().max_reply_bytes(items) * math.ceil(self._width(windows) / longest)

    @property
    def _inputs(self) -> Sequence[_Input]:
        inputs: Sequence[_Input] = self.facts.metadata["kserve_inputs"]
        return inputs

    @property
    def _takes_text(self) -> bool:
        return not any(tensor.name in INPUT_NAMES for tensor in self._inputs)

    def _within_limit(self, rows: Sequence[Any]) -> list[Sequence[Any]]:
        size = self.facts.max_batch
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _request(self, tensors: list[dict[str, Any]]) -> dict[str, Any]:
        request = {"inputs": tensors}
        if self.output_names:
            request["outputs"] = [{"name": name} for name in self.output_names]
        return request

    def _width(self, windows: Sequence[Window]) -> int:
        """Return how many tokens each row is padded to, which the upstream may have fixed."""
        longest = max(len(window.ids) for window in windows)
        for tensor in self._inputs:
            fixed_width = tensor.shape[-1]
            if tensor.name not in INPUT_NAMES or fixed_width == _ANY_SIZE:
                continue
            if longest > fixed_width:
                raise Refusal("over_limit", f"A text may have {fixed_width} tokens.")
            return fixed_width
        return longest

    def _id_tensors(self, windows: Sequence[Window]) -> list[dict[str, Any]]:
        pad_id = self.model.tokenizer.pad_id
        arrays = pad(windows, pad_id).named()
        width = self._width(windows)
        tensors = []
        for tensor in self._inputs:
            if tensor.is_optional and tensor.name not in INPUT_NAMES:
                continue
            role = INPUT_NAMES[tensor.name]
            padded = np.full((len(windows), width), pad_id if role == "input_ids" else 0)
            padded[:, : arrays[role].shape[1]] = arrays[role]
            shape = padded.shape[-len(tensor.shape) :]
            tensors.append(tensor.holding(padded.ravel().tolist(), shape))
        return tensors

    def _choose_outputs(self, arrays: Mapping[str, Any], shape: tuple[int, ...]) -> Sequence[str]:
        """Take the outputs with the usual names, or else the first one of the right size."""
        usual_names = self.task.head.outputs
        if set(usual_names) <= arrays.keys():
            return usual_names
        return [name for name, array in arrays.items() if array.size == math.prod(shape)][:1]

    def _row_as_logits(self, row: Any) -> Any:
        """Turn one window's probabilities into logits. It may have a set of them for each token."""
        sets_of_scores = row.reshape(-1, row.shape[-1])
        return np.reshape([self.as_logits(scores) for scores in sets_of_scores], row.shape)

    def _are_probabilities(self, names: Sequence[str], rows: Sequence[Any]) -> bool:
        """Say whether the upstream has applied the softmax or the sigmoid, as a pipeline may."""
        if tuple(names) == tuple(self.task.head.outputs):
            return False
        try:
            for row in rows:
                self._row_as_logits(row)
        except ValueError:
            return False
        return True


class KServeSuspect(SuspectForm):
    """This sends texts to a model's `/infer` route, and keeps each one's row of the output."""

    batch_size = BATCH_SIZE
    max_reply_megabytes = BATCH_SIZE

    def fits(self, query: Query) -> bool:
        return self.suspect.has_route("/infer") and "/v2/models/" in self.suspect.url

    def description_urls(self) -> list[str]:
        address = urlsplit(self.suspect.url)
        model_path = address.path.rstrip("/").removesuffix("/infer")
        return [address._replace(path=model_path + path).geturl() for path in FACT_SOURCE.paths]

    def batch_group(self, query: Query) -> str:
        return str(len(query.texts))

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        try:
            return {"inputs": _text_tensors(self._inputs(), [query.texts for query in queries])}
        except ValueError as error:
            raise InputError(
                f"The suspect {error}. Write the probes with `audit watermark probes FILE`, "
                "ask them as its own customers do, and give the answers to --answers-file."
            ) from None

    def split(self, reply: Any, count: int) -> list[Any]:
        """Keep the output that shows the most: scores or a vector, or else labels."""
        rows_by_name = {}
        match reply:
            case {"outputs": [*tensors]}:
                for tensor in tensors:
                    with suppress(*MISFITS):
                        rows_by_name[str(tensor["name"])] = _rows(_as_numbers(tensor), count)
        scores = []
        labels = []
        for name in sorted(rows_by_name, key=lambda name: not _ANSWER_NAME.search(name)):
            rows = rows_by_name[name]
            if isinstance(rows[0], list | float):
                scores.append(rows)
            else:
                labels.append(rows)
        if self.suspect.kind is LABEL and labels and scores and isinstance(scores[0][0], float):
            pairs = zip(labels[0], scores[0], strict=True)
            return [{"label": label, "score": score} for label, score in pairs]
        return [*scores, *labels, [None] * count][0]

    def _inputs(self) -> Sequence[_Input]:
        """Return the tensors that the suspect lists, or raise ValueError if none is for text."""
        try:
            metadata = _read_description(self.suspect.description).metadata
        except MISFITS:
            return []
        inputs: Sequence[_Input] = metadata["kserve_inputs"]
        takes_text = metadata["platform"] == PLATFORM or any(tensor.is_text for tensor in inputs)
        if inputs and not takes_text:
            raise ValueError("takes no text, and its token ids need its own tokenizer")
        return inputs


def _rows(tensor: Mapping[str, Any], count: int) -> list[Any]:
    """Divide a suspect's output among `count` queries. A row of one value becomes that value."""
    shape = tensor["shape"]
    has_batch_axis = shape[:1] == [count]
    if len(shape) > 2 or not (has_batch_axis or count == 1):
        raise ValueError("it has no row for each query")
    # A server may write 1.0 as 1, which must not be taken for the number of a label.
    is_float = str(tensor.get("datatype")).startswith("FP")
    table = np.array(tensor["data"], float if is_float else object).reshape(count, -1)
    if is_float and not np.isfinite(table).all():
        raise ValueError("its numbers are not finite")
    if table.shape[1] == 1:
        table = table[:, 0]
    return list(table.tolist())

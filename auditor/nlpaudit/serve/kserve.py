"""The open inference protocol of KServe and Triton, in JSON, for models with one row of scores."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from nlpaudit.model.run.onnx_engine import INPUT_NAMES
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.serve.dialects import Body, Dialect, Inference, as_query
from nlpaudit.serve.refusals import Refusal
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.classification.answer import guarded_logits
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Embedding, Relevance

_MOST_ROWS = 10_000


class Tensor(Body):
    name: str = Field("", description="a string")
    datatype: str = Field("", description="a string")
    shape: list[int] = Field(min_length=1, max_length=2, description="one or two sizes")
    data: list[Any] = Field(description="a list. Binary data is not taken")


class Wanted(Body):
    name: str = Field("", description="a string")


def metadata(model: NetworkModel, name: str) -> dict[str, Any]:
    ids = [
        {"name": n, "datatype": "INT64", "shape": [-1, -1]} for n in ("input_ids", "attention_mask")
    ]
    output = {
        "name": model.output_name,
        "datatype": "FP32",
        "shape": [-1, *model.task.head.shape(-1)],
    }
    return {"name": name, "platform": "nlpaudit", "inputs": ids, "outputs": [output]}


class KServe(Dialect, title="KServe v2"):
    """One or two BYTES tensors of text, or input_ids. The one output is each row's logits, or its
    vector. Token ids are read back into text, so that the guard sees what the model does.
    """

    examples: ClassVar[dict[str, Any]] = {
        "text": {
            "inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["A film."]}]
        }
    }
    reply = dict[str, Any]
    id: str | None = Field(None, max_length=200, description="a short string")
    inputs: list[Tensor] = Field(description="tensors with a shape and data, in JSON")
    outputs: list[Wanted] | None = Field(None, description="a list of names")

    def inference(self, model: NetworkModel) -> Inference:
        if model.task.kind.per_token:
            raise Refusal("wrong_model", "This model gives no raw scores. POST to / or /predict.")
        if any(own.name != model.output_name for own in self.outputs or ()):
            raise Refusal("malformed", f"The only output is {model.output_name}.")

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            table = np.array([_row(one) for one in served], np.float32)
            output = {"name": model.output_name, "datatype": "FP32", "shape": table.shape}
            named = {"id": self.id} if self.id else {}
            return {
                "model_name": "model",
                **named,
                "outputs": [output | {"data": table.ravel().tolist()}],
            }

        try:
            return self._asking(self._queries(model), render)
        except (ValueError, TypeError, LookupError, OverflowError):
            raise Refusal(
                "malformed", "Send one or two BYTES tensors, or input_ids, each filling its shape."
            ) from None

    def _queries(self, model: NetworkModel) -> list[Query]:
        if not 0 < self.inputs[0].shape[0] <= _MOST_ROWS:
            raise ValueError("no rows, or too many")
        if texts := [
            np.array(t.data, object).ravel() for t in self.inputs if t.datatype == "BYTES"
        ]:
            if len(texts) > 2 or len(texts[0]) != self.inputs[0].shape[0]:
                raise ValueError("not one or two texts a row")
            return [as_query(list(row)) for row in zip(*texts, strict=True)]
        given = {
            INPUT_NAMES[t.name]: np.array(t.data, np.int64).reshape(t.shape[0], -1)
            for t in self.inputs
        }
        ids = given["input_ids"]
        rows = zip(ids, given.get("attention_mask", np.ones_like(ids)), strict=True)
        return [as_query(model.tokenizer.texts(row[mask != 0].tolist())) for row, mask in rows]


def _row(served: Served[Any]) -> Any:
    if isinstance(served.answer, Embedding):
        return served.answer.embedding
    return (
        [served.answer.raw_score]
        if isinstance(served.answer, Relevance)
        else guarded_logits(served)
    )

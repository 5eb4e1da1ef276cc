"""This is the open inference protocol of KServe and Triton, version 2, in JSON.

An upstream's address ends in /v2/models/NAME. A suspect cannot be asked through this API.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from nlpaudit.apis.answers import raw_outputs
from nlpaudit.apis.api import Api
from nlpaudit.apis.proxying import Encoded, Facts, FactSource, UpstreamForm
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import Inference, JsonObject, PromptChoice, RequestBody, as_query
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.onnx_engine import INPUT_NAMES
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.heads import KINDS
from nlpaudit.types import Query
from nlpaudit.version import __version__

_MAX_ROWS = 10_000
"""This bounds the work of reading a body. The server's own limit on a batch applies afterwards."""


class Tensor(JsonObject):
    """This is one input, with its values in JSON."""

    name: str = Field("", description="a string")
    datatype: str = Field("", description="a string")
    shape: list[int] = Field(min_length=1, max_length=2, description="one or two sizes")
    data: list[Any] = Field(description="a list. Binary data is not taken")


class RequestedOutput(JsonObject):
    """This names an output that the request asks for."""

    name: str = Field("", description="a string")


class KServeInferBody(RequestBody, title="KServe v2"):
    """Send one or two BYTES tensors of text, or input_ids.

    The one output is each row's logits, or its vector. Token ids are read back into text, so that
    the guard sees what the model does.
    """

    examples: ClassVar[dict[str, Any]] = {
        "text": {
            "inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["A film."]}]
        }
    }
    reply = dict[str, Any]

    id: str | None = Field(None, max_length=200, description="a short string")
    inputs: list[Tensor] = Field(description="tensors with a shape and data, in JSON")
    outputs: list[RequestedOutput] | None = Field(None, description="a list of names")
    parameters: PromptChoice | None = Field(None, description="an object")

    @classmethod
    def check_other_format(cls, content: bytes) -> None:
        """Refuse Triton's binary tensors, whose bytes follow JSON that gives their sizes."""
        if b'"binary_data_size"' in content:
            raise Refusal(
                "malformed",
                "The request has binary tensor data, and this server takes tensors only in JSON. "
                "In tritonclient, give binary_data=False to each set_data_from_numpy.",
            )

    def inference(self, model: NetworkModel) -> Inference:
        kind = model.task.kind
        if kind.per_token:
            raise Refusal("wrong_model", "This model gives no raw scores. POST to / or /predict.")
        if any(output.name != model.output_name for output in self.outputs or ()):
            raise Refusal("malformed", f"The only output is {model.output_name}.")

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            table = np.array([raw_outputs(kind, answer) for answer in served], np.float32)
            output = {
                "name": model.output_name,
                "datatype": "FP32",
                "shape": table.shape,
                "data": table.ravel().tolist(),
            }
            reply: dict[str, Any] = {"model_name": "model"}
            if self.id:
                reply["id"] = self.id
            reply["outputs"] = [output]
            return reply

        try:
            queries = self._queries(model)
        except (ValueError, TypeError, LookupError, OverflowError):
            raise Refusal(
                "malformed", "Send one or two BYTES tensors, or input_ids, each filling its shape."
            ) from None
        return self.ask(queries, render)

    def _queries(self, model: NetworkModel) -> list[Query]:
        row_count = self.inputs[0].shape[0]
        if not 0 < row_count <= _MAX_ROWS:
            raise ValueError("no rows, or too many")
        text_tensors = [tensor for tensor in self.inputs if tensor.datatype == "BYTES"]
        if not text_tensors:
            return self._queries_from_ids(model)
        columns = [np.array(tensor.data, object).ravel() for tensor in text_tensors]
        if len(columns) > 2 or len(columns[0]) != row_count:
            raise ValueError("not one or two texts a row")
        return [as_query(list(texts)) for texts in zip(*columns, strict=True)]

    def _queries_from_ids(self, model: NetworkModel) -> list[Query]:
        arrays = {
            INPUT_NAMES[tensor.name]: np.array(tensor.data, np.int64).reshape(tensor.shape[0], -1)
            for tensor in self.inputs
        }
        ids = arrays["input_ids"]
        masks = arrays.get("attention_mask", np.ones_like(ids))
        rows = [row[mask != 0].tolist() for row, mask in zip(ids, masks, strict=True)]
        return [as_query(model.tokenizer.texts(row)) for row in rows]


def _describe_server(model: NetworkModel, name: str) -> dict[str, Any]:
    """Describe the server. It has none of the protocol's extensions, such as binary tensors."""
    return {"name": "nlpaudit", "version": __version__, "extensions": []}


def _describe_model(model: NetworkModel, name: str) -> dict[str, Any]:
    inputs = [
        {"name": "input_ids", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "attention_mask", "datatype": "INT64", "shape": [-1, -1]},
    ]
    output = {
        "name": model.output_name,
        "datatype": "FP32",
        "shape": [-1, *model.task.head.shape(-1)],
    }
    return {"name": name, "platform": "nlpaudit", "inputs": inputs, "outputs": [output]}


class KServeUpstream(UpstreamForm):
    """This sends the tensors that the upstream's metadata lists, which hold text or token ids.

    The first reply settles which outputs are the model's. Later requests ask only for those.
    """

    paths = ("/infer",)
    carries_pairs = True

    def fits(self) -> bool:
        return "inputs" in self.facts.metadata

    def body(self, items: Sequence[Encoded]) -> Any:
        windows = [window for item in items for window in item.windows]
        arrays = pad(windows, self.model.tokenizer.pad_id).named()
        tensors = []
        for position, wanted in enumerate(self.facts.metadata["inputs"]):
            if wanted["datatype"] == "BYTES":
                data = self._texts(items, position)
                shape = [len(items), 1][: len(wanted["shape"])]
            else:
                array = arrays[INPUT_NAMES[wanted["name"]]]
                data = array.ravel().tolist()
                shape = list(array.shape)
            tensor = {"name": wanted["name"], "datatype": wanted["datatype"]}
            tensors.append(tensor | {"shape": shape, "data": data})
        body = {"inputs": tensors}
        if self.output_names:
            body["outputs"] = [{"name": name} for name in self.output_names]
        return body

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        arrays = {
            tensor["name"]: np.array(tensor["data"], float).reshape(tensor["shape"])
            for tensor in reply["outputs"]
        }
        lengths = [len(window.ids) for item in items for window in item.windows]
        shape = (len(lengths), *self.task.head.shape(max(lengths)))
        names = self.output_names or self._choose_outputs(arrays, shape)
        rows = list(np.stack([arrays[name] for name in names], axis=-1).reshape(shape))
        self.output_names = names
        if self.task.kind.per_token:
            rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
        remaining = iter(rows)
        return [self.output(item, list(islice(remaining, len(item.windows)))) for item in items]

    def _texts(self, items: Sequence[Encoded], position: int) -> list[Any]:
        """Return each query's first text, or its second."""
        if position == 0:
            return [self.text(item) for item in items]
        return [item.query.texts[position] for item in items]

    def _choose_outputs(self, arrays: Mapping[str, Any], shape: tuple[int, ...]) -> Sequence[str]:
        """Take the outputs with the usual names, or else the first one of the right shape."""
        usual_names = self.task.head.outputs
        if set(usual_names) <= arrays.keys():
            return usual_names
        return [name for name, array in arrays.items() if array.shape == shape][:1]


API = Api(
    routes={
        "/v2/models/{name}/infer": KServeInferBody,
        "/v2/models/{name}/versions/{version}/infer": KServeInferBody,
    },
    upstream_forms=dict.fromkeys(KINDS, KServeUpstream),
    suspect_forms=[],
    metadata_routes={
        "/v2": _describe_server,
        "/v2/models/{name}": _describe_model,
        "/v2/models/{name}/versions/{version}": _describe_model,
    },
    ready_paths=[
        "/v2/health/ready",
        "/v2/models/{name}/ready",
        "/v2/models/{name}/versions/{version}/ready",
    ],
    live_paths=["/v2/health/live"],
    fact_source=FactSource([""], lambda metadata: Facts(metadata=metadata), "/v2/models/"),
)

"""This is the open inference protocol of KServe and Triton, version 2, over HTTP.

This file serves it. `kserve_remote.py` asks an upstream or a suspect that speaks it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
from pydantic import Field

from nlpaudit.apis.answers import raw_outputs
from nlpaudit.apis.api import Api
from nlpaudit.apis.kserve_binary import LENGTH_HEADER, binary_reply, read_elements, split_body
from nlpaudit.apis.kserve_remote import FACT_SOURCE, PLATFORM, KServeSuspect, KServeUpstream
from nlpaudit.apis.refusals import Refusal, too_many_inputs
from nlpaudit.apis.serving import Flag, Inference, JsonObject, PromptChoice, RequestBody, as_query
from nlpaudit.model.run.onnx_engine import INPUT_NAMES
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.heads import KINDS
from nlpaudit.types import Query
from nlpaudit.version import __version__

_NO_SHARED_MEMORY = "left out. This server has no shared memory"


class TensorParameters(JsonObject):
    """These say where an input's values are, if they are not in the JSON."""

    binary_data_size: int | None = Field(None, ge=0, description="a number of bytes")
    shared_memory_region: None = Field(None, description=_NO_SHARED_MEMORY)


class Tensor(JsonObject):
    """This is one input. Its values are in `data`, or in bytes after the JSON."""

    name: str = Field("", description="a string")
    datatype: str = Field("", description="a string")
    shape: list[int] = Field(min_length=1, max_length=2, description="one or two sizes")
    data: list[Any] = Field([], description="a list")
    parameters: TensorParameters | None = Field(None, description="an object")

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None


class OutputParameters(JsonObject):
    """These say in what form an output is wanted."""

    binary_data: Flag = None
    classification: None = Field(
        None, description="left out, as class_count in tritonclient. The output has every score"
    )
    shared_memory_region: None = Field(None, description=_NO_SHARED_MEMORY)


class RequestedOutput(JsonObject):
    """This names an output that the request asks for."""

    name: str = Field("", description="a string")
    parameters: OutputParameters | None = Field(None, description="an object")


class RequestParameters(PromptChoice):
    """These apply to the whole request."""

    binary_data_output: Flag = None


class KServeInferBody(RequestBody, title="KServe v2"):
    """Send one or two BYTES tensors of text, or input_ids, in JSON or as binary tensor data.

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
    inputs: list[Tensor] = Field(description="tensors with a shape and data")
    outputs: list[RequestedOutput] | None = Field(None, description="a list of names")
    parameters: RequestParameters | None = Field(None, description="an object")

    @classmethod
    def parse(cls, content: bytes, headers: Mapping[str, str], max_batch: int) -> RequestBody:
        """Read the JSON, and give each binary tensor its values from the bytes that follow."""
        json_part, tensor_bytes = split_body(content, headers)
        body = cast(KServeInferBody, super().parse(json_part, headers, max_batch))
        if body.inputs[0].shape[0] > max_batch:
            raise too_many_inputs(max_batch)
        if sum(tensor.binary_size or 0 for tensor in body.inputs) != len(tensor_bytes):
            raise Refusal(
                "malformed",
                'The values of "binary_data_size" must add up to the bytes that follow the JSON, '
                f"whose own length is in {LENGTH_HEADER}.",
            )
        start = 0
        for tensor in body.inputs:
            if tensor.binary_size is None:
                continue
            end = start + tensor.binary_size
            tensor.data = read_elements(tensor_bytes[start:end], tensor.datatype)
            start = end
            if len(tensor.data) != math.prod(tensor.shape):
                raise Refusal("malformed", 'A binary tensor must fill its "shape" exactly.')
        return body

    def inference(self, model: NetworkModel) -> Inference:
        kind = model.task.kind
        if kind.per_token:
            raise Refusal("wrong_model", "This model gives no raw scores. POST to / or /predict.")
        if any(output.name != model.output_name for output in self.outputs or ()):
            raise Refusal("malformed", f"The only output is {model.output_name}.")

        def render(served: Sequence[Served[Any]]) -> Any:
            table = np.array([raw_outputs(kind, answer) for answer in served], "<f4")
            output: dict[str, Any] = {
                "name": model.output_name,
                "datatype": "FP32",
                "shape": table.shape,
            }
            reply: dict[str, Any] = {"model_name": "model", "outputs": [output]}
            if self.id:
                reply["id"] = self.id
            if self._wants_binary_output():
                output["parameters"] = {"binary_data_size": table.nbytes}
                return binary_reply(reply, table.tobytes())
            output["data"] = table.ravel().tolist()
            return reply

        try:
            queries = self._queries(model)
        except (ValueError, TypeError, LookupError, OverflowError):
            raise Refusal(
                "malformed", "Send one or two BYTES tensors, or input_ids, each filling its shape."
            ) from None
        return self.ask(queries, render)

    def _wants_binary_output(self) -> bool:
        """Say which form the reply takes. The output's own choice wins over the request's."""
        for output in self.outputs or ():
            if output.parameters and output.parameters.binary_data is not None:
                return output.parameters.binary_data
        return bool(self.parameters and self.parameters.binary_data_output)

    def _queries(self, model: NetworkModel) -> list[Query]:
        row_count = self.inputs[0].shape[0]
        if row_count < 1 or any(tensor.shape[0] != row_count for tensor in self.inputs):
            raise ValueError("no rows, or not the same number in each tensor")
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


def _describe_server(model: NetworkModel, info: Mapping[str, Any]) -> dict[str, Any]:
    extensions = ["binary_tensor_data", "model_configuration"]
    return {"name": PLATFORM, "version": __version__, "extensions": extensions}


def _describe_model(model: NetworkModel, info: Mapping[str, Any]) -> dict[str, Any]:
    inputs = [
        {"name": "input_ids", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "attention_mask", "datatype": "INT64", "shape": [-1, -1]},
    ]
    output = {
        "name": model.output_name,
        "datatype": "FP32",
        "shape": [-1, *model.task.head.shape(-1)],
    }
    return {"name": info["model_id"], "platform": PLATFORM, "inputs": inputs, "outputs": [output]}


def _describe_configuration(model: NetworkModel, info: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the model as Triton's `/config` does, where a shape leaves out the batch."""
    metadata = _describe_model(model, info)

    def configured(tensor: Mapping[str, Any]) -> dict[str, Any]:
        data_type = f"TYPE_{tensor['datatype']}"
        return {"name": tensor["name"], "data_type": data_type, "dims": tensor["shape"][1:]}

    return {
        "name": metadata["name"],
        "platform": PLATFORM,
        "backend": PLATFORM,
        "max_batch_size": info["max_client_batch_size"],
        "input": [configured(tensor) for tensor in metadata["inputs"]],
        "output": [configured(tensor) for tensor in metadata["outputs"]],
    }


API = Api(
    routes={
        "/v2/models/{name}/infer": KServeInferBody,
        "/v2/models/{name}/versions/{version}/infer": KServeInferBody,
    },
    upstream_forms=dict.fromkeys(KINDS, KServeUpstream),
    suspect_forms=[KServeSuspect],
    metadata_routes={
        "/v2": _describe_server,
        "/v2/models/{name}": _describe_model,
        "/v2/models/{name}/versions/{version}": _describe_model,
        "/v2/models/{name}/config": _describe_configuration,
        "/v2/models/{name}/versions/{version}/config": _describe_configuration,
    },
    ready_paths=[
        "/v2/health/ready",
        "/v2/models/{name}/ready",
        "/v2/models/{name}/versions/{version}/ready",
    ],
    live_paths=["/v2/health/live"],
    fact_source=FACT_SOURCE,
)

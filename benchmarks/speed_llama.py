"""llama.cpp as a peer for embeddings: its file format, and its server on this machine."""

import base64
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

from nlpaudit.model import libraries

WHY_NOT = {
    "sentence": "it is raced only on embeddings",
    "qa": "it has no head for spans",
    "rerank": "it takes no token types, which this reranker reads",
}
SLOTS = 32
"""The server puts one row from each slot in a batch."""
STARTUP_SECONDS = 120


def convert(model: str, precision: str, path: Path) -> None:
    """Write a BERT embedder that pools by the mean as GGUF, in f16 or Q8_0.

    llama.cpp's own converter is in none of its packages, so this uses the library beneath it.
    """
    import gguf

    transformers = libraries.transformers()
    network = transformers.AutoModel.from_pretrained(model, add_pooling_layer=False)
    config = network.config
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_token_type_count(config.type_vocab_size)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    # The server gets token ids and never text, but it will not start without a vocabulary.
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config.num_hidden_layers)
    for name, parameter in network.named_parameters():
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        kind = gguf.GGMLQuantizationType[precision.upper()]
        if parameter.ndim == 1 or gguf_name.startswith(("position_embd", "token_types")):
            kind = gguf.GGMLQuantizationType.F32
        values = gguf.quantize(parameter.detach().numpy(), kind)
        writer.add_tensor(gguf_name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(path: Path, threads: int):
    """Start the server, and yield a function that gives a batch's pooled vectors."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        *("llama-server", "--model", path, "--embeddings", "--offline", "--no-webui"),
        *("--host", "127.0.0.1", "--port", port, "--threads", threads),
        *("--parallel", SLOTS, "--ctx-size", SLOTS * 512, "--cache-ram", 0, "--log-disable"),
    ]
    with (
        subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):

        def embed(batch):
            body = {"input": [list(row.ids) for row in batch.windows], "encoding_format": "base64"}
            reply = client.post("/v1/embeddings", json=body).raise_for_status().json()
            entries = sorted(reply["data"], key=lambda entry: entry["index"])
            vectors = [base64.b64decode(entry["embedding"]) for entry in entries]
            return np.stack([np.frombuffer(vector, np.float32) for vector in vectors])

        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not _is_ready(client):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"This did not start: {' '.join(server.args)}")
                time.sleep(0.1)
            yield embed
        finally:
            server.terminate()


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False

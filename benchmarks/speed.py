"""Inference and training against the peers, in one run, on the CPU or on a GPU."""

import argparse
import tempfile
from pathlib import Path

import torch

import speed_inference
import speed_training
from nlpaudit.model.fastest import processor
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.run.torch_engine import torch_device
from speed_material import gather

PARTS = {
    "sentences": speed_inference.sentences,
    "qa": speed_inference.questions,
    "embeddings": speed_inference.embeddings,
    "reranking": speed_inference.reranking,
    "limits": speed_inference.limits,
    "training": speed_training.training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="see docs/benchmarks.md. Default: built-in text")
    parser.add_argument("--random", action="store_true", help="a random BERT-base: no download")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--rows", type=int, help="at most, for a quick look")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part {min(unknown)}")
    device = torch_device(arguments.device, None)
    on_gpu = device.type == "cuda"
    print(torch.cuda.get_device_name() if on_gpu else f"{thread_count(None)} of {processor()}")
    with tempfile.TemporaryDirectory() as scratch:
        material = gather(arguments.data, arguments.random, arguments.rows, device, Path(scratch))
        offline = [name for name in PARTS if name not in ("embeddings", "reranking")]
        for name in arguments.parts or (offline if arguments.random else PARTS):
            print(f"\n## {name}", flush=True)
            PARTS[name](material)


if __name__ == "__main__":
    main()

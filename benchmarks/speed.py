"""Inference and training against the peers, in one run, on the CPU or on a GPU."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import torch

import speed_inference
import speed_limits
import speed_training
from nlpaudit.model.fastest import processor
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.run.torch_engine import torch_device
from speed_material import gather

RACES = ("sentences", "qa", "embeddings", "reranking")
PARTS = {
    **{name: partial(speed_inference.race, name) for name in RACES},
    "limits": speed_limits.limits,
    "training": speed_training.training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="see docs/benchmarks.md. Default: built-in text")
    parser.add_argument("--random", action="store_true", help="a random BERT-base: no download")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--rows", type=int, help="at most, for a quick look")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    parser.add_argument("--prepare", action="store_true", help="fill --work, and race nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part {min(unknown)}")
    work = arguments.work.resolve() / "speed"
    # The user's cache could hold a choice of `fastest` that was made on the rows that we count.
    os.environ["AUDIT_CACHE"] = str(work / "cache")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(work / "inductor")
    torch.set_num_threads(thread_count(None))
    device = torch_device(arguments.device, None)
    on_gpu = device.type == "cuda"
    print(torch.cuda.get_device_name() if on_gpu else f"{thread_count(None)} of {processor()}")
    with tempfile.TemporaryDirectory() as scratch:
        material = gather(
            arguments.data, arguments.random, arguments.rows, device, Path(scratch), work
        )
        offline = [name for name in PARTS if name not in ("embeddings", "reranking")]
        for name in arguments.parts or (offline if arguments.random else PARTS):
            print(f"\n## {name}", flush=True)
            if not arguments.prepare:
                PARTS[name](material)
            elif name in RACES:
                speed_inference.prepare(name, material)


if __name__ == "__main__":
    main()

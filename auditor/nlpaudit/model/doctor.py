"""Tries each device and precision on a small random model, which needs no download."""

import platform
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.errors import first_line
from nlpaudit.model import libraries
from nlpaudit.model.doctor_result import Diagnosis, Trial
from nlpaudit.model.fastest import offered, processor, rates
from nlpaudit.model.loader import load_model
from nlpaudit.model.run import gpu
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.types import Query
from nlpaudit.version import __version__

_LIBRARIES = (
    *("torch", "transformers", "tokenizers", "onnx", "onnxruntime", "onnxruntime-gpu"),
    *("openvino", "tensorrt-cu13", "numpy"),
)
ROWS = 128
_FP32_ERROR, _REDUCED_ERROR = 0.002, 0.25


def diagnose(progress: Progress) -> Diagnosis:
    card, trials, notices = gpu.find_card(), [], Notices(progress)
    problems = [libraries.runtime_conflict(), gpu.obstacle(card) if card else None]
    if libraries.version("torch"):
        with tempfile.TemporaryDirectory() as folder, progress.stage("Trying each precision"):
            trials = _trials(_random_model(Path(folder)), card)
    else:
        notices.notice("No batch was tried: the trial model is made with torch.")
    problems += [f"{own.device}, {own.precision}: {own.problem}" for own in trials if own.problem]
    versions = {name: own for name in _LIBRARIES if (own := libraries.version(name))}
    return Diagnosis(
        system=f"Python {platform.python_version()} on {platform.platform()}",
        processor=f"{processor()}, {libraries.thread_count(None)} threads",
        gpu=str(card) if card else None,
        versions={"nlpaudit": __version__, **versions},
        providers=libraries.onnxruntime().get_available_providers(),
        trials=trials,
        findings=[*filter(None, problems)],
        notices=notices.messages,
    )


def _random_model(folder: Path) -> Path:
    import torch

    transformers = libraries.transformers()
    words = sorted({word for text in builtin_sample(ROWS) for word in text.lower().split()})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    numbered = {word: number for number, word in enumerate(vocabulary)}
    transformers.BertTokenizer(vocab=numbered, model_max_length=128).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=2,
        max_position_embeddings=128,
        initializer_range=0.05,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def _trials(folder: Path, card: gpu.Card | None) -> list[Trial]:
    queries, plain = [*map(Query, builtin_sample(ROWS))], ModelSettings(folder, device="cpu")
    asked = {("cpu", own): replace(plain, precision=own) for own in ("fp32", *offered(False))}
    for own in ("fp32", *offered(True)) if card else ():
        asked["cuda", own] = replace(plain, device="cuda", precision=own)
        if libraries.version("tensorrt-cu13"):
            asked["tensorrt", own] = replace(asked["cuda", own], tensorrt=True)
    reference = _load(plain)
    trials = [_trial(*name, settings, reference, queries) for name, settings in asked.items()]
    if card:
        trials.append(
            _trial("cuda", "fp32", replace(plain, device="cuda"), reference, queries, True)
        )
    return trials


def _load(settings: ModelSettings, on_torch: bool = False) -> NetworkModel:
    loaded = load_model(settings, None, Progress(), runs=not on_torch)
    model = loaded.model
    assert isinstance(model, NetworkModel)
    if not on_torch:
        return model
    from nlpaudit.model.load.weights import load_network
    from nlpaudit.model.run.torch_engine import TorchEngine, torch_device

    assert loaded.folder is not None
    engine = TorchEngine(load_network(loaded.folder), torch_device(settings.device, None))
    return NetworkModel(model.task, model.tokenizer, engine)


def _trial(
    device: str,
    precision: str,
    settings: ModelSettings,
    reference: NetworkModel,
    queries: Sequence[Query],
    on_torch: bool = False,
) -> Trial:
    """Thieves train on torch, so a GPU is tried through that too."""
    try:
        model = _load(settings, on_torch)
        true, found = (np.array([o.logits[0] for o in m.run(queries)]) for m in (reference, model))
        (rate,) = rates([model], queries)
    except Exception as failure:  # What fails is the result.
        return Trial(device, precision, "torch" if on_torch else "-", problem=first_line(failure))
    error = float(np.std(found - true) / np.std(true - true.mean(axis=0)))
    right = error <= (_FP32_ERROR if precision == "fp32" else _REDUCED_ERROR)
    engine = model.engine
    left = engine.left_on_the_cpu() if isinstance(engine, OnnxEngine) and device != "cpu" else {}
    problem = None if right else "Its scores are too far from fp32's on the CPU."
    return Trial(device, precision, model.runtime, rate, error, dict(left), problem)

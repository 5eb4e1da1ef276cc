"""This module runs `audit doctor`, which tries each device and precision that the machine has.

It uses a small model with random weights, so it needs no download.
"""

import platform
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.errors import first_line
from nlpaudit.model import libraries
from nlpaudit.model.commands.result import Diagnosis, Trial
from nlpaudit.model.fastest import processor
from nlpaudit.model.loader import load_model
from nlpaudit.model.precision_search import offered, rates
from nlpaudit.model.run import gpu
from nlpaudit.model.run.parity import FP32_TOLERANCE, REDUCED_TOLERANCE
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.tasks.base import Floats
from nlpaudit.types import Query
from nlpaudit.version import __version__

_LIBRARIES = (
    "torch",
    "transformers",
    "tokenizers",
    "onnx",
    "onnxruntime",
    "onnxruntime-gpu",
    "openvino",
    "tensorrt-cu13",
    "numpy",
)
ROWS = 128
"""Each trial runs this many built-in texts. More would time it more steadily, and take longer."""


def diagnose(progress: Progress) -> Diagnosis:
    """Describe the machine, try each way of running a model on it, and list what is wrong."""
    notices = Notices(progress)
    card = gpu.find_card()
    findings = _installation_problems(card)
    trials = []
    if libraries.version("torch"):
        with tempfile.TemporaryDirectory() as folder, progress.stage("Trying each precision"):
            _save_random_model(Path(folder))
            trials = _run_trials(Path(folder), has_gpu=card is not None)
    else:
        notices.notice("No batch was tried: the trial model is made with torch.")
    for trial in trials:
        if trial.problem:
            findings.append(f"{trial.device}, {trial.precision}: {trial.problem}")
    gpu_description = str(card) if card else None
    return Diagnosis(
        system=f"Python {platform.python_version()} on {platform.platform()}",
        processor=f"{processor()}, {libraries.thread_count(None)} threads",
        gpu=gpu_description,
        versions=_installed_versions(),
        providers=libraries.onnxruntime().get_available_providers(),
        trials=trials,
        findings=findings,
        notices=notices.messages,
    )


def _installation_problems(card: gpu.Card | None) -> list[str]:
    problems = [libraries.runtime_conflict()]
    if card:
        problems.append(gpu.obstacle(card))
    return [problem for problem in problems if problem]


def _installed_versions() -> dict[str, str]:
    versions = {"nlpaudit": __version__}
    for name in _LIBRARIES:
        version = libraries.version(name)
        if version:
            versions[name] = version
    return versions


def _save_random_model(folder: Path) -> None:
    """Save a two-layer BERT classifier whose vocabulary is the words of the trial's texts."""
    import torch

    transformers = libraries.transformers()
    words = sorted({word for text in builtin_sample(ROWS) for word in text.lower().split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=128).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=2,
        max_position_embeddings=128,
        initializer_range=0.05,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertForSequenceClassification(config).save_pretrained(folder)


def _run_trials(folder: Path, has_gpu: bool) -> list[Trial]:
    """Try the model in every way that the machine offers, against fp32 on the CPU."""
    queries = [Query(text) for text in builtin_sample(ROWS)]
    on_cpu = ModelSettings(folder, device="cpu")
    on_gpu = replace(on_cpu, device="cuda")
    candidates = [
        replace(on_cpu, precision=precision) for precision in ("fp32", *offered(on_gpu=False))
    ]
    if has_gpu:
        for precision in ("fp32", *offered(on_gpu=True)):
            candidates.append(replace(on_gpu, precision=precision))
            if libraries.version("tensorrt-cu13"):
                candidates.append(replace(on_gpu, precision=precision, tensorrt=True))

    reference = _load(on_cpu)
    trials = [_run_trial(settings, reference, queries) for settings in candidates]
    if has_gpu:
        # Simulated thieves train on torch, so the GPU is tried through that too.
        trials.append(_run_trial(on_gpu, reference, queries, on_torch=True))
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
    engine = TorchEngine(load_network(loaded.folder), torch_device(settings.device, threads=None))
    return NetworkModel(model.task, model.tokenizer, engine)


def _run_trial(
    settings: ModelSettings,
    reference: NetworkModel,
    queries: Sequence[Query],
    on_torch: bool = False,
) -> Trial:
    """Load the model with these settings, and measure its speed and its error."""
    device = "tensorrt" if settings.tensorrt else settings.device
    precision = settings.precision
    try:
        model = _load(settings, on_torch)
        expected = _logits(reference, queries)
        actual = _logits(model, queries)
        [rate] = rates([model], queries)
    except Exception as failure:  # Any failure is a result of the trial, and is reported as one.
        runtime = "torch" if on_torch else "-"
        return Trial(device, precision, runtime, problem=first_line(failure))

    error = float(np.std(actual - expected) / np.std(expected - expected.mean(axis=0)))
    tolerance = FP32_TOLERANCE if precision == "fp32" else REDUCED_TOLERANCE
    problem = None if error <= tolerance else "Its scores are too far from fp32's on the CPU."
    on_the_cpu = dict(model.engine.left_on_the_cpu())
    return Trial(device, precision, model.runtime, rate, error, on_the_cpu, problem)


def _logits(model: NetworkModel, queries: Sequence[Query]) -> Floats:
    return np.array([output.logits[0] for output in model.run(queries)])

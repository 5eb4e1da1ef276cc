"""The one way in which every command loads a model."""

from dataclasses import dataclass
from pathlib import Path

from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit.model import libraries
from nlpaudit.model.architecture import architecture, head_spec, refuse_other_heads
from nlpaudit.model.bundle import ANSWERS_GRAPH, GRAPH, TOKENIZER, open_bundle, reduced_graph
from nlpaudit.model.engine import Engine
from nlpaudit.model.folder import ModelFolder, survey
from nlpaudit.model.function import FunctionModel, is_function
from nlpaudit.model.onnx_engine import OnnxEngine
from nlpaudit.model.runner import Model, NetworkModel
from nlpaudit.model.source import locate
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage import digest
from nlpaudit.tasks.choice import choose_task
from nlpaudit.tasks.encoding import Tokenizer


@dataclass(frozen=True)
class Loaded:
    model: Model
    folder: ModelFolder | None = None
    """None for a predict function."""
    fused: bool = False

    @property
    def architecture(self) -> str | None:
        config = self.folder.config if self.folder else {}
        return architecture(config) or config.get("model_type")


def load_model(
    settings: ModelSettings, table: Table | None, progress: Progress, features: bool = False
) -> Loaded:
    """`table` is the data that the model will get. Its columns help to tell the task.

    Without `features`, the model may skip the work that only they need.
    """
    if is_function(settings):
        if settings.precision != "fp32" or settings.tokenizer or settings.graph:
            raise InputError(
                "--precision, --tokenizer and --graph do not apply to a function. Leave them out."
            )
        return Loaded(FunctionModel(settings, table, progress))
    if conflict := libraries.runtime_conflict():
        progress.notice(conflict)
    path = locate(settings.name, progress)
    other = locate(settings.tokenizer, progress, weights=False) if settings.tokenizer else None
    return load_folder(survey(path, other, settings.graph), settings, table, progress, features)


def load_folder(
    folder: ModelFolder,
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    features: bool = False,
) -> Loaded:
    refuse_other_heads(folder)
    bundle, manifest = open_bundle(folder, settings.threads, progress)
    for notice in manifest.notices:
        progress.notice(notice)
    if folder.graph:
        progress.notice(f"Running the graph {folder.graph.relative_to(folder.path)}.")
    if manifest.outputs == 1 and not folder.config.get("problem_type"):
        progress.notice(
            "The model has one output, which gets a sigmoid. If it predicts a number, add "
            '"problem_type": "regression" to its config.json.'
        )
    task = choose_task(head_spec(folder, manifest.outputs), settings, table, progress)
    definition = (bundle / TOKENIZER).read_text(encoding="utf-8")
    tokenizer = Tokenizer(definition, manifest.max_tokens, manifest.pad_id, manifest.keep_end)
    graph = bundle / GRAPH if manifest.exported else folder.graph
    if not features and (bundle / ANSWERS_GRAPH).exists():
        graph = bundle / ANSWERS_GRAPH
    if graph and settings.precision != "fp32":
        graph = reduced_graph(bundle, graph, settings.precision, progress)
    engine = _engine(folder, graph, manifest.pad_id, settings, progress)
    reduced = settings.precision != "fp32"
    fingerprint = (
        digest([folder.fingerprint, settings.precision]) if reduced else folder.fingerprint
    )
    return Loaded(NetworkModel(task, tokenizer, engine, fingerprint), folder, manifest.fused)


def _engine(
    folder: ModelFolder,
    graph: Path | None,
    pad_id: int,
    settings: ModelSettings,
    progress: Progress,
) -> Engine:
    if graph is None:
        from nlpaudit.model.torch_engine import TorchEngine, torch_device
        from nlpaudit.model.weights import load_network

        if settings.precision != "fp32":
            raise InputError("A model that runs on torch runs in fp32. Leave out --precision.")
        return TorchEngine(load_network(folder), torch_device(settings.device, settings.threads))
    engine = OnnxEngine(graph, settings.device, settings.threads, pad_id)
    if settings.precision == "fp16" and engine.description.endswith("cpu"):
        progress.notice("fp16 is no faster than fp32 on a CPU. For speed there, use int8.")
    return engine

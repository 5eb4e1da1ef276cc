"""The one way in which every command loads a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit.model import libraries
from nlpaudit.model.export import cache
from nlpaudit.model.fastest import fastest
from nlpaudit.model.load.architecture import architecture, is_cross_encoder, refuse_other_heads
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.prepared import (
    ANSWERS_GRAPH,
    DESCRIPTION,
    GRAPH,
    TOKENIZER,
    UNPADDED_GRAPH,
    Manifest,
    Prepared,
    read_exported,
    read_tokenizer,
)
from nlpaudit.model.load.source import locate
from nlpaudit.model.run.engine import NoEngine
from nlpaudit.model.run.engines import OPENVINO_PRECISIONS, open_engine
from nlpaudit.model.run.function import FunctionModel, is_function
from nlpaudit.model.run.openvino_session import INSTALL
from nlpaudit.model.run.runner import Model, NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.settings import FASTEST, STATIC_INT8, ModelSettings
from nlpaudit.storage.files import digest
from nlpaudit.tasks.choice import choose_task
from nlpaudit.tasks.heads import ARCHITECTURES
from nlpaudit.types import Query


@dataclass(frozen=True)
class Loaded:
    model: Model
    folder: ModelFolder | None = None
    """None for a predict function, and for what `audit export` wrote."""
    prepared: Prepared | None = None

    @property
    def precision(self) -> str:
        return self.prepared.precision if self.prepared else "fp32"

    @property
    def fused(self) -> bool:
        return self.prepared is not None and self.prepared.manifest.fused

    @property
    def architecture(self) -> str | None:
        config = self.folder.config if self.folder else {}
        return architecture(config) or config.get("model_type")


def load_model(
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    features: bool = False,
    without_torch: bool = False,
    runs: bool = True,
    sample: Sequence[Query] = (),
) -> Loaded:
    """`table` is the data that the model will get. Its columns help to tell the task.

    Without `features`, the model may skip the work that only they need. Unless it `runs`,
    it gets no engine. The fastest precision is chosen on the `sample`.
    """
    if settings.precision == FASTEST:

        def load(precision: str, progress: Progress) -> Loaded:
            own = replace(settings, precision=precision)
            return load_model(own, table, progress, features, without_torch, runs)

        full = load("fp32", progress)
        if full.folder is None or not runs:
            return full
        best = fastest(settings, full.model, lambda p: load(p, Progress()).model, sample, progress)
        return full if best == "fp32" else load(best, Progress())
    if is_function(settings):
        if without_torch:
            raise InputError(
                f"{settings.name} is a predict function, which has no ONNX graph. Give the model's "
                "folder, or put nlpaudit.Guard around the function in your own server."
            )
        if settings.precision != "fp32" or settings.tokenizer or settings.graph:
            raise InputError(
                "--precision, --tokenizer and --graph do not apply to a function. Leave them out."
            )
        return Loaded(FunctionModel(settings, table, progress))
    if conflict := libraries.runtime_conflict():
        progress.notice(conflict)
    path = locate(settings.name, progress)
    if (path / DESCRIPTION).exists():
        prepared = read_exported(path)
        if settings.precision not in ("fp32", prepared.precision):
            raise InputError(
                f"{path} was exported in {prepared.precision}. Leave out --precision, or export "
                "it again."
            )
        return _opened(prepared, None, settings, table, progress, runs)
    other = locate(settings.tokenizer, progress, weights=False) if settings.tokenizer else None
    folder = survey_any(path, other, settings, progress)
    prepared = _prepared(folder, settings, progress, features, without_torch)
    if without_torch and runs and prepared.graph is None:
        if prepared.manifest.exported:
            raise InputError(f"A server runs bf16 on OpenVINO. {INSTALL}")
        raise InputError(
            f"{settings.name} does not export to ONNX. Put nlpaudit.Guard around it in your own "
            "server."
        )
    return _opened(prepared, folder, settings, table, progress, runs)


def load_folder(
    folder: ModelFolder, settings: ModelSettings, table: Table | None, progress: Progress
) -> Loaded:
    prepared = _prepared(folder, settings, progress, features=False, in_child=False)
    return _opened(prepared, folder, settings, table, progress)


def _prepared(
    folder: ModelFolder,
    settings: ModelSettings,
    progress: Progress,
    features: bool,
    in_child: bool,
) -> Prepared:
    refuse_other_heads(folder)
    home, manifest = cache.prepared_folder(folder, settings.threads, progress, in_child)
    for notice in manifest.notices:
        progress.notice(notice)
    for caution in manifest.cautions:
        progress.caution(caution)
    config = {
        **folder.config,
        "problem_type": manifest.problem_type or folder.config.get("problem_type"),
    }
    if folder.graph:
        progress.notice(f"Running the graph {folder.graph.relative_to(folder.path)}.")
    paired = is_cross_encoder(config, settings.name, manifest.outputs)
    if manifest.outputs == 1 and not (config["problem_type"] or paired):
        progress.notice(
            "The model has one output, which gets a sigmoid. If it predicts a number, add "
            '"problem_type": "regression" to its config.json.'
        )
    graph = home / GRAPH if manifest.exported else folder.graph
    if not features and (home / ANSWERS_GRAPH).exists():
        graph = home / ANSWERS_GRAPH
    fingerprint = folder.fingerprint
    if settings.precision != "fp32":
        graph = _reduced(home, manifest, graph, settings.precision, progress, in_child)
        fingerprint = digest([folder.fingerprint, settings.precision])
    head_type = ARCHITECTURES[manifest.architecture]
    return Prepared(
        tokenizer=home / TOKENIZER,
        graph=graph,
        manifest=manifest,
        head=head_type.from_config(config, manifest.outputs or 0, str(folder.path)),
        fingerprint=fingerprint,
        precision=settings.precision,
    )


def _reduced(
    home: Path,
    manifest: Manifest,
    graph: Path | None,
    precision: str,
    progress: Progress,
    in_child: bool,
) -> Path | None:
    """None if it is to run on torch."""
    if precision in OPENVINO_PRECISIONS and not libraries.version("openvino"):
        if precision == STATIC_INT8 or (graph and graph.parent != home):
            raise InputError(f"--precision {precision} runs on OpenVINO. {INSTALL}")
        progress.notice(f"bf16 runs on torch here, and faster on OpenVINO. {INSTALL}")
        return None
    if graph is None:
        if precision == "bf16":
            return None
        raise InputError("A model that runs on torch runs in fp32 or bf16. Leave out --precision.")
    unpadded = home / UNPADDED_GRAPH
    if precision in OPENVINO_PRECISIONS and graph == home / GRAPH and unpadded.exists():
        graph = unpadded
    return cache.reduced_graph(home, manifest, graph, precision, progress, in_child)


def _opened(
    prepared: Prepared,
    folder: ModelFolder | None,
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    runs: bool = True,
) -> Loaded:
    manifest, settings = prepared.manifest, replace(settings, task=settings.task or prepared.task)
    paired = is_cross_encoder(folder.config if folder else {}, settings.name, manifest.outputs)
    task = choose_task(prepared.head, settings, table, progress, paired)
    tokenizer = read_tokenizer(prepared.tokenizer, manifest)
    engine = open_engine(prepared, folder, settings, tokenizer, progress) if runs else NoEngine()
    model = NetworkModel(task, tokenizer, engine, prepared.fingerprint)
    model.revision, model.short_graph = folder.revision if folder else None, manifest.short_graph
    return Loaded(model, folder, prepared)

"""This module is the one way in which every command loads a model.

A model is a predict function, a folder that `audit export` wrote, or a transformers folder, which
may come from the Hub. The last is surveyed, then prepared once in the cache, and then opened on an
engine. An export was prepared already, so it is only opened.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import cast

from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit.model import libraries
from nlpaudit.model.export import cache
from nlpaudit.model.fastest import fastest
from nlpaudit.model.load.architecture import is_cross_encoder, refuse_other_heads
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.layouts import architecture
from nlpaudit.model.load.obstacles import has_identity_activation, refuse_obstacle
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
from nlpaudit.model.load.recipe import PLAIN_MIX, Mix, Recipe
from nlpaudit.model.load.scoring_folder import refuse_scoring_flags, with_scoring
from nlpaudit.model.load.source import locate
from nlpaudit.model.precision_search import runs_on_gpu
from nlpaudit.model.run.engine import Engine, NoEngine
from nlpaudit.model.run.engines import open_engine, with_recheck
from nlpaudit.model.run.function import FunctionModel, is_function
from nlpaudit.model.run.openvino_session import INSTALL_OPENVINO
from nlpaudit.model.run.routed import RoutedModel
from nlpaudit.model.run.runner import Model, NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.settings import FASTEST, STATIC_INT8, ModelSettings
from nlpaudit.storage.files import digest
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.choice import TASK_TYPES, choose_task
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.heads import ARCHITECTURES
from nlpaudit.types import Query


@dataclass(frozen=True)
class Loaded:
    """This is a model that is ready to answer, with what is known of its files."""

    model: Model
    folder: ModelFolder | None = None
    """This is None for a predict function, and for what `audit export` wrote."""
    prepared: Prepared | None = None
    """This is None for a predict function."""

    @property
    def precision(self) -> str:
        return self.prepared.precision if self.prepared else "fp32"

    @property
    def fused(self) -> bool:
        """This says whether the model runs on a graph whose attention is fused."""
        return self.prepared is not None and self.prepared.manifest.fused

    @property
    def architecture(self) -> str | None:
        """This is the class that config.json names, or else its model_type."""
        if self.folder is None:
            return None
        return architecture(self.folder.config) or self.folder.config.get("model_type")


def load_model(
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    features: bool = False,
    without_torch: bool = False,
    runs: bool = True,
    sample: Sequence[Query] = (),
) -> Loaded:
    """Load the model that the settings name.

    Args:
        settings: These say which model to load, and how to run it.
        table: This is the data that the model will get. Its columns help to tell the task.
        progress: This is told of slow steps, and of anything doubtful about the model.
        features: If this is false, the model may skip the work that only its features need.
        without_torch: If this is true, this process never loads torch, so the model needs a graph.
        runs: If this is false, the model gets no engine, and serves only to encode and decode.
        sample: `--precision fastest` is chosen on these queries.
    """
    if settings.precision == FASTEST:
        return _load_fastest(settings, table, progress, features, without_torch, runs, sample)
    if is_function(settings):
        return _load_function(settings, table, progress, without_torch)
    conflict = libraries.runtime_conflict()
    if conflict:
        progress.notice(conflict)

    path = locate(settings.name, progress)
    if (path / DESCRIPTION).exists():
        refuse_scoring_flags(settings, "an export, which remembers them")
        prepared = read_exported(path)
        if settings.precision not in ("fp32", prepared.precision):
            raise InputError(
                f"{path} was exported in {prepared.precision}. Leave out --precision, or export "
                "it again."
            )
        return _open(prepared, None, settings, table, progress, runs)

    tokenizer_path = None
    if settings.tokenizer:
        tokenizer_path = locate(settings.tokenizer, progress, weights=False)
    folder = with_scoring(survey_any(path, tokenizer_path, settings, progress), settings, progress)
    refuse_obstacle(folder, runs)
    prepared = _prepare(folder, settings, progress, features, in_child=without_torch)
    if without_torch and runs:
        _require_graph(prepared, settings)
    return _open(prepared, folder, settings, table, progress, runs)


def load_folder(
    folder: ModelFolder, settings: ModelSettings, table: Table | None, progress: Progress
) -> Loaded:
    """Load a model from a folder that the caller has surveyed already."""
    refuse_obstacle(folder, runs=True)
    prepared = _prepare(folder, settings, progress, features=False, in_child=False)
    return _open(prepared, folder, settings, table, progress)


def _load_fastest(
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    features: bool,
    without_torch: bool,
    runs: bool,
    sample: Sequence[Query],
) -> Loaded:
    """Load the model in fp32, and then by whichever recipe proves fastest."""
    settings = replace(settings, precision="fp32")
    in_fp32 = load_model(settings, table, progress, features, without_torch, runs)
    folder = in_fp32.folder
    # A function and an export have only one precision.
    if folder is None or not runs:
        return in_fp32

    # Only the first load has reported its notices, since these would repeat them.
    def prepare(precision: str, mix: Mix, with_features: bool) -> Prepared:
        at_precision = replace(settings, precision=precision)
        return _prepare(folder, at_precision, Progress(), with_features, without_torch, mix)

    def open_by(recipe: Recipe, with_features: bool) -> Loaded:
        if recipe.on_torch:
            prepared = replace(
                prepare("fp32", PLAIN_MIX, with_features),
                graph=None,
                precision=recipe.precision,
                fingerprint=digest([folder.fingerprint, str(recipe)]),
            )
            # A torch without CUDA then refuses, and is not timed on the CPU.
            return _open(prepared, folder, replace(settings, device="cuda"), table, Progress())
        prepared = prepare(recipe.precision, recipe.mix, with_features)
        if without_torch:
            _require_graph(prepared, settings)
        if recipe.recheck:
            wider = prepare(recipe.recheck.precision, PLAIN_MIX, with_features)
            fingerprint = digest([prepared.fingerprint, astuple(recipe.recheck)])
            prepared = replace(
                prepared, recheck=recipe.recheck, recheck_graph=wider.graph, fingerprint=fingerprint
            )
        return _open(prepared, folder, settings, table, Progress())

    @lru_cache(maxsize=1)
    def load(recipe: Recipe) -> Loaded:
        return in_fp32 if recipe == Recipe() else open_by(recipe, features)

    loaders = [lambda recipe: load(recipe).model]
    # A server's graph also gives features, and rounds otherwise. One choice must hold for both.
    assert in_fp32.prepared is not None
    other_graph = prepare("fp32", PLAIN_MIX, not features).graph
    if other_graph != in_fp32.prepared.graph:
        loaders.append(lambda recipe: open_by(recipe, not features).model)
    needs_a_graph = without_torch or settings.tensorrt or folder.graph is not None
    with_torch = runs_on_gpu(in_fp32.model) and not needs_a_graph
    best = fastest(in_fp32.model, loaders, sample, progress, with_torch)
    return load(best)


def _require_graph(prepared: Prepared, settings: ModelSettings) -> None:
    """Refuse a model that would run on torch, in a process that must not load it."""
    on_torch = [part for part in (prepared, *prepared.routes.values()) if part.graph is None]
    if not on_torch:
        return
    # A model that did export is left on torch only by bf16 without OpenVINO.
    if on_torch[0].manifest.exported:
        raise InputError(f"A server runs bf16 on OpenVINO. {INSTALL_OPENVINO}")
    raise InputError(
        f"{settings.name} does not export to ONNX. Put nlpaudit.Guard around it in your own server."
    )


def _load_function(
    settings: ModelSettings, table: Table | None, progress: Progress, without_torch: bool
) -> Loaded:
    if without_torch:
        raise InputError(
            f"{settings.name} is a predict function, which has no ONNX graph. Give the model's "
            "folder, or put nlpaudit.Guard around the function in your own server."
        )
    if settings.precision != "fp32" or settings.tokenizer or settings.graph:
        raise InputError(
            "--precision, --tokenizer and --graph do not apply to a function. Leave them out."
        )
    refuse_scoring_flags(settings, "a function")
    return Loaded(FunctionModel(settings, table, progress))


def _prepare(
    folder: ModelFolder,
    settings: ModelSettings,
    progress: Progress,
    features: bool,
    in_child: bool,
    mix: Mix = PLAIN_MIX,
) -> Prepared:
    """Get the model's prepared files from the cache, and choose the graph that is to run."""
    refuse_other_heads(folder)
    home, manifest = cache.prepared_folder(folder, settings.threads, progress, in_child)
    for notice in manifest.notices:
        progress.notice(notice)
    for caution in manifest.cautions:
        progress.caution(caution)
    if folder.graph:
        progress.notice(f"Running the graph {folder.graph.relative_to(folder.path)}.")

    problem_type = manifest.problem_type or folder.config.get("problem_type")
    config = {**folder.config, "problem_type": problem_type}
    is_reranker = is_cross_encoder(folder, settings.name, manifest.outputs)
    named_task = TASK_TYPES[settings.task or Sentence.name]
    is_ranking = is_reranker or Capability.RANKING in named_task.head_type.capabilities
    if manifest.outputs == 1 and not problem_type and not is_ranking:
        progress.notice(
            "The model has one output, which gets a sigmoid. If it predicts a number, add "
            '"problem_type": "regression" to its config.json.'
        )

    graph = folder.graph
    if not features and (home / ANSWERS_GRAPH).exists():
        graph = home / ANSWERS_GRAPH
    elif manifest.exported:
        graph = home / GRAPH
    fingerprint = folder.fingerprint
    if settings.precision != "fp32":
        recipe = Recipe(settings.precision, mix)
        graph = _reduced_graph(home, manifest, graph, recipe, progress, in_child)
        fingerprint = digest([folder.fingerprint, recipe.graph_name])
    head_type = ARCHITECTURES[manifest.architecture]
    return Prepared(
        tokenizer=home / TOKENIZER,
        graph=graph,
        config=config,
        manifest=replace(
            manifest, identity_activation=has_identity_activation(folder, manifest.outputs)
        ),
        head=head_type.from_config(config, manifest.outputs or 0, str(folder.path)),
        fingerprint=fingerprint,
        precision=settings.precision,
        routes={
            name: _prepare(route, settings, progress, features, in_child)
            for name, route in folder.routes.items()
        },
    )


def _reduced_graph(
    home: Path,
    manifest: Manifest,
    graph: Path | None,
    recipe: Recipe,
    progress: Progress,
    in_child: bool,
) -> Path | None:
    """Return the graph at a lower precision, or None if the model is to run on torch in bf16."""
    precision = recipe.precision
    if precision == "bf16" and not libraries.version("openvino"):
        is_owners_graph = graph is not None and graph.parent != home
        if is_owners_graph:
            raise InputError(f"--precision bf16 runs on OpenVINO. {INSTALL_OPENVINO}")
        progress.notice(f"bf16 runs on torch here, and faster on OpenVINO. {INSTALL_OPENVINO}")
        return None
    if graph is None:
        if precision == "bf16":
            return None
        raise InputError("A model that runs on torch runs in fp32 or bf16. Leave out --precision.")
    unpadded_graph = home / UNPADDED_GRAPH
    if precision in ("bf16", STATIC_INT8) and graph == home / GRAPH and unpadded_graph.exists():
        graph = unpadded_graph
    return cache.reduced_graph(home, manifest, graph, recipe, progress, in_child)


def _open(
    prepared: Prepared,
    folder: ModelFolder | None,
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    runs: bool = True,
) -> Loaded:
    """Choose a prepared model's task, and open its tokenizer and its engine."""
    manifest = prepared.manifest
    settings = replace(settings, task=settings.task or prepared.task)
    is_reranker = is_cross_encoder(folder, settings.name, manifest.outputs)
    chat = manifest.template if manifest.template and manifest.template.is_chat else None
    # The columns of a file cannot make a pair task of a template that holds one text.
    table_for_task = None if chat else table
    takes_one_text = not chat.takes_pairs if chat else settings.label_words and not is_reranker
    if takes_one_text and Sentence.takes(prepared.head):
        settings = replace(settings, task=settings.task or Sentence.name)
    task = choose_task(prepared.head, settings, table_for_task, progress, is_reranker)
    if chat and (chat.takes_pairs != bool(task.fields.pair) or task.kind.per_token):
        texts = "a pair of texts" if chat.takes_pairs else "one text"
        raise InputError(
            f"{settings.name} has a chat template that gives {texts} one answer, so it cannot do "
            f"--task {task.name}. Leave that out."
        )
    tokenizer = read_tokenizer(prepared.tokenizer, manifest)
    engine: Engine = NoEngine()
    if runs:
        engine = open_engine(prepared, folder, settings, tokenizer, progress)
        engine = with_recheck(engine, prepared, task, settings, tokenizer)
    model = NetworkModel(task, tokenizer, engine, prepared.fingerprint)
    model.identity_activation = manifest.identity_activation
    model.revision = folder.revision if folder else None
    model.short_graph = manifest.short_graph
    model.longest_row = manifest.longest_row if runs and prepared.graph else None
    if prepared.routes and runs:
        others = {}
        for name, route in prepared.routes.items():
            route_folder = folder.routes[name] if folder else None
            route_model = _open(route, route_folder, settings, table, progress).model
            others[name] = cast(NetworkModel, route_model)
        model = RoutedModel(model, others)
    return Loaded(model, folder, prepared)

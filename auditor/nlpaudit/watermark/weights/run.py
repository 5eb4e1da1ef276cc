"""These commands stamp weights before they are handed out, and recognise them afterwards."""

import json
import shutil
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import TEMPLATE_FILE, ModelFolder
from nlpaudit.model.load.weights import read_state
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelLike, ModelSettings, PathLike, as_model
from nlpaudit.storage.files import check_writable, new_folder
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.embedding.answer import STACK
from nlpaudit.watermark.weights.comparison import compare_weights, survey_own, weights_digest
from nlpaudit.watermark.weights.stamps import add_release
from nlpaudit.watermark.weights.tensors import read_tensors
from nlpaudit.watermark.weights_result import Comparison
from nlpaudit_watermark.weights.matching import layer_matrices
from nlpaudit_watermark.weights.stamp import stamped

_SENTENCE_TRANSFORMERS_FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)


def compare(
    model: ModelLike,
    suspect: ModelLike,
    base: PathLike | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Say whether a suspect's weights are the model's, or were made from them.

    `base` is the public checkpoint that the model's training started from. The result is also saved
    in the workspace.
    """
    opened_workspace = Workspace.at(workspace)
    base_name = None if base is None else str(base)
    notices = Notices(progress)
    report = compare_weights(
        as_model(model), as_model(suspect), base_name, opened_workspace, notices
    )
    opened_workspace.add_report("compare", report.to_json())
    return report


def stamp(
    model: ModelSettings, recipient: str, target: Path, workspace: Workspace, progress: Progress
) -> None:
    """Write a copy of the model into `target`, with the recipient's secret stamp in its weights.

    The release is recorded before the copy is written, so no stamped copy goes unrecorded.
    """
    import torch
    from safetensors.torch import save_file

    check_writable(target)
    if not (recipient.strip() and recipient.isprintable()):
        raise InputError("--recipient is a name, in printable characters.")
    folder = survey_own(model, progress)
    if folder.routes:
        raise InputError(f"{model.name} has several routes. Save each as a model, and stamp those.")
    owner = read_tensors(folder)
    if not (folder.weights and layer_matrices(owner)) or "quantization_config" in folder.config:
        raise InputError(f"{model.name} has no full PyTorch weights. Stamp those, and then export.")
    key = add_release(workspace, recipient, weights_digest(owner))
    stamped_matrices = stamped(owner, key, recipient)
    state = {name: tensor.contiguous().clone() for name, tensor in read_state(folder).items()}
    for name, matrix in stamped_matrices.items():
        # These are saved in 32 bits, as 16 would round much of the stamp away.
        state[name] = torch.from_numpy(matrix)
    with new_folder(target, may_replace=False) as draft:
        _copy_supporting_files(folder, draft)
        save_file(state, draft / "model.safetensors", {"format": "pt"})


def _copy_supporting_files(folder: ModelFolder, target: Path) -> None:
    """Copy the configs, the tokenizer and any extra layers of a sentence-transformers model.

    Files are picked by name, so that no unstamped export or checkpoint goes along with them.
    """
    optional_files = [folder.path / name for name in ("config.json", *_SENTENCE_TRANSFORMERS_FILES)]
    optional_files += folder.path.glob("[0-9]*_*/config.json")
    optional_files += folder.path.glob("[0-9]*_*/model.safetensors")
    optional_files += [*folder.layers, folder.path / TEMPLATE_FILE]
    for file in filter(Path.is_file, optional_files):
        destination = target / file.relative_to(folder.path)
        destination.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, destination)
    for file in folder.tokenizer_files:
        shutil.copyfile(file, target / file.name)
    if folder.adapter:
        # The copy is the merged model, which needs a config of its own.
        config = {key: value for key, value in folder.config.items() if key != STACK}
        config["architectures"] = [folder.adapter.class_name]
        (target / "config.json").write_text(json.dumps(config, indent=2))

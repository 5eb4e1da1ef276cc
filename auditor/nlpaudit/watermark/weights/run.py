"""Stamping weights before they are handed out, and recognising them afterwards."""

import shutil
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load.weights import read_state
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ModelLike, ModelSettings, PathLike, as_model
from nlpaudit.storage.files import check_writable, new_folder
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.weights.comparison import compare_weights, survey_own, weights_digest
from nlpaudit.watermark.weights.stamps import add_release
from nlpaudit.watermark.weights.tensors import read_tensors
from nlpaudit.watermark.weights_result import Comparison
from nlpaudit_watermark.weights.matching import layer_matrices
from nlpaudit_watermark.weights.stamp import stamped


def compare(
    model: ModelLike,
    suspect: ModelLike,
    base: PathLike | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """`base` is the public checkpoint that the model's training started from."""
    space, start = Workspace.at(workspace), None if base is None else str(base)
    report = compare_weights(as_model(model), as_model(suspect), start, space, Notices(progress))
    space.add_report("compare", report.to_json())
    return report


def stamp(
    model: ModelSettings, recipient: str, target: Path, space: Workspace, progress: Progress
) -> None:
    """The release is on record before its weights exist."""
    import torch
    from safetensors.torch import save_file

    check_writable(target)
    if not (recipient.strip() and recipient.isprintable()):
        raise InputError("--recipient is a name, in printable characters.")
    folder = survey_own(model, progress)
    owner = read_tensors(folder)
    if not (folder.weights and layer_matrices(owner)) or "quantization_config" in folder.config:
        raise InputError(f"{model.name} has no full PyTorch weights. Stamp those, and then export.")
    key = add_release(space, recipient, weights_digest(owner))
    # In 32 bits, as 16 would round much of the stamp away.
    changed = {name: torch.from_numpy(own) for name, own in stamped(owner, key, recipient).items()}
    state = {name: own.contiguous().clone() for name, own in read_state(folder).items()} | changed
    with new_folder(target, may_replace=False) as draft:
        # By name, so that no unstamped export or checkpoint goes along.
        stack = [
            folder.path / name
            for name in (
                "modules.json",
                "sentence_bert_config.json",
                "config_sentence_transformers.json",
            )
        ]
        stack += [*folder.path.glob("[0-9]*_*/config.json"), *folder.layers]
        for file in (folder.path / "config.json", *filter(Path.is_file, stack)):
            place = draft / file.relative_to(folder.path)
            place.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, place)
        for file in folder.tokenizer_files:
            shutil.copyfile(file, draft / file.name)
        save_file(state, draft / "model.safetensors", {"format": "pt"})

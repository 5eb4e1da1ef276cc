"""This module recognises the ways in which models are saved, besides `save_pretrained()`.

Where such a model can be used, it finds the model's parts. Where it cannot, it builds an error that
says what the files are, and how to get a model that can.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError

USE_A_FUNCTION = "Wrap it in a Python function, and give the model as FILE.py:FUNCTION."
VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
)
"""A folder has a tokenizer if it has one of these."""
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin", "*.onnx")
_PICKLES = ("*.pt", "*.pth", "*.pkl", "*.pickle", "*.joblib", "*.ckpt")
_TARS = ("*.tar", "*.tar.*", "*.tgz")
_ZIPS = ("*.zip", "*.mar")
_TENSORFLOW_OR_FLAX = ("*.h5", "*.keras", "*.ckpt.index", "saved_model.pb", "*.msgpack")
_OTHER_RUNTIMES = ("*.gguf", "*.tflite", "*.engine", "*.plan", "openvino_model.xml")
_TRAINING_STATE_PREFIXES = ("optimizer", "sched", "rng", "scaler")
"""A Trainer's checkpoint has pickles whose names start with these, and none of them is a head."""
_TOKENIZERS_WITHOUT_FILES = ("CanineTokenizer", "ByT5Tokenizer", "PerceiverTokenizer")
ADAPTER_CLASSES = {
    "SEQ_CLS": "SequenceClassification",
    "TOKEN_CLS": "TokenClassification",
    "QUESTION_ANS": "QuestionAnswering",
    "SEQ_2_SEQ_LM": "Seq2SeqLM",
    "CAUSAL_LM": "CausalLM",
    "FEATURE_EXTRACTION": "FeatureExtraction",
}
"""This maps an adapter's `task_type` to the ending of the name of peft's class for it."""
_MOST_MODELS_LISTED = 8


def architecture(config: Mapping[str, Any]) -> str:
    """Return the name of the class that a config.json states, or "" if it states none."""
    names = config.get("architectures")
    if isinstance(names, list) and names:
        return str(names[0])
    return ""


def model_within(path: Path) -> Path:
    """Return the folder that holds the model itself, which MLflow keeps one level down."""
    inner = path / "model"
    if (path / "MLmodel").is_file() and inner.is_dir() and not inner.is_symlink():
        return inner
    return path


def tokenizer_folder(path: Path) -> Path:
    """Return the folder of a model's tokenizer, which MLflow keeps beside the model's."""
    root = path.resolve().parent
    beside = root / "components" / "tokenizer"
    if has_vocabulary(path) or not (root / "MLmodel").is_file() or not has_vocabulary(beside):
        return path
    # A link could lead anywhere, so a folder with one is not used.
    has_links = any(file.resolve() != file for file in beside.iterdir())
    return path if has_links else beside


def standard_config(path: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Replace a multi-label class of simpletransformers with the standard class and a sigmoid."""
    class_name = architecture(config)
    if "ForMultiLabelSequence" not in class_name or not (path / "model_args.json").exists():
        return config
    standard_name = class_name.replace("MultiLabel", "")
    return config | {"architectures": [standard_name], "problem_type": "multi_label_classification"}


def is_setfit(path: Path) -> bool:
    """Say whether the folder is a SetFit model: an embedding model with a separate classifier."""
    return any((path / name).exists() for name in ("model_head.pkl", "config_setfit.json"))


def not_a_folder(file: Path) -> InputError:
    """Build the error for a model that was given as a file."""
    folder = file.absolute().parent
    if file.suffix == ".py":
        return InputError(f"{file} is Python code. Name its function too: {file}:FUNCTION.")
    if file.suffix == ".onnx":
        return InputError(f"{file} is a file. Give its folder, {folder} with --graph {file.name}.")
    description = _describe_other_format(file)
    if description:
        return InputError(f"{file} is {description}")
    suggestion = f": {folder}" if _has_weights(folder) else ""
    return InputError(
        f"{file} is a file. Give the folder that save_pretrained() wrote{suggestion}."
    )


def no_weights(path: Path) -> InputError:
    """Build the error for a folder with no weights that we read, from what it holds instead."""
    files = sorted(file for file in path.iterdir() if file.is_file())
    inner_models = _models_under(path)
    if inner_models:
        return _choose_a_model(path, inner_models)
    if (path / "MLmodel").is_file():
        return InputError(
            f"{path} is an MLflow model that holds no weights in transformers' format. Load it "
            "with `mlflow.pyfunc.load_model` in a Python function, and give FILE.py:FUNCTION."
        )
    for file in files:
        description = _describe_other_format(file)
        if description:
            return InputError(
                f"{path} has no standard weights file, and {file.name} is {description}"
            )
    usual_names = {".safetensors": "model.safetensors", ".bin": "pytorch_model.bin"}
    for file in files:
        # A Trainer's training_args.bin holds no weights.
        if file.suffix in usual_names and "args" not in file.name:
            usual_name = usual_names[file.suffix]
            return InputError(
                f"{path} has {file.name} and no {usual_name}. If it holds all the weights, rename "
                f"it. If it is a shard, restore {usual_name}.index.json."
            )
    return InputError(
        f"{path} has no model.safetensors, pytorch_model.bin or .onnx file. "
        "Give the folder that save_pretrained() wrote."
    )


def _models_under(path: Path) -> list[Path]:
    """Return the models one or two levels down, with checkpoint-1000 after checkpoint-500."""
    configs = [*path.glob("*/config.json"), *path.glob("*/*/config.json")]
    models = [config.parent for config in configs if _has_weights(config.parent)]
    return sorted(models, key=lambda folder: (len(str(folder)), str(folder)))


def _choose_a_model(path: Path, models: Sequence[Path]) -> InputError:
    listed = ", ".join(str(folder.relative_to(path)) for folder in models[-_MOST_MODELS_LISTED:])
    latest = models[-1]
    suggestion = str(latest)
    if not has_vocabulary(latest):
        tokenizer = _tokenizer_near(latest)
        if tokenizer:
            suggestion += f" with --tokenizer {tokenizer}"
    return InputError(f"{path} holds models but is not one: {listed}. Give one: {suggestion}.")


def no_tokenizer(path: Path, model: Path, tokenizer_class: object) -> InputError:
    """Build the error for a folder, `path`, that should hold the tokenizer of `model`."""
    if tokenizer_class in _TOKENIZERS_WITHOUT_FILES:
        return python_tokenizer(model, tokenizer_class)
    nearby = _tokenizer_near(path)
    if nearby:
        suggestion = f"{nearby}, if the model was trained with that one"
    else:
        suggestion = "the folder or Hugging Face id that the model was trained with"
    return InputError(
        f"{path} has no tokenizer files (tokenizer.json or vocab.txt). "
        f"Give --tokenizer {suggestion}."
    )


def python_tokenizer(path: Path, name: object) -> InputError:
    """Build the error for a tokenizer that no tokenizer.json can describe."""
    return InputError(
        f"{path} has a Python-only tokenizer, {name}, so it needs a predict function. For a "
        f"classifier of single texts, put `predict = transformers.pipeline('text-classification', "
        f"{str(path)!r}, top_k=None, truncation=True)` in a file, and give FILE.py:predict."
    )


def no_head(path: Path, description: str, missing_weight: str) -> InputError:
    """Build the error for an encoder whose weights have no head, which may be in another file."""
    if is_setfit(path):
        return InputError(
            f"{path} is a SetFit model. Its head, model_head.pkl, is a pickle, and opening that "
            f"could run code. If you trust it, put `predict = setfit.SetFitModel.from_pretrained("
            f"{str(path)!r}).predict_proba` in a file, and give the model as FILE.py:predict."
        )
    for pattern in (*_PICKLES, "*head*.*"):
        for file in sorted(path.glob(pattern)):
            if not file.name.startswith(_TRAINING_STATE_PREFIXES):
                return InputError(
                    f"{path} is {description}, and its head seems to be apart, in {file.name}. "
                    + USE_A_FUNCTION
                )
    return InputError(
        f"{path} is {description} with no trained head (it lacks {missing_weight}), so its answers "
        "would be random. Give the fine-tuned model, or --task embedding to take the mean of its "
        f"last layer. If its head is in your own code: {USE_A_FUNCTION}"
    )


def unmerged_adapter(
    path: Path, cause: str, adapter_config: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]
) -> InputError:
    """Build the error for an adapter that we do not merge, with the code that does.

    `cause` follows the folder's name. `shapes` are those of the adapter's weights, which alone tell
    its number of labels.
    """
    task_type = str(adapter_config.get("task_type"))
    default_head = "FeatureExtraction" if any(path.glob("*_Pooling")) else "SequenceClassification"
    head = ADAPTER_CLASSES.get(task_type, default_head)
    arguments = repr(str(path))
    outputs = label_count(shapes)
    if outputs is not None:
        arguments += f", num_labels={outputs}"
    merge = (
        f"peft.AutoPeftModelFor{head}.from_pretrained({arguments}).merge_and_unload()"
        ".save_pretrained('merged')"
    )
    if (path / "modules.json").exists():
        # The copy keeps what sentence-transformers saved: the modules, prompts and tokenizer.
        code = (
            f"import peft, shutil; shutil.copytree({str(path)!r}, 'merged', "
            f"ignore=shutil.ignore_patterns('adapter_*')); {merge}"
        )
        flags = ""
    else:
        code = f"import peft; {merge}"
        base_model = adapter_config.get("base_model_name_or_path") or "BASE"
        tokenizer = path if has_vocabulary(path) else base_model
        flags = f" with --tokenizer {tokenizer}"
        if head == "FeatureExtraction":
            flags += " --task embedding"
    message = (
        f"{path} {cause}. If you trust it, run `{code}` in Python, and give the folder "
        f"merged{flags}. If peft cannot merge it: {USE_A_FUNCTION}"
    )
    if _has_weights(path):
        message += (
            " If the full weights here are merged already, remove adapter_config.json instead."
        )
    return InputError(message)


def label_count(shapes: Mapping[str, Sequence[int]]) -> int | None:
    """Return the number of outputs of a classifier's last layer, if the weights include one."""
    for ending in (".classifier.out_proj.weight", ".classifier.weight", ".score.weight"):
        for name, shape in shapes.items():
            if name.endswith(ending) and shape:
                return shape[0]
    return None


def _describe_other_format(file: Path) -> str | None:
    """Say what a file in a format that we do not read is, and what to do. It follows "FILE is"."""

    def matches(patterns: Sequence[str]) -> bool:
        return any(file.match(pattern) for pattern in patterns)

    if matches(_ZIPS) or matches(_TARS):
        name = shlex.quote(str(file))
        command = f"unzip {name} -d unpacked" if matches(_ZIPS) else f"tar -xf {name} -C unpacked"
        return f"an archive. Unpack it with `mkdir unpacked && {command}`, and give that folder."
    if matches(_TENSORFLOW_OR_FLAX):
        return (
            "TensorFlow or Flax weights. Convert them to PyTorch with transformers 4 "
            "(`from_tf=True` or `from_flax=True`), or export to ONNX."
        )
    if matches(_PICKLES):
        return (
            "a pickle, and opening it could run code. Load it in your own code, and save the model "
            "with save_pretrained(), or give a function as FILE.py:FUNCTION."
        )
    if matches(_OTHER_RUNTIMES):
        return f"made for another runtime. Give the PyTorch weights instead. Or: {USE_A_FUNCTION}"
    return None


def _has_weights(path: Path) -> bool:
    return any(any(path.glob(pattern)) for pattern in _WEIGHTS)


def has_vocabulary(path: Path) -> bool:
    """Say whether the folder holds a tokenizer."""
    return any(os.path.isfile(path / name) for name in VOCABULARY_FILES)


def _tokenizer_near(path: Path) -> Path | None:
    """Return a nearby folder with a tokenizer. It may be another model's, so only suggest it."""
    parent = path.absolute().parent
    candidates = (
        path / "tokenizer",
        path / "components" / "tokenizer",
        parent / "tokenizer",
        parent / "components" / "tokenizer",
        parent,
    )
    return next((folder for folder in candidates if has_vocabulary(folder)), None)

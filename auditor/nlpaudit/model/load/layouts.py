"""The other forms in which models are saved: where the model is, or what to do to get one."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError

USE_A_FUNCTION = "Wrap it in a Python function, and give the model as FILE.py:FUNCTION."
VOCABULARY_FILES = (
    *("tokenizer.json", "vocab.txt", "vocab.json"),
    *("sentencepiece.bpe.model", "spiece.model", "spm.model", "tokenizer.model"),
)
_PICKLES = ("*.pt", "*.pth", "*.pkl", "*.pickle", "*.joblib", "*.ckpt")
_TARS = ("*.tar", "*.tar.*", "*.tgz")
_ZIPS = ("*.zip", "*.mar")
_WITHOUT_FILES = ("CanineTokenizer", "ByT5Tokenizer", "PerceiverTokenizer")
_ADAPTER_CLASSES = {"QUESTION_ANS": "QuestionAnswering", "SEQ_2_SEQ_LM": "Seq2SeqLM"}


def model_within(path: Path) -> Path:
    """MLflow keeps the model one folder down."""
    inner = path / "model"
    logged = (path / "MLmodel").is_file() and inner.is_dir() and not inner.is_symlink()
    return inner if logged else path


def own_tokenizer(path: Path) -> Path:
    """MLflow keeps it beside the model's folder. A link could lead anywhere, so none may."""
    root = path.resolve().parent
    beside = root / "components" / "tokenizer"
    if _has_vocabulary(path) or not (root / "MLmodel").is_file() or not _has_vocabulary(beside):
        return path
    return beside if all(file.resolve() == file for file in beside.iterdir()) else path


def standard_config(path: Path, config: dict[str, Any]) -> dict[str, Any]:
    """simpletransformers' multi-label classes are the standard ones with a sigmoid."""
    names = config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else ""
    if "ForMultiLabelSequence" not in name or not (path / "model_args.json").exists():
        return config
    standard = name.replace("MultiLabel", "")
    return config | {"architectures": [standard], "problem_type": "multi_label_classification"}


def not_a_folder(file: Path) -> InputError:
    folder = file.absolute().parent
    if file.suffix == ".py":
        return InputError(f"{file} is Python code. Name its function too: {file}:FUNCTION.")
    if file.suffix == ".onnx":
        return InputError(f"{file} is a file. Give its folder, {folder} with --graph {file.name}.")
    if problem := _other_format(file):
        return InputError(f"{file} is {problem}")
    own = f": {folder}" if _has_weights(folder) else ""
    return InputError(f"{file} is a file. Give the folder that save_pretrained() wrote{own}.")


def no_weights(path: Path) -> InputError:
    files = sorted(file for file in path.iterdir() if file.is_file())
    inner = [file.parent for depth in ("*", "*/*") for file in path.glob(f"{depth}/config.json")]
    if models := sorted(filter(_has_weights, inner), key=lambda p: (len(str(p)), str(p))):
        listed = ", ".join(str(folder.relative_to(path)) for folder in models[-8:])
        words = None if _has_vocabulary(models[-1]) else _tokenizer_near(models[-1])
        flag = f" with --tokenizer {words}" if words else ""
        return InputError(
            f"{path} holds models but is not one: {listed}. Give one: {models[-1]}{flag}."
        )
    if (path / "MLmodel").is_file():
        return InputError(
            f"{path} is an MLflow model that holds no weights in transformers' format. Load it "
            "with `mlflow.pyfunc.load_model` in a Python function, and give FILE.py:FUNCTION."
        )
    for file in files:
        if problem := _other_format(file):
            return InputError(f"{path} has no standard weights file, and {file.name} is {problem}")
    if odd := [f for f in files if f.suffix in (".safetensors", ".bin") and "args" not in f.name]:
        usual = "model.safetensors" if odd[0].suffix == ".safetensors" else "pytorch_model.bin"
        return InputError(
            f"{path} has {odd[0].name} and no {usual}. If it holds all the weights, rename it. "
            f"If it is a shard, restore {usual}.index.json."
        )
    return InputError(
        f"{path} has no model.safetensors, pytorch_model.bin or .onnx file. "
        "Give the folder that save_pretrained() wrote."
    )


def no_tokenizer(path: Path, model: Path, tokenizer_class: object) -> InputError:
    if tokenizer_class in _WITHOUT_FILES:
        return python_tokenizer(model, tokenizer_class)
    near = _tokenizer_near(path)
    fix = "the folder or Hugging Face id that the model was trained with"
    return InputError(
        f"{path} has no tokenizer files (tokenizer.json or vocab.txt). Give --tokenizer "
        + (f"{near}, if the model was trained with that one." if near else f"{fix}.")
    )


def python_tokenizer(path: Path, name: object) -> InputError:
    return InputError(
        f"{path} has a Python-only tokenizer, {name}, so it needs a predict function. For a "
        f"classifier of single texts, put `predict = transformers.pipeline('text-classification', "
        f"{str(path)!r}, top_k=None, truncation=True)` in a file, and give FILE.py:predict."
    )


def no_head(path: Path, kind: str, missing: str) -> InputError:
    """For an encoder whose weights have no head. It may have been saved apart."""
    if any((path / name).exists() for name in ("model_head.pkl", "config_setfit.json")):
        return InputError(
            f"{path} is a SetFit model. Its head, model_head.pkl, is a pickle, and opening that "
            f"could run code. If you trust it, put `predict = setfit.SetFitModel.from_pretrained("
            f"{str(path)!r}).predict_proba` in a file, and give the model as FILE.py:predict."
        )
    apart = [file for pattern in (*_PICKLES, "*head*.*") for file in sorted(path.glob(pattern))]
    if heads := [
        f for f in apart if not f.name.startswith(("optimizer", "sched", "rng", "scaler"))
    ]:
        return InputError(
            f"{path} is {kind}, and its head seems to be apart, in {heads[0].name}. "
            + USE_A_FUNCTION
        )
    return InputError(
        f"{path} is {kind} with no trained head (it lacks {missing}), so its answers would be "
        "random. Give the fine-tuned model, or --task embedding to take the mean of its last "
        f"layer. If its head is in your own code: {USE_A_FUNCTION}"
    )


def unmerged_adapter(
    path: Path, adapter: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]
) -> InputError:
    """`shapes` are those of the adapter's weights, which alone tell its number of labels."""
    head = _ADAPTER_CLASSES.get(str(adapter.get("task_type")), "SequenceClassification")
    last = ("classifier.out_proj.weight", "classifier.weight", "score.weight")
    counts = [s[0] for end in last for key, s in shapes.items() if key.endswith(f".{end}") and s]
    labels = f", num_labels={counts[0]}" if counts else ""
    words = path if _has_vocabulary(path) else adapter.get("base_model_name_or_path") or "BASE"
    stale = " If the full weights here are merged already, remove adapter_config.json instead."
    return InputError(
        f"{path} holds a LoRA adapter, and the base model would be audited in its place. Run "
        f"`peft.AutoPeftModelFor{head}.from_pretrained({str(path)!r}{labels}).merge_and_unload()"
        f".save_pretrained('merged')`, and give the folder merged with --tokenizer {words}."
        + stale
        * _has_weights(path)
    )


def _other_format(file: Path) -> str | None:
    def among(*patterns: str) -> bool:
        return any(map(file.match, patterns))

    if among(*_TARS, *_ZIPS):
        name = shlex.quote(str(file))
        command = f"unzip {name} -d unpacked" if among(*_ZIPS) else f"tar -xf {name} -C unpacked"
        return f"an archive. Unpack it with `mkdir unpacked && {command}`, and give that folder."
    if among("*.h5", "*.keras", "*.ckpt.index", "saved_model.pb", "*.msgpack"):
        return (
            "TensorFlow or Flax weights. Convert them to PyTorch with transformers 4 "
            "(`from_tf=True` or `from_flax=True`), or export to ONNX."
        )
    if among(*_PICKLES):
        return (
            "a pickle, and opening it could run code. Load it in your own code, and save the model "
            "with save_pretrained(), or give a function as FILE.py:FUNCTION."
        )
    if among("*.gguf", "*.tflite", "*.engine", "*.plan", "openvino_model.xml"):
        return f"made for another runtime. Give the PyTorch weights instead. Or: {USE_A_FUNCTION}"
    return None


def _has_weights(path: Path) -> bool:
    return any(any(path.glob(p)) for p in ("model*.safetensors", "pytorch_model*.bin", "*.onnx"))


def _has_vocabulary(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in VOCABULARY_FILES)


def _tokenizer_near(path: Path) -> Path | None:
    """Only to suggest: a neighbour's tokenizer may be another model's."""
    parent = path.absolute().parent
    named = (
        root / name for root in (path, parent) for name in ("tokenizer", "components/tokenizer")
    )
    return next(filter(_has_vocabulary, (*named, parent)), None)

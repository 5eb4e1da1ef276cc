"""This module reads how a classifier or a reranker lays out its input and makes its scores.

sentence-transformers saves that in a cross-encoder's folder. transformers does not, so for its
folders --label-words and --chat-template say it. What is read goes into the model's config, and so
into its fingerprint, under two keys:

- `INPUT` may hold a `chat` template or a `prompt`, the tokens of the `answer_start`, and the
  tokenizer's `max_seq_length` and `do_lower_case`.
- `SCORER` holds a language model's `token_ids`, or the `stack` of modules after an encoder.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic
import tokenizers

from nlpaudit.errors import InputError, first_line
from nlpaudit.model.load.architecture import is_cross_encoder, usable_length, writes_next_token
from nlpaudit.model.load.embedder_folder import (
    SETTINGS_FILE,
    encoder_settings,
    read_stack,
    saved_as_cross_encoder,
    with_routes,
)
from nlpaudit.model.load.folder import (
    INPUT,
    SCORER,
    TEMPLATE_FILE,
    ModelFolder,
    inside,
    read_config,
    read_text,
)
from nlpaudit.model.load.layouts import architecture
from nlpaudit.model.load.modules import Module, read_modules
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.embedding.answer import STACK

_RERANKER_ROLES = ["query", "document"]
"""sentence-transformers gives a pair's two messages these roles."""
_WORDS_FOR_RELEVANT = ("yes", "true", "1", "relevant")
_PER_TOKEN_HEADS = ("TokenClassification", "QuestionAnswering")
"""A model with one of these heads cannot take a chat template, so none is suggested for it."""
_MOST_CHAT_PROMPTS = 4
"""Each prompt of an embedding model with a chat template holds the weights in memory once more."""
_ONE_OUTPUT = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}


class _Settings(pydantic.BaseModel):
    """These are a cross-encoder's settings, from the whole model's file and its encoder's."""

    max_seq_length: int | None = pydantic.Field(None, ge=3)
    do_lower_case: bool | None = None
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    modality_config: dict[str, dict[str, Any]] | None = None
    processing_kwargs: dict[str, dict[str, Any]] | None = None


def with_scoring(folder: ModelFolder, settings: ModelSettings, progress: Progress) -> ModelFolder:
    """Add to a surveyed folder's config whatever lays out its input and makes its scores."""
    is_saved_whole = saved_as_cross_encoder(folder.path)
    if is_saved_whole or STACK in folder.config:
        refuse_scoring_flags(settings, "an embedding model or a saved cross-encoder")
        return _with_saved_scoring(folder) if is_saved_whole else _with_embedder_chat(folder)

    is_language_model = writes_next_token(folder.config)
    if is_language_model and not settings.label_words:
        return folder
    if settings.label_words and not is_language_model:
        raise InputError(f"{folder.path} is no text generator. Leave out --label-words.")

    task_type = TASK_TYPES.get(settings.task or "")
    if task_type:
        ranks = Capability.RANKING in task_type.head_type.capabilities
    else:
        outputs = 1 if is_language_model else len(folder.config.get("id2label") or ())
        ranks = is_cross_encoder(folder, settings.name, outputs)
    if settings.label_words:
        folder = _with_label_words(folder, settings.label_words, ranks, progress)

    if architecture(folder.config).endswith(_PER_TOKEN_HEADS) and not settings.chat_template:
        return folder
    source = _chosen_template(folder, settings.chat_template, is_language_model, progress)
    if source is None:
        return folder
    if ranks:
        roles = _RERANKER_ROLES
    elif task_type and task_type.fields.pair:
        roles = ["user", "assistant"]
    else:
        roles = ["user"]
    # sentence-transformers adds no generation prompt for a reranker, and `generate` needs one.
    variables = {"add_generation_prompt": is_language_model and not ranks}
    chat = {
        "source": source,
        "roles": roles,
        "system": "",
        "formats": ["flat", "structured"],
        "variables": variables,
    }
    return _with_input(folder, chat=chat)


def refuse_scoring_flags(settings: ModelSettings, kind_of_model: str) -> None:
    """Raise an error if --label-words or --chat-template was given for this kind of model."""
    if settings.label_words or settings.chat_template:
        raise InputError(
            f"--label-words and --chat-template do not apply to {kind_of_model}. Leave them out."
        )


def own_template(folder: ModelFolder) -> str | None:
    """Return the chat template that transformers would use for the tokenizer, if it has one."""
    file = folder.tokenizer / TEMPLATE_FILE
    if file.exists():
        return read_text(file)
    source = folder.tokenizer_config().get("chat_template")
    if isinstance(source, list):
        named = [entry for entry in source if isinstance(entry, dict)]
        source = next((e.get("template") for e in named if e.get("name") == "default"), None)
    return source if isinstance(source, str) else None


def _chosen_template(
    folder: ModelFolder, choice: str | None, is_language_model: bool, progress: Progress
) -> str | None:
    """Return the template that --chat-template names, or else the one that transformers applies."""
    if choice == "none":
        return None
    if choice not in (None, "own"):
        file = Path(str(choice)).expanduser()
        if not file.is_file():
            raise InputError(f"There is no file {choice}. Give --chat-template a file, or own.")
        # Some editors start a file with a byte order mark, which the model must not be given.
        return read_text(file).removeprefix("\ufeff")
    source = own_template(folder)
    if choice and source is None:
        raise InputError(f"{folder.tokenizer} has no chat template. Give --chat-template a file.")
    if choice or source is None:
        return source
    if is_language_model:
        progress.notice(
            "Each query goes through the tokenizer's chat template. Change that with "
            "--chat-template."
        )
        return source
    progress.notice(
        "The tokenizer's chat template is not applied, as transformers gives a classifier plain "
        "text. If the model was trained with it, add --chat-template own."
    )
    return None


def _with_label_words(
    folder: ModelFolder, listed: str, ranks: bool, progress: Progress
) -> ModelFolder:
    """Make a language model score by the first token in which its possible answers differ."""
    words = listed.replace("\\n", "\n").split(",")
    if not all(word.strip() for word in words) or len({word[0] == " " for word in words}) > 1:
        raise InputError(
            "--label-words has an empty word, or a space before only some. A space is part of a "
            "word, so write them as in safe,unsafe."
        )
    if ranks and len(words) > 2:
        raise InputError("A reranker takes one or two --label-words, such as no,yes.")
    if not ranks and len(words) < 2:
        raise InputError("A classifier takes two or more --label-words, such as safe,unsafe.")
    if ranks:
        words.sort(key=lambda word: word.strip().lower() in _WORDS_FOR_RELEVANT)

    tokenizer = _read_tokenizer(folder)
    answers = [tokenizer.encode(word, add_special_tokens=False).ids for word in words]
    start = answers[0][: _shared_length(answers)]
    token_ids = [ids[len(start)] for ids in answers if len(ids) > len(start)]
    if len(set(token_ids)) < len(words):
        raise InputError(
            f"The --label-words {listed} cannot be told apart by one token. Give answers that all "
            "differ at the same token."
        )
    if start:
        folder = _with_input(folder, answer_start=start)

    if ranks:
        score = " less that of ".join(repr(word) for word in reversed(words))
        progress.notice(f"The raw score is the logit of {score}.")
        label_fields: dict[str, Any] = {**_ONE_OUTPUT, "sentence_transformers": {}}
    else:
        # Of "Safety: Safe" and "Safety: Unsafe", the labels are Safe and Unsafe.
        shared_words = words[0][: _shared_length(words)].rpartition(" ")[0]
        labels = [word.removeprefix(shared_words).strip() for word in words]
        label_fields = {
            "id2label": {str(index): label for index, label in enumerate(labels)},
            "label2id": {label: index for index, label in enumerate(labels)},
        }
    scorer = {"token_ids": token_ids, "as_difference": ranks and len(words) == 2, "given": True}
    return _with_config(folder, {SCORER: scorer, **label_fields})


def _shared_length(sequences: Sequence[Sequence[object]]) -> int:
    """Count the items with which all the sequences start, leaving each at least its last."""
    shortest = min(map(len, sequences))
    for index in range(shortest):
        if any(sequence[index] != sequences[0][index] for sequence in sequences):
            return index
    return max(0, shortest - 1)


def _read_tokenizer(folder: ModelFolder) -> tokenizers.Tokenizer:
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder.tokenizer / "tokenizer.json"))
    except Exception as error:  # The Rust library raises plain Exception.
        raise InputError(
            f"--label-words needs the tokenizer.json in {folder.tokenizer} ({first_line(error)}). "
            "Load the tokenizer with AutoTokenizer, and save it again."
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _with_saved_scoring(folder: ModelFolder) -> ModelFolder:
    """Follow what sentence-transformers saved. `obstacles` refuses whatever this leaves out."""
    path = folder.path
    try:
        saved = _Settings.model_validate(read_config(path / SETTINGS_FILE) | encoder_settings(path))
    except pydantic.ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise InputError(f"{path} has an unusable {name}. Correct it.") from error
    if saved.do_lower_case:
        folder = _with_input(folder, do_lower_case=True)
    if saved.max_seq_length not in (None, usable_length(folder)):
        folder = _with_input(folder, max_seq_length=saved.max_seq_length)

    prompt = (saved.prompts or {}).get(saved.default_prompt_name or "") or ""
    # With this entry, sentence-transformers turns even plain text into chat messages.
    if "message" in (saved.modality_config or {}):
        chat = saved_chat(folder, encoder_settings(path), _RERANKER_ROLES, prompt)
        folder = _with_input(folder, chat=chat)
    elif prompt:
        folder = _with_input(folder, prompt=prompt)

    modules = read_modules(path)
    kinds = [module.kind for module in modules]
    if kinds == ["Transformer", "LogitScore"]:
        return _with_config(folder, {SCORER: _logit_score(folder, modules[1]), **_ONE_OUTPUT})
    if kinds[1:2] == ["Pooling"]:
        return _with_modules(folder, modules)
    return folder


def _with_embedder_chat(folder: ModelFolder) -> ModelFolder:
    """Follow an embedding model's chat template. `obstacles` refuses one that this leaves out.

    A prompt is then a system message, and so part of the template. That makes each prompt but the
    default a route of its own.
    """
    stack = folder.config[STACK]
    settings = encoder_settings(folder.path)
    try:
        has_chat = "message" in (_Settings.model_validate(settings).modality_config or {})
    except pydantic.ValidationError:
        return folder
    if not has_chat or not stack.get("include_prompt") or folder.routes:
        return folder
    other_prompts = {
        name: text for name, text in stack["prompts"].items() if text != stack["prompt"]
    }
    if len(other_prompts) > _MOST_CHAT_PROMPTS:
        return folder
    without_prompts = _with_config(folder, {STACK: {**stack, "prompts": {}, "prompt": ""}})

    def with_prompt(prompt: str) -> ModelFolder:
        return _with_input(without_prompts, chat=saved_chat(folder, settings, ["user"], prompt))

    names = dict.fromkeys([*stack["prompts"], "query", "document"])
    default_names = [name for name in names if name not in other_prompts]
    others = {name: with_prompt(text) for name, text in other_prompts.items()}
    return with_routes(with_prompt(stack["prompt"]), default_names, others)


def saved_chat(
    folder: ModelFolder, settings: Mapping[str, Any], roles: list[str], prompt: str
) -> dict[str, Any]:
    """Describe the chat template of a folder whose encoder has these saved `settings`."""
    source = own_template(folder)
    if source is None:
        raise InputError(
            f"{folder.tokenizer / TEMPLATE_FILE} is missing, and the model needs its chat "
            "template. Copy or download the whole model again."
        )
    return {
        "source": source,
        "roles": roles,
        "system": prompt,
        "formats": [settings["modality_config"]["message"].get("format")],
        "variables": (settings.get("processing_kwargs") or {}).get("chat_template", {}),
    }


def _logit_score(folder: ModelFolder, module: Module) -> dict[str, Any]:
    file = inside(folder.path, module.path) / "config.json"
    config = read_config(file)
    token_ids = [config.get("true_token_id")]
    if config.get("false_token_id") is not None:
        token_ids.insert(0, config["false_token_id"])
    reads_logits = config.get("module_input_name", "causal_logits") == "causal_logits"
    if not (reads_logits and all(isinstance(token, int) for token in token_ids)):
        raise InputError(f"{file} does not name a language model's true_token_id. Restore it.")
    return {"token_ids": token_ids, "as_difference": len(token_ids) == 2}


def _with_modules(folder: ModelFolder, modules: list[Module]) -> ModelFolder:
    stack, layer_files = read_stack(folder.path, folder.path, modules, gives_scores=True)
    outputs = stack["layers"][-1]["out_features"]
    fields: dict[str, Any] = {SCORER: {"stack": stack}}
    if len(folder.config.get("id2label") or ()) != outputs:
        # The layer's weights bound the number of labels only later, so none is named here.
        fields |= _ONE_OUTPUT if outputs == 1 else {"id2label": None, "label2id": None}
    return replace(_with_config(folder, fields), layers=layer_files)


def _with_input(folder: ModelFolder, **fields: object) -> ModelFolder:
    return _with_config(folder, {INPUT: {**folder.config.get(INPUT, {}), **fields}})


def _with_config(folder: ModelFolder, fields: Mapping[str, Any]) -> ModelFolder:
    return replace(folder, config={**folder.config, **fields})

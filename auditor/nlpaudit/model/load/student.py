"""This module loads a student, which is the public encoder that a simulated thief starts from."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from nlpaudit.errors import InputError
from nlpaudit.model import libraries
from nlpaudit.model.load.folder import ModelFolder, survey
from nlpaudit.model.load.layouts import architecture
from nlpaudit.model.load.source import locate
from nlpaudit.model.load.tokenizer import from_pretrained, has_python_tokenizer, load_pretrained
from nlpaudit.model.load.weights import build, network_class, read_configuration, read_state
from nlpaudit.progress import Progress
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.heads import head_named

SCRATCH = "scratch:"
"""The student `scratch:NAME` has the architecture and tokenizer of NAME, and random weights."""
_LONGEST_INPUT = 512
"""A student reads at most BERT's number of tokens, which bounds the cost of training it."""
_SAME_HEAD_COSINE = 0.8
"""Heads more alike than this come from one training run. Separate runs give a cosine near 0."""
_SKETCH_SIZE = 256
"""This many weights of a matrix are compared, which is too many to be equal by chance."""


class Student:
    """This is an encoder and its tokenizer, from which a thief's copies are built."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name = name
        self.pretrained = not name.startswith(SCRATCH)
        self.folder = survey(locate(name.removeprefix(SCRATCH), progress))
        self.config = read_configuration(self.folder)
        has_decoder = getattr(self.config, "is_encoder_decoder", False)
        if has_python_tokenizer(self.folder) or has_decoder or not self.folder.weights:
            raise InputError(
                f"{name} cannot be a student. Give --student a BERT-style encoder with PyTorch "
                "weights and a fast tokenizer, such as distilbert/distilbert-base-uncased."
            )
        self._pretrained_tokenizer = load_pretrained(self.folder, progress)
        self.tokenizer = from_pretrained(
            self._pretrained_tokenizer, self.folder, longest=_LONGEST_INPUT
        )
        self.fingerprint = digest([self.folder.fingerprint, self.pretrained])

    @property
    def local_name(self) -> str:
        """This name opens the same files in another process, without asking the Hub again."""
        prefix = "" if self.pretrained else SCRATCH
        return f"{prefix}{self.folder.path.absolute()}"

    def files(self) -> dict[str, bytes]:
        """Return, by name, every file that another machine needs to open this student."""
        path = self.folder.path
        files = [
            path / "config.json",
            *path.glob("*.index.json"),
            *self.folder.tokenizer_files,
            *self.folder.weights,
        ]
        return {file.name: file.read_bytes() for file in files}

    def network(self, task: Task[Any], seed: int, extra_layers: int = 0) -> Any:
        """Build the encoder under a new random head for the task, dropping any head that it had.

        Any `extra_layers` go on top of the encoder's, and are random too.
        """
        config = copy.deepcopy(self.config)
        config.pad_token_id = self.tokenizer.pad_id
        config.update(task.head.config)
        config.num_hidden_layers += extra_layers
        network_type = network_class(config, type(task.head))
        prefix = f"{network_type.base_model_prefix}."
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            if not self.pretrained:
                return network_type(config).float().eval()
            state = read_state(self.folder)
            # An encoder that was saved with no head has no prefix on its weights' names.
            encoder_state = {key: value for key, value in state.items() if key.startswith(prefix)}
            network, report = build(network_type, config, encoder_state or state, self.folder)
        missing = [
            key for key in report["missing_keys"] if key.startswith(prefix) and "pooler" not in key
        ]
        if missing and not extra_layers:
            raise InputError(
                f"The student {self.name} lacks {len(missing)} encoder weights, such as "
                f"{min(missing)}, and would understate the risk. Give another --student."
            )
        return network.eval()

    def save(self, network: Any, folder: Path) -> None:
        """Save a network that was built from this student, with the student's tokenizer."""
        libraries.transformers()
        tokenizer = self._pretrained_tokenizer
        tokenizer.model_max_length = self.tokenizer.max_tokens
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
        try:
            network.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        except Exception as error:  # safetensors reports a full disk with a class of its own.
            raise OSError(getattr(error, "errno", None), str(error), str(folder)) from error

    def saved(self, network: Any) -> dict[str, bytes]:
        """Return the files that `save` writes, by their paths, to send to another machine."""
        with tempfile.TemporaryDirectory(prefix="nlpaudit-copy-") as folder:
            self.save(network, Path(folder))
            files = [file for file in Path(folder).rglob("*") if file.is_file()]
            return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}

    def has_head_for(self, task: Task[Any]) -> bool:
        """Say whether the student comes with a trained head of the kind that the task uses."""
        class_name = architecture(self.folder.config)
        return self.pretrained and class_name.endswith(task.head.architecture)

    def check_apart_from(
        self, victims: Sequence[ModelFolder], progress: Progress, as_start: bool, chosen: bool
    ) -> None:
        """Check that the student is not made of a victim's weights, which no thief has.

        `as_start` says that the student's head is used too, so it must not share a training run
        with a victim either. `chosen` says that the user chose it, and should be cautioned if it is
        already fine-tuned.
        """
        is_fine_tuned = head_named(architecture(self.folder.config)) is not None
        for victim in victims:
            same_encoder = self.shares_layers(victim)
            if same_encoder and (
                is_fine_tuned or self.folder.weight_digests == victim.weight_digests
            ):
                raise InputError(
                    f"The student {self.name} has the victim's own weights, which no thief has. "
                    "Give --student a public base encoder."
                )
            if as_start and self._shares_head(victim):
                raise InputError(
                    f"The student {self.name} and the victim come from one trained model: their "
                    "heads are nearly the same. Give --student a model that was trained apart."
                )
            if same_encoder:
                progress.caution(
                    f"The student {self.name} has the same encoder weights as the victim. That is "
                    "a fair test only if the victim is a head on that public encoder, left frozen."
                )
        if is_fine_tuned and self.pretrained and chosen:
            progress.caution(
                f"The student {self.name} is already fine-tuned. Unless a thief could get it too, "
                "the result overstates the risk: another checkpoint of your model is no student."
            )

    def _shares_head(self, victim: ModelFolder) -> bool:
        """Say whether the student's head and the victim's come from one training run.

        Training moves a head little from its random start, and two runs do not share that start.
        """
        head = head_named(architecture(self.folder.config))
        if not (head and victim.weights):
            return False
        student_state = read_state(self.folder)
        victim_state = read_state(victim)
        student_matrices = []
        victim_matrices = []
        for key, tensor in student_state.items():
            is_head_matrix = head.weights in key and tensor.ndim == 2
            if is_head_matrix and key in victim_state and victim_state[key].shape == tensor.shape:
                student_matrices.append(tensor.flatten().float())
                victim_matrices.append(victim_state[key].flatten().float())
        if not student_matrices:
            return False
        cosine = torch.cosine_similarity(
            torch.cat(student_matrices), torch.cat(victim_matrices), dim=0
        )
        return float(cosine) > _SAME_HEAD_COSINE

    def shares_layers(self, victim: ModelFolder) -> bool:
        """Say whether the student's encoder has the same attention weights as the victim's."""
        same_type = victim.config.get("model_type") == self.config.model_type
        if not (self.pretrained and victim.weights and same_type):
            return False
        student_sketches = _attention_sketches(self.folder)
        victim_sketches = _attention_sketches(victim)
        return bool(student_sketches) and student_sketches == victim_sketches


def _attention_sketches(folder: ModelFolder) -> set[tuple[float, ...]]:
    """Return the first weights of each attention matrix, rounded to survive a save in bf16."""
    return {
        tuple(tensor.flatten()[:_SKETCH_SIZE].bfloat16().tolist())
        for key, tensor in read_state(folder).items()
        if tensor.ndim == 2 and ("attention" in key or "attn" in key)
    }

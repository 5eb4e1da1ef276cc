"""The public encoder that a thief starts from."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from nlpaudit.errors import InputError
from nlpaudit.model import libraries
from nlpaudit.model.load.architecture import architecture
from nlpaudit.model.load.folder import ModelFolder, survey
from nlpaudit.model.load.source import locate
from nlpaudit.model.load.tokenizer import from_pretrained, load_pretrained, needs_python
from nlpaudit.model.load.weights import build, network_class, read_configuration, read_state
from nlpaudit.progress import Progress
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.heads import head_named

SCRATCH = "scratch:"
LONGEST_INPUT = 512
_SAME_HEAD = 0.8


class Student:
    """`scratch:NAME` has the architecture and tokenizer of NAME, and random weights."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name = name
        self.pretrained = not name.startswith(SCRATCH)
        self.folder = survey(locate(name.removeprefix(SCRATCH), progress))
        self.config = read_configuration(self.folder)
        portable = (self.folder.tokenizer / "tokenizer.json").exists() or not needs_python(
            self.folder
        )
        if not (self.folder.weights and portable) or getattr(
            self.config, "is_encoder_decoder", False
        ):
            raise InputError(
                f"{name} cannot be a student. Give --student a BERT-style encoder with PyTorch "
                "weights and a fast tokenizer, such as distilbert/distilbert-base-uncased."
            )
        self._pretrained_tokenizer = load_pretrained(self.folder, progress)
        self.tokenizer = from_pretrained(self._pretrained_tokenizer, self.folder, LONGEST_INPUT)
        self.fingerprint = digest([self.folder.fingerprint, self.pretrained])

    @property
    def local_name(self) -> str:
        """Opens the same files in another process, without asking the Hub again."""
        return f"{'' if self.pretrained else SCRATCH}{self.folder.path.absolute()}"

    def files(self) -> dict[str, bytes]:
        """All that another machine needs to open it."""
        path = self.folder.path
        used = [path / "config.json", *path.glob("*.index.json"), *self.folder.tokenizer_files]
        return {file.name: file.read_bytes() for file in (*used, *self.folder.weights)}

    def network(self, task: Task[Any], seed: int, extra_layers: int = 0) -> Any:
        """The encoder under a new random head for the task. Any head it came with is dropped."""
        config = copy.deepcopy(self.config)
        config.pad_token_id = self.tokenizer.pad_id
        config.update(task.head.config)
        config.num_hidden_layers += extra_layers
        network_type = network_class(config, type(task.head))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            if not self.pretrained:
                return network_type(config).float().eval()
            prefix = f"{network_type.base_model_prefix}."
            state = read_state(self.folder)
            state = {key: value for key, value in state.items() if key.startswith(prefix)} or state
            network, report = build(network_type, config, state, self.folder)
        missing = [k for k in report["missing_keys"] if k.startswith(prefix) and "pooler" not in k]
        if missing and not extra_layers:
            raise InputError(
                f"The student {self.name} lacks {len(missing)} encoder weights, such as "
                f"{min(missing)}, and would understate the risk. Give another --student."
            )
        return network.eval()

    def save(self, network: Any, folder: Path) -> None:
        libraries.transformers()
        self._pretrained_tokenizer.model_max_length = self.tokenizer.max_tokens
        self._pretrained_tokenizer.backend_tokenizer.no_padding()
        self._pretrained_tokenizer.backend_tokenizer.no_truncation()
        try:
            network.save_pretrained(folder)
            self._pretrained_tokenizer.save_pretrained(folder)
        except Exception as error:  # safetensors reports a full disk with a class of its own.
            raise OSError(getattr(error, "errno", None), str(error), str(folder)) from error

    def saved(self, network: Any) -> dict[str, bytes]:
        """As `save`, for a folder on another machine."""
        with tempfile.TemporaryDirectory(prefix="nlpaudit-copy-") as folder:
            self.save(network, Path(folder))
            files = filter(Path.is_file, Path(folder).rglob("*"))
            return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}

    def has_head_for(self, task: Task[Any]) -> bool:
        own = architecture(self.folder.config)
        return self.pretrained and own.endswith(task.head.architecture)

    def check_apart_from(
        self, victims: Sequence[ModelFolder], progress: Progress, as_start: bool, chosen: bool
    ) -> None:
        """A thief does not have the victim's weights, so a student must not be made of them.

        One that is used `as_start`, head and all, must not be derived from them either.
        """
        tuned = head_named(architecture(self.folder.config)) is not None
        for victim in victims:
            same = self.shares_layers(victim)
            if same and (tuned or self.folder.weight_digests == victim.weight_digests):
                raise InputError(
                    f"The student {self.name} has the victim's own weights, which no thief has. "
                    "Give --student a public base encoder."
                )
            if as_start and self._shares_head(victim):
                raise InputError(
                    f"The student {self.name} and the victim come from one trained model: their "
                    "heads are nearly the same. Give --student a model that was trained apart."
                )
            if same:
                progress.caution(
                    f"The student {self.name} has the same encoder weights as the victim. That is "
                    "a fair test only if the victim is a head on that public encoder, left frozen."
                )
        if tuned and self.pretrained and chosen:
            progress.caution(
                f"The student {self.name} is already fine-tuned. Unless a thief could get it too, "
                "the result overstates the risk: another checkpoint of your model is no student."
            )

    def _shares_head(self, victim: ModelFolder) -> bool:
        """Training moves a head little from its random start, which two runs do not share."""
        head = head_named(architecture(self.folder.config))
        if not (head and victim.weights):
            return False
        ours, theirs = read_state(self.folder), read_state(victim)
        alike = [k for k in ours if k in theirs and ours[k].shape == theirs[k].shape]
        matrices = [key for key in alike if head.weights in key and ours[key].ndim == 2]
        if not matrices:
            return False
        one, other = (torch.cat([s[k].flatten().float() for k in matrices]) for s in (ours, theirs))
        return float(torch.cosine_similarity(one, other, dim=0)) > _SAME_HEAD

    def shares_layers(self, victim: ModelFolder) -> bool:
        same_type = victim.config.get("model_type") == self.config.model_type
        if not (self.pretrained and victim.weights and same_type):
            return False
        ours, theirs = (_attention_sketches(folder) for folder in (self.folder, victim))
        return bool(ours) and ours == theirs


def _attention_sketches(folder: ModelFolder) -> set[tuple[float, ...]]:
    """A few weights of each attention matrix, coarse enough to survive a save in bf16."""
    return {
        tuple(tensor.flatten()[:256].bfloat16().tolist())
        for key, tensor in read_state(folder).items()
        if tensor.ndim == 2 and ("attention" in key or "attn" in key)
    }

"""One epoch of the same student on the same answers, in batches of 32: ours, and `Trainer`."""

import time
from unittest import mock

import torch

from nlpaudit import ModelSettings, Progress
from nlpaudit.model import libraries
from nlpaudit.model.load.student import Student
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.openvino_session import multiplies_bf16
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.model.run.torch_engine import TorchEngine
from nlpaudit.report.rate import Rate
from nlpaudit.storage.cache import Cache
from nlpaudit.thieves.thief import Training
from nlpaudit.thieves.trainers.base import PAPER_WIDTH, TrainingContext
from nlpaudit.thieves.trainers.methods import make_trainer
from nlpaudit_attacks import networks
from speed_material import Material


def training(material: Material) -> None:
    work = material.workloads["sentences"]
    settings = ModelSettings(work.model, device=material.device.type)
    victim = load_model(settings, None, Progress()).model
    task, student = victim.task, Student(material.student, Progress())
    transcript = list(zip(material.nonsense, victim(material.nonsense), strict=True))
    reference, cache = victim(work.queries), Cache(material.scratch / "cache.sqlite")
    context = TrainingContext(task, material.device, cache, Progress())

    def trainer(method):
        return make_trainer(Training(method, student.name, epochs=1), lambda _: student, context)

    def ours(method):
        return lambda: trainer(method).train(transcript, 0, "")

    weights = trainer("finetune").weights(transcript)
    trainers = {"Trainer": lambda: _with_trainer(student, task, transcript, weights, material)}
    if material.device.type == "cpu" and multiplies_bf16():
        in_fp32 = mock.patch.object(networks, "half_type", mock.Mock(return_value=None))
        trainers["nlpaudit finetune, held to fp32"] = in_fp32(ours("finetune"))
    trainers |= {f"nlpaudit {method}": ours(method) for method in ("finetune", "partial", "probe")}
    times = []
    for name, train in trainers.items():
        start = time.perf_counter()
        copy = train()
        if material.device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        agreement = Rate.of(task.comparison.per_query(reference, copy(work.queries)))
        speed = f"{len(transcript) / times[-1]:.1f} examples a second, {times[0] / times[-1]:.2f}x"
        print(f"  {name}: {times[-1]:.0f} s, {speed}; agreement {agreement}", flush=True)


def _with_trainer(student, task, transcript, weights, material):
    """With dynamic padding, and the loss, class weights and learning rate that ours has."""
    transformers, network = libraries.transformers(), student.network(task, 0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(material.student)
    rows = [
        {**tokenizer(query.text), "labels": [weight * s for s in answer.scores.values()]}
        for (query, answer), weight in zip(transcript, weights, strict=True)
    ]
    arguments = transformers.TrainingArguments(
        material.scratch / "trainer",
        num_train_epochs=1,
        per_device_train_batch_size=task.paper.batch_size,
        learning_rate=task.paper.learning_rate * PAPER_WIDTH / student.config.hidden_size,
        warmup_steps=round(0.1 * len(rows) / task.paper.batch_size),
        weight_decay=0.01,
        bf16=material.device.type == "cuda",
        use_cpu=material.device.type == "cpu",
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = transformers.Trainer(
        network,
        arguments,
        transformers.DataCollatorWithPadding(tokenizer),
        rows,
        compute_loss_func=lambda output, labels, **_: torch.nn.functional.cross_entropy(
            output.logits, labels
        ),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return NetworkModel(task, student.tokenizer, TorchEngine(network, material.device))

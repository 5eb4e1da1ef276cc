"""These tricks change how the thief trains, so that the copy forgets the watermark."""

import random
from dataclasses import replace
from itertools import islice
from typing import Any

from nlpaudit.tasks.base import Task
from nlpaudit.thieves.theft import Supplies, Theft, ThiefResources, Trick, collect
from nlpaudit.thieves.thief import FROZEN, Thief

# Both are judgements: a higher value removes more of a watermark, and makes a worse copy.
_HARDEST_SHARE = 0.1
_GRADIENT_NOISE = 2.0


class DropHard(Trick):
    """The thief trains again without the answers that a first copy got most surely wrong."""

    def apply(self, theft: Theft) -> Theft:
        task = theft.trainer.task
        guesses = theft.copy([query for query, _ in theft.transcript])
        agreements = task.comparison.per_query([answer for _, answer in theft.transcript], guesses)
        # This is the copy's confidence where it disagrees, and minus that where it agrees.
        hardness = [
            task.confidence(guess) * (1 - 2 * agreement)
            for guess, agreement in zip(guesses, agreements, strict=True)
        ]
        return theft.without_highest(_HARDEST_SHARE, hardness)


class _FineTuningTrick(Trick):
    """This kind of trick works only with the paper's way of fine-tuning."""

    def obstacle(self, thief: Thief, task: Task[Any]) -> str | None:
        if thief.training.method in FROZEN:
            return "A probe takes no gradient steps. Use --method finetune."
        if thief.training.method == "distill":
            return "It changes the paper's fine-tuning. Use --method finetune."
        return None


class Noisy(_FineTuningTrick):
    """The thief adds noise to the gradients, so that the copy memorises no single answer."""

    def apply(self, theft: Theft) -> Theft:
        return replace(theft, noise=_GRADIENT_NOISE)


class FineTune(_FineTuningTrick):
    """The thief goes on training the copy, on real queries that it has labelled by itself."""

    needs_scraped_text = True

    def equip(self, thief: Thief, resources: ThiefResources, supplies: Supplies) -> ThiefResources:
        queries = supplies.sources.scraped_queries[: thief.budget // 4]
        answers = supplies.oracle.ask(queries, "Labelling the thief's own text")
        return replace(resources, labelled_queries=list(zip(queries, answers, strict=True)))

    def apply(self, theft: Theft) -> Theft:
        tuner = theft.tuner
        network = theft.copy.network
        assert network is not None
        transcript = theft.resources.labelled_queries
        tuned = tuner.train(transcript, theft.thief.seed, "Fine-tuning", start=network())
        return replace(theft, replacement=tuned)


class ReExtract(Trick):
    """The thief copies its own copy, with queries that it never sent to the victim."""

    def equip(self, thief: Thief, resources: ThiefResources, supplies: Supplies) -> ThiefResources:
        stream = supplies.sources.stream("wiki", random.Random(f"fresh {thief.seed}"))
        return replace(resources, fresh=list(islice(stream, thief.budget)))

    def apply(self, theft: Theft) -> Theft:
        transcript = collect(Thief(), theft.copy, theft.trainer.task, theft.resources.fresh)
        return replace(theft, replacement=theft.train(transcript, theft.thief.seed + 1))

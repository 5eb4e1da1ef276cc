"""This module describes the ways in which `--precision fastest` may run a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.settings import STATIC_INT8


@dataclass(frozen=True)
class Mix:
    """A mix says how `static-int8` is calibrated, and how much of it is kept in a wider format."""

    wide_share: float = 0.0
    """This share of the products is not quantised: those that would lose most."""
    calibration: str = ""
    """This is a digest of the owner's rows that fix the scales. It is empty for built-in text."""
    rows: Sequence[Any] = field(default=(), compare=False, repr=False)
    """These are those rows, as `Window`s. They are never stored, so a remembered mix has none."""


PLAIN_MIX = Mix()


@dataclass(frozen=True)
class Recheck:
    """A recheck runs a row again in a wider format, if its answer was a close call."""

    precision: str
    up_to_lead: float
    """A row is run again if its answer leads the next best by at most this, in logits."""


@dataclass(frozen=True)
class Recipe:
    """A recipe is a precision, with whatever is done to keep its answers right."""

    precision: str = "fp32"
    mix: Mix = PLAIN_MIX
    recheck: Recheck | None = None
    on_torch: bool = False
    """This says whether torch runs the network, though the model may have a graph."""

    @property
    def graph_name(self) -> str:
        """This tells the recipe's graph from any other conversion of the same model."""
        if self.precision != STATIC_INT8:
            return self.precision
        mix = self.mix
        return f"{self.precision}-{mix.wide_share}-{mix.calibration[:16]}"

    def __str__(self) -> str:
        details = ["on torch"] if self.on_torch else []
        if self.mix.wide_share:
            details.append(f"{self.mix.wide_share:.0%} of products kept wide")
        if self.recheck:
            details.append(f"close calls run again in {self.recheck.precision}")
        if not details:
            return self.precision
        return f"{self.precision} ({', '.join(details)})"

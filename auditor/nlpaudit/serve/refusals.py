"""The old home of `Refusal`, until `access.py` and `allowances.py` import it from `apis`."""

from nlpaudit.apis.refusals import Refusal

__all__ = ["Refusal"]

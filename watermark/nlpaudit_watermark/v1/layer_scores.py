"""This module tests for the semantic signature that release 0.1 put on scores.

The test is the one that `signature.reading` explains. Only the regression before it differs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit_watermark.evidence.signatures import FEWEST_REPLIES
from nlpaudit_watermark.signature.scales import Numbers, Scale
from nlpaudit_watermark.signature.spec import LayerSpec, ProbeTables


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerScoreSpec(LayerSpec):
    """This spec finds a signature on scores whose features came from the model's last layer.

    `audit protect` gives it a `WordSpec` as successor, which keeps this one as `earlier`.
    """

    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> Numbers:
        rows = sorted(replies)
        if len(rows) < FEWEST_REPLIES:
            return self._no_coefficients()
        tables = self._tables(replies, rows, labels_only)
        return self.gains @ _feature_effects(self.scale, tables)


def _feature_effects(scale: Scale, tables: ProbeTables) -> Numbers:
    """Find how each feature moves the suspect's scores, beyond what unsigned models explain.

    Each of the suspect's columns is fitted to several views of the owner's, and to the unsigned
    copies. The effect of a feature is its covariance with what is left.
    """
    # The guard reads specs too, and should not wait for SciPy to load.
    from scipy.stats import rankdata

    suspect = tables.suspect
    hardened = scale.hardened(tables.reference)
    scores = scale.scores(tables.reference)
    unexplained = np.empty_like(suspect)
    for column in range(suspect.shape[1]):
        reference = tables.reference[:, column]
        rank = rankdata(reference) / len(reference)
        cubic = [rank**power for power in range(4)]
        copies = tables.copies[:, :, column]
        basis = np.column_stack(
            [reference, hardened[:, column], scores[:, column], *cubic, *copies]
        )
        fitted = basis @ np.linalg.lstsq(basis, suspect[:, column], rcond=1e-7)[0]
        unexplained[:, column] = suspect[:, column] - fitted
    # Rounding errors would otherwise pass for a pattern, which only wastes the test.
    is_rounding_error = unexplained.std(axis=0) <= 1e-9 * np.abs(suspect).max()
    unexplained[:, is_rounding_error] = 0
    return scale.visible(tables.features.T @ unexplained / len(unexplained))

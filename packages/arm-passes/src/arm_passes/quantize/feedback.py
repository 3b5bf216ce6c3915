"""Notices a decoder that is given its own top class, as in greedy decoding.

One changed choice then changes all that follows, even where two classes were nearly tied.
"""

import math
import statistics
from collections.abc import Sequence

from torch import Tensor

_LEAST_CHOICES, _FED_BACK_SHARE = 16, 0.7  # a language model foresees under half the tokens of a text
_CHANGED_SHARE = 0.005
_CLOSE_SHARE = 0.2


class Feedback:
    """Watches the calls of methods that share state, in their order."""

    def __init__(self) -> None:
        self._pending: int | None = None
        self._followed, self._fed_back = 0, 0
        self._leads: list[float] = []
        """Of the top class over the second, in deviations of the scores."""

    def add(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], is_first: bool) -> None:
        tokens = [int(x) for x in inputs if x.numel() == 1 and not x.is_floating_point() and not x.is_complex()]
        if self._pending is not None and tokens and not is_first:
            self._followed, self._fed_back = self._followed + 1, self._fed_back + (self._pending in tokens)
        self._pending = None
        if tokens and (scores := [y for y in outputs if y.is_floating_point() and y.dim() and y.shape[-1] > 2]):
            row = scores[0].flatten(0, -2)[-1] if scores[0].dim() > 1 else scores[0]
            (first, second), (self._pending, _) = (each.tolist() for each in row.topk(2))
            if 0 < (deviation := float(row[row.isfinite()].std())) < math.inf:
                self._leads.append((first - second) / deviation)

    @property
    def wanted_db(self) -> float | None:
        """The SQNR at which hardly any choice changes. None if the choices are not fed back."""
        if min(self._followed, len(self._leads)) < _LEAST_CHOICES or self._fed_back < _FED_BACK_SHARE * self._followed:
            return None
        # Small leads are about evenly spread. Noise of deviation s in each score then changes s / sqrt(pi) of a unit.
        close = statistics.quantiles(self._leads, n=round(1 / _CLOSE_SHARE))[0]
        tolerated = _CHANGED_SHARE * math.sqrt(math.pi) * close / _CLOSE_SHARE
        return -20 * math.log10(tolerated) if tolerated > 0 else None

"""Finds the samples that an LSL source left out. No I/O.

LSL's connection loses nothing, and it has no counter, so a hole shows only in the source's stamps.
Computed stamps are even, and show a single missing sample. Stamps taken at the moment of sending are
late whenever the sender is, so only a long pause between those is a hole.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_EVEN_S = 2e-6
_EVEN_FOR_S = 1.0
_LONG_PAUSE_S = 0.5


class HoleFinder:
    def __init__(self, rate_hz: float) -> None:
        self._period_s = 1 / rate_hz
        self._usual_s = self._period_s
        self._last_s: float | None = None
        self._even_steps = self._number = 0
        self._needed_steps = max(8, round(_EVEN_FOR_S * rate_hz))

    def packets(self, stamps_s: NDArray[np.float64]) -> Iterator[tuple[slice, int, float]]:
        """Each unbroken part: its rows, the running number of its first sample, and the stamp of its last."""
        steps_s = np.diff(stamps_s, prepend=stamps_s[0] - self._usual_s if self._last_s is None else self._last_s)
        self._last_s, missing = float(stamps_s[-1]), {}
        if np.abs(steps_s - self._usual_s).max() <= _EVEN_S:
            self._even_steps += len(steps_s)
        else:
            missing = {at: count for at, step_s in enumerate(steps_s.tolist()) if (count := self._missing(step_s))}
        for first, stop in pairwise(sorted({0, *missing, len(stamps_s)})):
            number = self._number + missing.get(first, 0)
            self._number = number + stop - first
            yield slice(first, stop), number, float(stamps_s[stop - 1])

    def _missing(self, step_s: float) -> int:
        if abs(step_s - self._usual_s) <= _EVEN_S:
            self._even_steps += 1
            return 0
        is_even = self._even_steps >= self._needed_steps
        period_s = self._usual_s if is_even else self._period_s
        if step_s > (1.5 * period_s if is_even else 2 * period_s + _LONG_PAUSE_S):
            return round(step_s / period_s) - 1
        self._usual_s, self._even_steps = step_s if step_s > self._period_s / 2 else self._period_s, 0
        return 0

"""A fitted offset between two clocks, as a function of one of them."""

from dataclasses import dataclass, replace

import numpy as np

from rigrec.clock.aligner._arrays import Floats

COVERAGE = 2.8
"""Standard deviations in an uncertainty: more than a Gaussian's 2, as errors last for much of a trace."""

_CHUNK = 1 << 15  # keeps temporaries in the cache, however long the trace


@dataclass(frozen=True)
class Curve:
    """Cubic between its knots, and straight beyond them."""

    knots_s: Floats
    offset_s: Floats
    slope: Floats
    error_s: Floats
    """Standard deviation of the offset at each knot."""
    slope_error: Floats
    end_wander: Floats
    """Random walk of the slope per root second at either end, which widens the error beyond the knots."""
    sawtooth_s: float = 0.0
    """How far above the curve the arrivals' floor is expected to rise, behind a host that polls."""
    hidden_s: float = 0.0
    """How far below the arrivals' floor the clock may lie throughout, behind a radio."""
    poll_s: float = 0.0
    """The polling period that may hide the clock, if the arrivals keep the pace of a host that polls."""

    def offset_at(self, at_s: Floats) -> Floats:
        pieces, offset_s = self._cubics(), np.empty(len(at_s))
        for start in range(0, len(at_s), _CHUNK):
            part_s = at_s[start : start + _CHUNK]
            piece = np.searchsorted(self.knots_s, part_s, side="right")
            from_s, level, slope, square, cube = pieces.take(piece, axis=1)
            into_s = part_s - from_s
            offset_s[start : start + _CHUNK] = level + into_s * (slope + into_s * (square + into_s * cube))
        return offset_s

    def slope_at(self, at_s: Floats) -> Floats:
        return np.interp(at_s, self.knots_s, self.slope)

    def error_at(self, at_s: Floats) -> Floats:
        error_s = np.interp(at_s, self.knots_s, self.error_s)
        for end, outside in ((0, at_s < self.knots_s[0]), (-1, at_s > self.knots_s[-1])):
            beyond_s = np.abs(at_s[outside] - self.knots_s[end])
            error_s[outside] += np.hypot(
                self.slope_error[end] * beyond_s, self.end_wander[end] * np.sqrt(beyond_s**3 / 3)
            )
        return error_s

    def mean_slope(self) -> float:
        span_s = self.knots_s[-1] - self.knots_s[0]
        return float((self.offset_s[-1] - self.offset_s[0]) / span_s if span_s else self.slope[0])

    def compute_slide_s(self, drift: float, at_s: Floats) -> Floats:
        """At each knot, how far a clock with that unseen drift has moved since the middle of `at_s`."""
        slide_s: Floats = drift * (np.abs(self.knots_s - at_s[len(at_s) // 2]) + np.ptp(at_s) / 20)
        return slide_s

    def raised(self, by_s: float) -> Curve:
        return replace(self, offset_s=self.offset_s + by_s)

    def widened(self, by_s: Floats | float) -> Curve:
        return replace(self, error_s=np.hypot(self.error_s, by_s))

    def _cubics(self) -> Floats:
        """Start and four coefficients of each piece, with a straight piece at either end."""
        width_s = np.maximum(np.diff(self.knots_s), 1e-9)
        chord = np.diff(self.offset_s) / width_s
        pieces = np.zeros((5, len(self.knots_s) + 1))
        pieces[:3, 1:] = self.knots_s, self.offset_s, self.slope
        pieces[:3, 0] = pieces[:3, 1]
        pieces[3, 1:-1] = (3 * chord - 2 * self.slope[:-1] - self.slope[1:]) / width_s
        pieces[4, 1:-1] = (self.slope[:-1] + self.slope[1:] - 2 * chord) / width_s**2
        return pieces

"""The smooth floor under one-way arrivals.

A packet's lag (arrival minus stamp) is the clocks' offset plus a delay that is never negative. So the lowest
lag in a cell of packets is the offset plus a small, steady amount, unless the whole cell was held up.
Cells hold equal numbers of packets, to keep that amount the same for all of them.
"""

import math
from dataclasses import replace

import numpy as np

from rigrec.clock.aligner._arrays import Flags, Floats, Ints, cone_floor, lowest_rows, median, quantile
from rigrec.clock.aligner._curve import Curve
from rigrec.clock.aligner._smoother import (
    Prior,
    Sites,
    fit_curve,
    smooth,
    with_likeliest_wander,
    with_plausible_drift,
)
from rigrec.clock.aligner._teeth import fit_tips
from rigrec.clock.aligner._trend import STEEPEST, Trend, find_trend

MOST_CELLS = 1500
LEAST_NOISE_S = 1e-6
_CALM_S = 1e-3  # warm-up alone can spread a cell's lags this far
_EXCESS_WANDER_PENALTY = 5.0  # a real link's floor moves in waves, which a few cells cannot tell from wander
_UNKNOWN_NOISE_S = 2e-3  # assumed of a link until it has delivered enough packets to speak for itself


def cell_size(at_s: Floats) -> int:
    """About 10 s of packets, but enough cells to measure their scatter and enough packets to find a floor."""
    count = len(at_s)
    period_s = (at_s[-1] - at_s[0]) / count
    wanted = max(10 / max(period_s, 1e-9), 12)
    return max(1, math.ceil(count / MOST_CELLS), int(min(wanted, count / 12)))


def fit_envelope(at_s: Floats, lag_s: Floats, assumed_noise_s: float = _UNKNOWN_NOISE_S) -> Curve:
    """The curve through the cells' lowest lags. `at_s` strictly ascends."""
    trend = find_trend(at_s, lag_s)
    size = cell_size(at_s)
    level_s = lag_s - trend.slope * at_s
    rows = lowest_rows(level_s, size)
    if tips := fit_tips(at_s[rows], lag_s[rows]):
        return tips
    calm = _calm(level_s, rows, size)
    curve = _fit_lowest(at_s[rows], lag_s[rows], calm, trend, assumed_noise_s)
    # Where the slope strays from the trend, other packets are the lowest.
    strays_s = np.abs(curve.slope - trend.slope).max() * (at_s[-1] - at_s[0]) / len(rows)
    if size > 1 and strays_s > 4 * median(curve.error_s):
        level_s = lag_s - np.interp(at_s, curve.knots_s, curve.offset_s)
        rows = lowest_rows(level_s, size)
        calm = _calm(level_s, rows, size)
        tolerance = max(trend.tolerance, quantile(np.abs(curve.slope - trend.slope), 0.95))
        curve = _fit_lowest(at_s[rows], lag_s[rows], calm, Trend(trend.slope, tolerance), assumed_noise_s)
    return curve


def _calm(level_s: Floats, lowest: Ints, size: int) -> Flags:
    """Cells with a crowded floor. In congestion the lowest lag is high, and the rest far higher."""
    if size < 16:
        return np.ones(len(lowest), bool)
    starts = np.minimum(np.arange(len(lowest)) * size, len(level_s) - size)
    sample_s = np.sort(level_s[starts[:, None] + np.arange(0, size, size // 16)], axis=1)
    spread_s = sample_s[:, sample_s.shape[1] // 2] - level_s[lowest]
    return spread_s <= max(5 * quantile(spread_s, 0.2), _CALM_S)


def _fit_lowest(at_s: Floats, lag_s: Floats, calm: Flags, trend: Trend, noise_s: float) -> Curve:
    level_s = lag_s - trend.slope * at_s
    # Cells far above their neighbours start as outliers, or a long backlog would vouch for itself.
    excess_s = level_s - cone_floor(at_s, level_s, trend.tolerance)
    possible = lag_s - cone_floor(at_s, lag_s, STEEPEST) < 0.01
    noise_s = _scatter_s(at_s[possible], level_s[possible], noise_s)
    trusted = possible & (excess_s <= 4 * noise_s)
    if np.count_nonzero(trusted & calm) >= 3:
        trusted &= calm
    noise_s = _scatter_s(at_s[trusted], level_s[trusted], noise_s)

    prior = Prior(trend.slope)
    for _ in range(5):
        sites = Sites(at_s, lag_s, trusted / noise_s**2)
        prior = with_likeliest_wander(sites, prior, _EXCESS_WANDER_PENALTY)
        fitted = smooth(sites, prior)
        if trusted.sum() < 4:
            break
        surprise = (lag_s - fitted.cavity_s) / np.sqrt(fitted.cavity_variance + noise_s**2)
        plausible = possible & (surprise < 3) & (trusted | (surprise < -3) | (fitted.cavity_variance < 9 * noise_s**2))
        ratio = float(np.sqrt(np.mean(np.minimum(surprise[plausible] ** 2, 25))))
        if np.count_nonzero(plausible != trusted) <= len(at_s) // 200 and 0.85 < ratio < 1.15:
            break
        trusted, noise_s = plausible, max(noise_s * max(ratio, 0.5), LEAST_NOISE_S)

    curve = fit_curve(sites, with_plausible_drift(prior, fitted.curve))
    residual_s = (lag_s - fitted.curve.offset_s)[sites.weight > 0]
    # The cells' mean height is left out of the error: callers place the curve by the very lowest lags.
    variance = np.maximum(curve.error_s**2 - 0.9 / sites.weight.sum(), 0)
    return replace(curve, error_s=np.sqrt(variance) * _error_inflation(residual_s))


def _scatter_s(at_s: Floats, level_s: Floats, otherwise_s: float) -> float:
    """The noise of single points, from how far each lies off the line between its neighbours."""
    if len(at_s) < 4:
        return otherwise_s
    share = (at_s[1:-1] - at_s[:-2]) / (at_s[2:] - at_s[:-2])
    off_s = level_s[1:-1] - (1 - share) * level_s[:-2] - share * level_s[2:]
    return max(1.3 * median(np.abs(off_s)), LEAST_NOISE_S)


def _error_inflation(residual_s: Floats) -> float:
    """The smoother takes its noise as known and independent. It is estimated, and may come in waves."""
    power = float(residual_s @ residual_s)
    echo = min(max(float(residual_s[1:] @ residual_s[:-1]) / power, 0.0), 0.95) if power else 0.0
    return math.sqrt((1 + echo) / (1 - echo)) * (1 + 3 / len(residual_s))

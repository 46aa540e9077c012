"""A Kalman smoother for the offset between two crystals.

The model: the offset's slope is a random walk of intensity `wander`, livelier at first, while the crystal
warms up. Evidence comes as *sites*: at ascending times, a value with a weight (inverse variance, perhaps 0).

The forward filter carries a covariance and the backward filter an information matrix, so a site of no
weight, a gap of days and a nearly rigid line all stay well conditioned. Combining the two around a site
gives its *cavity*: what all the other sites say there. That serves to judge outliers, and to replace a
bound by a Gaussian site (expectation propagation).

The loops are plain Python: there are at most a few thousand sites, and scipy takes longer to import.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rigrec.clock.aligner._arrays import Floats
from rigrec.clock.aligner._curve import Curve

TYPICAL_WANDER = 0.03e-6
_WANDERS = TYPICAL_WANDER * 2.0 ** np.arange(-2, 13)  # from a crystal in still air to an RC oscillator
_WANDER_PENALTY = 1.5
_WARM_UP = 4e-6  # the slope's total change while warming up, half of its variance within _WARM_UP_S
_WARM_UP_S = 400.0
_OFFSET_VARIANCE = 1.0

# How wrong a rate is, and how often: a crystal, a poor crystal, a nominal sample rate.
_DRIFT_SCALES = np.array([50e-6, 600e-6, 0.03])
_DRIFT_SHARES = np.array([0.8, 0.15, 0.05])

Revise = Callable[[int, float, float], tuple[float, float]]
"""Given a site's index and its cavity's mean and variance, returns its new value and weight."""


@dataclass(frozen=True)
class Sites:
    at_s: Floats
    value_s: Floats
    weight: Floats


@dataclass(frozen=True)
class Prior:
    slope: float
    slope_error: float = 0.01
    wander: float = TYPICAL_WANDER


@dataclass(frozen=True)
class Smoothed:
    curve: Curve
    sites: Sites
    cavity_s: Floats
    cavity_variance: Floats


def smooth(sites: Sites, prior: Prior, revise: Revise | None = None) -> Smoothed:
    """The posterior at each site. `revise` may replace each site in turn, in time order."""
    steps = _steps(sites.at_s, prior.wander)
    values, weights = sites.value_s.tolist(), sites.weight.tolist()
    later = _filter_backward(steps, values, weights)
    m0, m1 = _first_offset_s(sites, prior), prior.slope
    p00, p01, p11 = _OFFSET_VARIANCE, 0.0, prior.slope_error**2
    rows = []
    for i, (dt, q00, q01, q11) in enumerate(steps):
        m0 += dt * m1
        p00, p01, p11 = p00 + dt * (2 * p01 + dt * p11) + q00, p01 + dt * p11 + q01, p11 + q11
        # The cavity: covariance (P^-1 + L)^-1, without inverting P.
        l00, l01, l11, h0, h1 = later[i]
        det_p = max(p00 * p11 - p01 * p01, 0.0)
        scale = 1 / (1 + p00 * l00 + 2 * p01 * l01 + p11 * l11 + det_p * max(l00 * l11 - l01 * l01, 0.0))
        c00, c01, c11 = (p00 + det_p * l11) * scale, (p01 - det_p * l01) * scale, (p11 + det_p * l00) * scale
        g0, g1 = h0 - l00 * m0 - l01 * m1, h1 - l01 * m0 - l11 * m1
        mean = m0 + c00 * g0 + c01 * g1
        rows.append((mean, m1 + c01 * g0 + c11 * g1, c00, c01, c11))
        if revise is not None:
            values[i], weights[i] = revise(i, mean, c00)
        keep = 1 / (1 + weights[i] * p00)
        pull = (values[i] - m0) * weights[i] * keep
        m0, m1 = m0 + p00 * pull, m1 + p01 * pull
        p00, p01, p11 = p00 * keep, p01 * keep, (p11 + weights[i] * det_p) * keep

    sites = Sites(sites.at_s, np.array(values), np.array(weights))
    return _with_own_sites(np.array(rows), sites, prior.wander)


def fit_curve(sites: Sites, prior: Prior) -> Curve:
    """The posterior, with extra knots inside long gaps so that its error swells there."""
    width_s = np.diff(sites.at_s)
    long = np.flatnonzero(width_s > 3 * width_s.mean()) if len(width_s) > 8 else np.arange(len(width_s))
    inside_s = (sites.at_s[long, None] + width_s[long, None] * np.arange(1, 6) / 6).ravel()
    where = np.repeat(long + 1, 5)
    padded = Sites(
        np.insert(sites.at_s, where, inside_s),
        np.insert(sites.value_s, where, 0.0),
        np.insert(sites.weight, where, 0.0),
    )
    return smooth(padded, prior).curve


def with_likeliest_wander(sites: Sites, prior: Prior, excess_penalty: float = _WANDER_PENALTY) -> Prior:
    """Climbs the marginal likelihood from the prior's wander, leaning towards a typical crystal's.

    `excess_penalty` is the log likelihood that each factor of e above the typical wander must gain.
    """
    scores: dict[int, float] = {}

    def score(rung: int) -> float:
        if rung not in scores:
            wander = float(_WANDERS[rung])
            excess = math.log(wander / TYPICAL_WANDER)
            penalty = excess_penalty * excess if excess > 0 else -_WANDER_PENALTY * excess
            scores[rung] = _log_evidence(sites, replace(prior, wander=wander)) - penalty
        return scores[rung]

    rung = int(np.abs(_WANDERS - prior.wander).argmin())
    while True:
        # Three rungs up as well: while warm-up dominates, the likelihood is flat from one to the next.
        best = max((r for r in (rung, rung - 1, rung + 1, rung + 3) if 0 <= r < len(_WANDERS)), key=score)
        if best == rung:
            return replace(prior, wander=float(_WANDERS[rung]))
        rung = best


def with_plausible_drift(prior: Prior, curve: Curve) -> Prior:
    """Draws a slope that the data barely determine towards zero, and leaves a clear one alone."""
    slope, variance = float(curve.slope[0]), float(curve.slope_error[0]) ** 2
    spread = _DRIFT_SCALES**2 + variance
    log_odds = np.log(_DRIFT_SHARES) - 0.5 * (np.log(spread) + slope**2 / spread)
    odds = np.exp(log_odds - log_odds.max())
    shrinkage = float((odds * variance / spread).sum() / odds.sum())
    if shrinkage < 1e-3:
        return prior
    return replace(prior, slope=0.0, slope_error=math.sqrt(variance * (1 / shrinkage - 1)))


def _steps(at_s: Floats, wander: float) -> list[list[float]]:
    """The time since the previous site, and the covariance that the state gains meanwhile."""
    dt = np.diff(at_s, prepend=at_s[0])
    cold = 1 / (1 + (at_s - at_s[0]) / _WARM_UP_S) ** 2
    gained = wander**2 * dt - _WARM_UP**2 * np.diff(cold, prepend=1.0)
    steps: list[list[float]] = np.column_stack([dt, gained * dt**2 / 3, gained * dt / 2, gained]).tolist()
    return steps


def _first_offset_s(sites: Sites, prior: Prior) -> float:
    first = int((sites.weight > 1 / _OFFSET_VARIANCE).argmax())
    return float(sites.value_s[first] - prior.slope * (sites.at_s[first] - sites.at_s[0]))


def _filter_backward(
    steps: list[list[float]], values: list[float], weights: list[float]
) -> list[tuple[float, float, float, float, float]]:
    """For each site, the information matrix and vector of the sites after it."""
    l00 = l01 = l11 = h0 = h1 = 0.0
    later = []
    for (dt, q00, q01, q11), value, weight in zip(steps[::-1], values[::-1], weights[::-1], strict=True):
        later.append((l00, l01, l11, h0, h1))
        l00, h0 = l00 + weight, h0 + weight * value
        a, b = 1 + l00 * q00 + l01 * q01, l00 * q01 + l01 * q11
        c, d = l01 * q00 + l11 * q01, 1 + l01 * q01 + l11 * q11
        scale = 1 / (a * d - b * c)
        l00, l01, l11 = (d * l00 - b * l01) * scale, (d * l01 - b * l11) * scale, (a * l11 - c * l01) * scale
        h0, h1 = (d * h0 - b * h1) * scale, (a * h1 - c * h0) * scale
        l01, l11, h1 = l01 + dt * l00, l11 + dt * (2 * l01 + dt * l00), h1 + dt * h0
    return later[::-1]


def _with_own_sites(cavities: Floats, sites: Sites, wander: float) -> Smoothed:
    mean_s, slope, c00, c01, c11 = cavities.T
    keep = 1 / (1 + sites.weight * c00)
    pull = (sites.value_s - mean_s) * sites.weight * keep
    slope_variance = np.maximum(c11 - c01**2 * sites.weight * keep, 1e-24)
    ends_s = sites.at_s[[0, -1]] - sites.at_s[0]
    curve = Curve(
        sites.at_s,
        mean_s + c00 * pull,
        slope + c01 * pull,
        np.sqrt(c00 * keep),
        np.sqrt(slope_variance),
        np.sqrt(wander**2 + 2 * _WARM_UP**2 / _WARM_UP_S / (1 + ends_s / _WARM_UP_S) ** 3),
    )
    return Smoothed(curve, sites, mean_s, c00)


def _log_evidence(sites: Sites, prior: Prior) -> float:
    """Up to a constant that the prior does not affect."""
    m0, m1 = _first_offset_s(sites, prior), prior.slope
    p00, p01, p11 = _OFFSET_VARIANCE, 0.0, prior.slope_error**2
    total = 0.0
    steps = _steps(sites.at_s, prior.wander)
    for (dt, q00, q01, q11), value, weight in zip(steps, sites.value_s.tolist(), sites.weight.tolist(), strict=True):
        m0 += dt * m1
        p00, p01, p11 = p00 + dt * (2 * p01 + dt * p11) + q00, p01 + dt * p11 + q01, p11 + q11
        keep = 1 / (1 + weight * p00)
        pull = (value - m0) * weight * keep
        total += math.log(keep) - pull * (value - m0)
        m0, m1 = m0 + p00 * pull, m1 + p01 * pull
        p00, p01, p11 = p00 * keep, p01 * keep, (p11 + weight * max(p00 * p11 - p01 * p01, 0.0)) * keep
    return total / 2

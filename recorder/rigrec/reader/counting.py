"""Device numbers that wrap, and what their steps say about lost samples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.clock.aligner import min_behind
from rigrec.model.stream import Counter
from rigrec.reader.packets import Floats, Integers

_NEAR = 500
_STOOD_STILL_NS = 400_000_000
_APART_NS = 10**13
_SAMPLE_SIZE = 4096
_STRIDES = (1009, 101, 11)


def unwrapped_steps(values: Integers, wrap: int | None, expected: Floats) -> Integers:
    """Of the steps that a wrap cannot tell apart, the nearest to the one expected. A reset comes out negative."""
    steps = np.diff(values)
    if wrap and wrap < 2**63:
        steps += np.rint((expected - steps) / wrap).astype(np.int64) * wrap
    return steps


def counted_missing(counter: Counter, values: Integers, count: Integers, due_samples: Floats) -> Integers:
    """Samples that the counter skips between packets; negative where it repeats or goes back.

    `due_samples` is how many samples' worth of time passed from each packet to the next.
    """
    per_step = max(1, int(estimate_median(count))) if counter.counts == "packets" else 1
    normal = np.ones(len(count) - 1, np.int64) if counter.counts == "packets" else count[:-1]
    skipped = unwrapped_steps(values, counter.wrap, due_samples / per_step) - normal
    if counter.wrap and counter.wrap < 2**63:
        # A stall is far likelier than the loss of exactly a whole number of wraps.
        skipped[skipped % counter.wrap == 0] = 0
    missing: Integers = skipped * per_step
    return missing


def timed_missing(start_s: Floats, count: Integers, period_s: Floats | float, resolution_s: float = 0) -> Integers:
    """Samples that would fit between packets, where that is more than the stamps' own jitter explains."""
    period_s = period_s if np.ndim(period_s) == 0 else np.asarray(period_s)[:-1]
    spare = np.diff(start_s) / period_s - count[:-1]
    if not len(spare):
        return np.empty(0, np.int64)
    jitter = estimate_spread(spare)
    # A late packet that the next ones make up for is no loss.
    made_up = np.minimum(np.r_[spare[1:], 0], 0) + np.minimum(np.r_[0, spare[:-1]], 0)
    tolerance = np.maximum(max(0.5, 5 * jitter), 1.5 * resolution_s / period_s)
    is_gap: NDArray[np.bool_] = (spare > tolerance) & (spare + made_up > 0.5)
    return np.where(is_gap, np.rint(spare), 0).astype(np.int64)


def estimate_median(values: NDArray[Any]) -> float:
    """An element of `values`. A long array is sampled, at a prime stride so that no periodic pattern biases it."""
    sample = values[:: _choose_stride(len(values))]
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2])


def estimate_spread(values: Floats) -> float:
    """The standard deviation, without outliers."""
    if len(values) <= 8:
        return 0.0
    sample = values[:: _choose_stride(len(values))]
    return 1.4826 * estimate_median(np.abs(sample - estimate_median(sample)))


def _choose_stride(length: int) -> int:
    return next((stride for stride in _STRIDES if length // stride >= _SAMPLE_SIZE), 1)


def find_minimum_before(values: Floats, stops: Integers, width: int) -> Floats:
    """The minimum of the `width` values before each index in `stops`."""
    if len(stops) * width < len(values):
        return np.asarray(values[np.maximum(stops[:, None] - 1 - np.arange(width), 0)].min(axis=1))
    return min_behind(np.append(values, np.inf), width)[stops]


def measured_period(times: Floats, samples_between: Integers, resolution: float) -> float | None:
    """The usual time from one sample to the next, in the unit of `times`, passing over gaps and resets."""
    steps = np.diff(times)
    if len(steps) < 2:
        return None
    each = steps / samples_between
    usual = estimate_median(each)
    if estimate_median(steps) > 4 * resolution:
        near = np.abs(each - usual) * samples_between <= np.maximum(0.4 * usual * samples_between, resolution)
        return float(steps[near].sum() / samples_between[near].sum()) if near.any() else usual
    lag = max(1, min(256, len(steps) // 4))  # the stamps are too coarse for neighbours to tell
    total = np.r_[0, np.cumsum(samples_between)]
    usual = float(np.median((times[lag:] - times[:-lag]) / (total[lag:] - total[:-lag])))
    return usual if usual > 0 else None


def reconnection_steps(device_ns: Integers, arrived_ns: Integers, run: Integers, for_arrivals_ns: Integers) -> Integers:
    """What to add to device times so that the aligner starts afresh wherever the clock stood still between runs.

    On its own the aligner takes a late last second or two for a backlog. A new connection has none.
    """
    starts = np.flatnonzero(np.r_[True, np.diff(run) != 0])
    delay_ns, bounds = arrived_ns - device_ns, [*starts, len(run)]
    cuts_ns = [
        (arrived_ns[at - 1] + arrived_ns[at]) // 2
        for before, at, stop in zip(bounds, bounds[1:], bounds[2:], strict=False)
        if delay_ns[at:stop][:_NEAR].min() - delay_ns[before:at][-_NEAR:].min()
        > _STOOD_STILL_NS + 0.05 * abs(device_ns[at] - device_ns[at - 1])
    ]
    return np.searchsorted(np.sort(cuts_ns), for_arrivals_ns).astype(np.int64) * -_APART_NS

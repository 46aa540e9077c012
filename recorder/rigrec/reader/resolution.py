"""Measures the resolution of a stream's timestamps, which may be far coarser than its clock's `tick_hz` says."""

import numpy as np

from rigrec.reader import counting
from rigrec.reader.packets import Floats, Gathered, Integers
from rigrec.reader.rows import has_counter

_NEGLIGIBLE_S = 1e-4
_SAMPLE_STEPS = 256
_LONGEST_JITTER_S = 0.05


def measure_resolution_s(stream: Gathered, steps: Integers) -> float:
    """From the ticks between consecutive packets. Zero if the timestamps show no rounding that matters."""
    assert stream.info.clock is not None
    tick_s = 1 / stream.info.clock.tick_hz
    if not len(steps):
        return 0.0
    divisor = _find_common_divisor(steps, _NEGLIGIBLE_S / tick_s)
    if divisor * tick_s < _NEGLIGIBLE_S:
        return 0.0
    if not stream.info.rate_hz:
        # A few events can share any divisor by chance.
        is_certain = divisor == 1 or len(np.unique(steps[:_SAMPLE_STEPS])) > 4
        return divisor * tick_s if is_certain else 0.0
    return divisor * tick_s if _is_rounded(stream, steps // divisor, divisor * tick_s, divisor == 1) else 0.0


def estimate_fractions(steps: Integers) -> Floats | None:
    """How far into its tick each timestamp lies, from `steps` in units of the resolution.

    Only for a period that is nearly a whole number of ticks, so that the steps slip by one tick now and then.
    The rounding error is then a slow sawtooth, which a fit would take for the clock's wander.
    """
    usual = int(counting.estimate_median(steps))
    if usual < 3:
        return None
    remainder = (steps + 1) % usual - 1
    forward, backward = np.flatnonzero(remainder == 1), np.flatnonzero(remainder == -1)
    slips = max(forward, backward, key=len) + 1
    if not 4 * min(len(forward), len(backward)) < len(slips) < len(steps) / 8:
        return None
    elapsed = np.r_[0, np.cumsum(np.clip(steps, 0, None))].astype(float)
    edges = elapsed[slips]
    spacing = np.median(np.diff(edges)) if len(edges) > 1 else 0
    edges = np.r_[min(-1, edges[0] - spacing), edges, max(elapsed[-1] + 1, edges[-1] + spacing)]
    fractions: Floats = np.interp(elapsed, edges, np.arange(len(edges))) % 1
    return fractions if len(forward) > len(backward) else 1 - fractions


def _find_common_divisor(steps: Integers, negligible_ticks: float) -> int:
    """Of nearly all steps: a garbled timestamp does not count."""
    block_count = max(1, min(5, len(steps) // 32))
    blocks = np.array_split(steps, block_count)
    divisors = sorted(int(np.gcd.reduce(block[:_SAMPLE_STEPS])) for block in blocks)
    divisor = divisors[len(divisors) // 2] or int(np.gcd.reduce(steps))
    if divisor >= max(negligible_ticks, 2):
        others = steps[steps % divisor != 0]
        finer = int(np.gcd(divisor, np.gcd.reduce(others[:_SAMPLE_STEPS])))
        if finer >= negligible_ticks or len(others) > len(steps) / 100:
            divisor = finer
    return divisor


def _is_rounded(stream: Gathered, steps: Integers, unit_s: float, is_declared_tick: bool) -> bool:
    """Whether steps of one unit more or less than usual come from rounding, and not from loss or a change of rate."""
    packets = stream.packets
    if counting.estimate_median(steps) <= 0:
        return True
    is_new = np.diff(packets.counter) != 0 if has_counter(stream) else True
    is_one = steps == 1
    is_two = steps == 2
    if is_one.any() and np.count_nonzero((steps == 0) & is_new) >= (1 if is_declared_tick else 2):
        return True
    alternates = np.abs(np.diff(steps)) == 1
    is_short = np.minimum(steps[1:], steps[:-1]) <= 1
    if np.count_nonzero(alternates & ~is_short) > np.count_nonzero(alternates & is_short) + 1:
        return True
    if np.count_nonzero(alternates & is_short) < 2 or not is_two.any() or not is_one.any():
        return False

    # A step of two units may also be a lost packet. After a rounded step, the packet arrives no later than usual.
    intervals_s = np.minimum(np.diff(packets.arrived_ns) * 1e-9, 3 * unit_s + _LONGEST_JITTER_S)
    after_one_s = intervals_s[is_one]
    after_two_s = intervals_s[is_two]
    if counting.estimate_spread(after_one_s) < unit_s / 8 and np.median(after_one_s) > unit_s / 2:
        return bool(np.median(after_two_s) - np.median(after_one_s) < unit_s / 2)
    if after_one_s.std() < unit_s / 8 * min(len(after_one_s), len(after_two_s)) ** 0.5:
        return bool(after_two_s.mean() - after_one_s.mean() < unit_s / 2)
    if has_counter(stream):
        counter_steps = np.diff(packets.counter)
        return bool(np.mean(counter_steps[is_two] == counting.estimate_median(counter_steps)) > 0.5)
    nominal_s = counting.estimate_median(packets.count) / (stream.info.rate_hz or 1)
    return is_declared_tick or abs(nominal_s / unit_s - 1) > 0.01

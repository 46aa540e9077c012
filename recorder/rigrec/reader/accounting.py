"""Puts a stream's timed packets in order, and counts the samples that are missing between them.

There are three kinds of evidence: the recorder's own count, the time between two packets, and the device's counter.
A count is exact, even a count of zero, only if the evidence for it could have shown a single lost packet and no
other evidence contradicts it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigrec.model.stream import Counter
from rigrec.reader import counting
from rigrec.reader.corrections import correct_times
from rigrec.reader.packets import Columns, Floats, Gathered, Integers
from rigrec.reader.rows import Fitted, Quality, Rows, has_counter

Flags = NDArray[np.bool_]

_STEADY_JITTER = 0.15  # in periods
_FLOOR_WINDOW_S = 2.0
_SHORT_COUNTER_WRAP = 2**12  # after a reset, such a counter can land near the expected value by chance
_HIDDEN_STEP_JITTERS = 10  # the fit finds any step that is larger than this many times the link's jitter
_RATE_CHANGE_ROWS = 64  # how far from its true position a change of rate may be found
_NEAR_BREAK_ROWS = 8
_SHORTEST_RESET_S = 0.1
_REPEATED_HOLES = 4
_BACKLOG_S = 0.1
_MIN_REPORTED_CORRECTION_S = 0.005


@dataclass
class _Evidence(Columns):
    """One row a packet, in the same order as the `Rows`."""

    run: Integers
    counter: Integers
    epoch: Integers
    """Rises at each change of the clock's epoch."""
    delay_s: Floats
    """From the fitted time of the packet's last sample to its arrival."""
    correction_s: Floats
    uncertainty_s: Floats
    """Of the device's fit alone."""


@dataclass(frozen=True)
class _Intervals:
    """One row for each pair of consecutive packets. Lengths are in sample periods."""

    spare: Floats
    """The time between the two that their samples leave unfilled."""
    uncertainty: Floats
    is_unbroken: Flags
    """Whether one fit covers both, so that `spare` does not depend on the arrival times."""
    is_clock_hole: Flags
    """Whether a steady device clock shows missing samples, and the arrivals agree."""
    is_doubtful: Flags
    """Whether the arrivals suggest a step of the clock or the counter, and not a hole."""
    floor_fall_s: Floats
    """Across a hole, how much less the packets after it are delayed than those before."""


def account_for_packets(stream: Gathered, times: Fitted, quality: Quality, lost: Integers) -> Rows:
    """`lost` has the samples that the recorder itself lost before each packet."""
    info, packets = stream.info, stream.packets
    period_s = times.period_ns * 1e-9
    length_s = (packets.count - 1) * period_s
    device_s = packets.ticks / info.clock.tick_hz if info.clock else np.full(len(packets), np.nan)
    rows = Rows(
        start_s=times.last_ns * 1e-9 - length_s,
        period_s=period_s,
        count=packets.count,
        batch=packets.batch,
        row=packets.row,
        uncertainty_s=((times.uncertainty_ns + packets.host_error_ns) * 1e-9).astype(np.float32),
        missing=lost,
        is_counted=np.ones(len(packets), bool),
        device_s=device_s - length_s if info.stamp_at == "last" else device_s,
    )
    evidence = _Evidence(
        run=stream.runs,
        counter=packets.counter,
        epoch=np.cumsum(np.diff(times.epoch, prepend=times.epoch[0]) != 0),
        delay_s=(packets.arrived_ns - times.last_ns) * 1e-9,
        correction_s=times.correction_ns * 1e-9,
        uncertainty_s=times.uncertainty_ns * 1e-9,
    )
    counter = info.counter if has_counter(stream) else None
    if quality.basis != "arrival" and (order := _find_order(rows, evidence, times.last_ns, counter)) is not None:
        quality.duplicates = int(rows.count.sum() - rows.count[order].sum())
        rows, evidence = rows[order], evidence[order]

    intervals = None
    if info.rate_hz and len(rows) > 1:
        _describe_rate(rows, quality, info.rate_hz)
        intervals = _count_by_time(rows, evidence, quality, times.resolution_s, info.rate_hz)
    if counter and len(rows) > 1:
        _count_by_counter(rows, evidence, counter, intervals)
    if counter and not counter.is_derived:
        quality.loss_check = "device counter"
    correction_s = np.minimum(evidence.correction_s, evidence.delay_s)
    is_corrected = correct_times(rows, evidence.delay_s, correction_s) > times.resolution_s + _MIN_REPORTED_CORRECTION_S
    if (share := is_corrected.mean()) > 0.01:
        quality.notices.append(f"no clock model fits {share:.0%} of it, which follows its arrival times.")
    return rows


def _find_order(rows: Rows, evidence: _Evidence, last_ns: Integers, counter: Counter | None) -> Integers | None:
    """Datagrams can overtake or repeat each other. None if no packet did, even if a timestamp goes back."""
    is_back = (np.diff(last_ns) <= 0) & (np.diff(evidence.epoch) == 0)
    if not is_back.any():
        return None
    order = np.lexsort((last_ns, evidence.epoch))
    if counter:
        steps = counting.unwrapped_steps(evidence.counter, counter.wrap, np.zeros(len(is_back)))
        if not np.any(steps[is_back] <= 0):
            return None
        is_repeat = (np.diff(last_ns[order]) == 0) & (np.diff(evidence.counter[order]) == 0)
        return order[np.r_[True, ~is_repeat]]
    # An overtaken packet fits into a hole. After a step of the clock, packets overlap instead.
    is_overlapping = np.diff(last_ns[order]) * 1e-9 < 0.6 * (rows.count * rows.period_s)[order[1:]]
    return order if is_overlapping.sum() <= is_back.sum() // 2 else None


def _describe_rate(rows: Rows, quality: Quality, nominal_hz: float) -> None:
    quality.rate_hz = 1 / counting.estimate_median(rows.period_s)
    slowest_hz = 1 / float(rows.period_s.max())
    fastest_hz = 1 / float(rows.period_s.min())
    if fastest_hz > 1.05 * slowest_hz:
        quality.notices.append(f"its rate changed, between {slowest_hz:.4g} and {fastest_hz:.4g} Hz.")
    elif abs(quality.rate_hz / nominal_hz - 1) > 0.05:
        quality.notices.append(f"it ran at {quality.rate_hz:.4g} Hz, not its nominal {nominal_hz:g} Hz.")


def _count_by_time(
    rows: Rows, evidence: _Evidence, quality: Quality, resolution_s: float, nominal_hz: float
) -> _Intervals:
    has_clock = quality.basis == "device clock"
    count = rows.count[:-1]
    period_s = rows.period_s[:-1]
    is_unbroken = np.diff(evidence.epoch) == 0
    if not has_clock:
        is_unbroken &= np.diff(evidence.run) == 0
    spare = np.diff(rows.start_s) / period_s - count
    uncertainty = np.nan_to_num(evidence.uncertainty_s[:-1] + evidence.uncertainty_s[1:]) / period_s
    missing = counting.timed_missing(rows.start_s, rows.count, rows.period_s, resolution_s)
    if quality.basis == "arrival":  # arrival jitter is no evidence of loss
        missing *= ~is_unbroken

    # Around a change of rate, an interval of either period is no hole.
    changes = np.flatnonzero(np.abs(np.diff(rows.period_s)) > 0.01 * period_s)
    distance = _measure_distance(changes, len(spare))
    near = np.flatnonzero(distance <= 1)
    missing[near] *= spare[near] * period_s[near] > 0.6 * count[near] * _find_longest_period_s(rows, near)
    breaks = np.flatnonzero(~is_unbroken)
    largest_error_s = np.where(distance[breaks] <= 1, 0.5, 0.05)
    missing[breaks] *= spare[breaks] > np.minimum(uncertainty[breaks], largest_error_s / period_s[breaks])

    _admit_queued_breaks(rows, evidence.delay_s, breaks, np.abs(spare[breaks]) * period_s[breaks])
    holes = np.flatnonzero(missing)
    _admit_backlogs(rows, np.intersect1d(holes, changes), spare)
    is_doubtful = np.zeros(len(spare), bool)
    floor_fall_s = np.zeros(len(spare))
    is_doubtful[holes], floor_fall_s[holes] = _compare_floors(holes, spare[holes] * period_s[holes], rows, evidence)
    is_counted = np.zeros(len(spare), bool)
    is_clock_hole = np.zeros(len(spare), bool)
    jitter = counting.estimate_spread(spare)
    if has_clock and jitter < _STEADY_JITTER * counting.estimate_median(count):
        quality.loss_check = "device clock"
        is_counted = is_unbroken & (spare > -count)
        is_counted[breaks] = np.abs(spare[breaks]) + uncertainty[breaks] < count[breaks] / 2
        is_clock_hole[holes] = (is_unbroken & ~is_doubtful)[holes] & ~_find_repeated_holes(holes, missing)
        # A hole whose length is no whole number of periods is a pause or a step.
        tolerance = 0.02 + 5 * jitter + 1.1 * resolution_s / period_s[holes]
        is_whole = (np.abs(spare - missing)[holes] <= tolerance + 1e-4 * spare[holes]) & (tolerance < 0.8)
        if len(holes) and np.all(rows.count == count[0]):  # packets of one size are lost whole
            is_whole &= missing[holes] % count[0] == 0
        # The error of the measured period adds up over a long hole.
        period_error = abs(counting.estimate_median(spare / count))
        is_whole &= (period_error < 2 * jitter + resolution_s / period_s[holes]) | (period_error * spare[holes] < 0.3)
        is_counted[holes] = is_clock_hole[holes] & is_whole & (uncertainty[holes] < spare[holes])
        is_counted[changes] = False
        is_counted[holes] &= distance[holes] > _RATE_CHANGE_ROWS + len(rows) // 512
        noise_s = jitter * period_s[0] + resolution_s
        _admit_hidden_steps(rows, evidence.delay_s, spare * period_s, is_unbroken, noise_s, quality)
        # A stream that loses every second packet looks like a slower one.
        is_counted &= period_s * nominal_hz < 1.8

    # Where the recorder's own count explains the hole, that count is exact.
    is_own = (rows.missing[1:] > 0) & (missing - rows.missing[1:] < rows.count[1:])
    rows.missing[1:] = np.where(is_own, rows.missing[1:], missing)
    rows.is_counted[1:] = is_own | is_counted
    return _Intervals(spare, uncertainty, is_unbroken, is_clock_hole, is_doubtful, floor_fall_s)


def _find_repeated_holes(holes: Integers, missing: Integers) -> Flags:
    """The same hole after each of several packets in a row may be a slower rate."""
    is_repeat = (np.diff(holes) == 1) & (np.diff(missing[holes]) == 0)
    total = np.r_[0, np.cumsum(is_repeat)]
    starts = np.flatnonzero(total[_REPEATED_HOLES:] - total[:-_REPEATED_HOLES] == _REPEATED_HOLES)
    is_repeated = np.zeros(len(holes), bool)
    is_repeated[(starts[:, None] + np.arange(_REPEATED_HOLES + 1)).ravel()] = True
    return is_repeated


def _measure_distance(indexes: Integers, length: int) -> Integers:
    """From each index below `length` to the nearest of the sorted `indexes`."""
    if not len(indexes):
        return np.broadcast_to(np.int64(2**62), length)
    every = np.arange(length)
    nearest = np.searchsorted((indexes[1:] + indexes[:-1]) / 2, every)
    return np.abs(every - indexes[nearest])


def _find_longest_period_s(rows: Rows, pairs: Integers) -> Floats:
    nearby = np.clip(pairs[:, None] + np.arange(-1, 3), 0, len(rows) - 1)
    return np.asarray(rows.period_s[nearby].max(axis=1))


def _admit_queued_breaks(rows: Rows, delay_s: Floats, breaks: Integers, jump_s: Floats) -> None:
    """The arrivals cannot show where in a backlog the fit changed, so any of its packets may be on the wrong side."""
    if not len(breaks):
        return
    is_queued = delay_s > _BACKLOG_S
    backlog = np.cumsum(np.diff(is_queued, prepend=False) & is_queued) * is_queued
    widening_s = np.zeros(backlog.max() + 1)
    for offset in range(-_NEAR_BREAK_ROWS, _NEAR_BREAK_ROWS + 2):
        np.maximum.at(widening_s, backlog[np.clip(breaks + offset, 0, len(backlog) - 1)], jump_s)
    rows.uncertainty_s += widening_s[backlog] * is_queued * 1.05


def _admit_backlogs(rows: Rows, holes: Integers, spare: Floats) -> None:
    """A hole that is followed by a much faster rate may be a stall that is followed by a backlog."""
    for hole in holes[rows.period_s[holes + 1] < 0.7 * rows.period_s[holes]].tolist():
        is_fast = np.logical_and.accumulate(rows.period_s[hole + 1 :] < 0.7 * rows.period_s[hole])
        rows.uncertainty_s[hole + 1 :] += is_fast * spare[hole] * rows.period_s[hole]


def _admit_hidden_steps(
    rows: Rows, delay_s: Floats, spare_s: Floats, is_unbroken: Flags, noise_s: float, quality: Quality
) -> None:
    """A steady clock that jumps by part of a packet has stepped, even if jitter or a backlog hid that from the fit."""
    largest_s = min(_HIDDEN_STEP_JITTERS * (quality.jitter_s or 0), _BACKLOG_S)
    tolerance_s = 5 * noise_s + 1e-4
    pairs = np.flatnonzero(np.abs(spare_s) > tolerance_s)
    # A late timestamp that the next one makes up for is no step.
    previous_s = spare_s[np.maximum(pairs - 1, 0)]
    next_s = spare_s[np.minimum(pairs + 1, len(spare_s) - 1)]
    is_made_up = np.minimum(np.abs(spare_s[pairs] + previous_s), np.abs(spare_s[pairs] + next_s)) < 2 * tolerance_s
    pairs = pairs[~is_made_up & is_unbroken[pairs]]
    packet_s = rows.count[pairs] * rows.period_s[pairs]
    remainder_s = spare_s[pairs] - np.maximum(np.rint(spare_s[pairs] / packet_s), 0) * packet_s
    pairs = pairs[np.abs(remainder_s) > tolerance_s + 1e-4 * np.abs(spare_s[pairs])]
    step_s = np.abs(spare_s[pairs])
    if len(pairs):
        queued_step_s = step_s[delay_s[pairs + 1] > _BACKLOG_S].max(initial=0)
        rows.uncertainty_s += step_s[step_s < largest_s].max(initial=0) + queued_step_s * (delay_s > _BACKLOG_S)


def _compare_floors(holes: Integers, length_s: Floats, rows: Rows, evidence: _Evidence) -> tuple[Flags, Floats]:
    """Which holes the arrivals do not confirm, and how far the delay's floor falls across each.

    After a real hole, packets arrive as late as before it. After a step forward, they arrive that much earlier.
    """
    if not len(holes):
        return np.zeros(0, bool), np.zeros(0)
    packet_s = counting.estimate_median(rows.period_s) * counting.estimate_median(rows.count)
    block_rows = max(4, int(_FLOOR_WINDOW_S / 2 / packet_s))
    before_s = counting.find_minimum_before(evidence.delay_s, holes + 1, 2 * block_rows)
    after_s = counting.find_minimum_before(evidence.delay_s[::-1], len(rows) - 1 - holes, 2 * block_rows)
    fall_s = before_s - after_s
    is_unconfirmed: Flags = (fall_s > length_s / 3) & (fall_s < 2 * length_s + 0.05)
    # Within a backlog, only a fit that agrees with the arrivals on both sides of it can tell.
    is_queued = np.maximum(before_s, after_s) > _BACKLOG_S
    is_unconfirmed |= is_queued & (evidence.uncertainty_s[holes] + evidence.uncertainty_s[holes + 1] > packet_s / 2)
    return is_unconfirmed, fall_s


def _count_by_counter(rows: Rows, evidence: _Evidence, counter: Counter, intervals: _Intervals | None) -> None:
    """Wherever its step is believable; a reset or a garbled number is not."""
    count = rows.count[:-1]
    due = intervals.spare + count if intervals else np.zeros(len(count))
    counted = counting.counted_missing(counter, evidence.counter, rows.count, due)
    is_believable = counted >= 0
    is_exact = np.full(len(count), counter.counts == "samples" or bool(np.all(rows.count == rows.count[0])))
    is_exact |= counted == 0
    if intervals:
        pairs = np.flatnonzero((counted != 0) | (rows.missing[1:] != 0) | ~intervals.is_unbroken)
        believable, exact = _compare_with_time(pairs, counted[pairs], rows, counter, intervals)
        is_believable[pairs] &= believable
        is_exact[pairs] &= exact
    if counter.is_derived:  # it repeats what the timestamps show, so it is exact only if they are
        is_exact &= rows.is_counted[1:] & (rows.missing[1:] == counted)
    rows.is_counted[1:] = np.where(is_believable, is_exact, rows.is_counted[1:] & (rows.missing[1:] == 0))
    rows.missing[1:] = np.where(is_believable, counted, rows.missing[1:])


def _compare_with_time(
    pairs: Integers, counted: Integers, rows: Rows, counter: Counter, intervals: _Intervals
) -> tuple[Flags, Flags]:
    """For those pairs of packets: whether to use the counter's count, and whether it is then exact."""
    count = rows.count[pairs]
    spare = intervals.spare[pairs]
    is_unbroken = intervals.is_unbroken[pairs]
    uncertainty = np.where(is_unbroken, 0, intervals.uncertainty[pairs])
    shortfall = spare - counted
    tolerance = 2 * count + 0.02 * np.abs(spare) + 0.05 / rows.period_s[pairs]
    is_believable = (-shortfall <= tolerance) & ((shortfall <= tolerance) | is_unbroken)
    # A counter that counts only what was sent never overrules a hole that the time shows.
    has_hole = (shortfall > 0.7 * count + uncertainty) & (rows.missing[pairs + 1] > counted)
    is_whole = np.abs(shortfall / count - np.rint(shortfall / count)) < 0.1
    is_believable &= ~(has_hole & (intervals.is_clock_hole[pairs] | (is_whole & ~is_unbroken)))

    is_exact = ~has_hole
    if counter.wrap and counter.wrap <= _SHORT_COUNTER_WRAP:
        wrap_samples = counter.wrap * (count if counter.counts == "packets" else 1)
        is_confirmed = (np.abs(shortfall) + uncertainty < count / 2) & ~intervals.is_doubtful[pairs]
        packet_s = count * rows.period_s[pairs]
        error_s = np.abs(intervals.floor_fall_s[pairs]) + intervals.uncertainty[pairs] * rows.period_s[pairs]
        is_level = is_unbroken & (error_s < packet_s / 2)
        is_confirmed &= is_level | (spare * rows.period_s[pairs] < _SHORTEST_RESET_S)
        uncertainty_s = np.nan_to_num(rows.uncertainty_s[pairs] + rows.uncertainty_s[pairs + 1])
        is_exact &= (is_confirmed | (counted == 0)) & (uncertainty_s < wrap_samples * rows.period_s[pairs] / 2)
    return is_believable, is_exact

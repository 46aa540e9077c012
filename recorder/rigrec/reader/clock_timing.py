"""Times the streams that share a device clock, with one fit for all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rigrec.clock.aligner import MAX_DRIFT, Alignment, Probes, find_period_spans, fit
from rigrec.model.stream import DeviceClock
from rigrec.reader import counting
from rigrec.reader.packets import Floats, Gathered, Integers
from rigrec.reader.resolution import estimate_fractions, measure_resolution_s
from rigrec.reader.rows import Fitted, Quality

_COARSE_PERIODS = 0.45  # with a coarser resolution, a rounded step can be as long as one across a lost packet
_USELESS_RESOLUTION_S = 0.05
_LONGEST_REORDERING_NS = 10**9


@dataclass(frozen=True)
class ClockTimes:
    fitted: Fitted | None = None
    latest_ns: Integers | None = None
    """From a clock too coarse to time single packets: an upper bound on each packet's time."""


@dataclass
class _Member:
    """One of the streams that share the clock."""

    rows: slice
    """In the columns that hold all streams' packets."""
    resolution_s: float
    periods_ns: Floats | None = None
    """None if the clock is too coarse for this stream."""
    is_rounded: bool = False
    """Whether each timestamp is still only the start of its tick."""


def time_by_clock(
    clock: DeviceClock, streams: Mapping[str, Gathered], qualities: Mapping[str, Quality], probes: Integers
) -> dict[str, ClockTimes]:
    """Empty if the clock is of no use."""
    tables = [stream.packets for stream in streams.values()]
    arrived_ns = np.concatenate([*(packets.arrived_ns for packets in tables), probes[:, 2]])
    order = np.argsort(arrived_ns, kind="stable")
    # Unwrapped together, so that all streams and probes agree on how many wraps have passed.
    ticks = _unwrap_ticks(clock, np.concatenate([*(p.ticks for p in tables), probes[:, 1]]), arrived_ns, order)
    tick_ns = 1e9 / clock.tick_hz
    device_ns = ticks * int(tick_ns)
    if tick_ns % 1:
        device_ns += np.rint(ticks * (tick_ns % 1)).astype(np.int64)

    bounds = np.cumsum([0, *map(len, tables)]).tolist()
    is_evidence = np.arange(len(order)) < bounds[-1]
    members = {}
    for name, (start, stop) in zip(streams, pairwise(bounds), strict=True):
        steps = np.diff(ticks[start:stop])
        member = members[name] = _prepare_member(streams[name], clock, slice(start, stop), steps, device_ns)
        if member.resolution_s:  # the first packet of each tick is the closest to its timestamp
            is_evidence[start + 1 : stop] = steps != 0
        if member.periods_ns is None:
            notice = f"the device's clock counts in steps of {member.resolution_s:g} s, too coarse for this rate."
            qualities[name].notices.append(notice)
    if all(member.periods_ns is None and member.resolution_s >= _USELESS_RESOLUTION_S for member in members.values()):
        return {}

    busiest = max(streams, key=lambda name: len(streams[name].packets))
    rows = members[busiest].rows
    device_ns += counting.reconnection_steps(device_ns[rows], arrived_ns[rows], streams[busiest].runs, arrived_ns)
    order = order[is_evidence[order]]
    round_trips = Probes(probes[:, 0], device_ns[bounds[-1] :], probes[:, 2]) if len(probes) else None
    alignment = fit(device_ns[order], arrived_ns[order], round_trips)
    speed = 0 if _is_frozen(device_ns[rows], arrived_ns[rows]) else 1 + alignment.drift_ppm * 1e-6
    if abs(speed - 1) > MAX_DRIFT:
        notice = f"the device's clock ran at {speed:.3g} times the host's, so it was not used."
        for name in streams:
            qualities[name].notices.append(notice)
        return {}

    fit_rows = np.zeros(len(is_evidence), np.int64)
    fit_rows[order] = np.arange(len(order))
    if not is_evidence[: bounds[-1]].all():
        fit_rows = fit_rows[np.maximum.accumulate(np.arange(len(is_evidence)) * is_evidence)]
    return {name: _apply_fit(alignment, fit_rows[m.rows], m, qualities[name]) for name, m in members.items()}


def _prepare_member(stream: Gathered, clock: DeviceClock, rows: slice, steps: Integers, device_ns: Integers) -> _Member:
    """Also moves the stream's rows of `device_ns` to the best estimate of each packet's last sample."""
    # Video with B-frames is out of order throughout, so its steps show neither its period nor a resolution.
    is_shuffled = np.count_nonzero(steps < 0) > max(2, len(steps) // 16)
    resolution_s = 0.0 if is_shuffled else measure_resolution_s(stream, steps)
    if resolution_s and _is_coarse(stream, steps / clock.tick_hz, resolution_s):
        return _Member(rows, resolution_s)
    fractions = None
    if resolution_s and stream.info.rate_hz:
        fractions = estimate_fractions(steps // round(resolution_s * clock.tick_hz))
    if fractions is not None:
        device_ns[rows] += (fractions * resolution_s * 1e9).astype(np.int64)
    ordered_ns = _sort_locally(device_ns[rows]) if is_shuffled else device_ns[rows]
    periods_ns = _measure_periods_ns(stream, ordered_ns, max(1 / clock.tick_hz, resolution_s) * 1e9)
    if stream.info.stamp_at == "first":  # a packet cannot leave before its last sample is taken
        device_ns[rows] += np.rint((stream.packets.count - 1) * periods_ns).astype(np.int64)
    return _Member(rows, resolution_s, periods_ns, is_rounded=bool(resolution_s) and fractions is None)


def _unwrap_ticks(clock: DeviceClock, ticks: Integers, arrived_ns: Integers, order: Integers) -> Integers:
    """Ticks since the first arrival. `order` sorts the rows by arrival."""
    expected_steps = np.diff(arrived_ns[order]) * (clock.tick_hz * 1e-9)
    unwrapped = np.zeros(len(order), np.int64)
    unwrapped[order[1:]] = np.cumsum(counting.unwrapped_steps(ticks[order], clock.wrap, expected_steps))
    return unwrapped


def _sort_locally(device_ns: Integers) -> Integers:
    """Between large jumps only, so that a reset does not mix the timestamps of two epochs."""
    part = np.cumsum(np.abs(np.diff(device_ns, prepend=device_ns[0])) > _LONGEST_REORDERING_NS)
    return device_ns[np.lexsort((device_ns, part))]


def _is_coarse(stream: Gathered, steps_s: Floats, resolution_s: float) -> bool:
    if not stream.info.rate_hz:
        return False
    block_steps = max(1, min(16, len(steps_s) // 8))
    means_s = steps_s[: len(steps_s) // block_steps * block_steps].reshape(-1, block_steps).mean(axis=1)
    return bool(resolution_s > _COARSE_PERIODS * np.sort(means_s)[len(means_s) // 8])


def _is_frozen(device_ns: Integers, arrived_ns: Integers) -> bool:
    return len(device_ns) > 3 and arrived_ns[-1] - arrived_ns[0] > 2e9 and bool(np.all(device_ns == device_ns[0]))


def _measure_periods_ns(stream: Gathered, device_ns: Integers, resolution_ns: float) -> Floats:
    """The sample period at each packet, on the device's clock. Zero for a stream with no regular rate."""
    info, count = stream.info, stream.packets.count
    if not info.rate_hz:
        return np.zeros(len(count))
    samples_between = count[:-1] if info.stamp_at == "first" else count[1:]
    elapsed_ns = (device_ns - device_ns[0]).astype(float)
    spans = find_period_spans(elapsed_ns * 1e-9, samples_between, are_arrivals=False)
    periods_ns = np.empty(len(count))
    for rows in [span.rows for span in spans] or [slice(0, len(count))]:
        its_samples_between = samples_between[rows.start : rows.stop - 1]
        period_ns = counting.measured_period(elapsed_ns[rows], its_samples_between, resolution_ns)
        periods_ns[rows] = period_ns or 1e9 / info.rate_hz
    return periods_ns


def _apply_fit(alignment: Alignment, rows: Integers, member: _Member, quality: Quality) -> ClockTimes:
    resolution_ns = member.resolution_s * 1e9
    if member.periods_ns is None:
        if member.resolution_s >= _USELESS_RESOLUTION_S:
            return ClockTimes()
        margin_ns = resolution_ns + alignment.uncertainty_ns[rows]
        return ClockTimes(latest_ns=alignment.host_ns[rows] + margin_ns.astype(np.int64))
    quality.describe_fit("device clock", alignment)
    fitted = Fitted.from_alignment(alignment, rows, member.periods_ns)
    fitted.resolution_s = member.resolution_s
    if resolution_ns:
        fitted.uncertainty_ns = fitted.uncertainty_ns + resolution_ns
    if member.is_rounded:
        # A timestamp stands for any instant of its tick. On a link with less jitter, the arrival says which.
        share = 1 if alignment.jitter_ns < resolution_ns / 2 else 0.5
        fitted.correction_ns = fitted.correction_ns + round(share * resolution_ns)
    return ClockTimes(fitted=fitted)

"""Losses in a stream that has neither clock nor counter.

A packet's lateness is its arrival minus the time its last sample is due. A stall raises it for a while; a
loss raises it for good. So only *records* count: packets that no later packet undercuts, allowing for creep.
A stall leaves no mark on them, and a loss is a step between two. In doubt, there was no loss.
"""

import numpy as np

from rigrec.clock.aligner._arrays import Floats, Ints, lowest_rows, median, quantile
from rigrec.clock.aligner._inputs import as_columns
from rigrec.clock.aligner._radio import find_interval_s
from rigrec.clock.aligner._trend import STEEPEST, Trend

_LEAST_LOSS_S = 2.5e-3  # a link's floor can move this much by itself
_LASTING_S = 3.0  # longer than a loaded host stays late
_LONGEST_STALL_S = 0.5  # that can still pass unresolved at the very end of a trace


def shortfalls(position: Ints, count: Ints, arrived_ns: Ints, rate_hz: float) -> Ints:
    """The samples lost just before each packet, where `position` samples came before its `count`."""
    position, count, arrived_ns = as_columns(position=position, count=count, arrived_ns=arrived_ns)
    if not 0 < rate_hz < np.inf:
        raise ValueError(f"rate_hz must be a positive number, not {rate_hz}")
    lost = np.zeros(len(position), np.int64)
    if len(position) < 4:
        return lost
    arrived_s = (arrived_ns - arrived_ns[0]) * 1e-9
    due_s = (position + count - position[0]) / rate_hz
    unit = _unit(count)
    interval_s = find_interval_s(arrived_s, arrived_s - due_s) or 0.0

    # Frequent losses hide the rate from all but short stretches. Once they are filled in, long ones show it.
    for cell in (4, 16, 64):
        filled_s = due_s + np.cumsum(lost) / rate_hz
        trend, noise_s = _pace(filled_s, arrived_s - filled_s, max(1, min(cell, len(due_s) // 16)))
        sample_s = (1 + trend.slope) / rate_hz
        least_s = max(_LEAST_LOSS_S, 0.7 * unit * sample_s, 6 * noise_s, 1.3 * interval_s)
        late_s = arrived_s - due_s * (1 + trend.slope)
        lost = unit * _steps(arrived_s, due_s, late_s, trend.tolerance, least_s, unit * sample_s)
    return lost


def _unit(count: Ints) -> int:
    """Samples go missing by whole packets, if packets have a size."""
    usual = int(median(count.astype(float)))
    return usual if usual and np.mean(count % usual == 0) > 0.9 else max(int(np.gcd.reduce(count)), 1)


def _pace(due_s: Floats, late_s: Floats, cell: int) -> tuple[Trend, float]:
    """The floor's slope between nearby cells, and its noise."""
    slope, tolerance, noise_s = 0.0, STEEPEST, 0.0
    for _ in range(2):
        rows = lowest_rows(late_s - slope * due_s, cell)
        run_s, rise_s = due_s[rows[2:]] - due_s[rows[:-2]], late_s[rows[2:]] - late_s[rows[:-2]]
        gentle = np.abs(rise_s) < STEEPEST * run_s
        if not gentle.any():
            break
        slope = median(rise_s[gentle] / run_s[gentle])
        off_s = np.abs(rise_s - slope * run_s)[rise_s > -0.5 * run_s]  # without backlogs that drain
        noise_s = 2 * quantile(off_s, 0.3)
        tolerance = 50e-6 + 4 * noise_s / median(run_s) / gentle.sum() ** 0.5
    return Trend(slope, tolerance), noise_s


def _steps(arrived_s: Floats, due_s: Floats, late_s: Floats, tolerance: float, least_s: float, unit_s: float) -> Ints:
    """The units lost before each packet."""
    tilted_s = late_s + tolerance * due_s
    excess_s = tilted_s - np.minimum.accumulate(tilted_s[::-1])[::-1]
    records = np.flatnonzero(excess_s == 0)
    rise_s = np.diff(late_s[records]) - tolerance * np.diff(due_s[records])
    # Packets that were late just before a loss are records too, and split its step into a flight.
    rising = np.concatenate([[False], rise_s > least_s / 5, [False]])
    starts, stops = np.flatnonzero(rising[1:] != rising[:-1]).reshape(-1, 2).T
    climbed_s = np.append(0, np.cumsum(rise_s))
    high = climbed_s[stops] - climbed_s[starts] > least_s

    lost = np.zeros(len(late_s), np.int64)
    for start, stop in zip(starts[high].tolist(), stops[high].tolist(), strict=True):
        flight = records[start : stop + 1]
        flight = flight[: _settled(flight, arrived_s, due_s, late_s, least_s)]
        if len(flight) < 2 or late_s[flight[-1]] - late_s[flight[0]] < least_s:
            continue
        height_s = late_s[flight] - late_s[flight[0]]
        if _congested(excess_s[flight[-1] :], height_s[-1]):
            continue
        # Two spells of lateness can run together, but seldom add up to whole packets.
        recent = arrived_s[-1] - arrived_s[flight[-1]] < 2 * _LASTING_S and height_s[-1] < _LONGEST_STALL_S
        if recent and (unit_s < least_s or 0.1 < height_s[-1] / unit_s % 1 < 0.9):
            continue
        units = np.floor(height_s / unit_s + 0.25).astype(np.int64)
        units[-1] = max(round(height_s[-1] / unit_s), units[-2])
        if unit_s < least_s:  # single packets do not show, so the loss cannot be shared out
            units[:-1] = np.where(np.arange(len(flight) - 1) > np.diff(height_s).argmax(), units[-1], 0)
        for before, after, gone in zip(flight[:-1], flight[1:], np.diff(units), strict=True):
            if gone:
                lost[_first_late(late_s, before, after)] += gone
    return lost


def _settled(flight: Ints, arrived_s: Floats, due_s: Floats, late_s: Floats, least_s: float) -> int:
    """How many of a flight's records come early enough to be sure that they will never be undercut."""
    sure = int(np.searchsorted(arrived_s[flight], arrived_s[-1] - _LASTING_S, side="right"))
    sure = min(sure, int(np.searchsorted(flight, len(late_s) - 4)))
    for index in range(len(flight) - 1, max(sure, 1) - 1, -1):
        # Near the end, only a long silence counts, and only if the packets after it kept pace.
        first = _first_late(late_s, flight[index - 1], flight[index])
        long = late_s[flight[index]] - late_s[flight[index - 1]] > max(_LONGEST_STALL_S, least_s)
        if long and first < len(late_s) - 2:
            paced = arrived_s[-1] - arrived_s[first] > 0.8 * (due_s[-1] - due_s[first])
            if paced:
                return index + 1
    return sure


def _congested(excess_s: Floats, step_s: float) -> bool:
    """Whether the rest of the trace is too ragged to have a floor that differs by the step."""
    return 4 * quantile(excess_s[:: len(excess_s) // 200 + 1], 0.2) > step_s


def _first_late(late_s: Floats, before: int, after: int) -> int:
    """Between two records, the row where lateness rose for good."""
    between_s = late_s[before : after + 1]
    return int(before + np.flatnonzero(between_s < (between_s[0] + between_s[-1]) / 2)[-1] + 1)

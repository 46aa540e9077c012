"""Finds the grid of connection events on which a radio delivers its packets."""

from dataclasses import dataclass

import numpy as np

from rigrec.clock.aligner._arrays import Flags, Floats, median, min_ahead, quantile

_SAME_EVENT_S = 2.5e-3  # packets of one event arrive closer together than this
_SHORTEST_S = 6.5e-3  # under Bluetooth's 7.5 ms, and over the 5 ms that Python threads wait for each other
_LONGEST_PAUSE_S = 6.0
_BIN_S = 0.25e-3
_SAMPLE_ROWS = 4096
_PART_ROWS = 256
_MAX_PARTS = 16


@dataclass(frozen=True)
class Events:
    """When each packet's connection event took place, free of the host's scheduling jitter."""

    early_s: Floats
    """Arrival minus event; zero where the packet is not on the grid."""
    on_grid: Flags
    interval_s: float


def find_interval_s(arrived_s: Floats, lag_s: Floats) -> float | None:
    """The radio's interval, or None for a link without one.

    Any steady stream arrives periodically. A grid shows in that the packets which arrive *out of step* with
    their stamps do so too, and in that packets wait about an interval.
    """
    middle = slice(max(0, (len(lag_s) - _SAMPLE_ROWS) // 2), (len(lag_s) + _SAMPLE_ROWS) // 2)
    arrived_s, lag_s = arrived_s[middle], lag_s[middle]
    pause_s = np.diff(arrived_s)
    apart = (pause_s > _SAME_EVENT_S) & (pause_s < _LONGEST_PAUSE_S)
    change_s = np.diff(lag_s)
    out_of_step = apart & (np.abs(change_s) > _SAME_EVENT_S)
    pause_s = pause_s[out_of_step]
    # A backlog that drains evenly is periodic and out of step too, but its lag only falls.
    if len(pause_s) < max(16, 0.04 * apart.sum()) or np.sum(change_s > _SAME_EVENT_S) < 0.1 * len(pause_s):
        return None
    longest_s = 1.5 * quantile((lag_s - min_ahead(lag_s, 32))[:-1], 0.97)

    bins = 1 << int(16 * quantile(pause_s, 0.9) / _BIN_S + 1024).bit_length()
    counts = np.bincount(np.rint(pause_s / _BIN_S).astype(np.int64) % bins, minlength=bins)
    coherence = np.fft.rfft(counts).real[: int(bins * _BIN_S / _SHORTEST_S)] / len(pause_s)
    hertz = np.arange(len(coherence)) / (bins * _BIN_S)
    coherence[(hertz * longest_s < 1) | (np.minimum.accumulate(coherence) > 0.2)] = 0
    if coherence.max() < 0.5 + 1.2 / len(pause_s) ** 0.5:
        return None
    # Harmonics of the grid fit almost as well, so take the first high peak.
    first = int((coherence > 0.9 * coherence.max()).argmax())
    interval_s = 1 / float(hertz[first + coherence[first : first * 3 // 2 + 1].argmax()])
    # Lags that leap by many intervals at a time are those of different streams.
    return interval_s if quantile(np.abs(change_s[out_of_step]), 0.3) < 2.5 * interval_s else None


def find_other_interval_s(arrived_s: Floats, lag_s: Floats, interval_s: float) -> float | None:
    """The longest interval of any part of the trace, if some part is not on the grid of `interval_s`."""
    part_count = min(len(arrived_s) // _PART_ROWS, _MAX_PARTS)
    others_s = []
    for start in np.linspace(0, len(arrived_s) - _PART_ROWS, part_count).astype(int).tolist():
        rows = slice(start, start + _PART_ROWS)
        pause_s = np.diff(arrived_s[rows])
        turns = pause_s[pause_s > _SAME_EVENT_S] / interval_s
        is_on_grid = np.abs(turns - np.rint(turns)) < 0.1
        # A grid also fits any multiple of its interval.
        has_one_divisor = np.gcd.reduce(np.rint(turns[is_on_grid]).astype(np.int64)) == 1
        if len(turns) < 16 or (is_on_grid.mean() > 0.6 and has_one_divisor):
            continue
        other_s = find_interval_s(arrived_s[rows], lag_s[rows])
        if other_s is None and is_on_grid.mean() <= 0.6:
            others_s.append(interval_s)
        elif other_s and abs(other_s / interval_s - 1) > 0.03:
            others_s.append(max(other_s, interval_s))
    return max(others_s, default=None)


def is_silent_between(arrived_s: Floats, interval_s: float) -> bool:
    """Whether the packets of all the device's streams leave the time between two events empty."""
    pause_s = np.diff(arrived_s)
    return bool(np.mean(pause_s[pause_s > _SAME_EVENT_S] < 0.6 * interval_s) < 0.25)


def find_events(arrived_s: Floats, interval_s: float) -> Events | None:
    """Follows the grid's phase, as the radio has a crystal of its own. None if it cannot be followed."""
    opens = np.append(True, np.diff(arrived_s) > _SAME_EVENT_S)
    opened_s = arrived_s[opens]
    size = min(max(len(opened_s) // 64, 16), 256)
    if len(opened_s) < 2 * size:
        return None
    cells_s = opened_s[: len(opened_s) // size * size].reshape(-1, size)
    interval_s = _refined_s(np.diff(opened_s[: 16 * _SAMPLE_ROWS]), interval_s)
    at_s = cells_s.mean(axis=1)
    for _ in range(2):
        turns = cells_s / interval_s
        angle = ((turns - np.rint(turns)) * (2 * np.pi)).astype(np.float32)
        mean = np.cos(angle).mean(axis=1, dtype=np.float64) + 1j * np.sin(angle).mean(axis=1)
        phase = np.unwrap(np.angle(mean)) / (2 * np.pi)
        creep = median(np.diff(phase) / np.diff(at_s))
        if abs(creep * interval_s) > 0.05:
            return None
        used_s, interval_s = interval_s, 1 / (1 / interval_s - creep)
        if abs(creep) * (at_s[-1] - at_s[0]) / len(at_s) < 0.003:
            break
    coherent = np.abs(mean) > 0.6
    if coherent.mean() < 0.7:
        return None

    turns = opened_s / used_s - np.interp(opened_s, at_s[coherent], phase[coherent])
    early_s = (turns - np.rint(turns)) * used_s
    on_grid = np.abs(early_s) < min(6 * median(np.abs(early_s[:: len(at_s)])) + 1e-5, used_s / 3)
    event = np.cumsum(opens) - 1
    on_grid = on_grid[event]
    return Events(np.where(on_grid, arrived_s - (opened_s - early_s)[event], 0.0), on_grid, interval_s)


def _refined_s(pause_s: Floats, interval_s: float) -> float:
    """Jitter cancels in a sum of consecutive pauses."""
    for longest_s in (quantile(pause_s, 0.9), _LONGEST_PAUSE_S):
        whole = np.rint(pause_s / interval_s)
        usable = (pause_s <= longest_s) & (np.abs(pause_s / interval_s - whole) < 0.4)
        if whole[usable].sum():
            interval_s = float(pause_s[usable].sum() / whole[usable].sum())
    return interval_s

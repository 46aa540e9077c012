"""Losses in a stream without clock or counter, on a link whose jitter is far less than the packet period.

Packets that were not delayed then arrive on a regular grid of *slots*. Each packet gets the latest slot that its
arrival and all later packets allow, and the slots left empty are the losses. This holds for any share of losses.
"""

from dataclasses import dataclass

import numpy as np

from rigrec.clock.aligner._arrays import Floats, Ints, median, quantile

_EARLY_SLOTS = 0.3  # how far before the mean phase an undelayed packet may arrive
_MAX_JITTER_SLOTS = 0.1
_PHASE_CELL_S = 8.0  # several times as long as a busy host stays late
_CONFIRMING_PACKETS = 3


@dataclass(frozen=True)
class Slots:
    missing: Ints
    """Empty slots before each packet, besides those that `index` skips."""
    period_s: float
    early_s: Floats
    """How far each packet arrived before the usual floor. It may be a very late packet of the slot before."""


def assign_slots(arrived_s: Floats, index: Ints, period_s: float) -> Slots | None:
    """None if the arrivals show no such grid, or show the grid of a radio's connection events instead.

    `index` numbers the packets, and skips those that are already known to be lost.
    """
    intervals_s = np.diff(arrived_s)
    is_paced = np.abs(intervals_s / period_s - 1) < _EARLY_SLOTS
    paced_rows = np.flatnonzero(is_paced) + 1
    if len(paced_rows) < 8:
        return None
    period_s = float(intervals_s[is_paced].mean())
    period_s, phase = _track_phase(arrived_s, paced_rows, period_s)
    position = arrived_s / period_s - phase
    offset = position - np.rint(position)
    jitter = median(np.abs(offset[paced_rows]))
    if jitter > _MAX_JITTER_SLOTS:
        return None

    skipped = np.floor(position + _EARLY_SLOTS).astype(np.int64) - index
    skipped = np.minimum.accumulate(skipped[::-1])[::-1]
    tolerance = min(_EARLY_SLOTS, 0.01 + 6 * jitter)
    lateness = position - index - skipped
    is_on_time = lateness < tolerance
    # Without later packets that are on time, the last ones may merely be late.
    confirmed_rows = np.flatnonzero(is_on_time)[: 1 - _CONFIRMING_PACKETS]
    if not len(confirmed_rows) or _is_radio(offset, lateness, intervals_s / period_s, tolerance):
        return None
    skipped = np.minimum(skipped, skipped[confirmed_rows[-1]])
    low_offset = quantile(offset[paced_rows], 0.02)
    floor_offset = low_offset - (quantile(offset[paced_rows], 0.2) - low_offset) / 3
    early_s = np.maximum(floor_offset - lateness, 0) * period_s
    missing = np.diff(skipped, prepend=skipped[0])
    return Slots(missing, period_s, early_s * missing.any())


def has_periodic_losses(missing: Ints) -> bool:
    """A host that polls at an interval shorter than the packet period skips polls in such a pattern."""
    spacing = np.diff(np.flatnonzero(missing)).astype(float)
    return len(spacing) >= 8 and quantile(spacing, 0.85) - quantile(spacing, 0.15) <= 1


def _track_phase(arrived_s: Floats, paced_rows: Ints, period_s: float) -> tuple[float, Floats]:
    """The refined period, and the grid's phase at each packet in slots. Longer cells need a more exact period."""
    paced_s = arrived_s[paced_rows]
    longest_rows = max(8, min(int(_PHASE_CELL_S / period_s), len(paced_s) // 4))
    cell_rows = 2
    while True:
        cell_rows = min(4 * cell_rows, longest_rows)
        used_s = paced_s if cell_rows == longest_rows else paced_s[: 256 * cell_rows]
        cells_s = used_s[: len(used_s) // cell_rows * cell_rows].reshape(-1, cell_rows)
        turns = cells_s / period_s
        angle = ((turns - np.rint(turns)) * (2 * np.pi)).astype(np.float32)
        phase = np.unwrap(np.arctan2(np.sin(angle).sum(axis=1), np.cos(angle).sum(axis=1)).astype(float)) / (2 * np.pi)
        cell_s = cells_s.mean(axis=1)
        drift = median(np.diff(phase) / np.diff(cell_s)) if len(cell_s) > 1 else 0.0
        period_s = 1 / (1 / period_s - drift)
        if cell_rows == longest_rows:
            level = np.unwrap(phase - drift * cell_s, period=1)
            return period_s, np.interp(arrived_s, cell_s, level)


def _is_radio(offset: Floats, lateness: Floats, intervals: Floats, tolerance: float) -> bool:
    """A late host delivers at any time. A radio delivers its late packets on the grid too."""
    is_delayed = (lateness[1:] > 1 - _EARLY_SLOTS) & (intervals > 0.5)
    return bool(is_delayed.sum() >= 3 and np.mean(np.abs(offset[1:][is_delayed]) < tolerance) > 0.5 + tolerance)

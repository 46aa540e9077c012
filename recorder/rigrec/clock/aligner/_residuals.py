"""Checks a fitted curve against the arrivals, cell by cell.

A packet's *residual* is its arrival minus its fitted time. If the curve is right, the lowest residual of each cell
is about zero. A higher floor has an explanation if the cell's residuals are widely spread (congestion), or if the
floor falls steeply (a backlog that drains). Otherwise the curve may be wrong by as much as the floor is high.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rigrec.clock.aligner._arrays import Flags, Floats, Ints, lowest_rows, median, min_ahead, min_behind, quantile
from rigrec.clock.aligner._trend import STEEPEST

_MIN_EXCESS_S = 0.3e-3
_MIN_REFIT_S = 1e-3
_LATE_HOST_CELLS = 2  # a busy host stays late for up to 2 s
_REFIT_CELLS = 5
_MAX_CUTS = 64


@dataclass(frozen=True)
class Misfit:
    """One row per packet. Both columns are zero where the curve agrees with the arrivals."""

    bound_s: Floats
    """How much too early the curve may be."""
    correction_s: Floats
    """Raises the curve to the arrivals' floor, where delay is no plausible explanation."""


def find_misfit(at_s: Floats, residual_s: Floats, tolerance_s: float) -> Misfit | None:
    """None if no floor is more than `tolerance_s` high without an explanation. Rows are in arrival order."""
    if len(at_s) < 16:
        return None
    cell_rows = _choose_cell_rows(at_s)
    rows = lowest_rows(residual_s, cell_rows)
    floor_s = residual_s[rows]
    is_high = floor_s > tolerance_s + _MIN_EXCESS_S
    if not is_high.any():
        return None
    is_draining = _find_draining_cells(at_s, floor_s, cell_rows)
    # With no stall before it, a slow drain at the start may as well be another rate.
    is_slow = floor_s - np.append(floor_s[1:], 0) < 0.5 * (at_s[cell_rows] - at_s[0])
    is_draining &= ~np.logical_and.accumulate(is_draining & is_slow)
    is_high &= ~is_draining
    cells = np.flatnonzero(is_high)
    usual_cells = np.arange(0, len(rows), len(rows) // 64 + 1)
    usual_spread_s = quantile(_measure_spread_s(residual_s, usual_cells, cell_rows), 0.3)
    spread_s = np.maximum(_measure_spread_s(residual_s, cells, cell_rows), usual_spread_s)
    is_high[cells] = floor_s[cells] > tolerance_s + _MIN_EXCESS_S + 2 * spread_s
    usual_scatter_s = quantile(_measure_scatter_s(residual_s, usual_cells, cell_rows), 0.3)
    scatter_s = _measure_scatter_s(residual_s, cells, cell_rows)
    is_high[cells] &= (scatter_s < 4 * usual_scatter_s) | (floor_s[cells] > 4 * scatter_s)
    is_interleaved = np.count_nonzero(at_s[1:] < at_s[:-1]) > 2
    if is_interleaved and is_high.any():
        is_high &= _find_raised_ceilings(residual_s, floor_s, is_high, cell_rows)

    bound_s = np.zeros(len(rows))
    is_wrong = np.zeros(len(rows), bool)
    # A backlog does not interrupt a misfit.
    for start, stop in _find_ranges(is_high | is_draining):
        high_cells = start + np.flatnonzero(is_high[start:stop])
        is_at_edge = start == 0 or stop == len(rows)
        if len(high_cells) <= (0 if is_at_edge else _LATE_HOST_CELLS):
            continue
        bound_s[start:stop] = np.interp(np.arange(start, stop), high_cells, floor_s[high_cells])
        is_growing = len(high_cells) > 2 and np.all(np.diff(floor_s[high_cells]) > _MIN_REFIT_S)
        is_lasting = is_growing or (stop - start >= _REFIT_CELLS and (start == 0 or len(high_cells) > 2))
        if is_lasting and not is_interleaved and not _is_temporary(floor_s, start, stop):
            is_wrong[start:stop] = bound_s[start:stop].max() > _MIN_REFIT_S
    if not bound_s.any():
        return None
    cell_of_row = np.minimum(np.arange(len(at_s)) // cell_rows, len(rows) - 1)
    return _expand_to_rows(residual_s, bound_s, is_wrong, cell_of_row, cell_rows)


def find_cuts(at_s: Floats, lag_s: Floats) -> list[int]:
    """The rows at which a trace that no single curve fits should be split: its steps, or else its sharpest bend."""
    cell_rows = _choose_cell_rows(at_s)
    rows = lowest_rows(lag_s, cell_rows)
    spread_s = _measure_spread_s(lag_s, np.arange(len(rows)), cell_rows)
    is_congested = spread_s > 4 * median(spread_s) + _MIN_EXCESS_S
    rows = rows[~is_congested & ~_find_draining_cells(at_s, lag_s[rows], cell_rows)]
    if len(rows) < 8:
        return []
    run_s = np.maximum(at_s[rows[2:]] - at_s[rows[:-2]], 1e-9)
    slope = median((lag_s[rows[2:]] - lag_s[rows[:-2]]) / run_s)
    level_s = lag_s - slope * at_s
    if cuts := _find_jumps(level_s, rows):
        return cuts
    chord_s = np.interp(at_s[rows], at_s[rows[[0, -1]]], level_s[rows[[0, -1]]])
    return [int(rows[3 + np.abs(level_s[rows] - chord_s)[3:-3].argmax()])]


def _choose_cell_rows(at_s: Floats) -> int:
    """About a second of packets."""
    stride = max(1, len(at_s) // 256)
    interval_s = max(median(np.diff(at_s[::stride])) / stride, 1e-9)
    return max(4, int(min(max(1 / interval_s, 8), len(at_s) / 8)))


def _find_draining_cells(at_s: Floats, floor_s: Floats, cell_rows: int) -> Flags:
    starts = np.arange(len(floor_s)) * cell_rows
    length_s = np.maximum(at_s[np.minimum(starts + cell_rows, len(at_s) - 1)] - at_s[starts], 0)
    is_falling = -np.diff(floor_s) > STEEPEST * np.minimum(length_s, median(length_s))[:-1]
    is_draining: Flags = np.append(is_falling, is_falling[-1:].any())
    return is_draining


def _gather_cells(values: Floats, cells: Ints, cell_rows: int) -> Floats:
    starts = np.minimum(cells * cell_rows, len(values) - cell_rows)
    return values[starts[:, None] + np.arange(cell_rows)]


def _measure_spread_s(residual_s: Floats, cells: Ints, cell_rows: int) -> Floats:
    """From each cell's lowest residual to its fourth lowest. By chance alone, a floor is about that high."""
    lowest_s = np.partition(_gather_cells(residual_s, cells, cell_rows), 3, axis=1)[:, :4]
    spread_s: Floats = lowest_s[:, 3] - lowest_s.min(axis=1)
    return spread_s


def _measure_scatter_s(residual_s: Floats, cells: Ints, cell_rows: int) -> Floats:
    """How far each cell's median residual lies above the line between the lowest of its two halves."""
    cells_s = _gather_cells(residual_s, cells, cell_rows)
    half = cell_rows // 2
    floor_s = (cells_s[:, :half].min(axis=1) + cells_s[:, half:].min(axis=1)) / 2
    scatter_s: Floats = np.partition(cells_s, half, axis=1)[:, half] - floor_s
    return scatter_s


def _find_raised_ceilings(residual_s: Floats, floor_s: Floats, is_high: Flags, cell_rows: int) -> Flags:
    """When only the device's quickest stream stops, the floor rises and the slower streams stay where they were."""
    ceiling_s = _gather_cells(residual_s, np.arange(len(floor_s)), cell_rows).max(axis=1)
    usual_s = median(ceiling_s[~is_high]) if not is_high.all() else 0.0
    is_raised: Flags = ceiling_s - usual_s > floor_s / 2
    return is_raised


def _find_ranges(flags: Flags) -> list[list[int]]:
    ranges: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return ranges


def _is_temporary(floor_s: Floats, start: int, stop: int) -> bool:
    """Whether the floor rose abruptly and fell back abruptly, as when a link is slower for a while."""
    if start == 0 or stop == len(floor_s):
        return False
    outside_s = max(floor_s[max(0, start - 2) : start].min(), floor_s[stop : stop + 2].min())
    inside_s = min(floor_s[start : start + 2].max(), floor_s[stop - 2 : stop].max())
    return bool(outside_s < 0.3 * inside_s and inside_s > 0.3 * median(floor_s[start:stop]))


def _expand_to_rows(residual_s: Floats, bound_s: Floats, is_wrong: Flags, cell_of_row: Ints, cell_rows: int) -> Misfit:
    # A misfit can begin and end inside a neighbouring cell.
    padded_s = np.pad(bound_s, 1)
    nearby_s = np.maximum(np.maximum(padded_s[:-2], padded_s[2:]), bound_s)
    row_bound_s = np.minimum(residual_s, 1.5 * nearby_s[cell_of_row])
    local_floor_s = np.minimum(residual_s, min_ahead(residual_s, cell_rows))
    correction_s = np.where(is_wrong[cell_of_row], np.minimum(local_floor_s, nearby_s[cell_of_row]), 0)
    return Misfit(np.maximum(row_bound_s, 0), np.maximum(correction_s, 0))


def _find_jumps(level_s: Floats, rows: Ints) -> list[int]:
    """`rows` has the lowest row of each cell. A jump is a change between the lowest of three cells on each side."""
    floor_s = level_s[rows]
    before_s = min_behind(floor_s, 3)[1:]
    after_s = min_ahead(floor_s, 3)[:-1]
    height_s = np.abs(after_s - before_s)
    threshold_s = max(_MIN_REFIT_S, 6 * median(np.abs(np.diff(floor_s))))
    is_jump = height_s > threshold_s
    jumps = []
    for start, stop in _find_ranges(is_jump):
        for index in range(start, stop, 4):
            part = slice(index, min(index + 4, stop))
            highest = index + int(height_s[part].argmax())
            first_row = rows[max(highest - 2, 0)]
            last_row = rows[min(highest + 3, len(rows) - 1)]
            threshold_level_s = max(before_s[highest], after_s[highest]) - height_s[highest] / 4
            low_rows = first_row + np.flatnonzero(level_s[first_row : last_row + 1] < threshold_level_s)
            cut = low_rows[-1] + 1 if after_s[highest] > before_s[highest] else low_rows[0]
            jumps.append((height_s[highest], int(cut)))
    cuts = sorted({cut for _, cut in sorted(jumps)[-_MAX_CUTS:]})
    return [cut for previous, cut in pairwise([0, *cuts]) if cut - previous >= 8 and len(level_s) - cut >= 8]

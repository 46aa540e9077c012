"""Splits a trace into spans of constant rate.

A trace is cut into cells, and each cell gives one estimate of the rate. Several consecutive estimates that agree
form a *plateau*. Steps, stalls and losses disturb only single estimates, so they form none. A backlog that drains
evenly does, and is recognized by the stall before it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigrec.clock.aligner._arrays import Floats, Ints, lowest_rows, median, quantile

_MAX_CELLS = 2048
_PLATEAU_CELLS = 4
_MIN_RATE_CHANGE = 0.004
_LONGEST_BURST_S = 2.0
_CONGESTION_S = 0.03
_USEFUL_TOLERANCE = 0.04
_INTERVAL_CELL_ROWS = 16
_MIN_DIVERGENCE_S = 0.15  # a wrong rate that has not yet cost this much may be jitter


@dataclass(frozen=True)
class RateSpan:
    rows: slice
    scale: float
    """Seconds per unit of the other column: per device second, or per sample."""
    confirmed_rows: slice
    """The rows outside these lie near a change of rate, and may belong to the neighbouring span."""


@dataclass(frozen=True)
class _Plateau:
    first_row: int
    last_row: int
    scales: list[float]
    tolerance: float

    @property
    def cell_rows(self) -> int:
        return (self.last_row - self.first_row) // (len(self.scales) + _PLATEAU_CELLS - 1)

    @property
    def scale(self) -> float:
        return median(np.array(self.scales))


def find_rate_spans(device_s: Floats, arrived_s: Floats) -> list[RateSpan]:
    """From the slope of the arrivals' floor against the device's time. Rows are in arrival order."""
    row_count = len(device_s)
    if row_count < 4:
        return _build_single_span(row_count, 1.0)
    advance_s = _estimate_advance_s(device_s)
    # Dropouts inflate the mean interval between arrivals, and a wrong unit that between timestamps.
    interval_s = min(float(arrived_s[-1] - arrived_s[0]) / row_count, advance_s if advance_s > 0 else np.inf)
    cell_rows = _choose_cell_rows(arrived_s, interval_s)
    while True:
        rows, scales = _measure_floor_slopes(device_s, arrived_s, cell_rows)
        # Cells that arrive all at once say nothing about the rate, and neither do those with a reset or garbage.
        row_counts = rows[2:] - rows[:-2]
        scales[arrived_s[rows[2:]] - arrived_s[rows[:-2]] < 0.1 * interval_s * row_counts] = np.nan
        run_s = device_s[rows[2:]] - device_s[rows[:-2]]
        scales[(run_s < 0.4 * advance_s * row_counts) | (run_s > 5 * advance_s * row_counts)] = np.nan
        is_noisy = _measure_tolerance(scales) > _USEFUL_TOLERANCE and np.isfinite(scales).sum() >= 24
        if not is_noisy:
            break
        cell_rows *= 2
    plateaus = _find_plateaus(scales, rows[:-2], rows[2:])
    plateaus = _merge_plateaus(_remove_backlogs(plateaus, arrived_s, 1.0))
    plateaus = _merge_plateaus(_remove_congestion(plateaus, arrived_s))
    if len(plateaus) < 2:
        scale = plateaus[0].scale if plateaus else _estimate_gross_scale(scales)
        is_significant = abs(scale - 1) / scale * (arrived_s[-1] - arrived_s[0]) > _MIN_DIVERGENCE_S
        return _build_single_span(row_count, scale if is_significant else 1.0)

    def compute_cost(plateau: _Plateau, anchor: int, zone: slice) -> Floats:
        delay_s = arrived_s[zone] - arrived_s[anchor] - plateau.scale * (device_s[zone] - device_s[anchor])
        cost: Floats = np.where(delay_s < 0, -10 * delay_s, delay_s)
        return cost

    return _build_spans(plateaus, row_count, compute_cost)


def find_period_spans(times_s: Floats, samples_between: Ints, *, are_arrivals: bool) -> list[RateSpan]:
    """From the usual interval between neighbouring rows, which losses do not affect. Empty if there is none.

    `times_s` holds arrivals, which backlogs distort, or else the device's timestamps.
    """
    periods_s = np.diff(times_s) / samples_between
    cell_rows = max(min(_INTERVAL_CELL_ROWS, len(periods_s) // 48), len(periods_s) // _MAX_CELLS, 3)
    cell_count = len(periods_s) // cell_rows
    cells_s = periods_s[: cell_count * cell_rows].reshape(cell_count, cell_rows)
    cells_s = np.sort(cells_s[:, :: max(1, cell_rows // _INTERVAL_CELL_ROWS)], axis=1)
    scales = cells_s[:, (cells_s.shape[1] - 1) // 2].copy()
    is_usual = np.abs(cells_s - scales[:, None]) < 0.3 * scales[:, None]
    scales = (cells_s * is_usual).sum(axis=1) / np.maximum(is_usual.sum(axis=1), 1)
    scales[is_usual.mean(axis=1) < 0.5] = np.nan
    first_rows = np.arange(cell_count) * cell_rows
    plateaus = _find_plateaus(scales, first_rows, first_rows + cell_rows)
    plateaus = _merge_plateaus(_remove_heavy_losses(plateaus, periods_s))
    if are_arrivals:
        plateaus = _merge_plateaus(_remove_backlogs(plateaus, times_s, None))

    def compute_cost(plateau: _Plateau, _anchor: int, zone: slice) -> Floats:
        multiples = periods_s[zone.start - 1 : zone.stop - 1] / plateau.scale
        nearest = np.maximum(np.rint(multiples), 1)
        cost: Floats = np.minimum(np.abs(multiples - nearest), 0.3) + 0.15 * (nearest > 1)
        return cost

    return _build_spans(plateaus, len(times_s), compute_cost) if plateaus else []


def _build_single_span(row_count: int, scale: float) -> list[RateSpan]:
    return [RateSpan(slice(0, row_count), scale, slice(0, row_count))]


def _estimate_advance_s(device_s: Floats) -> float:
    """The usual time per row. Over several rows, as interleaved streams go back and forth."""
    lag = max(1, min(8, len(device_s) // 8))
    stride = max(1, len(device_s) // 512)
    return median(device_s[lag::stride] - device_s[:-lag:stride]) / lag


def _choose_cell_rows(arrived_s: Floats, interval_s: float) -> int:
    """About a second of packets, and several bursts if the link delivers in bursts."""
    row_count = len(arrived_s)
    intervals_s = np.diff(arrived_s[:65536])
    burst_rows = len(intervals_s) / max(1, int(np.count_nonzero(intervals_s > interval_s / 2)))
    burst_rows = min(burst_rows, _LONGEST_BURST_S / max(interval_s, 1e-9))
    second_rows = row_count / max(float(arrived_s[-1] - arrived_s[0]), 1e-3)
    preferred_rows = max(4, min(second_rows, row_count / 96), 2 * burst_rows)
    return max(1, int(min(preferred_rows, row_count / 12)), math.ceil(burst_rows), math.ceil(row_count / _MAX_CELLS))


def _measure_floor_slopes(device_s: Floats, arrived_s: Floats, cell_rows: int) -> tuple[Ints, Floats]:
    """Each cell's least delayed row, and the slope from each such row to the second after it."""
    lag_s = arrived_s - device_s
    rows = lowest_rows(lag_s, cell_rows)
    scales = _compute_slopes(device_s[rows], arrived_s[rows])
    if len(scales) >= 5 and quantile(np.abs(np.nan_to_num(scales) - 1), 0.9) > _MIN_RATE_CHANGE:
        # On a steep floor the lowest row is merely a cell's first or last, so level each cell and search again.
        local_scales = np.sort(sliding_window_view(np.nan_to_num(scales, nan=1), 5), axis=1)[:, 2]
        cells = np.clip(np.arange(len(lag_s)) // cell_rows - 3, 0, len(local_scales) - 1)
        rows = lowest_rows(arrived_s - local_scales[cells] * device_s, cell_rows)
        scales = _compute_slopes(device_s[rows], arrived_s[rows])
    return rows, scales


def _compute_slopes(device_s: Floats, arrived_s: Floats) -> Floats:
    run_s = device_s[2:] - device_s[:-2]
    rise_s = arrived_s[2:] - arrived_s[:-2]
    return np.divide(rise_s, run_s, out=np.full(len(run_s), np.nan), where=(run_s > 0) & (rise_s > 0))


def _estimate_gross_scale(scales: Floats) -> float:
    """Without a plateau, a rate counts as wrong only if nearly all estimates say so."""
    is_valid = np.isfinite(scales)
    scales = scales[is_valid]
    if len(scales) > len(is_valid) / 2 and (quantile(scales, 0.1) > 1.1 or quantile(scales, 0.9) < 0.9):
        return median(scales)
    return 1.0


def _measure_tolerance(scales: Floats) -> float:
    """The relative difference between estimates that their noise explains."""
    changes = np.abs(np.log(scales[2:] / scales[:-2]))
    changes = changes[np.isfinite(changes)]
    return float(np.clip(5 * median(changes), _MIN_RATE_CHANGE, 0.3)) if len(changes) else _MIN_RATE_CHANGE


def _find_plateaus(scales: Floats, first_rows: Ints, last_rows: Ints) -> list[_Plateau]:
    if len(scales) < _PLATEAU_CELLS:
        return []
    levels = np.log(scales)
    tolerance = _measure_tolerance(scales)
    windows = sliding_window_view(levels, _PLATEAU_CELLS)
    cells = np.flatnonzero(windows.max(axis=1) - windows.min(axis=1) < tolerance)
    if not len(cells):
        return []
    means = windows[cells].mean(axis=1)
    starts = np.flatnonzero(np.abs(np.diff(means)) > tolerance) + 1
    plateaus = []
    for start, stop in pairwise([0, *starts.tolist(), len(cells)]):
        last_cell = cells[stop - 1] + _PLATEAU_CELLS - 1
        its_scales = np.exp(means[start:stop]).tolist()
        plateaus.append(_Plateau(int(first_rows[cells[start]]), int(last_rows[last_cell]), its_scales, tolerance))
    return plateaus


def _merge_plateaus(plateaus: list[_Plateau]) -> list[_Plateau]:
    merged = plateaus[:1]
    for plateau in plateaus[1:]:
        previous = merged[-1]
        if abs(plateau.scale / previous.scale - 1) < plateau.tolerance:
            merged[-1] = replace(previous, last_row=plateau.last_row, scales=previous.scales + plateau.scales)
        else:
            merged.append(plateau)
    return merged


def _remove_backlogs(plateaus: list[_Plateau], arrived_s: Floats, nominal_scale: float | None) -> list[_Plateau]:
    """Removes plateaus that are faster than their neighbour only to make up for a stall."""
    kept: list[_Plateau] = []
    unspent_stall_s = 0.0
    for index, plateau in enumerate(plateaus):
        following_scale = max((later.scale for later in plateaus[index + 1 :]), default=nominal_scale or 0)
        usual_scale = kept[-1].scale if kept else following_scale
        duration_s = arrived_s[plateau.last_row] - arrived_s[plateau.first_row]
        gained_s = (usual_scale / plateau.scale - 1) * duration_s
        previous_row = plateaus[index - 1].last_row if index else 0
        stall_s = max(unspent_stall_s, _measure_stall_s(plateau, previous_row, arrived_s))
        is_temporary = abs(following_scale - usual_scale) < plateau.tolerance * usual_scale
        is_backlog = 0 < 0.7 * gained_s < stall_s and (plateau.scale < 0.8 * usual_scale or is_temporary)
        is_nominal = nominal_scale is not None and abs(plateau.scale / nominal_scale - 1) < 0.1
        is_stale_buffer = not kept and index + 1 < len(plateaus) and plateau.scale < 0.2 * usual_scale
        if not (is_backlog or is_stale_buffer) or (is_nominal and not kept):
            kept.append(plateau)
            unspent_stall_s = 0.0
        else:
            unspent_stall_s = stall_s - gained_s
    return kept


def _remove_congestion(plateaus: list[_Plateau], arrived_s: Floats) -> list[_Plateau]:
    """Removes plateaus that stray from the longest one by no more than a congested link's floor can."""
    if len(plateaus) < 2:
        return plateaus
    durations_s = [arrived_s[plateau.last_row] - arrived_s[plateau.first_row] for plateau in plateaus]
    longest = plateaus[int(np.argmax(durations_s))]
    kept = []
    for plateau, duration_s in zip(plateaus, durations_s, strict=True):
        difference = abs(plateau.scale / longest.scale - 1)
        if difference < plateau.tolerance or difference * duration_s > _CONGESTION_S:
            kept.append(plateau)
    return kept


def _measure_stall_s(plateau: _Plateau, previous_row: int, arrived_s: Floats) -> float:
    """The longest silence before a plateau, if the packets after it kept the plateau's pace."""
    start = max(0, min(previous_row, plateau.first_row) - 4 * plateau.cell_rows)
    silences_s = np.diff(arrived_s[start : plateau.first_row + plateau.cell_rows + 2])
    row = start + int(silences_s.argmax()) + 1
    interval_s = (arrived_s[plateau.last_row] - arrived_s[plateau.first_row]) / (plateau.last_row - plateau.first_row)
    expected_s = (plateau.first_row - row) * interval_s
    is_near = plateau.first_row - row < 4 * plateau.cell_rows
    is_same_pace = abs(arrived_s[plateau.first_row] - arrived_s[row] - expected_s) < 0.3 * expected_s
    return float(silences_s.max()) if is_near or is_same_pace else 0.0


def _remove_heavy_losses(plateaus: list[_Plateau], periods_s: Floats) -> list[_Plateau]:
    """Removes plateaus in which a neighbour's shorter period still occurs: most packets were lost there."""
    kept = []
    for index, plateau in enumerate(plateaus):
        shortest_s = min(neighbour.scale for neighbour in plateaus[max(0, index - 1) : index + 2])
        own_s = periods_s[plateau.first_row : plateau.last_row]
        if shortest_s > 0.6 * plateau.scale or np.mean(np.abs(own_s / shortest_s - 1) < 0.1) < 0.15:
            kept.append(plateau)
    return kept


def _build_spans(
    plateaus: list[_Plateau], row_count: int, compute_cost: Callable[[_Plateau, int, slice], Floats]
) -> list[RateSpan]:
    """Cuts between two plateaus where the rows before fit the first and the rows after fit the second best."""
    spans = [RateSpan(slice(0, row_count), plateaus[0].scale, slice(0, row_count))]
    for before, after in pairwise(plateaus):
        # A plateau can reach a little past the change.
        margin = min(before.cell_rows, after.cell_rows)
        start = max(min(before.last_row, after.first_row) - margin, spans[-1].rows.start + 1)
        stop = min(max(max(before.last_row, after.first_row) + margin, start + 1), row_count - 1)
        if start >= stop:
            break
        zone = slice(start, stop)
        excess = compute_cost(before, before.last_row, zone) - compute_cost(after, after.first_row, zone)
        cut = start + int(np.r_[0, np.cumsum(excess)].argmin())
        previous = spans[-1]
        confirmed_rows = slice(previous.confirmed_rows.start, start)
        spans[-1] = replace(previous, rows=slice(previous.rows.start, cut), confirmed_rows=confirmed_rows)
        spans.append(RateSpan(slice(cut, row_count), after.scale, slice(stop, row_count)))
    return spans

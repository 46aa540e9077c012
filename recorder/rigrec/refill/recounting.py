"""Gives a signal the sample numbers that its log shows, so that every loss within the overlap is a listed gap.

Without a device counter or clock, gaps are estimates from arrival times, which can misplace a short one, miss it or
imagine it, so the log's counts replace them. With one, the log only adds the losses that went unnoticed.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rigrec.model.batch import Record
from rigrec.reader.packets import Batches, Integers
from rigrec.reader.rows import Rows
from rigrec.refill.overlap import Overlap, Segment

_MEDIAN_STEP_COUNT = 100_000
_ANCHOR_SAMPLES = 32


def recount(rows: Rows, batches: Batches, overlap: Overlap, *, is_estimated: bool) -> Record | None:
    """The fields of a "recount" record, which reader/recounts.py describes, or None if it would add nothing."""
    if not overlap.segments:
        return None
    numbering = _Numbering(rows, batches, overlap, is_estimated)
    if not is_estimated and np.array_equal(numbering.missing, rows.missing):
        return None

    runs = batches.run[rows.batch]
    indexes = batches.first[rows.batch] + rows.row
    offsets = numbering.first_ordinals + np.cumsum(numbering.missing) - indexes
    table = np.column_stack([runs, indexes, offsets])[np.lexsort((indexes, runs))]
    is_change = np.r_[True, (np.diff(table[:, 0]) != 0) | (np.diff(table[:, 2]) != 0)]

    verified_rows = np.flatnonzero(numbering.is_verified)
    is_boundary = (np.diff(verified_rows) != 1) | (np.diff(runs[verified_rows]) != 0)
    verified = [
        [int(runs[group[0]]), int(indexes[group].min()), int(indexes[group].max())]
        for group in np.split(verified_rows, np.flatnonzero(is_boundary) + 1)
        if len(group)
    ]
    replaced = [[int(runs[row]), int(indexes[row])] for row in sorted(numbering.replaced_rows)]
    return {"offsets": table[is_change].tolist(), "verified": verified, "replaced": replaced}


class _Numbering:
    """Corrects `rows.missing`. An ordinal counts the samples of all rows, also of those that hold stamps alone."""

    def __init__(self, rows: Rows, batches: Batches, overlap: Overlap, is_estimated: bool) -> None:
        self.missing = rows.missing.copy()
        self.first_ordinals: Integers = np.cumsum(rows.count) - rows.count
        self.is_verified = np.zeros(len(rows), bool)
        """Whether the step into each row is exact."""
        self.replaced_rows: set[int] = set()
        """Packets with a loss inside. A packet has one timestamp, so the log's copy has to stand in for it."""
        self._doubtful_rows: list[int] = []
        self._rows = rows
        self._overlap = overlap
        self._is_estimated = is_estimated
        self._is_held = batches.omitted[rows.batch] == 0
        self._held_ordinals = self.first_ordinals[self._is_held]
        self._log_steps = _count_log_steps(overlap) if is_estimated else {}
        self._log_step_rows = np.array(sorted(self._log_steps), np.int64)

        segments = [part for segment in overlap.segments for part in self._split_at_log_holes(segment)]
        for segment in segments:
            self.is_verified[self._select_rows(segment.first_index, segment.stop_index - 1)] = True
        junctions = [self._prepare_junction(before, after) for before, after in pairwise(segments)]
        for row, count in filter(None, junctions):
            self.missing[row] += count
        self.is_verified[[row for row in self._doubtful_rows if row < len(rows)]] = False

    def _get_ordinal(self, index: int) -> int:
        row = int(np.searchsorted(self._overlap.first_indexes, index, "right")) - 1
        return int(self._held_ordinals[row] + index - self._overlap.first_indexes[row])

    def _select_rows(self, after_index: int, last_index: int) -> slice:
        """The rows that begin after one held sample, up to and including another."""
        ordinals = [self._get_ordinal(after_index), self._get_ordinal(last_index)]
        return slice(*np.searchsorted(self.first_ordinals, ordinals, "right").tolist())

    def _list_log_holes(self, first_log_row: int, last_log_row: int) -> list[int]:
        """The log rows after the first, up to and including the last, that follow an irregular step."""
        low, high = np.searchsorted(self._log_step_rows, [first_log_row, last_log_row], "right")
        holes: list[int] = self._log_step_rows[low:high].tolist()
        return holes

    def _split_at_log_holes(self, segment: Segment) -> Iterator[Segment]:
        holes = self._list_log_holes(segment.first_log_row, segment.stop_log_row - 1)
        for first, stop in pairwise([segment.first_log_row, *holes, segment.stop_log_row]):
            yield Segment(segment.first_index + first - segment.first_log_row, first, stop - first)

    def _prepare_junction(self, before: Segment, after: Segment) -> tuple[int, int] | None:
        """Clears the estimates between two segments. Returns a row, and how many more samples are missing before it."""
        rows = self._select_rows(before.stop_index - 1, after.first_index)
        steps = [self._log_steps[row] for row in self._list_log_holes(before.stop_log_row - 1, after.first_log_row)]
        between_count = self._get_ordinal(after.first_index) - self._get_ordinal(before.stop_index - 1) - 1
        total = after.first_log_row - before.stop_log_row + sum(steps) - len(steps) - between_count
        if total < 0 or any(step < 1 for step in steps):
            return None
        has_unmatched = after.first_index > before.stop_index
        listed = self._rows.missing[rows]

        if rows.start == rows.stop:
            if not total or has_unmatched or rows.start == len(self.missing) or not self._is_matched(rows.start - 1):
                if total:
                    self._doubtful_rows.append(rows.start)
                return None
            self.replaced_rows.add(rows.start - 1)
            return rows.start, total
        if not self._is_estimated and (listed.any() or between_count):
            self.is_verified[rows] = self._rows.is_counted[rows]
            return None
        # Among unmatched samples, nothing says where the loss is.
        self.is_verified[rows] = not (has_unmatched and total)
        is_exact = self._rows.is_counted[rows].astype(bool) & (listed > 0)
        if listed[is_exact].sum() > total:
            is_exact[:] = False
        self.missing[rows] = listed * is_exact
        # Across a pause only the sum is known, so it goes where most was estimated, or else into the pause.
        estimated = listed * ~is_exact
        position = int(estimated.argmax()) if estimated.any() else len(listed) // 2
        return rows.start + position, total - int(listed[is_exact].sum())

    def _is_matched(self, row: int) -> bool:
        """Whether the log has all of `row`, which is held, and the samples on either side, which anchor its refill."""
        held_row = int(np.searchsorted(self._held_ordinals, self.first_ordinals[row]))
        first, stop = self._overlap.first_indexes[held_row : held_row + 2].tolist()
        return self._overlap.covers(first - _ANCHOR_SAMPLES, stop + _ANCHOR_SAMPLES)


def _count_log_steps(overlap: Overlap) -> dict[int, int]:
    """The step into each log row, in sample periods, where that is not one. It is negative at a reset."""
    times_s = overlap.log.times_s
    if times_s is None or len(times_s) < 2:
        return {}
    steps = np.diff(times_s)
    period_s = float(np.median(steps[:: 1 + len(steps) // _MEDIAN_STEP_COUNT]))
    if period_s <= 0:
        return {}
    steps /= period_s
    rows = np.flatnonzero((steps >= 1.5) | (steps < 0))
    return {row + 1: round(step) for row, step in zip(rows.tolist(), steps[rows].tolist(), strict=True)}

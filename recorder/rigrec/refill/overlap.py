"""Compares every sample of a signal with a device's log, and returns the runs that both hold.

Nothing here trusts the stream's counter, clock or listed gaps. They only say where to search first.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rigrec.driver import LoggedStream
from rigrec.model.stream import StreamInfo
from rigrec.reader.packets import Floats, Integers
from rigrec.reader.placement import held_of
from rigrec.reader.rows import Rows
from rigrec.reader.values import BatchSource
from rigrec.refill.matching import WINDOWS, Array, agreeing, find_equal_rows, is_telling, leeway_s, locate, locate_near

_SHORT_WINDOW = 4
"""So few samples can match by chance, so they are tried only right after a match."""
_MAX_CANDIDATE_COUNT = 256
_MIN_MEAN_PIECE_LENGTH = 4
_WIDER_SEARCH_S = 10.0
_FIRST_STRIDE = 8
_MAX_STRIDE = 8192
_FULL_SEARCH_COUNT = 16
"""A search of the whole log is slow. After this many fail in a row, only this many more are spread over the stream."""


class Segment(NamedTuple):
    """Consecutive samples that are equal in the take and in the log."""

    first_index: int
    """Among the samples whose values the take holds."""
    first_log_row: int
    length: int

    @property
    def stop_index(self) -> int:
        return self.first_index + self.length

    @property
    def stop_log_row(self) -> int:
        return self.first_log_row + self.length


class Overlap:
    def __init__(self, info: StreamInfo, rows: Rows, source: BatchSource, log: LoggedStream) -> None:
        """`rows` include those that hold stamps alone."""
        is_held = source.batches.omitted[rows.batch] == 0
        # A column of a wide table is several times slower to search in place.
        self.log = replace(log, values=np.ascontiguousarray(log.values))
        self.rows = rows[is_held]
        self.first_indexes: Integers = np.r_[0, np.cumsum(self.rows.count)]
        """Of each of `self.rows`, and then the sample count."""
        self.period_s = float(np.median(rows.period_s)) if len(rows) else 0.0
        self.log_s = _compute_monotonic_times_s(log, self.period_s)
        self.segments: list[Segment] = []
        self._info = info
        self._failed_search_count = 0
        self._next_full_search_index = 0

        if len(self.rows) and len(log.values):
            values = source.rows(held_of(self.rows, source.batches), info)
            follows_break = (rows.missing > 0) | np.r_[True, ~is_held[:-1]]
            self._edges = np.r_[self.first_indexes[:-1][follows_break[is_held]], len(values)]
            for first, stop in pairwise(self._edges.tolist()):
                self._match_range(values, first, stop)
            pieces = [piece for pair in pairwise(self.segments) for piece in self._match_between(values, *pair)]
            self.segments = sorted([*self.segments, *pieces])
        self.log = log  # releases the contiguous copy
        self._segment_starts = np.array([segment.first_index for segment in self.segments], np.int64)

    def get_log_row(self, index: int) -> int | None:
        """Of the sample at `index`, if the log has it."""
        position = int(np.searchsorted(self._segment_starts, index, "right")) - 1
        if position < 0 or index >= self.segments[position].stop_index:
            return None
        return self.segments[position].first_log_row + index - self.segments[position].first_index

    def covers(self, first_index: int, stop_index: int) -> bool:
        """Whether the log has every one of these samples."""
        low, high = np.searchsorted(self._segment_starts, [first_index, stop_index - 1], "right")
        segments = self.segments[low - 1 : high] if low else []
        is_contiguous = all(before.stop_index == after.first_index for before, after in pairwise(segments))
        return bool(segments) and is_contiguous and segments[-1].stop_index >= stop_index

    def get_time_s(self, index: int) -> float:
        row, offset = self.find_row(index)
        return float(self.rows.start_s[row] + offset * self.rows.period_s[row])

    def find_row(self, index: int) -> tuple[int, int]:
        """The row of the sample at `index`, and its offset within that."""
        row = int(np.searchsorted(self.first_indexes, index, "right")) - 1
        return row, index - int(self.first_indexes[row])

    def _match_range(self, values: Array, first: int, stop: int) -> None:
        """`values[first:stop]` have no listed gap. A segment never spans one."""
        index = first
        stride = _FIRST_STRIDE
        while index < stop:
            log_row = self._find_after_counted_gap(values[index:stop], index) if index == first else None
            if log_row is None:
                log_row = self._locate(values[index:stop], index)
            if log_row is None and index == first:
                log_row = self._find_continuation(values, index, stop)
            if log_row is None:
                index += stride
                stride = min(stride + stride // 8, _MAX_STRIDE)
                continue
            match_first = self._extend_backward(values, first, index, log_row)
            match_stop = index + agreeing(values[index:stop], self.log, log_row)
            low, high = np.searchsorted(self._edges, [match_first + 1, match_stop])
            for part_first, part_stop in pairwise([match_first, *self._edges[low:high].tolist(), match_stop]):
                self.segments.append(Segment(part_first, log_row + part_first - index, part_stop - part_first))
            index = match_stop
            stride = _FIRST_STRIDE
            self._failed_search_count = 0

    def _match_between(self, values: Array, before: Segment, after: Segment) -> list[Segment]:
        """Samples too few or too flat to be searched for, if all of them fit in order between two segments."""
        sample_count = after.first_index - before.stop_index
        pieces: list[Segment] = []
        last = before
        while last.stop_index < after.first_index:
            piece = self._find_longest_piece(values, last, after)
            if piece is None or len(pieces) > 1 + sample_count // _MIN_MEAN_PIECE_LENGTH:
                return []
            pieces.append(piece)
            last = piece
        return pieces

    def _find_longest_piece(self, values: Array, before: Segment, after: Segment) -> Segment | None:
        """That begins right after `before`. Of equally long ones, the nearest to where its time points."""
        index = before.stop_index
        later_edges = self._edges[self._edges > index]
        samples = values[index : min(after.first_index, int(later_edges[0]))]
        stop_log_row = after.first_log_row - (after.first_index - index) + 1
        log_rows = find_equal_rows(values[index], self.log, range(before.stop_log_row, stop_log_row))
        distances_s = np.abs(self.log_s[log_rows] - self._estimate_log_s(before, index))
        nearest_rows = log_rows[np.argsort(distances_s, kind="stable")[:_MAX_CANDIDATE_COUNT]].tolist()
        pieces = (Segment(index, log_row, agreeing(samples, self.log, log_row)) for log_row in nearest_rows)
        return max(pieces, key=lambda piece: piece.length, default=None)

    def _estimate_log_s(self, last: Segment, index: int) -> float:
        """The log's time of the sample at `index`, from the time that passed since the end of `last`."""
        return float(self.log_s[last.stop_log_row - 1]) + self.get_time_s(index) - self.get_time_s(last.stop_index - 1)

    def _extend_backward(self, values: Array, range_first: int, index: int, log_row: int) -> int:
        """Where the match of `index` with `log_row` begins: before `range_first` if that gap was listed too late."""
        last = self.segments[-1] if self.segments else Segment(0, 0, 0)
        reversed_log = LoggedStream(self.log.values[last.stop_log_row : log_row][::-1], tolerance=self.log.tolerance)
        first = index - agreeing(values[last.stop_index : index][::-1], reversed_log, 0)
        return range_first if first < range_first and _is_flat(values[first : range_first + 1]) else first

    def _find_after_counted_gap(self, values: Array, index: int) -> int | None:
        """The log row that an exact count of missing samples points to, if `values` begin there."""
        row, _ = self.find_row(index)
        missing_count = int(self.rows.missing[row])
        if not (
            self.segments and self.segments[-1].stop_index == index and missing_count and self.rows.is_counted[row]
        ):
            return None
        log_row = self.segments[-1].stop_log_row + missing_count
        window = values[:_SHORT_WINDOW]
        return log_row if agreeing(window, self.log, log_row) == len(window) else None

    def _find_continuation(self, values: Array, index: int, stop: int) -> int | None:
        """The log row after the last match, if the gap at `index` was listed too early or does not exist."""
        if not self.segments or self.segments[-1].stop_index != index:
            return None
        log_row = self.segments[-1].stop_log_row
        count = agreeing(values[index:stop], self.log, log_row)
        return log_row if count and not _is_flat(values[index - 1 : index + count]) else None

    def _locate(self, values: Array, index: int) -> int | None:
        """The log row at which `values` begin, which are the samples from `index` on."""
        row, offset = self.find_row(index)
        device_s = float(self.rows.device_s[row] + offset * self.rows.period_s[row])
        windows = [values[:size] for size in dict.fromkeys(min(size, len(values)) for size in WINDOWS)]
        for window, log_rows, least_values in self._list_near_searches(windows, index):
            if (found := locate_near(window, device_s, self.log, self._info, log_rows, least_values)) is not None:
                return found

        if self._failed_search_count >= _FULL_SEARCH_COUNT and index < self._next_full_search_index:
            return None
        free_log_row = self.segments[-1].stop_log_row if self.segments else 0
        for window in windows:
            found = locate(window, device_s, self.log, self._info)
            if found is not None and found >= free_log_row:
                return found
        if any(map(is_telling, windows)) or self.log.same_clock:
            self._failed_search_count += 1
            self._next_full_search_index = index + int(self.first_indexes[-1]) // _FULL_SEARCH_COUNT
        return None

    def _list_near_searches(self, windows: list[Array], index: int) -> Iterator[tuple[Array, range, int]]:
        """Each has the arguments of `locate_near`: where the time since the last match points, then around that."""
        if not self.segments:
            return
        last = self.segments[-1]
        expected_s = self._estimate_log_s(last, index)
        elapsed_s = expected_s - self.log_s[last.stop_log_row - 1]

        def get_log_rows(margin_s: float) -> range:
            low, high = np.searchsorted(self.log_s, [expected_s - margin_s, expected_s + margin_s])
            return range(max(int(low), last.stop_log_row), int(high))

        near_rows = get_log_rows(leeway_s(elapsed_s) + self.period_s)
        yield from ((window, near_rows, 8) for window in windows)
        wider_rows = get_log_rows(leeway_s(elapsed_s) + _WIDER_SEARCH_S)
        yield from ((window, wider_rows, 8) for window in windows if is_telling(window))
        if index == last.stop_index:
            yield windows[0][:_SHORT_WINDOW], near_rows, 1


def _is_flat(values: Array) -> bool:
    return bool(np.all(values == values[0]))


def _compute_monotonic_times_s(log: LoggedStream, period_s: float) -> Floats:
    """The log's times, with each reset of its clock replaced by one period."""
    if log.times_s is None:
        return np.arange(len(log.values)) * period_s
    steps_s = np.diff(log.times_s)
    if np.all(steps_s >= 0):
        return np.asarray(log.times_s, float)
    return np.asarray(np.r_[0, np.cumsum(np.where(steps_s < 0, period_s, steps_s))])

"""Works out which rows of a log belong in the gaps of a stream that has a rate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rigrec.model.gap import Gap
from rigrec.reader.outline import Span
from rigrec.reader.packets import Floats, Gathered, Integers
from rigrec.reader.rows import Rows
from rigrec.refill.matching import leeway_s
from rigrec.refill.patch import Anchor, Patch, timed

_BASELINE_S = 120.0
_MOST_SEARCHES = 200
"""Each may go through the whole log, and a lossy link leaves thousands of stretches."""

Stretch = tuple[int, int]
"""A range of rows with nothing missing."""


class Patcher(ABC):
    windows: ClassVar[Sequence[int]]
    """How many live samples to look for, in the order in which to try."""

    def __init__(self, live: Gathered, rows: Rows, log_s: Floats) -> None:
        self.info, self._batches, self.log_s = live.info, live.batches, log_s
        is_held = live.batches.omitted[rows.batch] == 0
        position = (np.cumsum(rows.missing + rows.count) - rows.count)[is_held]
        self._rows = rows = rows[is_held]
        edges = [0, *(np.flatnonzero(np.diff(position) != rows.count[:-1]) + 1), len(rows)]
        self._stretches: list[Stretch] = list(pairwise(edges)) if len(rows) else []
        self._before = np.r_[0, np.cumsum(rows.count)]
        self._period_s = usual_period_s(rows)
        steps_s = np.diff(log_s)
        self._resets = np.r_[0, np.flatnonzero(steps_s < -self._period_s) + 1, len(log_s)]
        self._breaks = np.union1d(self._resets, np.flatnonzero(steps_s > self._period_s + leeway_s(0)) + 1)
        self._latest: Anchor | None = None

    @abstractmethod
    def _find(self, rows: Rows) -> int | None:
        """The row of the log at which these consecutive live packets begin."""

    @abstractmethod
    def _cut(self, anchors: tuple[Anchor, Anchor], log_rows: Integers) -> Iterator[Patch]: ...

    def patches(self, gaps: Sequence[Gap]) -> Iterator[Patch]:
        starts_s, stops_s = np.array([(gap.start, gap.stop) for gap in gaps]).reshape(-1, 2).T
        for before, after in pairwise([None, *self._stretches, None]) if self._stretches else ():
            low_s = self._rows.start_s[before[1] - 1] if before else -np.inf
            high_s = self._rows.start_s[after[0]] - self._period_s / 2 if after else np.inf
            if not np.any((starts_s < high_s) & (stops_s > low_s + self._period_s / 2)):
                continue
            for anchors, log_rows in self._candidates(before, after):
                times_s = timed(anchors, self.log_s[log_rows])
                gap = np.searchsorted(starts_s, times_s + self._period_s / 2) - 1
                wanted = (gap >= 0) & (times_s < stops_s[gap]) & (times_s > low_s) & (times_s < high_s)
                if wanted.any():
                    yield from self._cut(anchors, log_rows[wanted])
                    low_s = times_s[wanted][-1] + self._period_s / 2

    def anchors(self) -> Iterator[Anchor]:
        """From all over the take, as far as the log reaches."""
        tried = self._stretches[:: 1 + len(self._stretches) // _MOST_SEARCHES]
        return filter(None, (self._anchor(stretch, at_end) for stretch in tried for at_end in (True, False)))

    def extent_s(self) -> Span | None:
        """When the log begins and ends in the take's time. None if it has nothing in common with the live copy."""
        if not (anchor := self._latest or next(self.anchors(), None)):
            return None
        section, zero_s = around(anchor.log_row, self._resets), anchor.log_s - anchor.time_s
        return float(self.log_s[section[0]] - zero_s), float(self.log_s[section[-1]] - zero_s)

    def _candidates(
        self, before: Stretch | None, after: Stretch | None
    ) -> Iterator[tuple[tuple[Anchor, Anchor], Integers]]:
        last = self._anchor(before, at_end=True) if before else None
        first = self._anchor(after, at_end=False) if after else None
        if last and first and self._agree(last, first):
            yield (last, first), np.arange(last.log_row + 1, first.log_row)
            return
        # The log begins or ends within the gap, or its clock stepped there: go outward from each side.
        # If it holds both sides, any break in it may be that step. With no break, nothing says where it went wrong.
        ends = self._breaks if last and first else self._resets
        if last and first and first.log_row in around(last.log_row, ends):
            return
        if last and before and (far := self._far_from(last, before, at_end=False)):
            yield (last, far), np.arange(last.log_row + 1, around(last.log_row, ends).stop)
        if first and after and (far := self._far_from(first, after, at_end=True)):
            yield (first, far), np.arange(around(first.log_row, ends).start, first.log_row)

    def _agree(self, one: Anchor, other: Anchor) -> bool:
        """Whether as much time passes between them in the log as in the take."""
        live_s, logged_s = other.time_s - one.time_s, other.log_s - one.log_s
        return bool(live_s * logged_s > 0 and abs(live_s - logged_s) < leeway_s(live_s))

    def _far_from(self, near: Anchor, stretch: Stretch, *, at_end: bool) -> Anchor | None:
        """A second anchor in the same stretch, to give the log's rate."""
        for baseline_s in (_BASELINE_S, _BASELINE_S / 10, _BASELINE_S / 100):
            reach = np.searchsorted(self._rows.start_s, [near.time_s - baseline_s, near.time_s + baseline_s])
            part = max(stretch[0], int(reach[0])), min(stretch[1], int(reach[1]))
            if part[1] > part[0] and (far := self._anchor(part, at_end)) and self._agree(near, far):
                return far
        return None

    def _anchor(self, stretch: Stretch, at_end: bool) -> Anchor | None:
        """The stretch's first or last sample, if the samples next to it are found in the log."""
        return next(filter(None, (self._anchor_by(self._find, stretch, at_end, size) for size in self.windows)), None)

    def _anchor_by(
        self, find: Callable[[Rows], int | None], stretch: Stretch, at_end: bool, samples: int
    ) -> Anchor | None:
        low, high = stretch
        if at_end:
            low = max(low, int(np.searchsorted(self._before, self._before[high] - samples, "right")) - 1)
        else:
            high = min(high, int(np.searchsorted(self._before, self._before[low] + samples)))
        if (found := find(rows := self._rows[low:high])) is None:
            return None
        row, within = (-1, int(rows.count[-1]) - 1) if at_end else (0, 0)
        log_row = found + (int(rows.count.sum()) - 1) * at_end
        self._latest = Anchor.of(rows, self._batches, row, within, self._log_time_s(rows, log_row), log_row)
        return self._latest

    def _log_time_s(self, rows: Rows, log_row: int) -> float:
        return float(self.log_s[log_row])


def usual_period_s(rows: Rows) -> float:
    return float(np.median(rows.period_s)) if len(rows) else 0.0


def consecutive(log_rows: Integers, is_break: NDArray[np.bool_]) -> list[Integers]:
    return np.split(log_rows, np.flatnonzero((np.diff(log_rows) != 1) | is_break) + 1)


def around(log_row: int, ends: Integers) -> range:
    at = int(np.searchsorted(ends, log_row, "right"))
    return range(ends[at - 1], ends[at])

"""Refills events, such as heartbeats. Nothing live says which are missing: only the log does."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import LoggedStream
from rigrec.model.gap import Gap
from rigrec.reader.outline import Span
from rigrec.reader.packets import Floats, Gathered
from rigrec.reader.patches import within
from rigrec.reader.placement import held_of
from rigrec.reader.rows import Rows
from rigrec.reader.values import BatchSource
from rigrec.refill.checking import StreamCheck
from rigrec.refill.matching import agreeing
from rigrec.refill.patch import Anchor, Patch, sample_pieces

_LATEST_S, _EARLIEST_S = 5.0, 0.5
"""How long after, and before, its time in the log an event can arrive."""
_LOOK_AHEAD = 4


class EventPatcher:
    def __init__(
        self, live: Gathered, rows: Rows, source: BatchSource, log: LoggedStream, ties: Sequence[Anchor], extent_s: Span
    ) -> None:
        """`ties` are anchors of a signal in the same log, which lasts over `extent_s` of the take."""
        assert log.times_s is not None
        self._live, self._log, self._extent_s = live, log, extent_s
        self._rows = rows = rows[live.batches.omitted[rows.batch] == 0]
        tied_s, offsets_s = np.array(sorted((tie.log_s, tie.time_s - tie.log_s) for tie in ties)).T
        self._logged_s = log.times_s + np.interp(log.times_s, tied_s, offsets_s)
        """In the take's time, which therefore serves as these patches' log time."""
        self._log_rows = self._matched(source.rows(held_of(rows, live.batches), live.info), rows.start_s)

    def check(self, spans: Sequence[Span]) -> StreamCheck:
        """Of the live events within `spans`."""
        log_rows = self._log_rows[within(self._rows.start_s, spans)]
        equal_count = int(np.count_nonzero(log_rows >= 0))
        return StreamCheck(equal_samples=equal_count, unmatched_samples=len(log_rows) - equal_count)

    def patches(self, gaps: Sequence[Gap], open_spans: Sequence[Span]) -> Iterator[Patch]:
        """One for each step between live events in which the log has more, or which a gap casts doubt on."""
        times_s, found = np.r_[-np.inf, self._rows.start_s, np.inf], np.r_[-1, self._log_rows, -1]
        matched = np.flatnonzero(found >= 0)
        starts_s, stops_s = np.array([(gap.start, gap.stop) for gap in gaps]).reshape(-1, 2).T
        is_open = within(self._logged_s, open_spans)
        for at in range(matched[0] - 1, matched[-1] + 1) if len(matched) else ():
            is_first, is_last = at < matched[0], at == matched[-1]
            if (found[at] < 0 and not is_first) or (found[at + 1] < 0 and not is_last):
                continue  # the log lacks a live event, so it cannot vouch for this step
            low_s, high_s = np.clip(times_s[at : at + 2], *self._extent_s).tolist()
            rows = np.arange(found[at] + 1, len(self._logged_s) if is_last else found[at + 1])
            is_between = (self._logged_s[rows] > low_s) & (self._logged_s[rows] < high_s)
            rows = rows[is_open[rows] & (is_between | (not is_first and not is_last))]
            if len(rows) or np.any((starts_s < high_s) & (stops_s > low_s)):
                yield self._patch(int(at - 1 + is_first), rows, (low_s, high_s))

    def _patch(self, row: int, log_rows: NDArray[np.int64], span_s: Span) -> Patch:
        anchor = Anchor.of(self._rows, self._live.batches, row, 0, self._rows.start_s[row], self._log_rows[row])
        # Arrival is late by a varying amount, and the order must stay the log's.
        log_s = np.clip(self._logged_s, span_s[0] + 1e-4, span_s[1] - 1e-4)
        details = {"events": len(log_rows), "complete_ns": [round((s - anchor.log_s) * 1e9) for s in span_s]}
        return Patch((anchor, anchor), sample_pieces(self._live.info, self._log.values, log_s, log_rows), details)

    def _matched(self, values: NDArray[np.generic], times_s: Floats) -> NDArray[np.int64]:
        """Each live event's row in the log, or -1: where the next few agree too, and then the nearest in time."""
        found, free = np.full(len(values), -1), 0
        bounds = np.searchsorted(self._logged_s, [times_s - _LATEST_S, times_s + _EARLIEST_S]).T.tolist()
        for at, (low, high) in enumerate(bounds):
            ahead = values[at : at + _LOOK_AHEAD]
            fits = (
                (agreeing(ahead, self._log, row), -abs(self._logged_s[row] - times_s[at]), row)
                for row in range(max(low, free), high)
            )
            if (best := max(fits, default=(0, 0, 0)))[0]:
                found[at], free = best[2], best[2] + 1
        return found

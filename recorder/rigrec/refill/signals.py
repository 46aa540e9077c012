"""Refills a signal, whose samples are the same in the log."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rigrec.driver import LoggedStream
from rigrec.reader.packets import Gathered, Integers
from rigrec.reader.placement import held_of
from rigrec.reader.rows import Rows
from rigrec.reader.values import BatchSource
from rigrec.refill.matching import WINDOWS, agreeing, is_telling
from rigrec.refill.overlap import Overlap
from rigrec.refill.patch import Anchor, Patch, sample_pieces
from rigrec.refill.patching import Patcher, Stretch, usual_period_s

_TIE_ERROR_S = 0.02


class SignalPatcher(Patcher):
    def __init__(self, live: Gathered, rows: Rows, source: BatchSource, log: LoggedStream) -> None:
        self._overlap = Overlap(live.info, rows, source, log)
        self.verified_samples = sum(segment.length for segment in self._overlap.segments)
        # With no times of its own, the log runs at the rate that the live copy was measured at.
        log_s = np.arange(len(log.values)) * usual_period_s(rows) if log.times_s is None else log.times_s
        super().__init__(live, rows, np.asarray(log_s, float))
        self._source, self._log = source, log
        self.ties: Callable[[], Sequence[Anchor]] = tuple
        """Anchors of another signal in the same log."""

    def _anchor(self, stretch: Stretch, at_end: bool) -> Anchor | None:
        """The stretch's first or last sample: from the overlap, or else by its time if the signal is flat there."""
        row = stretch[1] - 1 if at_end else stretch[0]
        offset = int(self._rows.count[row]) - 1 if at_end else 0
        log_row = self._overlap.get_log_row(int(self._before[row]) + offset)
        if log_row is None:
            return self._anchor_by(self._find, stretch, at_end, WINDOWS[0])
        return Anchor.of(self._rows, self._batches, row, offset, self.log_s[log_row], log_row)

    def _candidates(
        self, before: Stretch | None, after: Stretch | None
    ) -> Iterator[tuple[tuple[Anchor, Anchor], Integers]]:
        """Without a clock, a gap beside unmatched samples within the overlap may lie anywhere among them."""
        segments = self._overlap.segments
        if before and after and segments and not self.info.clock:
            is_within_overlap = segments[0].first_index < self._before[after[0]] < segments[-1].stop_index
            if is_within_overlap and not (self._anchor(before, at_end=True) and self._anchor(after, at_end=False)):
                return iter(())
        return super()._candidates(before, after)

    def anchors(self) -> Iterator[Anchor]:
        """The ends of the matched segments."""
        for segment in self._overlap.segments:
            for index in (segment.first_index, segment.stop_index - 1):
                row, offset = self._overlap.find_row(index)
                log_row = segment.first_log_row + index - segment.first_index
                yield Anchor.of(self._rows, self._batches, row, offset, self.log_s[log_row], log_row)

    def _find(self, rows: Rows) -> int | None:
        """A flat line fits anywhere, so it goes where another signal says that its time is."""
        window = self._source.rows(held_of(rows, self._batches), self.info)
        if self._log.times_s is None or is_telling(window) or not (ties := self.ties()):
            return None
        tied_s, offsets_s = np.array(sorted((tie.time_s, tie.log_s - tie.time_s) for tie in ties)).T
        off_s = np.abs(self.log_s - rows.start_s[0] - np.interp(rows.start_s[0], tied_s, offsets_s))
        near = np.flatnonzero(off_s < _TIE_ERROR_S + self._period_s)
        fitting = (row for row in near[np.argsort(off_s[near])] if agreeing(window, self._log, row) == len(window))
        return next(map(int, fitting), None)

    def _cut(self, anchors: tuple[Anchor, Anchor], log_rows: Integers) -> Iterator[Patch]:
        yield Patch(anchors, sample_pieces(self.info, self._log.values, self.log_s, log_rows))

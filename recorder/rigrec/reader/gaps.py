"""Lists what a stream is missing within the take, and why."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rigrec.model.batch import ELSEWHERE, IDLE
from rigrec.model.gap import Gap
from rigrec.model.stream import StreamInfo
from rigrec.reader.outline import DAMAGED, FILE_MISSING, Outage, Span
from rigrec.reader.packets import Batches
from rigrec.reader.rows import Rows

DROPOUT, ABSENT = "dropout", "absent"
NOT_STORED = "not stored"
# The daemon may hear of an outage only just after the device is back.
_REPORTING_S = 0.3


@dataclass
class GapFinder:
    info: StreamInfo
    rows: Rows
    """Also those that hold stamps alone."""
    batches: Batches
    live_batches: int
    reasons: Sequence[str]
    outages: Sequence[Outage]
    stated_causes: Mapping[tuple[int, int], str]
    """What the driver or the worker said was lost before the batch at (run, first)."""
    is_drained: bool
    """Whether the recorder waited at the end for packets that were under way."""
    has_damaged_file: bool
    """Whether a file that holds this device's samples is known to be damaged."""

    def __post_init__(self) -> None:
        rows = self.rows
        self._omitted = self.batches.omitted[rows.batch]
        # Every sample that the device produced has a position, whether or not it is held.
        self._position = np.cumsum(rows.missing + rows.count) - rows.count
        self._uncounted = np.cumsum(~rows.is_counted.astype(bool) & (rows.missing > 0))
        self._period_s = float(np.median(rows.period_s)) if len(rows) else 1 / (self.info.rate_hz or math.inf)

    def within(self, spans: Sequence[Span]) -> list[Gap]:
        held = np.flatnonzero(self._omitted == 0)
        ends = self._position[held] + self.rows.count[held]
        inner = np.flatnonzero(self._position[held[1:]] > ends[:-1])
        # Each pair is the held rows on either side; -1 and len(rows) stand for the take's edges.
        pairs = list(zip(held[inner].tolist(), held[inner + 1].tolist(), strict=True))
        pairs = [(-1, int(held[0])), *pairs, (int(held[-1]), len(self.rows))] if len(held) else [(-1, len(self.rows))]
        gaps = [gap for before, after in pairs for gap in self._between(before, after, spans)]
        if not self.info.rate_hz and self.info.quantities[0] != "health":
            gaps += self._uncounted_outages(gaps, spans)
        return sorted(gaps, key=lambda gap: gap.start)

    def _between(self, before: int, after: int, spans: Sequence[Span]) -> Iterator[Gap]:
        rows, period_s = self.rows, self._period_s
        known = slice(max(before, 0), after + 1)
        # The first and last sample of each row pin positions to times.
        last = rows.count[known] - 1
        positions = np.column_stack([self._position[known], self._position[known] + last]).ravel().astype(float)
        times_s = np.column_stack([rows.start_s[known], rows.start_s[known] + last * rows.period_s[known]]).ravel()
        open_ended = bool(period_s) and self.info.continuous
        for low_s, high_s in spans:
            if not len(positions):
                if open_ended and high_s - low_s > 1.5 * period_s:
                    cause = self._outage_cause(low_s, high_s) or ABSENT
                    yield Gap(low_s, high_s, round((high_s - low_s) / period_s), cause)
                continue
            first = positions[1] + 1 if before >= 0 else positions[0]
            stop = positions[-2] if after < len(rows) else positions[-1] + 1
            is_exact = self._uncounted[known][0] == self._uncounted[known][-1]
            # Beyond the stamps only the rate tells, so allow for a packet that was not yet due.
            slack_s = period_s * (0.5 + float(rows.count[known].max()))
            if before < 0 and open_ended and times_s[0] > low_s and times_s[0] - spans[0][0] > slack_s:
                first -= math.floor((times_s[0] - low_s) / period_s)
                is_exact = False
            slack_s = 1.5 * period_s if self.is_drained else slack_s
            if after == len(rows) and open_ended and high_s > times_s[-1] and spans[-1][1] - times_s[-1] > slack_s:
                stop += math.ceil((high_s - times_s[-1]) / period_s) - 1
                is_exact = False
            pins = np.r_[min(first, positions[0]) - 1, positions, max(stop, positions[-1]) + 1]
            pins_s = np.r_[
                times_s[0] - (positions[0] - pins[0]) * period_s - 1e-9,
                times_s,
                times_s[-1] + (pins[-1] - positions[-1]) * period_s + 1e-9,
            ]
            first, stop = np.clip(np.ceil(np.interp([low_s, high_s], pins_s, pins)), first, stop)
            if stop > first:
                start_s, stop_s = np.clip(np.interp([first, stop], pins, pins_s), low_s, high_s).tolist()
                if not period_s and before >= 0:  # a lost event could lie anywhere after the last one held
                    start_s = max(low_s, float(times_s[1]))
                stop_s = high_s if after == len(rows) else stop_s
                cause = self._cause(before, after, start_s, stop_s)
                yield Gap(start_s, stop_s, int(stop - first), cause, bool(is_exact))

    def _cause(self, before: int, after: int, start_s: float, stop_s: float) -> str:
        rows, batches = self.rows, self.batches
        inside = slice(before + 1, after)
        is_near = (rows.start_s[inside] + rows.count[inside] * rows.period_s[inside] >= start_s) & (
            rows.start_s[inside] <= stop_s
        )
        reasons = [self.reasons[code] for code in np.unique(self._omitted[inside][is_near]).tolist()]
        if stated := [reason for reason in reasons if reason not in (IDLE, ELSEWHERE)]:
            return str(stated[0])
        following = np.unique(rows.batch[max(before, 0) + 1 : after + 1])
        for batch_key in zip(batches.run[following].tolist(), batches.first[following].tolist(), strict=True):
            if cause := self.stated_causes.get(batch_key):
                return cause
        if cause := self._outage_cause(start_s, stop_s):
            return cause
        if ELSEWHERE in reasons or (before >= 0 and after < len(rows) and self._skips_batches(before, after)):
            # The recorder received these samples. That they are not in the files does not prove damage.
            return DAMAGED if self.has_damaged_file else NOT_STORED
        return ABSENT if before < 0 and after == 0 else DROPOUT

    def _skips_batches(self, before: int, after: int) -> bool:
        rows = self.rows[before : after + 1]
        run, index = self.batches.run[rows.batch], self.batches.first[rows.batch] + rows.row
        starts_batch = rows.row[1:] == 0  # a jump within a batch is a reordered or repeated packet
        return bool(np.any(starts_batch & (np.diff(run) == 0) & (np.diff(index) > rows.count[:-1])))

    def _outage_cause(self, start_s: float, stop_s: float) -> str | None:
        overlaps = [(min(stop_s, o.stop_s) - max(start_s, o.start_s), o.cause) for o in self.outages]
        overlap_s, cause = max(overlaps, key=lambda pair: pair[0], default=(-1.0, None))
        return cause if overlap_s >= -_REPORTING_S else None

    def _uncounted_outages(self, counted: list[Gap], spans: Sequence[Span]) -> Iterator[Gap]:
        """An irregular stream may or may not have had something to say."""
        live = self.rows[self.rows.batch < self.live_batches]
        run = self.batches.run[live.batch]
        reconnections = np.flatnonzero(np.diff(run)) + 1
        for outage in self.outages:
            before, after = np.searchsorted(live.start_s, [outage.start_s, outage.stop_s]) - [1, 0]
            if before >= 0 and after < len(run) and run[before] == run[after]:
                continue  # one connection throughout, so the batch numbers have told all
            if outage.cause == "ended" or (outage.media_only and outage.cause == FILE_MISSING):
                continue
            # The daemon hears of an outage, and of its end, a little late. A new connection's first event is surer.
            from_s, to_s = outage.start_s, outage.stop_s
            back = reconnections[live.start_s[reconnections] > from_s - _REPORTING_S][:1]
            if len(back) and (back_s := float(live.start_s[back[0]])) < to_s:
                from_s, to_s = from_s if from_s < back_s else float(live.start_s[back[0] - 1]), back_s
            for low_s, high_s in spans:
                start_s, stop_s = max(low_s, from_s), min(high_s, to_s)
                if stop_s > start_s and not any(gap.start <= start_s and start_s < gap.stop for gap in counted):
                    yield Gap(start_s, stop_s, None, outage.cause)

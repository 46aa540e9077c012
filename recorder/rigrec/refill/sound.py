"""Refills sound from a device's own clips.

The two copies were coded apart, and each coder has a delay of its own. The clock says roughly where a live stretch is
in the clip, and correlation says exactly.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from scipy.signal import correlate

from rigrec.model.gap import Gap
from rigrec.reader.packets import Floats, Gathered, Integers
from rigrec.reader.placement import held_of
from rigrec.reader.rows import Rows
from rigrec.reader.values import BatchSource
from rigrec.refill.clips import OpenClip
from rigrec.refill.patch import Anchor, Patch, Piece
from rigrec.refill.patching import Patcher, consecutive

_MARGIN_S = 15.0
"""Around each gap. Only that much of the clip is decoded."""
_GROUP_S = 60.0
_MOST_DELAY_S = 0.5
_LEAST_LIKENESS = 0.5
_RIVAL_SHARE = 0.9
"""A second place that fits this nearly as well leaves it in doubt, as with a steady tone."""
_PEAK_S = 0.001
_PACKET_SAMPLES = 1024


class SoundPatcher(Patcher):
    windows = (8192,)

    def __init__(
        self, live: Gathered, rows: Rows, source: BatchSource, files: Sequence[OpenClip], gaps: Sequence[Gap]
    ) -> None:
        times_s = np.array([gaps[0].start - _MARGIN_S, gaps[-1].stop + _MARGIN_S])
        low, high = np.searchsorted(rows.start_s, times_s)
        rows = rows[max(0, low - 1) : high + 1]
        from_s, to_s = np.sort(times_s + (rows.device_s - rows.start_s)[[0, -1]]).tolist()
        runs = [run for file in files for run in file.sound(from_s, to_s)]
        self._values = np.concatenate([np.empty((0, *live.info.shape), np.float32), *(run[1] for run in runs)])
        self._run_starts = np.cumsum([len(run[1]) for run in runs])
        super().__init__(live, rows, np.concatenate([np.empty(0), *(run[0] for run in runs)]))
        self._source = source
        self._delay_s: float | None = None

    def _find(self, rows: Rows) -> int | None:
        """Where it is too quiet or too even to tell, the delay is that of the last place that could."""
        window = self._source.rows(held_of(rows, self._batches), self.info).mean(axis=1)
        at_s, reach = float(rows.device_s[0]), round(_MOST_DELAY_S / self._period_s)
        due = int(np.searchsorted(self.log_s, at_s))
        low = max(0, due - reach)
        logged = self._values[low : due + reach + len(window)].mean(axis=1)
        offset = _best_offset(window, logged, round(_PEAK_S / self._period_s))
        if offset is not None and abs(self.log_s[low + offset] - at_s) <= _MOST_DELAY_S:
            self._delay_s = at_s - self.log_s[low + offset]
            return low + offset
        if self._delay_s is None:
            return None
        row = int(np.searchsorted(self.log_s, at_s - self._delay_s - self._period_s / 2))
        ends_s = self.log_s[row : row + len(window)][:: max(1, len(window) - 1)]
        due_s = at_s - self._delay_s + np.array([0, len(window) - 1]) * self._period_s
        return row if len(ends_s) == 2 and np.all(np.abs(ends_s - due_s) < 10 * _PEAK_S) else None

    def _cut(self, anchors: tuple[Anchor, Anchor], log_rows: Integers) -> Iterator[Patch]:
        for run in consecutive(log_rows, np.isin(log_rows[1:], self._run_starts)):
            period_s = np.ptp(self.log_s[run]) / (len(run) - 1) if len(run) > 1 else self._period_s
            packets = (run[at : at + _PACKET_SAMPLES] for at in range(0, len(run), _PACKET_SAMPLES))
            pieces = (
                Piece(self.log_s[rows[:1]], np.array([len(rows)]), self._values[rows].astype(self.info.dtype).tobytes())
                for rows in packets
            )
            yield Patch(anchors, pieces, {"period_ns": float(period_s * 1e9), "resolution_s": _PEAK_S})


def in_groups(gaps: Sequence[Gap]) -> Iterator[list[Gap]]:
    """One patcher for each keeps a long, lossy take's sound out of memory."""
    return (list(group) for _, group in groupby(gaps, key=lambda gap: gap.start // _GROUP_S))


def _best_offset(live: Floats, logged: Floats, peak_samples: int) -> int | None:
    if not 1 < len(live) <= len(logged):
        return None
    # Differences, so that hum and rumble do not drown what is unique.
    live, logged = np.diff(live.astype(float)), np.diff(logged.astype(float))
    energy = np.r_[0, np.cumsum(logged**2)]
    norms = np.sqrt((energy[len(live) :] - energy[: -len(live)]) * (live @ live))
    likeness = correlate(logged, live, "valid", "fft") / (norms + 1e-12)
    best = int(likeness.argmax())
    rivals = np.r_[0, likeness[: max(0, best - peak_samples)], likeness[best + peak_samples + 1 :]]
    return best if likeness[best] > max(_LEAST_LIKENESS, rivals.max() / _RIVAL_SHARE) else None

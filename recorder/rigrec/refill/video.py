"""Refills video from a device's own clips, without decoding it.

The clip may be coded otherwise than the live stream, so frames are matched by the clock that both share. A patch
begins at the clip's keyframe before the gap, and its frames stand in for the live ones from there.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rigrec.reader.outline import Span
from rigrec.reader.packets import Gathered, Integers
from rigrec.reader.patches import within
from rigrec.reader.rows import Rows
from rigrec.refill.clips import OpenClip
from rigrec.refill.patch import Anchor, Patch, Piece, timed
from rigrec.refill.patching import Patcher, consecutive


class VideoPatcher(Patcher):
    windows = (1,)

    def __init__(self, live: Gathered, rows: Rows, files: Sequence[OpenClip], redactions: Sequence[Span]) -> None:
        super().__init__(live, rows, np.concatenate([file.clip.times_s[: len(file.is_key)] for file in files]))
        self._files, self._redactions = files, redactions
        self._is_key = np.concatenate([file.is_key for file in files])
        self._file_of = np.repeat(np.arange(len(files)), [len(file.is_key) for file in files])
        self._keyframes, self._by_time = np.flatnonzero(self._is_key), np.argsort(self.log_s)

    def _find(self, rows: Rows) -> int | None:
        at = int(np.searchsorted(self.log_s, rows.device_s[0] - self._period_s / 2, sorter=self._by_time))
        near = self._by_time[at : at + 1]
        return int(near[0]) if len(near) and self.log_s[near[0]] < rows.device_s[0] + self._period_s / 2 else None

    def _log_time_s(self, rows: Rows, log_row: int) -> float:
        """The live stamp, so that a short gap's anchors give the clock's true rate even if the clip's stamps differ."""
        return float(rows.device_s[0])

    def _cut(self, anchors: tuple[Anchor, Anchor], log_rows: Integers) -> Iterator[Patch]:
        for run in consecutive(log_rows, np.diff(self._file_of[log_rows]) != 0):
            file = self._file_of[run[0]]
            first = int(np.searchsorted(self._file_of, file))
            at = np.searchsorted(self._keyframes, run[0], "right")
            for key in self._keyframes[max(0, at - 1) : at + 1].tolist():  # the one before, else the one after
                rows = np.arange(key, run[-1] + 1)
                if key >= first and len(rows) and not within(timed(anchors, self.log_s[rows]), self._redactions).any():
                    yield Patch(anchors, self._pieces(self._files[file], rows, first))
                    break

    def _pieces(self, file: OpenClip, rows: Integers, first: int) -> Iterator[Piece]:
        for row, data in zip(rows, file.frames(range(rows[0] - first, rows[-1] + 1 - first)), strict=True):
            yield Piece(self.log_s[row : row + 1], np.ones(1, np.int64), data, bool(self._is_key[row]))

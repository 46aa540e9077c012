"""What is added to one stream at one place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigrec.model.stream import StreamInfo
from rigrec.reader.packets import Batches, Floats, Integers
from rigrec.reader.rows import Rows

_PIECE_SAMPLES = 4096


@dataclass(frozen=True)
class Anchor:
    """A live sample, with its time in the take and in the log."""

    run: int
    index: int
    time_s: float
    log_s: float
    log_row: int

    @classmethod
    def of(cls, rows: Rows, batches: Batches, row: int, within: int, log_s: float, log_row: int) -> Anchor:
        batch, time_s = rows.batch[row], rows.start_s[row] + within * rows.period_s[row]
        index = int(batches.first[batch] + rows.row[row]) + within
        return cls(int(batches.run[batch]), index, float(time_s), float(log_s), log_row)


class Piece(NamedTuple):
    """The packets of one batch."""

    log_s: Floats
    counts: Integers
    data: bytes
    keyframe: bool = True


@dataclass(frozen=True)
class Patch:
    anchors: tuple[Anchor, Anchor]
    pieces: Iterable[Piece]
    details: Mapping[str, Any] = field(default_factory=dict)
    """More for its record."""


def timed(anchors: tuple[Anchor, Anchor], log_s: Floats) -> Floats:
    """In the take, by the line through both anchors. With one anchor twice, the clocks run alike."""
    near, far = anchors
    slope = 1 if near == far else (far.time_s - near.time_s) / (far.log_s - near.log_s)
    return near.time_s + (log_s - near.log_s) * slope


def sample_pieces(info: StreamInfo, values: NDArray[Any], log_s: Floats, log_rows: Integers) -> Iterable[Piece]:
    """Each sample is a packet, and so keeps its own time."""
    for first in range(0, len(log_rows), _PIECE_SAMPLES):
        rows = log_rows[first : first + _PIECE_SAMPLES]
        is_rounded = values.dtype.kind == "f" and np.dtype(info.dtype).kind != "f"
        data = (np.rint(values[rows]) if is_rounded else values[rows]).astype(info.dtype).tobytes()
        yield Piece(log_s[rows], np.ones(len(rows), np.int64), data)

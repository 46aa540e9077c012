"""Puts signals on one regular grid.

Row k stands at k / rate_hz seconds of the take, so separate windows of one take always agree.
No filter or interpolation reaches across a gap, and a row is NaN if a gap lies between it and the next.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from rigrec.errors import InputError, require
from rigrec.reader.freed import with_its_files
from rigrec.reader.packets import Floats
from rigrec.reader.runs import Holes
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream
from rigrec.reader.summary import is_aborted
from rigrec.storage import layout

if TYPE_CHECKING:
    import pandas

MAX_RATE_HZ = 1e6
_BLOCK_VALUES = 2**19
# As parts of the new rate: the filter is flat to 0.4, and 80 dB down from 0.5.
_PASS, _STOP, _ATTENUATION_DB = 0.4, 0.5, 80
_FILTER_REACH_ROWS = 26
_SPLINE_REACH_SAMPLES = 32
_SAME_RATE = 0.01


class Resampler:
    """`fill_gaps_s` bridges gaps up to that long with a straight line."""

    def __init__(self, session: Session, streams: Iterable[str] | str, rate_hz: float, fill_gaps_s: float = 0) -> None:
        if not 0 < rate_hz <= MAX_RATE_HZ:
            raise InputError(f"rate_hz must be above 0 and at most {MAX_RATE_HZ:g}, not {rate_hz}.")
        if not fill_gaps_s >= 0:
            raise InputError(f"fill_gaps_s must be 0 or more, not {fill_gaps_s}.")
        self.session, self.rate_hz = session, float(rate_hz)
        self._streams = [session[name] for name in ([streams] if isinstance(streams, str) else streams)]
        if not self._streams:
            raise InputError(f"name at least one stream to resample. The take has: {', '.join(session)}.")
        for stream in self._streams:
            if not is_resamplable(stream):
                raise InputError(f"{stream.name} ({stream.kind}) is not a row of real numbers. Use its read() instead.")
        self._holes = [Holes(stream) for stream in self._streams]
        self._fill_rows = math.floor(min(fill_gaps_s, session.duration_s) * rate_hz)
        self.columns = [f"{stream.name}/{channel}" for stream in self._streams for channel in stream.channels]

    def rows(self, start: float | None = None, stop: float | None = None) -> range:
        """The numbers of the rows in a window, by default the whole take."""
        edges_s = 0 if start is None else start, self.session.duration_s if stop is None else stop
        if not all(map(math.isfinite, edges_s)):
            raise InputError(f"the window from {start} to {stop} s is not made of finite numbers.")
        return range(*(math.ceil(edge_s * self.rate_hz - 1e-6) for edge_s in edges_s))

    def blocks(self, rows: range) -> Iterator[Floats]:
        """The rows' values, a bounded number at a time."""
        fastest = max(max(h.rate_hz or 0, self.rate_hz) * len(s.channels) for s, h in self._each())
        step = int(_BLOCK_VALUES * min(self.rate_hz / fastest, 1 / len(self.columns)))
        step = max(step, 2 * _FILTER_REACH_ROWS, self._fill_rows)
        extra = self._fill_rows + 1 if self._fill_rows else 0
        for first in range(rows.start, rows.stop, step):
            grid_s = np.arange(first - extra, min(first + step, rows.stop) + extra) / self.rate_hz
            block = np.hstack([_on_grid(stream, holes, grid_s, self.rate_hz) for stream, holes in self._each()])
            yield _filled(block, self._fill_rows)[extra:-extra] if extra else block

    def values(self, rows: range) -> Floats:
        values, at = np.empty((len(rows), len(self.columns))), 0
        for block in self.blocks(rows):
            values[at : at + len(block)] = block
            at += len(block)
        return values

    def _each(self) -> Iterator[tuple[Stream, Holes]]:
        return zip(self._streams, self._holes, strict=True)


def is_resamplable(stream: Stream) -> bool:
    return stream.kind in ("signal", "events", "audio") and np.dtype(stream.info.dtype).kind != "c"


def resample(
    session: Session,
    streams: Iterable[str] | str,
    rate_hz: float = 400,
    *,
    start: float | None = None,
    stop: float | None = None,
    fill_gaps_s: float = 0,
    normalise: Literal["take", "participant"] | None = None,
) -> pandas.DataFrame:
    """One table, indexed by time, with a column "<device>/<stream>/<channel>" for each channel and NaN in gaps.

    `normalise` gives each column mean 0 and deviation 1 over this take, or over all takes in its participant's folder.
    """
    pandas = require("pandas", "pandas")
    if normalise not in (None, "take", "participant"):
        raise InputError(f"normalise must be 'take' or 'participant', not {normalise!r}.")
    names = [streams] if isinstance(streams, str) else list(streams)
    resampler = Resampler(with_its_files(session), names, rate_hz, fill_gaps_s)
    rows = resampler.rows(start, stop)
    values = resampler.values(rows)
    if normalise:
        takes = [resampler.session] if normalise == "take" else _takes_of_participant(session, names)
        mean, deviation = moments([Resampler(take, names, rate_hz) for take in takes])
        values -= mean
        values /= deviation
    times_s = np.arange(rows.start, rows.start + len(rows)) / rate_hz
    return pandas.DataFrame(values, pandas.Index(times_s, name="time"), resampler.columns, copy=False)


def moments(resamplers: Sequence[Resampler]) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation over whole takes. A constant column gets a deviation of 1."""
    count, mean, squares = np.zeros((3, len(resamplers[0].columns)))
    for resampler in resamplers:
        if resampler.columns != resamplers[0].columns:
            raise InputError(f"{resampler.session.path} has other channels than {resamplers[0].session.path}.")
        for block in resampler.blocks(resampler.rows()):
            added = np.isfinite(block).sum(0)
            its_mean = np.nansum(block, 0) / np.maximum(added, 1)
            share = added / np.maximum(count + added, 1)
            squares += np.nansum((block - its_mean) ** 2, 0) + (its_mean - mean) ** 2 * count * share
            mean += (its_mean - mean) * share
            count += added
    deviation = np.sqrt(squares / np.maximum(count, 1))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1)


def _takes_of_participant(session: Session, names: Sequence[str]) -> list[Session]:
    folders = sorted(
        {journal.parent.parent for journal in session.path.absolute().parent.glob(f"*/*/{layout.JOURNAL}")}
    )
    takes = (Session(folder) for folder in folders if folder.name != session.path.absolute().name)
    over = (t for t in takes if t.participant == session.participant and t.state != "recording" and not is_aborted(t))
    return [take for take in map(with_its_files, [session, *over]) if set(names) <= set(take)]


def _on_grid(stream: Stream, holes: Holes, grid_s: Floats, rate_hz: float) -> Floats:
    out = np.full((len(grid_s), len(stream.channels)), np.nan)
    if holes.rate_hz:
        _interpolate(out, stream, holes, holes.rate_hz, grid_s, rate_hz)
    else:
        _hold(out, stream, holes, grid_s)
    out[holes.touch(grid_s, grid_s + 1 / rate_hz - 1e-7) | (grid_s >= stream.session.duration_s)] = np.nan
    return out


def _hold(out: Floats, stream: Stream, holes: Holes, grid_s: Floats) -> None:
    """An event's value stands until the next event, or until a gap leaves it in doubt."""
    starts_s = stream.placement.held.start_s
    before = np.searchsorted(starts_s, grid_s[0], "right") - 1
    times_s, values = stream.read(starts_s[before] if before >= 0 else grid_s[0], grid_s[-1] + 1e-9)
    if len(times_s):
        latest = np.searchsorted(times_s, grid_s, "right") - 1
        is_known = (latest >= 0) & ~holes.touch(times_s[latest], grid_s)
        out[is_known] = values[latest[is_known]]


def _interpolate(out: Floats, stream: Stream, holes: Holes, source_hz: float, grid_s: Floats, rate_hz: float) -> None:
    ratio = source_hz / rate_hz
    margin_s = _FILTER_REACH_ROWS / rate_hz + _SPLINE_REACH_SAMPLES / source_hz if ratio > 1 - _SAME_RATE else 0
    margin_s = max(margin_s, holes.silence_s if ratio < 1 else 0)
    times_s, values = stream.read(grid_s[0] - margin_s, grid_s[-1] + margin_s)
    breaks = holes.breaks(times_s)
    for channel, column in enumerate(np.array(values.T, float, order="C")):
        is_finite = np.isfinite(column)
        edges = np.flatnonzero(breaks | (is_finite[1:] != is_finite[:-1])) + 1
        for first, stop in pairwise([0, *edges.tolist(), len(column)]):
            if first == stop or not is_finite[first]:
                continue
            # A sample stands for one period, and the very first also for the period before it.
            from_s = times_s[first] - (1 / source_hz if first == 0 else 1e-9)
            rows = slice(*np.searchsorted(grid_s, [from_s, times_s[stop - 1] + 1 / source_hz - 1e-9]))
            if rows.stop > rows.start:
                out[rows, channel] = _run_at(grid_s[rows], times_s[first:stop], column[first:stop], ratio)


def _run_at(grid_s: Floats, times_s: Floats, values: Floats, ratio: float) -> Floats:
    if ratio < 1 - _SAME_RATE:  # straight lines invent no peaks between slow samples
        return np.asarray(np.interp(grid_s, times_s, values))
    from scipy import ndimage, signal

    if ratio > 1 + _SAME_RATE:
        taps = _low_pass(float(f"{ratio:.4g}"))
        values = signal.oaconvolve(np.pad(values, len(taps) // 2, "symmetric"), taps, "valid")
    positions = np.interp(grid_s, times_s, np.arange(len(values)))
    return np.asarray(ndimage.map_coordinates(values, [positions], order=3 if ratio > 3 else 5, mode="mirror"))


@lru_cache(maxsize=32)
def _low_pass(ratio: float) -> Floats:
    from scipy import signal

    length, beta = signal.kaiserord(_ATTENUATION_DB, 2 * (_STOP - _PASS) / ratio)
    return np.asarray(signal.firwin(length | 1, (_PASS + _STOP) / ratio, window=("kaiser", beta)))


def _filled(block: Floats, max_rows: int) -> Floats:
    for column in block.T:
        known, missing = np.flatnonzero(~np.isnan(column)), np.flatnonzero(np.isnan(column))
        if len(known) and len(missing):
            lengths = np.r_[np.inf, np.diff(known) - 1, np.inf][np.searchsorted(known, missing)]
            short = missing[lengths <= max_rows + 1]  # a gap blanks the row before it too
            column[short] = np.interp(short, known, column[known])
    return block

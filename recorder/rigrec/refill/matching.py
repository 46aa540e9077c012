"""Finds live samples in a device's log. A match is always confirmed by the values themselves."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import LoggedStream
from rigrec.model.stream import StreamInfo

Array = NDArray[Any]

WINDOWS = (256, 16_384, 16)
"""Samples to compare: a longer run may be unique where a short one is not, and a shorter may dodge a hole."""
_FEW = 8


def leeway_s(span_s: float) -> float:
    """How far the take's and the log's measures of one span may differ."""
    return 0.002 * abs(span_s) + 0.1


def agreeing(live: Array, log: LoggedStream, row: int) -> int:
    """How many of these live samples follow each other in the log from that row on."""
    most, done = min(len(live), len(log.values) - row), 0
    while done < most:
        stop = min(most, 2 * done + 256, done + 2**16)
        is_same = _close(log.values[row + done : row + stop], live[done:stop], log).all(axis=1)
        if not is_same.all():
            return done + int(is_same.argmin())
        done = stop
    return most


def find_equal_rows(sample: Array, log: LoggedStream, rows: range) -> NDArray[np.intp]:
    """Those of the log's `rows` that equal one live sample."""
    logged = log.values[rows.start : max(rows.start, rows.stop)]
    return rows.start + np.flatnonzero(_close(logged, sample, log).all(axis=1))


def locate_near(
    window: Array, first_device_s: float, log: LoggedStream, info: StreamInfo, rows: range, least_values: int = 8
) -> int | None:
    """Like `locate`, where time has narrowed it to these rows. That is quick, and less of a pattern will do."""
    part = slice(rows.start, rows.stop + len(window) - 1)
    near = replace(log, values=log.values[part], times_s=None if log.times_s is None else log.times_s[part])
    found = _by_clock(window, first_device_s, near, info)
    if found is None and window.size >= least_values and (len(window) == 1 or np.any(window != window[0])):
        found = _by_values(window, near)
    return None if found is None else rows.start + found


def locate(window: Array, first_device_s: float, log: LoggedStream, info: StreamInfo) -> int | None:
    """The row of the log at which these consecutive live samples begin, if there is just one."""
    telling = is_telling(window)
    if not telling and info.clock and info.clock.wrap:
        return None  # a clock that wraps shows the same time in other takes
    found = _by_clock(window, first_device_s, log, info)
    return _by_values(window, log) if found is None and telling else found


def is_telling(window: Array) -> bool:
    """A flat line or a single step would match any other; a switch has only two values, but a rhythm."""
    steps = np.flatnonzero(np.any(window[1:] != window[:-1], axis=1))
    return len(steps) > 3 or (len(steps) > 1 and len(np.unique(window[np.r_[0, steps + 1]], axis=0)) > 2)


def _by_clock(window: Array, first_device_s: float, log: LoggedStream, info: StreamInfo) -> int | None:
    places = len(log.values) - len(window) + 1
    if places > 0 and log.same_clock and log.times_s is not None and info.clock and info.rate_hz:
        off_s = log.times_s[:places] - first_device_s
        if info.clock.wrap:
            wrap_s = info.clock.wrap / info.clock.tick_hz
            off_s -= np.rint(off_s / wrap_s) * wrap_s
        near = np.flatnonzero(np.abs(off_s) < 1.5 / info.rate_hz + 2 / info.clock.tick_hz)
        return next((int(row) for row in near[np.argsort(np.abs(off_s[near]))] if _fits(window, log, row)), None)
    return None


def _by_values(window: Array, log: LoggedStream) -> int | None:
    places = len(log.values) - len(window) + 1
    if places <= 0:
        return None
    # Unusual samples first, as they rule out the most.
    order = np.argsort(-np.nan_to_num(np.abs(window - np.median(window, axis=0))).sum(axis=1))
    # Then those on either side of a step, without which a switch's long levels would each be tried in turn.
    steps = np.flatnonzero(np.any(window[1:] != window[:-1], axis=1))[:_FEW]
    order = np.r_[order[:2], steps, steps + 1, order[2:]]
    rows = np.flatnonzero(_close(log.values[order[0] : order[0] + places], window[order[0]], log).all(axis=1))
    for at in order[1:]:
        if len(rows) <= _FEW:
            break
        rows = rows[_close(log.values[rows + at], window[at], log).all(axis=1)]
    found = [int(row) for row in rows[: _FEW + 1] if _fits(window, log, int(row))]
    return found[0] if len(found) == 1 else None


def _fits(window: Array, log: LoggedStream, row: int) -> bool:
    return bool(_close(log.values[row : row + len(window)], window, log).all())


def _close(logged: Array, live: Array, log: LoggedStream) -> NDArray[np.bool_]:
    is_close: NDArray[np.bool_] = logged == live
    if log.tolerance < 1 and logged.dtype.kind in "iu" and live.dtype.kind in "iu":
        return is_close  # a conversion to float would round 64-bit integers
    # The live copy may have been narrowed to float32.
    tolerance = log.tolerance + 2e-7 * np.abs(live) if live.dtype == np.float32 else log.tolerance
    if live.dtype.kind == "c":
        is_close |= np.abs(logged - live) <= tolerance
    else:  # bounds around `live`, which is often one sample, spare two temporary copies of the log
        with np.errstate(invalid="ignore"):
            is_close |= (logged >= np.subtract(live, tolerance, dtype=float)) & (
                logged <= np.add(live, tolerance, dtype=float)
            )
    if np.isnan(live).any():
        is_close |= np.isnan(logged) & np.isnan(live)
    return is_close

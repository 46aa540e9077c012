"""`rigrec.align`: the fit for any log, whose rows may be in any order and whose clocks may both step."""

import warnings
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from rigrec.clock.aligner._arrays import Ints, median
from rigrec.clock.aligner._fit import MAX_DRIFT, fit
from rigrec.clock.aligner._inputs import as_columns, unwrapped

_FLOOR_ROWS = 32


def align(device_ns: ArrayLike, arrived_ns: ArrayLike) -> Ints:
    """The host's time at each of a device's stamps, from when the packets that carried them arrived.

    Both are in nanoseconds, from any origins. Drift, bursts, dropouts, counter wraps, resets and steps need
    no settings. The result is late by the link's smallest delay, which arrivals cannot reveal.
    If the arrival clock steps, so does the result. Warns if the two clocks' rates differ by more than a tenth.
    """
    device, arrived = as_columns(device_ns=device_ns, arrived_ns=arrived_ns)
    host_ns = np.empty_like(arrived)
    rate = np.ones(len(arrived))
    for start, stop in pairwise([0, *_find_arrival_steps(device, arrived), len(arrived)]):
        rows: Ints | slice = slice(start, stop)
        if (np.diff(arrived[rows]) < 0).any():
            rows = start + np.argsort(arrived[rows], kind="stable")
        alignment = fit(unwrapped(device[rows], arrived[rows]), arrived[rows])
        host_ns[rows] = alignment.host_ns
        rate[rows] = alignment.rate
    wrong_rate = rate[(rate < 1 / (1 + MAX_DRIFT)) | (rate > 1 / (1 - MAX_DRIFT))]
    if len(wrong_rate):
        warnings.warn(
            f"device_ns runs at {1 / median(wrong_rate):.3g} times the rate of arrived_ns in {len(wrong_rate)} of "
            f"{len(rate)} rows, which are aligned at that rate. Check that both columns are in nanoseconds.",
            stacklevel=2,
        )
    return host_ns


def _find_arrival_steps(device_ns: Ints, arrived_ns: Ints) -> list[int]:
    """The rows at which the arrival clock was set back: it falls, the device's does not, and the lag stays lower.

    In rows that are merely out of order, the lag does not stay lower.
    """
    rows = np.flatnonzero(arrived_ns[1:] < arrived_ns[:-1]) + 1
    if not len(rows):
        return []
    lag_ns = (arrived_ns - arrived_ns[0]) - (device_ns - float(device_ns[0]))
    fall_ns = arrived_ns[rows - 1] - arrived_ns[rows]
    is_candidate = lag_ns[rows - 1] - lag_ns[rows] > fall_ns / 2
    if is_candidate.sum() > max(2, len(arrived_ns) // 8):
        return []
    steps = []
    for row, its_fall_ns in zip(rows[is_candidate].tolist(), fall_ns[is_candidate].tolist(), strict=True):
        before_ns = lag_ns[max(0, row - _FLOOR_ROWS) : row].min()
        if before_ns - lag_ns[row : row + _FLOOR_ROWS].min() > its_fall_ns / 2:
            steps.append(row)
    return steps

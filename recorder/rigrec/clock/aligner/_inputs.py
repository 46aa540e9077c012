"""Checks a caller's columns, and undoes a counter's wraps."""

import numpy as np
from numpy.typing import ArrayLike

from rigrec.clock.aligner._arrays import Ints, median


def as_columns(**columns: ArrayLike) -> list[Ints]:
    """Equally long int64 arrays, or a ValueError that names the column at fault."""
    arrays = [_as_integers(name, column) for name, column in columns.items()]
    if len({len(array) for array in arrays}) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in zip(columns, arrays, strict=True))
        raise ValueError(f"the columns must be equally long, but {lengths}")
    return arrays


def _as_integers(name: str, column: ArrayLike) -> Ints:
    array = np.asarray(column)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but its shape is {array.shape}")
    if array.dtype.kind not in "iufMm":
        raise ValueError(f"{name} must hold numbers that fit 64 bits, but its type is {array.dtype}")
    if array.dtype.kind in "fMm" and not np.isfinite(array).all():
        row = int(np.isfinite(array).argmin())
        raise ValueError(f"{name} is {array[row]} at row {row}; leave out the rows that have no time")
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[ns]")
    elif array.dtype.kind == "f":
        if len(array) and np.abs(array).max() >= 2.0**63:
            raise ValueError(f"{name} does not fit 64 bits; is it in nanoseconds?")
        array = np.rint(array)
    return array.astype(np.int64, copy=False)


def unwrapped(device_ns: Ints, arrived_ns: Ints) -> Ints:
    """Joins the laps of a binary counter. Anything else is left for the fit, to which it is a step."""
    if len(device_ns) < 3:
        return device_ns
    range_ns = float(device_ns.max()) - float(device_ns.min())
    falls = np.flatnonzero(device_ns[1:] < device_ns[:-1])
    falls = falls[device_ns[falls] - device_ns[falls + 1].astype(float) > range_ns / 2]
    if not len(falls) or range_ns > 2**61:
        return device_ns
    advance_ns = np.diff(device_ns)
    missing_ns = (np.diff(arrived_ns) - advance_ns).astype(float)
    lap_ns = median(missing_ns[falls])
    # A lap is a power of two of ticks; a 32768 Hz tick makes it a power of two of seconds.
    ticks_ns = np.array([1, 1e3, 1e6, 1e9, np.gcd.reduce(advance_ns[:1000])])
    laps_ns = ticks_ns * 2.0 ** np.rint(np.log2(max(lap_ns, 1) / np.maximum(ticks_ns, 1)))
    modulus_ns = round(laps_ns[np.abs(laps_ns - lap_ns).argmin()])
    if modulus_ns <= range_ns or abs(modulus_ns - lap_ns) > min(modulus_ns / 16, 1e8):
        return device_ns
    laps = np.rint(missing_ns / modulus_ns).astype(np.int64)
    # A long stall hides no lap: the stamps then go on from where they were.
    usual_ns = 2 * median(advance_ns.astype(float))
    stalled = (advance_ns % modulus_ns <= usual_ns) & (np.abs(missing_ns - laps * modulus_ns) > usual_ns)
    laps[stalled] = advance_ns[stalled] < 0
    joined_ns: Ints = device_ns + np.cumulative_sum(laps, include_initial=True) * modulus_ns
    return joined_ns

"""Signals that a device may lack, derived from those it has. Nothing is computed across missing time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from rigrec.errors import InputError, require
from rigrec.reader.packets import Floats
from rigrec.reader.runs import Holes
from rigrec.reader.stream import Stream

_NEWTONS_PER_CM2 = {"n/cm2": 1.0, "n/cm²": 1.0, "n/cm^2": 1.0, "kpa": 0.1, "pa": 1e-4}
_FLAT_S = 2.0
_BREATHING_HZ = (0.05, 1.0)

Detector = Callable[[Floats, float], NDArray[np.intp]]


@dataclass(frozen=True)
class Derived:
    times_s: Floats
    values: Floats
    """(samples, channels)"""
    channels: tuple[str, ...]
    units: tuple[str, ...]


def heart(ecg: Stream, channel: str | None = None) -> Derived:
    """Heart rate and R-R interval, at each beat that follows another. Ectopic beats are not corrected."""
    detect = require("sleepecg", "physiology").detect_heartbeats
    times_s, intervals_s = _intervals(ecg, _column(ecg, "ecg", channel), detect, least_hz=100, least_s=3)
    values = np.column_stack([60 / intervals_s, 1000 * intervals_s])
    return Derived(times_s, values, ("heart_rate", "rr_interval"), ("1/min", "ms"))


def breathing_rate(respiration: Stream, channel: str | None = None) -> Derived:
    """At the peak of each breath that follows another."""
    column = _column(respiration, "respiration", channel)
    times_s, intervals_s = _intervals(respiration, column, _breaths, least_hz=4, least_s=6)
    return Derived(times_s, 60 / intervals_s[:, None], ("breathing_rate",), ("1/min",))


def total_force(*zones: Stream, areas_cm2: Sequence[float] | None = None) -> Derived:
    """Of one insole, from one stream or one for each zone, wherever every zone has a sample.

    It sums the force channels or, given `areas_cm2` (one for all, or one a channel), pressure times area.
    """
    quantity = "pressure" if areas_cm2 else "force"
    columns = [[at for at, q in enumerate(zone.info.quantities) if q == quantity] for zone in zones]
    for zone, found in zip(zones, columns, strict=True):
        if not found or not zone.rate_hz:
            hint = " Give its zones' areas." if "pressure" in zone.info.quantities and not found else ""
            raise InputError(f"{zone.name} has no {quantity} channel at a regular rate.{hint}")
    units = [zone.units[at] for zone, found in zip(zones, columns, strict=True) for at in found]
    weights = _newtons_per_unit(units, areas_cm2)

    times_s = zones[0].times()
    total, is_whole = np.zeros(len(times_s)), np.ones(len(times_s), bool)
    for zone, found in zip(zones, columns, strict=True):
        own_s, values = zone.read()
        own, weights = weights[: len(found)], weights[len(found) :]
        if not len(own_s):
            is_whole[:] = False
            break
        nearest = np.searchsorted((own_s[:-1] + own_s[1:]) / 2, times_s)
        is_whole &= np.abs(own_s[nearest] - times_s) <= 0.55 / (zone.timing.rate_hz or zone.rate_hz or 1)
        total += (values[:, found] @ own)[nearest]
    return Derived(times_s[is_whole], total[is_whole, None], ("total_force",), ("N",))


def _newtons_per_unit(units: Sequence[str], areas_cm2: Sequence[float] | None) -> Floats:
    factors = _NEWTONS_PER_CM2 if areas_cm2 else {"n": 1.0}
    if unknown := [unit for unit in units if unit.lower() not in factors]:
        raise InputError(f"a zone is in {unknown[0]!r}. Forces must be in N, and pressures in N/cm2, kPa or Pa.")
    areas = np.asarray(areas_cm2 or [1], float)
    if len(areas) not in (1, len(units)) or not np.all((areas > 0) & (areas < np.inf)):
        raise InputError(f"there are {len(units)} zones. Give one area above 0 for all, or one for each.")
    return np.asarray([factors[unit.lower()] for unit in units] * areas)


def _column(stream: Stream, quantity: str, channel: str | None) -> int:
    """The channel named, or else the first that measures this."""
    among, wanted = (stream.channels, channel) if channel else (list(stream.info.quantities), quantity)
    if wanted not in among or stream.kind != "signal":
        raise InputError(f"{stream.name} has no {wanted} signal. Name a channel: {', '.join(stream.channels)}.")
    return among.index(wanted)


def _intervals(stream: Stream, column: int, detect: Detector, least_hz: float, least_s: float) -> tuple[Floats, Floats]:
    """The time of each peak that follows another, and the time since that one."""
    rate_hz = stream.timing.rate_hz or stream.rate_hz or 0
    if rate_hz < 0.95 * least_hz:
        raise InputError(f"{stream.name} is too slow for this, which needs {least_hz:g} samples a second.")
    peaks_s = [
        times_s[detect(values, rate_hz)]
        for times_s, values in _unbroken(stream, column, rate_hz)
        if len(values) >= least_s * rate_hz
    ]
    return np.concatenate([[], *(s[1:] for s in peaks_s)]), np.concatenate([[], *map(np.diff, peaks_s)])


def _unbroken(stream: Stream, column: int, rate_hz: float) -> Iterator[tuple[Floats, Floats]]:
    """Stretches with no gap, pause or redaction in them, and no flat line, as from a loose electrode."""
    times_s, values = stream.read()
    values = values[:, column].astype(float)
    changes = np.flatnonzero(np.r_[True, np.diff(values) != 0, True])
    is_dead = np.repeat(np.diff(changes) > _FLAT_S * rate_hz, np.diff(changes))[: len(values)] | ~np.isfinite(values)
    edges = np.flatnonzero(Holes(stream).breaks(times_s) | np.diff(is_dead)) + 1
    for part_s, part, dead in zip(*(np.split(a, edges) for a in (times_s, values, is_dead)), strict=True):
        if not dead.any():
            yield part_s, part


def _breaths(values: Floats, rate_hz: float) -> NDArray[np.intp]:
    band = signal.butter(2, _BREATHING_HZ, "bandpass", fs=rate_hz, output="sos")
    smooth = signal.sosfiltfilt(band, values, padlen=min(len(values) - 1, round(20 * rate_hz)))
    depth = np.subtract(*np.percentile(smooth, [90, 10]))
    return np.asarray(signal.find_peaks(smooth, prominence=0.3 * depth, wlen=round(60 * rate_hz))[0])

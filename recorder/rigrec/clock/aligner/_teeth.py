"""The clock behind a host that polls, as USB does every millisecond, a multiple of the packet rate.

Nothing is retried, so the packets show no grid. They keep the host's pace until the clock has slid by one
poll, and then the floor jumps. Only the low side of each jump is the clock's.
"""

from dataclasses import replace

import numpy as np

from rigrec.clock.aligner._arrays import Floats, median, quantile
from rigrec.clock.aligner._curve import Curve
from rigrec.clock.aligner._smoother import Prior, Sites, fit_curve

_SMALLEST_S = 0.25e-3
_USB_POLL_S = 1e-3
_LONGEST_POLL_S = 16e-3
_DRIFT = 25e-6  # between the crystals of a device and of its host
_CRYSTAL_TOLERANCE = 100e-6
_SAME_CRYSTAL = 1e-6
_POLLED_JITTER_S = 0.12e-3  # with more, the packets meet the polls at varying phases
_MIN_JITTER_S = 2e-6  # with less, the arrival times were computed
_SURE_JUMP_S = 300.0  # in this time, nearly any two crystals slide by two USB polls


def admit_unseen_teeth(curve: Curve, at_s: Floats, lag_s: Floats) -> Curve:
    """Widens a curve whose arrivals may follow a host's polls, so that the clock slides against them unseen."""
    if len(at_s) < 16 or curve.sawtooth_s:
        return curve
    period_s = median(np.diff(at_s[:1024])) * (1 + median(curve.slope))
    mismatch = abs(period_s / (max(round(period_s / _USB_POLL_S), 1) * _USB_POLL_S) - 1)
    if mismatch > _CRYSTAL_TOLERANCE:
        return curve
    stride = len(at_s) // 1024 + 1
    wait_s = lag_s[::stride] - curve.offset_at(at_s[::stride])
    jitter_s = (quantile(wait_s, 0.84) - quantile(wait_s, 0.16)) / 2
    if not _MIN_JITTER_S < jitter_s < _POLLED_JITTER_S:
        return curve
    if mismatch < _SAME_CRYSTAL:
        poll_s = min(period_s, _LONGEST_POLL_S)
    elif at_s[-1] - at_s[0] < _SURE_JUMP_S:
        poll_s = _USB_POLL_S
    else:
        return curve
    slide_s = curve.compute_slide_s(_DRIFT, at_s)
    return replace(curve.widened(np.minimum(slide_s, poll_s / 4)), poll_s=poll_s)


def fit_tips(at_s: Floats, lag_s: Floats) -> Curve | None:
    """From the cells' lowest lags. None unless they jump repeatedly, one way and by one amount."""
    if len(at_s) < 12:
        return None
    run_s, rise_s = np.diff(at_s), np.diff(lag_s)
    slope = median(rise_s / run_s)
    move_s = rise_s - slope * run_s
    jumps = np.flatnonzero(np.abs(move_s) > max(_SMALLEST_S, 20 * median(np.abs(move_s))))
    if len(jumps) < 2:
        return None
    height_s = median(move_s[jumps])
    alike = jumps[np.abs(move_s[jumps] / height_s - 1) < 0.15]
    if len(alike) < max(2, 0.7 * len(jumps)) or median(np.diff(alike).astype(float)) < 2:
        return None

    # Between the tips, the clock is known only to lie somewhere within one tooth's height.
    tooth_s = abs(height_s)
    value_s, weight = lag_s - tooth_s / 2, np.full(len(at_s), len(alike) / len(at_s) / tooth_s**2)
    held_up = np.append(move_s < -1.5 * tooth_s, False) | np.append(False, move_s > 1.5 * tooth_s)
    weight[held_up] = 0
    tips = alike + (height_s < 0)
    value_s[tips], weight[tips] = lag_s[tips], (len(at_s) / len(alike) / tooth_s) ** 2
    # Lost packets, in a stream whose sample count is its clock, look the same.
    curve = fit_curve(Sites(at_s, value_s, weight), Prior(slope)).widened(tooth_s / 8)
    return replace(curve, sawtooth_s=1.2 * tooth_s)

"""The offset of one epoch of a device's clock, from its packets' arrivals alone."""

from dataclasses import replace

import numpy as np

from rigrec.clock.aligner._arrays import Floats, lowest_rows, quantile
from rigrec.clock.aligner._corridor import RADIO_DRIFT, fit_corridor, fit_through_teeth
from rigrec.clock.aligner._curve import Curve
from rigrec.clock.aligner._envelope import fit_envelope
from rigrec.clock.aligner._radio import find_events, find_other_interval_s
from rigrec.clock.aligner._streams import leading, sparse_leaders
from rigrec.clock.aligner._teeth import admit_unseen_teeth
from rigrec.clock.aligner._trend import STEEPEST

_FEWEST_RADIO_PACKETS = 64
_SHORT_TRACE_PACKETS = 256
_LONGEST_BURST = 4096
_STALE_S = 0.1


def fit_one_way(at_s: Floats, lag_s: Floats, interval_s: float | None) -> Curve:
    """The offset, up to a constant. Rows are in arrival order; `interval_s` is the radio's, if any."""
    if (at_s[1:] <= at_s[:-1]).any():
        rows = np.flatnonzero(~sparse_leaders(at_s, lag_s))
        rows = rows[leading(at_s[rows])]
        at_s, lag_s = at_s[rows], lag_s[rows]
    if stale := _stale_rows(at_s, lag_s):
        at_s, lag_s = at_s[stale:], lag_s[stale:]
    if interval_s is None and len(at_s) < _SHORT_TRACE_PACKETS:
        # The envelope's cells would be shorter than a burst, whose last packet alone is near the floor.
        is_last = np.append(np.diff(at_s + lag_s) > 0.01 * np.diff(at_s), True)
        if 4 <= is_last.sum() < len(at_s) / 4:
            at_s, lag_s = at_s[is_last], lag_s[is_last]
    if interval_s is None:
        return admit_unseen_teeth(fit_envelope(at_s, lag_s), at_s, lag_s)
    if len(at_s) < _FEWEST_RADIO_PACKETS:
        return replace(fit_envelope(at_s, lag_s), hidden_s=interval_s / 2)
    curve = _fit_radio(at_s, lag_s, interval_s)
    # After a reconnection with another interval, the bounds that the first interval gives no longer hold.
    other_s = find_other_interval_s(at_s + lag_s, lag_s, interval_s)
    return curve.widened(np.minimum(curve.compute_slide_s(RADIO_DRIFT, at_s), other_s / 5)) if other_s else curve


def _fit_radio(at_s: Floats, lag_s: Floats, interval_s: float) -> Curve:
    events = find_events(at_s + lag_s, interval_s)
    if events is None:
        return _fit_without_grid(at_s, lag_s, interval_s, interval_s / 4)
    corridor = fit_corridor(at_s, lag_s, events)
    return corridor.curve or _fit_without_grid(at_s, lag_s, interval_s, corridor.width_s)


def _stale_rows(at_s: Floats, lag_s: Floats) -> int:
    """The length of a burst at connection, later than any drift explains. It would tilt a short trace's fit."""
    bound_s = (lag_s[:_LONGEST_BURST] + STEEPEST * at_s[:_LONGEST_BURST])[::-1]
    excess_s = (bound_s - np.minimum.accumulate(bound_s))[::-1]
    return int(np.argmax(excess_s <= 0)) if len(excess_s) and excess_s[0] > _STALE_S else 0


def _fit_without_grid(at_s: Floats, lag_s: Floats, interval_s: float, width_s: float) -> Curve:
    """The floor is the radio's grid, and the clock may slide against it unseen by up to `width_s`."""
    curve = fit_envelope(at_s, lag_s)
    wait_s = lag_s - curve.offset_at(at_s)
    if quantile(wait_s[lowest_rows(wait_s, len(at_s) // 24 + 1)], 0.75) > interval_s:
        # It ran on along one tooth, and took all the others for a backlog.
        curve, _ = fit_through_teeth(at_s, lag_s, interval_s)
    return replace(curve.widened(np.minimum(curve.compute_slide_s(RADIO_DRIFT, at_s), width_s / 3)), hidden_s=width_s)

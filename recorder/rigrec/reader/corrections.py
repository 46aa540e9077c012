"""The last check of a stream's times against its arrivals, whatever model gave them."""

import numpy as np

from rigrec.reader.counting import estimate_median
from rigrec.reader.packets import Floats
from rigrec.reader.rows import Rows

_MAX_FRESH_DELAY_S = 0.1
_MAX_LATENCY_S = 1.0
_MIN_PACE = 0.45  # in packet periods between arrivals; a backlog drains faster


def correct_times(rows: Rows, delay_s: Floats, correction_s: Floats) -> Floats:
    """Applies the model's corrections and returns how far each packet moved.

    Afterwards no packet is timed after its arrival, or before the packet that precedes it.
    """
    modelled_s = rows.start_s
    latest_s = modelled_s + delay_s
    corrected_s = modelled_s + correction_s
    rows.start_s = _raise_to_fresh_packets(rows, corrected_s, latest_s)
    if np.any(rows.start_s[1:] < rows.start_s[:-1]):
        ascending_s = np.minimum(np.maximum.accumulate(rows.start_s), latest_s)
        rows.start_s = np.minimum.accumulate(ascending_s[::-1])[::-1]
    if rows.start_s is not corrected_s or correction_s.any():
        # A gap that the corrections have closed has no position.
        holes = np.flatnonzero(rows.missing[1:]) + 1
        length_s = rows.start_s[holes] - rows.start_s[holes - 1]
        rows.is_counted[holes] &= length_s > 0.5 * rows.missing[holes] * rows.period_s[holes]
    if rows.start_s is not corrected_s:
        rows.uncertainty_s += np.abs(rows.start_s - corrected_s)
    if np.any(rows.count > 1):
        room_s = np.diff(rows.start_s) / rows.count[:-1]
        rows.period_s[:-1] = np.where(rows.count[:-1] > 1, np.minimum(rows.period_s[:-1], room_s), rows.period_s[:-1])
    return rows.start_s - modelled_s


def _raise_to_fresh_packets(rows: Rows, times_s: Floats, latest_s: Floats) -> Floats:
    """Packets that keep their pace were not queued, so a model that is in doubt may not date them far back.

    A backlog that follows them is no older than they are.
    """
    lateness_s = latest_s - times_s
    is_late = lateness_s > _MAX_FRESH_DELAY_S
    is_doubtful = is_late & (rows.uncertainty_s > lateness_s / 2)
    # Nothing before the first packets confirms the model for them.
    if lateness_s[0] > _MAX_LATENCY_S:
        is_doubtful |= np.logical_and.accumulate(lateness_s > _MAX_LATENCY_S)
    if not is_doubtful.any() or not (packet_s := estimate_median(rows.count * rows.period_s)):
        return times_s
    is_stall = np.diff(latest_s) > max(_MAX_FRESH_DELAY_S, 4 * packet_s)
    firsts = np.flatnonzero(np.r_[True, is_stall | (is_doubtful[1:] != is_doubtful[:-1])])
    lasts = np.r_[firsts[1:], len(times_s)] - 1
    is_paced = latest_s[lasts] - latest_s[firsts] >= _MIN_PACE * (lasts - firsts) * packet_s
    is_paced &= (lasts - firsts >= 3) | (firsts == 0)
    is_fresh = is_doubtful & np.repeat(is_paced, lasts + 1 - firsts)
    # A packet that is on time bounds the backlog after it too, if the model dates that backlog earlier.
    is_fresh[:-1] |= ~is_late[:-1] & is_doubtful[1:] & (np.diff(times_s) < -_MAX_FRESH_DELAY_S)
    if not is_fresh.any():
        return times_s
    anchors = np.flatnonzero(is_fresh | ~is_late)
    raised_s = np.interp(np.arange(len(times_s)), anchors, np.where(is_fresh, latest_s, times_s)[anchors])
    follows_fresh = is_fresh[anchors[np.maximum(np.searchsorted(anchors, np.arange(len(times_s)), "right") - 1, 0)]]
    return np.where(follows_fresh, np.clip(raised_s, times_s, np.maximum(latest_s, times_s)), times_s)

"""Infers the losses of a stream without clock or counter from its arrival times, and what they leave uncertain."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rigrec.clock.aligner import (
    RateSpan,
    assign_slots,
    find_period_spans,
    find_rate_spans,
    has_periodic_losses,
    shortfalls,
)
from rigrec.reader.counting import estimate_median
from rigrec.reader.packets import Floats, Integers
from rigrec.reader.rows import Fitted

_NOMINAL_TOLERANCE = 0.03
_LONGEST_JITTER_S = 0.1
_FLOOR_WINDOW_S = 0.5
# The share of packets that may have been lost unnoticed, if the arrivals' floor is even and if it is not.
_RARE_LOSS, _FREQUENT_LOSS = 0.01, 0.25
_CONFIRMING_PACKETS = 4


@dataclass(frozen=True)
class InferredLosses:
    missing: Integers
    """Samples lost before each packet."""
    spans: list[RateSpan]
    """Their scales are relative to the nominal period."""
    shows_single_losses: bool
    """Whether the link's jitter is low enough for one lost packet to show."""
    arrived_ns: Integers
    """For the fit: none is so early that it would contradict `missing`."""


def infer_losses(count: Integers, known_lost: Integers, arrived_ns: Integers, period_s: float) -> InferredLosses:
    """For the packets of one connection. `period_s` is nominal."""
    if losses := _infer_from_slots(count, known_lost, arrived_ns, period_s):
        return losses
    arrived_s = (arrived_ns - arrived_ns[0]) * 1e-9
    through = np.cumsum(count + known_lost)
    spans = find_rate_spans(through * period_s, arrived_s)
    missing = known_lost.copy()
    for span in spans:
        rows = span.rows
        missing[rows] += shortfalls((through - count)[rows], count[rows], arrived_ns[rows], 1 / (span.scale * period_s))
    return InferredLosses(missing, spans, shows_single_losses=False, arrived_ns=arrived_ns)


def admit_hidden_losses(times: Fitted, losses: InferredLosses, count: Integers, arrived_ns: Integers) -> Fitted:
    """Widens the uncertainty by what the arrivals leave open: where a loss lies, and whether there are more."""
    packet_ns = estimate_median(times.period_ns) * estimate_median(count)
    delay_ns = (arrived_ns - times.last_ns).astype(float)
    usual_delay_ns = estimate_median(delay_ns[delay_ns <= delay_ns.min() + _LONGEST_JITTER_S * 1e9])
    on_time_ns = max(2 * usual_delay_ns, 0.3 * packet_ns)
    lost_ns = losses.missing * times.period_ns
    if not losses.shows_single_losses:
        final_ns = _find_final_loss_ns(delay_ns, arrived_ns, packet_ns, on_time_ns)
        lost_ns = lost_ns + np.diff(final_ns, prepend=0)
        delay_ns -= final_ns
        times = replace(times, last_ns=times.last_ns + final_ns.astype(np.int64))

    # Nothing bounds the packets after the last undelayed one but their own arrivals.
    final_bound_ns = _compute_bound_ns(delay_ns, times.last_ns, 0)
    bound_ns = np.where(final_bound_ns > on_time_ns, final_bound_ns, 0)
    correction_ns = times.correction_ns.astype(float)
    if not losses.shows_single_losses:
        floor_ns = _measure_high_floor_ns(delay_ns, packet_ns)
        is_uneven = floor_ns > 0.4 * packet_ns
        bound_ns = _compute_bound_ns(delay_ns, times.last_ns, _FREQUENT_LOSS if is_uneven else _RARE_LOSS)
        if is_uneven:
            correction_ns = np.maximum(correction_ns, np.minimum(bound_ns, floor_ns))
        bound_ns = bound_ns + floor_ns
    if lost_ns.any():
        # A packet that was put on the wrong side of a loss also disturbs the fit a little.
        bound_ns = bound_ns + 1.05 * _measure_ambiguity_ns(lost_ns, delay_ns <= on_time_ns) + abs(usual_delay_ns) / 4
    return replace(times, uncertainty_ns=times.uncertainty_ns + bound_ns, correction_ns=correction_ns.astype(np.int64))


def _infer_from_slots(
    count: Integers, known_lost: Integers, arrived_ns: Integers, period_s: float
) -> InferredLosses | None:
    packet_samples = int(count[0])
    if np.any(count != packet_samples) or np.any(known_lost % packet_samples):
        return None
    arrived_s = (arrived_ns - arrived_ns[0]) * 1e-9
    arrived_ns = arrived_ns.copy()
    least_advance = 1 + known_lost // packet_samples
    missing = known_lost.copy()
    spans = []
    for span in find_period_spans(arrived_s, least_advance[1:], are_arrivals=True):
        rows = span.rows
        slots = assign_slots(arrived_s[rows], np.cumsum(least_advance[rows]), span.scale)
        if slots is None:
            return None
        scale = slots.period_s / (packet_samples * period_s)
        if has_periodic_losses(slots.missing):
            delivered_scale = scale * (1 + np.mean(slots.missing > 0))
            if abs(scale - 1) > min(_NOMINAL_TOLERANCE, abs(delivered_scale - 1)):
                return None
        missing[rows] += slots.missing * packet_samples
        arrived_ns[rows] += (slots.early_s * 1e9).astype(np.int64)
        spans.append(replace(span, scale=scale))
    return InferredLosses(missing, spans, shows_single_losses=True, arrived_ns=arrived_ns) if spans else None


def _find_final_loss_ns(delay_ns: Floats, arrived_ns: Integers, packet_ns: float, on_time_ns: float) -> Floats:
    """For each packet, the length of a dropout just before the end that precedes it.

    A late host catches up in a burst. Packets that stay late and keep their pace follow a loss.
    """
    final_ns = np.zeros(len(delay_ns))
    floor_ns = np.minimum.accumulate(delay_ns[::-1])[::-1]
    rises_ns = np.diff(floor_ns[:-_CONFIRMING_PACKETS])
    if len(rises_ns) and rises_ns.max() > max(2 * on_time_ns, 0.7 * packet_ns):
        row = int(rises_ns.argmax()) + 1
        paced_ns = arrived_ns[-1] - arrived_ns[row]
        if paced_ns > max(0.8 * (len(delay_ns) - 1 - row) * packet_ns, 4 * on_time_ns):
            final_ns[row:] = np.floor(floor_ns[row] / packet_ns + 0.25) * packet_ns
    return final_ns


def _compute_bound_ns(delay_ns: Floats, times_ns: Integers, lost_share: float) -> Floats:
    """How much later than its time each packet can have been sampled, given the arrivals of all later packets."""
    allowance_ns = lost_share * (np.maximum.accumulate(times_ns) - times_ns[0])
    bound_ns: Floats = np.minimum.accumulate((delay_ns + allowance_ns)[::-1])[::-1] - allowance_ns
    return np.maximum(bound_ns, 0)


def _measure_high_floor_ns(delay_ns: Floats, packet_ns: float) -> float:
    """The lowest delay of a short window, at its 90th percentile. Backlogs are left out."""
    window_rows = max(1, min(max(6, int(_FLOOR_WINDOW_S * 1e9 / packet_ns)), len(delay_ns) // 4))
    floors_ns = delay_ns[: len(delay_ns) // window_rows * window_rows].reshape(-1, window_rows).min(axis=1)
    is_draining = np.append(-np.diff(floors_ns) > 0.3 * window_rows * packet_ns, False)
    return float(np.percentile(floors_ns[~is_draining], 90))


def _measure_ambiguity_ns(lost_ns: Floats, is_on_time: NDArray[np.bool_]) -> Floats:
    """Between two packets that were on time, the delayed ones may lie on either side of each loss."""
    total_ns = np.cumsum(lost_ns)
    before_ns = np.maximum.accumulate(np.where(is_on_time, total_ns, 0))
    after_ns = np.minimum.accumulate(np.where(is_on_time, total_ns, total_ns[-1])[::-1])[::-1]
    ambiguity_ns: Floats = np.maximum(total_ns - before_ns, after_ns - total_ns)
    return ambiguity_ns

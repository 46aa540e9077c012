"""Times a regular stream by its counter or its sample count: the number of each sample is the clock."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from rigrec.clock.aligner import Alignment, find_rate_spans, fit
from rigrec.model.stream import Counter
from rigrec.reader import counting
from rigrec.reader.inferred_loss import admit_hidden_losses, infer_losses
from rigrec.reader.packets import Floats, Gathered, Integers
from rigrec.reader.rows import Fitted, Quality, has_counter

_MAX_USUAL_DELAY_S = 0.25
_PACE_WINDOW_S = 0.25


def time_by_count(stream: Gathered, quality: Quality, lost: Integers, latest_ns: Integers | None) -> Fitted | None:
    """None if the stream has no regular rate, whatever its descriptor says.

    `lost` has the samples that the recorder lost before each packet, and `latest_ns` a coarse clock's bounds.
    """
    if not stream.info.rate_hz:
        return None
    period_ns = 1e9 / stream.info.rate_hz
    arrived_ns = stream.packets.arrived_ns
    if latest_ns is not None:
        arrived_ns = np.minimum.accumulate(np.minimum(arrived_ns, latest_ns)[::-1])[::-1]
    if has_counter(stream):
        basis = "counter"
        times, alignment = _time_by_counter(stream, arrived_ns, period_ns)
    else:
        basis = "sample count"
        times, alignment = _time_by_sample_count(stream, arrived_ns, period_ns, lost)
    if _is_irregular(times, arrived_ns):
        return None
    quality.describe_fit(basis, alignment)
    return times


def _time_by_counter(stream: Gathered, arrived_ns: Integers, period_ns: float) -> tuple[Fitted, Alignment]:
    assert stream.info.counter is not None
    count = stream.packets.count
    skipped = _count_skipped(stream.info.counter, stream.packets.counter, count, arrived_ns, period_ns)
    device_ns = np.rint(np.cumsum(count + skipped) * period_ns).astype(np.int64)
    device_ns += counting.reconnection_steps(device_ns, arrived_ns, stream.runs, arrived_ns)
    alignment = fit(device_ns, arrived_ns)
    return Fitted.from_alignment(alignment, slice(None), period_ns), alignment


def _count_skipped(
    counter: Counter, values: Integers, count: Integers, arrived_ns: Integers, period_ns: float
) -> Integers:
    """The samples that the counter skips before each packet. The time that passed says how often it wrapped."""
    skipped = np.r_[0, counting.counted_missing(counter, values, count, np.zeros(len(count) - 1))]
    rows = np.flatnonzero(skipped)
    if not len(rows) or not counter.wrap or counter.wrap >= 2**32:
        return skipped
    arrived_s = (arrived_ns - arrived_ns[0]) * 1e-9
    periods_s = np.empty(len(count))
    for span in find_rate_spans(np.cumsum(count + skipped) * (period_ns * 1e-9), arrived_s):
        periods_s[span.rows] = span.scale * period_ns * 1e-9

    # A silence that ends in a burst was a stall, so its length says nothing about the wraps.
    packet_s = periods_s[rows] * count[rows]
    later_rows = np.minimum(rows + np.maximum(4, _PACE_WINDOW_S // packet_s).astype(np.int64), len(count) - 1)
    is_paced = arrived_s[later_rows] - arrived_s[rows] >= 0.6 * (later_rows - rows) * packet_s
    due_samples = np.zeros(len(count) - 1)
    due_samples[rows - 1] = is_paced * (arrived_s[rows] - arrived_s[rows - 1]) / periods_s[rows]
    # Most of a wrap forward is likelier than a long way back.
    wrap_samples = counter.wrap * (counting.estimate_median(count) if counter.counts == "packets" else 1)
    due_samples = np.maximum(due_samples, min(0.4 * wrap_samples, 4096))
    return np.r_[0, counting.counted_missing(counter, values, count, due_samples)]


def _time_by_sample_count(
    stream: Gathered, arrived_ns: Integers, period_ns: float, lost: Integers
) -> tuple[Fitted, Alignment]:
    """Nothing says how many samples passed between two connections, so each is fitted on its own."""
    count = stream.packets.count
    parts: list[Fitted] = []
    alignments = []
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(stream.runs)) + 1).tolist(), len(count)]):
        rows = slice(start, stop)
        losses = infer_losses(count[rows], lost[rows], arrived_ns[rows], period_ns * 1e-9)
        device_ns = np.rint(np.cumsum(count[rows] + losses.missing) * period_ns).astype(np.int64)
        alignment = fit(device_ns, losses.arrived_ns, spans=losses.spans)
        part = Fitted.from_alignment(alignment, slice(None), period_ns)
        part = admit_hidden_losses(part, losses, count[rows], arrived_ns[rows])
        first_epoch = parts[-1].epoch.max() + 1 if parts else 0
        parts.append(replace(part, epoch=part.epoch + first_epoch))
        alignments.append(alignment)
    return Fitted.join(parts), max(alignments, key=lambda alignment: len(alignment.host_ns))


def _is_irregular(times: Fitted, arrived_ns: Integers) -> bool:
    """On any link, the last packet before a silence is usually recent. If it is not, the model is wrong."""
    stride = max(1, len(arrived_ns) // 4096)
    if len(arrived_ns) < 8 or counting.estimate_median(arrived_ns[::stride] - times.last_ns[::stride]) < 1e8:
        return False
    silence_ns: Floats = np.diff(arrived_ns).astype(float)
    if silence_ns.max() > 0.3 * silence_ns.sum():  # one long backlog, through which arrival times are far worse
        return False
    delay_s = (arrived_ns - times.last_ns)[:-1] * 1e-9
    return bool(silence_ns[delay_s < _MAX_USUAL_DELAY_S].sum() < 0.2 * silence_ns.sum())

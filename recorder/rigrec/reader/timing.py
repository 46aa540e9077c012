"""Gives each packet of a device its time.

A stream is timed by the best thing it has: the device's clock, else its counter, else its sample count,
else its arrival. Each is checked against the arrival times, and passed over with a notice if it does not fit them.
"""

from collections.abc import Callable, Mapping

import numpy as np

from rigrec.model.stream import DeviceClock
from rigrec.reader.accounting import account_for_packets
from rigrec.reader.clock_timing import ClockTimes, time_by_clock
from rigrec.reader.count_timing import time_by_count
from rigrec.reader.packets import Gathered, Integers
from rigrec.reader.rows import Fitted, Quality, Rows, recorder_losses

ProbeSource = Callable[[str], Integers]
"""For a clock's name, rows of (sent, ticks, received), with host times on the timeline."""


def time_device(streams: Mapping[str, Gathered], probes_of: ProbeSource) -> dict[str, tuple[Rows, Quality]]:
    qualities = {name: Quality() for name in streams}
    streams_by_clock: dict[DeviceClock, dict[str, Gathered]] = {}
    for name, stream in streams.items():
        if stream.info.clock and len(stream.packets):
            streams_by_clock.setdefault(stream.info.clock, {})[name] = stream
    clock_times: dict[str, ClockTimes] = {}
    for clock, group in streams_by_clock.items():
        clock_times |= time_by_clock(clock, group, qualities, probes_of(clock.name))

    timed = {}
    for name, stream in streams.items():
        quality = qualities[name]
        if not len(stream.packets):
            timed[name] = Rows.joined([]), quality
            continue
        lost = recorder_losses(stream)
        by_clock = clock_times.get(name, ClockTimes())
        times = by_clock.fitted or time_by_count(stream, quality, lost, by_clock.latest_ns) or _time_by_arrival(stream)
        timed[name] = account_for_packets(stream, times, quality, lost), quality
    return timed


def _time_by_arrival(stream: Gathered) -> Fitted:
    packets = stream.packets
    packet_count = len(packets)
    period_ns = 0.0
    if stream.info.rate_hz:
        lag = max(1, packet_count // 16)
        spans_ns = packets.arrived_ns[lag:] - packets.arrived_ns[:-lag]
        total = np.cumsum(packets.count)
        period_ns = max(1.0, float(np.median(spans_ns / (total[lag:] - total[:-lag]))))
    return Fitted(
        last_ns=packets.arrived_ns,
        period_ns=np.full(packet_count, period_ns),
        uncertainty_ns=np.full(packet_count, np.nan),
        epoch=np.zeros(packet_count, np.int64),
        correction_ns=np.zeros(packet_count, np.int64),
    )

"""The two streams of a chest strap's heart rate, which carry no time of the device's."""

from collections.abc import Sequence

from rigrec.driver import Link, StreamInfo

HEART_STREAMS = ("heart_rate", "rr")


class HeartStreams:
    def __init__(self, link: Link, *, rr_ms_per_count: float, serial: str, firmware: str) -> None:
        def events(name: str, units: str, dtype: str, scale: float) -> StreamInfo:
            return StreamInfo(
                name,
                kind="events",
                units=units,
                quantities=name,
                dtype=dtype,
                scale=scale,
                serial=serial,
                firmware=firmware,
            )

        self._link = link
        self._rate = link.open(events("heart_rate", "1/min", "float32", 1))
        self._rr = link.open(events("rr", "ms", "uint16", rr_ms_per_count))

    def push(self, bpm: float, intervals: Sequence[int], arrived_ns: int) -> None:
        if bpm:
            self._rate.push([bpm], arrived_ns)
        else:
            self._link.skipped("heart rates of zero", streams=["heart_rate"])
        for interval in filter(None, intervals):
            self._rr.push([interval], arrived_ns)

"""One connection's streams, clock probes, health and onboard log."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from rigrec.driver import DeviceClock, Link, Outlet, StreamInfo
from rigrec_drivers.ble.heart import HEART_STREAMS, HeartStreams
from rigrec_drivers.movesense import protocol as gsp
from rigrec_drivers.movesense.client import Client, Refused, gsp_text

_CLOCK = DeviceClock(1000, wrap=2**32)
_PROBE_EVERY_S = 1.0
_PROBES_A_CHECKUP = 10
_TICK_NS = 1_000_000
_BEATS = "/Meas/HR"

Signals = Mapping[str, tuple[StreamInfo, Callable[[bytes], gsp.Packet]]]
"""By the device's path."""


@dataclass
class _Subscription:
    outlet: Outlet
    parse: Callable[[bytes], gsp.Packet]
    link: Link
    joiner: gsp.Joiner = field(default_factory=gsp.Joiner)

    def take(self, code: int, part: bytes, arrived_ns: int) -> None:
        self.push(self.joiner.feed(code, part, arrived_ns))

    def push(self, whole: tuple[bytes, int] | None) -> None:
        try:
            if whole:
                packet = self.parse(whole[0])
                self.outlet.push(packet.values, whole[1], packet.first_sample_ms)
        except ValueError as error:
            self.link.skipped(str(error), streams=[self.outlet.info.name])


class Live:
    def __init__(self, client: Client, link: Link, signals: Signals, *, heart_rate: bool, logs: bool) -> None:
        self._client, self._link, self._signals, self._logs = client, link, signals, logs
        self._paths = [*signals, *[_BEATS] * heart_rate]
        self._subscriptions: list[_Subscription] = []
        self._is_logging = False
        self._followed = False

    def stream(self) -> None:
        client, link = self._client, self._link
        hello = client.request("say hello", gsp.HELLO).data[1:].decode(errors="replace").split("\0")
        serial, _, _, _, firmware, *_ = *hello, *[""] * 4
        link.report(rssi_dbm=client.device.rssi_dbm)
        self._check_up()
        for info, parse in self._signals.values():
            info = replace(info, clock=_CLOCK, stamp_at="first", serial=serial, firmware=firmware)
            self._subscriptions.append(_Subscription(link.open(info), parse, link))
        for path, subscription in zip(self._signals, self._subscriptions, strict=True):
            client.request(f"stream {path}", gsp.SUBSCRIBE, gsp_text(path), subscription.take)
        if _BEATS in self._paths:
            self._heart = HeartStreams(link, rr_ms_per_count=1, serial=serial, firmware=firmware)
            client.request("stream heart rate", gsp.SUBSCRIBE, gsp_text(_BEATS), self._take_beat)
        while link.active:
            for chore in [*[self._probe] * _PROBES_A_CHECKUP, self._check_up]:
                try:
                    chore()
                except Refused:
                    if link.take_id is None:  # in a take, streams that still flow are worth more than a cure
                        raise
                client.listen(_PROBE_EVERY_S, until=lambda: link.should_log != self._followed)
                if link.should_log != self._followed:
                    self._follow_take()

    def finish(self) -> None:
        """During a take the log goes on, whatever became of the link or of this process."""
        with self._client.device.leaving():
            if self._is_logging and not self._link.should_log:
                self._client.stop_logging()
            self._client.unsubscribe()
        for subscription in self._subscriptions:
            subscription.push(subscription.joiner.flush())

    def _check_up(self) -> None:
        self._is_logging = self._logs and self._client.is_logging()
        self._follow_take()
        if level := self._client.get(gsp.BATTERY).data:
            self._link.report(battery_percent=level[0])

    def _follow_take(self) -> None:
        """A log that is running is never restarted: it holds the dropout that has just ended."""
        client, self._followed = self._client, self._link.should_log
        should_log = self._logs and self._followed
        try:
            if should_log and not self._is_logging:
                client.request("set its date", gsp.SET_UTC, (time.time_ns() // 1000).to_bytes(8, "little"))
                client.request("log these streams", gsp.CHOOSE_LOGGED, gsp_text(*self._paths, gsp.TIME))
                client.request("log", gsp.SET_LOGGER, bytes([gsp.LOGGING]))
            elif self._is_logging and not should_log:
                client.stop_logging()
            self._is_logging = should_log
            self._link.alarm("log", None)
        except Refused as refusal:
            remedy = "If its memory is full, run `rigrec recover SESSION --device NAME --erase` on a take it logged."
            self._link.alarm("log", f"{refusal} Gaps cannot be refilled. {remedy}")

    def _probe(self) -> None:
        try:
            reply = self._client.get(gsp.TIME)
            # The tick may have begun before the request left.
            self._link.probe(reply.sent_ns - _TICK_NS, gsp.parse_time_ms(reply.data), reply.arrived_ns)
        except ValueError as error:
            self._link.ignored(str(error))

    def _take_beat(self, code: int, payload: bytes, arrived_ns: int) -> None:
        try:
            self._heart.push(*gsp.parse_heart_rate(payload), arrived_ns)
        except ValueError as error:
            self._link.skipped(str(error), streams=HEART_STREAMS)

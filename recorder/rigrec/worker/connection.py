"""One call of a driver's `run`, and the Link that it is handed."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from rigrec.errors import InputError
from rigrec.model.names import without_credentials
from rigrec.model.stream import StreamInfo
from rigrec.transport import record_path as wire
from rigrec.worker.capture import traffic_log
from rigrec.worker.outlets import BaseOutlet, PacketOutlet
from rigrec.worker.uplink import Uplink

_NAP_NS = 100_000_000
_HEALTH_UNITS = {"percent": "%", "c": "degC", "dbm": "dBm", "v": "V", "bytes": "B", "s": "s", "hz": "Hz"}

PictureFactory = Callable[[str, StreamInfo], BaseOutlet]


class Connection:
    def __init__(self, device: str, uplink: Uplink, picture_outlet: PictureFactory) -> None:
        self.active = True
        self.now_ns = uplink.clock.now_ns
        self.traffic = traffic_log(device, self.now_ns)
        self.outlets: dict[str, BaseOutlet] = {}
        self._device, self._uplink, self._picture_outlet = device, uplink, picture_outlet
        self._skipped: Counter[str] = Counter()
        self._skipped_sent: Counter[str] = Counter()
        self._alarms: dict[str, str | None] = {}
        self._closed = False

    @property
    def take_id(self) -> str | None:
        return self._uplink.take_id

    @property
    def should_log(self) -> bool:
        return self._uplink.take_is_near or self._uplink.take_id is not None

    def sleep_until(self, host_ns: int) -> bool:
        # Plain sleeps cost half of what waiting on an Event does, at thousands of packets a second.
        while self.active and (left_ns := host_ns - self.now_ns()) > 0:
            if left_ns <= _NAP_NS:
                time.sleep(left_ns * 1e-9)
                break
            time.sleep(_NAP_NS * 1e-9)
        return self.active

    def sleep(self, seconds: float) -> bool:
        return self.sleep_until(self.now_ns() + round(seconds * 1e9))

    def open(self, info: StreamInfo) -> BaseOutlet:
        if self._closed:
            raise InputError("this connection to the device is over.")
        if earlier := self.outlets.get(info.name):
            earlier.close()
        stream = f"{self._device}/{info.name}"
        outlet = self._picture_outlet(stream, info) if info.is_picture else PacketOutlet(stream, info, self._uplink)
        outlet.set_watched(stream in self._uplink.publisher.wanted)
        outlet.send([(wire.OPEN, (stream, info.json))])
        self.outlets = self.outlets | {info.name: outlet}  # the tick reads it from another thread
        return outlet

    def probe(self, sent_ns: int, ticks: int, received_ns: int, clock: str = "device") -> None:
        stamps = {"at_ns": int(sent_ns), "ticks": int(ticks), "received_ns": int(received_ns)}
        self._uplink.sender.send([(wire.RECORD, {"kind": "probe", "device": self._device, "clock": clock, **stamps})])

    def report(self, **readings: float) -> None:
        for name, value in readings.items():
            units = _HEALTH_UNITS.get(name.rpartition("_")[2], "")
            outlet = self.outlets.get(name) or self.open(
                StreamInfo(name, kind="events", units=units, quantities="health", dtype="float64")
            )
            outlet.push([value], self.now_ns())

    def skipped(
        self, reason: str, count: int = 1, *, streams: Collection[str] | None = None, samples: int | None = None
    ) -> None:
        self.ignored(reason, count)
        if count <= 0:
            return
        for name, outlet in self.outlets.items():
            is_health = outlet.info.quantities[0] == "health"
            if not is_health and (streams is None or name in streams):
                outlet.record_skip(reason, samples)

    def ignored(self, reason: str, count: int = 1) -> None:
        self._skipped[reason] += int(count)

    def alarm(self, key: str, message: str | None) -> None:
        if message != self._alarms.get(key):
            self._alarms[key] = message
            self.tell(alarms={key: message and without_credentials(message)})

    def tell(self, **news: Any) -> None:
        if not self._closed:
            self._uplink.sender.send([(wire.DEVICE, {"device": self._device, **news})])

    def take_items(self) -> list[wire.Item]:
        items = [item for outlet in self.outlets.values() for item in outlet.take_items()]
        items += [item for outlet in self.outlets.values() for item in outlet.take_skip_records()]
        if self._skipped and (new := Counter(dict(self._skipped)) - self._skipped_sent):
            self._skipped_sent += new
            items.append((wire.DEVICE, {"device": self._device, "skipped": dict(new)}))
        return items

    def close(self, state: str, detail: str = "") -> None:
        self.active = False
        for outlet in self.outlets.values():
            outlet.close()
        if items := self.take_items():
            self._uplink.sender.send(items)
        self.tell(state=state, detail=without_credentials(detail))
        self._closed = True

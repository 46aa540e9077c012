"""Requests to a connected Movesense, one at a time: each that goes unanswered costs it a slot until it reboots."""

from collections.abc import Callable
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

from rigrec.driver import DeviceError
from rigrec_drivers.movesense import protocol as gsp

if TYPE_CHECKING:
    from rigrec_drivers.ble.peripheral import Notification, Peripheral

_REPLY_S = 5.0

Listener = Callable[[int, bytes, int], None]
"""Gets the code, the payload and the arrival time of each data notification."""


class Reply(NamedTuple):
    data: bytes
    sent_ns: int
    arrived_ns: int


class Refused(DeviceError):
    def __init__(self, device: object, doing: str, status: int) -> None:
        remedy = " It has no request slots left until it reboots." * (status == gsp.EXHAUSTED)
        super().__init__(f"{device} refused to {doing} (status {status}).{remedy}")
        self.status = status


class Client:
    def __init__(self, device: "Peripheral", count_ignored: Callable[[str], None] = lambda reason: None) -> None:
        if not device.has(gsp.WRITE):
            raise DeviceError(f"{device.identity} lacks the GATT SensorData Protocol. Install firmware 2.3 or later.")
        self.device, self._count_ignored = device, count_ignored
        self._listeners: dict[int, Listener] = {}
        self._references = cycle(range(1, 256))
        device.subscribe(gsp.NOTIFY)

    def request(self, doing: str, code: int, payload: bytes = b"", listener: Listener | None = None) -> Reply:
        reference = next(number for number in self._references if number not in self._listeners)
        if listener:
            self._listeners[reference] = listener
        return self._exchange(doing, bytes([code, reference]) + payload)

    def get(self, path: str) -> Reply:
        return self.request(f"give {path}", gsp.GET, gsp_text(path))

    def is_logging(self) -> bool:
        return self.get(gsp.LOGGER).data == bytes([gsp.LOGGING])

    def stop_logging(self) -> None:
        self.request("stop logging", gsp.SET_LOGGER, bytes([gsp.IDLE]))

    def reboot(self) -> None:
        try:
            self.request("reboot", gsp.SYSTEM_MODE, bytes([gsp.REBOOT]))
            self.listen(_REPLY_S)
        except Refused:
            raise
        except DeviceError:
            return  # the link falls, perhaps before the answer

    def unsubscribe(self) -> None:
        for reference in self._listeners:
            self._exchange("unsubscribe", bytes([gsp.UNSUBSCRIBE, reference]))

    def forget_listeners(self) -> None:
        self._listeners.clear()

    def listen(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        for notification in () if until() else self.device.notifications(seconds):
            self._deliver(notification)
            if until():
                return

    def _exchange(self, doing: str, command: bytes) -> Reply:
        sent_ns = self.device.now_ns()
        self.device.write(gsp.WRITE, command)
        for notification in self.device.notifications(_REPLY_S):
            data = notification.data
            if len(data) < 4 or data[:2] != bytes([gsp.REPLY, command[1]]):
                self._deliver(notification)
            elif command[0] == gsp.HELLO:  # the one reply without a status
                return Reply(data[2:], sent_ns, notification.arrived_ns)
            elif 100 <= (status := int.from_bytes(data[2:4], "little")) < 300:
                return Reply(data[4:], sent_ns, notification.arrived_ns)
            else:
                raise Refused(self.device.identity, doing, status)
        raise DeviceError(f"{self.device.identity} did not answer when asked to {doing}. Bring it nearer.")

    def _deliver(self, notification: "Notification") -> None:
        data = notification.data
        if len(data) > 2 and data[0] in (gsp.DATA, gsp.CONTINUED) and data[1] in self._listeners:
            self._listeners[data[1]](data[0], data[2:], notification.arrived_ns)
        elif data[:1] != bytes([gsp.REPLY]):  # a late answer is no loss
            self._count_ignored("foreign packets")


def gsp_text(*paths: str) -> bytes:
    return b"".join(path.encode() + b"\0" for path in paths)

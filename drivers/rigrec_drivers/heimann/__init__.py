"""A Heimann HTPA32x32d thermopile array, through the UDP firmware of Heimann's kits."""

import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

import numpy as np
from pydantic import Field

from rigrec.driver import Counter, DeviceClock, DeviceError, Driver, Link, Settings, StreamInfo
from rigrec_drivers.heimann.parser import SIDE, Frame, FrameJoiner
from rigrec_drivers.shared.datagrams import MAX_DATAGRAM_BYTES, UdpAddress, bound, route_to
from rigrec_drivers.shared.frame_period import measured_period_s

CALL, BIND, STREAM, RELEASE = (
    b"Calling HTPA series devices",
    b"Bind HTPA series device",
    b"K",
    b"x Release HTPA series device",
)

_PORT = 30444
_PATIENCE_NS = 1_500_000_000
_MEASURED_FRAMES = 12
_REPORT_EVERY_FRAMES = 100


class HeimannSettings(Settings):
    address: UdpAddress
    rate_hz: float | None = Field(default=None, ge=0.1, le=5)
    """Keep only so many frames a second. By default all, which is 8 or 9."""
    local_port: int = Field(default=0, ge=0, lt=2**16)
    """For a kit that answers only to port 30444."""


class Heimann(Driver):
    settings: HeimannSettings
    emulator = "rigrec_drivers.heimann.emulator:HeimannEmulator"

    _period_s: float | None = None

    def claims(self) -> Mapping[str, str]:
        return {"address": self.settings.address.removesuffix(f":{_PORT}")}

    def run(self, link: Link) -> None:
        here, kit = route_to(self.settings.address, _PORT)
        with bound(here, self.settings.local_port) as udp:
            udp.connect(kit)
            udp.settimeout(0.25)
            try:
                greeting = self._ask(udp, CALL, (b"HTPA series",), link)
                self._ask(udp, BIND, (b"HW Filter is", b"Device already bound"), link)
                udp.send(STREAM)
                self._record(_frames(udp, link), greeting, link)
            except ConnectionRefusedError:
                raise DeviceError(f"nothing listens at {self.settings.address}. Check the kit's address.") from None
            finally:
                with suppress(OSError):
                    udp.send(RELEASE)

    def _ask(self, udp: socket.socket, question: bytes, starts: tuple[bytes, ...], link: Link) -> str:
        deadline_ns = link.now_ns() + _PATIENCE_NS
        udp.send(question)
        while link.active and link.now_ns() < deadline_ns:
            try:
                if (answer := udp.recv(MAX_DATAGRAM_BYTES)).startswith(starts):
                    return answer.decode(errors="replace")
            except TimeoutError:
                udp.send(question)
        raise DeviceError(
            f"{self.settings.address} does not answer. Check its power and address. "
            "A kit that another computer has bound ignores this one until its power is cut."
        )

    def _record(self, frames: Iterator[Frame], greeting: str, link: Link) -> None:
        kept_hz, held = self.settings.rate_hz, list[Frame]()
        while not (kept_hz or self._period_s):
            held = list(islice(frames, _MEASURED_FRAMES))
            if len(held) < _MEASURED_FRAMES:
                return
            self._period_s = _period_s([frame.arrived_ns * 1e-9 for frame in held])
        serial, firmware = (re.search(pattern, greeting) for pattern in (r"(?<=DevID: )\d+", r"HTPA\w+ v[\w.]+"))
        outlet = link.open(
            StreamInfo(
                "temperature",
                kind="image",
                shape=(SIDE, SIDE),
                dtype="uint16",
                units="K",
                quantities="temperature",
                scale=0.1,
                rate_hz=kept_hz or 1 / (self._period_s or 1),
                # Kept frames are not evenly spaced, so each keeps its arrival, and its slot counts it.
                clock=DeviceClock(1e9) if kept_hz else None,
                counter=Counter(wrap=None, is_derived=True) if kept_hz else None,
                serial=serial[0] if serial else "",
                firmware=firmware[0] if firmware else "",
            )
        )
        last_slot = None
        for index, frame in enumerate(chain(held, frames)):
            slot = int(frame.arrived_ns * 1e-9 * kept_hz) if kept_hz else index
            if slot != last_slot:
                outlet.push(frame.decikelvin, frame.arrived_ns, frame.arrived_ns, last_slot := slot)
            if index % _REPORT_EVERY_FRAMES == 0:
                link.report(temperature_c=frame.sensor_c)


def _period_s(times_s: list[float]) -> float | None:
    """Frames have no numbers, so a step of twice the usual stands for a lost one."""
    steps_s = np.diff(times_s)
    numbers = np.cumsum(np.maximum(1, np.floor(steps_s / max(float(np.median(steps_s)), 1e-3) + 0.2)))
    return measured_period_s([0, *numbers], times_s)


def _frames(udp: socket.socket, link: Link) -> Iterator[Frame]:
    joiner, heard_ns, odd_bytes = FrameJoiner(), link.now_ns(), 0
    while link.active:
        with suppress(TimeoutError):
            datagram = udp.recv(MAX_DATAGRAM_BYTES)
            arrived_ns, odd_bytes = link.now_ns(), len(datagram)
            link.traffic(datagram)
            if frame := joiner.feed(datagram, arrived_ns):
                heard_ns, odd_bytes = link.now_ns(), 0
                yield frame
        if joiner.orphans:
            link.skipped("datagrams that make no frame", joiner.orphans)
            joiner.orphans = 0
        if link.now_ns() - heard_ns > _PATIENCE_NS:
            if odd_bytes:
                raise DeviceError(f"it sends datagrams of {odd_bytes} bytes but no frames. Check that it is a 32x32d.")
            raise DeviceError("its frames stopped. Check its power and its network.")

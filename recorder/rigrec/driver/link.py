"""What the recorder hands a running driver. Every method is safe to call from any thread."""

from collections.abc import Collection
from typing import Any, Protocol

from rigrec.model.stream import StreamInfo


class Outlet(Protocol):
    """One open stream."""

    info: StreamInfo

    def push(
        self,
        values: Any,
        arrived_ns: int,
        ticks: int | None = None,
        counter: int | None = None,
        keyframe: bool = True,
    ) -> None:
        """Hand over one packet. It never blocks, and copies `values` unless they are read-only.

        `values` is one sample or an array of them for signals, events, audio and cubes; a str for text;
        (points, channels) for a point cloud; an array for a raw image; bytes for JPEG or video.
        `ticks` and `counter` are the device's own, still wrapped, and required if the descriptor has them.
        """

    def lost(self, cause: str, samples: int | None = None) -> None:
        """Say that samples are missing before the next packet, and how many if that is known."""


class Link(Protocol):
    @property
    def active(self) -> bool:
        """False once `run` should return. Check it at least every second."""

    @property
    def take_id(self) -> str | None:
        """The take that is being recorded, if any."""

    @property
    def should_log(self) -> bool:
        """Whether the device's own log should run: from `Driver.log_lead_s` before a take until its end."""

    def now_ns(self) -> int:
        """The host's clock. Read it as soon as bytes arrive, before parsing them."""

    def sleep_until(self, host_ns: int) -> bool:
        """Wait for that time or until told to stop, and return `active`."""

    def sleep(self, seconds: float) -> bool:
        """Like `sleep_until`."""

    def open(self, info: StreamInfo) -> Outlet:
        """Declare a stream. Open one only if it will deliver, since a silent stream raises an alarm."""

    def probe(self, sent_ns: int, ticks: int, received_ns: int, clock: str = "device") -> None:
        """Record one round trip that read the device's clock."""

    def report(self, **readings: float) -> None:
        """Record and show health. Names end in their unit: battery_percent, temperature_c, rssi_dbm."""

    def skipped(
        self, reason: str, count: int = 1, *, streams: Collection[str] | None = None, samples: int | None = None
    ) -> None:
        """Count input that may have held samples, such as "garbled lines", and list it as a gap.

        Call it before pushing the packet that follows. The gap is in `streams`, by default all that are open, unless
        a stream's counter or clock shows what it lost. `samples` is how many each stream lost, if the input tells.
        """

    def ignored(self, reason: str, count: int = 1) -> None:
        """Count input that held no sample, such as "banner lines". It is no gap."""

    def traffic(self, data: bytes, source: str = "") -> None:
        """Show bytes as they came from the device. They are kept only by `rigrec check --capture`."""

    def alarm(self, key: str, message: str | None) -> None:
        """Raise an alarm that says what to do, or clear it with None."""

"""WitMotion's WT901 family on a serial port. It only listens: the sensor is set up with the maker's program."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import PositiveFloat, PositiveInt

from rigrec.driver import DeviceClock, Driver, Link, Outlet, RigPath, Settings, StreamInfo
from rigrec_drivers.shared.serial_port import chunks, open_port
from rigrec_drivers.witmotion.parser import (
    ACCEL,
    ANGLES,
    DAY_MS,
    FRAME_BYTES,
    GYRO,
    MAG,
    QUATERNION,
    Sample,
    SampleParser,
)


class Sensor(NamedTuple):
    name: str
    channels: tuple[str, ...]
    units: str
    quantity: str
    scale: float


_XYZ = ("x", "y", "z")
SENSORS = {
    ACCEL: Sensor("accel", _XYZ, "g", "accel", 16 / 32768),
    GYRO: Sensor("gyro", _XYZ, "deg/s", "gyro", 2000 / 32768),
    ANGLES: Sensor("angles", ("roll", "pitch", "yaw"), "deg", "orientation", 180 / 32768),
    MAG: Sensor("mag", _XYZ, "counts", "mag", 1),
    QUATERNION: Sensor("quaternion", ("w", *_XYZ), "", "orientation", 1 / 32768),
}
_REPORT_NS = 5_000_000_000


class WitMotionSettings(Settings):
    port: RigPath
    baud: PositiveInt = 9600
    rate_hz: PositiveFloat = 10
    """As the sensor is set; both defaults are the factory's."""


class WitMotion(Driver):
    settings: WitMotionSettings
    emulator = "rigrec_drivers.witmotion.emulator:WitMotionEmulator"

    def claims(self) -> Mapping[str, str]:
        return {"port": str(self.settings.port.resolve())}

    def run(self, link: Link) -> None:
        parser, report_ns, zeros = SampleParser(), 0, 0
        outlets: dict[int, Outlet] = {}
        with open_port(self.settings.port, self.settings.baud) as port:
            for chunk, arrived_ns in chunks(port, link):
                for sample in _parse_samples(parser, chunk, link):
                    outlets = outlets or self._open(link, sample)
                    # A gyro at rest reads exactly zero, but nothing on Earth feels no gravity at all.
                    if ACCEL in sample.words and not any(sample.words[ACCEL][:3]):
                        zeros += 1
                        continue
                    for kind, outlet in outlets.items():
                        if zeros:
                            outlet.lost("sensor silent", zeros)
                        outlet.push(sample.words[kind][: len(outlet.info.channels)], arrived_ns, sample.day_ms)
                    zeros = 0
                    if ACCEL in sample.words and arrived_ns >= report_ns:
                        link.report(temperature_c=sample.words[ACCEL][3] / 100)
                        report_ns = arrived_ns + _REPORT_NS

    def _open(self, link: Link, sample: Sample) -> dict[int, Outlet]:
        return {
            kind: link.open(
                StreamInfo(
                    sensor.name,
                    channels=sensor.channels,
                    units=sensor.units,
                    quantities=sensor.quantity,
                    dtype="int16",
                    scale=sensor.scale,
                    rate_hz=self.settings.rate_hz,
                    clock=None if sample.day_ms is None else DeviceClock(1000, wrap=DAY_MS),
                )
            )
            for kind, sensor in SENSORS.items()
            if kind in sample.words
        }


def _parse_samples(parser: SampleParser, chunk: bytes, link: Link) -> Iterator[Sample]:
    """Feeds one frame's length at a time, so that skipped bytes are reported between the right samples."""
    for offset in range(0, len(chunk), FRAME_BYTES):
        samples = parser.feed(chunk[offset : offset + FRAME_BYTES])
        if parser.skipped_bytes:
            link.skipped("bytes that are no sample", parser.skipped_bytes)
            parser.skipped_bytes = 0
        yield from samples

"""Turns the SDK's frames into a picture stream each, with a stream of exposures beside it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import Counter, DeviceClock, Link, Outlet, StreamInfo
from rigrec_drivers.realsense import sdk
from rigrec_drivers.realsense.calibration import stream_meta
from rigrec_drivers.realsense.modes import STREAM_OF_TYPE, Mode, depth_profile
from rigrec_drivers.shared.camera_heat import DepthWatch

WRAP = 2**32
"""Of the clock's microseconds, every 71.6 minutes, and of the counter."""
_CLOCK = DeviceClock(1e6, WRAP)
_COUNTER = Counter(WRAP)
_NO_CLOCK = (
    "its frames carry no device time, so their times and losses are estimated from arrival. "
    "Install the librealsense2-dkms kernel module, or use a kernel that passes on UVC metadata."
)


def metadata(frame: Any, name: str) -> int | None:
    key = getattr(sdk.load().frame_metadata_value, name)
    return int(frame.get_frame_metadata(key)) if frame.supports_frame_metadata(key) else None


def stamp_of(frame: Any) -> int | None:
    """The camera's microseconds at the start of readout."""
    stamp_us = metadata(frame, "frame_timestamp")
    if stamp_us is None and frame.frame_timestamp_domain.name == "hardware_clock":
        return round(float(frame.timestamp) * 1000)
    return stamp_us


def get_frame_counter(frame: Any) -> int | None:
    """The camera's own counter, if the kernel passes it on.

    Without it, `frame.frame_number` counts the frames that reached the SDK, and never skips a lost one:
    librealsense, src/ds/ds-timestamp.cpp.
    """
    return metadata(frame, "frame_counter")


class FrameSink:
    """Streams open at the first frame, which shows whether the kernel passes on the camera's clock and counter."""

    def __init__(
        self, link: Link, device: Any, modes: Mapping[str, Mode], meta: Mapping[str, Any], *, continuous: bool
    ) -> None:
        self._link, self._modes, self._depth_profile = link, modes, depth_profile(device, modes)
        self._meta = {**meta, "model": sdk.info(device, "name"), "sdk": sdk.version()}
        self._common: dict[str, Any] = {
            "serial": sdk.info(device, "serial_number"),
            "firmware": sdk.info(device, "firmware_version"),
            "continuous": continuous,
        }
        self._pictures: dict[str, Outlet] = {}
        self._exposures: dict[str, Outlet] = {}
        self._last_ticks: dict[str, int] = {}
        self._last_counters: dict[str, int] = {}
        self._depth_watch = DepthWatch(link) if continuous else None

    @property
    def is_open(self) -> bool:
        return bool(self._pictures)

    def mode_of(self, frame: Any) -> Mode:
        return self._modes[STREAM_OF_TYPE[frame.profile.stream_type().name]]

    def push(self, frame: Any, arrived_ns: int, stamp_us: int | None, counter: int | None) -> None:
        mode = self.mode_of(frame)
        name = mode.stream
        # A stray frame without metadata follows its predecessor. A loss before it shows at the next frame.
        if stamp_us is None and name in self._last_ticks:
            stamp_us = self._last_ticks[name] + 10**6 // mode.fps
        if counter is None and name in self._last_counters:
            counter = self._last_counters[name] + 1
        ticks = None
        if stamp_us is not None:
            ticks = self._last_ticks[name] = stamp_us % WRAP
        if counter is not None:
            counter = self._last_counters[name] = counter % WRAP

        clock = None if ticks is None else _CLOCK
        declared_counter = None if counter is None else _COUNTER
        for unopened in () if self._pictures else self._modes.values():
            self._open(unopened, clock, declared_counter)
        info = self._pictures[name].info
        if (info.clock, info.counter) != (clock, declared_counter):
            self._open(mode, clock, declared_counter)

        pixels = _pixels(frame, mode)
        self._pictures[name].push(pixels, arrived_ns, ticks, counter)
        if (exposure := metadata(frame, "actual_exposure")) is not None:
            self._push_exposure(name, frame, exposure, arrived_ns, ticks)
        if name == "depth" and self._depth_watch:
            self._depth_watch.note(pixels, arrived_ns)

    def _open(self, mode: Mode, clock: DeviceClock | None, counter: Counter | None) -> None:
        scale_m = mode.sensor.as_depth_sensor().get_depth_scale() if mode.stream == "depth" else None
        planes = {"color": (2,) if mode.format == "yuyv" else (3,)}.get(mode.stream, ())
        info = StreamInfo(
            mode.stream,
            kind="image",
            quantities=mode.stream,
            dtype=_dtype(mode),
            shape=(*mode.size[::-1], *planes),
            encoding="yuyv" if mode.format == "yuyv" else "raw",
            rate_hz=mode.fps,
            clock=clock,
            counter=counter,
            meta=self._meta | stream_meta(mode.profile, self._depth_profile, scale_m),
            **self._common,
        )
        self._pictures[mode.stream] = self._link.open(info)
        self._link.alarm("clock", None if all(o.info.clock for o in self._pictures.values()) else _NO_CLOCK)

    def _push_exposure(self, name: str, frame: Any, exposure: int, arrived_ns: int, ticks: int | None) -> None:
        if name not in self._exposures:
            info = StreamInfo(
                f"{name}_exposure",
                kind="events",
                channels=["exposure", "gain", "middle"],
                units=["", "", "us"],  # the first two are as the sensor reports them
                clock=self._pictures[name].info.clock,
                **self._common,
            )
            self._exposures[name] = self._link.open(info)
        gain, middle_us, readout_us = (
            metadata(frame, k) for k in ("gain_level", "sensor_timestamp", "frame_timestamp")
        )
        offset_us = math.nan
        if middle_us is not None and readout_us is not None:
            offset_us = (middle_us - readout_us + WRAP // 2) % WRAP - WRAP // 2
        self._exposures[name].push([exposure, math.nan if gain is None else gain, offset_us], arrived_ns, ticks)


def _dtype(mode: Mode) -> str:
    return "uint16" if mode.format in ("z16", "y16") else "uint8"


def _pixels(frame: Any, mode: Mode) -> NDArray[Any]:
    width, height = mode.size
    pixels: NDArray[Any] = np.asanyarray(frame.get_data()).view(_dtype(mode)).reshape(height, width, -1)
    if mode.stream != "color":
        return pixels[:, :, 0]
    return pixels[:, :, 2::-1] if mode.format.startswith("bgr") else pixels[:, :, :3]

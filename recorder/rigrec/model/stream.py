"""What a stream is: the descriptor that is stored beside its samples."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import InputError
from rigrec.model.names import checked_name

Kind = Literal["signal", "events", "text", "image", "video", "points", "cube", "audio"]
Encoding = Literal["raw", "yuyv", "jpeg", "h264", "hevc"]

POINT_CHANNELS = ("x", "y", "z", "velocity", "snr")
POINT_UNITS = ("m", "m", "m", "m/s", "dB")


@dataclass(frozen=True)
class DeviceClock:
    """A clock inside a device. Streams of one device that name the same clock share one fit."""

    tick_hz: float
    wrap: int | None = None
    """The count at which the ticks return to zero, such as 2**32."""
    name: str = "device"


@dataclass(frozen=True)
class Counter:
    """A device's running number. When it counts samples, a packet carries that of its first."""

    wrap: int | None = 2**32
    counts: Literal["packets", "samples"] = "packets"
    is_derived: bool = False
    """True when the driver computes it from the timestamps, so that it is no proof against loss."""


@dataclass(frozen=True)
class StreamInfo:
    """One stream of a device. `units`, `quantities`, `scale` and `offset` take one value or one a channel."""

    name: str
    _: KW_ONLY
    kind: Kind = "signal"
    channels: Sequence[str] = ()
    units: Sequence[str] = ""
    quantities: Sequence[str] = ""
    """What each channel measures: accel, gyro, mag, emg, ecg, respiration, pressure, color, depth, …"""
    dtype: str = "float32"
    shape: Sequence[int] = ()
    """Of one sample: (height, width[, 3]) for images, any for cubes, and otherwise (channels,)."""
    rate_hz: float | None = None
    """Nominal samples a second; None when they come at no regular rate."""
    scale: float | Sequence[float] = 1.0
    offset: float | Sequence[float] = 0.0
    """A value in `units` is raw * scale + offset."""
    encoding: Encoding = "raw"
    clock: DeviceClock | None = None
    counter: Counter | None = None
    stamp_at: Literal["first", "last"] = "last"
    """Which sample of a packet its ticks refer to."""
    continuous: bool = True
    """False when the stream may begin late or end early by design, as a file played once does."""
    reports_every_loss: bool = False
    """True when no sample can be lost without a call to `Outlet.lost` or a reconnection, as with markers over TCP."""
    serial: str = ""
    firmware: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict)
    """Anything JSON can hold, such as intrinsics."""

    def __post_init__(self) -> None:
        checked_name("stream name", self.name)
        self._require(self.kind in get_args(Kind), f"kind must be one of {get_args(Kind)}")
        self._require(self.encoding in get_args(Encoding), f"encoding must be one of {get_args(Encoding)}")
        self._require(self.rate_hz is None or 0 < self.rate_hz < math.inf, "rate_hz must be above 0")
        self._require(not isinstance(self.channels, str), "channels must be a list of names")
        self._require(np.dtype(self.dtype).kind in "biufc", "dtype must be numeric")
        self._require(bool(self.shape) or self.kind not in ("image", "cube"), "it needs a shape")
        is_points = self.kind == "points" and not self.channels
        channels = tuple(self.channels) or (POINT_CHANNELS if is_points else (self.name,))
        units = self.units or (POINT_UNITS if is_points else "")
        normal = {
            "channels": channels,
            "units": self._per_channel("units", units, channels),
            "quantities": self._per_channel("quantities", self.quantities, channels),
            "scale": tuple(map(float, self._per_channel("scale", self.scale, channels))),
            "offset": tuple(map(float, self._per_channel("offset", self.offset, channels))),
            "shape": tuple(map(int, self.shape)) or (len(channels),),
            "dtype": np.dtype(self.dtype).name,
            "rate_hz": self.rate_hz and float(self.rate_hz),
        }
        for key, value in normal.items():
            object.__setattr__(self, key, value)

    def _require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise InputError(f"stream {self.name!r}: {problem}.")

    def _per_channel(self, key: str, value: Any, channels: Sequence[str]) -> tuple[Any, ...]:
        values = (value,) * len(channels) if np.ndim(value) == 0 else tuple(value)
        self._require(len(values) == len(channels), f"{len(channels)} channels but {len(values)} {key}")
        return values

    @cached_property
    def is_picture(self) -> bool:
        return self.kind in ("image", "video")

    @cached_property
    def has_raw_frames(self) -> bool:
        """Whether the driver pushes pixels, which rigrec compresses."""
        return self.is_picture and self.encoding in ("raw", "yuyv")

    @cached_property
    def has_own_file(self) -> bool:
        """Pictures and sound identify people and dwarf the rest, so they are stored apart."""
        return self.is_picture or self.kind == "audio"

    @cached_property
    def is_rows(self) -> bool:
        """Whether samples are arrays of one size, which a packet may hold several of."""
        return self.kind in ("signal", "events", "cube", "audio")

    @cached_property
    def sample_bytes(self) -> int:
        """Of one row, raw image or point."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def in_units(self, raw: NDArray[Any]) -> NDArray[Any]:
        """Pictures and cubes stay as they came."""
        if "mixing" in self.meta:  # a matrix across the channels, as in an IMU's alignment
            return np.asarray((raw * np.asarray(self.scale) + self.offset) @ np.transpose(self.meta["mixing"]))
        if self.is_picture or self.kind == "cube" or (np.all(np.equal(self.scale, 1)) and not np.any(self.offset)):
            return raw
        scaled: NDArray[np.float64] = raw * np.asarray(self.scale) + np.asarray(self.offset)
        return scaled

    @property
    def layout(self) -> tuple[Any, ...]:
        """What two descriptors must agree on for their samples to form one stream."""
        values = self.kind, self.channels, self.units, self.dtype, self.shape, self.scale, self.offset
        return (
            *values,
            self.encoding,
            self.rate_hz,
            self.clock,
            self.counter,
            self.stamp_at,
            str(self.meta.get("mixing")),
        )

    @cached_property
    def json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "StreamInfo":
        fields = json.loads(text)
        fields["clock"] = fields["clock"] and DeviceClock(**fields["clock"])
        fields["counter"] = fields["counter"] and Counter(**fields["counter"])
        return cls(**fields)

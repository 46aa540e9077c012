"""Polar Measurement Data (PMD) and the standard heart rate measurement. Bad bytes raise ValueError."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigrec_drivers.ble import standard_uuid

SERVICE, CONTROL, DATA = (f"fb005c{n}-02e7-f387-1cad-8acd2d8df0c8" for n in (80, 81, 82))
HEART_RATE, BATTERY, FIRMWARE = map(standard_uuid, (0x2A37, 0x2A19, 0x2A26))

ECG, ACC = 0, 2
START, STOP = 2, 3
REPLY, STOPPED = 0xF0, 0x01
RATE, RESOLUTION, RANGE, CHANNELS, FACTOR = 0, 1, 2, 4, 5
ALREADY = 6
REFUSALS = {
    3: "it does not support that",
    8: "it does not offer that rate",
    9: "it does not offer that range",
    10: "the adapter's packets are too short. Use an adapter for Bluetooth 4.2 or later",
    12: "it is in no state to. Is another receiver streaming from it?",
    13: "it is on its charger",
}

MEASUREMENT_MASK = 0x3F
_HEADER = struct.Struct("<BQB")
_DELTA_CODED = 0x80
_LAYOUTS = {  # channels, bytes a value
    (ECG, 0): (1, 3),
    (ACC, 0): (3, 1),
    (ACC, 1): (3, 2),
    (ACC, 2): (3, 3),
    (ACC, 0x80): (3, 2),
    (ACC, 0x81): (3, 2),
}
_SETTINGS = {RATE: "H", RESOLUTION: "H", RANGE: "H", CHANNELS: "B", FACTOR: "f"}


class Frame(NamedTuple):
    measurement: int
    last_sample_ns: int
    frame_type: int
    samples: NDArray[np.int32]

    def milli_g_per_count(self, factor: float) -> float:
        """Of an acceleration frame. `factor` comes in the reply to its start."""
        return {0x80: factor * 1000, 0x81: factor}.get(self.frame_type, 1.0)


class HeartRate(NamedTuple):
    bpm: int
    has_contact: bool | None
    rr_1024ths: tuple[int, ...]


def parse_frame(data: bytes) -> Frame:
    if len(data) <= _HEADER.size:
        raise ValueError("truncated frames")
    measurement, last_ns, frame_type = _HEADER.unpack_from(data)
    if (layout := _LAYOUTS.get((measurement & MEASUREMENT_MASK, frame_type))) is None or last_ns >= 2**62:
        raise ValueError("foreign frames")
    (channels, size), body = layout, data[_HEADER.size :]
    if frame_type & _DELTA_CODED:
        samples = _undo_deltas(body, channels, size)
    elif len(body) % (channels * size):
        raise ValueError("truncated frames")
    else:
        samples = _signed(body, 8 * size, len(body) // size).reshape(-1, channels)
    return Frame(measurement & MEASUREMENT_MASK, last_ns, frame_type, samples.astype(np.int32))


def _undo_deltas(body: bytes, channels: int, size: int) -> NDArray[np.int64]:
    at = channels * size
    parts = [_signed(body[:at], 8 * size, channels)]
    while at < len(body):
        if at + 2 > len(body):
            raise ValueError("truncated frames")
        width, values = body[at], body[at + 1] * channels
        if width > 32:
            raise ValueError("garbled frames")
        start, at = at + 2, at + 2 + (width * values + 7) // 8
        parts.append(_signed(body[start:at], width, values))
    return np.concatenate(parts).reshape(-1, channels).cumsum(axis=0)


def _signed(data: bytes, width: int, count: int) -> NDArray[np.int64]:
    """Two's-complement numbers, packed from the lowest bit up."""
    if len(data) * 8 < width * count:
        raise ValueError("truncated frames")
    bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[: width * count]
    weights = 1 << np.arange(width, dtype=np.int64)
    weights[-1:] *= -1
    numbers: NDArray[np.int64] = bits.reshape(count, width) @ weights
    return numbers


def start_command(measurement: int, settings: Mapping[int, int]) -> bytes:
    return bytes([START, measurement]) + b"".join(struct.pack("<BBH", key, 1, n) for key, n in settings.items())


def parse_settings(data: bytes) -> dict[int, tuple[float, ...]]:
    """As far as they are understood: nothing gives the length of an unknown one."""
    found, at = {}, 0
    while at + 2 <= len(data) and data[at] in _SETTINGS:
        values = struct.Struct(f"<{data[at + 1]}{_SETTINGS[data[at]]}")
        if at + 2 + values.size > len(data):
            break
        found[data[at]] = values.unpack_from(data, at + 2)
        at += 2 + values.size
    return found


def parse_heart_rate(data: bytes) -> HeartRate:
    flags = data[0] if data else 0
    rate_end = 2 + (flags & 1)
    rest = rate_end + 2 * bool(flags & 8)
    if len(data) < rest or (len(data) - rest) % 2 or (len(data) > rest and not flags & 16):
        raise ValueError("garbled heart rates")
    intervals = struct.unpack_from(f"<{(len(data) - rest) // 2}H", data, rest)
    return HeartRate(int.from_bytes(data[1:rate_end], "little"), bool(flags & 2) if flags & 4 else None, intervals)

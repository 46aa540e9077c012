"""Reads SBEM, the format of a Movesense log: chunks whose layouts the file itself describes."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import LoggedStream
from rigrec_drivers.movesense.protocol import parse_heart_rate

MAGIC = b"SBEM0112"
_ESCAPE = 0xFF
_MAX_FIELDS, _MAX_DEPTH = 256, 8
_IMU = [(f"MeasIMU9.Array{sensor}.{axis}", "float32") for sensor in ("Acc", "Gyro", "Magn") for axis in "xyz"]
_ECG = [("MeasECGmV.Samples", "int16")]
_STREAMS = {"imu": ("MeasIMU9.Timestamp", _IMU), "ecg": ("MeasECGmV.Timestamp", _ECG)}
_RATE, _INTERVAL = ("MeasHR.average", "float32"), ("MeasHR.rrData", "uint16")
_TIME = [("TimeDetailed.relativeTime", "uint32"), ("TimeDetailed.utcTime", "int64")]

Field = tuple[str, str]
"""A name and a format."""


def read_streams(data: bytes) -> dict[str, LoggedStream]:
    """Raises ValueError with the cause. A log that is cut short, as by a flat battery, is read up to the cut."""
    layouts = _Layouts()
    tables: dict[str, tuple[list[Field], dict[int, bytes]]] = {}
    name_of: dict[int, str | None] = {}
    beats: dict[int, bytes] = {}
    for place, (key, payload) in enumerate(layouts.records(data)):
        fields = layouts.fields(key)
        if key not in name_of:
            name = name_of[key] = next(
                (n for n, (stamp, _) in _STREAMS.items() if fields[:1] == [(stamp, "uint32")]), None
            )
            if name and tables.setdefault(name, (fields, {}))[0] != fields:
                raise ValueError(f"its {name} changes rate")
        if name := name_of[key]:
            tables[name][1][place] = payload
        elif fields == [_RATE, *[_INTERVAL] * (len(payload) // 2 - 2)]:
            beats[place] = payload
    streams: dict[str, LoggedStream] = {}
    for name, (fields, chunks) in tables.items():
        if len(chunks) > 1:
            streams[name], ends_s = _stream(name, fields, list(chunks.values()))
            if beats and "rr" not in streams:
                # A beat has no stamp, but lies in the file between the chunks that ended before and after it.
                streams |= _heart(list(beats.values()), np.interp(list(beats), list(chunks), ends_s))
    return streams


def started_utc_ns(data: bytes) -> int | None:
    """From a log's first time record, if these bytes reach that far."""
    layouts = _Layouts()
    for key, payload in layouts.records(data):
        if len(payload) == 12 and layouts.fields(key) == _TIME:
            return int.from_bytes(payload[4:], "little") * 1000
    return None


def _stream(name: str, fields: list[Field], payloads: list[bytes]) -> tuple[LoggedStream, NDArray[np.float64]]:
    """With the time at which each chunk ends."""
    channels, held = _STREAMS[name][1], fields[1:]
    columns = [[at for at, field in enumerate(held) if field == channel] for channel in channels]
    count, dtype = len(columns[0]), np.dtype(channels[0][1]).newbyteorder("<")
    if not count or any(len(column) != count for column in columns) or count * len(channels) != len(held):
        raise ValueError(f"its {name} has a layout that rigrec does not know")
    layout = np.dtype([("ms", "<u4"), ("values", dtype, (len(held),))])
    if any(len(payload) != layout.itemsize for payload in payloads):
        raise ValueError(f"a chunk of its {name} is garbled")
    packets = np.frombuffer(b"".join(payloads), layout)
    values: NDArray[Any] = packets["values"][:, np.transpose(columns)]
    steps_ms = np.diff(packets["ms"]).astype(np.int32)  # which undoes a wrap
    first_ms = int(packets["ms"][0]) + np.r_[0, np.cumsum(steps_ms, dtype=np.int64)]
    # Nominal rates are 3% off, and single steps are rounded to 1 ms.
    usual_ms = np.sort(steps_ms)[len(steps_ms) // 2]
    period_ms = steps_ms[np.abs(steps_ms.astype(np.int64) - usual_ms) <= 2].mean() / count
    times_s = (first_ms[:, None] + np.arange(count) * period_ms) / 1000
    is_real = values.any(axis=(1, 2)) & np.isfinite(values).all(axis=(1, 2))
    stream = LoggedStream(values[is_real].reshape(-1, len(channels)), times_s[is_real].ravel(), same_clock=True)
    return stream, times_s[:, -1]


def _heart(payloads: list[bytes], times_s: NDArray[np.float64]) -> dict[str, LoggedStream]:
    """Without zeros, as they are pushed live."""
    rates, intervals = zip(*map(parse_heart_rate, payloads), strict=True)
    series: dict[str, tuple[NDArray[Any], NDArray[np.float64]]] = {
        "heart_rate": (np.array(rates, np.float32), times_s),
        "rr": (np.concatenate(intervals).astype(np.uint16), np.repeat(times_s, list(map(len, intervals)))),
    }
    return {name: LoggedStream(values[values > 0, None], at_s[values > 0]) for name, (values, at_s) in series.items()}


class _Layouts:
    def __init__(self) -> None:
        self._described: dict[int, dict[str, str]] = {}
        self._fields: dict[int, list[Field]] = {}

    def records(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        for key, payload in _chunks(data):
            if key:
                yield key, payload
            else:
                lines = payload[2:].rstrip(b"\0").decode(errors="replace").splitlines()
                self._described[int.from_bytes(payload[:2], "little")] = {line[:5]: line[5:] for line in lines}

    def fields(self, key: int, depth: int = 0) -> list[Field]:
        if key not in self._fields:
            if (tags := self._described.get(key)) is None or depth > _MAX_DEPTH:
                raise ValueError(f"it does not describe its chunks of type {key}. Only the Flash model's logs do")
            fields: list[Field] = []
            if "<FRM>" in tags:
                words = tags.get("<PTH>", "").replace("+", ".").split(".")
                fields.append((".".join(word for word in words[1:] if word != "Array"), tags["<FRM>"]))
            for child in tags["<GRP>"].split(",") if "<GRP>" in tags else ():
                if not child.isdecimal() or len(child) > 5 or len(fields) > _MAX_FIELDS:
                    raise ValueError(f"its description of type {key} is garbled")
                fields += self.fields(int(child), depth + 1)
            self._fields[key] = fields
        return self._fields[key]


def _chunks(data: bytes) -> Iterator[tuple[int, bytes]]:
    if not data.startswith(MAGIC):
        raise ValueError(f"it does not begin with {MAGIC.decode()}")
    at = len(MAGIC)
    while at + 2 <= len(data):
        try:
            key, at = (data[at], at + 1) if data[at] != _ESCAPE else (*struct.unpack_from("<H", data, at + 1), at + 3)
            size, at = (data[at], at + 1) if data[at] != _ESCAPE else (*struct.unpack_from("<I", data, at + 1), at + 5)
        except (IndexError, struct.error):
            return
        if at + size <= len(data):
            yield key, data[at : at + size]
        at += size

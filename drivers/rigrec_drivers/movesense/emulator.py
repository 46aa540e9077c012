"""A Movesense Flash on a fake BlueZ, with its logbook and the faults that its users report."""

import asyncio
import math
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rigrec_drivers.ble.emulator import BleEmulator, FakeSensor
from rigrec_drivers.movesense import protocol as gsp
from rigrec_drivers.movesense.sbem import MAGIC
from rigrec_drivers.shared.fake_packets import Packets, ecg_microvolts
from rigrec_drivers.shared.paced import noise

_SERIAL = "250230000001"
_IMU, _ECG, _BEATS = "/Meas/IMU9", "/Meas/ECG", "/Meas/HR"
_CHUNK_IDS = {_IMU: 100, _ECG: 101, gsp.TIME: 102, _BEATS: 103}
_TRUE_OVER_NOMINAL = {_IMU: 50.25 / 52, _ECG: 1.0}
_PART_BYTES = 150
_LISTED_LOGS = 4


@dataclass
class _Log:
    content: bytearray
    modified_s: int


class FakeMovesense(FakeSensor):
    services: ClassVar = {gsp.SERVICE: [gsp.WRITE, gsp.NOTIFY]}

    def __init__(self, drift_ppm: float, wrap_after_s: float | None) -> None:
        super().__init__(f"Movesense {_SERIAL}", drift_ppm)
        self.packets = {_IMU: Packets(50.25, 4, _motion), _ECG: Packets(200, 16, ecg_microvolts)}
        self.beats = Packets(1.3, 1, _beats)
        self.logs: list[_Log] = []
        self.is_logging = self.is_exhausted = self.is_full = False
        self.pieces_to_lose = 1
        """Of the coming fetches that are long enough, this many lose a piece."""
        self._booted_s = wrap_after_s or -5.0
        self.utc_offset_ns = 0
        self._logged: list[str] = []
        self._subscriptions: dict[int, str] = {}
        self._fetching: asyncio.Future[None] | None = None

    def on_disconnect(self) -> None:
        self._subscriptions.clear()
        if self._fetching:
            self._fetching.cancel()

    def reboot(self) -> None:
        self.disconnect()
        self.is_logging = self.is_exhausted = False
        self._booted_s = self.crystal.now_s() - 1

    def on_write(self, uuid: str, data: bytes) -> None:
        code, reference, payload = data[0], data[1], data[2:]
        if code == gsp.HELLO:
            reply = b"\1" + "\0".join([_SERIAL, "Movesense Flash", "", "emulator", "2.3.1", ""]).encode()
        elif self.is_exhausted and code != gsp.SYSTEM_MODE:
            reply = struct.pack("<H", gsp.EXHAUSTED)
        else:
            answer = self._obey(code, reference, payload)
            reply = struct.pack("<H", answer) if isinstance(answer, int) else struct.pack("<H", 200) + answer
        self.notify(gsp.NOTIFY, bytes([gsp.REPLY, reference]) + reply)

    def sample(self) -> float:
        now_s = self.crystal.now_s()
        for name, packets in self.packets.items():
            for first_s, _, values in packets.due(now_s):
                blocks = values.reshape(-1, 3, 3).transpose(1, 0, 2) if name == _IMU else values
                self._publish(name, struct.pack("<I", self._ms(first_s)) + blocks.tobytes())
        for _, _, [(rate, interval_ms)] in self.beats.due(now_s):
            self._publish(_BEATS, struct.pack("<fH", rate, int(interval_ms)))
        return min(packets.next_s for packets in self.packets.values())

    def start_log(self) -> None:
        self.logs.append(_Log(bytearray(MAGIC), 0))
        for key, text in _descriptors(self.packets[_IMU].size).items():
            self._log(0, struct.pack("<H", key) + text.encode() + b"\0")
        self._log(_CHUNK_IDS[gsp.TIME], struct.pack("<Iq", self._ms(self.crystal.now_s()), self._utc_ns() // 1000))
        self.is_logging = True

    def _obey(self, code: int, reference: int, payload: bytes) -> int | bytes:
        """A status, or the data of a success."""
        paths = payload.decode(errors="replace").split("\0")[:-1]
        match code:
            case gsp.GET:
                return self._resources().get(paths[0], gsp.NOT_FOUND)
            case gsp.SUBSCRIBE:
                self._subscriptions[reference] = self._tune(paths[0])
            case gsp.UNSUBSCRIBE:
                self._subscriptions.pop(reference, None)
            case gsp.FETCH:
                if not 1 <= (log_id := int.from_bytes(payload, "little")) <= len(self.logs):
                    return gsp.NOT_FOUND
                self._fetching = asyncio.ensure_future(self._send_log(reference, bytes(self.logs[log_id - 1].content)))
            case gsp.ERASE:
                self.logs, self.is_full = [], False
            case gsp.CHOOSE_LOGGED:
                self._logged = [self._tune(path) for path in paths]
            case gsp.SET_UTC:
                self.utc_offset_ns = int.from_bytes(payload, "little") * 1000 - time.time_ns()
            case gsp.SET_LOGGER if payload[0] == gsp.LOGGING:
                if self.is_full or self.is_logging:
                    return 409
                self.start_log()
            case gsp.SET_LOGGER:
                self.is_logging = False
            case gsp.SYSTEM_MODE:
                asyncio.get_running_loop().call_later(0.01, self.reboot)
                return 202
        return 200

    def _resources(self) -> dict[str, bytes]:
        listed = [struct.pack("<IIQ", n, log.modified_s, len(log.content)) for n, log in enumerate(self.logs, 1)]
        return {
            gsp.TIME: struct.pack("<QIII", self._utc_ns() // 1000, self._ms(self.crystal.now_s()), 1024, 20),
            gsp.BATTERY: bytes([87]),
            gsp.LOGGER: bytes([gsp.LOGGING if self.is_logging else gsp.IDLE]),
            gsp.LOGS: bytes([len(listed) % 256]) + b"".join(listed[:_LISTED_LOGS]),
        }

    def _tune(self, path: str) -> str:
        name = "/".join(path.split("/")[:3])
        if name in self.packets:
            rate_hz = int(path.split("/")[3])
            self.packets[name].retune(rate_hz * _TRUE_OVER_NOMINAL[name], self.crystal.now_s())
            if name == _IMU:
                self.packets[name].size = min(rate_hz // 13, 8)
        return name

    def _publish(self, name: str, payload: bytes) -> None:
        if self.is_logging and name in self._logged:
            self._log(_CHUNK_IDS[name], payload)
        for reference in (reference for reference, path in self._subscriptions.items() if path == name):
            self.notify(gsp.NOTIFY, bytes([gsp.DATA, reference]) + payload[:_PART_BYTES])
            if rest := payload[_PART_BYTES:]:
                self.notify(gsp.NOTIFY, bytes([gsp.CONTINUED, reference]) + rest)

    async def _send_log(self, reference: int, content: bytes) -> None:
        for number, offset in enumerate([*range(0, len(content), _PART_BYTES), len(content)]):
            await asyncio.sleep(0.001 * (number % 4 == 0))
            if number == 60 and self.pieces_to_lose and offset < len(content):
                self.pieces_to_lose -= 1
                continue
            header = struct.pack("<BBI", gsp.DATA + number % 2, reference, offset)
            self.notify(gsp.NOTIFY, header + content[offset : offset + _PART_BYTES])

    def _log(self, key: int, payload: bytes) -> None:
        size = bytes([len(payload)]) if len(payload) < 0xFF else struct.pack("<BI", 0xFF, len(payload))
        self.logs[-1].content += bytes([key]) + size + payload
        self.logs[-1].modified_s = self._utc_ns() // 10**9

    def _ms(self, device_s: float) -> int:
        return math.floor((device_s - self._booted_s) * 1000 + 1e-6) % 2**32

    def _utc_ns(self) -> int:
        return time.time_ns() + self.utc_offset_ns


class MovesenseEmulator(BleEmulator[FakeMovesense]):
    def make_sensor(self) -> FakeMovesense:
        return FakeMovesense(self.drift_ppm, self.wrap_after_s)

    def settings(self) -> Mapping[str, Any]:
        return {"serial": _SERIAL, "imu_rate_hz": 52, "ecg_rate_hz": 200, "heart_rate": True}

    def produced(self) -> Mapping[str, NDArray[Any]]:
        signals = {"imu": self.sensor.packets[_IMU].produced(), "ecg": self.sensor.packets[_ECG].produced()}
        beats = self.sensor.beats.produced()
        return signals | {"heart_rate": beats[:, :1], "rr": beats[:, 1:]}


def _beats(numbers: NDArray[np.int64], rate_hz: float) -> NDArray[Any]:
    """The average rate, and the last interval in ms."""
    values = noise(numbers, 2) * [2, 40] + [60 * rate_hz, 1000 / rate_hz]
    return np.column_stack([values[:, 0], values[:, 1].round()]).astype("<f4")


def _motion(numbers: NDArray[np.int64], rate_hz: float) -> NDArray[Any]:
    return np.asarray(noise(numbers, 9) * np.repeat([0.3, 2, 1], 3) + [0, 0, 9.81, 0, 0, 0, 20, 0, -45], "<f4")


def _descriptors(imu_samples: int) -> dict[int, str]:
    fields = [
        ("MeasIMU9.Timestamp", "uint32"),
        *((f"MeasIMU9.Array{sensor}.{axis}", "float32") for sensor in ("Acc", "Gyro", "Magn") for axis in "xyz"),
        ("MeasECGmV.Timestamp", "uint32"),
        ("MeasECGmV.Samples", "int16"),
        ("TimeDetailed.relativeTime", "uint32"),
        ("TimeDetailed.utcTime", "int64"),
        ("MeasHR.average", "float32"),
        ("MeasHR.rrData", "uint16"),
    ]
    groups = {20: [2, 3, 4], 21: [5, 6, 7], 22: [8, 9, 10]}
    groups[_CHUNK_IDS[_IMU]] = [1, *(key for key in (20, 21, 22) for _ in range(imu_samples))]
    groups |= {_CHUNK_IDS[_ECG]: [11, *[12] * 16], _CHUNK_IDS[gsp.TIME]: [13, 14], _CHUNK_IDS[_BEATS]: [15, 16]}
    described = {key: f"<PTH>Samples.Array.{name}\n<FRM>{form}" for key, (name, form) in enumerate(fields, 1)}
    return described | {key: "<GRP>" + ",".join(map(str, children)) for key, children in groups.items()}

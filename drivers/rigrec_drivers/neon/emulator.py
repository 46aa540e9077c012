"""A Neon and its phone on loopback: the REST interface, the time echo, RTSP, and recordings to export."""

import asyncio
import json
import struct
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import Emulator, InputError, SimulatedCrystal
from rigrec_drivers.neon import fake_export, fake_media
from rigrec_drivers.neon.fake_rtsp import FakeRtsp, Track
from rigrec_drivers.neon.streams import imu_packet
from rigrec_drivers.shared.fake_packets import Packets
from rigrec_drivers.shared.loop_thread import LoopThread
from rigrec_drivers.shared.paced import noise

_SERIAL = "123456"
_RTP_HZ = 90_000
_RECORDS_AFTER_S = {"gaze": 2.3, "imu": 1.9, "scene": 1.5}  # as in real recordings

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@dataclass
class Recording:
    epoch_ns: int
    first: dict[str, int]
    stop: dict[str, int] | None = None


class NeonEmulator(Emulator):
    def start(self) -> None:
        self.recordings: list[Recording] = []
        self.refusal = ""
        """Why the phone will not record, if it will not."""
        self._imu_packet, self._loop = imu_packet(), LoopThread("emulator")
        (sets, self._frames), self._sound = fake_media.scene(), fake_media.LiveSound()
        config = self._sound.config
        self._crystal, self._epoch_ns = SimulatedCrystal(self.drift_ppm), time.time_ns() + 2_500_000_000
        self._packets = {
            "gaze": Packets(200, 1, _gaze),
            "imu": Packets(103, 1, _head),
            "scene": Packets(30, 1, _numbers),
            "audio": Packets(fake_media.AUDIO_HZ, fake_media.AUDIO_PACKET, _numbers),
        }
        tracks = {
            "gaze": Track("gaze", "video", "com.pupillabs.gaze1", _RTP_HZ),
            "imu": Track("imu", "video", "com.pupillabs.imu1", _RTP_HZ),
            "scene": Track("world", "video", "H264", _RTP_HZ, f"packetization-mode=1;sprop-parameter-sets={sets}"),
            "audio": Track("world", "audio", "MPEG4-GENERIC", fake_media.AUDIO_HZ, f"mode=AAC-hbr;config={config}"),
        }
        self.rtsp = FakeRtsp(tracks, self._phone_ns(self.wrap_after_s or 0))
        self._writers: set[asyncio.StreamWriter] = set()
        self._servers = [self._loop.run(self._listen(serve)) for serve in (self._http, self._echo, self.rtsp.serve)]
        self._http_port, self._echo_port, self._rtsp_port = (s.sockets[0].getsockname()[1] for s in self._servers)
        self._loop.submit(self._sample())

    def stop(self) -> None:
        self._loop.call(self._hang_up, *(server.close for server in self._servers))
        self._loop.close()
        self.rtsp.udp.close()
        self._sound.close()

    def settings(self) -> Mapping[str, Any]:
        return {"address": f"127.0.0.1:{self._http_port}"}

    def drop_out(self) -> None:
        """As on Wi-Fi: datagrams vanish, and connections stall."""
        self._loop.call(self.rtsp.reachable.clear)

    def come_back(self) -> None:
        self._loop.call(self.rtsp.reachable.set)

    def reset(self) -> None:
        """The app restarts, and the phone corrects its clock."""

        def step() -> None:
            self._epoch_ns -= 2_500_000_000

        self._loop.call(self._hang_up, self._stop_recording, step)

    def produced(self) -> Mapping[str, NDArray[Any]]:
        gaze = self._packets["gaze"].produced()
        return {"gaze": gaze[:, :3], "eye_state": gaze[:, 3:], "imu": self._packets["imu"].produced()}

    def export(self) -> Path:
        """The last recording."""
        if not self.recordings:
            raise InputError("the emulated phone has made no recording.")
        recording, folder = self.recordings[-1], self.folder / "Neon Export" / f"recording-{len(self.recordings)}"
        recorded = {}
        for name, late_s in _RECORDS_AFTER_S.items():
            packets, stop = self._packets[name], (recording.stop or self._counts())[name]
            numbers = range(recording.first[name] + round(late_s * packets.rate_hz), stop)
            times_ns = np.array([recording.epoch_ns + round(packets.time_s(n) * 1e9) for n in numbers], "<i8")
            recorded[name] = times_ns, packets.produced()[numbers]
        fake_export.write(folder, _SERIAL, recorded)
        return folder

    @property
    def is_recording(self) -> bool:
        return bool(self.recordings) and self.recordings[-1].stop is None

    def _phone_ns(self, device_s: float) -> int:
        return self._epoch_ns + round(device_s * 1e9)

    def _counts(self) -> dict[str, int]:
        return {name: self._packets[name].count for name in _RECORDS_AFTER_S}

    async def _sample(self) -> None:
        while True:
            for name, packets in self._packets.items():
                for first_s, _, values in packets.due(self._crystal.now_s()):
                    phone_ns = self._phone_ns(first_s)
                    self.rtsp.send(name, self._payloads(name, values[0].tolist(), phone_ns), phone_ns)
            await asyncio.sleep(min(packets.next_s for packets in self._packets.values()) - self._crystal.now_s())

    def _payloads(self, name: str, sample: list[Any], phone_ns: int) -> list[bytes]:
        if name == "gaze":
            return [struct.pack(">ffB20f", *sample[:2], int(sample[2]) * 255, *sample[3:])]
        if name == "imu":
            parts = {"accelData": "xyz", "gyroData": "xyz", "rotVecData": "wxyz"}
            values = iter(sample)
            fields = {part: {axis: next(values) for axis in axes} for part, axes in parts.items()}
            return [self._imu_packet(tsNs=phone_ns, **fields).SerializeToString()]
        if name == "audio":
            return self._sound.payloads()
        return [part for unit in self._frames[sample[0] % 30] for part in fake_media.fragments(unit, 1400)]

    async def _listen(self, serve: Handler) -> asyncio.Server:
        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._writers.add(writer)
            with suppress(EOFError, OSError, asyncio.CancelledError):
                await serve(reader, writer)
            self._writers.remove(writer)
            writer.close()

        return await asyncio.start_server(handle, "127.0.0.1", 0)

    def _hang_up(self) -> None:
        self.rtsp.players.clear()
        for writer in self._writers:
            writer.close()

    async def _echo(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while sent := await reader.readexactly(8):
            await self.rtsp.reachable.wait()
            writer.write(sent + struct.pack(">Q", self._phone_ns(self._crystal.now_s()) // 10**6))

    async def _http(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while request := await reader.readuntil(b"\r\n\r\n"):
            await self.rtsp.reachable.wait()
            refusal, result = self._answer(request.split()[1].decode())
            body = json.dumps({"message": refusal or "Success", "result": result})
            head = f"HTTP/1.1 {400 if refusal else 200} -\r\nContent-Type: application/json"
            writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    def _answer(self, path: str) -> tuple[str, Any]:
        if path == "/api/status":
            return "", [{"model": model, "data": data} for model, data in self._status()]
        if path == "/api/recording:start":
            if refusal := "Recording running" if self.is_recording else self.refusal:
                return refusal, None
            self.recordings.append(Recording(self._epoch_ns, self._counts()))
        elif path == "/api/recording:stop_and_save" and self.is_recording:
            self._stop_recording()
        else:
            return "Not possible", None
        return "", {"id": str(len(self.recordings))}

    def _stop_recording(self) -> None:
        if self.is_recording:
            self.recordings[-1].stop = self._counts()

    def _status(self) -> list[tuple[str, dict[str, Any]]]:
        phone = {"device_id": "1", "device_name": "emulator", "ip": "127.0.0.1", "time_echo_port": self._echo_port}
        health = {"battery_level": 76, "battery_state": "OK", "memory": 90 * 10**9, "memory_state": "OK"}
        link = {"conn_type": "DIRECT", "connected": True, "ip": "127.0.0.1", "port": self._rtsp_port}
        recording = {"action": "START", "id": str(len(self.recordings)), "message": "", "rec_duration_ns": 0}
        return [
            ("Phone", {**phone, **health}),
            ("Hardware", {"module_serial": _SERIAL}),
            *(("Sensor", {"sensor": name, "params": f"camera={name}", **link}) for name in ("gaze", "imu", "world")),
            *[("Recording", recording)] * self.is_recording,
        ]


def _gaze(numbers: NDArray[np.int64], rate_hz: float) -> NDArray[Any]:
    """A point, whether the glasses are worn, and the eyes' state."""
    return np.asarray(noise(numbers, 23) * _GAZE_SPREAD + _GAZE_MEAN, "<f4")


_GAZE_SPREAD = np.array([5, 5, 0, *[0.01] * 20])
_GAZE_MEAN = np.array([80, 60, 1, 3.3, -31, 12, -35, 0, 0, 1, 3.3, 31, 12, -35, 0, 0, 1, *[0.3, -0.7, 10] * 2])


def _head(numbers: NDArray[np.int64], rate_hz: float) -> NDArray[Any]:
    return np.asarray(
        noise(numbers, 10) * np.repeat([0.02, 2, 1e-4], [3, 3, 4]) + [0, 0, 1, 0, 0, 0, 1, 0, 0, 0], "<f4"
    )


def _numbers(numbers: NDArray[np.int64], rate_hz: float) -> NDArray[Any]:
    return numbers[:, None]

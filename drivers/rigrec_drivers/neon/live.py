"""One connection to the phone: its streams, its clock, its health and its own recording."""

import asyncio
import socket
import struct
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import TYPE_CHECKING, Any

import aiohttp
from aiortsp.rtsp.errors import RTSPError
from pupil_labs.realtime_api.device import Device
from pupil_labs.realtime_api.device import DeviceError as PhoneRefusal
from pupil_labs.realtime_api.models import Status

from rigrec.driver import DeviceError, Link
from rigrec_drivers.neon import rtsp, takers
from rigrec_drivers.shared.host_port import split_address

if TYPE_CHECKING:
    from rigrec_drivers.neon import NeonSettings, PhoneRecording
from rigrec_drivers.neon.streams import GAZE_STREAMS

_STATUS_EVERY_S = 2.0
_ECHO_EVERY_S = 0.25
_RECORDING_S = 10.0
_LEAVE_S = 1.2
_MS = 1_000_000
_LINK_FAILURES = (OSError, EOFError, aiohttp.ClientError, RTSPError)


async def _persist(chore: Callable[[], Awaitable[None]]) -> None:
    """A busy phone can miss a request. Reconnecting for that would leave a gap in every stream."""
    while True:
        with suppress(DeviceError, *_LINK_FAILURES):
            await chore()
        await asyncio.sleep(_ECHO_EVERY_S)


class Live:
    def __init__(self, link: Link, settings: "NeonSettings", recording: "PhoneRecording") -> None:
        self._link, self._settings, self._recording = link, settings, recording

    async def run(self) -> None:
        work = asyncio.ensure_future(self._connected())
        while self._link.active and not (await asyncio.wait([work], timeout=0.1))[0]:
            pass
        work.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await work
        except _LINK_FAILURES as error:
            raise DeviceError(
                f"no answer from the phone at {self._settings.address} ({str(error) or 'timed out'}). "
                "Check that the Companion app is open, and shows this address."
            ) from error

    async def _connected(self) -> None:
        host, port = split_address(self._settings.address)
        # The phone names addresses of its own, but only the rig file's is ever contacted.
        self._ip = socket.gethostbyname(host)
        async with Device(self._ip, port) as phone, AsyncExitStack() as stack:
            self._phone = phone
            status = await self._status()
            jobs = [asyncio.ensure_future(_persist(self._look_after))]
            try:
                if echo_port := status.phone.time_echo_port:
                    jobs.append(asyncio.ensure_future(_persist(lambda: self._echo(echo_port))))
                await self._start_streams(stack, status, jobs)
                for job in (await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED))[0]:
                    job.result()
            finally:
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)
                if not self._link.should_log and self._recording.is_for_a_take:
                    with suppress(*_LINK_FAILURES):
                        await asyncio.wait_for(self._stop_recording(), _LEAVE_S)

    async def _start_streams(self, stack: AsyncExitStack, status: Status, jobs: list[asyncio.Task[None]]) -> None:
        link, settings = self._link, self._settings
        serial = status.hardware.module_serial.replace("unknown", "")
        sensors = {s.sensor: s for s in status.sensors if s.conn_type == "DIRECT" and s.connected and s.port}

        async def set_up(name: str, medium: str = "video") -> rtsp.Stream:
            if name not in sensors:
                raise DeviceError(f"the phone offers no {name} stream. Plug the glasses into it.")
            port, query = int(sensors[name].port or 0), sensors[name].params or ""
            return await stack.enter_async_context(rtsp.set_up(link, self._ip, port, query, medium))

        gaze, imu = await set_up("gaze"), await set_up("imu")
        scene = await set_up("world") if settings.scene else None
        audio = await set_up("world", "audio") if settings.audio and scene and scene.has_audio else None
        signals = takers.Signals(link, settings.gaze_rate_hz, serial)
        plays = [(gaze, signals.take_gaze, GAZE_STREAMS), (imu, signals.take_imu, ["imu"])]
        if scene:
            plays.append((scene, takers.Scene(link, scene.attributes, serial).take, ["scene"]))
        if audio:
            plays.append((audio, takers.Audio(link, audio.attributes, serial).take, ["audio"]))
        jobs += [asyncio.ensure_future(stream.play(take, names)) for stream, take, names in plays]

    async def _status(self) -> Status:
        try:
            return await asyncio.wait_for(self._phone.get_status(), rtsp.ANSWER_S)
        except (PhoneRefusal, aiohttp.ContentTypeError, LookupError, TypeError, ValueError) as error:
            raise DeviceError(f"{self._settings.address} answers, but not as Neon's Companion app does.") from error

    async def _look_after(self) -> None:
        link = self._link
        while True:
            status = await self._status()
            phone, should_log = status.phone, link.should_log
            link.report(battery_percent=phone.battery_level, memory_free_bytes=phone.memory)
            link.alarm("memory", None if phone.memory_state == "OK" else "the phone is nearly full. Delete recordings.")
            if self._settings.phone_recording:
                await self._follow_take(status.recording is not None and status.recording.action == "START")
            until_ns = link.now_ns() + round(_STATUS_EVERY_S * 1e9)
            while link.should_log == should_log and link.now_ns() < until_ns:
                await asyncio.sleep(0.05)

    async def _follow_take(self, is_recording: bool) -> None:
        """A recording that is running is never restarted: it holds the dropout that has just ended."""
        if not self._link.should_log:
            self._link.alarm("recording", None)
            if self._recording.is_for_a_take:
                await self._stop_recording()
            return
        self._recording.is_for_a_take = True
        try:
            refusal = None if is_recording else await self._ask(self._phone.recording_start())
        except _LINK_FAILURES:
            refusal = "no answer"
        is_fine = refusal is None or "running" in refusal.lower()
        problem = f"the phone will not record ({refusal}), so gaps cannot be refilled. See to it in the Companion app."
        self._link.alarm("recording", None if is_fine else problem)

    async def _stop_recording(self) -> None:
        await self._ask(self._phone.recording_stop_and_save())  # it refuses if someone has stopped it already
        self._recording.is_for_a_take = False

    @staticmethod
    async def _ask(request: Coroutine[Any, Any, Any]) -> str | None:
        """The phone's reason, if it refuses."""
        try:
            await asyncio.wait_for(request, _RECORDING_S)
        except PhoneRefusal as refusal:
            return str(refusal.args[-1])
        return None

    async def _echo(self, port: int) -> None:
        """The maker's estimator rounds the host's side to 1 ms too, so the exchange is made here."""
        link = self._link
        reader, writer = await asyncio.wait_for(asyncio.open_connection(self._ip, port), rtsp.ANSWER_S)
        try:
            for number in count(1):
                async with asyncio.timeout(rtsp.ANSWER_S):
                    sent_ns = link.now_ns()
                    writer.write(struct.pack(">Q", number))
                    reply = await reader.readexactly(16)
                    received_ns = link.now_ns()
                echoed, phone_ms = struct.unpack(">QQ", reply)
                if echoed != number or phone_ms * _MS >= 2**63:
                    link.ignored("garbled time echoes")
                    return
                link.probe(sent_ns - _MS, phone_ms * _MS, received_ns)  # that ms may have begun before the request
                if number % 8 == 1:
                    link.report(round_trip_s=(received_ns - sent_ns) * 1e-9)
                await asyncio.sleep(_ECHO_EVERY_S)
        finally:
            writer.close()

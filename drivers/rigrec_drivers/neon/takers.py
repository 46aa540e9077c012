"""Opens a stream's outlets, and turns its packets into samples."""

import base64
from collections.abc import Mapping
from typing import Any

import av
from pupil_labs.realtime_api.streaming.au_unit import extract_frames_from_au_packet

from rigrec.driver import DeviceError, Link, StreamInfo
from rigrec_drivers.neon import h264, streams
from rigrec_drivers.neon.rtsp import Packet

_SCENE_HZ = 30
_AAC_HZ = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)


class Signals:
    def __init__(self, link: Link, gaze_rate_hz: float, serial: str) -> None:
        self._link, self._described = link, (gaze_rate_hz, serial)
        self._outlets = {name: link.open(streams.signal(name, *self._described)) for name in ("gaze", "imu")}

    def take_gaze(self, packet: Packet) -> None:
        for name, sample in streams.parse_gaze(packet.payload).items():
            if name not in self._outlets:  # the app's settings decide whether it is sent
                self._outlets[name] = self._link.open(streams.signal(name, *self._described))
            self._outlets[name].push(sample, packet.arrived_ns, packet.phone_ns)

    def take_imu(self, packet: Packet) -> None:
        phone_ns, sample = streams.parse_imu(packet.payload)
        self._outlets["imu"].push(sample, packet.arrived_ns, phone_ns)


class Scene:
    def __init__(self, link: Link, attributes: Mapping[str, Any], serial: str) -> None:
        try:
            encoded = attributes["fmtp"]["sprop-parameter-sets"].split(",")
            units = [base64.b64decode(text).removeprefix(h264.START_CODE) for text in encoded]
            size = h264.picture_size({unit[0] & 0x1F: unit for unit in units}[h264.SPS])
        except (LookupError, ValueError) as error:
            raise DeviceError(
                f"cannot use the scene video ({error!r}). Restart the app, or set `scene = false`."
            ) from error
        sets = base64.b64encode(b"".join(h264.START_CODE + unit for unit in units)).decode()
        info = StreamInfo(
            "scene",
            kind="video",
            encoding="h264",
            quantities="color",
            dtype="uint8",
            shape=(*size, 3),
            rate_hz=_SCENE_HZ,
            clock=streams.CLOCK,
            serial=serial,
            meta={"parameter_sets": sets},
        )
        self._link, self._outlet, self._frames = link, link.open(info), h264.FrameAssembler()
        self._has_begun = False

    def take(self, packet: Packet) -> None:
        dropped, times_ns = self._frames.dropped, (packet.phone_ns, packet.arrived_ns)
        for frame in self._frames.feed(packet.payload, packet.number, packet.stamp, packet.is_last, times_ns):
            self._outlet.push(frame.annex_b, frame.arrived_ns, frame.time_ns, keyframe=frame.is_key)
            self._has_begun = True
        if self._has_begun and self._frames.dropped > dropped:  # every connection first waits for a keyframe
            count = self._frames.dropped - dropped
            self._link.skipped("video frames that could not be decoded", count, streams=["scene"])


class Audio:
    def __init__(self, link: Link, attributes: Mapping[str, Any], serial: str) -> None:
        self._decoder: Any = av.CodecContext.create("aac", "r")
        try:
            self._decoder.extradata = config = bytes.fromhex(attributes["fmtp"]["config"])
            # After 5 bits of object type come 4 of rate and 4 of channels. The decoder tells them only with a frame.
            rate_hz, channels = _AAC_HZ[(config[0] << 1 | config[1] >> 7) & 15], config[1] >> 3 & 15
            self._decoder.open()
        except (LookupError, ValueError, av.FFmpegError) as error:
            raise DeviceError(f"cannot use the audio ({error!r}). Restart the app, or set `audio = false`.") from error
        info = StreamInfo(
            "audio",
            kind="audio",
            channels=[f"audio_{number}" for number in range(1, channels + 1)],
            quantities="audio",
            rate_hz=rate_hz,
            clock=streams.CLOCK,
            stamp_at="first",
            serial=serial,
        )
        self._outlet = link.open(info)
        self._next_number: int | None = None

    def take(self, packet: Packet) -> None:
        info, phone_ns = self._outlet.info, packet.phone_ns
        try:
            units = filter(None, extract_frames_from_au_packet(packet.payload))
            frames = [frame for unit in units for frame in self._decoder.decode(av.Packet(unit))]
        except av.FFmpegError:
            frames = []
        if not frames or any((f.sample_rate, f.layout.nb_channels) != (info.rate_hz, *info.shape) for f in frames):
            raise ValueError("garbled audio packets")
        follows, self._next_number = packet.number == self._next_number, (packet.number + 1) % 2**16
        for at, frame in enumerate(frames):
            if follows or at:  # AAC frames overlap, so the first after a loss does not decode to the true sound
                self._outlet.push(frame.to_ndarray().T, packet.arrived_ns, phone_ns)
            phone_ns += frame.samples * 10**9 // frame.sample_rate

"""Webcams and RTSP cameras, through PyAV. Packets are stored as they came, never decoded."""

import base64
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rigrec.driver import DeviceClock, DeviceError, Driver, Finding, Link, Outlet, StreamInfo, require
from rigrec_drivers.camera.settings import CameraSettings

BY_ID = Path("/dev/v4l/by-id")
_OPEN_S, _READ_S = 8.0, 2.5
_MOST_REORDERED = 5
_ENCODINGS: dict[str, dict[str, Any]] = {
    "mjpeg": {"kind": "image", "encoding": "jpeg"},
    "rawvideo": {"kind": "image", "encoding": "yuyv"},
    "h264": {"kind": "video", "encoding": "h264"},
    "hevc": {"kind": "video", "encoding": "hevc"},
}


class Camera(Driver):
    settings: CameraSettings
    own_worker = True
    startup_s = 15.0  # a network camera is silent until its next keyframe
    emulator = "rigrec_drivers.camera.emulator:RtspEmulator"
    _rate_hz: float | None = None

    def claims(self) -> Mapping[str, str]:
        return {"device": str(self.settings.device.resolve())} if self.settings.device else {}

    def check(self) -> Iterator[Finding]:
        if (device := self.settings.device) and not device.exists():
            yield Finding(f"there is no {device}. Plug the camera in; `rigrec devices` lists those attached.")
        elif device and not os.access(device, os.R_OK | os.W_OK):
            yield Finding(f"this account may not open {device}. Join the group video, and log in again.")

    @classmethod
    def discover(cls) -> Iterator[Mapping[str, Any]]:
        for path in sorted(BY_ID.glob("*-video-index0")):
            if "RealSense" not in path.name and "Kinect" not in path.name:  # they have drivers of their own
                yield {"device": str(path), "size": [1280, 720], "fps": 30}

    def run(self, link: Link) -> None:
        av = require("av", "video")
        for finding in self.check():
            raise DeviceError(finding.message)
        try:
            with av.open(**self._source(), timeout=(_OPEN_S, _READ_S)) as container:
                self._stream(container, link)
        except av.FFmpegError as error:  # whose own text holds the URL
            keys = "`url`, with its user and password" if self.settings.url else "`format`, `size` and `fps`"
            raise DeviceError(f"{self.settings.place}: {error.strerror}. Check its link, and {keys}.") from None
        if link.active:
            raise DeviceError(f"{self.settings.place} stopped sending. Check its link.")

    def _source(self) -> dict[str, Any]:
        settings = self.settings
        if settings.url:
            options = {"rtsp_transport": settings.transport, "allowed_media_types": "video"}
            return {"file": settings.url.get_secret_value(), "format": "rtsp", "options": options}
        options = {"input_format": settings.format}
        options |= {"video_size": "{}x{}".format(*settings.size)} if settings.size else {}
        options |= {"framerate": str(settings.fps)} if settings.fps else {}
        return {"file": str(settings.device), "format": "v4l2", "options": options}

    def _stream(self, container: Any, link: Link) -> None:
        if not container.streams.video:
            raise DeviceError(f"{self.settings.place} offers no video. Check the path in `url`.")
        video = container.streams.video[0]
        outlet = link.open(self._described(video))
        first = None
        for number, packet in enumerate(container.demux(video)):
            arrived_ns = link.now_ns()
            if not link.active or (not packet.size and packet.pts is None):  # PyAV's mark of the end
                return
            if number == 0 and packet.pts is None:  # FFmpeg's parser drops this stamp, often a keyframe's
                first = packet, arrived_ns
                continue
            if first and packet.pts is not None:
                first[0].pts = _first_pts(packet.pts, outlet.info)
                _push(outlet, *first, link)
            first = None
            _push(outlet, packet, arrived_ns, link)

    def _described(self, video: Any) -> StreamInfo:
        settings, codec = self.settings, video.codec_context
        if codec is None or codec.name not in _ENCODINGS:
            name = codec.name if codec else "an unknown format"
            raise DeviceError(f"{settings.place} sends {name}. Set it to H.264, HEVC or MJPEG.")
        if codec.name == "rawvideo" and codec.pix_fmt != "yuyv422":  # FFmpeg falls back to any raw format
            raise DeviceError(f"{settings.place} sends {codec.pix_fmt}, not yuyv422. Have it send MJPEG or H.264.")
        if not codec.width:
            raise DeviceError(f"{settings.place} sent no keyframe. Set its keyframe interval to 2 s or less.")
        if settings.size not in (None, (codec.width, codec.height)):  # V4L2 picks the nearest in silence
            raise DeviceError(f"{settings.place} does not offer that size. Use size = {[codec.width, codec.height]}.")
        # A rate guessed afresh at each connection could differ, and split the stream.
        found_hz = video.average_rate if settings.device else settings.fps or codec.framerate or video.guessed_rate
        self._rate_hz = self._rate_hz or float(found_hz or settings.fps or 0)
        if not self._rate_hz:
            raise DeviceError(f"{settings.place} does not tell its frame rate. Set `fps`.")
        stored = _ENCODINGS[codec.name]
        parameter_sets = base64.b64encode(codec.extradata or b"").decode()
        return StreamInfo(
            "color",
            quantities="color",
            dtype="uint8",
            shape=(codec.height, codec.width, 2 if stored["encoding"] == "yuyv" else 3),
            rate_hz=self._rate_hz,
            clock=DeviceClock(float(1 / video.time_base)),
            serial=settings.serial,
            meta={"parameter_sets": parameter_sets} if stored["kind"] == "video" else {},
            **stored,
        )


def _first_pts(second_pts: int, info: StreamInfo) -> int:
    """FFmpeg counts from the first frame, unless the camera named another origin."""
    assert info.clock and info.rate_hz
    period = info.clock.tick_hz / info.rate_hz
    return 0 if 0.5 < abs(second_pts) / period < _MOST_REORDERED + 0.5 else round(second_pts - period)


def _push(outlet: Outlet, packet: Any, arrived_ns: int, link: Link) -> None:
    info = outlet.info
    is_raw = info.encoding == "yuyv"
    # A V4L2 frame that USB damaged arrives empty, as a webcam's first often does.
    if packet.pts is None or not packet.size or (is_raw and packet.size != info.sample_bytes):
        link.skipped("frames without a time" if packet.pts is None else "incomplete frames")
        outlet.lost("damaged frame", 1)
    elif is_raw:
        outlet.push(np.frombuffer(bytes(packet), np.uint8).reshape(info.shape), arrived_ns, packet.pts)
    else:
        outlet.push(packet, arrived_ns, packet.pts, keyframe=packet.is_keyframe or info.kind == "image")

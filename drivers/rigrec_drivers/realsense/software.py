"""The emulator's half inside the worker: a software device of the real SDK, fed as a script says."""

import threading
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec_drivers.realsense import sdk
from rigrec_drivers.shared.camera_stage import Script, pattern, plugged_scripts

# The SDK's stream type, its format, and bytes a pixel.
_STREAMS = {
    "depth": ("depth", "z16", 2),
    "color": ("color", "yuyv", 2),
    "ir": ("infrared", "y8", 1),
    "confidence": ("confidence", "raw8", 1),
}
_EXPOSURE_US = 8000
_POOL_FRAMES = 16


def streams_of(script: Script) -> list[str]:
    return list(script.files) or [name for name in _STREAMS if name != "confidence" or script.model == "L515"]


def frames_of(script: Script, stream: str) -> NDArray[Any]:
    if stream in script.files:
        frames: NDArray[Any] = np.load(script.files[stream], mmap_mode="r")
        return frames
    shape = (*script.size[::-1], *((2,) if stream == "color" else ()))
    return pattern(stream, shape, "uint16" if stream == "depth" else "uint8")


def software_devices(folder: str) -> list[Any]:
    return [_camera(path).device for path in plugged_scripts(folder)]


@cache
def _camera(path: Path) -> "SoftwareCamera":
    return SoftwareCamera(path)


class SoftwareCamera:
    def __init__(self, path: Path) -> None:
        self._rs = rs = sdk.load()
        self._path, script = path, Script.read(path)
        is_l515 = script.model == "L515"
        self.device = rs.software_device()
        facts = {"name": f"Emulated {script.model}", "serial_number": script.serial}
        for key, text in (facts | {"product_line": "L500" if is_l515 else "D400"}).items():
            field = getattr(rs.camera_info, key)
            (self.device.update_info if self.device.supports(field) else self.device.register_info)(field, text)

        self._depth, color = self.device.add_sensor("Depth"), self.device.add_sensor("RGB Camera")
        self._depth.add_read_only_option(rs.option.depth_units, 0.00025 if is_l515 else 0.001)
        self._laser = rs.option.lld_temperature if is_l515 else rs.option.projector_temperature
        self._add_option(self._laser, -40, 125, script.temperature_c)
        self._add_option(rs.option.inter_cam_sync_mode, 0, 1 if is_l515 else 260, 0)
        self._add_option(rs.option.laser_power, 0, 360, 150)
        self._sensors = {stream: color if stream == "color" else self._depth for stream in streams_of(script)}
        self._profiles = {stream: self._add_stream(stream, uid, script) for uid, stream in enumerate(self._sensors)}
        for stream, profile in self._profiles.items():
            if stream != "depth":
                placing = rs.extrinsics()
                placing.rotation = [1, 0, 0, 0, 1, 0, 0, 0, 1]
                placing.translation = [-0.015 if stream == "color" else 0, 0, 0]
                profile.register_extrinsics_to(self._profiles["depth"], placing)
        self._received_counts = dict.fromkeys(self._sensors, 0)
        threading.Thread(target=self._feed, args=[script], name="emulated camera", daemon=True).start()

    def _add_option(self, option: Any, low: float, high: float, value: float) -> None:
        limits = self._rs.option_range()
        limits.min, limits.max, limits.default, limits.step = low, high, value, 1
        self._depth.add_option(option, limits, True)

    def _add_stream(self, stream: str, uid: int, script: Script) -> Any:
        rs, (width, height), (kind, form, pixel_bytes) = self._rs, script.size, _STREAMS[stream]
        lens, video = rs.intrinsics(), rs.video_stream()
        lens.width, lens.height, lens.ppx, lens.ppy = width, height, width / 2, height / 2
        lens.fx = lens.fy = width * (0.72 if stream == "color" else 0.5)
        lens.model = rs.distortion.brown_conrady
        video.type, video.fmt, video.bpp = getattr(rs.stream, kind), getattr(rs.format, form), pixel_bytes
        video.index, video.uid, video.fps = int(stream == "ir" and script.model != "L515"), uid, script.fps
        video.width, video.height, video.intrinsics = width, height, lens
        return self._sensors[stream].add_video_stream(video).as_video_stream_profile()

    def _feed(self, script: Script) -> None:
        frames = {stream: frames_of(script, stream) for stream in self._sensors}
        number, notices = script.next_frame(), script.notices
        while True:
            time.sleep(script.wait_s(number))
            try:
                script = Script.read(self._path)
            except FileNotFoundError:  # the emulator has ended
                return
            active = {p.unique_id() for sensor in set(self._sensors.values()) for p in sensor.get_active_streams()}
            if not (active and script.is_plugged):
                time.sleep(0.1)
                number = script.next_frame()
                continue
            self._depth.set_option(self._laser, script.temperature_c)
            if script.notices > notices:
                notice, notices = self._rs.software_notification(), script.notices
                notice.category = self._rs.notification_category.hardware_error
                notice.description = notice.serialized_data = ""  # the binding keeps no text
                self._depth.on_notification(notice)
            for stream, profile in self._profiles.items():
                if profile.unique_id() in active and number % 100 >= script.dropped_percent:
                    pixels = frames[stream][number % len(frames[stream])]
                    self._send(stream, pixels * 0 if script.is_blind and stream == "depth" else pixels, number, script)
            number += 1

    def _send(self, stream: str, pixels: NDArray[Any], number: int, script: Script) -> None:
        rs, sensor, stamp_us = self._rs, self._sensors[stream], script.stamp_us(number) % 2**32
        sensor.set_option(rs.option.frames_queue_size, _POOL_FRAMES)  # as on a camera; a start lifts the limit
        frame, keys = rs.software_video_frame(), rs.frame_metadata_value
        self._received_counts[stream] += 1
        if script.metadata == "full":
            # The counter restarts with the clock, but does not wrap with it.
            frame.frame_number = max(0, number - script.reset_frame)
            sensor.set_metadata(keys.frame_counter, frame.frame_number)
            sensor.set_metadata(keys.sensor_timestamp, stamp_us - _EXPOSURE_US // 2)
            sensor.set_metadata(keys.actual_exposure, _EXPOSURE_US)
        else:
            # The SDK numbers the frames that it receives: librealsense, src/ds/ds-timestamp.cpp.
            frame.frame_number = self._received_counts[stream]
        if script.metadata != "none":
            sensor.set_metadata(keys.frame_timestamp, stamp_us)
            frame.timestamp, frame.domain = stamp_us / 1000, rs.timestamp_domain.hardware_clock
        else:
            frame.timestamp, frame.domain = time.time() * 1000, rs.timestamp_domain.system_time
        frame.bpp = _STREAMS[stream][2]
        frame.stride, frame.pixels = frame.bpp * script.size[0], pixels.reshape(-1).view(np.uint8)
        frame.profile = self._profiles[stream]
        sensor.on_video_frame(frame)

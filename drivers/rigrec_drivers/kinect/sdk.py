"""Loads pyk4a, and opens a Kinect by its serial number."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rigrec.driver import DeviceError, Link, require
from rigrec_drivers.kinect.settings import KinectSettings

EMULATOR_VARIABLE = "RIGREC_EMULATED_KINECT"


def emulated_folder() -> str | None:
    return os.environ.get(EMULATOR_VARIABLE)


def load() -> Any:
    try:
        k4a = require("pyk4a", "kinect")
    except ImportError as error:
        raise DeviceError(
            f"{error} That needs the Azure Kinect SDK (libk4a1.4-dev). Without it, run `rigrec camera-env` "
            "and add the `python` line that it prints to this device's table."
        ) from error
    if sys.version_info < (3, 12):
        _make_none_immortal()
    if folder := emulated_folder():
        from rigrec_drivers.kinect.software import install

        install(k4a, folder)
    return k4a


def _make_none_immortal() -> None:
    """Set None's reference count so high that it cannot reach zero, as Python 3.12 does itself.

    pyk4a 1.5.0 returns None without taking a reference, for an empty IMU queue and for each image that a capture
    lacks (pyk4a.cpp, lines 381, 892, 929 and 966). Python 3.11 aborts once the count is zero, after about 18,000 calls.
    """
    ctypes.c_ssize_t.from_address(id(None)).value = sys.maxsize // 2


@contextmanager
def started(settings: KinectSettings, link: Link) -> Iterator[Any]:
    camera = _opened(settings, link)
    try:
        has_in, has_out = camera.sync_jack_status
        if not {"subordinate": has_in, "master": has_out}.get(settings.sync, True):
            jack = "Sync Out" if settings.sync == "master" else "Sync In"
            raise DeviceError(f"it is a {settings.sync}, but its {jack} jack is empty. Plug it in, or remove `sync`.")
        camera.start()
        yield camera
    finally:
        (camera.stop if camera.is_running else camera.close)()


def _opened(settings: KinectSettings, link: Link) -> Any:
    k4a, others = load(), []
    for index in range(k4a.connected_device_count()):
        camera = k4a.PyK4A(_config(k4a, settings), index, thread_safe=False)  # or it keeps the GIL while it waits
        try:
            camera.open()
        except k4a.K4AException:
            others.append("one that is in use or may not be opened")
            continue
        if camera.serial == settings.serial:
            return camera
        others.append(camera.serial)
        camera.close()
    link.sleep(0.5)  # a search keeps each camera from its own worker for a moment
    raise DeviceError(
        f"no Kinect has the serial number {settings.serial} (found: {', '.join(others) or 'none'}). "
        "Check its power, its cable and `serial` in the rig file, and run `rigrec check`."
    )


def _config(k4a: Any, settings: KinectSettings) -> Any:
    has_both = "off" not in (settings.color, settings.depth)
    return k4a.Config(
        color_resolution=k4a.ColorResolution["OFF" if settings.color == "off" else f"RES_{settings.color.upper()}"],
        color_format=k4a.ImageFormat.COLOR_MJPG,
        depth_mode=k4a.DepthMode[settings.depth.upper()],
        camera_fps=k4a.FPS[f"FPS_{settings.fps}"],
        synchronized_images_only=False,  # or the partner of a lost picture is thrown away too
        depth_delay_off_color_usec=settings.depth_delay_us * has_both,
        wired_sync_mode=k4a.WiredSyncMode[settings.sync.upper()],
        subordinate_delay_off_master_usec=settings.subordinate_delay_us,
    )

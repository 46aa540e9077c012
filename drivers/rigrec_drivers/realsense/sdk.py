"""Loads pyrealsense2, in either of its generations, and finds cameras with it."""

import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from rigrec.driver import DeviceError, Link, require
from rigrec_drivers.shared.camera_usb import UsbDevice, usb_devices

EMULATOR_VARIABLE = "RIGREC_EMULATED_REALSENSE"
_INTEL, _L515 = 0x8086, 0x0B64
_CAMERA_ENV_REMEDY = (
    "Run `rigrec camera-env`, which installs pyrealsense2 2.54.2.5684 on Python 3.11, "
    "and add the `python` line that it prints to this device's table."
)
_L515_REMEDY = f"{_CAMERA_ENV_REMEDY} `rigrec devices --python PATH` searches with that interpreter."


def load() -> Any:
    if module := sys.modules.get("pyrealsense2"):
        return module
    try:
        return require("pyrealsense2", "realsense")
    except ImportError as error:
        if _has_l515():
            raise DeviceError(f"an L515 is attached, but pyrealsense2 cannot be imported. {_L515_REMEDY}") from error
        if sys.version_info >= (3, 15):
            raise DeviceError(
                "pyrealsense2 has no build for Python 3.15 or later. "
                f"{_CAMERA_ENV_REMEDY} Or install rigrec with its 'realsense' extra on Python 3.14."
            ) from error
        raise


def version() -> str:
    return str(getattr(load(), "__version__", "2.54"))  # which that release lacks


@cache
def context() -> Any:
    try:
        return load().context('{"dds":{"enabled":false}}')  # else it may search the network
    except TypeError:  # releases that take no settings have no DDS
        return load().context()


def emulated_folder() -> str | None:
    return os.environ.get(EMULATOR_VARIABLE)


def on_usb() -> list[UsbDevice]:
    return [device for device in usb_devices(_INTEL) if "RealSense" in device.name]


def info(device: Any, key: str) -> str:
    field = getattr(load().camera_info, key)
    return str(device.get_info(field)) if device.supports(field) else ""


def attached() -> dict[str, Any]:
    """By serial number."""
    if folder := emulated_folder():
        from rigrec_drivers.realsense.software import software_devices

        return {info(device, "serial_number"): device for device in software_devices(folder)}
    devices, found = context().query_devices(), {}
    for index in range(len(devices)):
        with suppress(RuntimeError):  # one that cannot be opened must not hide the others
            device = devices[index]
            found[info(device, "serial_number")] = device
    return found


def find(serial: str, link: Link) -> Any:
    devices = attached()
    for its_serial, device in devices.items():
        if its_serial.casefold() == serial.casefold():
            return device
    link.sleep(1)  # a search opens every camera on the host, so do not search again at once
    remedy = l515_advice() or "Check its cable, and `serial` in the rig file."
    raise DeviceError(f"no RealSense has the serial number {serial} (found: {', '.join(devices) or 'none'}). {remedy}")


def l515_advice() -> str | None:
    if _has_l515() and tuple(map(int, version().split(".")[:2])) >= (2, 55):
        return f"An L515 is attached, which pyrealsense2 {version()} no longer supports. {_L515_REMEDY}"
    return None


def _has_l515() -> bool:
    return bool(usb_devices(_INTEL, [_L515]))

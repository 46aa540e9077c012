"""Neon's signals, as both the live link and the phone's files hold them. Bad bytes raise ValueError."""

import math
import struct
from functools import cache
from typing import Any

from rigrec.driver import DeviceClock, StreamInfo, require

CLOCK = DeviceClock(1e9)
"""The phone's Unix time."""

_SIDES = ("left", "right")
_EYE = [("pupil_diameter", "mm"), *((f"eyeball_{a}", "mm") for a in "xyz"), *((f"optical_axis_{a}", "") for a in "xyz")]
_LID = [("upper_lid", "rad"), ("lower_lid", "rad"), ("aperture", "mm")]
_CHANNELS = {
    "gaze": [("x", "px", "gaze"), ("y", "px", "gaze"), ("worn", "", "")],
    "gaze_by_eye": [(f"{side}_{axis}", "px", "gaze") for side in _SIDES for axis in "xy"],
    "eye_state": [(f"{side}_{n}", unit, "eye_state") for part in (_EYE, _LID) for side in _SIDES for n, unit in part],
    "imu": [
        *((f"accel_{axis}", "m/s^2", "accel") for axis in "xyz"),
        *((f"gyro_{axis}", "deg/s", "gyro") for axis in "xyz"),
        *((f"quaternion_{part}", "", "orientation") for part in "wxyz"),
    ],
}
GAZE_STREAMS = ["gaze", "gaze_by_eye", "eye_state"]
"""The streams that one gaze packet can hold."""
EYE_STATE_CHANNELS = len(_CHANNELS["eye_state"])
_IMU_HZ = 100  # in steps of 8 or 10.7 ms, in real recordings
_GAZE_LENGTHS = (9, 17, 25, 65, 89, 105)


def signal(name: str, gaze_rate_hz: float, serial: str) -> StreamInfo:
    channels, units, quantities = zip(*_CHANNELS[name], strict=True)
    return StreamInfo(
        name,
        channels=channels,
        units=units,
        quantities=quantities,
        # Real recordings hold g, though the maker's client says m/s^2 of the same message.
        scale=[9.80665 if quantity == "accel" else 1 for quantity in quantities],
        rate_hz=_IMU_HZ if name == "imu" else gaze_rate_hz,
        clock=CLOCK,
        serial=serial,
    )


def parse_gaze(payload: bytes) -> dict[str, list[float]]:
    """One sample of each stream that the payload's length says it holds."""
    if len(payload) not in _GAZE_LENGTHS or payload[8] not in (0, 255):
        raise ValueError("gaze packets of an unknown form")
    x, y, worn, *rest = struct.unpack(f">ffB{(len(payload) - 9) // 4}f", payload)
    samples = {"gaze": [x, y, float(worn == 255)]}
    if len(rest) in (2, 4, 24):
        samples["gaze_by_eye"] = [x, y, *rest][-4:]
    if len(rest) >= 14:
        samples["eye_state"] = [*rest, *[math.nan] * 6][:EYE_STATE_CHANNELS]
    return samples


def parse_imu(payload: bytes) -> tuple[int, list[float]]:
    """The phone's time in ns, and the sample."""
    packet = imu_packet()()
    try:
        packet.ParseFromString(payload)
    except require("google.protobuf.message", "neon").DecodeError as error:
        raise ValueError("garbled IMU packets") from error
    accel, gyro, turn = packet.accelData, packet.gyroData, packet.rotVecData
    values = [accel.x, accel.y, accel.z, gyro.x, gyro.y, gyro.z, turn.w, turn.x, turn.y, turn.z]
    if not 0 < packet.tsNs < 2**63 or not all(map(packet.HasField, ("accelData", "gyroData", "rotVecData"))):
        raise ValueError("garbled IMU packets")
    if not any(values[:6]):
        raise ValueError("IMU packets of zeros")
    return packet.tsNs, values


@cache
def imu_packet() -> Any:
    """The maker's protobuf class."""
    return require("pupil_labs.neon_recording.timeseries.imu.imu_pb2", "neon").ImuPacket

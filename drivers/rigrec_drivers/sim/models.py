"""What each simulated device measures, at the DARai rig's rates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import StreamInfo
from rigrec_drivers.sim import scene, world
from rigrec_drivers.sim.world import Array

Model = Literal[
    "kinect", "l515", "microphone", "wrist-imu", "floor-imu", "emg", "insole", "biomonitor", "eye-tracker",
    "radar", "mmwave", "thermopile", "air", "light", "counter",
]  # fmt: skip

_GRAVITY = 9.81
_WEIGHT_N = 700.0
_CHIRPS, _CHIRP_SAMPLES = 64, 128


@dataclass(frozen=True)
class Moment:
    """The samples of one packet."""

    t: Array
    numbers: NDArray[np.int64]
    side: str
    seed: int

    def noise(self, channels: int) -> Array:
        return world.noise(self.numbers, channels, self.seed)


@dataclass(frozen=True)
class Sensor:
    info: StreamInfo
    packet_samples: int
    measure: Callable[[Moment], Any]


def _wrist(m: Moment) -> Array:
    phase, effort, hit = world.stride(m.t, m.side), world.effort(m.t), world.clap(m.t, 0.1)
    angle = -0.4 * effort * np.sin(phase)  # the arm swings against its leg
    zero = np.zeros_like(angle)
    accel = [_GRAVITY * np.sin(angle), 25 * hit, _GRAVITY * np.cos(angle) + 2 * world.heel_strike(m.t)]
    gyro = [zero, np.degrees(-0.4 * effort * 5.76 * np.cos(phase)), 90 * hit]
    mag = [45 * np.cos(angle + 1.1), zero + 5, -45 * np.sin(angle + 1.1)]
    return np.asarray(np.column_stack([*accel, *gyro, *mag]) + m.noise(9) * np.repeat([0.03, 0.2, 0.4], 3))


def _floor(m: Moment) -> Array:
    return np.outer(0.3 * world.heel_strike(m.t), [0.1, 0.1, 1]) + [0, 0, _GRAVITY] + 0.005 * m.noise(3)


def _emg(m: Moment) -> Array:
    drive = world.effort(m.t) * np.maximum(0, np.sin(world.stride(m.t, m.side))) ** 2
    return np.asarray((5 + 180 * drive + 900 * world.clap(m.t, 0.05))[:, None] * m.noise(1))


def _insole(m: Moment) -> Array:
    roll = 0.5 - 0.45 * world.effort(m.t) * np.cos(world.stride(m.t, m.side))  # heel to toe
    zones = np.exp(-(((np.linspace(0, 1, 8) - roll[:, None]) / 0.4) ** 2))
    force = zones / zones.sum(axis=1, keepdims=True) * (_WEIGHT_N * world.load(m.t, m.side))[:, None]
    pressed: Array = force + 0.5 * m.noise(8)
    return pressed


def _chest(m: Moment) -> Array:
    heart_hz = world.heart_hz(m.t)
    columns = [world.ecg_mv(m.t), world.breath(m.t), 60 * heart_hz, np.full_like(m.t, 15), 1000 / heart_hz]
    return np.column_stack(columns) + m.noise(5) * [0.01, 0.01, 0, 0, 0]


def _sound(m: Moment) -> Array:
    steps = 900 * world.heel_strike(m.t) * np.sin(2 * np.pi * 90 * m.t)
    samples: Array = steps[:, None] + (40 + 12_000 * world.clap(m.t, 0.015))[:, None] * m.noise(1)
    return np.clip(samples, -32768, 32767)


def _gaze(m: Moment) -> Array:
    fixation = world.noise((m.t / 0.35).astype(np.int64), 2, m.seed)
    return [640, 360] + fixation * [160, 80] + 2 * m.noise(2)


def _head(m: Moment) -> Array:
    bob, turn = world.effort(m.t) * np.sin(2 * world.stride(m.t, "left")), world.position_m(m.t)
    moved = np.outer(bob, [0.3, 0, 1.5, 4, 0, 0]) + np.outer(turn * world.effort(m.t), [0, 0, 0, 0, 0, 20])
    return np.asarray(moved + [0, 0, _GRAVITY, 0, 0, 0] + m.noise(6) * np.repeat([0.02, 0.2], 3))


def _cube(m: Moment) -> Array:
    """A wall and the participant as beat tones, whose phase follows the range from chirp to chirp."""
    range_m = np.hypot(2.4, world.position_m(m.t[0] + np.arange(_CHIRPS) * 3e-4) + 1)[:, None]
    fast, antenna = np.arange(_CHIRP_SAMPLES) / _CHIRP_SAMPLES, np.arange(3)[:, None, None]
    echo = 300 * np.cos(2 * np.pi * (range_m * 8 * fast + range_m / 0.0025) + antenna)
    hiss = world.noise(m.numbers, echo.size, m.seed).reshape(echo.shape)
    cube: Array = 2048 + echo + 500 * np.cos(2 * np.pi * 32 * fast) + 8 * hiss
    return cube[None]


def _cloud(m: Moment) -> Array:
    """A radar sees only what moves, so a still room gives an empty frame."""
    count = round(24 * float(world.effort(m.t)[0]))
    speed = float((world.position_m(m.t + 0.01) - world.position_m(m.t))[0]) * 100
    centre = np.array([float(world.position_m(m.t)[0]), 2.4, 1.0, speed, 18])
    return np.asarray(centre + m.noise(120).reshape(24, 5)[:count] * [0.12, 0.12, 0.4, 0.2, 3])


def _signal(name: str, rate_hz: float, packet: int, measure: Callable[[Moment], Any], **info: Any) -> Sensor:
    return Sensor(StreamInfo(name, rate_hz=rate_hz, **info), packet, measure)


def _camera(name: str, quantity: str, rate_hz: float, shape: tuple[int, ...], dtype: str, jpeg: bool = False) -> Sensor:
    def measure(m: Moment) -> Any:
        image = scene.picture(quantity, float(m.t[0]), shape, dtype, m.seed)
        if jpeg:
            import imagecodecs

            return imagecodecs.jpeg8_encode(image, level=85)
        return image

    units = {"depth": "mm", "temperature": "degC"}.get(quantity, "")
    described = {"shape": shape, "dtype": dtype, "units": units, "quantities": quantity}
    return _signal(name, rate_hz, 1, measure, kind="image", encoding="jpeg" if jpeg else "raw", **described)


def _axes(**units: str) -> dict[str, list[str]]:
    rows = [(f"{quantity}_{axis}", unit, quantity) for quantity, unit in units.items() for axis in "xyz"]
    return dict(zip(("channels", "units", "quantities"), map(list, zip(*rows, strict=True)), strict=True))


def sensors(model: Model, shrink: int) -> list[Sensor]:
    """`shrink` divides the width and height of pictures."""
    hd, square, vga = ((h // shrink, w // shrink) for h, w in ((720, 1280), (1024, 1024), (480, 640)))
    chest = ["ecg", "respiration", "heart_rate", "breathing_rate", "rr"]
    air = ["co2", "humidity", "temperature"]
    models = {
        "kinect": [
            _camera("color", "color", 15, (*hd, 3), "uint8", jpeg=True),
            _camera("depth", "depth", 15, square, "uint16"),
            _camera("ir", "ir", 15, square, "uint16"),
        ],
        "l515": [
            _camera("color", "color", 30, (*hd, 3), "uint8"),
            _camera("depth", "depth", 30, vga, "uint16"),
            _camera("ir", "ir", 30, vga, "uint8"),
            _camera("confidence", "confidence", 30, vga, "uint8"),
        ],
        "microphone": [_signal("audio", 16_000, 320, _sound, kind="audio", dtype="int16", quantities="audio")],
        "wrist-imu": [_signal("imu", 12, 1, _wrist, **_axes(accel="m/s^2", gyro="deg/s", mag="uT"))],
        "floor-imu": [_signal("imu", 40, 1, _floor, **_axes(accel="m/s^2"))],
        "emg": [_signal("emg", 4000, 80, _emg, units="uV", quantities="emg")],
        "insole": [
            _signal(
                "pressure",
                500,
                10,
                _insole,
                channels=[f"zone_{n}" for n in range(1, 9)],
                units="N",
                quantities="pressure",
            )
        ],
        "biomonitor": [
            _signal(
                "chest",
                1000,
                20,
                _chest,
                channels=chest,
                units=["mV", "", "1/min", "1/min", "ms"],
                quantities=chest,
            )
        ],
        "eye-tracker": [
            _camera("scene", "color", 30, (*hd, 3), "uint8", jpeg=True),
            _signal("gaze", 200, 4, lambda m: _gaze(m) / shrink, channels=["x", "y"], units="px", quantities="gaze"),
            _signal("imu", 200, 4, _head, **_axes(accel="m/s^2", gyro="deg/s")),
        ],
        "radar": [
            _signal(
                "cube",
                10,
                1,
                _cube,
                kind="cube",
                shape=(3, _CHIRPS, _CHIRP_SAMPLES),
                dtype="uint16",
                quantities="radar",
            )
        ],
        "mmwave": [_signal("points", 10, 1, _cloud, kind="points", quantities="radar")],
        "thermopile": [_camera("temperature", "temperature", 3, (32, 32), "float32")],
        "air": [
            _signal(
                "climate",
                0.2,
                1,
                lambda m: [620, 41, 22.4] + m.noise(3) * [4, 0.2, 0.03],
                channels=air,
                units=["ppm", "%", "degC"],
                quantities=air,
            )
        ],
        "light": [
            _signal(
                "colour",
                0.5,
                1,
                lambda m: [410, 520, 380, 1300] + m.noise(4) * 3,
                channels=["red", "green", "blue", "clear"],
                dtype="uint16",
                quantities="light",
            )
        ],
    }
    return models[model]

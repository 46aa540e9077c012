"""Emulators for cameras whose SDK runs inside the recorder's worker.

The emulator only writes a script to a file. A stand-in beneath the SDK, in the worker, finds it through an
environment variable and acts it out. A frame's content follows from its number, so both sides know it.
"""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from rigrec.driver import Emulator

_DISTINCT_FRAMES = 2**16


@dataclass(frozen=True)
class Script:
    serial: str
    model: str
    fps: int
    size: tuple[int, int]
    """Width and height."""
    began_ns: int = 0
    drift_ppm: float = 0
    reset_frame: int = 0
    zero_frame: int = 0
    """The frame at which the camera's clock reads zero, by a reset or a wrap."""
    is_plugged: bool = True
    temperature_c: float = 35
    is_wired: bool = True
    is_blind: bool = False
    metadata: Literal["full", "uvc_header", "none"] = "full"
    """What the kernel passes on. The standard UVC header has the camera's clock, but not its frame counter."""
    dropped_percent: int = 0
    """This many consecutive frames in every 100 are lost before they reach the SDK."""
    notices: int = 0
    files: dict[str, str] = field(default_factory=dict)
    """By stream, a .npy of frames to send in place of the test pattern."""

    @classmethod
    def read(cls, path: Path) -> "Script":
        return cls(**json.loads(path.read_bytes()))

    def now_s(self) -> float:
        return (time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - self.began_ns) * 1e-9 * (1 + self.drift_ppm * 1e-6)

    def next_frame(self) -> int:
        return int(self.now_s() * self.fps) + 1

    def wait_s(self, frame: int) -> float:
        return max(0.0, frame / self.fps - self.now_s())

    def stamp_us(self, frame: int) -> int:
        return (frame - self.zero_frame) * 10**6 // self.fps


@cache
def pattern(stream: str, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """(frames, *shape): windows that slide over one run of noise, with no zero in it."""
    one = np.empty(shape, dtype)
    noise = np.random.default_rng(list(stream.encode())).integers(100, 140, one.size + _DISTINCT_FRAMES).astype(dtype)
    noise *= 10 if one.itemsize == 2 else 1
    return as_strided(noise, (_DISTINCT_FRAMES, *shape), (one.itemsize, *one.strides), writeable=False)


class StagedCamera(Emulator):
    """Several can share a folder, if `change` gives each its own serial number before it starts."""

    variable: ClassVar[str]
    script: Script
    _is_running = False

    def start(self) -> None:
        self._is_running = True
        self.change(
            began_ns=time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
            drift_ppm=self.drift_ppm,
            zero_frame=round((self.wrap_after_s or 0) * self.script.fps),
        )

    def stop(self) -> None:
        self.drop_out()

    def change(self, **fields: Any) -> None:
        self.script = replace(self.script, **fields)
        if self._is_running:
            draft = self.folder / f"{self.script.serial}.draft"
            draft.write_text(json.dumps(asdict(self.script)))
            draft.replace(draft.with_suffix(".json"))

    def environment(self) -> Mapping[str, str]:
        return {self.variable: str(self.folder)}

    def drop_out(self) -> None:
        self.change(is_plugged=False)

    def come_back(self) -> None:
        self.change(is_plugged=True)

    def reset(self) -> None:
        frame = self.script.next_frame()
        self.change(reset_frame=frame, zero_frame=frame)


def plugged_scripts(folder: str) -> list[Path]:
    return [path for path in sorted(Path(folder).glob("*.json")) if Script.read(path).is_plugged]

"""A device's own copy of its samples, from which gaps are refilled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LoggedStream:
    values: NDArray[Any]
    """(samples, channels), in order, as the live stream pushes them: raw, with the same channels."""
    times_s: NDArray[np.float64] | None = None
    """Each sample's time on the log's own clock, unwrapped, which all its streams share. Events need it.
    Without it the log is taken to have no holes."""
    same_clock: bool = False
    """Whether `times_s` is the live stream's ticks / tick_hz (give or take whole wraps)."""
    tolerance: float = 0.0
    """How far a value may differ from its live copy, as when a text export rounds it."""


@dataclass(frozen=True)
class Clip:
    """A file of the device's own video, perhaps with sound that begins at its first frame."""

    path: Path
    times_s: NDArray[np.float64]
    """Of each frame, as the live streams' ticks / tick_hz."""


@dataclass(frozen=True)
class Log:
    streams: Mapping[str, LoggedStream]
    """By the names of the live streams."""
    serial: str = ""
    clips: Sequence[Clip] = ()
    """In order. They refill the device's video and audio streams, once its signals have shown the log to belong."""
    remarks: Sequence[str] = ()
    """What had to be left out, and what to do about it."""

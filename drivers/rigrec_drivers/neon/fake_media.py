"""The emulator's pictures and sound, each of which follows from its number, and their live coding."""

import base64
import re
import struct
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import require
from rigrec_drivers.shared.paced import noise

SCENE_SHAPE, AUDIO_HZ, AUDIO_PACKET, TONE_HZ = (120, 160, 3), 8000, 1024, 500


def pictures(shape: tuple[int, int, int] = SCENE_SHAPE) -> NDArray[np.uint8]:
    """One second, which repeats. Frame n has a mean of 20 + 7n."""
    grain = np.random.default_rng(0).integers(-15, 16, (*shape[:2], 1))
    return np.array([np.broadcast_to(20 + 7 * n + grain, shape) for n in range(30)], np.uint8)


def sound(numbers: NDArray[np.int64], rate_hz: float = AUDIO_HZ) -> NDArray[np.float32]:
    """A tone over a hiss that never repeats, and is low enough in pitch to survive coding."""
    hiss = sum(weight * noise(numbers + at, 1) for at, weight in enumerate((1, 4, 6, 4, 1))) / 16
    return np.asarray(0.3 * np.sin(2 * np.pi * TONE_HZ / rate_hz * numbers)[:, None] + 0.3 * hiss, np.float32)


def scene(shape: tuple[int, int, int] = SCENE_SHAPE, profile: str = "baseline") -> tuple[str, list[list[bytes]]]:
    """The parameter sets as an SDP gives them, and each frame's NAL units."""
    av = require("av", "neon")
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.time_base = *shape[:2], "yuv420p", Fraction(1, 30)
    encoder.options = {"profile": profile, "x264-params": "keyint=10:scenecut=0:bframes=0:threads=1:log=-1"}
    frames = [av.VideoFrame.from_ndarray(picture, "rgb24") for picture in pictures(shape)]
    for number, frame in enumerate(frames):
        frame.pts = number
    units = [re.split(b"\0?\0\0\1", bytes(packet))[1:] for frame in [*frames, None] for packet in encoder.encode(frame)]
    sets = ",".join(base64.b64encode(unit).decode() for unit in units[0] if unit[0] & 0x1F in (7, 8))
    return sets, [[unit for unit in frame if unit[0] & 0x1F in (1, 5)] for frame in units]


def fragments(unit: bytes, size: int) -> list[bytes]:
    """As RTP carries a NAL unit."""
    if len(unit) <= size:
        return [unit]
    return [
        bytes([unit[0] & 0xE0 | 28, unit[0] & 0x1F | 0x80 * (at == 1) | 0x40 * (at + size >= len(unit))])
        + unit[at : at + size]
        for at in range(1, len(unit), size)
    ]


def sound_frame(values: NDArray[np.float32], first: int) -> Any:
    frame = require("av", "neon").AudioFrame.from_ndarray(values.T.copy(), "fltp", "mono")
    frame.sample_rate, frame.pts, frame.time_base = AUDIO_HZ, first, Fraction(1, AUDIO_HZ)
    return frame


class LiveSound:
    """As with any AAC coder, a packet decodes to the sound of the one before."""

    def __init__(self) -> None:
        encoder = self._encoder = require("av", "neon").CodecContext.create("aac", "w")
        encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = AUDIO_HZ, "mono", "fltp", 40_000
        encoder.options = {"aac_pns": "0"}
        encoder.open()
        self.config, self._count = encoder.extradata.hex(), 0
        self.payloads()  # it holds its first packet back

    def payloads(self) -> list[bytes]:
        """For RTP, of the next packet."""
        first, self._count = self._count, self._count + AUDIO_PACKET
        packets = self._encoder.encode(sound_frame(sound(np.arange(first, self._count)), first))
        return [struct.pack(">HH", 16, packet.size << 3) + bytes(packet) for packet in packets]

    def close(self) -> None:
        self._encoder.encode(None)  # or FFmpeg complains of what is left in it

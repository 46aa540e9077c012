"""Reads a device's own video files: pictures as they were coded, and sound at the live stream's rate."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import Clip
from rigrec.errors import InputError, require
from rigrec.model.stream import StreamInfo
from rigrec.reader.packets import Floats

_AGAIN = "Copy it from the device again"


@contextmanager
def _reading(clip: Clip) -> Iterator[None]:
    try:
        yield
    except (require("av", "video").FFmpegError, OSError, ValueError) as error:
        raise InputError(f"{clip.path} cannot be read ({getattr(error, 'strerror', error)}). {_AGAIN}.") from error


class OpenClip:
    def __init__(self, clip: Clip, info: StreamInfo, stack: ExitStack) -> None:
        """For refilling that live stream."""
        self.clip, self._info = clip, info
        with _reading(clip):
            # As MP4 only: other formats can point FFmpeg at further files or at the network.
            file = stack.enter_context(clip.path.open("rb"))
            opened = require("av", "video").open(file, format="mp4")
            self._container = stack.enter_context(opened)
        self.is_key = self._keyframes() if info.kind == "video" else np.empty(0, bool)
        """One entry for each frame that has a time."""

    def _keyframes(self) -> NDArray[np.bool_]:
        """Refuses video that cannot continue the live stream."""
        path, info = self.clip.path, self._info
        if not self._container.streams.video:
            raise InputError(f"{path} holds no video. {_AGAIN}.")
        stream = self._container.streams.video[0]
        codec, entries = stream.codec_context, list(islice(stream.index_entries, len(self.clip.times_s)))
        if max((entry.pos + entry.size for entry in entries), default=0) > path.stat().st_size:
            raise InputError(f"{path} is cut short. {_AGAIN}.")
        found, live = (codec and (codec.name, codec.height, codec.width)), (info.encoding, *info.shape[:2])
        if found != live or codec.has_b_frames:
            raise InputError(f"{path} is not {live[0]} of {live[2]}x{live[1]} in order, as the live video is.")
        return np.array([entry.is_keyframe for entry in entries], bool)

    def frames(self, numbers: range) -> Iterator[bytes]:
        """From a keyframe on, in Annex B, with the parameter sets before each keyframe."""
        stream, count = self._container.streams.video[0], 0
        first = stream.index_entries[numbers.start]
        with _reading(self.clip):
            annex_b = require("av.bitstream", "video").BitStreamFilterContext(f"{stream.name}_mp4toannexb", stream)
            self._container.seek(first.timestamp, stream=stream)
            packets = (packet for packet in self._container.demux(stream) if packet.size and packet.pos >= first.pos)
            for packet in islice(packets, len(numbers)):
                count += not packet.is_corrupt
                yield b"".join(map(bytes, annex_b.filter(packet)))
        if count < len(numbers):
            raise InputError(f"{self.clip.path} lacks frames that its index lists. {_AGAIN}.")

    def sound(self, from_s: float, to_s: float) -> Iterator[tuple[Floats, NDArray[np.float32]]]:
        """Times and samples of each unbroken run within that span of the device's clock."""
        container, zero_s = self._container, float(self.clip.times_s[0])
        if not container.streams.audio or to_s <= zero_s or from_s >= self.clip.times_s.max():
            return
        stream = container.streams.audio[0]
        with _reading(self.clip):
            container.seek(int(max(0, from_s - zero_s) / stream.time_base), stream=stream)
            timed = (frame for frame in container.decode(stream) if frame.time is not None)
            decoded = takewhile(lambda frame: frame.time < to_s - zero_s, timed)
            for _, run in groupby(_numbered_by_run(decoded), key=lambda pair: pair[0]):
                times_s, values = _resampled((frame for _, frame in run), self._info)
                yield zero_s + times_s, values


def _numbered_by_run(decoded: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    run, due_s = 0, 0.0
    for frame in decoded:
        length_s = frame.samples / frame.sample_rate
        run, due_s = run + (abs(frame.time - due_s) > length_s / 2), frame.time + length_s
        yield run, frame


def _resampled(run: Iterable[Any], info: StreamInfo) -> tuple[Floats, NDArray[np.float32]]:
    resampler = require("av", "video").AudioResampler("fltp", rate=round(info.rate_hz or 0))
    parts, start_s, stop_s, length_s = [], np.inf, 0.0, 0.0
    for frame in run:
        start_s, stop_s = min(start_s, frame.time), frame.time + frame.samples / frame.sample_rate
        length_s += frame.samples / frame.sample_rate
        parts += [part.to_ndarray().T for part in resampler.resample(frame)]
    values = np.concatenate([*parts, *(part.to_ndarray().T for part in resampler.resample(None))])
    if values.shape[1:] != tuple(info.shape):
        values = values.mean(axis=1, keepdims=True).repeat(info.shape[0], axis=1)
    # The microphone's crystal is not the device's clock.
    return start_s + np.arange(len(values)) * ((stop_s - start_s) / length_s / (info.rate_hz or 1)), values

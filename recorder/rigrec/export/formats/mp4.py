"""Cameras side by side on one timeline, for annotators. Second 0 of the video is the start of what was exported."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import require
from rigrec.export.formats import Context, Format
from rigrec.export.part import Part, nearest_frames
from rigrec.export.privacy import is_depth
from rigrec.export.task import Task
from rigrec.export.workers import checkpoint
from rigrec.reader.packets import Floats
from rigrec.reader.stream import Stream

_MIN_FPS, _MAX_FPS = 10, 30
_TILE_HEIGHT, _MAX_TILE_WIDTH, _MAX_COLUMNS = 360, 960, 3
_RANGE_FRAMES = 9
_BLACK = (16, 128, 128)
# A fixed number of threads, so that every machine writes the same bytes; a keyframe a second, for seeking.
_X264 = {"preset": "veryfast", "crf": "23", "threads": "4"}
# Tiles are converted by BT.601. Unless it is stated, players take a video this large for BT.709.
_X264 |= {"colorspace": "smpte170m", "color_range": "tv"}
_RAMP = [(20, 10, 70), (120, 30, 110), (220, 80, 60), (250, 190, 40), (255, 255, 210)]
_COLOURS = np.column_stack([np.interp(np.arange(256), np.linspace(0, 255, 5), ramp) for ramp in np.transpose(_RAMP)])


def unfit(stream: Stream) -> str | None:
    return None if stream.info.is_picture else "not a camera"


def preferred(streams: list[Stream]) -> list[Stream]:
    """Each device's colour picture, or else its depth, or else its first."""
    ranked = sorted(streams, key=lambda stream: (not _is_colour(stream), not is_depth(stream.info)))
    best = {stream.device: stream.name for stream in reversed(ranked)}
    return [stream for stream in streams if best[stream.device] == stream.name]


def plan(part: Part, context: Context) -> list[Task]:
    return [Task([f"{context.stem}.mp4"], write, (part, part.names))]


def write(paths: Sequence[Path], part: Part, names: Sequence[str]) -> None:
    av, streams = require("av", "export"), [part.session[name] for name in names]
    fps = round(min(_MAX_FPS, max(_MIN_FPS, *(stream.rate_hz or 0 for stream in streams))))
    grid_s = part.start + np.arange(max(1, math.ceil((part.stop - part.start) * fps - 1e-6))) / fps
    lines = math.ceil(len(streams) / _MAX_COLUMNS)
    columns, width = math.ceil(len(streams) / lines), max(_size(stream)[1] for stream in streams)
    # Tiles are scaled straight to the encoder's own format, so the whole picture is never converted.
    canvas = np.empty((lines * _TILE_HEIGHT * 3 // 2, columns * width), np.uint8)
    whole = _planes(canvas)
    for plane, black in zip(whole, _BLACK, strict=True):
        plane[:] = black
    tiles = []
    for number, stream in enumerate(streams):
        (tile_height, tile_width), (line, column) = _size(stream), divmod(number, columns)
        top, left = line * _TILE_HEIGHT, column * width + (width - tile_width) // 4 * 2
        places = [
            plane[top // n : (top + tile_height) // n, left // n : (left + tile_width) // n]
            for plane, n in zip(whole, (1, 2, 2), strict=True)
        ]
        tiles.append((places, _tiles(av, part, stream, grid_s)))
    with (
        av.open(str(paths[0]), "w", "mp4", {"movflags": "+faststart"}) as container,
        ThreadPoolExecutor(os.process_cpu_count()) as pool,
    ):
        video = container.add_stream("libx264", fps, _X264 | {"g": str(fps)})
        video.codec_context.height, video.codec_context.width = whole[0].shape
        video.codec_context.pix_fmt = "yuv420p"
        for number in range(len(grid_s)):
            checkpoint()
            list(pool.map(_draw, tiles))
            frame = av.VideoFrame.from_ndarray(canvas, "yuv420p")
            frame.pts, frame.time_base = number, Fraction(1, fps)
            container.mux(video.encode(frame))
        container.mux(video.encode())


def _draw(tile: tuple[list[NDArray[np.uint8]], Iterator[Any]]) -> None:
    places, pictures = tile
    for place, plane in zip(places, next(pictures), strict=True):
        place[:] = plane


def _planes(picture: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    """Views of Y, U and V in a yuv420p picture."""
    height, width = len(picture) * 2 // 3, picture.shape[1]
    return [picture[:height], *picture[height:].reshape(2, height // 2, width // 2)]


def _is_colour(stream: Stream) -> bool:
    return stream.info.encoding != "raw" or tuple(stream.info.shape[2:]) == (3,)


def _size(stream: Stream) -> tuple[int, int]:
    height, width = stream.info.shape[:2] if len(stream.info.shape) > 1 else (9, 16)
    scale = min(_TILE_HEIGHT / height, _MAX_TILE_WIDTH / width)
    return max(2, round(height * scale / 2) * 2), max(2, round(width * scale / 2) * 2)


def _tiles(av: Any, part: Part, stream: Stream, grid_s: Floats) -> Iterator[Any]:
    """Black where there is no frame."""
    times_s, (height, width) = nearest_frames(stream, grid_s), _size(stream)
    shown_s = np.unique(times_s[~np.isnan(times_s)])
    limits = None if _is_colour(stream) else _limits(part, stream, shown_s)
    pictures, scaler = part.pictures(stream, shown_s.tolist()), av.video.reformatter.VideoReformatter()
    tile: list[NDArray[np.uint8]] = []
    tile_s = math.nan
    for time_s in times_s.tolist():
        if not math.isnan(time_s) and time_s != tile_s:
            frame = av.VideoFrame.from_ndarray(_visible(next(pictures), stream, limits), "rgb24")
            tile, tile_s = _planes(scaler.reformat(frame, width, height, "yuv420p").to_ndarray()), time_s
        yield _BLACK if math.isnan(time_s) else tile


def _limits(part: Part, stream: Stream, times_s: Floats) -> tuple[float, float]:
    """One range for the whole video, so that a colour keeps its meaning."""
    if stream.info.dtype == "uint8":
        return 0, 255
    spread_s = times_s[:: max(1, len(times_s) // _RANGE_FRAMES)].tolist()
    values = np.concatenate([[0.0], *(picture.ravel()[::3] for picture in part.pictures(stream, spread_s))])
    values = values[np.isfinite(values) & (values != 0)]
    low, high = np.percentile(values, [0.5, 99.9]) if len(values) else (0, 1)
    return float(low), max(float(high), float(low) + 1e-6)


def _visible(picture: NDArray[Any], stream: Stream, limits: tuple[float, float] | None) -> NDArray[np.uint8]:
    if picture.ndim == 3 and picture.shape[2] >= 3:
        return np.ascontiguousarray(picture[..., :3] >> 8 if picture.dtype == np.uint16 else picture[..., :3], np.uint8)
    step, (low, high) = max(1, len(picture) // _TILE_HEIGHT), limits or (0, 255)
    small = picture.reshape(*picture.shape[:2], -1)[::step, ::step, 0].astype(np.float32)
    levels = np.clip(np.nan_to_num((small - low) * (255 / (high - low))), 0, 255).astype(np.uint8)
    if is_depth(stream.info) or stream.info.quantities[0] in ("temperature", "pressure"):
        return np.asarray(_COLOURS.astype(np.uint8).take(levels, 0))
    return np.repeat(levels[..., None], 3, 2)


FORMAT = Format(plan, unfit, ".mp4", {"av": "export"}, preferred)

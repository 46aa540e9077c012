"""Turns the daemon's newest batches into what a tile draws."""

import base64
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import MissingExtraError, require
from rigrec.model.stream import StreamInfo
from rigrec.reader.packets import parse_descriptor
from rigrec.report.thumbnail import thumbnail
from rigrec.storage.codecs import decode_image, yuyv_to_rgb

Preview = dict[str, Any]

_BUCKETS_HZ = 25
_MAX_CHANNELS = 32
_MAX_POINTS = 500
# A camera's JPEG goes out as it is, unless it would crowd a tablet's Wi-Fi.
_MAX_JPEG_BYTES = 100_000


def drawn(raw: Preview, cursor: str) -> Preview | None:
    """What is new since `cursor`, which the viewer got with its last preview of this stream."""
    info, batches = parse_descriptor(raw["descriptor"]), raw["batches"]
    cursors = [f"{batch['run']}:{batch['first']}" for batch in batches]
    if cursor in cursors:
        batches = batches[cursors.index(cursor) + 1 :]
    if not (batches or raw["thumbnail"]):
        return None
    about = {key: getattr(info, key)[:_MAX_CHANNELS] for key in ("channels", "units", "quantities", "shape")}
    about |= {"rate_hz": info.rate_hz, "cursor": cursors[-1] if cursors else ""}
    try:
        with np.errstate(all="ignore"):
            return about | _content(info, batches, raw["thumbnail"])
    except MissingExtraError as error:
        return about | {"text": str(error)}
    except ValueError, RuntimeError:  # how the decoders refuse; one bad frame must not blank the other tiles
        return about | {"text": "This frame does not decode."}


def _content(info: StreamInfo, batches: list[Preview], small: Any) -> Preview:
    if info.is_picture:
        jpeg = _from_pixels(info, *small) if small else _from_coded(info.json, batches[-1]["data"])
        return {"picture": base64.b64encode(jpeg).decode()}
    if not info.is_rows:
        data, size = batches[-1]["data"], int.from_bytes(batches[-1]["sizes"][-4:], "little")
        last = data[len(data) - size :]
        if info.kind == "text":
            return {"text": last[:500].decode(errors="replace")}
        cloud = np.frombuffer(last, info.dtype).reshape(-1, *info.shape)
        return {"points": _listed(cloud[:: math.ceil(len(cloud) / _MAX_POINTS) or 1, :2].T)}
    batches = [batch for batch in batches if batch["run"] == batches[-1]["run"]]
    rows = np.frombuffer(b"".join(batch["data"] for batch in batches), info.dtype).reshape(-1, *info.shape)
    if info.kind == "cube":
        return {"profile": _listed(_range_profile(rows[-1])[None])[0]}
    numbers = np.concatenate([batch["first"] + np.arange(batch["samples"]) for batch in batches])
    values = info.in_units(np.abs(rows) if rows.dtype.kind == "c" else rows).reshape(len(rows), -1)
    return {"run": str(batches[-1]["run"]), **_trace(numbers, values[:, :_MAX_CHANNELS], info.rate_hz or 1)}


def _trace(numbers: NDArray[Any], values: NDArray[Any], rate_hz: float) -> Preview:
    """A fast signal keeps the extremes of each bucket, so that no spike is thinned away."""
    latest = _listed(values[-1:])[0]
    if (bucket := round(rate_hz / _BUCKETS_HZ)) > 2:
        firsts = np.arange(0, len(numbers), bucket)
        extremes = np.stack([extreme.reduceat(values, firsts) for extreme in (np.fmin, np.fmax)], axis=1)
        numbers, values = np.repeat(numbers[firsts], 2), extremes.reshape(-1, values.shape[1])
    return {"times_s": (numbers / rate_hz).tolist(), "values": _listed(values.T), "latest": latest}


def _range_profile(cube: NDArray[Any]) -> NDArray[Any]:
    """The echo's strength in dB by range bin, from up to 16 of a frame's chirps."""
    chirps = cube.reshape(-1, cube.shape[-1])
    chirps = chirps[:: math.ceil(len(chirps) / 16)]
    spectrum = np.abs(np.fft.fft((chirps - chirps.mean(axis=1, keepdims=True)) * np.hanning(chirps.shape[1])))
    return np.asarray(20 * np.log10(spectrum.mean(axis=0)[: max(1, chirps.shape[1] // 2)]))


def _from_pixels(info: StreamInfo, shape: list[int], data: bytes) -> bytes:
    pixels = np.frombuffer(data, info.dtype).reshape(shape)
    return thumbnail(yuyv_to_rgb(pixels) if info.encoding == "yuyv" else pixels, info)


@lru_cache(maxsize=16)  # viewers of one camera share the work
def _from_coded(descriptor: str, data: bytes) -> bytes:
    info = parse_descriptor(descriptor)
    if info.encoding == "jpeg":
        return data if len(data) <= _MAX_JPEG_BYTES else thumbnail(decode_image("jpeg", data, info), info)
    decoder = (av := require("av", "video")).CodecContext.create(info.encoding, "r")
    decoder.extradata = base64.b64decode(info.meta.get("parameter_sets", "")) or None
    if not (frames := decoder.decode(av.Packet(data)) + decoder.decode(None)):
        raise ValueError("the packet holds no frame")
    return thumbnail(frames[0].to_ndarray(format="rgb24"), info)


def _listed(table: NDArray[Any]) -> list[list[float | None]]:
    """JSON has no NaN."""
    return [[float(f"{v:.7g}") if math.isfinite(v) else None for v in row] for row in table.astype(float).tolist()]

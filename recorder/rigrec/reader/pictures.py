"""Decodes pictures, ahead of the consumer."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np

from rigrec.errors import require
from rigrec.model.stream import StreamInfo
from rigrec.reader.placement import Held, Placement
from rigrec.reader.values import BatchSource, map_prefetched
from rigrec.storage.codecs import Image, decode_image, yuyv_to_rgb

Frames = Iterator[tuple[float, Any]]


def images(source: BatchSource, held: Held, info: StreamInfo, *, raw: bool) -> Frames:
    """With `raw`, YUYV stays YUYV and a camera's JPEG stays bytes."""

    def decode(at: int) -> tuple[float, Image | bytes]:
        [batch] = source.fetch([held.batch[at]])
        time_s, data = float(held.start_s[at]), bytes(batch.data or b"")
        if raw and info.encoding not in ("raw", "yuyv"):
            return time_s, data
        image = decode_image(batch.codec, data, info)
        return time_s, yuyv_to_rgb(image) if info.encoding == "yuyv" and not raw else image

    return map(decode, [0]) if len(held) == 1 else map_prefetched(decode, range(len(held)))


def video(source: BatchSource, held: Held, info: StreamInfo) -> Frames:
    """Each group of pictures is decoded from its keyframe, by a decoder of its own."""
    if not len(held):
        return
    av, batches = require("av", "video"), source.batches
    keyframes = np.flatnonzero(batches.keyframe)
    groups = keyframes[np.searchsorted(keyframes, held.batch, "right") - 1]
    for wanted in np.split(np.arange(len(held)), np.flatnonzero(np.diff(groups)) + 1):
        times_s = dict(zip(held.batch[wanted].tolist(), held.start_s[wanted].tolist(), strict=True))
        decoder = av.CodecContext.create(info.encoding, "r")
        decoder.thread_type = "AUTO"
        decoder.extradata = base64.b64decode(info.meta.get("parameter_sets", "")) or None
        numbers = range(int(groups[wanted[0]]), max(times_s) + 1)
        for number, batch in zip([*numbers, None], _then_none(source.fetch(numbers)), strict=True):
            packet = batch and av.Packet(batch.data)
            if packet is not None:
                packet.pts = number
            try:
                decoded = decoder.decode(packet)
            except av.InvalidDataError:  # the camera's own stream was broken here
                continue
            yield from ((times_s[f.pts], f.to_ndarray(format="rgb24")) for f in decoded if f.pts in times_s)


def coded(source: BatchSource, placement: Placement, info: StreamInfo) -> Iterator[tuple[float, bytes, bool]]:
    """Without the frames that build on one that is cut from the take."""
    held = placement.held[np.argsort(placement.held.batch)]
    is_key = source.batches.keyframe[held.batch] > 0
    begins = np.flatnonzero(is_key | (np.diff(held.batch, prepend=-2) != 1))
    begin = np.repeat(begins, np.diff(np.r_[begins, len(held)]))
    held = held[is_key[begin]][np.argsort(held.start_s[begin][is_key[begin]], kind="stable")]
    # Refilled frames bring parameter sets of their own, after which the live ones must be given again.
    is_back = np.diff((held.batch < placement.live_batches).astype(int), prepend=1) > 0
    sets = base64.b64decode(info.meta.get("parameter_sets", ""))
    for time_s, needs_sets, batch in zip(
        held.start_s.tolist(), is_back.tolist(), source.fetch(held.batch), strict=True
    ):
        yield time_s, sets * needs_sets + bytes(batch.data or b""), batch.keyframe


def _then_none(items: Iterator[Any]) -> Iterator[Any]:
    yield from items
    yield None

"""Pictures leave one at a time, and in order, through their device's encoder thread."""

import math
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rigrec.errors import InputError
from rigrec.model.batch import IDLE, Batch
from rigrec.model.stream import StreamInfo
from rigrec.storage.codecs import Image
from rigrec.transport import record_path as wire
from rigrec.transport.frame_pool import MIN_POOLED_BYTES
from rigrec.transport.memory_budget import SHED_FRAMES, SHED_TIMESTAMPS
from rigrec.worker.encoder_thread import EncoderThread
from rigrec.worker.frame_encoder import FrameEncoder, send_frame
from rigrec.worker.outlets import BaseOutlet
from rigrec.worker.uplink import Uplink

_ONE = struct.pack("<I", 1)
_INT64 = struct.Struct("<q")
_THUMBNAIL_WIDTH = 240
_THUMBNAIL_EVERY_NS = 250_000_000
# Between takes a few frames are encoded to measure the cost: often at first, for `rigrec check`, and then rarely.
_MEASUREMENT_INTERVALS_NS = (400_000_000,) * 7
_FINAL_MEASUREMENT_INTERVAL_NS = 5_000_000_000


class PictureOutlet(BaseOutlet):
    def __init__(
        self, stream: str, info: StreamInfo, uplink: Uplink, thread: EncoderThread, jpeg_quality: int | None
    ) -> None:
        super().__init__(stream, info, uplink)
        self._thread = thread
        self._encoder = FrameEncoder(stream, info, uplink, jpeg_quality) if info.has_raw_frames else None
        self._thumbnail_ns = 0
        self._next_measurement_ns = 0
        self._measurement_intervals_ns = iter(_MEASUREMENT_INTERVALS_NS)
        self._shedding = False
        if self._encoder and info.sample_bytes >= MIN_POOLED_BYTES:
            thread.lower_priority()

    def push(
        self,
        values: Any,
        arrived_ns: int,
        ticks: int | None = None,
        counter: int | None = None,
        keyframe: bool = True,
    ) -> None:
        ticks = self._stamp("ticks", ticks, self.info.clock)
        counter = self._stamp("counter", counter, self.info.counter)
        picture = self._pixels(values) if self._encoder else bytes(values)
        if self.closed:
            return
        if self._live:
            self._publish(bytes(picture), 1, arrived_ns, ticks)
        columns = [None if value is None else _INT64.pack(value) for value in (ticks, counter)]
        stamps = _INT64.pack(arrived_ns), columns[0], columns[1]
        batch = Batch(self.stream, self._run, self._first, 1, _ONE, *stamps, keyframe=bool(keyframe))

        usage = self._uplink.budget.usage
        was_shedding, self._shedding = self._shedding, usage > SHED_TIMESTAMPS
        if was_shedding and not self._shedding:
            self.send([self._loss(wire.OVERFLOW)])
        self._first += 1
        if self._shedding:
            return
        if isinstance(picture, np.ndarray):
            self._push_pixels(batch, picture, arrived_ns, has_room=usage <= SHED_FRAMES)
        elif usage > SHED_FRAMES:
            self._defer((wire.BATCH, batch._replace(omitted=wire.OVERFLOW)))
        else:
            self._uplink.budget.add_unencoded(len(picture))
            self._thread.submit(partial(self._send_compressed, batch, picture))

    def send(self, items: Sequence[wire.Item]) -> None:
        if items and not self.closed:
            self._thread.submit(partial(self._uplink.sender.send, items))

    def _defer(self, item: wire.Item) -> None:
        self._thread.submit(partial(self._uplink.sender.defer, item))

    def _push_pixels(self, batch: Batch, pixels: Image, arrived_ns: int, *, has_room: bool) -> None:
        assert self._encoder is not None
        if self._uplink.previewing and arrived_ns > self._thumbnail_ns:
            self._thumbnail_ns = arrived_ns + _THUMBNAIL_EVERY_NS
            self._defer((wire.THUMBNAIL, self._thumbnail(pixels)))
        if not self._uplink.storing:
            self._defer((wire.BATCH, batch._replace(omitted=IDLE)))
            if has_room and arrived_ns >= self._next_measurement_ns:
                interval_ns = next(self._measurement_intervals_ns, _FINAL_MEASUREMENT_INTERVAL_NS)
                self._next_measurement_ns = arrived_ns + interval_ns
                self._thread.submit(partial(self._encoder.measure, self._encoder.retain(pixels)))
        elif has_room:
            self._thread.submit(partial(self._encoder.store, batch, self._encoder.retain(pixels)))
        else:
            self._defer((wire.BATCH, batch._replace(omitted=wire.OVERFLOW)))

    def _send_compressed(self, batch: Batch, data: bytes) -> None:
        send_frame(self._uplink, batch._replace(codec=self.info.encoding), data)
        self._uplink.budget.add_unencoded(-len(data))

    def _pixels(self, values: Any) -> Image:
        pixels: Image = np.asarray(values)
        if pixels.shape != self.info.shape or pixels.dtype != self._dtype:
            raise InputError(
                f"{self.stream}: a frame is {self.info.dtype} {self.info.shape}, "
                f"but the driver pushed {pixels.dtype} {pixels.shape}."
            )
        return pixels

    def _thumbnail(self, pixels: Image) -> tuple[str, tuple[int, ...], bytes]:
        step = math.ceil(pixels.shape[1] / _THUMBNAIL_WIDTH)
        if self.info.encoding == "yuyv":  # keep whole pairs of pixels, which share their colour
            pairs = pixels.reshape(pixels.shape[0], -1, 4)[::step, ::step]
            small = pairs.reshape(len(pairs), -1, 2)
        else:
            small = pixels[::step, ::step]
        return self.stream, small.shape, small.tobytes()

"""Compresses one stream's raw frames, or passes them on uncompressed when the encoder is behind."""

from typing import NamedTuple

import numpy as np

from rigrec.model.batch import UNCOMPRESSED, Batch
from rigrec.model.stream import StreamInfo
from rigrec.storage.codecs import Image, ImageEncoder
from rigrec.transport import record_path as wire
from rigrec.transport.frame_pool import Slot
from rigrec.worker.uplink import Uplink

# A frame is late once it has waited this long for the encoder, or the backlog fills this much of the memory budget.
_MAX_WAIT_NS = 300_000_000
_MAX_USAGE = 0.35
_COST_INTERVAL_NS = 1_000_000_000


class RetainedFrame(NamedTuple):
    pixels: Image
    slot: Slot | None
    """Where `pixels` lies in the frame pool, if it does."""
    retained_ns: int


class FrameEncoder:
    """`retain` runs on the reading thread. The encoder thread then passes its result to `store` or `measure`."""

    def __init__(self, stream: str, info: StreamInfo, uplink: Uplink, jpeg_quality: int | None) -> None:
        self._stream = stream
        self._uplink = uplink
        self._encoder = ImageEncoder(info, jpeg_quality)
        self._next_cost_ns = 0

    def retain(self, pixels: Image) -> RetainedFrame:
        """Copy `pixels` if the driver may reuse their buffer, and count them against the budget."""
        slot = None
        if pixels.flags.writeable or not pixels.flags.c_contiguous:
            if slot := self._uplink.pool.allocate(pixels.nbytes):
                copy = self._uplink.pool.get_array(slot).view(pixels.dtype).reshape(pixels.shape)
                np.copyto(copy, pixels)
                pixels = copy
            else:
                pixels = pixels.copy()
        self._uplink.budget.add_unencoded(pixels.nbytes)
        return RetainedFrame(pixels, slot, self._uplink.clock.now_ns())

    def store(self, batch: Batch, frame: RetainedFrame) -> None:
        if self._should_compress(frame):
            codec, data = self._encoder.encode(frame.pixels)
            self._release(frame)
            send_frame(self._uplink, batch._replace(codec=codec), data)
            if frame.retained_ns >= self._next_cost_ns:
                self._report_cost(len(data))
            return
        batch = batch._replace(codec=UNCOMPRESSED)
        if frame.slot:
            self._uplink.sender.defer_pooled(batch, frame.slot)
        else:
            send_frame(self._uplink, batch, frame.pixels.reshape(-1).view(np.uint8).data)
        self._uplink.budget.add_unencoded(-frame.pixels.nbytes)

    def measure(self, frame: RetainedFrame) -> None:
        """Report what storing `frame` would cost, and discard it."""
        _, data = self._encoder.encode(frame.pixels, reselect_codec=True)
        self._release(frame)
        self._report_cost(len(data))

    def _should_compress(self, frame: RetainedFrame) -> bool:
        """A late frame joins the smaller backlog, so the budget fills only when CPU and disk are both saturated."""
        budget = self._uplink.budget
        if budget.is_writer_starved:
            return False
        is_late = self._uplink.clock.now_ns() - frame.retained_ns > _MAX_WAIT_NS or budget.usage > _MAX_USAGE
        return not is_late or budget.is_disk_backlog_larger

    def _release(self, frame: RetainedFrame) -> None:
        if frame.slot:
            self._uplink.pool.release(frame.slot.offset)
        self._uplink.budget.add_unencoded(-frame.pixels.nbytes)

    def _report_cost(self, size_bytes: int) -> None:
        self._next_cost_ns = self._uplink.clock.now_ns() + _COST_INTERVAL_NS
        cost = wire.EncodingCost(self._stream, self._encoder.last_cpu_ns, size_bytes)
        self._uplink.sender.defer((wire.ENCODING_COST, cost))


def send_frame(uplink: Uplink, batch: Batch, data: bytes | memoryview) -> None:
    """Send `batch` with a copy of `data`, at the worker's next tick."""
    if slot := uplink.pool.allocate(len(data)):
        uplink.pool.get_array(slot)[:] = np.frombuffer(data, np.uint8)
        uplink.sender.defer_pooled(batch, slot)
    else:
        uplink.sender.defer((wire.BATCH, batch._replace(data=bytes(data))))

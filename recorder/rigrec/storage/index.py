"""A file's stamps, and where each batch lies: enough to place every sample in time without reading one.

The writer attaches it on closing a file. For any other file, a scan builds the same thing.
"""

from array import array
from dataclasses import dataclass, field

import msgpack
import numpy as np
import zstandard

from rigrec.model.batch import UNCOMPRESSED, Batch

BATCH_ROW = np.dtype(
    [(name, "<i8") for name in ("run", "first", "packets", "chunk", "position", "keyframe", "omitted")]
)
"""`chunk` is a file offset, `position` one inside the chunk, `omitted` 0 or 1 + an index of `reasons`."""

CONTENTS, RECORDS, STAMPS = "rigrec/contents", "rigrec/records", "rigrec/stamps"


@dataclass
class Stamps:
    """Of one channel of one file."""

    batches: bytearray = field(default_factory=bytearray)
    counts: bytearray = field(default_factory=bytearray)
    arrived_ns: bytearray = field(default_factory=bytearray)
    ticks: bytearray = field(default_factory=bytearray)
    counter: bytearray = field(default_factory=bytearray)
    reasons: list[str] = field(default_factory=list)
    uncompressed_frames: int = 0

    def add(self, batch: Batch, chunk: int, position: int) -> None:
        omitted = 0
        if batch.omitted is not None:
            if batch.omitted not in self.reasons:
                self.reasons.append(batch.omitted)
            omitted = 1 + self.reasons.index(batch.omitted)
        packets = len(batch.arrived_ns) // 8
        self.batches += array("q", (batch.run, batch.first, packets, chunk, position, batch.keyframe, omitted))
        self.uncompressed_frames += batch.codec == UNCOMPRESSED and batch.data is not None
        self.counts += batch.counts
        self.arrived_ns += batch.arrived_ns
        self.ticks += batch.ticks or b""
        self.counter += batch.counter or b""

    @property
    def size_bytes(self) -> int:
        return sum(map(len, (self.batches, self.counts, self.arrived_ns, self.ticks, self.counter)))

    def packed(self) -> bytes:
        fields = dict(vars(self))
        if not self.uncompressed_frames:  # so that a version 1 file is still one after redaction has rewritten it
            del fields["uncompressed_frames"]
        return pack(fields)


def pack(value: object) -> bytes:
    return zstandard.compress(msgpack.packb(value), 1)

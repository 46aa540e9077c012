"""Writes one MCAP file. Whatever it has written is readable at any moment; closing only adds indexes."""

import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgpack
import zstandard
from mcap import records as mcap
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from rigrec import __version__
from rigrec.model.batch import Batch, Record
from rigrec.model.stream import StreamInfo
from rigrec.storage import index
from rigrec.storage import records as raw
from rigrec.storage.append_file import AppendFile
from rigrec.storage.layout import FORMAT_VERSION

_DESCRIBE_EVERY_NS = 2_000_000_000


def _serialised(*records: mcap.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())


class _Channel:
    def __init__(self, number: int, topic: str, metadata: dict[str, str]) -> None:
        self.number, self.topic, self.metadata = number, topic, metadata
        self.record = _serialised(mcap.Channel(number, topic, "msgpack", metadata, schema_id=0))
        self.described_ns = 0
        self.described_count = 0
        self.described_chunk: int | None = None
        self.messages = 0
        self.stamps = index.Stamps()


type _Message = tuple[_Channel, int, int, Batch | Record]
"""Its channel, its position in the chunk, its UTC time and its content."""


@dataclass(frozen=True, kw_only=True)
class _Chunk:
    parts: list[raw.Bytes]
    messages: list[_Message]
    index_record: bytes
    offset: int
    end_offset: int
    start_ns: int
    end_ns: int


class McapWriter:
    def __init__(
        self, path: Path, origin: Mapping[str, str], utc_minus_host_ns: int, staging_buffer: memoryview | None = None
    ) -> None:
        """`origin` (take, host, boot) goes into every channel, so that any part of the file stands alone.

        With `staging_buffer`, chunks are written with direct I/O.
        """
        self.path = path
        self.pending_bytes = 0
        self.index_bytes = 0
        """About how much memory is held for `finish`."""
        self._output = AppendFile(path, staging_buffer)
        self.file = self._output.file
        self._origin = {"format": str(FORMAT_VERSION), **origin}
        self._utc_minus_host_ns = utc_minus_host_ns
        self._zstd = zstandard.ZstdCompressor(level=1)
        self._channels: dict[tuple[str, str], _Channel] = {}
        self._parts: list[raw.Bytes] = []
        self._pending: list[_Message] = []
        self._unwritten: list[_Chunk] = []
        self._records: list[Record] = []
        self._chunk_indexes = bytearray()
        self._chunks = self._crc = 0
        self._span_ns = (2**63, 0)
        try:
            self._write([raw.MAGIC, _serialised(mcap.Header("", f"rigrec {__version__}"))])
        except OSError:
            self.file.close()
            path.unlink()
            raise

    @property
    def size_bytes(self) -> int:
        return self._output.size_bytes

    @property
    def channel_count(self) -> int:
        return len(self._channels)

    def add_batch(self, info: StreamInfo, batch: Batch) -> None:
        channel = self._channels.get((batch.stream, info.json)) or self._open(batch.stream, info.json)
        self._add(channel, batch.last_arrived_ns, raw.batch_parts(batch), batch)

    def add_record(self, record: Record) -> None:
        channel = self._channels.get((raw.RECORDS_TOPIC, "")) or self._open(raw.RECORDS_TOPIC, "")
        self._add(channel, record["at_ns"], [msgpack.packb(record)], record)

    def end_chunk(self, *, compress: bool) -> None:
        """Make one chunk of what was added since the last one. The next `flush` writes it."""
        if not self._pending:
            return
        parts, pending, size = self._parts, self._pending, self.pending_bytes
        self._parts, self._pending, self.pending_bytes = [], [], 0
        if compress:
            parts = [b"".join(parts)]
        crc = 0
        for part in parts:
            crc = raw.crc32(part, crc)
        if crc == 0:  # MCAP reads zero as "unchecked", and our reader as damage
            parts.append(pending[0][0].record)
            crc, size = raw.crc32(parts[-1], crc), size + len(parts[-1])
        codec = b"zstd" if compress else b""
        if compress:
            parts = [self._zstd.compress(b"".join(parts))]

        entries: dict[int, list[int]] = {}
        for channel, position, utc_ns, _ in pending:
            entries.setdefault(channel.number, []).extend((utc_ns, position))
        start_ns, end_ns = min(row[2] for row in pending), max(row[2] for row in pending)
        stored = sum(map(len, parts))
        length = raw.CHUNK_HEAD.size + len(codec) + 8 + stored
        head = raw.CHUNK_HEAD.pack(raw.CHUNK, length - raw.RECORD.size, start_ns, end_ns, size, crc, len(codec))
        offset = self._unwritten[-1].end_offset if self._unwritten else self.size_bytes
        indexes, index_offsets = bytearray(), bytearray()
        for number, pairs in entries.items():
            index_offsets += struct.pack("<HQ", number, offset + length + len(indexes))
            n = len(pairs)
            indexes += struct.pack(f"<BQHI{n}Q", raw.MESSAGE_INDEX, 6 + 8 * n, number, 8 * n, *pairs)

        body = struct.pack("<QQQQI", start_ns, end_ns, offset, length, len(index_offsets)) + index_offsets
        body += struct.pack("<QI", len(indexes), len(codec)) + codec + struct.pack("<QQ", stored, size)
        self._unwritten.append(
            _Chunk(
                parts=[head + codec + struct.pack("<Q", stored), *parts, indexes],
                messages=pending,
                index_record=raw.RECORD.pack(Opcode.CHUNK_INDEX, len(body)) + body,
                offset=offset,
                end_offset=offset + length + len(indexes),
                start_ns=start_ns,
                end_ns=end_ns,
            )
        )

    def flush(self, *, compress: bool = True) -> None:
        """End the chunk, and write all unwritten ones at once. If that fails, the file ends where it did before."""
        self.end_chunk(compress=compress)
        chunks, self._unwritten = self._unwritten, []
        if chunks:
            self._write([part for chunk in chunks for part in chunk.parts])
        for chunk in chunks:
            self._index_chunk(chunk)

    def _index_chunk(self, chunk: _Chunk) -> None:
        self._chunk_indexes += chunk.index_record
        self._chunks += 1
        self._span_ns = min(self._span_ns[0], chunk.start_ns), max(self._span_ns[1], chunk.end_ns)
        for channel, position, _, item in chunk.messages:
            channel.messages += 1
            if isinstance(item, Batch):
                channel.stamps.add(item, chunk.offset, position)
                self.index_bytes += index.BATCH_ROW.itemsize + 3 * len(item.arrived_ns)
            else:
                self._records.append(item)

    def finish(self) -> None:
        """Add the indexes and the footer. The caller syncs and closes `file`."""
        self.flush()
        self._output.end_direct_io()
        channels = self._channels.values()
        streams = [channel for channel in channels if channel.stamps.batches]
        attached = [self._attach(f"{index.STAMPS}/{c.number}", c.stamps.packed()) for c in streams]
        attached.append(self._attach(index.RECORDS, index.pack(self._records)))
        contents = {
            "origin": self._origin,
            "streams": [
                (c.topic, c.metadata["descriptor"], at.offset) for c, at in zip(streams, attached, strict=False)
            ],
            "records": attached[-1].offset,
            "chunks": self._chunks,
        }
        # First in the summary, where the reader finds it without parsing the rest.
        attached.insert(0, self._attach(index.CONTENTS, index.pack(contents)))
        counts = Counter({channel.number: channel.messages for channel in channels})
        start_ns, end_ns = self._span_ns if self._chunks else (0, 0)
        statistics = mcap.Statistics(
            len(attached), len(counts), counts, self._chunks, counts.total(), end_ns, start_ns, 0, 0
        )
        groups = {
            Opcode.ATTACHMENT_INDEX: _serialised(*attached),
            Opcode.CHANNEL: b"".join(channel.record for channel in channels),
            Opcode.STATISTICS: _serialised(statistics),
            Opcode.CHUNK_INDEX: bytes(self._chunk_indexes),
        }
        data_end = _serialised(mcap.DataEnd(self._crc))
        summary_start = at = self.size_bytes + len(data_end)
        offsets = []
        for opcode, group in groups.items():
            if group:
                offsets.append(mcap.SummaryOffset(opcode, at, len(group)))
                at += len(group)
        footer = raw.FOOTER.pack(Opcode.FOOTER, 20, summary_start, at, 0)[:-4]
        summary = b"".join([*groups.values(), _serialised(*offsets), footer])
        self._write([data_end, summary, struct.pack("<I", raw.crc32(summary)), raw.MAGIC])

    def _open(self, topic: str, descriptor: str) -> _Channel:
        metadata = self._origin | ({"descriptor": descriptor} if descriptor else {})
        channel = self._channels[topic, descriptor] = _Channel(len(self._channels) + 1, topic, metadata)
        return channel

    def _add(self, channel: _Channel, host_ns: int, parts: list[raw.Bytes], item: Batch | Record) -> None:
        # Twice at the start, so that no single chunk holds the only copy for long.
        is_early = channel.described_count < 2 and channel.described_chunk != self._chunks + len(self._unwritten)
        if is_early or host_ns > channel.described_ns:
            channel.described_count += 1
            channel.described_chunk = self._chunks + len(self._unwritten)
            channel.described_ns = host_ns + _DESCRIBE_EVERY_NS
            self._parts.append(channel.record)
            self.pending_bytes += len(channel.record)
        utc_ns = max(0, host_ns + self._utc_minus_host_ns)
        size = raw.MESSAGE_HEAD.size + sum(map(len, parts))
        length = size - raw.RECORD.size
        head = raw.MESSAGE_HEAD.pack(raw.MESSAGE, length, channel.number, 0, utc_ns, max(0, host_ns))
        self._parts += [head, *parts]
        self._pending.append((channel, self.pending_bytes, utc_ns, item))
        self.pending_bytes += size

    def _attach(self, name: str, data: bytes) -> mcap.AttachmentIndex:
        media_type, offset = "application/msgpack+zstd", self.size_bytes
        self._write([_serialised(mcap.Attachment(0, 0, name, media_type, data))])
        return mcap.AttachmentIndex(offset, self.size_bytes - offset, 0, 0, len(data), name, media_type)

    def _write(self, parts: list[raw.Bytes]) -> None:
        self._output.append(parts)
        for part in parts:
            self._crc = raw.crc32(part, self._crc)

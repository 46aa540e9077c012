"""Replaces an MCAP file with an edited copy, atomically, for redaction and compaction."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgpack
from mcap.records import Channel

from rigrec.model.batch import Batch, Record
from rigrec.model.stream import StreamInfo
from rigrec.reader.folder import Folder, TakeFile
from rigrec.reader.packets import parse_descriptor
from rigrec.storage import layout
from rigrec.storage import records as raw
from rigrec.storage.chunks import Damage, message_at, walk
from rigrec.storage.contents import records_in
from rigrec.storage.journal import append_edit
from rigrec.storage.mcap_writer import McapWriter


class StreamBatch(NamedTuple):
    info: StreamInfo
    batch: Batch


type Message = StreamBatch | Record


@dataclass(frozen=True)
class Chunk:
    messages: list[Message]
    utc_minus_host_ns: int


def read_chunks(file: TakeFile, on_damage: Callable[[Damage], None] = lambda damage: None) -> Iterator[Chunk]:
    """The intact chunks of `file`, in order."""
    descriptors: dict[int, str] = {}
    with file.path.open("rb") as handle:
        for item in walk(handle, file.size_bytes):
            if isinstance(item, Damage):
                on_damage(item)
            elif (chunk := _parse_chunk(item[1], file, descriptors)).messages:
                yield chunk


def replace_file(
    folder: Folder, file: TakeFile, chunks: Iterable[Chunk], validate: Callable[[Path], None] = lambda path: None
) -> int:
    """Write `chunks` to a temporary file, and rename it over `file` unless `validate` raises. Return its size.

    The caller holds the session directory's lock. A kill at any point leaves either the old file or the new one.
    """
    temp_path = file.path.with_name(layout.REWRITE_TEMP)
    temp_path.unlink(missing_ok=True)
    origin = file.contents.origin
    writer = None
    try:
        for chunk in chunks:
            writer = writer or McapWriter(temp_path, origin, chunk.utc_minus_host_ns)
            _write_chunk(writer, chunk)
        writer = writer or McapWriter(temp_path, origin, 0)
        if file.contents.indexed:  # one that a crash cut short must go on saying so
            writer.finish()
        os.fsync(writer.file.fileno())
        os.posix_fadvise(writer.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # so that `validate` reads the disk
        validate(temp_path)
        # Changed, for whatever mirrors it, but not so recent that the take seems to be recording.
        os.utime(temp_path, (file.modified_s + 2, file.modified_s + 2))
        temp_path.replace(file.path)
        layout.sync_folder(temp_path.parent)
    finally:
        if writer:
            writer.file.close()
        temp_path.unlink(missing_ok=True)
    _journal_new_size(folder, file, writer.size_bytes)
    return writer.size_bytes


def _parse_chunk(records: bytes, file: TakeFile, descriptors: dict[int, str]) -> Chunk:
    """Adds the channels that `records` declares to `descriptors`."""
    messages: list[Message] = []
    utc_minus_host_ns = None
    for position, record in records_in(records):
        if isinstance(record, Channel):
            descriptors[record.id] = record.metadata.get("descriptor", "")
            continue
        if utc_minus_host_ns is None:
            *_, utc_ns, host_ns = raw.MESSAGE_HEAD.unpack_from(records, position)
            utc_minus_host_ns = utc_ns - host_ns
        fields = msgpack.unpackb(message_at(records, position))
        if "kind" in fields:
            messages.append(fields)
            continue
        batch = Batch(**fields)
        # Damage may have taken the channel's first declarations.
        later_descriptors = (stream.descriptor for stream in file.contents.by_topic.get(batch.stream, ()))
        if descriptor := descriptors.get(record[0]) or next(later_descriptors, None):
            messages.append(StreamBatch(parse_descriptor(descriptor), batch))
    return Chunk(messages, utc_minus_host_ns or 0)


def _write_chunk(writer: McapWriter, chunk: Chunk) -> None:
    has_frame = False
    for message in chunk.messages:
        if isinstance(message, StreamBatch):
            has_frame |= message.info.is_picture and message.batch.data is not None
            writer.add_batch(*message)
        else:
            writer.add_record(message)
    writer.flush(compress=not has_frame)


def _journal_new_size(folder: Folder, file: TakeFile, size_bytes: int) -> None:
    closings = {f"{event['host']}/{event['file']}": event for event in folder.of_kind("file_closed")}
    if closing := closings.get(file.name):
        fields = {key: closing[key] for key in ("host", "boot", "at_ns", "file")}
        append_edit(folder.path, "file_closed", **fields, size_bytes=size_bytes)

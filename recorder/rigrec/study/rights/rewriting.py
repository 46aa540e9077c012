"""Writes a recorded file again without some samples' values.

Every stamp stays, so the clock fit, and with it the time of each remaining sample, is exactly as before.
A packet has one stamp and cannot be split, so it goes whole: anything put in place of a part could be read as samples.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigrec.jobs.file_rewrite import Chunk, Message, StreamBatch, read_chunks, replace_file
from rigrec.model.batch import Batch, Record
from rigrec.model.gap import REDACTED
from rigrec.model.stream import StreamInfo
from rigrec.reader.folder import Folder, TakeFile
from rigrec.storage import layout
from rigrec.storage.journal import journal_line, read_journal

PacketSelector = Callable[[Batch], NDArray[np.bool_] | None]


def rewrite(folder: Folder, file: TakeFile, packets_of: PacketSelector, notes: Collection[str]) -> None:
    """Damaged stretches are left out, since nobody can say what they hold."""

    def redact_message(message: Message) -> list[Message]:
        if not isinstance(message, StreamBatch):
            return [_without_note(message, notes)]
        info, batch = message
        erase_mask = None if batch.data is None else packets_of(batch)
        if erase_mask is None:
            return [message]
        return [StreamBatch(info, piece) for piece in _without_packets(batch, info, erase_mask)]

    def redact_chunk(chunk: Chunk) -> Chunk:
        return replace(chunk, messages=[piece for message in chunk.messages for piece in redact_message(message)])

    replace_file(folder, file, map(redact_chunk, read_chunks(file)))


def _without_packets(batch: Batch, info: StreamInfo, goes: NDArray[np.bool_]) -> Iterator[Batch]:
    if goes.all() or not goes.any():
        yield batch.without_data(REDACTED) if goes.any() else batch
        return
    rows = np.r_[0, np.cumsum(np.frombuffer(batch.counts, "<u4"), dtype=np.int64)]
    if info.is_rows:
        bounds = rows * info.sample_bytes
    else:
        bounds = np.r_[0, np.cumsum(np.frombuffer(batch.sizes or b"", "<u4"), dtype=np.int64)]
    for a, b in pairwise([0, *(np.flatnonzero(np.diff(goes)) + 1).tolist(), len(goes)]):
        piece = batch._replace(
            first=batch.first + int(rows[a]),
            samples=int(rows[b] - rows[a]),
            counts=batch.counts[4 * a : 4 * b],
            arrived_ns=batch.arrived_ns[8 * a : 8 * b],
            ticks=batch.ticks and batch.ticks[8 * a : 8 * b],
            counter=batch.counter and batch.counter[8 * a : 8 * b],
            sizes=batch.sizes and batch.sizes[4 * a : 4 * b],
            data=(batch.data or b"")[bounds[a] : bounds[b]],
        )
        yield piece.without_data(REDACTED) if goes[a] else piece


def rewrite_journal(path: Path, notes: Collection[str]) -> None:
    events, _ = read_journal(path)
    cleaned = [_without_note(event, notes) for event in events]
    for draft in path.parent.glob(f".{path.name}.*"):
        draft.unlink()
    if cleaned != events:
        layout.replace_file(path, *map(journal_line, cleaned), durable=True)


def _without_note(record: Record, notes: Collection[str]) -> Record:
    return record | {"text": f"({REDACTED})"} if record.get("id") in notes else record

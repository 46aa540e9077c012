"""Fetches the values of placed samples from their chunks."""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import DamageError, InputError
from rigrec.model.batch import Batch
from rigrec.model.stream import StreamInfo
from rigrec.reader.folder import TakeFile
from rigrec.reader.packets import Batches
from rigrec.reader.placement import Held
from rigrec.storage.chunks import message_at, read_chunk
from rigrec.storage.index import BATCH_ROW
from rigrec.storage.records import unpack_batch

_PIECES_A_JOB = 256

type _BatchKey = tuple[int, int]
"""A batch's `run` and `first`."""
type _Location = tuple[int, int]
"""The offset of a chunk in its file, and the position of a message in that chunk."""


class ChunkDamageError(DamageError):
    def __init__(self, file: TakeFile, offset: int) -> None:
        super().__init__(f"{file.path} is damaged at byte {offset}")
        self.file, self.offset = file, offset


def map_prefetched[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Like `map`, on all cores, with at most two results per thread buffered ahead of the consumer."""
    thread_count = os.process_cpu_count() or 1
    with ThreadPoolExecutor(thread_count, "decode") as pool:
        yield from pool.map(function, jobs, buffersize=2 * thread_count)


class _ChunkReader:
    """Keeps the last chunk, which the following batches usually share."""

    def __init__(self, path: Path) -> None:
        self._handle = path.open("rb")
        self._offset: int | None = None
        self._records = b""

    def read_batch(self, location: _Location) -> Batch | None:
        offset, position = location
        try:
            if offset != self._offset:
                self._records = read_chunk(self._handle, offset)[0]
                self._offset = offset
            return unpack_batch(message_at(self._records, position))
        except DamageError, struct.error, TypeError, ValueError:  # the last three if `position` is of another file
            return None

    def close(self) -> None:
        self._handle.close()


class BatchSource:
    def __init__(self, files: Sequence[TakeFile], batches: Batches, topic: str | None = None) -> None:
        """With `topic`, batches are found again in a file that compaction has replaced since `batches` was built."""
        self._files, self.batches = files, batches
        self._topic = topic
        self._current_locations: dict[int, dict[_BatchKey, _Location]] = {}

    def fetch(self, numbers: Sequence[int] | NDArray[Any]) -> Iterator[Batch]:
        located = self.batches[np.asarray(numbers, np.int64)]
        keys = zip(located.run.tolist(), located.first.tolist(), strict=True)
        locations = zip(located.chunk.tolist(), located.position.tolist(), strict=True)
        rows = zip(located.file.tolist(), keys, locations, strict=True)
        for file_index, file_rows in groupby(rows, key=itemgetter(0)):
            with closing(_ChunkReader(self._files[file_index].path)) as reader:
                for _, key, location in file_rows:
                    location = self._current_locations.get(file_index, {}).get(key, location)
                    yield self._read_expected(reader, key, location) or self._relocate(file_index, key, location)

    def _read_expected(self, reader: _ChunkReader, key: _BatchKey, location: _Location) -> Batch | None:
        """None if `location` is damaged, or holds something other than the batch `key` with its values."""
        batch = reader.read_batch(location)
        if batch is None or (batch.run, batch.first) != key or self._topic not in (None, batch.stream):
            return None
        return None if batch.data is None else batch

    def _relocate(self, file_index: int, key: _BatchKey, failed_location: _Location) -> Batch:
        file = self._files[file_index]
        current_file = file.reload()
        is_unchanged = (current_file.size_bytes, current_file.modified_s) == (file.size_bytes, file.modified_s)
        if self._topic is None or is_unchanged:
            raise ChunkDamageError(file, failed_location[0])
        locations = self._current_locations[file_index] = {
            (run, first): (chunk, position)
            for _, stamps in current_file.stamps(self._topic)
            for run, first, _, chunk, position, *_ in np.frombuffer(stamps.batches, BATCH_ROW).tolist()
        }
        with closing(_ChunkReader(file.path)) as reader:
            if key in locations and (batch := self._read_expected(reader, key, locations[key])):
                return batch
        raise InputError(f"{file.path} has changed since the take was opened. Open the take again.")

    def rows(self, held: Held, info: StreamInfo) -> NDArray[Any]:
        """Raw samples of a signal, events, audio or cubes."""
        out = np.empty((int(held.count.sum()), *info.shape), info.dtype)
        if not len(out):
            return out
        # Packets that follow each other within a batch are copied as one piece.
        begins = np.flatnonzero(np.r_[True, (np.diff(held.batch) != 0) | (np.diff(held.row) != held.count[:-1])])
        counts = np.add.reduceat(held.count.astype(np.int64), begins)
        pieces = np.column_stack([held.row[begins], counts, np.cumsum(counts) - counts])

        def copy(first: int) -> None:
            part = slice(first, first + _PIECES_A_JOB)
            for (row, count, at), batch in zip(
                pieces[part].tolist(), self.fetch(held.batch[begins[part]]), strict=True
            ):
                values = np.frombuffer(batch.data or b"", info.dtype).reshape(-1, *info.shape)
                out[at : at + count] = values[row : row + count]

        jobs = range(0, len(pieces), _PIECES_A_JOB)
        deque(map(copy, jobs) if len(jobs) == 1 else map_prefetched(copy, jobs), maxlen=0)
        return out

    def items(self, held: Held, info: StreamInfo) -> Iterator[Any]:
        """Texts or point clouds, one a sample."""
        begins = np.flatnonzero(np.diff(held.batch, prepend=-1))
        for rows, batch in zip(np.split(held.row, begins[1:]), self.fetch(held.batch[begins]), strict=False):
            bounds = np.r_[0, np.cumsum(np.frombuffer(batch.sizes or b"", "<u4"), dtype=np.int64)]
            for row in rows:
                data = bytearray((batch.data or b"")[bounds[row] : bounds[row + 1]])
                yield (
                    data.decode() if info.kind == "text" else np.frombuffer(data, info.dtype).reshape(-1, *info.shape)
                )

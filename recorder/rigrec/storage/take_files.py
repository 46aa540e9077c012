"""One host's files of one take: which file gets what, rotation, and a disk that fills up."""

import errno
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rigrec.model.batch import ELSEWHERE, UNCOMPRESSED, Batch, Record
from rigrec.model.stream import StreamInfo
from rigrec.storage import layout
from rigrec.storage.append_file import create_staging_buffer
from rigrec.storage.directory_lock import lock_directory
from rigrec.storage.journal import Journal, new_event
from rigrec.storage.mcap_writer import McapWriter

_CHUNK_BYTES = 2**20
# Smaller frames, such as a thermopile's, would rewrite one block many times with direct I/O.
_MIN_DIRECT_FRAME_BYTES = 2**15
_MAX_CHANNELS = 60_000
_MAX_INDEX_BYTES = 24 * 2**20
_RETRY_NS = 1_000_000_000
_MAX_INHERITED_FILES = 100
_MAX_WAITING_EVENTS = 10_000

Descriptors = list[tuple[int, bool]]
"""Each with whether its file holds media."""


def reserve_bytes(folder: Path) -> int:
    """Held back during a take, so that files can be closed on a full disk."""
    return min(64 * 2**20, shutil.disk_usage(folder).total // 10)


@dataclass(frozen=True)
class Rotation:
    size_bytes: int
    age_ns: int


class TakeFiles:
    """For one thread. It raises no disk error once made: it notes `fault`, counts the loss and retries."""

    def __init__(
        self,
        folder: Path,
        origin: Mapping[str, str],
        rotation: Rotation,
        now_ns: Callable[[], int],
        utc_minus_host_ns: int,
    ) -> None:
        self.folder = folder
        self.fault: str | None = None
        self.faults: list[str] = []
        self.written_bytes = 0
        self.uncompressed_frames = 0
        self.dropped_samples: Counter[str] = Counter()
        self._origin, self._rotation, self._now_ns = origin, rotation, now_ns
        self._utc_minus_host_ns = utc_minus_host_ns
        self._directory_lock = ExitStack()
        self._directory_lock.enter_context(lock_directory(folder))
        self._staging_buffer = create_staging_buffer()
        self._journal = Journal(folder / layout.JOURNAL)
        self._waiting_events: list[Record] = []
        self._open: dict[str, tuple[McapWriter, int]] = {}
        self._unflushed: list[tuple[str, int]] = []
        # By series. A frame's timestamps go to the signals file only once the frame itself is written.
        self._unflushed_media: dict[str, list[tuple[StreamInfo, Batch]]] = {}
        # What a crashed daemon left in the page cache is synced along with the new files.
        newest = sorted(folder.glob("*.mcap"), key=lambda path: path.stat().st_mtime)[-_MAX_INHERITED_FILES:]
        self._to_close: list[IO[bytes]] = [path.open("rb") for path in newest]
        self._retry_ns = 0
        self._flushed_ns = now_ns()
        self._reserve: IO[bytes] | None = None
        self._hold_reserve()

    def write(self, info: StreamInfo, batch: Batch) -> None:
        try:
            if self.fault is None and info.has_own_file and batch.data is not None:
                self._add_media(info, batch)
                return
            if self.fault is None:
                self._writer(layout.SIGNALS).add_batch(info, batch)
        except OSError as error:
            self.fail(error)
        if batch.data is not None:
            self._unflushed.append((batch.stream, batch.samples))
        if self.fault is None and self._open[layout.SIGNALS][0].pending_bytes >= _CHUNK_BYTES:
            self.flush()

    def record(self, record: Record) -> None:
        """Clock evidence, which goes to the signals file alone."""
        try:
            if self.fault is None:
                self._writer(layout.SIGNALS).add_record(record)
        except OSError as error:
            self.fail(error)

    def event(self, event: Record) -> None:
        """Into the journal, and into the signals file in case the journal is lost."""
        self._note_or_fail(event)
        self.record(event)

    def flush(self) -> None:
        now_ns = self._now_ns()
        try:
            if self.fault is not None:
                self._count_dropped()
                self._retry(now_ns)
                return
            self._flush_media()
            if layout.SIGNALS in self._open:
                self._flush(layout.SIGNALS)
            self._flushed_ns = now_ns
            for series, (writer, opened_ns) in list(self._open.items()):
                is_full = writer.channel_count > _MAX_CHANNELS or writer.index_bytes > _MAX_INDEX_BYTES
                if (
                    is_full
                    or writer.size_bytes >= self._rotation.size_bytes
                    or now_ns - opened_ns >= self._rotation.age_ns
                ):
                    self._finish(series)
        except OSError as error:
            self.fail(error)

    def descriptors_to_sync(self) -> Descriptors:
        """Copies that another thread syncs and closes, so that a slow disk never holds up writing."""
        files = [*self._to_close, *(writer.file for writer, _ in self._open.values()), self._journal.file]
        copies = [(os.dup(file.fileno()), Path(file.name).name.startswith(layout.media_series(""))) for file in files]
        while self._to_close:
            self._to_close.pop().close()
        return copies

    def fail(self, error: OSError) -> None:
        """Give up the reserve, close every file with it, and stop writing until `_retry` succeeds."""
        if self.fault is not None:
            return
        self.fault = "disk full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "disk error"
        if (described := f"{self.fault} ({error.strerror})") not in self.faults:
            self.faults.append(described)
        self._release_reserve()
        while self._unflushed_media:
            with suppress(OSError):
                self._flush_media()
        with suppress(OSError):
            if layout.SIGNALS in self._open and self._open[layout.SIGNALS][0].pending_bytes:
                self._flush(layout.SIGNALS)
        self._count_dropped()
        self._note_or_fail(self._own_event("outage", cause=self.fault, detail=error.strerror, at_ns=self._flushed_ns))
        for series in list(self._open):
            with suppress(OSError):
                self._finish(series)
        self._retry_ns = self._now_ns() + _RETRY_NS

    def close(self, last_event: Callable[[], Record]) -> Descriptors:
        """Finish every file, and return descriptors as `descriptors_to_sync` does."""
        self._release_reserve()
        self.flush()
        try:
            for series in list(self._open):
                self._finish(series)
        except OSError as error:
            self.fail(error)
        self._count_dropped()
        self._note_or_fail(last_event())
        if self._waiting_events:
            self.faults.append("the journal could not be written")
        descriptors = self.descriptors_to_sync()
        self._journal.close()
        self._release_reserve()
        self._directory_lock.close()
        return descriptors

    def _add_media(self, info: StreamInfo, batch: Batch) -> None:
        series = layout.media_series(batch.stream.partition("/")[0])
        if batch.codec == UNCOMPRESSED:
            if not self.uncompressed_frames:
                (self.folder / layout.RAW_FRAMES_MARKER).touch(layout.FILE_MODE)
            self.uncompressed_frames += 1
        writer = self._writer(series, direct_io=info.kind == "image" and info.sample_bytes >= _MIN_DIRECT_FRAME_BYTES)
        writer.add_batch(info, batch)
        writer.end_chunk(compress=not info.is_picture)
        self._unflushed_media.setdefault(series, []).append((info, batch.without_data(ELSEWHERE)))

    def _flush_media(self) -> None:
        for series in list(self._unflushed_media):
            entries = self._unflushed_media.pop(series)
            try:
                self._flush(series)
            except OSError:
                for _, batch in entries:
                    self.dropped_samples[batch.stream] += batch.samples
                raise
            for info, timestamps in entries:
                self._writer(layout.SIGNALS).add_batch(info, timestamps)

    def _writer(self, series: str, *, direct_io: bool = False) -> McapWriter:
        if series not in self._open:
            path = layout.next_part(self.folder, series)
            staging_buffer = self._staging_buffer if direct_io else None
            writer = McapWriter(path, self._origin, self._utc_minus_host_ns, staging_buffer)
            self._open[series] = writer, self._now_ns()
            self._note(self._own_event("file_opened", file=writer.path.name))
        return self._open[series][0]

    def _flush(self, series: str) -> None:
        writer = self._open[series][0]
        before_bytes = writer.size_bytes
        writer.flush()
        self.written_bytes += writer.size_bytes - before_bytes
        if series == layout.SIGNALS:
            self._unflushed.clear()

    def _finish(self, series: str) -> None:
        writer, _ = self._open.pop(series)
        self._to_close.append(writer.file)
        writer.finish()
        self._note(self._own_event("file_closed", file=writer.path.name, size_bytes=writer.size_bytes))

    def _count_dropped(self) -> None:
        for stream, samples in self._unflushed:
            self.dropped_samples[stream] += samples
        self._unflushed.clear()

    def _retry(self, now_ns: int) -> None:
        if now_ns < self._retry_ns:
            return
        self._retry_ns = now_ns + _RETRY_NS
        if shutil.disk_usage(self.folder).free > 2 * reserve_bytes(self.folder):
            self._hold_reserve()
            cause, self.fault = self.fault, None
            self.event(self._own_event("outage_over", cause=cause))

    def _note(self, event: Record) -> None:
        self._waiting_events.append(event)
        del self._waiting_events[_MAX_WAITING_EVENTS:]
        while self._waiting_events:
            self._journal.append(self._waiting_events[0])
            del self._waiting_events[0]

    def _note_or_fail(self, event: Record) -> None:
        """Not for use while files are being opened or closed, as `fail` closes them all."""
        try:
            self._note(event)
        except OSError as error:
            self.fail(error)

    def _own_event(self, kind: str, **fields: object) -> Record:
        stamp = {"host": self._origin["host"], "boot": self._origin["boot"], "at_ns": self._now_ns()}
        return new_event(kind, **(stamp | fields))

    def _hold_reserve(self) -> None:
        self._release_reserve()
        self._reserve = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        os.posix_fallocate(self._reserve.fileno(), 0, reserve_bytes(self.folder))

    def _release_reserve(self) -> None:
        if self._reserve is not None:
            self._reserve.close()
            self._reserve = None

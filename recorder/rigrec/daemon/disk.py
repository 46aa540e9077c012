"""The threads between the daemon and its disk. What waits here counts against the memory budget, so workers shed."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from rigrec.daemon.writer_load import WriterLoad
from rigrec.model.batch import Batch, Record
from rigrec.model.stream import StreamInfo
from rigrec.storage.layout import sync_folder
from rigrec.storage.take_files import Descriptors, TakeFiles
from rigrec.transport.memory_budget import MemoryBudget
from rigrec.transport.record_path import return_freed_memory

_FLUSH_EVERY_S = 0.05
_SYNC_EVERY_S = 0.5
# Signals and events are written after at most this much of a frame backlog, so that a crash loses few of them.
_FRAME_BYTES_PER_FLUSH = 48 * 2**20
_STARVED_BACKLOG_S = 0.3
_log = logging.getLogger(__name__)


class DiskQueue:
    def __init__(self, files: TakeFiles, budget: MemoryBudget) -> None:
        self.files = files
        self.closed = threading.Event()
        self._progress_s = time.monotonic()
        self._budget = budget
        self._jobs: deque[tuple[StreamInfo, Batch] | Callable[[], None]] = deque()
        self._frames: deque[tuple[StreamInfo, Batch, float]] = deque()
        self._last_event: Callable[[], Record] | None = None
        self._to_sync: SimpleQueue[Descriptors | None] = SimpleQueue()
        self._is_syncing = False
        self._open = True
        self.load = WriterLoad()
        threading.Thread(target=self._write, name="writer", daemon=True).start()
        threading.Thread(target=self._sync, name="syncer", daemon=True).start()

    @property
    def stalled_s(self) -> float:
        return 0.0 if self.closed.is_set() else time.monotonic() - self._progress_s

    @property
    def backlog_s(self) -> float:
        """How long the oldest queued frame has waited, or the writer has been stalled."""
        try:
            return time.monotonic() - self._frames[0][2]
        except IndexError:
            return self.stalled_s

    def put(self, info: StreamInfo, batch: Batch) -> None:
        self._budget.add_unwritten(batch.memory_bytes)
        if info.is_picture:
            self._frames.append((info, batch, time.monotonic()))
        else:
            self._jobs.append((info, batch))

    def record(self, record: Record) -> None:
        self._jobs.append(partial(self.files.record, record))

    def event(self, event: Record) -> None:
        self._jobs.append(partial(self.files.event, event))

    def wait_written(self, timeout_s: float) -> bool:
        """Wait until the events and records queued so far are written."""
        written = threading.Event()
        self._jobs.append(written.set)
        return written.wait(timeout_s)

    def close(self, last_event: Callable[[], Record]) -> None:
        """No batch may follow. `closed` is set once everything is on the disk."""
        self._last_event = last_event

    def _write(self) -> None:
        # Waking on a timer, not for each batch, makes fewer and larger writes.
        synced_s, was_backed_up = 0.0, False
        self.load.attach_to_current_thread()
        while self._open:
            if not self._frames:
                self.load.sleep(_FLUSH_EVERY_S)
            is_behind = bool(self._frames) and self.backlog_s > _STARVED_BACKLOG_S
            self._budget.is_writer_starved = self.load.check_starvation() and is_behind
            was_backed_up |= self._budget.usage > 0.1
            try:
                self._write_queued()
                if self._open and not self._is_syncing and time.monotonic() - synced_s > _SYNC_EVERY_S:
                    self._is_syncing, synced_s = True, time.monotonic()
                    self._to_sync.put(self.files.descriptors_to_sync())
            except Exception as error:  # a writer that died in silence would lose the rest of the take
                _log.exception("the writer failed")
                self.files.fail(OSError(0, f"{type(error).__name__}: {error}"))
            self._progress_s = time.monotonic()
            if was_backed_up and self._budget.usage < 0.02:
                was_backed_up = False
                return_freed_memory()
        self._budget.is_writer_starved = False
        self._to_sync.put(None)

    def _write_queued(self) -> None:
        last_event = self._last_event
        signal_bytes = frame_bytes = 0
        try:
            for _ in range(len(self._jobs)):
                job = self._jobs.popleft()
                if isinstance(job, tuple):
                    signal_bytes += job[1].memory_bytes
                    self.files.write(*job)
                    self._progress_s = time.monotonic()
                else:
                    job()
            while self._frames and frame_bytes < _FRAME_BYTES_PER_FLUSH:
                info, batch, _ = self._frames.popleft()
                frame_bytes += batch.memory_bytes
                self.files.write(info, batch)
            self.files.flush()
        finally:
            self._budget.add_unwritten(-signal_bytes - frame_bytes)
        if last_event and not self._frames:
            self._open = False
            self._to_sync.put(self.files.close(last_event))

    def _sync(self) -> None:
        while (descriptors := self._to_sync.get()) is not None:
            try:
                for descriptor, is_media in descriptors:
                    os.fdatasync(descriptor)
                    if is_media:  # reusing these pages costs far less than filling all memory with video
                        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                sync_folder(self.files.folder)
            except OSError as error:
                if self._open:
                    self._jobs.append(partial(self.files.fail, error))
                else:
                    self.files.faults.append(f"disk error ({error.strerror})")
            for descriptor, _ in descriptors:
                os.close(descriptor)
            self._is_syncing = False
        self.closed.set()

"""One memory limit for a daemon and all its workers, with counters in shared memory.

Each counter has one process that writes it, so no lock crosses processes, and one that is killed cannot block the
others. A worker only adds to its unwritten bytes. The daemon subtracts what it receives, in a counter of its own.
"""

import mmap
import os
import threading
from typing import Self

from rigrec.transport.shared_memory import create_shared_memory

# Fractions of the limit above which workers shed frames, then all values, then timestamps too.
SHED_FRAMES, SHED_VALUES, SHED_TIMESTAMPS = 0.7, 0.9, 1.0

# Each process's counters. The last is zero or negative.
_UNENCODED, _UNWRITTEN, _RECEIVED = range(3)
_COUNTER_COUNT = 3


class MemoryBudget:
    """Counts bytes that wait for an encoder (unencoded), and bytes on their way to the disk (unwritten)."""

    def __init__(self, descriptor: int, process_index: int, limit_bytes: int) -> None:
        self.descriptor = descriptor
        self.limit_bytes = limit_bytes
        values = memoryview(mmap.mmap(descriptor, 0)).cast("q")
        self._starved_flag = values[:1]
        self._counters = values[1:]
        self._own_offset = _COUNTER_COUNT * process_index
        self._lock = threading.Lock()

    @classmethod
    def create(cls, worker_count: int, limit_bytes: int) -> Self:
        """For the daemon, whose `process_index` follows those of its workers."""
        descriptor = create_shared_memory("rigrec-budget", (1 + (worker_count + 1) * _COUNTER_COUNT) * 8)
        return cls(descriptor, worker_count, limit_bytes)

    @property
    def usage(self) -> float:
        """The fraction of `limit_bytes` that all processes hold together."""
        return sum(self._counters) / self.limit_bytes

    @property
    def is_disk_backlog_larger(self) -> bool:
        unencoded_bytes = sum(self._counters[_UNENCODED::_COUNTER_COUNT])
        return sum(self._counters) - unencoded_bytes > unencoded_bytes

    @property
    def is_writer_starved(self) -> bool:
        """Whether the daemon's writer is behind for lack of CPU time, which compression would take from it."""
        return bool(self._starved_flag[0])

    @is_writer_starved.setter
    def is_writer_starved(self, is_starved: bool) -> None:
        self._starved_flag[0] = is_starved

    def add_unencoded(self, size_bytes: int) -> None:
        """A negative `size_bytes` releases them."""
        with self._lock:
            self._counters[self._own_offset + _UNENCODED] += size_bytes

    def add_unwritten(self, size_bytes: int) -> None:
        """A negative `size_bytes` releases them."""
        with self._lock:
            self._counters[self._own_offset + _UNWRITTEN] += size_bytes

    def subtract_received(self, worker_index: int, size_bytes: int) -> None:
        """For the daemon: `size_bytes` of the worker's unwritten bytes are now the daemon's to count."""
        self._counters[_COUNTER_COUNT * worker_index + _RECEIVED] -= size_bytes

    def reset_worker(self, worker_index: int) -> None:
        """For the daemon: release everything that an exited worker held."""
        for counter in (_UNENCODED, _UNWRITTEN, _RECEIVED):
            self._counters[_COUNTER_COUNT * worker_index + counter] = 0

    def close(self) -> None:
        """The counters stay mapped, for a writer thread that is still blocked on its disk."""
        os.close(self.descriptor)

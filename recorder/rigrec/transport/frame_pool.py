"""Reused buffers in shared memory, through which a worker passes frames to the daemon.

Sending a raw frame through a socket into newly allocated memory costs as much CPU as compressing it. A worker
therefore copies each frame into a slot of its pool, and sends only the slot's offset and size. The slot belongs to the
daemon until its last reference there is gone. The daemon then returns the offset with an acknowledgement.
"""

import mmap
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigrec.transport.shared_memory import create_shared_memory

MIN_POOLED_BYTES = 2**15
"""A smaller frame is cheaper to send inside the message."""

# The file is sparse. The surplus is address space for size classes that are not in use at the same time.
_ADDRESS_SPACE_FACTOR = 4
_MAX_IDLE_NS = 2_000_000_000


class Slot(NamedTuple):
    offset: int
    size_bytes: int


def create_pool_file(budget_bytes: int) -> int:
    """Return the descriptor of an empty pool, for both processes to map."""
    return create_shared_memory("rigrec-frames", _ADDRESS_SPACE_FACTOR * budget_bytes)


class FramePool:
    """The worker's side. Safe to share among threads."""

    def __init__(self, descriptor: int, now_ns: Callable[[], int]) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        self._now_ns = now_ns
        self._end_offset = 0
        self._capacities: dict[int, int] = {}
        # By capacity: free slots that still have their pages, with the time of release, and those that do not.
        self._resident: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._trimmed: defaultdict[int, list[int]] = defaultdict(list)
        self._lock = threading.Lock()

    def allocate(self, size_bytes: int) -> Slot | None:
        """None if `size_bytes` is below MIN_POOLED_BYTES, or the pool's address space is used up."""
        if size_bytes < MIN_POOLED_BYTES:
            return None
        capacity_bytes = _round_up_to_size_class(size_bytes)
        with self._lock:
            if resident := self._resident[capacity_bytes]:
                offset, _ = resident.pop()
            elif trimmed := self._trimmed[capacity_bytes]:
                offset = trimmed.pop()
            elif self._end_offset + capacity_bytes <= len(self._memory):
                offset = self._end_offset
                self._end_offset += capacity_bytes
                self._capacities[offset] = capacity_bytes
            else:
                return None
        return Slot(offset, size_bytes)

    def get_array(self, slot: Slot) -> NDArray[np.uint8]:
        return np.frombuffer(self._memory, np.uint8, slot.size_bytes, slot.offset)

    def release(self, offset: int) -> None:
        with self._lock:
            self._resident[self._capacities[offset]].append((offset, self._now_ns()))

    def trim(self) -> None:
        """Return the pages of slots that have been free for 2 s to the kernel."""
        cutoff_ns = self._now_ns() - _MAX_IDLE_NS
        idle_slots = []
        with self._lock:
            for capacity_bytes, resident in self._resident.items():
                while resident and resident[0][1] < cutoff_ns:
                    idle_slots.append(Slot(resident.popleft()[0], capacity_bytes))
        for slot in idle_slots:
            self._memory.madvise(mmap.MADV_REMOVE, slot.offset, slot.size_bytes)
            with self._lock:
                self._trimmed[slot.size_bytes].append(slot.offset)


class FramePoolReader:
    """The daemon's side. The frames that it has returned stay valid after the worker has exited."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        self._released_offsets: deque[int] = deque()

    def get_frame(self, slot: Slot) -> memoryview:
        frame = np.frombuffer(self._memory, np.uint8, slot.size_bytes, slot.offset)
        weakref.finalize(frame, self._released_offsets.append, slot.offset)
        return frame.data

    def take_released_offsets(self) -> list[int]:
        return [self._released_offsets.popleft() for _ in range(len(self._released_offsets))]


def _round_up_to_size_class(size_bytes: int) -> int:
    """To whole pages, with eight classes for each power of two."""
    step_bytes = max(mmap.PAGESIZE, 1 << (size_bytes.bit_length() - 4))
    return -(-size_bytes // step_bytes) * step_bytes

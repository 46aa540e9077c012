"""Worker to daemon. Nothing here drops: ZeroMQ's queues are unlimited, and the memory budget bounds them in bytes.

A message is a numbered envelope of items. Large frames stay in the worker's frame pool, and an item names their slot.
The daemon acknowledges numbers, and returns the slots that it no longer needs.
"""

import ctypes
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import zmq

from rigrec.model.batch import Batch
from rigrec.transport.frame_pool import FramePool, FramePoolReader, Slot
from rigrec.transport.memory_budget import MemoryBudget

# An item is (one of these, value). The receiver turns a POOLED_BATCH into a BATCH.
OPEN, BATCH, RECORD, DEVICE, THUMBNAIL, ENCODING_COST, POOLED_BATCH = range(7)
Item = tuple[int, Any]

OVERFLOW = "overflow"
# Messages of a worker that has exited may still be in ZeroMQ's I/O thread.
_POOL_RETENTION_S = 2.0


class EncodingCost(NamedTuple):
    """Measured on one frame."""

    stream: str
    cpu_ns: int
    size_bytes: int


def return_freed_memory() -> None:
    """glibc keeps what a backlog used unless it is asked."""
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)


class Sender:
    """Safe to share among threads."""

    def __init__(self, path: Path, identity: bytes, budget: MemoryBudget, pool: FramePool) -> None:
        self._budget = budget
        self._pool = pool
        self._beat_number = self._acknowledged = 0
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.sndhwm = self._socket.rcvhwm = 0
        self._socket.sndbuf = 4 * 2**20  # fewer wake-ups a message; the kernel caps it
        self._socket.routing_id = identity
        self._socket.connect(f"ipc://{path}")
        self._lock = threading.Lock()
        self._deferred_items: list[Item] = []
        self._number = 0

    @property
    def is_behind(self) -> bool:
        """Whether the daemon has yet to reach the last beat."""
        return self._acknowledged < self._beat_number

    def defer(self, item: Item) -> None:
        """Queue `item` for the next `send`, which saves both processes a wake-up for each frame."""
        with self._lock:
            self._deferred_items.append(item)

    def defer_pooled(self, batch: Batch, slot: Slot) -> None:
        """Like `defer`, for a batch whose data is in `slot`. The slot is released when the daemon returns it."""
        self._budget.add_unwritten(slot.size_bytes)
        self.defer((POOLED_BATCH, (batch, slot)))

    def send(self, items: Sequence[Item], beat: dict[str, Any] | None = None) -> None:
        with self._lock:
            if self._socket.closed:
                return
            self._number += 1
            self._beat_number = self._beat_number if beat is None else self._number
            envelope = msgpack.packb((self._number, [*self._deferred_items, *items], beat), unicode_errors="replace")
            self._budget.add_unwritten(len(envelope))
            self._socket.send(envelope)
            self._deferred_items.clear()

    def collect_acknowledgements(self) -> None:
        with self._lock, suppress(zmq.Again):
            while True:
                self._acknowledged, released_offsets = msgpack.unpackb(self._socket.recv(zmq.DONTWAIT))
                for offset in released_offsets:
                    self._pool.release(offset)

    def close(self, linger_s: float) -> None:
        with self._lock:
            self._socket.close(round(linger_s * 1000))
        self._context.term()


@dataclass(slots=True)
class Envelope:
    sender: bytes
    items: list[Item]
    beat: dict[str, Any] | None
    """The worker's own state, in the envelope that ends each of its ticks."""


class Receiver:
    """For one thread, except that another may call `add_worker` and `retire_worker`."""

    def __init__(self, path: Path, budget: MemoryBudget) -> None:
        self._budget = budget
        self._worker_indexes: dict[bytes, int] = {}
        self._lock = threading.Lock()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.sndhwm = self._socket.rcvhwm = 0
        self._socket.router_mandatory = True
        self._socket.rcvtimeo = 100
        self._socket.bind(f"ipc://{path}")
        self._pools: dict[bytes, FramePoolReader] = {}
        self._retired_pools: deque[tuple[float, bytes]] = deque()

    def add_worker(self, identity: bytes, worker_index: int, pool_descriptor: int) -> None:
        self._pools[identity] = FramePoolReader(pool_descriptor)
        self._worker_indexes[identity] = worker_index
        self._budget.reset_worker(worker_index)  # a killed predecessor may have counted after it was retired

    def retire_worker(self, identity: bytes) -> None:
        """Release an exited worker's share of the budget, and its pool once no queued message can refer to it."""
        with self._lock:
            self._budget.reset_worker(self._worker_indexes.pop(identity))
        self._retired_pools.append((time.monotonic() + _POOL_RETENTION_S, identity))

    def receive(self) -> Envelope | None:
        while self._retired_pools and self._retired_pools[0][0] < time.monotonic() and not self._socket.poll(0):
            del self._pools[self._retired_pools.popleft()[1]]
        try:
            sender = self._socket.recv()
        except zmq.Again:
            return None
        message = self._socket.recv(copy=False).buffer
        number, items, beat = msgpack.unpackb(message)
        if (pool := self._pools.get(sender)) is None:
            return None  # from a worker of an earlier daemon, which had the same socket path
        size_bytes = len(message)
        for index, (kind, value) in enumerate(items):
            if kind == POOLED_BATCH:
                fields, slot = value[0], Slot(*value[1])
                items[index] = BATCH, [*fields[:-1], pool.get_frame(slot)]
                size_bytes += slot.size_bytes
        with self._lock:
            if sender in self._worker_indexes:
                self._budget.subtract_received(self._worker_indexes[sender], size_bytes)
        if beat is not None:
            with suppress(zmq.ZMQError):  # a worker that has gone needs no answer
                self._socket.send_multipart([sender, msgpack.packb((number, pool.take_released_offsets()))])
        return Envelope(sender, items, beat)

    def close(self) -> None:
        self._socket.close(0)
        self._context.term()

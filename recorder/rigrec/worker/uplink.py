"""What all of a worker's threads share: the way out, the memory budget and the daemon's wishes."""

from dataclasses import dataclass

from rigrec.clock.host import HostClock
from rigrec.transport.frame_pool import FramePool
from rigrec.transport.live import Publisher
from rigrec.transport.memory_budget import MemoryBudget
from rigrec.transport.record_path import Sender


@dataclass
class Uplink:
    clock: HostClock
    sender: Sender
    publisher: Publisher
    budget: MemoryBudget
    pool: FramePool
    take_id: str | None = None
    take_is_near: bool = False
    storing: bool = False
    """Whether raw pictures are worth encoding."""
    previewing: bool = False

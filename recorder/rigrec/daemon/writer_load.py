"""Tells whether the writer thread is limited by its disk or by the CPU, from the kernel's scheduler statistics."""

import threading
import time
from collections import Counter, deque
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

# At five samples a second.
_WINDOW_SAMPLES = 10
_MIN_BLOCKED_FRACTION = 0.25
_STARVATION_INTERVAL_S = 0.1
_MAX_WAITING_FRACTION = 0.2


class Bottleneck(StrEnum):
    DISK = "the disk"
    PROCESSOR = "the processor"
    UNKNOWN = "the disk or the processor"


class _Sample(NamedTuple):
    wall_s: float
    idle_s: float
    runnable_s: float
    """On a CPU, or waiting for one."""


class WriterLoad:
    def __init__(self) -> None:
        self._statistics_path: Path | None = None
        self._idle_s = 0.0
        self._last_check = (0.0, 0)
        self._is_starved = False
        self._shed_by_cause: Counter[Bottleneck] = Counter()
        self._samples: deque[_Sample] = deque(maxlen=_WINDOW_SAMPLES)

    def attach_to_current_thread(self) -> None:
        self._statistics_path = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")

    def sleep(self, duration_s: float) -> None:
        """For the writer, while it has nothing to write."""
        start_s = time.monotonic()
        time.sleep(duration_s)
        self._idle_s += time.monotonic() - start_s

    def check_starvation(self) -> bool:
        """For the writer: whether it spent over a fifth of the last interval of 0.1 s waiting for a CPU."""
        now_s = time.monotonic()
        last_s, last_waiting_ns = self._last_check
        if now_s - last_s >= _STARVATION_INTERVAL_S and (statistics := self._read_statistics()):
            _, waiting_ns = statistics
            self._is_starved = (waiting_ns - last_waiting_ns) * 1e-9 > _MAX_WAITING_FRACTION * (now_s - last_s)
            self._last_check = now_s, waiting_ns
        return self._is_starved

    def _read_statistics(self) -> tuple[int, int] | None:
        """The writer's total nanoseconds on a CPU, and waiting for one."""
        if self._statistics_path is None:
            return None
        try:
            running_ns, waiting_ns, _ = map(int, self._statistics_path.read_text().split())
        except OSError:  # the thread has ended, or the kernel keeps no such statistics
            return None
        return running_ns, waiting_ns

    def sample(self, shed_samples: int) -> None:
        """`shed_samples` is the take's total so far. An increase is attributed to the present bottleneck."""
        if (statistics := self._read_statistics()) is None:
            return
        running_ns, waiting_ns = statistics
        self._samples.append(_Sample(time.monotonic(), self._idle_s, (running_ns + waiting_ns) * 1e-9))
        self._shed_by_cause[self.bottleneck] += shed_samples - self._shed_by_cause.total()

    @property
    def overflow_cause(self) -> Bottleneck:
        """The bottleneck under which most samples were shed."""
        known = {cause: count for cause, count in self._shed_by_cause.items() if count > 0}
        return max(known, key=known.__getitem__, default=Bottleneck.UNKNOWN)

    @property
    def bottleneck(self) -> Bottleneck:
        """Over the last 2 s. Time that is neither idle nor runnable was spent blocked on the disk."""
        if len(self._samples) < 2:
            return Bottleneck.UNKNOWN
        first, last = self._samples[0], self._samples[-1]
        wall_s = last.wall_s - first.wall_s
        runnable_s = last.runnable_s - first.runnable_s
        blocked_s = wall_s - runnable_s - (last.idle_s - first.idle_s)
        is_disk = blocked_s > max(runnable_s, _MIN_BLOCKED_FRACTION * wall_s)
        return Bottleneck.DISK if is_disk else Bottleneck.PROCESSOR

"""A device's job queue for frames, which keeps compression off the reading thread."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

# About a third of the usual CPU share. A lower priority would delay the threads that wait for this one's GIL.
_NICE_INCREMENT = 5
_log = logging.getLogger(__name__)


class EncoderThread:
    def __init__(self, device: str, now_ns: Callable[[], int]) -> None:
        self._now_ns = now_ns
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._queued_ns: deque[int] = deque()
        self._thread = threading.Thread(target=self._run_jobs, name=f"encode {device}", daemon=True)
        self._thread.start()

    @property
    def oldest_ns(self) -> int | None:
        """When the oldest unfinished job was queued."""
        try:
            return self._queued_ns[0]
        except IndexError:
            return None

    def submit(self, job: Callable[[], None]) -> None:
        self._queued_ns.append(self._now_ns())
        self._jobs.put(job)

    def lower_priority(self) -> None:
        """On a saturated CPU, reading and writing must come first, as only compression can be left for later."""
        assert self._thread.native_id is not None
        with suppress(OSError):
            niceness = os.getpriority(os.PRIO_PROCESS, os.getpid()) + _NICE_INCREMENT
            os.setpriority(os.PRIO_PROCESS, self._thread.native_id, niceness)

    def _run_jobs(self) -> None:
        try:
            while True:
                self._jobs.get()()
                self._queued_ns.popleft()
        except Exception:
            _log.exception("the encoder failed")
            os._exit(1)  # the daemon restarts the worker and lists the gap

"""After a take: the check of its files, then refills. Both run as processes, where they cannot delay a stamp."""

import logging
import subprocess
import sys
import threading
from collections import deque

from rigrec.daemon.check_job import CheckJob
from rigrec.daemon.intake import Intake
from rigrec.daemon.keeper import Keeper

_REFILL_TRIES = 3
_log = logging.getLogger(__name__)


class Aftercare:
    def __init__(self, intake: Intake, keeper: Keeper) -> None:
        self._intake, self._keeper = intake, keeper
        self._refills: deque[tuple[CheckJob, str, int]] = deque()
        self._download: subprocess.Popen[str] | None = None
        self._check_job: CheckJob | None = None
        self._refiller: threading.Thread | None = None
        self._held_until_ns = 0

    @property
    def pending(self) -> list[dict[str, str]]:
        return [{"folder": str(job.directory), "device": device} for job, device, _ in list(self._refills)]

    @property
    def is_idle(self) -> bool:
        """Whether no take is running, about to start, being checked or waiting for a refill."""
        is_held = self._intake.clock.now_ns() <= self._held_until_ns
        return not (self._intake.take or is_held or self.is_reviewing or self._refills)

    @property
    def is_reviewing(self) -> bool:
        return self._check_job is not None and not self._check_job.finished.is_set()

    def start_check(self, job: CheckJob) -> None:
        """Call it once the take's files are closed. When the check ends, its refills are queued."""
        stream_names = [name for name, stream in self._intake.streams.items() if stream.info.quantities[0] != "health"]
        self._check_job = job
        job.start(stream_names, on_finished=lambda: self._queue_refills(job))
        if not self._intake.rig.unattended:
            self._held_until_ns = 0
            for name, device in self._intake.devices.items():
                if device.device.options.rest_between_takes and not device.is_resting:
                    self._keeper.rest(name, until_next_take=True)

    def make_way(self, wake: bool = True) -> None:
        """A take comes first: end any download, which resumes afterwards, and wake the devices."""
        self._held_until_ns = self._intake.clock.now_ns() + 60_000_000_000
        while self._refiller and self._refiller.is_alive():
            if download := self._download:
                download.terminate()
            self._refiller.join(0.1)
        if wake:
            self._keeper.wake_for_take()

    def tick(self) -> None:
        is_free = self._intake.take is None and self._intake.clock.now_ns() > self._held_until_ns
        if self._refills and is_free and not (self._refiller and self._refiller.is_alive()):
            self._refiller = threading.Thread(target=self._refill, name="refill", daemon=True)
            self._refiller.start()

    def _queue_refills(self, job: CheckJob) -> None:
        if not self._intake.rig.unattended:  # there the next take has already begun
            for entry in job.check["to_refill"]:
                if entry["how"] == "download":
                    self._refills.append((job, entry["device"], _REFILL_TRIES))

    def _refill(self) -> None:
        job, name, tries = self._refills[0]
        device = self._intake.devices[name]
        was_resting = device.is_resting
        if not was_resting:
            self._keeper.rest(name, until_next_take=True)  # most devices serve one connection at a time
        _log.info("refilling %s", name)
        self._download = job.spawn_refill(device.device.options.python or sys.executable, name)
        succeeded = job.wait_for_refill(self._download)
        was_interrupted, self._download = self._download.returncode < 0 and self._held_until_ns, None
        if not was_resting and not device.device.options.rest_between_takes:
            self._keeper.restart(name)
        if not was_interrupted:
            if not succeeded and tries > 1:
                self._refills.append((job, name, tries - 1))
            self._refills.popleft()

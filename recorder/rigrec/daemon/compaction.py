"""Runs `rigrec compact` on this host's takes while the daemon has nothing else to do."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rigrec.storage import layout

_POLL_INTERVAL_S = 0.1
_RETRY_INTERVAL_S = 60.0
_NICENESS = 10
_log = logging.getLogger(__name__)


class BackgroundCompactor:
    """Finds its work from marker files, so a restart of the daemon or a relabelled take loses none."""

    def __init__(self, data_dir: Path, host: str, is_idle: Callable[[], bool]) -> None:
        self._errors: dict[Path, str] = {}
        """By session directory, why the last attempt left raw frames."""
        self._data_dir = data_dir
        self._host = host
        self._is_idle = is_idle

    def get_alarms(self, now_ns: int) -> Iterator[tuple[str, str]]:
        """None during a take, whose operator can do nothing about it."""
        if self._errors and self._is_idle():
            directory, error = next(iter(self._errors.items()))
            yield "compact", f"cannot compact {directory}: {error}. Its raw frames read like any other."

    def run_until(self, closing: threading.Event) -> None:
        """Search once each time that the daemon becomes idle, and every minute while it stays so."""
        idle_s = 0.0
        while not closing.wait(_POLL_INTERVAL_S):
            if not self._is_idle():
                idle_s = 0.0
                continue
            if idle_s == 0 or idle_s > _RETRY_INTERVAL_S:
                is_done = self._compact_pending(closing)
                idle_s = _POLL_INTERVAL_S if is_done else 0.0
            else:
                idle_s += _POLL_INTERVAL_S

    def _compact_pending(self, closing: threading.Event) -> bool:
        """False if it had to yield."""
        markers = self._data_dir.glob(f"sub-*/ses-*/{self._host}/{layout.RAW_FRAMES_MARKER}")
        directories = sorted(marker.parent.parent for marker in markers)
        errors = {}
        for directory in directories:
            try:
                error = self._run_job(directory, closing)
            except OSError as os_error:
                error = str(os_error)
            if closing.is_set() or not self._is_idle():
                return False
            if error and directory.exists():
                errors[directory] = error
        self._errors = errors
        return True

    def _run_job(self, directory: Path, closing: threading.Event) -> str:
        """Return why the job failed, or an empty string."""
        command = [sys.executable, "-P", "-m", "rigrec", "compact", "--json", "--host", self._host, str(directory)]
        with tempfile.TemporaryFile("w+") as output:
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, _NICENESS)
                while process.poll() is None:
                    if closing.wait(_POLL_INTERVAL_S) or not self._is_idle():
                        process.terminate()
                        return ""
            output.seek(0)
            last_line = output.read().strip().rpartition("\n")[2]
        if process.returncode == 0:
            _log.info("compacted %s", directory)
            return ""
        if last_line.startswith("{"):
            return "; ".join(json.loads(last_line)["problems"])
        return last_line.rstrip(".") if process.returncode > 0 else "its process was killed"

"""Runs the process that checks a closed take's files on this host, and holds its latest result."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from rigrec.model.take_result import Check, create_failed_check, create_pending_check

# Without these, glibc returns each temporary array to the kernel, and page faults take a fifth of the check's time.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
_log = logging.getLogger(__name__)


class CheckJob:
    """The process is spawned at once. Until `start`, it only preloads files, at the lowest priority."""

    def __init__(self, take_id: str, directory: Path, host: str) -> None:
        self.take_id = take_id
        self.directory = directory
        self.check = create_pending_check()
        self.revision = 0
        """Increases after each change of `check`."""
        self.finished = threading.Event()
        self._host = host
        self._process: subprocess.Popen[str] | OSError
        try:
            self._process = self._spawn(sys.executable, environment=_MALLOC_ENVIRONMENT)
        except OSError as error:
            self._process = error

    @property
    def is_alive(self) -> bool:
        return isinstance(self._process, subprocess.Popen) and self._process.poll() is None

    def start(self, stream_names: Sequence[str], on_finished: Callable[[], None] = lambda: None) -> None:
        """Call it once the files are closed. `stream_names` are listed, without counts, until the result is there."""

        def run() -> None:
            try:
                self._set_check(self._wait_for_check(stream_names))
                on_finished()
            finally:
                self.finished.set()

        self._set_check(create_pending_check(stream_names))
        threading.Thread(target=run, name="check", daemon=True).start()

    def spawn_refill(self, python: str | Path, device: str) -> subprocess.Popen[str]:
        return self._spawn(python, device, environment={})

    def wait_for_refill(self, process: subprocess.Popen[str]) -> bool:
        """Return whether it succeeded, in which case `check` includes the refilled samples."""
        output, errors = process.communicate()
        if process.returncode > 0:
            _log.warning("%s", errors.strip())
        if process.returncode == 0:
            self._set_check(_parse_check(output))
        return process.returncode == 0

    def _wait_for_check(self, stream_names: Sequence[str]) -> Check:
        process = self._process
        if isinstance(process, OSError):
            cause = f"The checking process could not be started: {process.strerror}."
        else:
            output, errors = process.communicate("\n")
            if process.returncode == 0:
                return _parse_check(output)
            cause = _describe_failure(process.returncode, errors)
            if "Traceback" in errors:
                _log.error("%s", errors.strip())
        _log.error("could not check %s: %s", self.directory, cause)
        return create_failed_check(cause, stream_names)

    def _set_check(self, check: Check) -> None:
        self.check = check
        self.revision += 1

    def _spawn(self, python: str | Path, *arguments: str, environment: dict[str, str]) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [python, "-P", "-m", "rigrec.daemon.review", self.directory, self._host, self.take_id, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment | os.environ,
            errors="replace",
        )


def _parse_check(output: str) -> Check:
    check: Check = json.loads(output.splitlines()[-1])
    return check


def _describe_failure(return_code: int, errors: str) -> str:
    if return_code < 0:
        return f"The checking process was killed by signal {-return_code}."
    last_line = errors.strip().rpartition("\n")[2]
    return last_line or f"The checking process exited with code {return_code}."

"""Keeps the process that publishes `[rig] lsl_outlets` running, and turns its troubles into alarms."""

import json
import subprocess
import sys
import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rigrec.errors import RigFileError, require

if TYPE_CHECKING:
    from rigrec.config.rig import Rig
    from rigrec.daemon.daemon import Daemon

_RESTART_S = 2.0


def validate(rig: Rig) -> None:
    problems = [
        f'lsl_outlets names {stream!r}. Write "<device>/<stream>", with one of: {", ".join(rig.devices)}.'
        for stream in rig.settings.lsl_outlets
        if stream.count("/") != 1 or stream.partition("/")[0] not in rig.devices
    ]
    if problems:
        raise RigFileError(rig.path, problems)


def install(daemon: Daemon) -> None:
    wanted = dict.fromkeys(daemon.rig.settings.lsl_outlets)
    if streams := [stream for stream in wanted if stream.partition("/")[0] in daemon.intake.devices]:
        if not find_spec("pylsl"):  # liblsl itself stays out of the daemon
            require("pylsl", "lsl")
        publisher = _Publisher([str(daemon.runtime.folder), daemon.rig.settings.name, *streams])
        daemon.alarm_sources.append(lambda _: list(publisher.alarms.items()))
        daemon.on_exit(publisher.close)


class _Publisher:
    def __init__(self, arguments: list[str]) -> None:
        self.alarms: dict[str, str] = {}
        self._command = [sys.executable, "-P", "-m", "rigrec.daemon.lsl_outlets", *arguments]
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._process = self._start()
        threading.Thread(target=self._watch, name="lsl outlets", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._process.kill()
        self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _watch(self) -> None:
        while True:
            with self._process as process:
                for stream, trouble in map(json.loads, process.stdout or ()):
                    alarms = self.alarms | {
                        f"lsl:{stream}": trouble and f"the LSL outlet {stream}: {trouble}",
                        "lsl": None,
                    }
                    self.alarms = {key: message for key, message in alarms.items() if message}
            if not self._closed.is_set():
                self.alarms = {
                    "lsl": f"the LSL outlets' process ended with code {process.returncode}. It is restarting."
                }
            self._closed.wait(_RESTART_S)
            with self._lock:
                if self._closed.is_set():
                    return
                self._process = self._start()

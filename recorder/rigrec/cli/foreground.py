"""Runs a daemon inside a command: its log, its signals, and one whole take."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rich.console import Console

from rigrec.cli.app import printable
from rigrec.cli.live_view import watch
from rigrec.daemon.daemon import Daemon
from rigrec.errors import RefusedError
from rigrec.model.take_result import NOT_YET_CHECKED

_JOURNAL_PRIORITY = {logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # journald adds the time itself, and reads the level from a prefix.
        prefix = (
            f"<{_JOURNAL_PRIORITY.get(record.levelno, 6)}>" if "JOURNAL_STREAM" in os.environ else time.strftime("%X ")
        )
        try:
            for line in printable(self.format(record)).splitlines():
                print(prefix + line, file=sys.stderr, flush=True)
        except OSError:  # a closed terminal must not end a take
            pass


def prepare() -> threading.Event:
    """Start logging. The event is set by SIGINT, SIGTERM or SIGHUP."""
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_Log()])
    interrupted = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            # From another thread, as the handler may have interrupted this very event's own lock.
            signal.signal(number, lambda *_: threading.Thread(target=interrupted.set).start())
    return interrupted


def record_take(
    daemon: Daemon,
    interrupted: threading.Event,
    start: Callable[[], dict[str, Any]],
    duration_s: float | None,
    console: Console,
    log_every_s: float,
) -> dict[str, Any]:
    """Returns the verdict, after any refills."""
    commands = daemon.commands.for_users()
    take_id = start()["take_id"]
    began_s, take = time.monotonic(), daemon.recorder.take
    print(f"Recording to {take and take.folder}. Ctrl-C stops.", file=sys.stderr, flush=True)

    def is_time_to_stop(wait_s: float) -> bool:
        left_s = wait_s if duration_s is None else began_s + duration_s - time.monotonic()
        has_ended = len(daemon.rig.hosts) < 2 and all(d.link == "ended" for d in daemon.intake.devices.values())
        if has_ended and duration_s is None:
            return True
        return interrupted.wait(max(0, min(wait_s, left_s))) or left_s < wait_s or daemon.recorder.take is None

    try:
        watch(commands["status"], is_time_to_stop, console, log_every_s)
    except OSError:  # nobody is reading any more, which is no reason to stop
        while not is_time_to_stop(0.5):
            pass
    with suppress(RefusedError):  # `rigrec stop` came first
        commands["stop"](take_id=take_id, after_s=duration_s)
    interrupted.clear()
    return _wait_for_result(daemon, commands["status"], interrupted)


def _wait_for_result(daemon: Daemon, get_status: Callable[[], Any], interrupted: threading.Event) -> dict[str, Any]:
    """Wait for every host's check and for this host's refills, unless `interrupted` is set."""

    def is_checking() -> bool:
        return daemon.aftercare.is_reviewing or get_status()["last_take"]["completeness"] == NOT_YET_CHECKED

    if is_checking():
        print("The take is saved, but not yet checked. Ctrl-C leaves that to `rigrec info`.", file=sys.stderr)
        while is_checking() and not interrupted.wait(0.1):
            pass
    if daemon.aftercare.pending:
        print("Refilling gaps from device memory. Ctrl-C leaves that to `rigrec recover`.", file=sys.stderr)
    while daemon.aftercare.pending and not interrupted.wait(0.1):
        pass
    return dict(get_status()["last_take"])

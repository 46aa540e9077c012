"""`python -m rigrec.daemon.review SESSION HOST TAKE_ID [DEVICE]`: check one host's files, and print the result as JSON.

With DEVICE, it first refills that device. Without, it is started before the take has closed, and preloads closed files
until it receives a line on standard input. If standard input is closed instead, it exits.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from rigrec.errors import RigrecError
from rigrec.reader.check import check_host
from rigrec.reader.preloader import Preloader
from rigrec.reader.session import Session
from rigrec.reader.summary import write_summary

_PRELOAD_INTERVAL_S = 10.0
_LOWEST_PRIORITY = 19


def main(directory: str, host: str, take_id: str, device: str | None = None) -> None:
    preloader = Preloader(Path(directory) / host)
    if device:
        from rigrec.refill.recover import recover

        os.nice(10)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        recover(Path(directory), device)
    else:
        # A signal to the process group ends the take, whose check is then still to come.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        take_closed = threading.Event()
        threading.Thread(target=_preload_files, args=[preloader, take_closed], daemon=True).start()
        if not sys.stdin.readline():
            return
        take_closed.set()
    if not Path(directory).is_dir():
        raise RigrecError(f"The take's directory {directory} no longer exists.")
    session = Session(directory, preloaded_files=dict(preloader.files))
    if session.take_id != take_id:
        raise RigrecError(f"{directory} no longer holds take {take_id}.")
    check = check_host(session, host)
    write_summary(session)
    print(json.dumps(check))


def _preload_files(preloader: Preloader, take_closed: threading.Event) -> None:
    # On Linux a priority belongs to one thread, so the check itself keeps the normal one.
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _LOWEST_PRIORITY)
    while not take_closed.is_set():
        for path in preloader.find_closed_files():
            if not take_closed.is_set():
                preloader.load_file(path)
        take_closed.wait(_PRELOAD_INTERVAL_S)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (RigrecError, OSError) as error:
        sys.exit(str(error))

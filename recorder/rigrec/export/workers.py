"""Where tasks run: on every local core, or on a Dask cluster."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

from rigrec.errors import InputError, RigrecError, require
from rigrec.model.names import without_credentials

_CLUSTER_QUEUE = 2000
_CONNECT_S = 10
_this_thread = threading.local()


@dataclass
class Workers:
    executor: Executor
    queue: int
    """How many jobs may be under way or waiting."""
    stop: Callable[[], None]
    """Ends whatever is still running."""

    def each[Result](self, jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """Results as they come. The first failure is raised."""
        pending: set[Future[Result]] = set()
        for job in jobs:
            pending.add(self.executor.submit(job))
            if len(pending) >= self.queue:
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)


def checkpoint() -> None:
    """Long tasks call this between blocks, so that Ctrl-C or another task's failure ends them at once."""
    if (stopping := getattr(_this_thread, "stopping", None)) and stopping.is_set():
        raise CancelledError


@contextmanager
def local(jobs: int | None) -> Iterator[Workers]:
    """Threads, which share one opened take. The codecs, NumPy and Arrow all release the GIL."""
    threads, stopping = jobs or os.process_cpu_count() or 1, threading.Event()
    pool = ThreadPoolExecutor(threads, "export", lambda: setattr(_this_thread, "stopping", stopping))

    def stop() -> None:
        stopping.set()
        pool.shutdown(cancel_futures=True)

    try:
        yield Workers(pool, 2 * threads, stop)
    finally:
        stop()


@contextmanager
def cluster(address: str) -> Iterator[Workers]:
    """Dask runs a lost worker's tasks again elsewhere."""
    distributed, shown = require("distributed", "cluster"), without_credentials(address)
    if not re.fullmatch(r"((tcp|tls|ws|wss)://)?[^/]+:[0-9]{1,5}", address):  # Dask hangs on some others
        raise InputError(f"{shown!r} is not a scheduler's address. Write it as tcp://HOST:PORT.")
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RigrecError(f"no Dask scheduler answers at {shown}. Check that it is running.") from error
    try:
        yield Workers(client.get_executor(pure=False), _CLUSTER_QUEUE, client.close)
    except (distributed.KilledWorker, CancelledError) as error:
        raise RigrecError(f"the cluster at {shown} gave up ({error}). Run the command again to resume.") from error
    finally:
        client.close()

"""An exclusive advisory lock on a directory, which the kernel releases when its process ends.

The writer locks its host directory during a take. Jobs that replace, copy or remove files lock the session directory.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lock_directory(directory: Path, on_contention: Callable[[], None] = lambda: None) -> Iterator[None]:
    """If the lock is taken, call `on_contention`, and wait unless that raises."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_contention()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

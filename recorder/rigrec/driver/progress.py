"""Lets a long step, such as reading or downloading a device's log, tell whoever started it how far it is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

ProgressHandler = Callable[[str, float | None], None]

_handler: ContextVar[ProgressHandler | None] = ContextVar("progress_handler", default=None)


def report_progress(step: str, fraction: float | None = None) -> None:
    """`step` is a phrase such as "reading the log", and `fraction` runs from 0 to 1. It is cheap to call."""
    if handler := _handler.get():
        handler(step, fraction)


@contextmanager
def handle_progress(handler: ProgressHandler) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


def rename_progress(step: str) -> AbstractContextManager[None]:
    """Within the context, progress is reported under `step`."""
    handler = _handler.get()
    return handle_progress(lambda _, fraction: handler(step, fraction) if handler else None)

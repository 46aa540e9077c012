"""Keeps one device running: retries its driver, rests it on request, and notices when it hangs."""

import logging
import threading
import traceback
from pathlib import Path

from rigrec.driver import Driver
from rigrec.errors import RigrecError
from rigrec.model.stream import StreamInfo
from rigrec.worker.connection import Connection
from rigrec.worker.encoder_thread import EncoderThread
from rigrec.worker.outlets import BaseOutlet
from rigrec.worker.pictures import PictureOutlet
from rigrec.worker.uplink import Uplink

_RETRY_NS = 200_000_000
_LET_GO_NS = 3_000_000_000
_log = logging.getLogger(__name__)


class DeviceRunner:
    """Driven by the worker's tick; only `_run` is on the device's thread."""

    def __init__(self, name: str, driver: Driver, uplink: Uplink, jpeg_quality: int | None) -> None:
        self.name = name
        self.wanted = False
        self.connection: Connection | None = None
        self._driver, self._uplink, self._jpeg_quality = driver, uplink, jpeg_quality
        self._thread: threading.Thread | None = None
        self._abandoned: threading.Thread | None = None
        self._encoder: EncoderThread | None = None
        self._next_try_ns = 0
        self._let_go_by_ns: int | None = None
        self._reason = ""
        self._failed = False

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @property
    def unsent_since_ns(self) -> int | None:
        return self._encoder.oldest_ns if self._encoder else None

    @property
    def is_wedged(self) -> bool:
        """A hung thread still holds the device, so only a new process can help."""
        return self._abandoned is not None and self._abandoned.is_alive() and self._failed

    def interrupt(self, reason: str) -> None:
        if self.connection and self.connection.active:
            self._reason, self.connection.active = reason, False
            self._let_go_by_ns = self._uplink.clock.now_ns() + _LET_GO_NS

    def tick(self, now_ns: int, *, alone: bool) -> None:
        if self.is_running and self._let_go_by_ns is not None and now_ns > self._let_go_by_ns:
            # Its neighbours would lose samples if the process ended, so first try again beside it.
            assert self.connection is not None
            self.connection.close("hung", "the driver hung")
            self._failed = alone or (self._abandoned is not None and self._abandoned.is_alive())
            self._abandoned, self._thread = self._thread, None
        if self.wanted and not self.is_running and not self.is_wedged and now_ns >= self._next_try_ns:
            self._let_go_by_ns, self._failed = None, False
            self.connection = Connection(self.name, self._uplink, self._picture_outlet)
            self._thread = threading.Thread(target=self._run, args=[self.connection], name=self.name, daemon=True)
            self._thread.start()

    def _run(self, connection: Connection) -> None:
        connection.tell(state="connecting")
        try:
            self._driver.run(connection)
        except BaseException as error:  # even sys.exit() in a driver is only a lost device
            if connection.active:
                self._failed, self._next_try_ns = True, connection.now_ns() + _RETRY_NS
                connection.close("disconnected", _described(error))
                return
            _log.debug("%s failed while stopping", self.name, exc_info=True)
        if not connection.active:
            connection.close(self._reason)
        elif connection.outlets and not any(outlet.info.continuous for outlet in connection.outlets.values()):
            self.wanted = False
            connection.close("ended")
        else:
            self._next_try_ns = connection.now_ns() + _RETRY_NS
            connection.close("disconnected", "the driver's run() returned early")

    def _picture_outlet(self, stream: str, info: StreamInfo) -> BaseOutlet:
        self._encoder = self._encoder or EncoderThread(self.name, self._uplink.clock.now_ns)
        return PictureOutlet(stream, info, self._uplink, self._encoder, self._jpeg_quality)


def _described(error: BaseException) -> str:
    if isinstance(error, RigrecError | OSError):
        return str(error) or type(error).__name__
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"

"""Finds and fetches the logs of one take. The device's memory is only read."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rigrec.driver import DeviceError, report_progress
from rigrec_drivers.movesense import protocol as gsp
from rigrec_drivers.movesense import sbem
from rigrec_drivers.movesense.client import Client, Refused

if TYPE_CHECKING:
    from rigrec_drivers.ble.peripheral import Peripheral

_FETCHES = 4
_CONNECTS = 3
_SILENCE_S = 5.0
_HEAD_BYTES = 8192
_NEVER_NS = 2**63
_DATED_NS = 1_600_000_000 * 10**9  # an earlier time in the list is of a clock that was never set


class Logbook:
    def __init__(self, connect: Callable[[], AbstractContextManager["Peripheral"]]) -> None:
        self._connect, self._connection = connect, ExitStack()
        self._open_client: Client | None = None

    @contextmanager
    def closed_logs(self) -> Iterator["Logbook"]:
        """A reboot flushes the last log. Without another afterwards, firmware up to 2.3.1 will not log again."""
        try:
            with suppress(Refused):
                if self._client.is_logging():
                    self._client.stop_logging()
            self._reboot()
            yield self
        finally:
            with suppress(DeviceError):
                if self._open_client:
                    self._reboot()
            self._connection.close()

    def erase(self) -> None:
        self._client.request("erase its logs", gsp.ERASE)

    def download(self, folder: Path, since_ns: int, until_ns: int) -> list[Path]:
        paths = []
        for log_id in self._of_time(since_ns, until_ns):
            if not (path := folder / f"log-{log_id}.sbem").exists():
                path.with_suffix(".part").write_bytes(self._fetch_whole(log_id))
                path.with_suffix(".part").rename(path)
            paths.append(path)
        if not paths:
            raise DeviceError("its memory holds no log from the time of this take. Was it erased, or full?")
        return paths

    def _of_time(self, since_ns: int, until_ns: int) -> list[int]:
        """The list holds only the first few logs. Later ones are found by halving, from the start of each."""
        ended_ns = {key: (s + 1) * 10**9 for key, s in gsp.parse_logs(self._client.get(gsp.LOGS).data).items()}
        started_ns = cache(self._started_ns)
        candidates = (key for key, ns in ended_ns.items() if not _DATED_NS < ns < since_ns)
        first = min(candidates, default=max(ended_ns, default=0) + 1)
        reach = 1
        while started_ns(first + reach - 1) < since_ns:
            reach *= 2
        inside = first + bisect_left(range(first, first + reach - 1), since_ns, key=started_ns)
        found: list[int] = []
        while started_ns(inside + len(found)) <= until_ns:
            found.append(inside + len(found))
        # A log that began earlier may run on into this take, if the link was down when the last one ended.
        is_covered = bool(found) and started_ns(found[0]) < since_ns + 40 * 10**9
        return [inside - 1, *found] if inside > first and not is_covered else found

    def _started_ns(self, log_id: int) -> int:
        log = gsp.LogAssembler()
        try:
            if not self._fetch(log_id, log, _HEAD_BYTES):
                self._reboot()  # nothing else is known to end a fetch
        except Refused as refusal:
            if refusal.status != gsp.NOT_FOUND:
                raise
            return _NEVER_NS
        with suppress(ValueError):
            return sbem.started_utc_ns(log.unbroken) or 0
        return 0

    def _fetch_whole(self, log_id: int) -> bytes:
        """A fetch cannot resume or repeat a piece, so each further one fills what the others missed."""
        log = gsp.LogAssembler()
        for _ in range(_FETCHES):
            try:
                if not self._fetch(log_id, log, gsp.MAX_LOG_BYTES):
                    self._reboot()
            except Refused:
                raise
            except DeviceError:
                self._hang_up()
            if log.is_whole:
                return log.unbroken
        raise DeviceError(f"log {log_id} still had holes after {_FETCHES} fetches. Lay the device beside the adapter.")

    def _fetch(self, log_id: int, log: gsp.LogAssembler, enough_bytes: int) -> bool:
        """Whether the device got to the end."""
        client, pieces, has_ended = self._client, 0, False

        def gather(code: int, payload: bytes, arrived_ns: int) -> None:
            nonlocal pieces, has_ended
            pieces, has_ended = pieces + 1, log.feed(payload) or has_ended

        def is_done() -> bool:
            return has_ended or len(log.content) > enough_bytes

        try:
            client.request(f"send log {log_id}", gsp.FETCH, log_id.to_bytes(4, "little"), gather)
            before = -1
            while pieces > before and not is_done():
                before = pieces
                client.listen(_SILENCE_S, is_done)
                report_progress(f"downloading log {log_id}, {len(log.content) // 1000} kB so far")
        finally:
            client.forget_listeners()
        return has_ended

    @property
    def _client(self) -> Client:
        for left in reversed(range(_CONNECTS)):
            try:
                self._open_client = self._open_client or Client(self._connection.enter_context(self._connect()))
                break
            except DeviceError:
                self._hang_up()
                if not left:
                    raise
                time.sleep(0.5)
        assert self._open_client is not None
        return self._open_client

    def _reboot(self) -> None:
        self._client.reboot()
        self._hang_up()

    def _hang_up(self) -> None:
        self._open_client = None
        self._connection.close()

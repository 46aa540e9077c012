"""One RTSP stream, on the library that the maker's client uses.

That client is passed over for streams: it listens on every interface, takes datagrams from anyone, drops what
precedes the first sender report, mistimes a wrap of the RTP clock, and hides packet numbers and arrival times.
"""

import asyncio
import logging
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from aiortsp.rtcp.parser import SR
from aiortsp.rtsp.connection import RTSPConnection
from aiortsp.rtsp.errors import RTSPError, RTSPTimeoutError
from aiortsp.rtsp.session import RTSPMediaSession
from aiortsp.transport import RTPTransportClient, UDPTransport
from aiortsp.transport.udp import DatagramSink

from rigrec.driver import DeviceError, Link

ANSWER_S = 3.0
_GOODBYE_S = 0.3
_MAX_WAITING = 20_000
_quiet = logging.Logger(__name__, logging.CRITICAL)  # every failure is raised as well


class Packet(NamedTuple):
    payload: bytes
    number: int
    stamp: int
    is_last: bool
    phone_ns: int
    arrived_ns: int


class Receiver(RTPTransportClient):  # type: ignore[misc]
    """Gives packets the phone's time, holding them until a sender report has tied the RTP clock to it."""

    def __init__(
        self,
        link: Link,
        take: Callable[[Packet], None],
        clock_hz: int,
        payload_type: int | None,
        streams: Sequence[str] | None = None,
    ) -> None:
        self.arrived_ns = 0
        self._streams = streams
        self._link, self._take, self._clock_hz, self._payload_type = link, take, clock_hz, payload_type
        self._report: tuple[int, int] | None = None
        self._waiting: deque[tuple[Any, int]] = deque()

    def handle_rtp(self, rtp: Any) -> None:
        if rtp.version != 2 or self._payload_type not in (None, rtp.pt):
            self._link.ignored("foreign datagrams")
        elif self._report:
            self._hand_over(rtp, self.arrived_ns, *self._report)
        else:
            self._waiting.append((rtp, self.arrived_ns))
            if len(self._waiting) > _MAX_WAITING:
                self._waiting.popleft()
                self._link.skipped("packets that no sender report timed", streams=self._streams)

    def handle_rtcp(self, rtcp: Any) -> None:
        for report in (part for part in rtcp.packets if isinstance(part, SR)):
            self._report = report.ts, round(report.ntp * 1e6) * 1000
            while self._waiting:
                self._hand_over(*self._waiting.popleft(), *self._report)

    def _hand_over(self, rtp: Any, arrived_ns: int, report_stamp: int, report_ns: int) -> None:
        phone_ns = report_ns + ((rtp.ts - report_stamp + 2**31) % 2**32 - 2**31) * 10**9 // self._clock_hz
        try:
            self._take(Packet(bytes(rtp.data), rtp.seq, rtp.ts, bool(rtp.m), phone_ns, arrived_ns))
        except ValueError as error:
            self._link.skipped(str(error), streams=self._streams)


class _Sink(DatagramSink):  # type: ignore[misc]
    def __init__(self, owner: "_Transport", handle: Callable[[bytes, Any], None]) -> None:
        super().__init__(owner)
        self._owner, self._handle = owner, handle

    def datagram_received(self, data: bytes, sender: tuple[str, int]) -> None:
        owner = self._owner
        if owner.packets:
            owner.packets.arrived_ns = owner.link.now_ns()
        if sender[0] != owner.connection.host:
            owner.link.ignored("datagrams from another address")
            return
        try:
            self._handle(data, sender)
        except Exception:  # the library's parsers raise anything, down to AssertionError
            owner.link.skipped("garbled datagrams", streams=owner.streams)


class _Transport(UDPTransport):  # type: ignore[misc]
    """Listens only on the address that faces the phone, and only to the phone."""

    def __init__(self, connection: RTSPConnection, link: Link) -> None:
        super().__init__(connection, logger=_quiet, timeout=0)
        self.link = link
        self.packets: Receiver | None = None
        self.streams: Sequence[str] = ()

    async def prepare(self) -> None:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((self.connection.host, self.connection.port))  # which sends nothing
            data, control = self.get_socket_pair(route.getsockname()[0])
        listen = asyncio.get_running_loop().create_datagram_endpoint
        _, self.rtp_sink = await listen(lambda: _Sink(self, lambda rtp, _: self.handle_rtp_data(rtp)), sock=data)
        _, self.rtcp_sink = await listen(lambda: _Sink(self, self.handle_rtcp), sock=control)


class Stream:
    """Set up, but not yet playing."""

    def __init__(self, session: RTSPMediaSession) -> None:
        self._session = session
        medias = session.sdp.get("medias", [])
        self.has_audio = any(media["type"] == "audio" for media in medias)
        media: dict[str, Any] = session.sdp.get_media(session.media_type) or next(iter(medias), {})
        self.attributes: dict[str, Any] = media.get("attributes", {})
        if not isinstance(rtpmap := self.attributes.get("rtpmap"), dict):
            raise DeviceError(f"the phone does not describe {session.media_url}. Restart the Companion app.")
        # With a channel count after the rate, the library takes that count for the rate.
        _, _, rate = rtpmap["encoding"].partition("/")
        self._clock_hz, self._payload_type = max(1, int(rate or rtpmap["clockRate"])), rtpmap["pt"]

    async def play(self, take: Callable[[Packet], None], streams: Sequence[str]) -> None:
        """Until the phone hangs up, which raises. `streams` names those that `take` pushes to."""
        session, transport = self._session, self._session.transport
        transport.streams = streams
        transport.packets = Receiver(transport.link, take, self._clock_hz, self._payload_type, streams)
        transport.subscribe(transport.packets)
        await session.play()
        while not (await asyncio.wait([session.connection.result], timeout=max(1, session.session_keepalive / 2)))[0]:
            with suppress(RTSPTimeoutError):  # silence is for the recorder to judge
                await session.keep_alive()
        raise DeviceError("the phone ended its stream. Check that the Companion app is open.")


@asynccontextmanager
async def set_up(link: Link, ip: str, port: int, query: str, medium: str = "video") -> AsyncIterator[Stream]:
    async with (
        RTSPConnection(ip, port, logger=_quiet, timeout=ANSWER_S) as connection,
        _Transport(connection, link) as transport,
    ):
        connection.result.add_done_callback(lambda result: result.cancelled() or result.exception())
        session = RTSPMediaSession(connection, f"rtsp://{ip}:{port}/?{query}", transport, medium, _quiet)
        await session.setup()
        try:
            yield Stream(session)
        finally:
            with suppress(RTSPError, TimeoutError):
                await asyncio.wait_for(session.teardown(), _GOODBYE_S)

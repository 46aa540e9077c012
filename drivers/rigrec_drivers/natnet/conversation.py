"""The sockets to one NatNet server."""

import select
import socket
from collections.abc import Iterator
from contextlib import ExitStack

from rigrec.driver import DeviceError, Link
from rigrec_drivers.natnet.parser import Message, packed, unpacked
from rigrec_drivers.shared.datagrams import MAX_DATAGRAM_BYTES, bound, route_to

_COMMAND_PORT = 1510
_TRIES, _ANSWER_NS = 4, 400_000_000


class Conversation(ExitStack):
    def __init__(self, address: str, link: Link) -> None:
        super().__init__()
        self._link = link
        self._here, self._server = route_to(address, _COMMAND_PORT)
        self._sockets = [self.enter_context(bound(self._here))]

    def join(self, group: str, port: int) -> None:
        """On the interface that leads to the server, which the system would not choose by itself."""
        self._sockets.append(frames := self.enter_context(bound(group, port)))
        frames.setsockopt(
            socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, b"".join(map(socket.inet_aton, (group, self._here)))
        )

    def send(self, message: Message, payload: bytes = b"") -> None:
        self._sockets[0].sendto(packed(message, payload), self._server)

    def ask(self, message: Message, payload: bytes, answer: Message) -> bytes:
        for _ in range(_TRIES):
            self.send(message, payload)
            deadline_ns = self._link.now_ns() + _ANSWER_NS
            while self._link.active and self._link.now_ns() < deadline_ns:
                for kind, reply, _ in self.receive():
                    if kind == answer:
                        return reply
        raise DeviceError(
            f"no NatNet server answers at {self._server[0]}:{self._server[1]}. "
            "In Motive's streaming settings, enable NatNet on that interface, and let it through the firewall."
        )

    def receive(self) -> Iterator[tuple[int, bytes, int]]:
        """What comes from the server within a moment: message, payload and arrival."""
        for ready in select.select(self._sockets, [], [], 0.1)[0]:
            datagram, (host, _) = ready.recvfrom(MAX_DATAGRAM_BYTES)
            arrived_ns = self._link.now_ns()
            if host != self._server[0]:
                self._link.ignored("datagrams from other hosts")
                continue
            self._link.traffic(datagram)
            try:
                message, payload = unpacked(datagram)
            except ValueError:
                self._link.skipped("damaged datagrams")
            else:
                yield message, payload, arrived_ns

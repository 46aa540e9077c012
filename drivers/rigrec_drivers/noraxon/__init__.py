"""Noraxon's EMG, insoles and biomonitor, polled from myoRESEARCH's HTTP streaming."""

import http.client
import random
import re
import select
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice, pairwise
from pathlib import Path

from pydantic import Field

from rigrec.driver import DeviceError, Driver, Link, Log, Outlet, Settings
from rigrec_drivers.noraxon import export
from rigrec_drivers.noraxon.channels import (
    MALFORMED,
    Block,
    Channel,
    parse_headers,
    parse_samples,
    stream_name,
    zeros_are_silence,
)
from rigrec_drivers.noraxon.silence import SilenceFilter, least_run
from rigrec_drivers.shared.host_port import HostPort, split_address

MAX_REPLY_BYTES = 32 * 2**20
_POLL_NS = (5_000_000, 30_000_000)
_PATIENCE_NS = 2_000_000_000
_ACTIVE_CHECK_S = 0.5
_TRIAL_REPLIES = 8
_REMEDY = "In myoRESEARCH, turn on HTTP streaming and start a measurement."

Reply = tuple[dict[int, Block], int]


class _StatusError(http.client.HTTPException):
    """The program answered with an error status, and so handed out no samples."""


class NoraxonSettings(Settings):
    address: HostPort = "127.0.0.1:9220"
    channels: list[str] = Field(default_factory=list)
    """By default, all that the program offers."""
    quantities: dict[str, str] = Field(default_factory=dict)
    """By channel, where its name and type do not tell."""


class Noraxon(Driver):
    settings: NoraxonSettings
    refill = "file"
    emulator = "rigrec_drivers.noraxon.emulator:NoraxonEmulator"
    _counted_widths: set[int] | None = None
    """Decided once, so that a stream keeps its layout across connections."""

    def claims(self) -> Mapping[str, str]:
        return {"address": self.settings.address}  # a poll consumes the samples

    def run(self, link: Link) -> None:
        with closing(http.client.HTTPConnection(*split_address(self.settings.address), timeout=2)) as server:
            channels = self._enable(server, link)
            replies: Iterator[Reply] = self._replies(server, channels, link)
            if self._counted_widths is None:
                trial = list(islice(replies, _TRIAL_REPLIES))
                if not link.active:
                    return
                self._counted_widths, replies = _counted_widths(trial, channels), chain(trial, replies)
            stated = {stream_name(name): quantity for name, quantity in self.settings.quantities.items()}
            feeds = {
                index: _Feed(
                    link.open(c.stream(is_counted=c.width in self._counted_widths, quantity=stated.get(c.name)))
                )
                for index, c in channels.items()
            }
            for blocks, arrived_ns in replies:
                for index, block in blocks.items():
                    feeds[index].push(block, arrived_ns)

    def read_log(self, path: Path) -> Log:
        return export.read(path)

    def keep_log(self, path: Path, copy: Path) -> None:
        export.copy_anonymous(path, copy)

    def _enable(self, server: http.client.HTTPConnection, link: Link) -> dict[int, Channel]:
        address = self.settings.address
        try:
            headers = _get(server, "/headers")
            link.traffic(headers, "/headers")
            chosen = self._chosen(parse_headers(headers))
            if self._counted_widths is None:  # later, it might discard what the program has kept for us
                _get(server, "/disable/all")
            for channel in chosen:
                _get(server, f"/enable/{channel.index}")
        except (OSError, http.client.HTTPException) as error:
            raise DeviceError(f"no answer from {address} ({error}). {_REMEDY}") from None
        except MALFORMED as error:
            raise DeviceError(f"{address} sent no list of channels ({error!r}). Is it myoRESEARCH's port?") from None
        return {channel.index: channel for channel in chosen}

    def _chosen(self, offered: Sequence[Channel]) -> list[Channel]:
        names, wanted = [channel.name for channel in offered], set(map(stream_name, self.settings.channels))
        if not offered:
            raise DeviceError(f"{self.settings.address} offers no channel. {_REMEDY}")
        if unknown := wanted.union(map(stream_name, self.settings.quantities)).difference(names):
            raise DeviceError(f"myoRESEARCH has no channel {', '.join(sorted(unknown))}. It has: {', '.join(names)}.")
        return [channel for channel in offered if channel.name in wanted or not wanted]

    def _replies(self, server: http.client.HTTPConnection, channels: dict[int, Channel], link: Link) -> Iterator[Reply]:
        """Those that hold samples. The maker's client takes a failed poll to mean "nothing yet"."""
        heard_ns = link.now_ns()
        while link.active:
            asked_ns = link.now_ns()
            try:
                body, problem = _poll_samples(server, link), ""
            except (OSError, http.client.HTTPException) as error:
                server.close()
                body, problem = b"", f" ({error})"
            arrived_ns = link.now_ns()
            link.traffic(body, "/samples")
            blocks = _parse_reply(body, channels, link)
            if blocks:
                heard_ns = arrived_ns
                yield blocks, arrived_ns
            elif asked_ns - heard_ns > _PATIENCE_NS:
                raise DeviceError(f"no samples from {self.settings.address}{problem}. {_REMEDY}")
            # A steady pace would beat against the program's own, and the slow swing in delay would look like loss.
            link.sleep_until(asked_ns + random.randint(*_POLL_NS))


class _Feed:
    """One channel's way to its outlet."""

    def __init__(self, outlet: Outlet) -> None:
        info = outlet.info
        self._outlet, self._received, self._pushed = outlet, 0, 0
        self._filter = SilenceFilter(least_run(info.rate_hz or 0)) if zeros_are_silence(info.quantities[0]) else None
        self._shift = 0
        """From the samples received so far to the program's own numbers."""

    def push(self, block: Block, arrived_ns: int) -> None:
        if self._outlet.info.counter and block.number is not None:
            self._shift = block.number - self._received
        number, self._received = self._received + self._shift, self._received + len(block.values)
        for first, values in self._filter.feed(number, block.values) if self._filter else [(number, block.values)]:
            if silent := first - self._shift - self._pushed:
                self._outlet.lost("sensor silent", silent)
            self._outlet.push(values, arrived_ns, counter=first)
            self._pushed += silent + len(values)


def _poll_samples(server: http.client.HTTPConnection, link: Link) -> bytes:
    """Empty if `link` becomes inactive first.

    The program discards samples once it has put them in a reply. A late reply is therefore awaited without a timeout,
    and one that is not read to its end is reported as skipped.
    """
    server.request("GET", "/samples")
    try:
        while not select.select([server.sock], [], [], _ACTIVE_CHECK_S)[0]:
            if not link.active:
                link.skipped("failed polls")
                return b""
        return _read_reply(server)
    except _StatusError:
        raise
    except (OSError, http.client.HTTPException):
        link.skipped("failed polls")
        raise


def _parse_reply(body: bytes, channels: Mapping[int, Channel], link: Link) -> dict[int, Block]:
    # What the program answers while it has no samples is undocumented, but text without a digit holds none.
    if not re.search(rb"\d", body):
        return {}
    try:
        blocks, garbled_count = parse_samples(body, channels)
    except MALFORMED:
        blocks, garbled_count = {}, 1
    if garbled_count:
        names = [channel.name for index, channel in channels.items() if index not in blocks]
        link.skipped("garbled replies", garbled_count, streams=names)
    return blocks


def _get(server: http.client.HTTPConnection, path: str) -> bytes:
    server.request("GET", path)
    return _read_reply(server)


def _read_reply(server: http.client.HTTPConnection) -> bytes:
    with server.getresponse() as response:
        body = response.read(MAX_REPLY_BYTES + 1)
        unread_bytes = response.length
    if len(body) > MAX_REPLY_BYTES:
        raise http.client.HTTPException(f"a reply of over {MAX_REPLY_BYTES >> 20} MB")
    if response.status >= 300:
        raise _StatusError(f"HTTP {response.status}")
    if unread_bytes:
        raise http.client.IncompleteRead(body, unread_bytes)
    return body


def _counted_widths(trial: Sequence[Reply], channels: Mapping[int, Channel]) -> set[int]:
    """`sampleindex` is undocumented, so it is believed only if it is seen to number each block's first sample."""
    votes = {1: 0, 3: 0}
    for index, channel in channels.items():
        for one, other in pairwise(blocks[index] for blocks, _ in trial if index in blocks):
            is_count = one.number is not None and other.number == one.number + len(one.values)
            votes[channel.width] += 1 if is_count else -3
    return {width for width, vote in votes.items() if vote > 0}

"""One Lab Streaming Layer stream, numeric or marker, through pylsl."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np
from pydantic import model_validator

from rigrec.driver import Counter, DeviceClock, DeviceError, Driver, Link, Outlet, Settings, StreamInfo, require
from rigrec_drivers.lsl.description import described, marker_text
from rigrec_drivers.lsl.finding import ANSWER_S, KEYS, Known, find, listed
from rigrec_drivers.lsl.holes import HoleFinder

_POLL_S = 0.25
_UNANSWERED_NS = 15_000_000_000
_MAX_CHUNK_VALUES = 2**16


class LslSettings(Settings):
    """The stream must match each key that is given, exactly."""

    name: str | None = None
    type: str | None = None
    source_id: str | None = None
    hostname: str | None = None

    @property
    def wanted(self) -> dict[str, str]:
        return {key: value for key in KEYS if (value := getattr(self, key)) is not None}

    @model_validator(mode="after")
    def _names_a_stream(self) -> Self:
        if not (self.name or self.type or self.source_id):
            raise ValueError("give the stream's name, type or source_id.")
        return self


class Lsl(Driver):
    settings: LslSettings
    own_worker = True
    emulator = "rigrec_drivers.lsl.emulator:LslEmulator"

    _known: Known | None = None

    def claims(self) -> Mapping[str, str]:
        return {next(iter(self.settings.wanted)): f"the LSL stream with {listed(self.settings.wanted)}"}

    def run(self, link: Link) -> None:
        pylsl = require("pylsl", "lsl")
        try:
            found = find(pylsl, self.settings.wanted, self._known)
            # liblsl's own recovery would hide the outage.
            inlet = pylsl.StreamInlet(found, recover=False, as_numpy=True)
            info = _described(inlet.info(ANSWER_S).as_xml())
            inlet.open_stream(ANSWER_S)
            self._known = Known.of(found)
            _record(pylsl, inlet, link.open(info), self._known, link)
        except (pylsl.util.LostError, pylsl.util.TimeoutError):
            raise DeviceError("its LSL stream went away. Check the program that sends it, and the firewall.") from None


def _described(xml: str) -> StreamInfo:
    header = ElementTree.fromstring(xml)
    channel_format, rate_hz = header.findtext("channel_format", ""), float(header.findtext("nominal_srate", "0"))
    is_regular = bool(rate_hz) and channel_format != "string"
    return described(
        "markers" if channel_format == "string" else "values",
        channel_format=channel_format,
        channel_count=int(header.findtext("channel_count", "0")),
        rate_hz=rate_hz,
        content_type=header.findtext("type", ""),
        channels=[{key.tag: key.text or "" for key in one} for one in header.iterfind("desc/channels/channel")],
        clock=DeviceClock(1e9),
        counter=Counter(wrap=None, counts="samples", is_derived=True) if is_regular else None,
        # The connection is TCP, so only a reconnection loses markers. A regular source may skip samples itself.
        reports_every_loss=not is_regular,
        serial=header.findtext("source_id", ""),
        meta={"lsl_header": xml},
    )


def _record(pylsl: Any, inlet: Any, outlet: Outlet, known: Known, link: Link) -> None:
    info, most = outlet.info, max(1, min(1024, _MAX_CHUNK_VALUES // inlet.channel_count))
    holes, probing = HoleFinder(info.rate_hz or 1), _probe(pylsl, inlet, known, link, not info.rate_hz)
    while link.active:
        values, stamps_s = inlet.pull_chunk(_POLL_S, most, min_samples=1)
        arrived_ns = link.now_ns()
        if not np.all(np.abs(stamps_s) < 9e9):
            raise DeviceError("its time stamps are not seconds. Correct the program that sends it.")
        if not info.rate_hz:
            for sample, stamp_s in zip(values, stamps_s.tolist(), strict=True):
                if info.kind == "text":
                    sample = marker_text([text.decode(errors="backslashreplace") for text in sample])
                outlet.push(sample, arrived_ns, round(stamp_s * 1e9))
        elif len(stamps_s):
            for rows, number, stamp_s in holes.packets(stamps_s):
                outlet.push(values[rows], arrived_ns, round(stamp_s * 1e9), number)
        next(probing)


def _probe(pylsl: Any, inlet: Any, known: Known, link: Link, is_irregular: bool) -> Iterator[None]:
    """Each step passes on liblsl's newest round trip to the source, if one is due."""
    due_ns, answered_ns, previous_s = 0, None, None
    while True:
        if (now_ns := link.now_ns()) >= due_ns:
            due_ns, here_s = now_ns + round(_POLL_S * 1e9), pylsl.local_clock()
            is_prompt = link.now_ns() - now_ns < 100_000  # or the two clocks were not read together
            with suppress(pylsl.util.TimeoutError):
                offset_s, remote_s, round_trip_s = inlet.time_correction_ex(0.0)
                if is_prompt and remote_s != previous_s:
                    middle_ns, half_ns = now_ns + round((remote_s + offset_s - here_s) * 1e9), round(round_trip_s * 5e8)
                    link.probe(middle_ns - half_ns, round(remote_s * 1e9), middle_ns + half_ns)
                    link.report(clock_offset_s=offset_s)
                    answered_ns, previous_s = now_ns, remote_s
                    known.alive_s, known.offset_s = remote_s, offset_s
            # A cut cable closes no connection, and a marker stream may be silent for good reason.
            if is_irregular and answered_ns and now_ns - answered_ns > _UNANSWERED_NS:
                raise DeviceError("its host stopped answering. Check the network.")
        yield

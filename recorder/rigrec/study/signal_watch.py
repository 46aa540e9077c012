"""Alarms for a stream that arrives but is no good: a flat line, clipping, frozen frames, heat."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from rigrec.model.batch import Batch
from rigrec.study.signal_faults import clipped, flat

if TYPE_CHECKING:
    from rigrec.daemon.intake import Intake
    from rigrec.daemon.monitor import StreamMonitor

_EVERY_NS = 1_000_000_000
_LOOKS = 5
_MAX_ROWS = 4000
_HOT_C = 70.0
# One dead electrode matters. One still axis, or the unused half of a stereo input, does not.
_EACH_CHANNEL, _ALL_CHANNELS = ("emg", "ecg", "respiration"), ("accel", "audio")
_ADVICE = {
    "flat": "Check its electrodes, its cable and that it is not muted.",
    "clipped": "Lower its gain, widen its range, or check its contact.",
    "frozen": "Check that nothing covers it, or `rigrec restart` it.",
}
# How many of the last looks must agree. Clipping comes in bursts.
_NEEDED = {"flat": _LOOKS, "clipped": 2, "frozen": _LOOKS}


@dataclass
class _Watched:
    due_ns: int = 0
    newest: Batch | None = None
    looks: deque[dict[str, str]] = field(default_factory=lambda: deque(maxlen=_LOOKS))
    """Each look's faults, with the channels that had them."""
    alarms: list[tuple[str, str]] = field(default_factory=list)


class SignalWatch:
    """Looks at each stream once a second."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._watched: dict[str, _Watched] = {}

    def alarms(self, now_ns: int) -> Iterator[tuple[str, str]]:
        for name, stream in self._intake.streams.items():
            watched = self._watched.get(name) or self._watched.setdefault(name, _Watched())
            if now_ns >= watched.due_ns:
                watched.due_ns = now_ns + _EVERY_NS * 9 // 10
                self._look(watched, stream)
            yield from watched.alarms

    def _look(self, watched: _Watched, stream: StreamMonitor) -> None:
        if stream.info.quantities[0] == "health":
            watched.alarms = list(self._heat(stream))
            return
        before, watched.newest = watched.newest, next(reversed(list(stream.recent)), None)
        if watched.newest is before:  # silence has an alarm of its own
            watched.looks.clear()
        elif stream.info.kind == "image" and stream.info.quantities[0] != "confidence":
            # On a busy host only some frames are compressed, and those of different codecs cannot be compared.
            if before and watched.newest and before.codec == watched.newest.codec:
                before_bytes, newest_bytes = (np.frombuffer(b.data or b"", np.uint8) for b in (before, watched.newest))
                watched.looks.append({"frozen": ""} if np.array_equal(before_bytes, newest_bytes) else {})
        elif stream.info.kind in ("signal", "audio"):
            watched.looks.append(dict(_faults(stream)))
        seen = {fault: where for look in watched.looks for fault, where in look.items()}
        watched.alarms = [
            (f"{stream.name}:{fault}", f"{stream.name} is {fault}{where}. {_ADVICE[fault]}")
            for fault, where in seen.items()
            if sum(fault in look for look in watched.looks) >= _NEEDED[fault]
        ]

    def _heat(self, stream: StreamMonitor) -> Iterator[tuple[str, str]]:
        """A backstop: drivers that know their device's limit raise an alarm of their own."""
        name = stream.name.partition("/")[0]
        device = self._intake.devices[name]
        if stream.info.name == "temperature_c" and device.open_streams and not device.alarms:
            temperature_c = stream.latest_value() or 0
            if temperature_c >= _HOT_C:
                yield f"{name}:hot", f"{name} is at {temperature_c:.0f} °C. Cool it, or `rigrec rest {name}`."


def _faults(stream: StreamMonitor) -> Iterator[tuple[str, str]]:
    info = stream.info
    rows = [at for at, quantity in enumerate(info.quantities) if quantity in (*_EACH_CHANNEL, *_ALL_CHANNELS)]
    if not rows:
        return
    data = b"".join([batch.data or b"" for batch in list(stream.recent)])
    if len(data) < 4 * info.sample_bytes or len(data) % info.sample_bytes:
        return
    channels = np.frombuffer(data, info.dtype).reshape(-1, len(info.channels))[-_MAX_ROWS:].T[rows]
    is_flat = flat(channels)
    if is_flat.any() and not is_flat.all():
        is_flat &= [info.quantities[at] in _EACH_CHANNEL for at in rows]
    for fault, flags in (("flat", is_flat), ("clipped", clipped(channels))):
        if flags.any():
            names = ", ".join(info.channels[rows[at]] for at in np.flatnonzero(flags))
            yield fault, f" in {names}" * (len(info.channels) > 1)

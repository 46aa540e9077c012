"""The other takes of a device. Its memory, and an export of it, can hold theirs too."""

from collections.abc import Iterator
from pathlib import Path

from rigrec.errors import RigrecError
from rigrec.reader.check import to_refill
from rigrec.reader.outline import Span
from rigrec.reader.placement import without
from rigrec.reader.session import Session

_OVERLAP_S = 1.0


def waiting_for(session: Session, device: str) -> Path | None:
    """Another take that is still to be refilled from this device."""
    return next((other.path for other, streams in _others(session, device) if to_refill(other, streams)), None)


def recorded_during(session: Session, device: str, extent_s: Span) -> Path | None:
    """Another take of this device, of which a log of this extent holds a part."""
    beyond = [(a, b) for a, b in without([extent_s], [(0, session.duration_s)]) if b - a > _OVERLAP_S]
    for other, _ in _others(session, device) if beyond else ():
        start_s = (other.started_ns - session.started_ns) * 1e-9
        if any(min(b, start_s + other.duration_s) - max(a, start_s) > _OVERLAP_S for a, b in beyond):
            return other.path
    return None


def _others(session: Session, device: str) -> Iterator[tuple[Session, list[str]]]:
    """Each with its streams from this device, which another rig file may have named otherwise."""
    serials = {stream.info.serial for stream in session.values() if stream.device == device} - {""}
    folder = session.path.resolve()
    for path in sorted(folder.parent.parent.glob("sub-*/ses-*/")):
        if path.samefile(folder):
            continue
        try:
            other = Session(path)
        except RigrecError:
            continue
        if streams := [name for name, s in other.items() if s.device == device or s.info.serial in serials]:
            yield other, streams

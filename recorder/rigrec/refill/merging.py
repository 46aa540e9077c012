"""Finds what one log holds and the take lacks, and stores it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from rigrec.driver import Log, LoggedStream, report_progress
from rigrec.errors import InputError
from rigrec.reader.outline import Span
from rigrec.reader.packets import Gathered
from rigrec.reader.placement import DevicePlacer, without
from rigrec.reader.rows import Rows, has_counter
from rigrec.reader.session import Session
from rigrec.reader.values import BatchSource
from rigrec.refill.checking import StreamCheck
from rigrec.refill.events import EventPatcher
from rigrec.refill.media import refill_media
from rigrec.refill.overlap import Overlap
from rigrec.refill.parts import new_part, store
from rigrec.refill.recounting import recount
from rigrec.refill.signals import SignalPatcher


@dataclass(frozen=True)
class Match:
    signals: Mapping[str, LoggedStream]
    """The log's copies of the take's signals, by their names in the take."""
    event_checks: Mapping[str, StreamCheck]
    has_clips: bool
    extent_s: Span
    """When the log begins and ends, on the take's timeline."""
    streams: Sequence[str]
    """Those of the take that it has rows of."""
    remarks: Sequence[str]


def merge(session: Session, device: str, log: Log, called: str) -> Match:
    """Refuses a log that is not of this take. `called` is what the user knows it as."""
    placer = DevicePlacer(session.folder, session.outline, device)
    serials = {live.info.serial for live in placer.live.values()} - {""}
    if log.serial and serials and log.serial not in serials:
        raise InputError(f"{called} is from device {log.serial}, but {device} was {', '.join(serials)}.")
    shared = {
        name: logged
        for name, live in placer.live.items()
        if (logged := log.streams.get(live.info.name)) and logged.values.shape[1:] == tuple(live.info.shape)
    }
    signals = {name: logged for name, logged in shared.items() if placer.live[name].info.rate_hz}
    if not signals:
        recorded = (live.info.name for live in placer.live.values() if live.info.rate_hz)
        raise InputError(
            f"{called} holds {', '.join(log.streams) or 'no signal'}, but {device} recorded "
            f"{', '.join(recorded) or 'none'}. Nothing was added. Is it from another device or take?"
        )
    if _store_recounts(session, device, placer, signals):
        session = Session(session.path)
        placer = DevicePlacer(session.folder, session.outline, device)
    patchers = {}
    for index, (name, logged) in enumerate(signals.items()):
        report_progress("refilling", index / len(signals))
        patchers[name] = SignalPatcher(*_live(session, placer, name), logged)
    extents_s = {name: extent_s for name, patcher in patchers.items() if (extent_s := patcher.extent_s())}
    if not extents_s:
        raise InputError(
            f"{called} has no samples in common with this take, so nothing was added. "
            "Is it from another take, or filtered or resampled?"
        )
    extent_s = min(start_s for start_s, _ in extents_s.values()), max(stop_s for _, stop_s in extents_s.values())
    # The best-matched signal tells those that cannot place themselves where in the log they are.
    leader = max(extents_s, key=lambda name: patchers[name].verified_samples)
    ties = cache(lambda: [] if signals[leader].times_s is None else list(patchers[leader].anchors()))
    for name in patchers.keys() - {leader}:
        patchers[name].ties = ties
    gaps = {name: placer.place(name, for_refill=True).gaps for name in patchers}
    found = [(name, patch) for name, patcher in patchers.items() for patch in patcher.patches(gaps[name])]

    event_checks = {name: StreamCheck(0, len(session[name])) for name in shared.keys() - signals.keys()}
    for name, logged in shared.items():
        if name not in signals and logged.times_s is not None and ties():
            open_spans = without([(0.0, session.duration_s)], [*placer.cuts(), *placer.patched(name).complete])
            finder = EventPatcher(*_live(session, placer, name), logged, ties(), extent_s)
            found += [(name, patch) for patch in finder.patches(session[name].gaps, open_spans)]
            event_checks[name] = finder.check(without([(0.0, session.duration_s)], placer.cuts()))
    store(session, device, found)
    remarks = refill_media(session, device, placer, log)
    return Match(signals, event_checks, bool(log.clips), extent_s, list(shared), remarks)


def _live(session: Session, placer: DevicePlacer, name: str) -> tuple[Gathered, Rows, BatchSource]:
    live = placer.live[name]
    return live, placer.timed[name][0], BatchSource(session.folder.files, live.batches)


def _store_recounts(session: Session, device: str, placer: DevicePlacer, logs: Mapping[str, LoggedStream]) -> bool:
    records = []
    for index, (name, logged) in enumerate(logs.items()):
        report_progress("comparing", index / len(logs))
        live, rows, source = _live(session, placer, name)
        quality = placer.timed[name][1]
        if quality.duplicates:  # they are recognized by the device's own counter, which a recount would replace
            continue
        has_device_counter = session[name].info.counter is not None and has_counter(live)
        is_estimated = not has_device_counter and quality.basis != "device clock"
        if fields := recount(rows, live.batches, Overlap(live.info, rows, source, logged), is_estimated=is_estimated):
            record = {"kind": "recount", "at_ns": 0, "stream": name, **fields}
            if record not in placer.recounts.get(name, [])[-1:]:
                records.append(record)
    if records:
        with new_part(session, device) as writer:
            for record in records:
                writer.add_record(record)
    return bool(records)

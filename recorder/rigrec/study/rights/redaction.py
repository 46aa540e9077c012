"""Erases a span of a take.

The "redacted" event comes first, so readers and refills leave the span alone from that moment. Files are then
replaced one by one. "erased" comes last; until it does, `rigrec info` says so, and a daemon that starts goes on.
"""

import fcntl
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from rigrec.errors import RefusedError, RigrecError
from rigrec.model.batch import Record
from rigrec.reader.calibration import RAW_FOLDER, calibrations
from rigrec.reader.freed import moves
from rigrec.reader.session import Session
from rigrec.reader.summary import unfinished_redactions, write_summary
from rigrec.storage import layout
from rigrec.storage.directory_lock import lock_directory
from rigrec.storage.journal import append_edit
from rigrec.study.calibration.shelf import SHELF
from rigrec.study.rights.locating import Located
from rigrec.study.rights.markers import REDACTING
from rigrec.study.rights.outcome import Outcome, copies_in, derived_files, journals, remove
from rigrec.study.rights.rewriting import rewrite, rewrite_journal


def redact(folder: Path, from_s: float, to_s: float | None, devices: list[str] | None, apply: bool) -> Outcome:
    """From 0 means from the first stored sample, and to None means to the last."""
    session = Session(folder)
    if session.state == "recording":
        raise RefusedError("the take is still being recorded. Stop it first; `rigrec pause` stores nothing meanwhile.")
    pre_roll_s = max((event.get("pre_roll_s", 0) for event in session.folder.of_kind("opened")), default=0)
    span = {
        "from_s": from_s if from_s > 0 else 0.0 - pre_roll_s,
        "to_s": session.duration_s if to_s is None else to_s,
        "to_end": to_s is None,
        "devices": devices,
    }
    if apply:
        layout.replace_file(folder / REDACTING, durable=True)
        if not any(span.items() <= event.items() for event in unfinished_redactions(session)):
            append_edit(folder, "redacted", **span)
        return finish(folder)
    return _erase(session, span, apply=False)


def finish(folder: Path) -> Outcome:
    outcome = Outcome(folder=str(folder))
    with ExitStack() as stack:
        stack.enter_context(lock_directory(folder))
        for path in folder.glob("*/.refill-*.lock"):
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
        for event in unfinished_redactions(Session(folder)):
            session = Session(folder)
            outcome = _erase(session, event, apply=True)
            unerased_hosts = {move["host"] for move in _find_unerased_moves(session, event)}
            hosts = [host for host in session.folder.hosts if host not in unerased_hosts]
            append_edit(folder, "erased", redaction=event["id"], hosts=hosts)
    write_summary(Session(folder))
    (folder / REDACTING).unlink(missing_ok=True)
    return outcome


def _erase(session: Session, span: Record, *, apply: bool) -> Outcome:
    from_s = span["from_s"] if span["from_s"] > 0 else -math.inf
    located = Located(from_s, math.inf if span.get("to_end") else span["to_s"])
    devices = [device for device in session.devices if device in (span["devices"] or [device])]
    for device in devices:
        located.add_device(session, device)
    notes = {
        note["id"]
        for note in session.events("note")
        if not span["devices"] and located.from_s <= (note["time_s"] or 0) <= located.to_s
    }
    whole = [*_side_files(session, located, devices), *derived_files(session.path)]
    changes = [
        *(f"{name}: {count} samples" for name, count in located.samples.items() if count),
        *(f"{name}: {count} more frames, up to the next keyframe" for name, count in located.dependent_frames.items()),
        *[f"the text of {len(notes)} note{'s' * (len(notes) > 1)}"] * bool(notes),
        *(str(path) for path in whole if path.name not in (layout.CACHE, layout.SUMMARY)),
    ]
    outcome = Outcome(changes, list(copies_in(session.path, session.folder.events, span["devices"])), str(session.path))
    outcome.remaining = [
        f"the files of host {move['host']}, which were moved to {move['url']}: "
        "run this `rigrec redact` on that directory, and then here again"
        for move in _find_unerased_moves(session, span)
    ]
    if apply:
        for path in [*whole, *session.path.glob(f"*/{layout.REWRITE_TEMP}")]:
            remove(path)
        _rewrite_files(session, located, notes)
    return outcome


def _find_unerased_moves(session: Session, span: Record) -> list[Record]:
    """The `freed` events of the hosts whose files lie in an archive that is not known to have erased `span`."""
    return [move for move in moves(session) if not _has_erased(move["url"], session.take_id, move["host"], span)]


def _has_erased(url: str, take_id: str, host: str, span: Record) -> bool:
    try:
        copy = Session(url)
    except RigrecError:
        return False
    erased_ids = {event["redaction"] for event in copy.folder.of_kind("erased") if host in event["hosts"]}
    return copy.take_id == take_id and any(
        event["id"] in erased_ids and _covers_span(event, span) for event in copy.folder.of_kind("redacted")
    )


def _covers_span(outer: Record, inner: Record) -> bool:
    has_devices = not outer["devices"] or (bool(inner["devices"]) and set(inner["devices"]) <= set(outer["devices"]))
    has_end = outer.get("to_end") or (not inner.get("to_end") and outer["to_s"] >= inner["to_s"])
    return bool(has_devices and has_end and outer["from_s"] <= inner["from_s"])


def _rewrite_files(session: Session, located: Located, notes: set[str]) -> None:
    folder = session.folder
    for number, file in enumerate(folder.files):
        has_note = notes and file.series == layout.SIGNALS and any(r.get("id") in notes for r in file.records())
        # Samples in a damaged stretch have no known time, so any of them may be of the span.
        is_doubtful = file.contents.origin and not file.contents.indexed and file.contents.holes_ns
        if number in located.files or has_note or is_doubtful:
            is_refill = layout.is_refill(file.series)
            rewrite(folder, file, located.refilled_packets_of if is_refill else located.packets_of, notes)
    for path in journals(session.path):
        rewrite_journal(path, notes)


def _side_files(session: Session, located: Located, devices: list[str]) -> Iterator[Path]:
    """A download cannot be edited, so it goes whole. So does a calibration's raw data that touches the span."""
    paths = [
        session.path / host / name
        for host in session.folder.hosts
        for device in devices
        for name in (f"{layout.REFILL}/{device}", f".refill-{device}.part")
    ]
    data_dir = session.path.absolute().parent.parent
    for event in calibrations(session):
        if event.get("before") and event["step"] == "empty_room" and event["passed"]:
            continue  # it shows nobody, and calibrated reading needs it
        began_s = -math.inf if event.get("before") else event["time_s"]
        if began_s < located.to_s and began_s + event["seconds"] >= located.from_s:
            # What was measured within this take was also copied into the participant's later ones.
            later = () if event.get("before") else data_dir.glob(f"sub-*/ses-*/*/{RAW_FOLDER}")
            homes = session.path.absolute() / event["host"] / RAW_FOLDER, data_dir / SHELF, *later
            paths += [home / name for home in homes for device, name in event["raw"].items() if device in devices]
    return (path for path in dict.fromkeys(paths) if path.exists())

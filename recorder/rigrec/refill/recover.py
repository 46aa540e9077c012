"""`rigrec recover`: fetches or reads a device's logs, merges them, and keeps the copies that may stay."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rigrec.config.rig import build_driver
from rigrec.driver import Driver, report_progress
from rigrec.driver.progress import rename_progress
from rigrec.errors import InputError, RefusedError
from rigrec.reader.patches import is_refillable
from rigrec.reader.placement import DevicePlacer
from rigrec.reader.session import Session
from rigrec.refill import neighbours
from rigrec.refill.checking import StreamCheck, check_signal
from rigrec.refill.merging import Match, merge
from rigrec.storage import layout
from rigrec.storage.journal import append_edit

_MARGIN_NS = 30_000_000_000


@dataclass
class Recovery:
    device: str
    refilled: dict[str, int] = field(default_factory=dict)
    """Samples added, by stream."""
    still_lost: dict[str, int] = field(default_factory=dict)
    """Of the streams that a log can refill."""
    verified_samples: int = 0
    """Samples of the refilled take that were found, equal, in the log."""
    checks: dict[str, StreamCheck] = field(default_factory=dict)
    """For each stream that the log has."""
    has_clips: bool = False
    kept: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    erased: bool = False


def recover(folder: Path, device: str, source: Path | None = None, *, erase: bool = False) -> Recovery:
    """Safe to interrupt and to run again. Without `source`, the device's memory is downloaded."""
    session = Session(folder)
    driver, host_folder = _driver_of(session, device), folder / session.devices[device]["host"]
    if source is None and driver.refill != "download":
        raise InputError(f"{device} cannot be read directly. Export its recording, and pass that with --from.")
    if source is not None and not source.exists():
        raise InputError(f"{source} does not exist.")
    if erase and type(driver).erase is Driver.erase:
        raise InputError(f"rigrec cannot erase {device}. Leave out --erase, and use its maker's program for that.")
    store, result = host_folder / layout.REFILL / device, Recovery(device)
    with _alone(host_folder, device):
        # A log knows nothing of pauses and redactions, so then no copy of it may stay.
        is_cut = bool(DevicePlacer(session.folder, session.outline, device).cuts())
        for path in (store.parent, store):
            path.mkdir(layout.FOLDER_MODE, exist_ok=True)
        before, digests = _count_samples(session, device), []
        try:
            if source:
                report_progress("reading")
                matches = {source: merge(session, device, driver.read_log(source), str(source))}
            else:
                matches = _download(session, driver, store, result)
            for path, match in matches.items():
                result.has_clips |= match.has_clips
                result.remarks += match.remarks
                digests.append(_digest(path))
                if is_cut:
                    result.remarks.append("no copy of its log is kept, as the take has a pause or a redaction.")
                elif other := neighbours.recorded_during(session, device, match.extent_s):
                    # Redacting or withdrawing that take would not reach a copy in this one.
                    result.remarks.append(f"no copy of its log is kept, as that also holds part of {other}.")
                    if not source:
                        path.unlink()
                elif source:
                    _keep(driver, source, store, digests[-1])
        finally:
            if is_cut or not any(store.iterdir()):
                shutil.rmtree(store)
        result.kept = [str(path) for path in sorted(store.glob("[!.]*"))]

        session = Session(folder)
        for name, count in _count_samples(session, device).items():
            if count > before[name]:
                result.refilled[name] = count - before[name]
        result.checks = _check_streams(session, device, list(matches.values()))
        result.verified_samples = sum(check.equal_samples for check in result.checks.values())
        logged = {name for match in matches.values() for name in match.streams}
        able = (name for name in before if session[name].rate_hz or name in logged)
        result.still_lost = {name: session[name].lost for name in able if session[name].gaps}
        for name, check in result.checks.items():
            if check.unlisted_samples:
                result.still_lost[name] = session[name].lost + check.unlisted_samples
        append_edit(folder, "refill", device=device, refilled=result.refilled, source_sha256=digests)
    if erase:
        if result.still_lost:
            raise RefusedError(f"{device} was not erased, as {', '.join(result.still_lost)} still has gaps.")
        if waiting := neighbours.waiting_for(session, device):
            raise RefusedError(f"{device} was not erased, as {waiting} is still to be refilled from it.")
        driver.erase()
        result.erased = True
    return result


def _download(session: Session, driver: Driver, store: Path, result: Recovery) -> dict[Path, Match]:
    """The logs that belong to this take, merged. One that cannot be read does not stand in the others' way."""
    device, until_ns = result.device, session.started_ns + round(session.duration_s * 1e9) + _MARGIN_NS
    matches, refusal = {}, InputError(f"the memory of {device} holds no log from the time of this take.")
    report_progress("downloading")
    for path in driver.download(store, session.started_ns - _MARGIN_NS, until_ns):
        log = None
        try:
            log = driver.read_log(path)
            matches[path] = merge(Session(session.path), device, log, f"the memory of {device}")
        except InputError as error:
            path.unlink()  # it may be the previous participant's, and a garbled one must be fetched anew
            result.remarks += [str(error)] * (log is None)
            refusal = error
    if not matches:
        raise refusal
    return matches


def _driver_of(session: Session, device: str) -> Driver:
    if device not in session.devices:
        raise InputError(f"the take has no device {device!r}. It has: {', '.join(session.devices)}.")
    table = session.devices[device]
    if session.state == "recording":
        raise RefusedError("the take is still being recorded. Stop it first.")
    if table["host"] not in session.folder.hosts:
        raise InputError(f"{device} was recorded by host {table['host']}, whose folder is not here. Run this there.")
    if table.pop("refill") == "none":
        raise InputError(f"{device} keeps no copy of its samples, so its gaps cannot be refilled.")
    return build_driver(table, Path(session.events("opened")[0].get("rig_folder", ".")))


@contextmanager
def _alone(host_folder: Path, device: str) -> Iterator[None]:
    with open(host_folder / f".refill-{device}.lock", "a", opener=layout.private_opener) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError(f"{device} is being refilled already. `rigrec status` shows when that ends.") from None
        yield


def _count_samples(session: Session, device: str) -> dict[str, int]:
    """A count for each refillable stream that grows by what a refill adds."""
    counts = {}
    for name, stream in session.items():
        if stream.device == device and is_refillable(stream.info):
            # Refilled video also replaces live frames. A recount can move a signal's live samples out of the take.
            counts[name] = len(stream) if stream.kind == "video" else int(np.count_nonzero(stream.refilled()))
    return counts


def _check_streams(session: Session, device: str, matches: Sequence[Match]) -> dict[str, StreamCheck]:
    placer = DevicePlacer(session.folder, session.outline, device)
    names = dict.fromkeys(name for match in matches for name in match.signals)
    checks = {}
    for index, name in enumerate(names):
        report_progress("checking", index / len(names))
        logs = [match.signals[name] for match in matches if name in match.signals]
        checks[name] = check_signal(session, placer, name, logs)
    for match in matches:
        for name, check in match.event_checks.items():
            if name not in checks or check.equal_samples > checks[name].equal_samples:
                checks[name] = check
    return checks


def _keep(driver: Driver, source: Path, store: Path, digest: str) -> None:
    # Named by its content, since an export's own name often holds the participant's.
    suffix = source.suffix * (source.suffix.lower() in (".csv", ".txt", ".sbem", ".bin", ".npz"))
    copy, draft = store / f"{digest[:16]}{suffix}", store / ".copying"
    if not copy.exists() and not source.resolve().is_relative_to(store.resolve()):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        with rename_progress("keeping a copy"):
            driver.keep_log(source, draft / copy.name)
        (draft / copy.name).rename(copy)
        draft.rmdir()


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if part.is_file():
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()

"""Checks what a take's files hold, host by host. `stop`, `info`, `study`, the report and the dataset card share it."""

from rigrec.model.names import without_credentials
from rigrec.model.take_result import (
    Check,
    Interval,
    Refill,
    StreamResult,
    create_failed_check,
    create_pending_check,
    merge_checks,
)
from rigrec.reader.freed import absent_files, moves
from rigrec.reader.patches import is_refillable
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream
from rigrec.storage import layout

_SIGNAL_FAULTS = ("flat", "clipped", "frozen")
_MAX_NAMED_FILES = 3


def check_take(session: Session) -> Check:
    return merge_checks(check_hosts(session))


def check_hosts(session: Session) -> dict[str, Check]:
    """By host, for every host of the rig. A host that is still recording has a pending check."""
    checks = {}
    for host in [*session.folder.hosts, *session.missing_hosts]:
        is_open = host in session.folder.hosts and host not in session.folder.closed_hosts
        is_recording = is_open and session.state == "recording"
        checks[host] = create_pending_check() if is_recording else check_host(session, host)
    return checks


def check_host(session: Session, host: str) -> Check:
    """For a host that has stopped writing."""
    if host not in session.folder.hosts:
        return create_failed_check(f"The folder {session.path.name}/{host} is missing, and its streams with it.")
    for event in moves(session):
        if event["host"] == host:
            return create_failed_check(f"The files were moved to {without_credentials(event['url'])}.")

    names = [name for name in session if _get_host(session, name) == host]
    session.load_placements(names)
    streams = [session[name] for name in names]
    bad_signals = _find_bad_signals(session)
    endings = [event for event in session.folder.of_kind("closed", "left") if event["host"] == host]
    return Check(
        provisional=False,
        check_errors=[],
        problems=_find_problems(session, host),
        faults=[fault for event in endings for fault in event["faults"]],
        absent=find_absent_devices(session, [host]),
        to_refill=to_refill(session, names),
        streams={
            stream.name: _check_stream(stream, bad_signals.get(stream.name, {}))
            for stream in streams
            if stream.info.quantities[0] != "health"
        },
        duration_s=session.duration_s,
        raw_frames=sum(file.raw_frame_count for file in session.folder.files if file.host == host),
    )


def count_refilled(stream: Stream) -> int:
    held = stream.placement.held
    return int(held.count[held.batch >= stream.placement.live_batches].sum())


def find_absent_devices(session: Session, hosts: list[str]) -> list[str]:
    """The devices of `hosts` that never opened a stream."""
    present = {name.partition("/")[0] for name in session}
    return [name for name, table in session.devices.items() if table["host"] in hosts and name not in present]


def to_refill(session: Session, names: list[str]) -> list[Refill]:
    """Devices with a memory and with gaps that no refill has yet been tried on."""
    tried = {event["device"] for event in session.events("refill")}
    ways = {device: table.get("refill", "none") for device, table in session.devices.items() if device not in tried}
    able = (stream for stream in map(session.__getitem__, names) if ways.get(stream.device, "none") != "none")
    lossy = (stream for stream in able if any(gap.is_loss for gap in stream.gaps))
    devices = dict.fromkeys(stream.device for stream in lossy if is_refillable(stream.info))
    return [Refill(device=device, how=ways[device]) for device in devices]


def _get_host(session: Session, stream_name: str) -> str:
    """A stream whose device is not in the rig file, such as a merged take's, counts for the first host."""
    device_table = session.devices.get(stream_name.partition("/")[0], {})
    return str(device_table.get("host", session.folder.hosts[0]))


def _check_stream(stream: Stream, bad_signal: dict[str, list[Interval]]) -> StreamResult:
    gaps = stream.gaps
    return StreamResult(
        completeness=stream.completeness,
        completeness_reason=stream.completeness_reason,
        samples=len(stream),
        lost=stream.lost,
        gaps=len(gaps),
        refilled=count_refilled(stream),
        gap_spans=[(gap.start, gap.stop) for gap in gaps],
        bad_signal=bad_signal,
        causes=sorted({gap.cause for gap in gaps}),
        notices=stream.timing.notices,
    )


def _find_problems(session: Session, host: str) -> list[str]:
    problems = []
    if host not in session.folder.closed_hosts:
        problems.append(f"The take was interrupted on host {host}.")
    if f"{host}/{layout.JOURNAL}" in session.folder.damaged_journals:
        problems.append(f"The journal of host {host} is missing or damaged.")
    missing = sorted(name for name in absent_files(session) if name.startswith(f"{host}/"))
    if missing:
        names = ", ".join(missing[:_MAX_NAMED_FILES])
        if len(missing) > _MAX_NAMED_FILES:
            names += f" and {len(missing) - _MAX_NAMED_FILES} more"
        problems.append(f"Missing files: {names}.")
    return problems


def _find_bad_signals(session: Session) -> dict[str, dict[str, list[Interval]]]:
    """The intervals in which a signal alarm was active, by stream and fault."""
    bad_signals: dict[str, dict[str, list[Interval]]] = {}
    for event in session.folder.of_kind("alarm", "alarm_over"):
        stream_name, _, fault = event["key"].rpartition(":")
        if fault not in _SIGNAL_FAULTS:
            continue
        intervals = bad_signals.setdefault(stream_name, {}).setdefault(fault, [])
        time_s = session.outline.time_of(event) or 0.0
        if event["kind"] == "alarm":
            intervals.append((time_s, session.duration_s))
        else:
            start_s = intervals.pop()[0] if intervals else 0.0
            intervals.append((start_s, time_s))
    return bad_signals

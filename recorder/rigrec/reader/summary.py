"""A take in plain values: for `info` and for `session.json`."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from rigrec.model.batch import Record
from rigrec.model.take_result import assess_take
from rigrec.reader.check import check_take, count_refilled, find_absent_devices, to_refill
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream
from rigrec.storage import layout


def summary(session: Session) -> dict[str, Any]:
    session.load_placements(list(session))
    endings = session.events("closed", "left")
    check = check_take(session)
    return {
        "folder": str(session.path),
        "format": max((event["format"] for event in session.folder.of_kind("opened")), default=layout.FORMAT_VERSION),
        "take_id": session.take_id,
        "participant": session.participant,
        "session": session.session,
        "rig": session.rig,
        "state": session.state,
        **assess_take(check),
        "aborted": is_aborted(session),
        "forced": any(start.get("forced") for start in session.events("start")),
        "started_ns": session.started_ns,
        "started": datetime.fromtimestamp(session.started_ns * 1e-9, UTC).isoformat(),
        "duration_s": session.duration_s,
        "pauses": session.pauses,
        "redacted": [
            {key: event[key] for key in ("from_s", "to_s", "devices")}
            | {"erased": event not in unfinished_redactions(session)}
            for event in session.folder.of_kind("redacted")
        ],
        "size_bytes": sum(file.size_bytes for file in session.folder.files),
        "raw_frames": check.get("raw_frames"),
        "hosts": session.folder.hosts,
        "missing_hosts": session.missing_hosts,
        "faults": [fault for event in endings for fault in event["faults"]],
        "skipped": {device: counts for event in endings for device, counts in event["skipped"].items()},
        "absent": find_absent_devices(session, session.folder.hosts),
        "to_refill": to_refill(session, list(session)),
        "streams": {name: _described(stream) for name, stream in session.items()},
    }


def write_summary(session: Session) -> None:
    """For people and other tools. rigrec never reads it, so a full disk may go without."""
    described = {key: value for key, value in summary(session).items() if key != "folder"}
    with suppress(OSError):
        layout.replace_file(session.path / layout.SUMMARY, json.dumps(described, indent=1).encode())


def _described(stream: Stream) -> dict[str, Any]:
    info, uncertainty_s = stream.info, stream.placement.held.uncertainty_s
    is_known = len(uncertainty_s) > 0 and bool(np.isfinite(uncertainty_s).all())
    return {
        **{key: getattr(info, key) for key in ("kind", "channels", "units", "dtype", "shape", "rate_hz", "serial")},
        "completeness": stream.completeness,
        "completeness_reason": stream.completeness_reason,
        "samples": len(stream),
        "lost": stream.lost,
        "refilled": count_refilled(stream),
        "gaps": list(map(asdict, stream.gaps)),
        "timing": asdict(stream.timing)
        | {"uncertainty_s": float(np.percentile(uncertainty_s, 95)) if is_known else None},
    }


def is_aborted(session: Session) -> bool:
    return any(
        event["kind"] == "aborted" or event.get("aborted") for event in session.folder.of_kind("stop", "aborted")
    )


def unfinished_redactions(session: Session) -> list[Record]:
    """Also those that were carried out before another host's folder was copied in."""
    done = {e["redaction"] for e in session.folder.of_kind("erased") if set(session.folder.hosts) <= set(e["hosts"])}
    return [event for event in session.folder.of_kind("redacted") if event["id"] not in done]

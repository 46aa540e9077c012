"""What the study adds to a take: labels, notes, activities to redo, and calibrations."""

from collections.abc import Iterator
from typing import Any

from rigrec.reader import segments
from rigrec.reader.calibration import calibrations
from rigrec.reader.check import check_take
from rigrec.reader.labels import MAIN_TRACK, replay
from rigrec.reader.session import Session
from rigrec.report.lanes import Mark
from rigrec.report.markup import Html, clock, section, table, tag
from rigrec.study.plan import study_of
from rigrec.study.redo import to_redo


def labels(session: Session) -> dict[str, list[Mark]]:
    """By the title of their lane."""
    lanes: dict[str, list[Mark]] = {}
    for found in sorted(segments.segments(session), key=lambda s: (s.track != MAIN_TRACK, s.track, s.level)):
        if found.id:
            title = (found.level_name or f"level {found.level}") + f" ({found.track})" * (found.track != MAIN_TRACK)
            lanes.setdefault(title, []).append(Mark(found.start, found.stop, found.label))
    return lanes


def notes(session: Session) -> list[Mark]:
    timed = (note for note in segments.notes(session) if note["time_s"] is not None)
    return [Mark(n["time_s"], n["time_s"], n["text"] + f" ({n['track']})" * (n["track"] != MAIN_TRACK)) for n in timed]


def spoilt(session: Session) -> Iterator[str]:
    """Bad signal, and the activities to do again."""
    check = check_take(session)
    for name, stream in check["streams"].items():
        for fault, stretches in stream["bad_signal"].items():
            yield f"{name} was {fault} for {sum(stop_s - start_s for start_s, stop_s in stretches):.1f} s."
    required = [name for name, device in session.devices.items() if device.get("required", True)]
    spans = replay(session.events("label", "undo"), session.duration_s)
    for entry in to_redo(study_of(session), spans, session.pauses, check, required):
        yield f"Redo {entry['label']} (from {clock(entry['start'])}): {'; '.join(entry['reasons'])}."
    newest = {(e["step"], name): found for e in calibrations(session) for name, found in e["streams"].items()}
    yield from (f"{name} failed calibration {step}." for (step, name), found in newest.items() if not found["passed"])


def calibration(session: Session) -> Html:
    rows = [row for event in calibrations(session) for row in _rows(event)]
    for device, event in {event["device"]: event for event in session.events("delay")}.items():
        if event["delay_s"] is not None:
            delay = f"delay {event['delay_s'] * 1e3:.1f} ± {event['error_s'] * 1e3:.1f} ms against {event['reference']}"
            rows.append(["afterwards", "sync", device, tag("b.good", "✓ corrected"), delay])
    header = ["when", "step", "stream", "result", ""]
    return section("Calibration", table(header, rows) if rows else tag("p.aside", "The take has none."))


def _rows(event: dict[str, Any]) -> Iterator[list[object]]:
    when = "before" if event.get("before") else clock(event["time_s"] or 0)
    rows = {
        name: [
            problem["message"].removeprefix(f"{name}: ") for problem in event["problems"] if problem["stream"] == name
        ]
        + [f"{key} {_figures(values)}" for key, values in found.items() if isinstance(values, dict)]
        for name, found in event["streams"].items()
    }
    if len(rows) > 1 and not any(rows.values()):  # as for the warm-up, which measures nothing
        yield [when, event["step"], f"{len(rows)} streams", tag("b.good", "✓ passed"), ""]
        return
    for name, details in rows.items():
        result = tag("b.good", "✓ passed") if event["streams"][name]["passed"] else tag("b.bad", "✕ failed")
        yield [when, event["step"], name, result, " · ".join(details)]


def _figures(by_channel: dict[str, float]) -> str:
    return ", ".join(f"{value:.3g}" for value in by_channel.values())

"""Every stream on one time axis, with its gaps and refills, under the labels, pauses and alarms."""

from collections.abc import Iterator

import numpy as np

from rigrec.model.gap import Gap
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream
from rigrec.report.lanes import COLUMNS, Axis, Mark, lane, stacked
from rigrec.report.markup import Html, clock, counted, joined, section, table, tag

_LEGEND = {"held": "recorded", "gap": "gap", "refill": "refilled", "pause": "paused or redacted", "alarm": "alarm"}
_MAX_EVENTS = 300


def timeline(session: Session, streams: list[Stream], axis: Axis, labels: dict[str, list[Mark]]) -> Html:
    lanes = [
        lane(title if at == 0 else "", axis.spans("label", row, named=True), style="labels")
        for title, marks in labels.items()
        for at, row in enumerate(stacked(marks))
    ]
    if raised := alarms(session):
        lanes.append(lane("alarms", axis.spans("alarm", axis.merged(raised, "alarms")), counted(len(raised), "alarm")))
    for stream in streams:
        gaps = [Mark(gap.start, gap.stop, _gap_text(gap)) for gap in losses(stream)]
        track = [
            axis.spans("held", _stretches(stream, axis, "recorded", refilled=False)),
            axis.spans("refill", _stretches(stream, axis, "refilled from the device's memory", refilled=True)),
            axis.spans("gap", axis.merged(gaps, "gaps")),
            axis.spans("pause", cuts(session, stream.device)),
        ]
        count = sum(gap.lost or 0 for gap in losses(stream))
        lost = f"{count:,} lost" if count else counted(len(gaps), "gap")
        figure = tag("b.lost", lost) if gaps else f"{len(stream):,}"
        lanes.append(lane(stream.name, track, joined(figure, f", {stream.completeness}")))
    legend = tag("p.legend", (tag("span", tag(f"i.{style}"), text) for style, text in _LEGEND.items()))
    return section("Timeline", legend, axis.ruler(), lanes)


def events(session: Session, streams: list[Stream], notes: list[Mark]) -> Html | None:
    """The same in words, for print and for screens that have no pointer."""
    found = [(mark, "note") for mark in notes] + [(mark, "alarm") for mark in alarms(session)]
    found += [(mark, "cut") for mark in cuts(session, None)]
    gaps = [(stream.name, gap) for stream in streams for gap in losses(stream)]
    longest = sorted(gaps, key=lambda pair: pair[1].start - pair[1].stop)[:_MAX_EVENTS]
    found += [(Mark(g.start, g.stop, f"{name}: {_gap_text(g)}"), "gap") for name, g in longest]
    rows = [
        [clock(mark.start_s, 2), f"{mark.stop_s - mark.start_s:.2f} s" * (kind != "note"), kind, mark.text]
        for mark, kind in sorted(found)
    ]
    more = f"These are the {_MAX_EVENTS} longest of {len(gaps):,} gaps. `rigrec info --json` lists all."
    caveat = tag("p.aside", more) if len(gaps) > _MAX_EVENTS else None
    return section("Events", table(["at", "for", "what", ""], rows, (0, 1)), caveat) if rows else None


def losses(stream: Stream) -> list[Gap]:
    return [gap for gap in stream.gaps if gap.is_loss]


def alarms(session: Session) -> list[Mark]:
    begun: dict[tuple[str, str], Mark] = {}
    over = []
    for event in session.events("alarm", "alarm_over"):
        key = event["host"], event["key"]
        if event["time_s"] is None:
            continue
        if event["kind"] == "alarm":
            begun.setdefault(key, Mark(max(0, event["time_s"]), session.duration_s, event["message"]))
        else:  # one with no beginning was raised before the take
            mark = begun.pop(key, Mark(0, 0, event["message"]))
            over.append(mark._replace(stop_s=min(event["time_s"], session.duration_s)))
    return [mark for mark in [*over, *begun.values()] if mark.start_s < mark.stop_s]


def cuts(session: Session, device: str | None) -> list[Mark]:
    """What was deliberately not kept of a device, or of any."""
    redactions = [e for e in session.events("redacted") if device is None or device in (e["devices"] or [device])]
    return [
        *(Mark(start_s, stop_s, "paused") for start_s, stop_s in session.pauses),
        *(Mark(e["from_s"], e["to_s"], f"redacted {', '.join(e['devices'] or [])}".strip()) for e in redactions),
    ]


def _stretches(stream: Stream, axis: Axis, text: str, *, refilled: bool) -> Iterator[Mark]:
    held = stream.placement.held
    is_wanted = (held.batch >= stream.placement.live_batches) == refilled
    starts_s, periods_s = held.start_s[is_wanted], held.period_s[is_wanted]
    if len(starts_s):
        stops_s = starts_s + held.count[is_wanted] * periods_s
        breaks = np.flatnonzero(starts_s[1:] - stops_s[:-1] > np.maximum(axis.duration_s / COLUMNS, periods_s[1:] / 2))
        for first, last in zip(np.r_[0, breaks + 1], np.r_[breaks, len(starts_s) - 1], strict=True):
            yield Mark(float(starts_s[first]), float(stops_s[last]), text)


def _gap_text(gap: Gap) -> str:
    about = "about " * (not gap.exact)
    amount = "an unknown number of samples" if gap.lost is None else about + counted(gap.lost, "sample")
    return f"{amount} lost ({gap.cause})"

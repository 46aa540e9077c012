"""Replays label events into spans. Nothing is ever changed in place: an undo or an edit is one more event.

The daemon uses this too, so it imports nothing heavy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rigrec.model.batch import Record

MAIN_TRACK, OTHER = "main", "other"
UNDOABLE = ("label", "note", "conditions", "answers")
KINDS = (*UNDOABLE, "undo")


@dataclass
class Span:
    id: str
    """That of the event which opened it."""
    label: str
    level: int
    level_name: str
    track: str
    start: float
    stop: float
    parent: Span | None
    min_s: float
    is_activity: bool
    """Begun by `next`, and so ended by the following one."""
    is_open: bool = True

    def is_short(self, pauses: Iterable[tuple[float, float]]) -> bool:
        return self.stop - self.start - self.overlap_s(pauses) < self.min_s

    def overlap_s(self, others: Iterable[Sequence[float]]) -> float:
        return sum(max(0.0, min(self.stop, stop) - max(self.start, start)) for start, stop in others)


def standing(events: Sequence[Record], *kinds: str) -> list[Record]:
    """The events of these kinds that no undo has taken back."""
    undone = {event["target"] for event in events if event["kind"] == "undo"}
    return [event for event in events if event["kind"] in kinds and event["id"] not in undone]


def merged_values(events: Sequence[Record], kind: str, at_s: float | None = None) -> dict[str, Any]:
    """Conditions or answers: the last value given for each key, by `at_s` if that is given."""
    found = (e for e in standing(events, kind) if at_s is None or (e.get("time_s") or 0) <= at_s)
    return {key: value for event in found for key, value in event["values"].items()}


def parent_for(event: Record, open_spans: Iterable[Span]) -> Span | None:
    """The newest fitting label of the level above: the labeller's own if there is one, else the main track's."""
    fitting = [
        span
        for span in open_spans
        if span.level == event["level"] - 1 and span.track in (event["track"], MAIN_TRACK)
        if not event.get("parents") or span.label in event["parents"]
    ]
    return max(reversed(fitting), key=lambda span: (span.track == event["track"], span.start), default=None)


def replay(events: Sequence[Record], end_s: float) -> list[Span]:
    """Events need `time_s`. What is still open at `end_s` stops there, and keeps `is_open`."""
    spans: list[Span] = []
    opened: dict[str, Span] = {}
    # Children whose parent was taken back, or was ended before them by a late `next`. They end with the activity.
    orphans: set[str] = set()

    def close(span: Span, time_s: float) -> None:
        if opened.pop(span.id, None):
            span.stop, span.is_open = time_s, False
            for child in [child for child in opened.values() if child.parent is span]:
                close(child, time_s)

    for time_s, _, event in _in_order(events, end_s):
        if event["action"] == "close":
            if span := opened.get(event["opening"]):
                close(span, time_s)
            continue
        is_next = event["action"] == "next"
        for span in list(opened.values()) if is_next else ():
            is_own = span.track == event["track"]
            if (span.is_activity and is_own) or (span.id in orphans and (is_own or event["track"] == MAIN_TRACK)):
                close(span, time_s)
        if event["label"] != OTHER:
            parent = parent_for(event, opened.values()) if event.get("nested", True) else None
            named = event["label"], event["level"], event.get("level_name", ""), event["track"]
            spans.append(Span(event["id"], *named, time_s, end_s, parent, event.get("min_s", 0), is_next))
            opened[event["id"]] = spans[-1]
            if event["action"] == "open" and event.get("nested") and parent is None:
                orphans.add(event["id"])
    return spans


def _in_order(events: Sequence[Record], end_s: float) -> list[tuple[float, int, Record]]:
    """At one instant labels close before others open, and parents open before their children."""
    steps = []
    for event in standing(events, "label"):
        steps.append((event["time_s"], 0 if event["action"] == "close" else event["level"], event))
        if event["action"] == "span":
            steps.append((event["stop_s"], 0, {"action": "close", "opening": event["id"]}))
    return sorted((step for step in steps if step[0] is not None and step[0] <= end_s), key=lambda step: step[:2])

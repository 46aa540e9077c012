"""What holds for a whole take: its timeline, its extent, its streams and its outages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rigrec.errors import InputError
from rigrec.model.batch import Record
from rigrec.model.stream import StreamInfo
from rigrec.reader.cache import Arrays
from rigrec.reader.folder import Folder, TakeFile
from rigrec.reader.timeline import Timeline, build_timeline
from rigrec.storage import layout

Span = tuple[float, float]

DAMAGED, FILE_MISSING, RECORDER_DOWN = "damaged", "file missing", "recorder down"
# A batch is written up to this long after its first sample arrived.
_BATCHING_S = 0.3


class Outage(NamedTuple):
    start_s: float
    stop_s: float
    cause: str
    host: str
    device: str = ""
    """Empty for all of the host's."""
    media_only: bool = False


@dataclass(frozen=True)
class Outline:
    timeline: Timeline
    started_ns: int
    duration_s: float
    has_stop: bool
    pauses: list[Span]
    outages: list[Outage]
    descriptors: dict[str, str]
    """By stream. One whose layout changed in mid-take goes on as "name~2"."""

    def time_of(self, event: Record) -> float | None:
        if "time_s" in event:
            return float(event["time_s"])
        return self.timeline.seconds(event["host"], event["boot"], event["at_ns"]) if "at_ns" in event else None

    def cached(self) -> tuple[Any, Arrays]:
        return {key: value for key, value in vars(self).items() if key != "timeline"}, self.timeline.as_arrays()

    @classmethod
    def from_cache(cls, fields: Any, arrays: Arrays) -> Outline:
        fields["outages"] = [Outage(*outage) for outage in fields["outages"]]
        fields["pauses"] = [tuple(pause) for pause in fields["pauses"]]
        return cls(Timeline.from_arrays(arrays), **fields)


def build_outline(folder: Folder) -> Outline:
    # A take that died before its start was journalled still opens, from when it was opened.
    start = next(iter(folder.of_kind("start") or folder.of_kind("opened")), None) or _first_reading(folder)
    timeline, started_ns = build_timeline(folder, (start["host"], start["boot"]), start["at_ns"])

    def when(event: Record) -> float:
        time_s = timeline.seconds(event["host"], event["boot"], event["at_ns"])
        return (event.get("utc_ns", started_ns) - started_ns) * 1e-9 if time_s is None else time_s

    stops_s = [when(event) for event in folder.of_kind("stop")]
    ends_s = [when(event) for event in folder.of_kind("file_closed", "closed", "left")]
    ends_s += [_file_time(timeline, file, file.contents.last_ns) or 0 for file in folder.signals]
    duration_s = max(0.0, min(stops_s) if stops_s else max(ends_s, default=0))

    pauses: list[Span] = []
    for time_s, kind in sorted((when(event), event["kind"]) for event in folder.of_kind("pause", "resume")):
        if kind == "pause" and not (pauses and pauses[-1][1] == math.inf):
            pauses.append((time_s, math.inf))
        elif kind == "resume" and pauses and pauses[-1][1] == math.inf:
            pauses[-1] = pauses[-1][0], time_s

    timed = sorted(((when(event), event) for event in folder.events if "at_ns" in event), key=lambda pair: pair[0])
    outages = [*_reported_outages(timed), *_file_outages(folder, timeline, timed)]
    return Outline(timeline, started_ns, duration_s, bool(stops_s), pauses, outages, _descriptors(folder))


def _first_reading(folder: Folder) -> Record:
    for (kind, host, boot, _), table in folder.evidence[0].items():
        if kind == "clock":
            return {"host": host, "boot": boot, "at_ns": int(table[0, 0])}
    raise InputError(f"{folder.path} holds no readable take: its journal and signal files are empty or lost.")


def _file_time(timeline: Timeline, file: TakeFile, host_ns: int | None) -> float | None:
    return None if host_ns is None else timeline.seconds(file.host, file.contents.origin.get("boot", ""), host_ns)


def _reported_outages(timed: list[tuple[float, Record]]) -> Iterator[Outage]:
    begun: dict[tuple[str, str], tuple[float, str]] = {}
    for time_s, event in timed:
        key = event["host"], event.get("device", "")
        if event["kind"] in ("outage", "left"):
            begun.setdefault(key, (time_s, event.get("cause", RECORDER_DOWN)))
        elif event["kind"] in ("outage_over", "opened"):
            # A new daemon knows nothing of the old one's outages, and reports afresh those that last.
            for over in [k for k in begun if k == key or (event["kind"] == "opened" and k[0] == key[0])]:
                start_s, cause = begun.pop(over)
                yield Outage(start_s, time_s, cause, *over)
    for key, (start_s, cause) in begun.items():
        yield Outage(start_s, math.inf, cause, *key)


def _file_outages(folder: Folder, timeline: Timeline, timed: list[tuple[float, Record]]) -> Iterator[Outage]:
    times_s = {(e["kind"], f"{e['host']}/{e['file']}"): time_s for time_s, e in timed if "file" in e}
    present = {file.name for file in folder.files}
    for (kind, name), opened_s in times_s.items():
        host, _, file_name = name.partition("/")
        if kind == "file_opened" and name not in present:
            device = file_name.rpartition("-")[0].removeprefix(layout.media_series(""))
            scope = ("", False) if file_name.startswith(layout.SIGNALS) else (device, True)
            yield Outage(
                opened_s - _BATCHING_S,
                times_s.get(("file_closed", name), math.inf),
                FILE_MISSING,
                host,
                *scope,
            )

    for file in folder.signals:
        if file.contents.indexed:
            continue
        opened_s = times_s.get(("file_opened", file.name), 0.0)
        for before_ns, after_ns in file.contents.holes_ns:
            start_s = _file_time(timeline, file, before_ns) or opened_s
            yield Outage(start_s - _BATCHING_S, _file_time(timeline, file, after_ns) or 0, DAMAGED, file.host)
        last_s = _file_time(timeline, file, file.contents.last_ns) or opened_s
        if (closed_s := times_s.get(("file_closed", file.name))) is not None:
            if closed_s - last_s > _BATCHING_S:
                yield Outage(last_s - _BATCHING_S, closed_s, DAMAGED, file.host)
        else:
            again_s = (t for t, e in timed if e["kind"] == "file_opened" and e["host"] == file.host and t > last_s)
            yield Outage(last_s - _BATCHING_S, next(again_s, math.inf), RECORDER_DOWN, file.host)


def _descriptors(folder: Folder) -> dict[str, str]:
    declared = [(event["stream"], event["descriptor"]) for event in folder.of_kind("stream")]
    declared += [(stream.topic, stream.descriptor) for file in folder.signals for stream in file.contents.streams]
    variants: dict[str, dict[tuple[Any, ...], str]] = {}
    for topic, descriptor in dict.fromkeys(declared):
        variants.setdefault(topic, {}).setdefault(StreamInfo.from_json(descriptor).layout, descriptor)
    return {
        topic + f"~{number}" * (number > 1): descriptor
        for topic in sorted(variants)
        for number, descriptor in enumerate(variants[topic].values(), 1)
    }

"""A take's labels as segments, each of which cuts every stream."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rigrec.errors import InputError
from rigrec.model.gap import Gap
from rigrec.reader import labels
from rigrec.reader.labels import MAIN_TRACK, OTHER
from rigrec.reader.packets import Floats
from rigrec.reader.stream import Stream

if TYPE_CHECKING:
    import pandas

    from rigrec.reader.session import Session


@dataclass(frozen=True)
class Cut:
    """One stream within one segment. Times still count from the take's start."""

    stream: Stream
    start: float
    stop: float

    def __len__(self) -> int:
        return int(self.stream.placement.held.between(self.start, self.stop).count.sum())

    @property
    def gaps(self) -> list[Gap]:
        """Those that reach into the segment, each whole."""
        return [gap for gap in self.stream.gaps if gap.start < self.stop and gap.stop > self.start]

    def times(self) -> Floats:
        return self.stream.times(self.start, self.stop)

    def read(self, **options: Any) -> tuple[Floats, Any]:
        return self.stream.read(self.start, self.stop, **options)

    def frames(self, **options: Any) -> Iterator[tuple[float, Any]]:
        return self.stream.frames(self.start, self.stop, **options)

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        return self.stream.to_pandas(self.start, self.stop, **options)


@dataclass(frozen=True)
class Segment:
    """The span [start, stop) in seconds. `segment["emg/emg"]` is that stream cut to it."""

    session: Session = field(repr=False, compare=False)
    start: float
    stop: float
    label: str
    level: int
    track: str
    level_name: str = ""
    id: str = ""
    """Empty for unlabelled time."""
    parent: Segment | None = field(default=None, repr=False)
    too_short: bool = False

    def __getitem__(self, name: str) -> Cut:
        return Cut(self.session[name], self.start, self.stop)

    def __iter__(self) -> Iterator[str]:
        return iter(self.session)

    def read(self, name: str, **options: Any) -> tuple[Floats, Any]:
        return self[name].read(**options)

    @property
    def duration_s(self) -> float:
        return self.stop - self.start

    @property
    def conditions(self) -> dict[str, str]:
        """As they stood in the middle of the segment."""
        return labels.merged_values(
            self.session.events("conditions", "undo"), "conditions", self.stop - self.duration_s / 2
        )

    def described(self) -> dict[str, Any]:
        plain = {key: value for key, value in vars(self).items() if key != "session"}
        return plain | {"parent": self.parent and self.parent.id}


def segments(
    session: Session, level: int | str | None = None, label: str | None = None, track: str | None = None
) -> list[Segment]:
    """In order of start. `level` is a number from 1, or its name. Unlabelled time has the label "other"."""
    by_id: dict[str, Segment] = {}
    for span in labels.replay(session.events("label", "undo"), session.duration_s):
        named = span.label, span.level, span.track, span.level_name, span.id
        parent = by_id[span.parent.id] if span.parent else None
        by_id[span.id] = Segment(session, span.start, span.stop, *named, parent, span.is_short(session.pauses))
    found = [segment for segment in by_id.values() if segment.duration_s > 0]
    if isinstance(level, str):
        level = _level_number(session, level, found)

    tiers: dict[tuple[int, str], list[Segment]] = {}
    for segment in found:
        if level in (None, segment.level) and track in (None, segment.track):
            tiers.setdefault((segment.level, segment.track), []).append(segment)
    blank = Segment(session, 0.0, session.duration_s, OTHER, level or 1, track or MAIN_TRACK)
    everything = [s for tier in tiers.values() for s in (*tier, *_unlabelled(tier, blank))] or [blank]
    chosen = (segment for segment in everything if label in (None, segment.label))
    return sorted(chosen, key=lambda segment: (segment.start, segment.level, segment.track))


def notes(session: Session) -> list[dict[str, Any]]:
    found = labels.standing(session.events("note", "undo"), "note")
    return [{key: event[key] for key in ("id", "time_s", "track", "text")} for event in found]


def answers(session: Session) -> dict[str, Any]:
    return labels.merged_values(session.events("answers", "undo"), "answers")


def conditions(session: Session) -> dict[str, str]:
    """The last value of each; a segment has those of its own time."""
    return labels.merged_values(session.events("conditions", "undo"), "conditions")


def _unlabelled(tier: list[Segment], blank: Segment) -> Iterator[Segment]:
    blank, reached_s = replace(blank, level=tier[0].level, level_name=tier[0].level_name, track=tier[0].track), 0.0
    for start_s, stop_s in [*((segment.start, segment.stop) for segment in tier), (blank.stop, blank.stop)]:
        if start_s > reached_s:
            yield replace(blank, start=reached_s, stop=start_s)
        reached_s = max(reached_s, stop_s)


def _level_number(session: Session, name: str, found: list[Segment]) -> int:
    if name.isdecimal():
        return int(name)
    numbers = {segment.level_name: segment.level for segment in found if segment.level_name}
    for event in session.events("study"):
        numbers |= {level_name: number for number, level_name in enumerate(event["levels"], 1)}
    if name not in numbers:
        raise InputError(f"the take has no level {name!r}. Use {', '.join(numbers) or 'a number from 1'}.")
    return numbers[name]

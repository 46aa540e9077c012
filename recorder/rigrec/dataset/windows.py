"""Labelled windows of a study. They have a length and an index, which is all that PyTorch asks of a dataset."""

import gc
import math
import operator
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigrec.dataset import splits
from rigrec.errors import InputError
from rigrec.reader import segments
from rigrec.reader.freed import with_its_files
from rigrec.reader.labels import MAIN_TRACK
from rigrec.reader.packets import Floats
from rigrec.reader.placement import without
from rigrec.reader.resample import Resampler, moments
from rigrec.reader.session import Session

Group = Literal["participant", "home"]

_BLOCK_VALUES = 2**21
_OPEN_TABLES = 600  # each is a mapped file, and a process may usually have 1024 files open
_PLACE = np.dtype([("take", "i4"), ("row", "i8"), ("target", "i8")])


class Window(NamedTuple):
    values: NDArray[np.float32]
    """(rows, columns)"""
    gaps: NDArray[np.bool_]
    """True where the value is not a measured one."""
    target: int
    """The label's index in `classes`."""
    label: str
    participant: str
    session: str
    start_s: float


class Take(NamedTuple):
    path: Path
    participant: str
    session: str
    home: str


@dataclass(frozen=True, eq=False)
class Windows:
    """Nothing is read until a window is asked for, and loaders may fork or pickle it."""

    streams: tuple[str, ...]
    columns: list[str]
    classes: list[str]
    rate_hz: float
    rows: int
    fill_gaps_s: float
    gap_value: float
    takes: list[Take] = field(repr=False)
    scales: Mapping[str, tuple[Floats, Floats]] = field(repr=False)
    """Each participant's means and deviations, if values are normalised."""
    places: NDArray[Any] = field(repr=False)
    made: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)
    """Shared by splits. New windows open the takes afresh, which may have been refilled or redacted meanwhile."""

    @classmethod
    def of(
        cls,
        sessions: Iterable[Session],
        streams: Sequence[str],
        length_s: float,
        *,
        step_s: float | None = None,
        rate_hz: float = 400,
        level: int | str = 1,
        track: str = MAIN_TRACK,
        unlabelled: bool = False,
        fill_gaps_s: float = 0,
        gap_value: float = math.nan,
        normalise: Literal["participant"] | None = None,
    ) -> Windows:
        """Each window lies wholly within one label, and outside pauses. `unlabelled` adds the class "other"."""
        step_s = length_s if step_s is None else step_s
        if not all(1 <= span_s * rate_hz + 1e-9 < math.inf for span_s in (length_s, step_s)):
            raise InputError(f"length_s and step_s must each be at least one row long, at {rate_hz} Hz.")
        if normalise not in (None, "participant"):
            raise InputError(f"normalise must be 'participant' or None, not {normalise!r}.")
        rows, step = round(length_s * rate_hz), round(step_s * rate_hz)
        takes: list[Take] = []
        runs: list[tuple[int, range, str]] = []
        columns: list[str] = []
        for session in map(with_its_files, sessions):
            resampler = _checked(session, streams, rate_hz, columns)
            columns = resampler.columns
            for segment in segments.segments(session, level, None, track):
                for span in (
                    without([(segment.start, segment.stop)], session.pauses) if segment.id or unlabelled else ()
                ):
                    inside = resampler.rows(*span)
                    runs.append((len(takes), range(inside.start, inside.stop - rows + 1, step), segment.label))
            home = segments.conditions(session).get("home", session.rig)
            takes.append(Take(session.path.absolute(), session.participant, session.session, home))
        classes = sorted({label for _, firsts, label in runs if firsts})
        if not classes:
            raise InputError(f"no label of level {level} on track {track} is {length_s} s long, so there is no window.")
        places = np.fromiter(((take, row, classes.index(x)) for take, firsts, x in runs for row in firsts), _PLACE)
        scales = {
            who: moments([Resampler(Session(t.path), streams, rate_hz) for t in takes if t.participant == who])
            for who in {take.participant for take in takes if normalise}
        }
        return cls(tuple(streams), columns, classes, rate_hz, rows, fill_gaps_s, gap_value, takes, scales, places)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Window:
        return next(self._read(self.places[[operator.index(index)]]))

    def __iter__(self) -> Iterator[Window]:
        """Quicker than indexing, since neighbours are read together."""
        reach, first = max(self.rows, _BLOCK_VALUES // len(self.columns)), 0
        takes, rows = self.places["take"].tolist(), self.places["row"].tolist()
        for at in range(1, len(self) + 1):
            is_near = at < len(self) and takes[at] == takes[first] and 0 <= rows[at] - rows[at - 1] <= 4 * self.rows
            if not is_near or rows[at] - rows[first] > reach:
                yield from self._read(self.places[first:at])
                first = at

    @property
    def targets(self) -> NDArray[np.int64]:
        return self.places["target"].copy()

    def groups(self, by: Group = "participant") -> NDArray[np.str_]:
        """Of each window, as scikit-learn's splitters take them."""
        if by not in ("participant", "home"):
            raise InputError(f"windows are grouped by 'participant' or 'home', not {by!r}.")
        homes = splits.linked_homes((take.participant, take.home) for take in self.takes)
        names = np.array([take.participant if by == "participant" else homes[take.home] for take in self.takes])
        grouped: NDArray[np.str_] = names[self.places["take"]]
        return grouped

    def leave_one_out(self, by: Group = "participant") -> Iterator[tuple[Windows, Windows]]:
        """Training and test windows, with each participant or home as the test in turn."""
        return (self.split([name], by=by) for name in np.unique(self.groups(by)).tolist())

    def split(
        self, test: float | Iterable[str] = 0.2, *, by: Group = "participant", seed: int = 0
    ) -> tuple[Windows, Windows]:
        """Training and test windows that share no participant, or no home. `test` is a fraction of them, or names."""
        is_test = splits.held_out(self.groups(by), test, seed, by)
        return replace(self, places=self.places[~is_test]), replace(self, places=self.places[is_test])

    def _read(self, places: NDArray[Any]) -> Iterator[Window]:
        """Of one take, in order of time."""
        take, first = self.takes[places["take"][0]], int(places["row"][0])
        rows, session = range(first, int(places["row"][-1]) + self.rows), _opened(take.path, self)
        values = Resampler(session, self.streams, self.rate_hz).values(rows)
        gaps = np.isnan(values)
        if self.fill_gaps_s and gaps.any():
            values = Resampler(session, self.streams, self.rate_hz, self.fill_gaps_s).values(rows)
        if self.scales:
            mean, deviation = self.scales[take.participant]
            values = (values - mean) / deviation
        values[np.isnan(values)] = self.gap_value
        for _, row, target in places.tolist():
            cut = slice(row - first, row - first + self.rows)
            named = self.classes[target], take.participant, take.session
            yield Window(values[cut].astype(np.float32), gaps[cut].copy(), target, *named, row / self.rate_hz)


_sessions: dict[tuple[Path, str], Session] = {}


def _opened(path: Path, windows: Windows) -> Session:
    if (session := _sessions.get((path, windows.made))) is None:
        if len(_sessions) >= _OPEN_TABLES // (1 + len(windows.streams)):
            _sessions.clear()
            gc.collect()  # a Session refers to itself
        session = _sessions[path, windows.made] = Session(path)
    return session


def _checked(session: Session, streams: Sequence[str], rate_hz: float, columns: list[str]) -> Resampler:
    try:
        resampler = Resampler(session, streams, rate_hz)
    except InputError as error:
        raise InputError(f"{session.path}: {error}") from None
    if columns and resampler.columns != columns:
        raise InputError(f"{session.path} has the channels {resampler.columns}, but the takes before it {columns}.")
    return resampler

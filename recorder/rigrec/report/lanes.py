"""Rows that share the take's time axis: a name, a track to draw on, and a remark."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigrec.report.markup import Html, clock, tag

COLUMNS = 720
_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)
_HEIGHT = 100


class Mark(NamedTuple):
    start_s: float
    stop_s: float
    text: str


@dataclass(frozen=True)
class Axis:
    duration_s: float

    def ruler(self) -> Html:
        step_s = next((step for step in _STEPS_S if self.duration_s / step <= 8), self.duration_s / 8)
        marks_s = np.arange(0, self.duration_s * 0.9, step_s).tolist()
        # A narrow screen has room for four, and for none near the end.
        major_s = [time_s for time_s in marks_s[:: 1 + (len(marks_s) > 4)] if time_s <= 0.75 * self.duration_s]
        ticks = (
            tag(
                "span" + ".minor" * (t not in major_s), clock(t, int(step_s < 1)), style=f"left:{self._percent(t):.2f}%"
            )
            for t in marks_s
        )
        return tag("div.lane.ruler", tag("div.name"), tag("div.track", ticks), tag("div.remark"))

    def spans(self, style: str, marks: Iterable[Mark], *, named: bool = False) -> Iterator[Html]:
        for start_s, stop_s, text in marks:
            left, right = self._percent(start_s), self._percent(stop_s)
            when = clock(start_s, 2) + (f" to {clock(stop_s, 2)}" if stop_s > start_s else "")
            place = f"left:{left:.3f}%;width:{right - left:.3f}%"
            yield tag(f"span.mark.{style}", text if named else None, style=place, title=f"{when}: {text}")

    def merged(self, marks: Iterable[Mark], plural: str) -> Iterator[Mark]:
        """Marks too close to tell apart become one, which keeps the page small however bad the link was."""
        groups: list[list[Mark]] = []
        for mark in sorted(marks):
            if not groups or mark.start_s - groups[-1][-1].stop_s > self.duration_s / COLUMNS:
                groups.append([])
            groups[-1].append(mark)
        for group in groups:
            text = group[0].text if len(group) == 1 else f"{len(group)} {plural}"
            yield Mark(group[0].start_s, max(mark.stop_s for mark in group), text)

    def columns(self, times_s: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(np.clip(times_s * (COLUMNS / (self.duration_s or 1)), 0, COLUMNS - 1), np.int64)

    def _percent(self, time_s: float) -> float:
        return min(100.0, max(0.0, 100 * time_s / (self.duration_s or 1)))


def lane(name: object, track: object, remark: object = None, style: str = "plain") -> Html:
    return tag(f"div.lane.{style}", tag("div.name", name), tag("div.track", track), tag("div.remark", remark))


def stacked(marks: Iterable[Mark]) -> list[list[Mark]]:
    """As few rows as leave no two marks overlapping."""
    rows: list[list[Mark]] = []
    for mark in sorted(marks):
        if (row := next((row for row in rows if row[-1].stop_s <= mark.start_s + 1e-6), None)) is None:
            rows.append(row := [])
        row.append(mark)
    return rows


def band(columns: NDArray[Any], low: NDArray[Any], high: NDArray[Any], breaks: NDArray[Any], top: float) -> Html:
    """The area between two curves that run from 0 to `top`, with the pen lifted before each of `breaks`."""
    upper, lower = (np.rint(_HEIGHT * (1 - edge / top)).astype(int).tolist() for edge in (high, low))
    xs, edges, path = columns.tolist(), [0, *breaks.tolist(), len(columns)], ""
    for run in map(range, edges[:-1], edges[1:], strict=True):
        points = [f"{xs[at]} {upper[at]}" for at in run] + [f"{xs[at]} {lower[at]}" for at in reversed(run)]
        path += f"M{' '.join(points)}z" if points else ""
    return tag("svg", tag("path", d=path), viewBox=f"0 -4 {COLUMNS} {_HEIGHT + 8}", preserveAspectRatio="none")

"""Maps every boot of every host onto the take's one timeline.

The timeline is the leader's clock, run at UTC's rate and free of UTC's steps, with 0 at the start.
A follower joins it through its probes. Any other boot is bridged by a host that saw both sides, or else by UTC.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.clock.aligner import HostFit, fit_hosts
from rigrec.reader.folder import Folder

Nanoseconds = NDArray[np.int64]
Boot = tuple[str, str]
"""A host, and one boot of it."""

_MAX_KNOTS = 5000
_MAX_RATE_ERROR = 1e-3
_SUSPEND_NS = 50_000_000
_MARGIN_NS = 10_000_000_000
_UTC_UNCERTAINTY_NS = 1e9
_MAX_DOWNTIME_NS = 30 * 86400e9


@dataclass(frozen=True)
class Knots:
    host_ns: Nanoseconds
    ahead_ns: NDArray[np.float64]
    """The timeline minus the time since the first knot. Small, so floats keep their nanoseconds."""
    uncertainty_ns: NDArray[np.float64]

    def timeline_ns(self, host_ns: Nanoseconds) -> Nanoseconds:
        since_ns = host_ns - self.host_ns[0]
        ahead_ns = np.interp(since_ns, self.host_ns - self.host_ns[0], self.ahead_ns)
        mapped: Nanoseconds = since_ns + np.rint(ahead_ns).astype(np.int64)
        return mapped

    def uncertainty_at(self, host_ns: Nanoseconds) -> NDArray[np.float64]:
        return np.asarray(np.interp(host_ns - self.host_ns[0], self.host_ns - self.host_ns[0], self.uncertainty_ns))

    def through(self, host_ns: int, timeline_ns: float, uncertainty_ns: float) -> Knots:
        """The same curve, moved to pass through one point."""
        shift_ns = timeline_ns - self.timeline_ns(np.array([host_ns]))[0]
        return Knots(self.host_ns, self.ahead_ns + shift_ns, self.uncertainty_ns + uncertainty_ns)


class Timeline:
    def __init__(self, knots: dict[Boot, Knots]) -> None:
        self.knots = knots

    def seconds(self, host: str, boot: str, host_ns: int) -> float | None:
        """None for a clock of which the folder holds no reading."""
        knots = self.knots.get((host, boot))
        return None if knots is None else float(knots.timeline_ns(np.array([host_ns]))[0]) * 1e-9

    def as_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"{h} {b} {key}": array for (h, b), knots in self.knots.items() for key, array in vars(knots).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Timeline:
        fields: dict[Boot, dict[str, NDArray[Any]]] = {}
        for name, array in arrays.items():
            host, boot, key = name.split(" ")
            fields.setdefault((host, boot), {})[key] = array
        return cls({boot: Knots(**columns) for boot, columns in fields.items()})


def build_timeline(folder: Folder, origin: Boot, origin_ns: int) -> tuple[Timeline, int]:
    """The timeline with 0 at `origin_ns` of the leader's clock, and UTC at that moment."""
    return _Builder(folder, origin, origin_ns).build()


class _Builder:
    def __init__(self, folder: Folder, origin: Boot, origin_ns: int) -> None:
        self._origin, self._origin_ns = origin, origin_ns
        self._evidence = evidence = folder.evidence[0]
        leader = origin[0]
        self._readings = {(leader, key[3]): table for key, table in evidence.items() if key[0] == "leader_clock"}
        self._readings |= {key[1:3]: table for key, table in evidence.items() if key[0] == "clock"}
        for event in folder.of_kind("opened", "start"):  # enough to go on, should the readings be lost
            self._readings.setdefault(
                (event["host"], event["boot"]), np.array([[event["at_ns"], event["utc_ns"], 0, 0]])
            )
        self._fits: dict[Boot, list[tuple[Boot, Nanoseconds, HostFit]]] = {}
        for (kind, host, boot, leader_boot), probes in evidence.items():
            if kind == "leader_probe" and (host, boot) in self._readings:
                self._readings.setdefault((leader, leader_boot), np.array([[probes[0, 1], 0, 0, 0]]))
                fit = (leader, leader_boot), probes[:, 0], fit_hosts(*probes.T)
                self._fits.setdefault((host, boot), []).append(fit)
        self._placed: dict[Boot, Knots] = {}

    def build(self) -> tuple[Timeline, int]:
        self._placed[self._origin] = _own_knots(self._readings[self._origin]).through(self._origin_ns, 0, 0)
        while waiting := [boot for boot in self._readings if boot not in self._placed]:
            if not any(self._bridge_by_follower(boot) or self._follow(boot) for boot in waiting):
                # The leader first: its followers are then placed by their probes.
                self._bridge_by_utc(min(waiting, key=lambda boot: boot[0] != self._origin[0]))
        for boot in self._fits:
            self._follow(boot)  # again, now that every boot of the leader is known
        host_ns, utc_ns, _ = self._utc_of(self._origin, near_ns=self._origin_ns)
        return Timeline(self._placed), utc_ns - int(self._placed[self._origin].timeline_ns(np.array([host_ns]))[0])

    def _follow(self, boot: Boot) -> bool:
        fits = sorted((f for f in self._fits.get(boot, ()) if f[0] in self._placed), key=lambda fit: int(fit[1][0]))
        if not fits:
            return False
        stamps_ns = self._readings[boot][:, 0]
        low_ns, high_ns = int(stamps_ns[0]) - _MARGIN_NS, int(stamps_ns[-1]) + _MARGIN_NS
        grid_ns = np.arange(low_ns, high_ns, max(500_000_000, (high_ns - low_ns) // _MAX_KNOTS))
        mapped_ns, uncertainty_ns = np.zeros(len(grid_ns), np.int64), np.full(len(grid_ns), np.inf)
        for number, (leader, sent_ns, fit) in enumerate(fits):
            rows = grid_ns >= sent_ns[0] if number else np.ones(len(grid_ns), bool)
            leader_ns = fit.to_remote(grid_ns[rows])
            mapped_ns[rows] = self._placed[leader].timeline_ns(leader_ns)
            uncertainty_ns[rows] = fit.uncertainty_ns(grid_ns[rows]) + self._placed[leader].uncertainty_at(leader_ns)
        self._placed[boot] = Knots(grid_ns, (mapped_ns - (grid_ns - low_ns)).astype(float), uncertainty_ns)
        return True

    def _bridge_by_follower(self, leader: Boot) -> bool:
        for follower, fits in self._fits.items():
            for its_leader, sent_ns, fit in fits:
                if its_leader == leader and follower in self._placed:
                    knots, at_ns = self._placed[follower], sent_ns[[min(20, len(sent_ns) - 1)]]
                    uncertainty_ns = knots.uncertainty_at(at_ns)[0] + fit.uncertainty_ns(at_ns)[0]
                    own = _own_knots(self._readings[leader])
                    self._placed[leader] = own.through(
                        fit.to_remote(at_ns)[0], knots.timeline_ns(at_ns)[0], uncertainty_ns
                    )
                    return True
        return False

    def _bridge_by_utc(self, boot: Boot) -> None:
        earlier = [other for other in self._placed if other[0] == boot[0]]
        known = earlier[-1] if earlier else self._origin
        known_ns, known_utc_ns, known_error_ns = self._utc_of(known)
        host_ns, utc_ns, error_ns = self._utc_of(boot)
        timeline_ns = int(self._placed[known].timeline_ns(np.array([known_ns]))[0]) + utc_ns - known_utc_ns
        knots = _own_knots(self._readings[boot]).through(host_ns, timeline_ns, known_error_ns + error_ns)
        if earlier:
            ended_ns = self._placed[known].timeline_ns(self._readings[known][-1:, 0])[0]
            first_ns = self._readings[boot][:1, 0]
            if not 0 < knots.timeline_ns(first_ns)[0] - ended_ns < _MAX_DOWNTIME_NS:
                # A wall clock was wrong. All that is known is that this boot came later.
                knots = knots.through(first_ns[0], ended_ns + _MARGIN_NS, _MAX_DOWNTIME_NS)
        self._placed[boot] = knots

    def _utc_of(self, boot: Boot, near_ns: int | None = None) -> tuple[int, int, float]:
        """A host time, UTC then, and its uncertainty. By default the last, as clocks get set after a boot."""
        checked = self._evidence.get(("ntp", *boot, ""))
        table = self._readings[boot] if checked is None else checked
        row = table[-1 if near_ns is None else np.abs(table[:, 0] - near_ns).argmin()]
        return int(row[0]), int(row[1]), _UTC_UNCERTAINTY_NS if checked is None else row[2] / 2


def _own_knots(readings: Nanoseconds) -> Knots:
    """A host's clock at UTC's rate, with its suspends put back."""
    host_ns, utc_ns, monotonic_ns, boottime_ns = readings.T
    lag = min(10, max(1, len(host_ns) // 4))
    spans_ns = host_ns[lag:] - host_ns[:-lag]
    # The median passes over steps, and over the fast slews that work off an error.
    errors = ((utc_ns[lag:] - utc_ns[:-lag] - spans_ns) / np.maximum(spans_ns, 1))[spans_ns > 500_000_000]
    rate_error = float(np.median(errors)) if len(errors) >= 3 else 0.0
    rate_error *= abs(rate_error) < _MAX_RATE_ERROR

    slept_ns = np.diff(boottime_ns - monotonic_ns)
    wakes = np.flatnonzero(slept_ns > _SUSPEND_NS)
    around_ns = np.column_stack([host_ns[wakes], host_ns[wakes + 1]]).ravel()
    knots_ns = np.concatenate([[host_ns[0] - 100 * _MARGIN_NS], around_ns, [host_ns[-1] + 100 * _MARGIN_NS]])
    asleep_ns = np.repeat(np.concatenate([[0], np.cumsum(slept_ns[wakes])]), 2)
    return Knots(knots_ns, (knots_ns - knots_ns[0]) * rate_error + asleep_ns, np.zeros(len(knots_ns)))

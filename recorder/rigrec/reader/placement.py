"""Places a device's streams in the take: timed, refilled, cut to the recorded spans, with their gaps."""

import math
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.model.batch import Record
from rigrec.model.gap import Gap
from rigrec.model.stream import StreamInfo
from rigrec.reader.cache import Arrays
from rigrec.reader.folder import Folder, TakeFile
from rigrec.reader.gaps import GapFinder
from rigrec.reader.outline import Outline, Span
from rigrec.reader.packets import Batches, Columns, Floats, Gathered, Integers, gather, parse_descriptor
from rigrec.reader.patches import ROUNDING_S, Patched, merge_patches, patch_info
from rigrec.reader.recounts import apply_verification, restore_unrefilled, with_counter
from rigrec.reader.reported_losses import LossReport, add_reported_losses, read_loss_reports
from rigrec.reader.rows import Quality, Rows
from rigrec.reader.timing import time_device
from rigrec.storage import layout

# In a take with no stop, streams end at slightly different moments, which is no loss.
_IN_FLIGHT_S = 1.0


@dataclass
class Held(Columns):
    """One row for each packet, or part of one, that the take holds."""

    start_s: Floats
    period_s: Floats
    count: NDArray[np.int32]
    batch: NDArray[np.int32]
    row: NDArray[np.int32]
    uncertainty_s: NDArray[np.float32]

    def between(self, low_s: float, high_s: float) -> Held:
        """Trimmed to the samples in [low_s, high_s)."""
        first, stop = np.searchsorted(self.start_s, [low_s, high_s])
        held = self[max(0, first - 1) : max(0, first - 1, stop)]
        held = Held(**{name: column.copy() for name, column in vars(held).items()})
        for edge in {0, len(held) - 1} if len(held) else ():
            times_s = held.start_s[edge] + np.arange(held.count[edge]) * held.period_s[edge]
            skip, end = np.searchsorted(times_s, [low_s, high_s])
            held.start_s[edge] += skip * held.period_s[edge]
            held.row[edge] += skip
            held.count[edge] = max(0, int(end - skip))
        return held if held.count.all() else held[held.count > 0]

    def times_s(self) -> Floats:
        within = np.arange(self.count.sum(), dtype=float)
        within -= np.repeat(np.cumsum(self.count) - self.count, self.count)
        within *= np.repeat(self.period_s, self.count)
        within += np.repeat(self.start_s, self.count)
        return within


@dataclass
class Placement:
    held: Held
    batches: Batches
    live_batches: int
    """Batches from this number on are refilled."""
    gaps: list[Gap]
    quality: Quality
    unverified_s: float | None = None
    """The first time in the take at which a loss would have gone unnoticed by `quality.loss_check`."""

    def cached(self) -> tuple[Any, Arrays]:
        arrays = {f"{part} {name}": a for part in ("held", "batches") for name, a in vars(getattr(self, part)).items()}
        return [self.live_batches, list(map(astuple, self.gaps)), asdict(self.quality), self.unverified_s], arrays

    @classmethod
    def from_cache(cls, value: Any, arrays: Arrays) -> Placement:
        def columns(part: str) -> Arrays:
            return {name.split()[1]: array for name, array in arrays.items() if name.startswith(part)}

        gaps = [Gap(*gap) for gap in value[1]]
        return cls(
            Held(**columns("held")), Batches(**columns("batches")), value[0], gaps, Quality(**value[2]), value[3]
        )


def held_of(rows: Rows, batches: Batches) -> Held:
    if np.any(batches.omitted):
        rows = rows[batches.omitted[rows.batch] == 0]
    return Held(
        rows.start_s.astype(float),
        rows.period_s.astype(float),
        rows.count.astype(np.int32),
        rows.batch.astype(np.int32),
        rows.row.astype(np.int32),
        rows.uncertainty_s.astype(np.float32),
    )


def without(spans: Sequence[Span], cuts: Sequence[Span]) -> list[Span]:
    for cut_from_s, cut_to_s in cuts:
        pieces = (piece for a, b in spans for piece in ((a, min(b, cut_from_s)), (max(a, cut_to_s), b)))
        spans = [(a, b) for a, b in pieces if b > a]
    return list(spans)


def _unless_complete(gap: Gap, complete: Sequence[Span]) -> list[Gap]:
    """A gap in events is only a doubt, which a log can lift."""
    if gap.lost is not None:
        return [gap]
    left = without([(gap.start, gap.stop)], complete)
    return [replace(gap, start=start_s, stop=stop_s) for start_s, stop_s in left if stop_s - start_s > ROUNDING_S]


def _find_unverified_s(rows: Rows, live_batches: int, spans: Sequence[Span]) -> float | None:
    """The first time within the spans at which the count of missing samples is not exact. A refill makes it so."""
    after = np.flatnonzero(~rows.is_counted[1:].astype(bool)) + 1
    after = after[(rows.batch[after] < live_batches) & (rows.batch[after - 1] < live_batches)]
    for start_s, stop_s in spans:
        inside = after[(rows.start_s[after] > start_s) & (rows.start_s[after - 1] < stop_s)]
        if len(inside):
            return max(start_s, float(rows.start_s[inside[0] - 1]))
    return None


class DevicePlacer:
    def __init__(self, folder: Folder, outline: Outline, device: str) -> None:
        self._folder, self._outline, self._device = folder, outline, device
        opened = next(iter(folder.of_kind("opened")), {})
        self._settings = opened.get("devices", {}).get(device, {})
        self._pre_roll_s = float(opened.get("pre_roll_s", 0))
        infos = {n: parse_descriptor(d) for n, d in outline.descriptors.items() if n.partition("/")[0] == device}
        series = (layout.SIGNALS, layout.media_series(device))
        self.live = {name: self._gather(name, info, *series) for name, info in infos.items()}
        self.recounts: dict[str, list[Record]] = {}
        for _, file in self._files(layout.refill_series(device)):
            for record in file.records():
                if record["kind"] == "recount" and (name := record["stream"]) in self.live:
                    self.live[name] = with_counter(self.live[name], record["offsets"])
                    self.recounts.setdefault(name, []).append(record)
        self.timed = time_device(self.live, self._probes)
        delay_s = self._delay_s()
        self._replaced: dict[str, Rows] = {}
        for name, records in self.recounts.items():
            rows, quality, replaced = apply_verification(
                self.timed[name], self.live[name].batches, records, outline.duration_s
            )
            self.timed[name] = rows, quality
            if len(replaced):
                self._replaced[name] = replace(replaced, start_s=replaced.start_s - (delay_s or 0))
        for rows, quality in self.timed.values():
            rows.start_s = rows.start_s - (delay_s or 0)
            quality.delay_known |= delay_s is not None

    def place(self, name: str, *, for_refill: bool = False) -> Placement:
        """With `for_refill`, a packet that the log's copy is to replace counts as part of its gap."""
        live, quality, outline, patched = self.live[name], self.timed[name][1], self._outline, self.patched(name)
        topic, rows, batches = name.partition("~")[0], patched.rows, patched.batches
        if name in self._replaced and not for_refill:
            patched.rows = rows = restore_unrefilled(rows, self._replaced[name])
        cuts = self.cuts()
        end_s = outline.duration_s if outline.has_stop else math.inf
        everything = held_of(rows, batches)
        pieces = [everything.between(*span) for span in without([(-self._pre_roll_s, end_s)], cuts)]
        host = self._settings.get("host")
        outages = [
            outage
            for outage in outline.outages
            if host in (None, outage.host) and outage.device in ("", self._device)
            if live.info.has_own_file or not outage.media_only
        ]
        stated = {(run, first): cause for (s, run, first), cause in self._folder.evidence[1].items() if s == topic}
        judged = without([(0.0, outline.duration_s - _IN_FLIGHT_S * (not outline.has_stop))], [*cuts, (-math.inf, 0)])
        files = self._files(layout.SIGNALS, layout.media_series(self._device))
        is_damaged = any(file.is_damaged for _, file in files)
        finder = GapFinder(
            live.info, rows, batches, len(live.batches), patched.reasons, outages, stated, outline.has_stop, is_damaged
        )
        gaps = finder.within(judged)
        if reports := self._loss_reports.get(topic):
            gaps = add_reported_losses(gaps, reports, live, self.timed[name], patched, judged)
        if patched.complete:
            gaps = [left for gap in gaps for left in _unless_complete(gap, patched.complete)]
        held = Held.joined(pieces or [everything[:0]])
        unverified_s = _find_unverified_s(rows, len(live.batches), judged) if quality.loss_check else None
        return Placement(held, batches, len(live.batches), gaps, quality, unverified_s)

    def patched(self, name: str) -> Patched:
        live, rows = self.live[name], self.timed[name][0]
        files = self._files(layout.refill_series(self._device, is_media=live.info.has_own_file))
        patches = [r for _, file in files for r in file.records() if r["kind"] == "patch" and r["stream"] == name]
        if not patches or not len(rows):
            return Patched(rows, live.batches, live.reasons, rows[:0], [])
        refill = gather(files, name.partition("~")[0], patch_info(live.info), self._outline.timeline)
        return merge_patches(live, rows, refill, patches)

    def cuts(self) -> list[Span]:
        """What was deliberately not kept: pauses, and what was redacted since."""
        return [*self._outline.pauses, *self.redactions()]

    def redactions(self) -> list[Span]:
        cuts: list[Span] = []
        stated_s = self._settings.get("delay_s") or 0
        then_s = stated_s
        for event in self._folder.of_kind("delay", "redacted"):
            if event["kind"] == "delay" and event["device"] == self._device:
                then_s = stated_s if event["delay_s"] is None else event["delay_s"]
            elif event["kind"] == "redacted" and self._device in (event["devices"] or [self._device]):
                shift_s = then_s - (self._delay_s() or 0)  # a delay measured later moves the erased samples
                cuts.append((event["from_s"] + shift_s, math.inf if event.get("to_end") else event["to_s"] + shift_s))
        return cuts

    @cached_property
    def _loss_reports(self) -> dict[str, list[LossReport]]:
        files = [file for _, file in self._files(layout.SIGNALS)]
        return read_loss_reports(files, self._outline.timeline, self._delay_s() or 0)

    def _files(self, *series: str) -> list[tuple[int, TakeFile]]:
        host = self._settings.get("host")
        return [(at, f) for at, f in enumerate(self._folder.files) if f.series in series and host in (None, f.host)]

    def _gather(self, name: str, info: StreamInfo, *series: str) -> Gathered:
        return gather(self._files(*series), name.partition("~")[0], info, self._outline.timeline)

    def _probes(self, clock: str) -> Integers:
        parts = [np.empty((0, 3), np.int64)]
        for (kind, host, boot, about), table in self._folder.evidence[0].items():
            if kind == "probe" and about == f"{self._device}/{clock}":
                to_timeline = self._outline.timeline.knots[host, boot].timeline_ns
                parts.append(np.column_stack([to_timeline(table[:, 0]), table[:, 1], to_timeline(table[:, 2])]))
        return np.concatenate(parts)

    def _delay_s(self) -> float | None:
        """The last one measured, else the rig file's."""
        measured = [event["delay_s"] for event in self._folder.of_kind("delay") if event["device"] == self._device]
        delay_s: float | None = measured[-1] if measured and measured[-1] is not None else self._settings.get("delay_s")
        return delay_s

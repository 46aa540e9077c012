"""Finds where the samples of a span are stored, including those that reading would never show."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rigrec.model.batch import Batch
from rigrec.reader.packets import Batches, Packets
from rigrec.reader.placement import DevicePlacer
from rigrec.reader.rows import Rows as Timed
from rigrec.reader.session import Session
from rigrec.storage import layout


@dataclass
class Located:
    from_s: float
    to_s: float
    rows: dict[tuple[str, int, int], list[int]] = field(default_factory=dict)
    """By a batch's stream, run and first sample: the row at which each packet that goes begins."""
    files: set[int] = field(default_factory=set)
    samples: dict[str, int] = field(default_factory=dict)
    dependent_frames: dict[str, int] = field(default_factory=dict)
    """Video frames after the span that are coded as changes to frames within it."""
    _periods_s: dict[str, float] = field(default_factory=dict)

    def add_device(self, session: Session, device: str) -> None:
        placer = DevicePlacer(session.folder, session.outline, device)
        refills = {layout.refill_series(device, is_media=is_media) for is_media in (False, True)}
        self.files |= {at for at, file in enumerate(session.folder.files) if file.series in refills}
        for name, live in placer.live.items():
            rows, patched = placer.timed[name][0], placer.patched(name)
            self._periods_s[name.partition("~")[0]] = 1 / (live.info.rate_hz or math.inf)
            hit, shown = self._within(Timed.joined([rows, patched.stored])), self._within(patched.rows)
            self._doom(name, patched.batches, hit.batch, hit.row)
            self.samples[name] = int(shown.count[patched.batches.omitted[shown.batch] == 0].sum())
            self._add_repeats(name, live.packets, rows, live.batches)
            if live.info.kind == "video":
                self._add_dependents(name, np.unique(hit.batch).tolist(), patched.batches)

    def packets_of(self, batch: Batch) -> NDArray[np.bool_] | None:
        """Which of them go, if any."""
        if (rows := self.rows.get((batch.stream, batch.run, batch.first))) is None:
            return None
        counts = np.frombuffer(batch.counts, "<u4").astype(np.int64)
        return np.isin(np.cumsum(counts) - counts, rows, kind="table")

    def refilled_packets_of(self, batch: Batch) -> NDArray[np.bool_] | None:
        """A refilled packet whose anchors are gone is placed nowhere, but was stamped with its time."""
        times_s, placed = np.frombuffer(batch.arrived_ns, "<i8") * 1e-9, self.packets_of(batch)
        ends_s = times_s + (np.frombuffer(batch.counts, "<u4") - 1) * self._periods_s.get(batch.stream, 0)
        is_within: NDArray[np.bool_] = (ends_s >= self.from_s) & (times_s < self.to_s)
        return is_within if placed is None else is_within | placed

    def _within(self, packets: Timed) -> Timed:
        period_s = np.maximum(np.nan_to_num(packets.period_s), 1e-12)
        first, stop = (
            np.clip(np.ceil((edge_s - packets.start_s) / period_s), 0, packets.count)
            for edge_s in (self.from_s, self.to_s)
        )
        return packets[stop > first]

    def _add_repeats(self, name: str, stored: Packets, timed: Timed, batches: Batches) -> None:
        """A datagram that came twice is read once. Its second copy has no time, and nothing needs it."""
        if len(stored) > len(timed):
            is_repeat = ~np.isin(stored.batch << 32 | stored.row, timed.batch << 32 | timed.row)
            self._doom(name, batches, stored.batch[is_repeat], stored.row[is_repeat])

    def _add_dependents(self, name: str, hit: list[int], batches: Batches) -> None:
        within = set(hit)
        for number in hit:
            while (number := number + 1) < len(batches) and not batches.keyframe[number] and number not in within:
                self._doom(name, batches, [number], [0])
                self.dependent_frames[name] = self.dependent_frames.get(name, 0) + int(batches.omitted[number] == 0)

    def _doom(self, name: str, batches: Batches, numbers: ArrayLike, rows: ArrayLike) -> None:
        topic, hit = name.partition("~")[0], batches[np.asarray(numbers, np.int64)]
        for run, first, row in zip(hit.run.tolist(), hit.first.tolist(), np.asarray(rows).tolist(), strict=True):
            self.rows.setdefault((topic, run, first), []).append(row)
        self.files.update(hit.file.tolist())

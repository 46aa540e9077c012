"""Merges refilled samples among the live ones.

A patch has its log's own times, and two anchors: samples that both the log and the live stream hold.
Its times follow from the anchors' on every read, so they improve whenever the live fit does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rigrec.model.batch import Record
from rigrec.model.gap import REDACTED
from rigrec.model.stream import DeviceClock, StreamInfo
from rigrec.reader.counting import timed_missing
from rigrec.reader.outline import DAMAGED, Span
from rigrec.reader.packets import Batches, Floats, Gathered, Integers
from rigrec.reader.rows import Rows

ROUNDING_S = 1e-6


@dataclass
class Patched:
    rows: Rows
    """Each sample once."""
    batches: Batches
    reasons: list[str]
    stored: Rows
    """Every refilled packet that can be timed, needed or not."""
    complete: list[Span]
    """Where a log has shown that no event is missing."""


def patch_info(info: StreamInfo) -> StreamInfo:
    return replace(info, clock=DeviceClock(1e9, name="log"), counter=None, stamp_at="first")


def is_refillable(info: StreamInfo) -> bool:
    return info.quantities[0] != "health" and (info.is_rows or info.kind == "video")


def merge_patches(live: Gathered, rows: Rows, refill: Gathered, patches: Sequence[Record]) -> Patched:
    batches, period_s = live.batches, float(np.median(rows.period_s))
    stored, patch, complete = _timed(rows, batches, refill, patches, period_s)
    omitted = refill.batches.omitted[stored.batch - len(batches)]

    # The log's video takes over from its own keyframe before a gap, so there the later copy of a frame counts.
    is_video = live.info.kind == "video"
    stays = (batches.omitted[rows.batch] == 0) & (not is_video)
    is_new = (omitted == 0) & ~find_overlaps(stored, rows[stays], period_s)
    new = stored[is_new][_once_each(stored.start_s[is_new], -patch[is_new] if is_video else patch[is_new], period_s)]
    inside = [(low_s + ROUNDING_S, high_s - ROUNDING_S) for low_s, high_s in complete]
    rows = Rows.joined([rows[stays | ~(find_overlaps(rows, new, period_s) | within(rows.start_s, inside))], new])
    rows = rows[np.argsort(rows.start_s, kind="stable")]
    if REDACTED in refill.reasons:  # their stamps say that this gap is no longer the dropout's
        is_erased = (omitted == refill.reasons.index(REDACTED)) & ~find_overlaps(stored, rows, period_s)
        rows = Rows.joined([rows, stored[is_erased][_once_each(stored.start_s[is_erased], patch[is_erased], period_s)]])
        rows = rows[np.argsort(rows.start_s, kind="stable")]

    is_refilled = rows.batch >= len(batches)
    resolution_s = max(patch["resolution_s"] for patch in patches)
    steps_s = np.where(is_refilled, rows.period_s, period_s)
    by_time = timed_missing(rows.start_s, rows.count, steps_s, resolution_s) if period_s else 0
    rows.missing[1:] = np.where(is_refilled[1:] | is_refilled[:-1], by_time, rows.missing[1:])
    added = replace(refill.batches, omitted=(refill.batches.omitted + len(live.reasons)) * (refill.batches.omitted > 0))
    return Patched(rows, Batches.joined([batches, added]), live.reasons + refill.reasons, stored, complete)


def within(times_s: Floats, spans: Sequence[Span]) -> NDArray[np.bool_]:
    starts_s, stops_s = np.sort(np.reshape(spans, (-1, 2)), axis=0).T
    return np.asarray(np.searchsorted(starts_s, times_s, "right") > np.searchsorted(stops_s, times_s, "right"))


def _timed(
    rows: Rows, batches: Batches, refill: Gathered, patches: Sequence[Record], period_s: float
) -> tuple[Rows, Integers, list[Span]]:
    """The refilled packets, which patch each is of, and the spans that lack no event."""
    anchors = np.array([patch["anchors"] for patch in patches], np.int64)
    anchor_s, error_s = _locate(rows, batches, anchors[..., 0], anchors[..., 1])
    log_ns = anchors[..., 2]
    apart_ns = log_ns[:, 1] - log_ns[:, 0]
    slope = np.divide(anchor_s[:, 1] - anchor_s[:, 0], apart_ns, np.full(len(patches), 1e-9), where=apart_ns != 0)
    zero_s = anchor_s[:, 0] - log_ns[:, 0] * slope
    periods_s = np.array([patch.get("period_ns", np.nan) for patch in patches]) * slope

    usable = {patch["run"]: at for at, patch in enumerate(patches) if np.isfinite(zero_s[at])}
    of_batch = np.array([usable.get(run, -1) for run in refill.batches.run.tolist()], np.int64)
    packets = refill.packets[(of_batch >= 0)[refill.packets.batch]]
    patch, n = of_batch[packets.batch], len(packets)
    stored = Rows(
        start_s=zero_s[patch] + packets.ticks * slope[patch],
        period_s=np.nan_to_num(periods_s, nan=period_s)[patch],
        count=packets.count,
        batch=packets.batch + len(batches),
        row=packets.row,
        uncertainty_s=error_s.max(axis=1)[patch].astype(np.float32),
        missing=np.zeros(n, np.int64),
        is_counted=np.ones(n, bool),
        device_s=np.full(n, np.nan),
    )
    is_damaged = refill.batches.omitted[packets.batch] == refill.reasons.index(DAMAGED)
    undamaged = np.bincount(patch[~is_damaged], minlength=len(patches))
    complete = [
        (zero_s[at] + record["complete_ns"][0] * slope[at], zero_s[at] + record["complete_ns"][1] * slope[at])
        for at in usable.values()
        if undamaged[at] == (record := patches[at]).get("events")
    ]
    return stored, patch, complete


def _locate(rows: Rows, batches: Batches, runs: Integers, indexes: Integers) -> tuple[Floats, Floats]:
    """The times and uncertainties of live samples, even of those that damage took. NaN if their whole run is gone."""
    times_s, errors_s = np.full((2, *runs.shape), np.nan)
    run_of, first = batches.run[rows.batch], batches.first[rows.batch] + rows.row
    for run in np.intersect1d(runs, batches.run):
        own, is_its = np.flatnonzero(run_of == run), runs == run
        if len(own):
            own = own[np.argsort(first[own], kind="stable")]
            halfway = (first[own[:-1]] + rows.count[own[:-1]] - 1 + first[own[1:]]) / 2
            row = own[np.searchsorted(halfway, indexes[is_its])]
            times_s[is_its] = rows.start_s[row] + (indexes[is_its] - first[row]) * rows.period_s[row]
            errors_s[is_its] = rows.uncertainty_s[row]
    return times_s, errors_s


def _once_each(times_s: Floats, patch: Integers, period_s: float) -> NDArray[np.intp]:
    """The samples in order of time. Of one that several patches hold, the copy with the lowest `patch`."""
    kept = np.argsort(times_s, kind="stable")
    while len(twice := np.flatnonzero((np.diff(times_s[kept]) < period_s / 2) & (np.diff(patch[kept]) != 0))):
        kept = np.delete(kept, twice + (patch[kept[twice + 1]] > patch[kept[twice]]))
    return kept


def find_overlaps(rows: Rows, others: Rows, period_s: float) -> NDArray[np.bool_]:
    """Which rows come within half a period of any of the others."""
    if not len(others):
        return np.zeros(len(rows), bool)
    ends_s = rows.start_s + (rows.count - 1) * rows.period_s
    before = np.searchsorted(others.start_s, ends_s + period_s / 2) - 1
    other_ends_s = others.start_s[before] + (others.count[before] - 1) * others.period_s[before]
    overlapping: NDArray[np.bool_] = (before >= 0) & (other_ends_s > rows.start_s - period_s / 2)
    return overlapping

"""Compares a refilled signal with the device's logs once more. What `recover` reports comes from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import LoggedStream
from rigrec.model.gap import Gap
from rigrec.reader.outline import Span
from rigrec.reader.placement import DevicePlacer, Held, held_of, without
from rigrec.reader.session import Session
from rigrec.reader.values import BatchSource
from rigrec.refill.overlap import Overlap


@dataclass(frozen=True)
class StreamCheck:
    equal_samples: int
    """Samples of the take that a log holds too."""
    unmatched_samples: int
    """Samples of the take that were found in no log, and around which a loss could not be checked."""
    unlisted_samples: int = 0
    """Samples that a log holds, and that are neither in the take nor in a gap."""
    logged_gap_samples: int | None = None
    """Samples that a log holds within the remaining gaps. None if the stream could not be located in the logs."""


def check_signal(session: Session, placer: DevicePlacer, name: str, logs: Sequence[LoggedStream]) -> StreamCheck:
    stream = session[name]
    patched = placer.patched(name)
    source = BatchSource(session.folder.files, patched.batches)
    spans = without([(0.0, session.duration_s)], placer.cuts())
    is_in_take = _select_samples(held_of(patched.rows, patched.batches), spans)
    is_equal = np.zeros(len(is_in_take), bool)
    unlisted_counts = [0]
    logged_gap_counts = []
    for log in logs:
        overlap = Overlap(stream.info, patched.rows, source, log)
        for segment in overlap.segments:
            is_equal[segment.first_index : segment.stop_index] = True
        if overlap.segments:
            unlisted_counts.append(_count_unlisted_samples(overlap, stream.gaps, spans))
            logged_gap_counts.append(_count_logged_gap_samples(overlap, stream.gaps))
    # One log without a match may hold the gaps that the others lack.
    is_located = len(logged_gap_counts) == len(logs) or any(logged_gap_counts)
    return StreamCheck(
        equal_samples=int(np.count_nonzero(is_in_take & is_equal)),
        unmatched_samples=int(np.count_nonzero(is_in_take & ~is_equal)),
        unlisted_samples=max(unlisted_counts),
        logged_gap_samples=max(logged_gap_counts, default=0) if is_located else None,
    )


def _select_samples(held: Held, spans: Sequence[Span]) -> NDArray[np.bool_]:
    """Which samples lie within `spans`."""
    is_selected = np.zeros(held.count.sum(), bool)
    for span in spans:
        first, stop = (held.between(-np.inf, time_s).count.sum() for time_s in span)
        is_selected[first:stop] = True
    return is_selected


def _count_unlisted_samples(overlap: Overlap, gaps: Sequence[Gap], spans: Sequence[Span]) -> int:
    count = 0
    gap_starts_s = np.array([gap.start for gap in gaps])
    gap_stops_s = np.array([gap.stop for gap in gaps])
    for before, after in pairwise(overlap.segments):
        extra_count = (after.first_log_row - before.stop_log_row) - (after.first_index - before.stop_index)
        from_s = overlap.get_time_s(before.stop_index - 1)
        to_s = overlap.get_time_s(after.first_index)
        is_recorded = any(low_s <= from_s and to_s < high_s for low_s, high_s in spans)
        if extra_count > 0 and is_recorded and not np.any((gap_starts_s <= to_s) & (gap_stops_s > from_s)):
            count += extra_count
    return count


def _count_logged_gap_samples(overlap: Overlap, gaps: Sequence[Gap]) -> int:
    """The log's rows are mapped to the take's time through the ends of the matched segments."""
    take_s = []
    log_s = []
    for segment in overlap.segments:
        take_s += [overlap.get_time_s(segment.first_index), overlap.get_time_s(segment.stop_index - 1)]
        log_s += [overlap.log_s[segment.first_log_row], overlap.log_s[segment.stop_log_row - 1]]
    edges_s = np.reshape([(gap.start, gap.stop) for gap in gaps if gap.is_loss], (-1, 2)) - overlap.period_s / 2
    edge_rows = np.searchsorted(overlap.log_s, edges_s + np.interp(edges_s, take_s, np.subtract(log_s, take_s)))
    return int(np.diff(edge_rows).sum())

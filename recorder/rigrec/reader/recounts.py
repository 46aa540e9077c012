"""Gives a stream the sample numbers that a refill found in the device's log.

A "recount" record has three tables, in which a packet is named by its run and the index of its first sample:
- `offsets`, of (run, index, offset): from that packet on, a sample's number is its index plus the offset.
- `verified`, of (run, first index, last index): the log proves the step into each of these packets.
  Elsewhere the numbers repeat the estimates of the live copy. Format 1 lacks this table, and so proves nothing.
- `replaced`, of (run, index): packets that lack samples inside, and for which the log's copy stands in.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rigrec.model.batch import Record
from rigrec.model.stream import Counter
from rigrec.reader.packets import Batches, Gathered
from rigrec.reader.patches import find_overlaps
from rigrec.reader.rows import Quality, Rows


def with_counter(live: Gathered, offsets: Sequence[Sequence[int]]) -> Gathered:
    table, runs = np.array(offsets, np.int64), live.runs
    number = live.batches.first[live.packets.batch] + live.packets.row
    for run in np.unique(table[:, 0]):
        own, is_its = table[table[:, 0] == run], runs == run
        number[is_its] += own[np.maximum(np.searchsorted(own[:, 1], number[is_its], "right") - 1, 0), 2]
    info = replace(live.info, counter=Counter(wrap=None, counts="samples"))
    return replace(live, info=info, packets=replace(live.packets, counter=number))


def apply_verification(
    timed: tuple[Rows, Quality], batches: Batches, recounts: Sequence[Record], duration_s: float
) -> tuple[Rows, Quality, Rows]:
    """For a stream that was timed `with_counter`: limits that counter's proof to what a log has verified.

    The replaced packets are removed from the rows, and returned last.
    """
    rows, quality = timed
    if not len(rows):
        return rows, quality, rows
    runs = batches.run[rows.batch]
    indexes = batches.first[rows.batch] + rows.row
    is_verified = np.zeros(len(rows), bool)
    is_replaced = np.zeros(len(rows), bool)
    for record in recounts:
        for run, first_index, last_index in record.get("verified", ()):
            is_verified |= (runs == run) & (indexes >= first_index) & (indexes <= last_index)
        for run, index in record.get("replaced", ()):
            is_replaced |= (runs == run) & (indexes == index)

    is_in_take = (rows.start_s[1:] > 0) & (rows.start_s[1:] < duration_s)
    if np.any(is_in_take & ~is_verified[1:]):
        quality.loss_check = None
    rows.is_counted[1:] &= is_verified[1:]
    # A packet is given up only for a gap that a refill can fill.
    is_replaced &= np.r_[rows.missing[1:] > 0, False]
    for row in np.flatnonzero(is_replaced):
        rows.missing[row + 1] += rows.missing[row] + rows.count[row]
    return rows[~is_replaced], quality, rows[is_replaced]


def restore_unrefilled(rows: Rows, replaced: Rows) -> Rows:
    """Put back each replaced packet for which no refill stands in, so that no recorded sample goes unread."""
    restored = replaced[~find_overlaps(replaced, rows, float(np.median(replaced.period_s)))]
    if not len(restored):
        return rows
    merged = Rows.joined([rows, restored])
    order = np.argsort(merged.start_s, kind="stable")
    merged = merged[order]
    # In reverse, as each packet's `missing` includes the replaced packets just before it.
    for row in np.flatnonzero(order[:-1] >= len(rows))[::-1]:
        remaining = merged.missing[row + 1] - merged.missing[row] - merged.count[row]
        merged.missing[row + 1] = max(1, remaining)
    return merged

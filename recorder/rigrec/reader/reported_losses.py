"""Lists the losses that a driver reported with `Link.skipped` or `Outlet.lost`, unless a gap already covers them.

A report names the live sample that follows the loss. Where the stream's counter or clock covers that step, it decides,
so that no loss is counted twice and noise between two consecutive samples is no gap.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rigrec.model.gap import Gap
from rigrec.reader.folder import TakeFile
from rigrec.reader.gaps import DROPOUT
from rigrec.reader.outline import Span
from rigrec.reader.packets import Batches, Gathered, Integers
from rigrec.reader.patches import ROUNDING_S, Patched
from rigrec.reader.rows import Quality, Rows
from rigrec.reader.timeline import Timeline


@dataclass(frozen=True)
class LossReport:
    run: int
    next_index: int
    """The index, within `run`, of the first sample that the driver pushed after the loss."""
    time_s: float
    """When the driver reported it, on the take's timeline."""
    cause: str
    sample_count: int | None
    is_skipped_input: bool
    """If so, `sample_count` is an estimate: one garbled line can be two samples, or half of one."""


def read_loss_reports(files: Iterable[TakeFile], timeline: Timeline, delay_s: float) -> dict[str, list[LossReport]]:
    """By topic. `delay_s` is the link's constant delay."""
    reports: dict[str, dict[LossReport, None]] = {}
    for file in files:
        knots = timeline.knots.get((file.host, file.contents.origin.get("boot", "")))
        records = [record for record in file.loss_records if record.get("samples") != 0]
        if knots is None or not records:
            continue
        times_s = knots.timeline_ns(np.array([record["at_ns"] for record in records])) * 1e-9 - delay_s
        for record, time_s in zip(records, times_s.tolist(), strict=True):
            report = LossReport(
                run=record["run"],
                next_index=record["first"],
                time_s=time_s,
                cause=record["cause"],
                sample_count=record.get("samples"),
                is_skipped_input=record["kind"] == "skipped",
            )
            reports.setdefault(record["stream"], {})[report] = None
    return {topic: list(unique) for topic, unique in reports.items()}


def add_reported_losses(
    gaps: Sequence[Gap],
    reports: Sequence[LossReport],
    live: Gathered,
    timed: tuple[Rows, Quality],
    patched: Patched,
    spans: Sequence[Span],
) -> list[Gap]:
    """`gaps` are in order of time, and `spans` are the recorded parts of the take."""
    rows, quality = timed
    result = list(gaps)
    starts_s = [gap.start for gap in gaps]
    refilled_s = patched.rows.start_s[patched.rows.batch >= len(live.batches)]
    for next_row, group in _group_by_next_row(reports, rows, live.batches).items():
        previous_s = -math.inf
        if next_row > 0:
            row = next_row - 1
            previous_s = float(rows.start_s[row] + (rows.count[row] - 1) * rows.period_s[row])
        next_s = float(rows.start_s[next_row]) if next_row < len(rows) else math.inf
        is_inner = 0 < next_row < len(rows)

        listed = bisect_right(starts_s, next_s - ROUNDING_S) - 1
        is_listed = listed >= 0 and gaps[listed].stop > previous_s + ROUNDING_S
        if is_listed and is_inner:
            result[listed] = _attribute_gap(gaps[listed], group, quality)
        if is_inner and _is_step_accounted(rows, next_row, next_s - previous_s, quality):
            continue
        if live.info.rate_hz and (is_listed or (quality.loss_check and not is_inner)):
            continue
        first_refilled, stop_refilled = np.searchsorted(refilled_s, [previous_s, next_s])
        if stop_refilled > first_refilled:
            continue
        if is_listed:
            group = [report for report in group if not gaps[listed].start <= report.time_s < gaps[listed].stop]
        result += _list_gaps(group, previous_s, next_s, spans)
    return sorted(result, key=lambda gap: gap.start)


def _is_step_accounted(rows: Rows, next_row: int, step_s: float, quality: Quality) -> bool:
    """Whether the step to `next_row` already has a count of missing samples, or is proven to have none."""
    if rows.missing[next_row] > 0 or quality.loss_check == "device counter":
        return True
    return quality.loss_check is not None and bool(step_s < 1.5 * rows.period_s[next_row])


def _attribute_gap(gap: Gap, reports: Sequence[LossReport], quality: Quality) -> Gap:
    if gap.cause == DROPOUT:
        gap = replace(gap, cause=reports[0].cause)
    if not quality.loss_check and any(report.is_skipped_input for report in reports):
        gap = replace(gap, exact=False)
    return gap


def _list_gaps(reports: Sequence[LossReport], previous_s: float, next_s: float, spans: Sequence[Span]) -> list[Gap]:
    """One gap for each recorded span that has some of `reports`, which all lie between the same two samples."""
    # A report is made after the input arrived, which can be later than the time of the next sample.
    latest_s = (previous_s + next_s) / 2 if math.isfinite(previous_s) else next_s - 2 * ROUNDING_S
    gaps = []
    for low_s, high_s in spans:
        times_s = [max(report.time_s, previous_s) if report.time_s < next_s else latest_s for report in reports]
        inside = [(time_s, report) for time_s, report in zip(times_s, reports, strict=True) if low_s <= time_s < high_s]
        if inside:
            counts = [report.sample_count for _, report in inside]
            lost = None if None in counts else sum(filter(None, counts))
            start_s, first_report = inside[0]
            gaps.append(Gap(start_s, min(next_s, high_s), lost, first_report.cause))
    return gaps


def _group_by_next_row(reports: Sequence[LossReport], rows: Rows, batches: Batches) -> dict[int, list[LossReport]]:
    """By the row that follows them, which is `len(rows)` after the last. Each list is in order of time."""
    ordered = sorted(reports, key=lambda report: report.time_s)
    runs = np.array([report.run for report in ordered], np.int64)
    indexes = np.array([report.next_index for report in ordered], np.int64)
    next_rows: Integers = np.searchsorted(rows.start_s, [report.time_s for report in ordered])
    row_runs = batches.run[rows.batch]
    row_indexes = batches.first[rows.batch] + rows.row
    for run in np.intersect1d(runs, row_runs):
        run_rows = np.flatnonzero(row_runs == run)
        run_rows = run_rows[np.argsort(row_indexes[run_rows], kind="stable")]
        positions = np.searchsorted(row_indexes[run_rows], indexes[runs == run])
        next_rows[runs == run] = np.append(run_rows, run_rows.max() + 1)[positions]
    groups: dict[int, list[LossReport]] = {}
    for next_row, report in zip(next_rows.tolist(), ordered, strict=True):
        groups.setdefault(next_row, []).append(report)
    return groups

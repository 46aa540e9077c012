"""An overview of each signal: its lowest and highest value in each column of the page."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.reader.placement import Held
from rigrec.reader.stream import Stream
from rigrec.reader.values import ChunkDamageError
from rigrec.report.lanes import COLUMNS, Axis, band, lane
from rigrec.report.markup import Html, section, tag

# Reading is what costs time, so a longer stream is sampled. Two minutes are read whole.
_MAX_BATCHES = 2 * COLUMNS
_MAX_BYTES = 2**25
_MAX_CHANNELS = 16


def signals(streams: list[Stream], axis: Axis) -> Html | None:
    drawn = [_overview(stream, axis) for stream in streams if stream.info.is_rows or stream.kind == "points"]
    return section("Signals", axis.ruler(), drawn) if any(drawn) else None


def _overview(stream: Stream, axis: Axis) -> Html | None:
    while True:
        if not len(held := _sampled(stream)):
            return None
        try:
            names, units, values = _read(stream, held)
            break
        except ChunkDamageError as damage:  # from here on it is a gap
            stream.session.note_damage(stream.name, damage.file, damage.offset)

    times_s = held.times_s()
    columns = axis.columns(times_s)
    firsts = np.flatnonzero(np.diff(columns, prepend=-1))
    lows, highs = (extreme.reduceat(values, firsts) for extreme in (np.fmin, np.fmax))
    holes_s = np.sort([*(gap.start for gap in stream.gaps), *(start_s for start_s, _ in stream.session.pauses)])
    holes_passed = np.searchsorted(holes_s, times_s[firsts], "right")
    lanes = []
    for name, unit, low, high in zip(names[:_MAX_CHANNELS], units, lows.T, highs.T, strict=False):
        if not len(known := np.flatnonzero(np.isfinite(low) & np.isfinite(high))):
            lanes.append(lane(name, None, "no finite value", "signal"))
            continue
        low, high, at = low[known].astype(float), high[known].astype(float), columns[firsts[known]]
        least, most = low.min(), high.max()
        is_apart = (np.diff(known) > 1) | ((np.diff(holes_passed[known]) > 0) & (np.diff(at) > COLUMNS // 360))
        lift = 0.5 * (most == least)
        curve = band(at, low - least + lift, high - least + lift, np.flatnonzero(is_apart) + 1, most - least or 1)
        extent = f"{least:.4g} to {most:.4g} {unit}" if most > least else f"constant at {least:.4g} {unit}"
        lanes.append(lane(name, curve, extent, "signal"))

    remarks = [f"the first {_MAX_CHANNELS} of {len(names)} channels"] * (len(names) > _MAX_CHANNELS)
    if len(times_s) < len(stream):
        remarks.append(f"drawn from {100 * len(times_s) / len(stream):.2g}% of the samples, evenly spread")
    return tag("div.overview", tag("h3", stream.name, tag("small", "; ".join(remarks))), lanes)


def _sampled(stream: Stream) -> Held:
    held = stream.placement.held
    number = np.cumsum(np.diff(held.batch, prepend=-1) != 0) - 1
    if not len(number):
        return held
    total = int(number[-1]) + 1
    wanted = max(1, min(total, _MAX_BATCHES, _MAX_BYTES * total // (len(stream) * stream.info.sample_bytes)))
    is_chosen = np.zeros(total, bool)
    is_chosen[np.linspace(0, total - 1, wanted).round().astype(int)] = True
    return held[is_chosen[number]]


def _read(stream: Stream, held: Held) -> tuple[list[str], list[str], NDArray[Any]]:
    """Names, units, and a column for each."""
    info, source = stream.info, stream.session.get_batch_source(stream.name)
    if info.kind == "points":
        return ["points a frame"], [""], np.array([[len(cloud)] for cloud in source.items(held, info)])
    rows = source.rows(held, info)
    if info.kind == "cube":
        return ["spread of a frame"], [""], np.array([[frame.std()] for frame in rows])
    values = info.in_units(np.abs(rows) if rows.dtype.kind == "c" else rows)
    return stream.channels, stream.units, values.reshape(len(rows), -1)

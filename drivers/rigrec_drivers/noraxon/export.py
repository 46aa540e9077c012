"""myoRESEARCH's CSV exports: one file for a record, or a folder with one for each signal."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from rigrec.driver import InputError, Log, LoggedStream
from rigrec_drivers.noraxon.channels import quantity_of, stream_name, without_device, zeros_are_silence
from rigrec_drivers.noraxon.silence import Floats, is_silence, least_run
from rigrec_drivers.shared.text_export import TextExport

# Everything else is left behind: last_name, first_name, born, sex, and whatever the operator typed.
_KEPT = ("type", "name", "time_units", "begin_time", "frequency", "count", "units")
_TYPED_COLUMNS = ("activity", "marker")
_TITLE = re.compile(r"(.+?)\s*(?:\(([^()]*)\)|,\s*([^,]*))")
_AXIS = re.compile(r"(.+?)[\s._-]+[a-z]?x", re.IGNORECASE)


def read(path: Path) -> Log:
    streams: dict[str, LoggedStream] = {}
    get_times_s = cache(_compute_times_s)  # the channels of one file share their times
    signals = {label: signal for export in _exports(path) for label, signal in _signals(export)}
    for label, (values, begin_s, rate_hz, units) in signals.items():
        found = {label: values}
        if axis := _AXIS.fullmatch(label):
            triple = [signals.get(label[:-1] + letter) for letter in ("xyz" if label[-1] == "x" else "XYZ")]
            if len(parts := [part[0] for part in triple if part and len(part[0]) == len(values)]) == 3:
                found[axis[1]] = np.hstack(parts)
        for title, columns in found.items():
            times_s = get_times_s(len(columns), begin_s, rate_hz)
            stream = _logged(columns, times_s, rate_hz, quantity_of(title, "", units))
            streams.setdefault(stream_name(without_device(title)), stream)
            streams[stream_name(title)] = stream
    return Log(streams)


def copy_anonymous(path: Path, copy: Path) -> None:
    if path.is_dir():
        copy.mkdir()
    for number, export in enumerate(_exports(path), 1):
        kept = {key: value for key, value in _description(export).items() if key in _KEPT}
        if "value" not in map(str.lower, export.head.header):
            kept.pop("name", None)  # it is then the record's, not a signal's
        to = copy / f"{number}.csv" if path.is_dir() else copy
        export.copy(to, [list(kept), list(kept.values()), []], _numeric_titles(export).__contains__)


def _numeric_titles(export: TextExport) -> set[str]:
    """Other columns hold what the operator typed."""
    head = export.head
    return {
        title
        for at, title in enumerate(head.header)
        if title.lower() not in _TYPED_COLUMNS
        if any(cell.lstrip(" +-\N{MINUS SIGN}.,")[:1].isdigit() for cell in head.cells[at])
        or not any(map(str.strip, head.cells[at]))
    }


def _exports(path: Path) -> Iterator[TextExport]:
    if not path.is_dir():
        yield TextExport(path)
        return
    # The folder may also hold info.csv, which describes the participant and has no samples.
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() == ".csv" and file.stem.lower() != "info"]
    if not files:
        raise InputError(f"{path} holds no CSV file. Pass the export, or the folder that holds one for each signal.")
    yield from map(TextExport, files)


def _description(export: TextExport) -> dict[str, str]:
    rows = export.head.preamble
    for keys, values in pairwise(rows):
        if "frequency" in (folded := [key.lower().replace(" ", "_") for key in keys]):
            return dict(zip(folded, values, strict=False))
    raise InputError(f"{export.path} states no frequency above its columns. Export it again, with its header.")


def _signals(export: TextExport) -> Iterator[tuple[str, tuple[Floats, float, float, str]]]:
    description, header = _description(export), export.head.header
    try:
        rate_hz, count = float(description["frequency"].replace(",", ".")), int(description["count"])
    except (KeyError, ValueError):
        rate_hz, count = 0.0, 0
    if not 0 < rate_hz < np.inf:
        raise InputError(f"{export.path} has no readable frequency and count. Export it again, and leave it unedited.")
    time, numeric = export.head.column("time"), _numeric_titles(export)
    columns = [at for at, title in enumerate(header) if at != time and title and title in numeric]
    table = export.numbers([time, *columns])
    if len(table) != count:
        raise InputError(f"{export.path} has {len(table)} rows, but says it has {count}. Export it again.")
    if np.any(np.diff(table[:, 0]) < 0):
        raise InputError(f"{export.path} is not in order of time. Export it again, and leave it unsorted.")
    for at, column in enumerate(columns, 1):
        if header[column].lower() == "value" and "name" in description:
            label, units = description["name"], description.get("units", "")
        elif title := _TITLE.fullmatch(header[column]):
            label, units = title[1], title[2] or title[3] or ""
        else:
            label, units = header[column], ""
        yield label, (table[:, at : at + 1], float(np.nansum(table[:1, 0])), rate_hz, units)


def _compute_times_s(row_count: int, begin_s: float, rate_hz: float) -> Floats:
    """The time column is rounded; the stated frequency is not."""
    return begin_s + np.arange(row_count) / rate_hz


def _logged(values: Floats, times_s: Floats, rate_hz: float, quantity: str) -> LoggedStream:
    is_held = ~np.isnan(values).any(axis=1)
    if zeros_are_silence(quantity):
        is_held &= ~is_silence(values, least_run(rate_hz))
    if not is_held.all():
        values, times_s = values[is_held], times_s[is_held]
    # Either copy of a value may be rounded.
    return LoggedStream(values, times_s, tolerance=1e-5 * np.abs(values).max(initial=0))

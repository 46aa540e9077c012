"""PNG, JPEG, npy, CSV and WAV files as sources."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from rigrec.driver import InputError, RigPath, Settings, StreamInfo, Table, read_table
from rigrec_drivers.replay.source import PACKET_S, Packet, Source
from rigrec_drivers.shared.wide_integers import describe_exact_stream, find_integer_dtype, is_wide_integer, parse_number

_DECODE_AHEAD_BYTES = 256 * 2**20
_UNIT_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

Array = NDArray[Any]


class FileStream(Settings):
    files: RigPath
    """A path, or a pattern with * whose files play in natural order."""
    rate_hz: PositiveFloat | None = None
    packet_samples: PositiveInt | None = None
    kind: Literal["signal", "audio", "cube", "image"] | None = None
    channels: list[str] | None = None
    units: str | list[str] = ""
    quantities: str | list[str] = ""
    time_column: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] = "s"


def file_sources(name: str, stream: FileStream) -> list[Source]:
    """The stream itself, and for a table the exact copy of each column with integers beyond 2**53."""
    paths = _matching(stream.files)
    suffix = paths[0].suffix.lower()
    try:
        if suffix in (".png", ".jpg", ".jpeg"):
            return [_pictures(name, stream, paths, is_jpeg=suffix != ".png")]
        if suffix == ".npy":
            arrays = [np.load(path, mmap_mode="r") for path in paths]
            values = np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)
            return [_rows(name, stream, values, stream.rate_hz)]
        if suffix == ".wav":
            return [_sound(name, stream, paths)]
        if suffix in (".csv", ".tsv", ".txt"):
            return _table(name, stream, paths)
    except InputError:
        raise
    except (ValueError, RuntimeError, OSError, EOFError) as error:
        raise InputError(f"cannot play {stream.files}: {error}. Check that the files are whole and alike.") from None
    raise InputError(f"cannot play {paths[0]}: replay reads PNG, JPEG, npy, CSV and WAV files.")


def _matching(pattern: Path) -> list[Path]:
    # Only the part that does not exist as typed is a pattern, so a folder's name may hold brackets.
    base = next(path for path in (pattern, *pattern.parents) if path.exists())
    found = [base] if base == pattern else list(base.glob(str(pattern.relative_to(base))))
    if not found or found[0].is_dir():
        raise InputError(f"no file matches {pattern}. Paths are relative to the rig file.")
    return sorted(found, key=lambda path: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", str(path))])


def _rate(name: str, rate_hz: float | None) -> float:
    if rate_hz is None:
        raise InputError(f"streams.{name} needs rate_hz, or for a table, time_column.")
    return rate_hz


def _pictures(name: str, stream: FileStream, paths: Sequence[Path], *, is_jpeg: bool) -> Source:
    import imagecodecs

    def load(path: Path) -> Any:
        if is_jpeg:
            return path.read_bytes()
        pixels = imagecodecs.png_decode(path.read_bytes())
        pixels.flags.writeable = False  # so that the recorder need not copy it
        return pixels

    rate_hz = _rate(name, stream.rate_hz)
    first = imagecodecs.jpeg_decode(load(paths[0])) if is_jpeg else load(paths[0])
    loader: Callable[[Path], Any] = load
    if first.nbytes * len(paths) <= _DECODE_AHEAD_BYTES:
        loader = cache(load)
        for path in paths:
            if not is_jpeg and (loader(path).shape, loader(path).dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"{path} differs from {paths[0]} in size or depth. Give each kind a stream of its own."
                )
    info = StreamInfo(
        name,
        kind="image",
        shape=first.shape,
        dtype=first.dtype.name,
        rate_hz=rate_hz,
        encoding="jpeg" if is_jpeg else "raw",
        channels=stream.channels or (),
        units=stream.units,
        quantities=stream.quantities,
    )
    return Source(info, len(paths) / rate_hz, lambda: ((n / rate_hz, loader(p), True) for n, p in enumerate(paths)))


def _sound(name: str, stream: FileStream, paths: Sequence[Path]) -> Source:
    from scipy.io import wavfile

    rates_hz, parts = zip(*map(wavfile.read, paths), strict=True)
    stream = stream.model_copy(update={"kind": stream.kind or "audio"})
    return _rows(name, stream, np.concatenate(parts), stream.rate_hz or rates_hz[0])


def _table(name: str, stream: FileStream, paths: Sequence[Path]) -> list[Source]:
    tables = [read_table(path) for path in paths]
    first = tables[0]
    if not first.lines:
        raise InputError(f"{first.path} has a header but no rows.")
    time = first.column(stream.time_column) if stream.time_column else None
    if stream.channels and first.header:
        columns = [first.column(channel) for channel in stream.channels]
    else:
        columns = [column for column in range(len(first.cells)) if column != time]
    if any(table.header != first.header for table in tables):
        raise InputError(f"the files of {stream.files} have different columns.")
    if first.header and not stream.channels:
        stream = stream.model_copy(update={"channels": [first.header[column] for column in columns]})
    values: Array = np.concatenate([table.numbers(columns) for table in tables])
    integers = [_read_wide_integers(tables, column, values[:, index]) for index, column in enumerate(columns)]
    values = _restore_integers(integers, values)

    if time is None:
        source = _rows(name, stream, values, stream.rate_hz)
        times_s = np.arange(len(values)) / _rate(name, stream.rate_hz)
    else:
        times_s = _read_elapsed_times(tables, time) * _UNIT_S[stream.time_unit]
        if not np.all(np.diff(times_s) >= 0):
            raise InputError(
                f"the column {stream.time_column!r} of {stream.files} must be filled in and never go back."
            )
        step_s = 1 / stream.rate_hz if stream.rate_hz else float(times_s[-1]) / max(1, len(times_s) - 1) or 1.0
        info = _described(name, stream, values, stream.rate_hz)
        source = Source(info, times_s[-1] + step_s, partial(_pair_packets, times_s, values))
    exact_sources = (_make_exact_sources(source, index, times_s, own) for index, own in enumerate(integers) if own)
    return [source, *chain.from_iterable(exact_sources)]


def _read_wide_integers(tables: Sequence[Table], column: int, rounded: Array) -> dict[int, int] | None:
    """The column's integers by row, if float64 rounds any of them."""
    if not np.any(np.abs(rounded) >= 2**53):
        return None
    cells = (cell.strip().replace("\N{MINUS SIGN}", "-") for table in tables for cell in table.cells[column])
    numbers = {row: parse_number(cell) for row, cell in enumerate(cells) if re.fullmatch(r"[-+]?\d+", cell)}
    integers = {row: number for row, number in numbers.items() if isinstance(number, int)}
    return integers if any(map(is_wide_integer, integers.values())) else None


def _restore_integers(integers: Sequence[dict[int, int] | None], rounded: Array) -> Array:
    """An integer array if some column has wide `integers` and one dtype holds every cell, and otherwise `rounded`."""
    if not any(integers) or not np.isfinite(rounded).all() or np.any(rounded % 1):
        return rounded
    cells: list[int] = []
    for index, column in enumerate(integers):
        cells += column.values() if column else map(int, rounded[:, index])
    dtype = find_integer_dtype(cells)
    if dtype is None or len(cells) < rounded.size:
        return rounded
    return np.array(cells, dtype).reshape(len(integers), -1).T


def _read_elapsed_times(tables: Sequence[Table], column: int) -> Array:
    """Since the first row. Unix nanoseconds are subtracted as integers."""
    times: Array = np.concatenate([table.numbers([column])[:, 0] for table in tables])
    times = _restore_integers([_read_wide_integers(tables, column, times)], times[:, None]).ravel()
    if times.dtype.kind == "f":
        return np.asarray(times - times[0])
    return np.asarray((times - times[0]).astype(np.int64))


def _make_exact_sources(source: Source, channel_index: int, times_s: Array, integers: dict[int, int]) -> list[Source]:
    rows_by_dtype: dict[str, list[int]] = {}
    common_dtype = find_integer_dtype(list(integers.values()))
    for row, number in integers.items():
        rows_by_dtype.setdefault(str(common_dtype or find_integer_dtype([number])), []).append(row)
    return [
        Source(
            describe_exact_stream(source.info, channel_index, dtype),
            source.length_s,
            partial(_pair_packets, times_s[rows], [[integers[row]] for row in rows]),
        )
        for dtype, rows in rows_by_dtype.items()
    ]


def _pair_packets(times_s: Array, values: Iterable[Any]) -> Iterator[Packet]:
    return ((time_s, row, True) for time_s, row in zip(times_s, values, strict=True))


def _rows(name: str, stream: FileStream, values: Array, given_rate_hz: float | None) -> Source:
    rate_hz = _rate(name, given_rate_hz)
    if values.ndim == 0 or not values.size:
        raise InputError(f"{stream.files} holds no samples.")
    values = values[:, None] if values.ndim == 1 else values
    info = _described(name, stream, values, rate_hz)
    size = stream.packet_samples or max(1, round(rate_hz * PACKET_S))

    def packets() -> Iterator[Packet]:
        if info.kind == "image":
            return ((at / rate_hz, frame, True) for at, frame in enumerate(values))
        ends = range(size, (count := len(values)) + size, size)
        return (((end - 1 if end < count else count - 1) / rate_hz, values[end - size : end], True) for end in ends)

    return Source(info, len(values) / rate_hz, packets)


def _described(name: str, stream: FileStream, values: Array, rate_hz: float | None) -> StreamInfo:
    width = values.shape[1]
    numbered = [f"{name}_{number}" for number in range(1, width + 1)] if values.ndim == 2 and width > 1 else []
    if values.ndim == 2 and stream.channels and len(stream.channels) != width:
        raise InputError(f"streams.{name} names {len(stream.channels)} channels, but its files have {width}.")
    return StreamInfo(
        name,
        kind=stream.kind or ("cube" if values.ndim > 2 else "signal" if rate_hz else "events"),
        channels=stream.channels or numbered,
        units=stream.units,
        quantities=stream.quantities,
        dtype=values.dtype.name,
        shape=values.shape[1:],
        rate_hz=rate_hz,
    )

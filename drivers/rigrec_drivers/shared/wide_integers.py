"""Stores numbers of undeclared type, as text protocols send them, without rounding integers beyond 2**53.

One array cannot hold both fractions and 64-bit integers, and any column may later send a fraction or an empty field.
A channel with such a wide integer is therefore also pushed to an exact stream of its own, which is named
"<stream>_<channel>_int64", or "<stream>_<channel>_uint64" for values from 2**63.
"""

from collections.abc import Sequence
from dataclasses import replace

from rigrec.driver import Link, Outlet, StreamInfo, plain_name

Number = int | float

_FLOAT64_EXACT = range(-(2**53), 2**53 + 1)
_INTEGER_RANGES = {"int64": range(-(2**63), 2**63), "uint64": range(2**64)}


def parse_number(text: str) -> Number:
    """An int if `text` is an integer of up to 64 bits, else a float. Raises ValueError."""
    number = float(text)
    if abs(number) <= 2.0**64 and text.strip().lstrip("+-").isdigit() and find_integer_dtype([int(text)]):
        return int(text)
    return number


def is_wide_integer(value: Number) -> bool:
    return isinstance(value, int) and value not in _FLOAT64_EXACT


def find_integer_dtype(values: Sequence[Number]) -> str | None:
    """The 64-bit integer dtype that holds all of `values`, if there is one."""
    return next((dtype for dtype in _INTEGER_RANGES if _fits_dtype(values, dtype)), None)


def describe_exact_stream(info: StreamInfo, channel_index: int, dtype: str) -> StreamInfo:
    """The exact copy of one channel of `info`."""
    channel = info.channels[channel_index]
    return StreamInfo(
        f"{plain_name(f'{info.name}_{channel}')[:56]}_{dtype}",
        kind="events",
        channels=[channel],
        units=[info.units[channel_index]],
        dtype=dtype,
        clock=info.clock,
        serial=info.serial,
    )


class NumberOutlet:
    """An outlet for rows of Python numbers, which also pushes the exact streams."""

    def __init__(self, link: Link, info: StreamInfo) -> None:
        self._link = link
        self._outlet = link.open(info)
        self._exact_outlets: dict[tuple[int, str], Outlet] = {}
        self._wide_channels: set[int] = set()

    @property
    def dtype(self) -> str:
        return self._outlet.info.dtype

    def set_dtype(self, dtype: str) -> None:
        """Within a take, this continues the stream under the name "<stream>~2"."""
        if dtype != self.dtype:
            self._outlet = self._link.open(replace(self._outlet.info, dtype=dtype))

    def push(
        self, values: Sequence[Number], arrived_ns: int, ticks: int | None = None, counter: int | None = None
    ) -> None:
        if self.dtype != "float64" and not _fits_dtype(values, self.dtype):
            self.set_dtype("float64")
        self._outlet.push(values, arrived_ns, ticks, counter)
        self._wide_channels.update(index for index, value in enumerate(values) if is_wide_integer(value))
        for index in self._wide_channels:
            self._push_exact_copy(index, values[index], arrived_ns, ticks)

    def _push_exact_copy(self, index: int, value: Number, arrived_ns: int, ticks: int | None) -> None:
        dtype = find_integer_dtype([value])
        if dtype is None:
            return
        if (index, dtype) not in self._exact_outlets:
            self._exact_outlets[index, dtype] = self._link.open(describe_exact_stream(self._outlet.info, index, dtype))
        self._exact_outlets[index, dtype].push([value], arrived_ns, ticks)


def _fits_dtype(values: Sequence[Number], dtype: str) -> bool:
    return all(isinstance(value, int) and value in _INTEGER_RANGES[dtype] for value in values)

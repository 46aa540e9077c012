"""Any device that prints one line a sample, as most microcontroller sketches do."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from serial.tools.list_ports import comports

from rigrec.driver import Counter, DeviceClock, Driver, Link, RigPath, Settings, StreamInfo
from rigrec_drivers.serial_lines.parser import LineParser, LineSplitter, NoSample, Reading
from rigrec_drivers.serial_lines.splices import ParsedLine, SpliceFilter
from rigrec_drivers.shared.serial_port import chunks, open_port
from rigrec_drivers.shared.wide_integers import NumberOutlet, find_integer_dtype, is_wide_integer

_UNIT_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_MID_LINE_NS = 100_000_000
_AMBIGUOUS_COMMA = (
    'it sends lines such as "21,5" for one column, which are skipped. '
    'Set separator = ";" if that is a decimal comma, or separator = "," if it is a second column.'
)


class SerialLinesSettings(Settings):
    port: RigPath
    baud: PositiveInt = 115_200
    columns: list[str] = Field(min_length=1)
    format: Literal["separated", "key=value", "json", "regex"] | None = None
    """By default each line shows its own format, or `pattern` gives it."""
    separator: str | None = Field(default=None, min_length=1)
    pattern: str | None = None
    time_column: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_bits: int = Field(default=32, ge=8, le=64)
    counter_column: str | None = None
    counter_bits: int = Field(default=32, ge=4, le=64)
    rate_hz: PositiveFloat | None = None
    units: dict[str, str] = Field(default_factory=dict)
    quantities: dict[str, str] = Field(default_factory=dict)
    serial: str = ""

    @property
    def channels(self) -> list[str]:
        return [name for name in self.columns if name not in (self.time_column, self.counter_column)]

    @model_validator(mode="after")
    def _agree(self) -> Self:
        named = {"time_column": [self.time_column], "counter_column": [self.counter_column]}
        problems = [
            f"{key} names {name!r}, which is not among the columns {self.columns}."
            for key, names in (named | {"units": list(self.units), "quantities": list(self.quantities)}).items()
            for name in names
            if name is not None and name not in self.columns
        ]
        if len(set(self.columns)) < len(self.columns) or not self.channels:
            problems.append("columns must differ, and include one that is neither the time nor the counter.")
        if self.time_column and not self.time_unit:
            problems.append('time_column needs time_unit: "s", "ms", "us" or "ns".')
        if self.format == "regex" or self.pattern:
            problems += self._pattern_problems()
        if problems:
            raise ValueError(" ".join(problems))
        return self

    def _pattern_problems(self) -> list[str]:
        try:
            pattern = re.compile(self.pattern or "")
        except re.error as error:
            return [f"pattern is not a regular expression: {error}."]
        if pattern.groupindex.keys() >= set(self.columns) or pattern.groups == len(self.columns):
            return []
        return ["pattern needs one group for each column, in order or named like it."]


class SerialLines(Driver):
    settings: SerialLinesSettings
    emulator = "rigrec_drivers.serial_lines.emulator:SerialLinesEmulator"
    _dtype: str | None = None
    """Decided by the first sample, so that the stream keeps its layout across connections."""
    _max_field_count = 0

    def claims(self) -> Mapping[str, str]:
        return {"port": str(self.settings.port.resolve())}

    @classmethod
    def discover(cls) -> Iterator[Mapping[str, Any]]:
        stable = {str(path.resolve()): str(path) for path in Path("/dev/serial/by-id").glob("*")}
        for port in comports():
            if port.vid is not None:
                yield {"port": stable.get(port.device, port.device), "baud": 115_200, "columns": ["value"]}

    def run(self, link: Link) -> None:
        settings = self.settings
        self._max_field_count = 0
        unit_ns = _UNIT_NS[settings.time_unit or "ns"]
        parser = LineParser(
            settings.columns,
            format=settings.format,
            separator=settings.separator,
            pattern=settings.pattern,
            time_column=settings.time_column,
            time_unit_ns=unit_ns,
            counter_column=settings.counter_column,
        )
        with open_port(settings.port, settings.baud) as port:
            opened_ns = link.now_ns()
            outlet = NumberOutlet(link, self._stream(unit_ns))
            for line in self._parse_lines(chunks(port, link), parser, opened_ns, link):
                if isinstance(line.result, Reading):
                    self._push_reading(outlet, line.result, line.arrived_ns, link)
                    link.alarm("columns", self._describe_extra_fields(line.fields))
                elif line.result is NoSample.TEXT:
                    link.ignored(line.result.value)
                else:
                    link.skipped(line.result.value, streams=["values"], samples=1)
                if line.result is NoSample.AMBIGUOUS:
                    link.alarm("columns", _AMBIGUOUS_COMMA)

    def _parse_lines(
        self, arrivals: Iterable[tuple[bytes, int]], parser: LineParser, opened_ns: int, link: Link
    ) -> Iterator[ParsedLine]:
        splitter = LineSplitter()
        splices = SpliceFilter()
        is_first = True
        for chunk, arrived_ns in arrivals:
            if not chunk:
                yield from splices.flush()
            for line in splitter.feed(chunk):
                result = parser.parse(line)
                # The tail of a line can parse. A busy device can spare one; a quiet one starts whole.
                may_be_partial = (self.settings.rate_hz or 0) >= 5 or arrived_ns - opened_ns < _MID_LINE_NS
                if is_first and may_be_partial and result is not NoSample.TEXT:
                    link.skipped("first lines", streams=["values"], samples=1)
                else:
                    yield from splices.feed(ParsedLine(result, arrived_ns, parser.fields))
                is_first = False
        yield from splices.flush()

    def _push_reading(self, outlet: NumberOutlet, reading: Reading, arrived_ns: int, link: Link) -> None:
        # Changing the dtype within a take would split the stream.
        if self._dtype is None and link.take_id is None and all(map(is_wide_integer, reading.values)):
            outlet.set_dtype(find_integer_dtype(reading.values) or "float64")
        outlet.push(reading.values, arrived_ns, reading.time_ns, reading.counter)
        self._dtype = outlet.dtype

    def _describe_extra_fields(self, fields: Sequence[str]) -> str | None:
        """The alarm stays for the rest of the connection, as extra fields may come only now and then."""
        self._max_field_count = max(self._max_field_count, len(fields))
        column_count = len(self.settings.columns)
        if self._max_field_count <= column_count:
            return None
        return (
            f"its lines have up to {self._max_field_count} fields, but `columns` names {column_count}, "
            "so the others are not stored. Check that `columns` lists every field, in order."
        )

    def _stream(self, unit_ns: int) -> StreamInfo:
        settings, port = self.settings, str(self.settings.port.resolve())
        return StreamInfo(
            "values",
            kind="signal" if settings.rate_hz else "events",
            channels=settings.channels,
            units=[settings.units.get(name, "") for name in settings.channels],
            quantities=[settings.quantities.get(name, "") for name in settings.channels],
            dtype=self._dtype or "float64",
            rate_hz=settings.rate_hz,
            clock=DeviceClock(1e9, wrap=2**settings.time_bits * unit_ns) if settings.time_column else None,
            counter=Counter(wrap=2**settings.counter_bits) if settings.counter_column else None,
            serial=settings.serial or next((p.serial_number or "" for p in comports() if p.device == port), ""),
        )

"""Bytes to lines, and a line to numbers. No I/O."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from rigrec_drivers.shared.wide_integers import Number, parse_number

MAX_LINE_BYTES = 8192

_PAIR = re.compile(r"([^\s=:,;]+)\s*[=:](?:\s*(?![^\s=:,;]+\s*[=:])([^\s=:;,]+(?:,\d+(?![\w.]*\s*[=:]))?))?")
_INT64 = range(-(2**63), 2**63)
# Arduino's Serial.print writes "ovf" for a float that is out of its range.
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none", "ovf"}
_OVERLONG_LINE = b"\xff"
_LITERAL_PREFIX = re.compile(r"\^?((?:[\w ,:;=#@!-](?![?*{])|\\\W(?![?*{]))*)")
_PARSE_ERRORS = (ValueError, KeyError, TypeError, ArithmeticError, RecursionError)


class Reading(NamedTuple):
    values: list[Number]
    time_ns: int | None
    counter: int | None


class NoSample(Enum):
    """Why a line gave no reading. The value is the name under which such lines are counted."""

    TEXT = "lines that are no sample"
    """A banner, a header, a comment or another kind of message. Nothing was lost."""
    GARBLED = "garbled lines"
    AMBIGUOUS = "lines with an ambiguous comma"
    """Such as "21,5" for one column: either a decimal comma or a second column."""


class LineSplitter:
    """Ends a line at CR, LF or both. An overlong one comes out as a byte that is not text."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, pending = (self._pending + chunk).replace(b"\r", b"\n").split(b"\n")
        self._pending = pending[: MAX_LINE_BYTES + 1]
        return [line if len(line) <= MAX_LINE_BYTES else _OVERLONG_LINE for line in lines if line]


class LineParser:
    def __init__(
        self,
        columns: Sequence[str],
        *,
        format: str | None = None,
        separator: str | None = None,
        pattern: str | None = None,
        time_column: str | None = None,
        time_unit_ns: int = 1,
        counter_column: str | None = None,
    ) -> None:
        self._columns = columns
        self._format = format
        self._separator = separator
        self._pattern = re.compile(pattern) if pattern else None
        self._time_column = time_column
        self._time_unit_ns = time_unit_ns
        self._counter_column = counter_column
        self._channels = [name for name in columns if name not in (time_column, counter_column)]
        self._columns_by_key = {name.casefold(): name for name in columns}
        self._header: list[str] = []
        self._has_trailing_separator = False
        self.fields: list[str] = []
        """Those of the last line if its fields are identified by position, and otherwise empty."""

    def parse(self, line: bytes) -> Reading | NoSample:
        self.fields = []
        try:
            text = line.decode().strip(" ")
        except UnicodeDecodeError:
            return NoSample.GARBLED
        if len(self._columns) == 1 and not (self._separator or self._pattern) and re.fullmatch(r"-?\d+,\d+", text):
            return NoSample.AMBIGUOUS
        try:
            cells = self._split_cells(text)
            if not cells.keys() & self._channels:
                return NoSample.GARBLED if cells else NoSample.TEXT
            return Reading(
                [_parse_value(cells.get(name)) for name in self._channels],
                _parse_integer(cells[self._time_column], self._time_unit_ns) if self._time_column else None,
                _parse_integer(cells[self._counter_column], 1) if self._counter_column else None,
            )
        except _PARSE_ERRORS:
            self._detect_header()
            return NoSample.GARBLED if self._resembles_sample(text) else NoSample.TEXT

    def _split_cells(self, text: str) -> Mapping[str, Any]:
        """By column."""
        if self._pattern:
            found = self._pattern.search(text.strip())
            if found and found.re.groupindex.keys() >= set(self._columns):
                return found.groupdict()
            return dict(zip(self._columns, found.groups() if found else (), strict=True))
        if self._is_json(text):
            parsed = json.loads(text, parse_float=str)
            return self._select_by_position(parsed) if isinstance(parsed, list) else self._select_by_name(parsed)
        if self._is_key_value(text):
            return self._select_pairs(text)
        self.fields = self._split_fields(text)
        return self._select_by_position(self.fields)

    def _is_json(self, text: str) -> bool:
        return self._format == "json" or (not self._format and text.lstrip().startswith("{"))

    def _is_key_value(self, text: str) -> bool:
        if self._format or self._separator:
            return self._format == "key=value"
        return re.match(r"[^=:]*[^\W\d][^=:,;]*[=:]", text) is not None and not re.match(r"[-+\d.]+[,;|\t]", text)

    def _select_pairs(self, text: str) -> Mapping[str, Any]:
        cells = self._select_by_name(dict(_PAIR.findall(text)))
        if text.startswith(("#", "//")) or not any(cells.values()):
            raise ValueError("a comment, or a line with no value for any column")
        return cells

    def _split_fields(self, text: str) -> list[str]:
        separator = self._separator or next((mark for mark in "\t;|," if mark in text.strip()), None)
        if separator is None and "\t" in text:
            separator = "\t"
        if separator in (None, " "):
            return text.split()
        fields = text.split(separator)
        if separator == "\t" and len(fields) > len(self._columns) and not fields[0]:
            del fields[0]
        if fields[-1]:
            self._has_trailing_separator = False
        elif self._has_trailing_separator or len(fields) > len(self._columns):
            self._has_trailing_separator = True
            del fields[-1]
        return fields

    def _select_by_position(self, fields: Sequence[Any]) -> Mapping[str, Any]:
        if len(fields) == len(self._header):
            return self._select_by_name(dict(zip(self._header, fields, strict=True)))
        return dict(zip(self._columns, fields[: len(self._columns)], strict=True))

    def _select_by_name(self, fields: Any, prefix: str = "") -> dict[str, Any]:
        """In any letter case. Nested JSON is reached as "outer.inner"."""
        if not isinstance(fields, dict):
            raise TypeError
        cells: dict[str, Any] = {}
        for key, value in fields.items():
            name = prefix + key
            if isinstance(value, dict):
                cells |= self._select_by_name(value, f"{name}.")
            elif name in self._columns:
                cells[name] = value
            elif name.casefold() in self._columns_by_key:
                cells[self._columns_by_key[name.casefold()]] = value
        return cells

    def _detect_header(self) -> None:
        """A header that has every column among others says where they are in lines of its width."""
        names = [field.strip("# ") for field in self.fields]
        if len(names) > len(self._columns) and self._columns_by_key.keys() <= set(map(str.casefold, names)):
            self._header = names

    def _resembles_sample(self, text: str) -> bool:
        """Whether a line that did not parse is a damaged sample, rather than text that the device meant to print."""
        if "\0" in text:
            return True
        if self._pattern:
            prefix = re.sub(r"\\(.)", r"\1", _LITERAL_PREFIX.findall(self._pattern.pattern)[0])
            if prefix.strip():
                return prefix in text
        if text.startswith(("#", "//")):
            return False
        if text.startswith("{"):
            return True
        tokens = re.findall(r"[^\s,;|=:\"\[\]{}]+", text)
        if not any(map(_resembles_number, tokens)):
            return False
        if any(key.casefold() in self._columns_by_key for key, _ in _PAIR.findall(text)):
            return True
        numeric_count = sum(map(_resembles_number, tokens))
        has_separator = re.search(r"[,;|\t]", text) is not None
        if has_separator and all(len(field.split()) <= 1 for field in re.split(r"[,;|\t]", text)):
            return 2 * numeric_count >= len(tokens) or _resembles_number(tokens[0])
        return 2 * numeric_count > len(tokens) or (2 * numeric_count == len(tokens) and _resembles_number(tokens[0]))


def _resembles_number(token: str) -> bool:
    return re.match(r"[-+.]?\d", token) is not None or 2 * sum(map(str.isdigit, token)) > len(token)


def _parse_value(cell: Any) -> Number:
    if cell is None:
        return math.nan
    text = str(int(cell)) if isinstance(cell, bool) else str(cell)
    if text.strip().lower() in _MISSING:
        return math.nan
    return parse_number(text.replace(",", ".").replace("_", "?"))


def _parse_integer(cell: Any, unit: int) -> int:
    """Through Decimal, since a float cannot hold the nanoseconds of a Unix time."""
    number = Decimal(str(cell).replace(",", "."))
    if number.adjusted() > 19 or (whole := round(number * unit)) not in _INT64:
        raise ValueError
    return whole

"""The one reader of separated values, as people and spreadsheets save them.

Exports have millions of rows, so the work on a cell is done by built-ins that take a whole block or column.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigrec.driver.progress import report_progress
from rigrec.errors import InputError

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_MISSING = {"", "na", "n/a", "nan", "null", "none", "-", *_SPREADSHEET_ERRORS}
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
# "1,234" and "1.234" could have a thousands separator, so they are no evidence.
_DECIMAL_MARK = re.compile(
    r"^ *[-+\N{MINUS SIGN}]?(?![1-9]\d{0,2}[.,]\d{3} *$)\d*([.,])\d+(?:[eE][-+]?\d+)? *$", re.MULTILINE
)
_HEAD_ROWS = 10_000
"""The separator and the header are detected from this many rows."""

Row = list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    """Empty when the file begins with numbers."""
    cells: Sequence[Sequence[str]]
    """By column, then by row. They may have surrounding whitespace."""
    lines: Sequence[int]
    """The line of the file that each row ends on."""
    preamble: list[Row]
    """Rows above the header, such as a title."""
    get_decimal_mark: Callable[[], str] = field(repr=False)
    """That of the whole file."""

    @cached_property
    def rows(self) -> list[Row]:
        return list(map(_strip_cells, zip(*self.cells, strict=True)))

    def column(self, name: str) -> int:
        """Find a column, whatever its letter case and spacing."""
        keys = [_key(title) for title in self.header]
        if keys.count(_key(name)) != 1:
            raise InputError(f"{self.path} needs one column named {name!r}; it has {self.header}.")
        return keys.index(_key(name))

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """(rows, columns), with NaN for empty cells. One file has one decimal mark."""
        values = np.empty((len(self.lines), len(columns)))
        for index, column in enumerate(columns if self.lines else ()):
            values[:, index] = self._parse_column(column)
        return values

    def _parse_column(self, column: int) -> NDArray[np.float64]:
        text = "\0".join(self.cells[column]).replace("\N{MINUS SIGN}", "-")
        if ("," in text or "." in text) and self.get_decimal_mark() == ",":
            text = text.replace(".", "?").replace(",", ".")
        cells = text.split("\0")
        if "" in cells:
            cells = [cell or "nan" for cell in cells]
        try:
            return np.fromiter(map(float, cells), np.float64).reshape(len(self.lines))
        except ValueError:
            return np.array([self._parse_cell(cell, row, column) for row, cell in enumerate(cells)])

    def _parse_cell(self, text: str, row: int, column: int) -> float:
        cell = self.cells[column][row].strip()
        if cell.lower() in _MISSING:
            return np.nan
        try:
            return float(cell if "\0" in cell else text)
        except ValueError:
            mark = "comma, as the rest of the file has" if self.get_decimal_mark() == "," else "point"
            raise InputError(
                f"{self.path}, line {self.lines[row]}: {cell!r} is not a plain number. "
                f"Save numbers with a decimal {mark}, and no thousands separator or unit."
            ) from None


def read_table(path: Path, *, header_has: str | None = None) -> Table:
    """Read a table. `header_has` names a column, for files whose preamble looks like a table itself."""
    return next(read_blocks(path, header_has=header_has, block_rows=None))


def read_blocks(path: Path, *, header_has: str | None = None, block_rows: int | None = 2_000) -> Iterator[Table]:
    """Like `read_table` in bounded memory: each block has the header, the preamble and some of the rows."""
    get_decimal_mark = cache(partial(_detect_decimal_mark, path, header_has))
    try:
        size_bytes = path.stat().st_size
        with path.open("rb") as raw, io.TextIOWrapper(raw, encoding="utf-8-sig") as file:
            head = list(islice(file, _HEAD_ROWS))
            separator = _separator(head)
            layout = _detect_layout(path, head, separator, header_has)
            text_lines = chain(head[layout.skipped_line_count :], file)
            last_line = layout.skipped_line_count
            while True:
                block = list(islice(text_lines, block_rows))
                lines: Sequence[int]
                if columns := _split_plain_block(block, separator, layout.width):
                    lines = range(last_line + 1, last_line + 1 + len(block))
                    last_line += len(block)
                else:
                    rows, lines = _parse_rows(block, text_lines, separator, last_line)
                    last_line = lines[-1] if lines else last_line
                    rows, lines = _select_data_rows(path, rows, lines, layout.width)
                    columns = list(zip(*rows, strict=True)) or [()] * layout.width
                yield Table(path, layout.header, columns, lines, layout.preamble, get_decimal_mark)
                if len(block) != block_rows:
                    return
                report_progress("reading", min(1, raw.tell() / max(1, size_bytes)))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


@dataclass(frozen=True)
class _Layout:
    preamble: list[Row]
    header: list[str]
    width: int
    skipped_line_count: int
    """Lines above the first row of data."""


def _detect_layout(path: Path, head: Sequence[str], separator: str, header_has: str | None) -> _Layout:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    last_lines = [0]
    for row in map(_strip_cells, reader):
        if any(row):
            rows.append(row)
            last_lines.append(reader.line_num)
    if not rows:
        raise InputError(f"{path} is empty.")
    top = _header_row(path, rows, header_has)
    width = _width(rows[top])
    if _is_numbers(rows[top]):
        return _Layout(rows[:top], [], width, last_lines[top])
    header = [rows[top][0].lstrip("# "), *rows[top][1:width]]
    first = top + 1
    if first < len(rows) and _is_units(rows[first]):
        first += 1
    return _Layout(rows[:top], header, width, last_lines[first])


def _split_plain_block(block: list[str], separator: str, width: int) -> list[Sequence[str]] | None:
    """The columns of a block of full rows without quotes or comments, which takes a third of the time of `csv`."""
    text = "".join(block).removesuffix("\n")
    if separator == " " or '"' in text or "#" in text:
        return None
    if set(map(str.count, block, repeat(separator))) != {width - 1}:
        return None
    cells = text.replace("\n", separator).split(separator)
    columns: list[Sequence[str]] = [cells[column::width] for column in range(width)]
    may_have_blank_row = not all(map(str.strip, columns[0]))
    return None if may_have_blank_row else columns


def _parse_rows(
    block: list[str], later_lines: Iterator[str], separator: str, previous_line: int
) -> tuple[list[Row], Sequence[int]]:
    """The rows that begin in `block`, and the line that each ends on. A quoted cell can run into `later_lines`."""
    reader = csv.reader(chain(block, later_lines), delimiter=separator, skipinitialspace=True)
    rows = []
    lines = []
    while reader.line_num < len(block):
        rows.append(next(reader))
        lines.append(previous_line + reader.line_num)
    return rows, lines


def _select_data_rows(path: Path, rows: list[Row], lines: Sequence[int], width: int) -> tuple[list[Row], Sequence[int]]:
    """Without blank rows and comments, and each with `width` cells."""
    dropped = set()
    for index in [index for index, row in enumerate(rows) if len(row) != width or row[0][:1] in "#\t"]:
        row = rows[index]
        if not "".join(row).strip() or _is_comment(row, width):
            dropped.add(index)
        elif "".join(row[width:]).strip():
            raise InputError(
                f"{path}, line {lines[index]} has {_width(row)} cells but the table has {width} columns. "
                "Name every column, and quote cells that hold the separator."
            )
        else:
            rows[index] = row[:width] + [""] * (width - len(row))
    if not dropped:
        return rows, lines
    kept = [index for index in range(len(rows)) if index not in dropped]
    return [rows[index] for index in kept], [lines[index] for index in kept]


def _is_comment(row: Row, width: int) -> bool:
    """A row that begins with "#" is data if it could be, as with "#N/A,3" and the label in "#1 Cooking,0.1,0.5"."""
    first = row[0].strip()
    if not first.startswith("#") or first.lower() in _SPREADSHEET_ERRORS:
        return False
    others = _strip_cells(row[1:])
    if _width(row) >= width and any(map(_NUMBER.fullmatch, others)):
        return False
    return first == "#" or first.startswith("# ") or (width > 1 and not any(others))


def _detect_decimal_mark(path: Path, header_has: str | None) -> str:
    """The more frequent mark in the first block that has an unambiguous one."""
    for block in read_blocks(path, header_has=header_has):
        if marks := Counter(_DECIMAL_MARK.findall("\n".join(chain.from_iterable(block.cells)))):
            return "," if marks[","] > marks["."] else "."
    return "."


def _strip_cells(row: Sequence[str]) -> Row:
    return list(map(str.strip, row))


def _key(title: str) -> str:
    return re.sub(r"[\s_-]+", "", title).casefold()


def _width(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row) if cell.strip()) + 1


def _separator(lines: list[str]) -> str:
    """A tab, semicolon or bar on most rows beats the comma, which may be a decimal mark."""
    filled = [re.sub(r'"[^"]*"', "", line) for line in lines[-200:] if line.strip()]
    for mark in "\t;|,":
        if 2 * sum(mark in line for line in filled) > len(filled):
            return mark
    spaced = [[cell for cell in line.split() if cell.lower() not in _MISSING] for line in filled]
    if 2 * sum(len(cells) > 1 and all(map(_NUMBER.fullmatch, cells)) for cells in spaced) >= len(filled) > 0:
        return " "
    return ","


def _header_row(path: Path, rows: list[list[str]], header_has: str | None) -> int:
    if header_has is not None:
        for at, row in enumerate(rows):
            if _key(header_has) in (_key(cell.lstrip("# ")) for cell in row):
                return at
        raise InputError(f"{path} has no column named {header_has!r}.")
    # A title is narrower than the table; of several rows of words above numbers, the last names them.
    usual = Counter(_width(row) for row in rows[-200:]).most_common(1)[0][0]
    top = next(at for at, row in enumerate(rows) if _width(row) >= usual)
    if _is_numbers(rows[top]):
        return top
    body = next((at for at in range(top + 1, len(rows)) if any(map(_NUMBER.fullmatch, rows[at]))), top + 1)
    return max((at for at in range(top, body) if not _is_units(rows[at])), default=top)


def _is_numbers(row: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) or cell.lower() in _MISSING for cell in row)


def _is_units(row: list[str]) -> bool:
    """A second header, such as "[s], [ppm], -"."""
    return all(re.fullmatch(r"-?|\[.*\]|\(.*\)", cell) for cell in row)

"""Reads the tables that vendors' programs export, and copies them without their personal details."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import InputError, Table, read_blocks

_HEAD_ROWS = 10_000


class TextExport:
    """A table with a `time` column, under a preamble."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.head = next(read_blocks(path, header_has="time", block_rows=_HEAD_ROWS))
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            self._lacks_line_end = file.read() not in b"\r\n"

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """NaN for empty cells, and for a last number that was cut short."""
        buffer = bytearray()  # it grows in place, where joining the blocks would need twice the memory
        last_rows: list[Sequence[str]] = []
        for block in self._blocks():
            buffer += block.numbers(columns).tobytes()
            last_rows = [*last_rows, *zip(*(cells[-2:] for cells in block.cells), strict=True)][-2:]
        if not last_rows:
            raise InputError(f"{self.path} holds no samples. Export it again.")
        values = np.frombuffer(buffer, np.float64).reshape(-1, len(columns))
        end = max(index for index, cell in enumerate(last_rows[-1]) if cell.strip())
        above, last = (_decimals(row[end].strip()) for row in (last_rows[0], last_rows[-1]))
        if self._lacks_line_end and (last < above or not above):
            values[-1, np.equal(columns, end)] = np.nan
        values[np.isinf(values)] = np.nan
        return values

    def copy(self, to: Path, preamble: Iterable[Sequence[str]], keeps: Callable[[str], bool]) -> None:
        """With another preamble, and only the columns whose titles `keeps` accepts. Those must hold numbers."""
        columns = [at for at, title in enumerate(self.head.header) if keeps(title)]
        with to.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerows([*preamble, [self.head.header[at] for at in columns]])
            for block in self._blocks():
                # A number needs no quoting, and joining takes a third of the time of `writer`.
                kept = [block.cells[column] for column in columns]
                file.write("\n".join([*map("\t".join, zip(*kept, strict=True)), ""]))
            if self._lacks_line_end:
                file.truncate(file.tell() - 1)

    def _blocks(self) -> Iterator[Table]:
        return read_blocks(self.path, header_has="time")


def _decimals(cell: str) -> int:
    return len(cell.replace(",", ".").partition(".")[2])

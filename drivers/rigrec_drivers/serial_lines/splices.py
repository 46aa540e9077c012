"""Tells a line with a new column from two lines that were spliced when the bytes between them were lost. No I/O.

Both have too many fields. A splice ends as the previous line did, and the line after it has the usual width again.
A line that could be a splice is therefore held back until the next line, or a pause in the input, decides.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rigrec_drivers.serial_lines.parser import NoSample, Reading


class ParsedLine(NamedTuple):
    result: Reading | NoSample
    arrived_ns: int
    fields: Sequence[str]
    """As `LineParser.fields`."""


class SpliceFilter:
    """Passes lines on in order, with each splice turned into `NoSample.GARBLED`."""

    def __init__(self) -> None:
        self._previous_fields: Sequence[str] = ()
        self._held: ParsedLine | None = None

    def feed(self, line: ParsedLine) -> Iterator[ParsedLine]:
        if self._held:
            yield self._release(self._held, is_valid=len(line.fields) == len(self._held.fields))
        if not isinstance(line.result, Reading):
            yield line
        elif self._could_be_splice(line.fields):
            self._held = line
        else:
            self._previous_fields = line.fields
            yield line

    def flush(self) -> Iterator[ParsedLine]:
        """Call it when the input pauses. Buffers do not overflow then, so only a lost line end is plausible."""
        if self._held:
            yield self._release(self._held, is_valid=not self._has_width_of_two_lines(self._held.fields))

    def _release(self, line: ParsedLine, *, is_valid: bool) -> ParsedLine:
        self._held = None
        if not is_valid:
            return line._replace(result=NoSample.GARBLED)
        self._previous_fields = line.fields
        return line

    def _has_width_of_two_lines(self, fields: Sequence[str]) -> bool:
        usual_width = len(self._previous_fields)
        return usual_width > 2 and len(fields) in (2 * usual_width - 1, 2 * usual_width)

    def _could_be_splice(self, fields: Sequence[str]) -> bool:
        previous = self._previous_fields
        if not previous or len(fields) <= len(previous):
            return False
        try:
            previous_last = float(previous[-1])
            distance_if_splice = abs(float(fields[-1]) - previous_last)
            distance_if_new_column = abs(float(fields[len(previous) - 1]) - previous_last)
        except ValueError:
            return self._has_width_of_two_lines(fields)
        return distance_if_splice < distance_if_new_column or self._has_width_of_two_lines(fields)

"""The unit that is sent, stored and accounted for: some packets of one stream, as columns."""

from typing import Any, NamedTuple

Record = dict[str, Any]
"""Anything else a take keeps: an event, a clock reading, a probe. Has "kind" and "at_ns"."""


class Batch(NamedTuple):
    """Columns are little-endian with one entry a packet. docs/format.md describes each field."""

    stream: str
    run: int
    """Names one connection to the device: the host's clock when the driver opened the stream."""
    first: int
    """Samples that the driver handed over earlier in this run. A jump here is the recorder's own loss."""
    samples: int
    counts: bytes
    arrived_ns: bytes
    ticks: bytes | None = None
    counter: bytes | None = None
    sizes: bytes | None = None
    keyframe: bool = True
    omitted: str | None = None
    """Why this batch holds stamps alone."""
    codec: str = "raw"
    data: bytes | memoryview | None = None

    def without_data(self, reason: str) -> "Batch":
        return self if self.data is None else self._replace(data=None, sizes=None, omitted=reason)

    @property
    def last_arrived_ns(self) -> int:
        return last_of(self.arrived_ns)

    @property
    def memory_bytes(self) -> int:
        return 400 + 4 * len(self.arrived_ns) + (0 if self.data is None else len(self.data))


def last_of(column: bytes) -> int:
    return int.from_bytes(column[-8:], "little", signed=True)


UNCOMPRESSED = "uncompressed"
"""The `codec` of a raw frame that was stored as the driver pushed it, and that compaction compresses."""

# Values of `omitted` that are no loss.
IDLE = "idle"
ELSEWHERE = "elsewhere"

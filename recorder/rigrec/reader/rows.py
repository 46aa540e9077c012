"""A stream's packets in order of time, each with the number of samples that are missing before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.clock.aligner import Alignment
from rigrec.reader.counting import estimate_median
from rigrec.reader.packets import Columns, Floats, Gathered, Integers


@dataclass
class Rows(Columns):
    """One row a packet, in order of time."""

    start_s: Floats
    period_s: Floats
    count: Integers
    batch: Integers
    row: Integers
    uncertainty_s: NDArray[np.float32]
    missing: Integers
    """Samples lost between the row before and this one."""
    is_counted: NDArray[np.bool_]
    """Whether `missing` is exact, even if it is zero."""
    device_s: Floats
    """The device's own time of the first sample, as sent; NaN without a clock."""


@dataclass
class Quality:
    """How a stream was timed."""

    basis: str = "arrival"
    rate_hz: float | None = None
    """As measured."""
    drift_ppm: float | None = None
    jitter_s: float | None = None
    delay_known: bool = False
    """Whether the link's constant delay was probed, measured or stated. Uncertainties leave it out if not."""
    asymmetry_s: float | None = None
    """With probes: how far off that delay is at most, if the link is quicker one way than the other."""
    duplicates: int = 0
    loss_check: str | None = None
    """What would show the loss of a single sample: "device counter", "device clock", or None if nothing would."""
    notices: list[str] = field(default_factory=list)

    def describe_fit(self, basis: str, alignment: Alignment) -> None:
        self.basis = basis
        self.delay_known = bool(alignment.probed)
        self.asymmetry_s = float(alignment.asymmetry_ns) * 1e-9 if alignment.probed else None
        self.drift_ppm = float(alignment.drift_ppm)
        self.jitter_s = float(alignment.jitter_ns) * 1e-9


@dataclass
class Fitted:
    """One row a packet, in the order in which the driver delivered them."""

    last_ns: Integers
    """The model's time of the packet's last sample."""
    period_ns: Floats
    uncertainty_ns: Floats
    epoch: Integers
    correction_ns: Integers
    """Added to `last_ns` once the gaps are counted, as far as the packet's arrival allows."""
    resolution_s: float = 0.0
    """Of the timestamps, if they are visibly rounded."""

    @classmethod
    def from_alignment(cls, alignment: Alignment, rows: Integers | slice, period_ns: Floats | float) -> Fitted:
        correction_ns = alignment.correction_ns[rows]
        uncertainty_ns = alignment.uncertainty_ns[rows]
        if not alignment.probed:
            # The curve is placed by its lowest packet, so its error there shifts all times alike.
            uncertainty_ns = uncertainty_ns + estimate_median(alignment.uncertainty_ns) + alignment.floor_error_ns
        return cls(
            last_ns=alignment.host_ns[rows] - correction_ns,
            period_ns=alignment.rate[rows] * period_ns,
            uncertainty_ns=uncertainty_ns,
            epoch=alignment.epoch[rows],
            correction_ns=correction_ns,
        )

    @classmethod
    def join(cls, parts: Sequence[Fitted]) -> Fitted:
        columns = (column.name for column in fields(cls) if column.name != "resolution_s")
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
        return cls(**joined)


def has_counter(stream: Gathered) -> bool:
    """A column that mostly stands still is no counter, whatever the rig file says."""
    values = stream.packets.counter
    return stream.info.counter is not None and 2 * int(np.count_nonzero(np.diff(values))) >= len(values) - 1


def recorder_losses(stream: Gathered) -> Integers:
    """Samples that the driver handed over just before each packet, but of which not even the stamps are stored."""
    batches, packets = stream.batches, stream.packets
    jumps = np.diff(batches.first[packets.batch] + packets.row) - packets.count[:-1]
    return np.asarray(np.r_[0, np.where(np.diff(stream.runs) == 0, jumps, 0)])

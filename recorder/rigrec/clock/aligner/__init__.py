"""Maps one clock onto another from the evidence a recording keeps. No I/O, and nothing to tune."""

from rigrec.clock.aligner._align import align
from rigrec.clock.aligner._arrays import min_behind
from rigrec.clock.aligner._device import Alignment
from rigrec.clock.aligner._fit import MAX_DRIFT, fit
from rigrec.clock.aligner._hosts import HostFit, fit_hosts
from rigrec.clock.aligner._probes import Probes
from rigrec.clock.aligner._rates import RateSpan, find_period_spans, find_rate_spans
from rigrec.clock.aligner._shortfalls import shortfalls
from rigrec.clock.aligner._slots import Slots, assign_slots, has_periodic_losses

__all__ = [
    "MAX_DRIFT",
    "Alignment",
    "HostFit",
    "Probes",
    "RateSpan",
    "Slots",
    "align",
    "assign_slots",
    "find_period_spans",
    "find_rate_spans",
    "fit",
    "fit_hosts",
    "has_periodic_losses",
    "min_behind",
    "shortfalls",
]

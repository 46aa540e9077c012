"""A device's clock on its host's: splits the packets into epochs, fits each, and applies the probes."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rigrec.clock.aligner._arrays import (
    Flags,
    Floats,
    Ints,
    lowest_rows,
    median,
    quantile,
    seconds_since,
    whole_ns,
)
from rigrec.clock.aligner._curve import COVERAGE, Curve
from rigrec.clock.aligner._epochs import Epochs, find_epochs
from rigrec.clock.aligner._one_way import fit_one_way
from rigrec.clock.aligner._probes import Probes, tightened, trips_between
from rigrec.clock.aligner._residuals import Misfit, find_cuts, find_misfit
from rigrec.clock.aligner._streams import leading
from rigrec.clock.aligner._two_way import Bracket

_GARBAGE_UNCERTAINTY_NS = 1e9
_ADRIFT_S = 0.1  # on any link, a good part of a trace comes this close to the floor
_BACKLOG_S = 0.5
_COARSEST_TICK_NS = 1_000_000
_MAX_SPLIT_DEPTH = 3
_MANY_EPOCHS = 5
_MIN_DELAY_CHANGE_S = 5e-3
_HIGHEST_BEAT_S = 0.05  # a packet rate that beats with a radio's raises the floor by up to one interval


@dataclass(frozen=True)
class Alignment:
    """One row per packet."""

    host_ns: Ints
    """The host's time at the packet's stamp. A packet with a garbage stamp keeps its arrival time."""
    uncertainty_ns: Floats
    """Covers the error of 95% of packets. Without probes, it leaves out the link's constant delay."""
    epoch: Ints
    """Counts the clock's resets and steps. Interleaved streams may alternate between two for a moment."""
    rate: Floats
    """Host nanoseconds per device nanosecond."""
    drift_ppm: float
    """Positive if the device runs fast."""
    jitter_ns: float
    """The spread of the arrival delay: half its range from the 16th to the 84th percentile."""
    probed: bool
    """Whether probes fixed the link's constant delay."""
    asymmetry_ns: float
    """With probes, half their quickest round trip: the most that a link slower in one direction can add to
    the error. `uncertainty_ns` leaves it out."""
    garbage: Flags
    """The packets whose stamps were not believed."""
    correction_ns: Ints
    """Included in `host_ns`. Not zero where no curve fits, so that times follow the arrivals' floor."""
    floor_error_ns: float
    """Without probes, how far all times alike may be from the link's smallest delay. `uncertainty_ns` leaves it out."""


@dataclass(frozen=True)
class _Epoch:
    rows: Ints | slice
    device_origin_ns: int
    host_origin_ns: int
    curve: Curve
    """Host minus device, in seconds since the origins."""
    jitter_s: float
    floor_error_s: float
    """How far the quickest packet may be from the link's limit, which matters from one epoch to another."""
    adrift: bool
    """Whether the stamps fail to keep time at all: frozen, say, or in another unit."""
    delay: Bracket | None
    """Where probes put the true offset, relative to the curve."""
    offset_s: Floats
    """The curve at each row."""
    misfit: Misfit | None

    @property
    def total_correction_s(self) -> float:
        return float(self.misfit.correction_s.sum()) if self.misfit else 0.0


def fit_constant_rate(device_ns: Ints, arrived_ns: Ints, probes: Probes | None) -> Alignment:
    """For a clock whose rate is within a few percent of the host's throughout."""
    found = find_epochs(device_ns, arrived_ns)
    parts = _rows_of(found)
    # Probes before the first packet and after the last count too; those between two epochs could be either's.
    spans_ns = np.array([arrived_ns[rows][[0, -1]] for rows in parts], float).reshape(-1, 2)
    spans_ns[:1, 0], spans_ns[-1:, 1] = -np.inf, np.inf
    sawtooth_s = min(found.interval_s or 0, _HIGHEST_BEAT_S)
    fitter = _EpochFitter(device_ns, arrived_ns, found.interval_s, probes, sawtooth_s)
    pieces = fitter.fit_parts(parts, spans_ns)
    if sawtooth_s and sum(map(len, pieces)) >= _MANY_EPOCHS:
        # On a clock that steps this often, a raised floor is likelier to be another step than a beat.
        pieces = replace(fitter, sawtooth_s=sawtooth_s / 8).fit_parts(parts, spans_ns)
    epochs = [epoch for its_pieces in pieces for epoch in its_pieces]
    epoch_numbers = found.epoch.copy()
    for piece in (piece for its_pieces in pieces for piece in its_pieces[1:]):
        epoch_numbers[int(np.asarray(piece.rows)[0]) :] += 1
    measured = [epoch.delay for epoch in epochs if epoch.delay is not None]
    delays = _choose_delays(epochs, device_ns, arrived_ns)

    count = len(device_ns)
    host_ns, uncertainty_ns, rate = arrived_ns.copy(), np.empty(count), np.ones(count)
    correction_ns = np.zeros(count, np.int64)
    for epoch, delay in zip(epochs, delays, strict=True):
        constant_s = delay.error_s + _rounding_s(device_ns[epoch.rows])
        if len(epochs) > 1 and delay is not epoch.delay:
            constant_s += epoch.floor_error_s + epoch.curve.poll_s
        elapsed_ns = device_ns[epoch.rows] - epoch.device_origin_ns
        at_s = seconds_since(elapsed_ns, 0)
        elapsed_ns += whole_ns(epoch.offset_s + delay.middle_s)
        host_ns[epoch.rows] = elapsed_ns + epoch.host_origin_ns
        uncertainty_ns[epoch.rows] = (COVERAGE * epoch.curve.error_at(at_s) + constant_s) * 1e9
        if epoch.misfit:
            correction_ns[epoch.rows] = whole_ns(epoch.misfit.correction_s)
            host_ns[epoch.rows] += correction_ns[epoch.rows]
            uncertainty_ns[epoch.rows] += epoch.misfit.bound_s * 1e9
        if epoch.adrift:
            uncertainty_ns[epoch.rows] += np.abs(arrived_ns[epoch.rows] - host_ns[epoch.rows])
        rate[epoch.rows] += epoch.curve.slope_at(at_s)

    garbage = found.garbage
    host_ns[garbage], uncertainty_ns[garbage], rate[garbage] = arrived_ns[garbage], _GARBAGE_UNCERTAINTY_NS, 1
    longest = max(epochs, key=lambda epoch: float(np.ptp(epoch.curve.knots_s)), default=None)
    drift_ppm = (1 / (1 + longest.curve.mean_slope()) - 1) * 1e6 if longest else 0.0
    jitter_ns = longest.jitter_s * 1e9 if longest else 0.0
    asymmetry_ns = max((delay.half_width_s for delay in measured), default=0.0) * 1e9
    return Alignment(
        host_ns,
        uncertainty_ns,
        epoch_numbers,
        rate,
        drift_ppm,
        jitter_ns,
        bool(measured),
        asymmetry_ns,
        garbage,
        correction_ns,
        longest.floor_error_s * 1e9 if longest and not measured else 0.0,
    )


@dataclass(frozen=True)
class _EpochFitter:
    device_ns: Ints
    arrived_ns: Ints
    interval_s: float | None
    probes: Probes | None
    sawtooth_s: float
    """How high the arrivals' floor may be above a curve that is right."""

    def fit_parts(self, parts: list[Ints | slice], spans_ns: Floats) -> list[list[_Epoch]]:
        spans = zip(parts, spans_ns.tolist(), strict=True)
        return [self.fit_pieces(rows, (first_ns, last_ns), _MAX_SPLIT_DEPTH) for rows, (first_ns, last_ns) in spans]

    def fit_pieces(self, rows: Ints | slice, span_ns: tuple[float, float], depth: int) -> list[_Epoch]:
        """One curve if it agrees with the arrivals. Otherwise several, if they agree much better."""
        device_ns, arrived_ns = self.device_ns[rows], self.arrived_ns[rows]
        epoch = _fit_epoch(rows, device_ns, arrived_ns, self.interval_s, self.probes, span_ns, self.sawtooth_s)
        if not depth or not epoch.total_correction_s:
            return [epoch]
        at_s = seconds_since(device_ns, epoch.device_origin_ns)
        cuts = find_cuts(at_s, seconds_since(arrived_ns, epoch.host_origin_ns) - at_s)
        # A piece that began with a backlog would have no floor to start from.
        cuts = [cut for cut in cuts if not _is_near_stall(device_ns, arrived_ns, cut)]
        if not cuts:
            return [epoch]
        edges_ns = [span_ns[0], *arrived_ns[cuts].tolist(), span_ns[1]]
        parts = np.split(np.arange(len(self.device_ns))[rows], cuts)
        pieces = []
        for part, part_span_ns in zip(parts, pairwise(edges_ns), strict=True):
            pieces += self.fit_pieces(part, part_span_ns, depth - 1)
        is_better = sum(piece.total_correction_s for piece in pieces) < epoch.total_correction_s / 2
        return pieces if is_better else [epoch]


def _is_near_stall(device_ns: Ints, arrived_ns: Ints, row: int) -> bool:
    nearby = slice(max(0, row - 2), row + 2)
    return bool(np.diff(arrived_ns[nearby] - device_ns[nearby]).max() > _BACKLOG_S * 1e9)


def _choose_delays(epochs: list[_Epoch], device_ns: Ints, arrived_ns: Ints) -> list[Bracket]:
    """The delay is the link's, so an epoch takes another's if it has no probes, or if its probes are misleading.

    They are when a source's timestamps step back and the clock that it is probed for does not.
    """
    measured = [epoch.delay for epoch in epochs if epoch.delay is not None]
    if not measured:
        return [Bracket(0.0, 0.0, 0.0)] * len(epochs)
    shortest = max(measured, key=lambda delay: delay.middle_s - delay.error_s - delay.half_width_s)
    delays = []
    for epoch in epochs:
        delay = epoch.delay or shortest
        excess_s = shortest.middle_s - delay.middle_s - shortest.error_s - delay.error_s
        if excess_s > _MIN_DELAY_CHANGE_S:
            first_row = int(np.arange(len(device_ns))[epoch.rows][0])
            nearby = slice(max(0, first_row - 2), first_row + 2)
            advance_s = np.diff(device_ns[nearby].astype(float)) * 1e-9
            pause_s = np.diff(arrived_ns[nearby]) * 1e-9
            is_link_slower = np.any((pause_s - advance_s > excess_s / 2) & (np.abs(advance_s) < excess_s / 2))
            delay = delay if is_link_slower else shortest
        delays.append(delay)
    return delays


def _rows_of(found: Epochs) -> list[Ints | slice]:
    if not len(found.epoch):
        return []
    if not found.epoch.any() and not found.garbage.any():
        return [slice(None)]
    rows = np.flatnonzero(~found.garbage)
    rows = rows[np.argsort(found.epoch[rows], kind="stable")]
    return list(np.split(rows, np.flatnonzero(np.diff(found.epoch[rows])) + 1))


def _fit_epoch(
    rows: Ints | slice,
    device_ns: Ints,
    arrived_ns: Ints,
    interval_s: float | None,
    probes: Probes | None,
    span_ns: tuple[float, float],
    sawtooth_s: float,
) -> _Epoch:
    middle = len(device_ns) // 2
    device_origin_ns, host_origin_ns = int(device_ns[middle]), int(arrived_ns[middle])
    at_s = seconds_since(device_ns, device_origin_ns)
    lag_s = seconds_since(arrived_ns, host_origin_ns) - at_s
    curve = fit_one_way(at_s, lag_s, interval_s)
    offset_s = curve.offset_at(at_s)
    wait_s = lag_s - offset_s
    sample_s = wait_s[leading(at_s)][:: len(at_s) // 10_000 + 1]
    sample_s = sample_s[sample_s <= sample_s.min() + _BACKLOG_S]
    jitter_s = (quantile(sample_s, 0.84) - quantile(sample_s, 0.16)) / 2
    lowest_s = wait_s[lowest_rows(wait_s, len(wait_s) // 24 + 1)]
    curve = curve.raised(float(lowest_s.min()))
    offset_s += lowest_s.min()
    lowest_s -= lowest_s.min()
    floor_error_s = max(min(median(lowest_s[lowest_s < _ADRIFT_S]), jitter_s), curve.hidden_s)
    delay = None
    if probes is not None and len(probes.sent_ns):
        trips = trips_between(probes, span_ns, device_origin_ns, host_origin_ns)
        curve, delay = tightened(curve, trips, at_s, lag_s)
        offset_s = curve.offset_at(at_s)
    tolerance_s = max(COVERAGE * median(curve.error_s), curve.sawtooth_s) if interval_s is None else sawtooth_s
    misfit = find_misfit(at_s, lag_s - offset_s, tolerance_s)
    # A long backlog also keeps most packets far from the floor, but the floor is the same before and after it.
    ends_on_floor = not misfit and max(lowest_s[0], lowest_s[-1]) < _ADRIFT_S
    adrift = len(lowest_s) > 8 and quantile(lowest_s, 0.2) > _ADRIFT_S and not ends_on_floor
    origins_ns = device_origin_ns, host_origin_ns
    return _Epoch(rows, *origins_ns, curve, jitter_s, floor_error_s, adrift, delay, offset_s, misfit)


def _rounding_s(device_ns: Ints) -> float:
    """Half a tick, if stamps are rounded: a steady stream's then advance by two numbers of ticks."""
    advances_ns = np.diff(device_ns[:256])
    tick_ns = int(np.gcd.reduce(advances_ns))
    uneven = np.count_nonzero(np.abs(np.diff(advances_ns)) == tick_ns)
    return tick_ns * 0.5e-9 if tick_ns <= _COARSEST_TICK_NS and uneven > len(advances_ns) / 20 else 0.0

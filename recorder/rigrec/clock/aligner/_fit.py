"""A device's clock on its host's, at any rate: fits each span of constant rate on its own."""

from dataclasses import replace

import numpy as np

from rigrec.clock.aligner._arrays import Ints, seconds_since
from rigrec.clock.aligner._device import Alignment, fit_constant_rate
from rigrec.clock.aligner._inputs import as_columns
from rigrec.clock.aligner._probes import Probes
from rigrec.clock.aligner._rates import RateSpan, find_rate_spans

MAX_DRIFT = 0.1
"""A clock whose rate is further off than this has a wrong unit or a fault."""

_MAX_UNSCALED_DRIFT = 0.002
_FLOOR_ROWS = 64
_MAX_RAISE_NS = 1e9  # a row that lies deeper follows a step


def fit(
    device_ns: Ints, arrived_ns: Ints, probes: Probes | None = None, spans: list[RateSpan] | None = None
) -> Alignment:
    """Rows are packets in arrival order, from all the streams that share the clock.

    `spans` gives the changes of rate, if the caller has found them already.
    """
    device_ns, arrived_ns = as_columns(device_ns=device_ns, arrived_ns=arrived_ns)
    if probes is not None:
        probes = Probes(*as_columns(**vars(probes)))
    if not len(device_ns):
        return fit_constant_rate(device_ns, arrived_ns, probes)
    if spans is None:
        # Timestamps may be anything, so no integer arithmetic on them.
        device_s = (device_ns - float(device_ns[len(device_ns) // 2])) * 1e-9
        spans = find_rate_spans(device_s, seconds_since(arrived_ns, arrived_ns[0]))
    if len(spans) == 1:
        return _fit_span(device_ns, arrived_ns, probes, spans[0].scale)
    parts = [
        _fit_span(device_ns[span.rows], _raise_unconfirmed_rows(device_ns, arrived_ns, span), probes, span.scale)
        for span in spans
    ]
    return _join_spans(parts, spans, arrived_ns)


def _raise_unconfirmed_rows(device_ns: Ints, arrived_ns: Ints, span: RateSpan) -> Ints:
    """The span's arrivals. A row of the neighbouring span can lie below this one's floor, and would pull it down."""
    start, stop = span.confirmed_rows.start, span.confirmed_rows.stop
    raised_ns = arrived_ns.copy()
    for rows, nearby in (
        (slice(span.rows.start, start), slice(start, min(stop, start + _FLOOR_ROWS))),
        (slice(stop, span.rows.stop), slice(max(start, stop - _FLOOR_ROWS), stop)),
    ):
        if rows.stop > rows.start and nearby.stop > nearby.start:
            origin_ns = float(device_ns[nearby.start])
            floor_ns = (arrived_ns[nearby] - arrived_ns[0] - (device_ns[nearby] - origin_ns) * span.scale).min()
            depth_ns = floor_ns + (device_ns[rows] - origin_ns) * span.scale - (arrived_ns[rows] - arrived_ns[0])
            raised_ns[rows] += np.where((depth_ns > 0) & (depth_ns < _MAX_RAISE_NS), depth_ns, 0).astype(np.int64)
    return np.maximum.accumulate(raised_ns[span.rows])


def _fit_span(device_ns: Ints, arrived_ns: Ints, probes: Probes | None, scale: float) -> Alignment:
    if abs(scale - 1) <= _MAX_UNSCALED_DRIFT:
        return fit_constant_rate(device_ns, arrived_ns, probes)
    origin_ns = float(device_ns[len(device_ns) // 2])

    def rescale(times_ns: Ints) -> Ints:
        return np.rint(np.clip((times_ns - origin_ns) * scale, -(2.0**62), 2.0**62)).astype(np.int64)

    if probes is not None:
        probes = replace(probes, device_ns=rescale(probes.device_ns))
    alignment = fit_constant_rate(rescale(device_ns), arrived_ns, probes)
    drift_ppm = ((1 + alignment.drift_ppm * 1e-6) / scale - 1) * 1e6
    return replace(alignment, rate=alignment.rate * scale, drift_ppm=drift_ppm)


def _join_spans(parts: list[Alignment], spans: list[RateSpan], arrived_ns: Ints) -> Alignment:
    first_epochs = np.cumsum([0, *(part.epoch.max() + 1 for part in parts[:-1])])
    joined = replace(
        max(parts, key=lambda part: len(part.host_ns)),
        host_ns=np.concatenate([part.host_ns for part in parts]),
        uncertainty_ns=np.concatenate([part.uncertainty_ns + part.floor_error_ns for part in parts]),
        epoch=np.concatenate([part.epoch + first for part, first in zip(parts, first_epochs, strict=True)]),
        rate=np.concatenate([part.rate for part in parts]),
        garbage=np.concatenate([part.garbage for part in parts]),
        correction_ns=np.concatenate([part.correction_ns for part in parts]),
    )
    is_unconfirmed = np.ones(len(arrived_ns), bool)
    for span in spans:
        is_unconfirmed[span.confirmed_rows] = False
    joined.uncertainty_ns[is_unconfirmed] += np.abs(arrived_ns - joined.host_ns)[is_unconfirmed]
    late_ns = np.maximum(joined.host_ns - arrived_ns, 0)
    joined.host_ns[:] -= late_ns
    joined.correction_ns[:] -= late_ns
    return joined

"""Simulated clocks and links whose true times are known."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]
Nanoseconds = NDArray[np.int64]
Link = Callable[[Seconds, np.random.Generator], Seconds]

DEVICE_EPOCH_NS = 7 * 10**15
HOST_EPOCH_NS = 1_790_000_000 * 10**9


def to_ns(seconds: Seconds, epoch_ns: int = 0) -> Nanoseconds:
    return np.rint(np.asarray(seconds) * 1e9).astype(np.int64) + epoch_ns


def wire(sent_s: Seconds, rng: np.random.Generator) -> Seconds:
    hiccups_s = np.where(rng.random(len(sent_s)) < 0.005, rng.uniform(0, 0.03, len(sent_s)), 0)
    return sent_s + rng.lognormal(np.log(3e-4), 0.7, len(sent_s)) + hiccups_s


def loaded(sent_s: Seconds, rng: np.random.Generator) -> Seconds:
    """A busy host: stalls of 5-300 ms, one at each end, and spells of staying late for up to 2 s."""
    arrived_s = wire(sent_s, rng)
    first_s, last_s = sent_s[0], sent_s[-1]
    starts_s = rng.uniform(first_s, last_s, int(last_s - first_s) // 2)
    for start_s in [first_s, last_s - rng.uniform(0, 0.3), *starts_s]:
        arrived_s[sent_s >= start_s] = np.maximum(arrived_s[sent_s >= start_s], start_s + rng.uniform(0.005, 0.3))
    for start_s in rng.choice([first_s, last_s - rng.uniform(0, 2), *starts_s[::5]], 2, replace=False):
        arrived_s[(sent_s >= start_s) & (sent_s < start_s + 2)] += rng.uniform(0.005, 0.3)
    return arrived_s


def radio(interval_s: float, retries: float = 0.1) -> Link:
    def link(sent_s: Seconds, rng: np.random.Generator) -> Seconds:
        period_s, phase = interval_s * (1 + rng.uniform(-15e-6, 15e-6)), rng.random()
        event = np.ceil(sent_s / period_s - phase) + rng.geometric(1 - retries, len(sent_s)) - 1
        return (event + phase) * period_s + rng.exponential(4e-4, len(sent_s))

    return link


def host_seconds(device_s: Seconds, drift_ppm: float, swing_ppm: float = 1.0) -> Seconds:
    """A crystal that is `drift_ppm` fast, warms up by 3 ppm, and follows a thermostat's 40-minute cycle."""
    warming_s = 3e-6 * 300 * np.expm1(-device_s / 300)
    return device_s / (1 + drift_ppm * 1e-6) + warming_s + swing_ppm * 1e-6 * 380 * np.cos(device_s / 380)


@dataclass(frozen=True)
class Trace:
    """One row per packet, in arrival order."""

    device_ns: Nanoseconds
    arrived_ns: Nanoseconds
    true_ns: Nanoseconds

    @property
    def elapsed_s(self) -> Seconds:
        return (self.true_ns - HOST_EPOCH_NS) / 1e9

    def only(self, rows: NDArray) -> Trace:
        return Trace(self.device_ns[rows], self.arrived_ns[rows], self.true_ns[rows])

    def stepped(self, at_s: float, by_s: float) -> Trace:
        return replace(self, device_ns=self.device_ns + (self.elapsed_s >= at_s) * round(by_s * 1e9))

    def held(self, from_s: float, until_s: float, speed: float = 1000.0) -> Trace:
        """Nothing arrives meanwhile; then the backlog drains at `speed` times the usual rate."""
        drained_ns = to_ns(until_s + (self.elapsed_s - from_s) / speed, HOST_EPOCH_NS)
        arrived_ns = np.where(self.elapsed_s >= from_s, np.maximum(self.arrived_ns, drained_ns), self.arrived_ns)
        return replace(self, arrived_ns=np.maximum.accumulate(arrived_ns))

    def error_ms(self, host_ns: Nanoseconds) -> Seconds:
        """Less one constant, which arrivals cannot reveal."""
        error_ms = (host_ns - self.true_ns) / 1e6
        return np.abs(error_ms - np.median(error_ms))


def simulate(
    link: Link, rate_hz: float, duration_s: float, seed: int = 0, drift_ppm: float = 35, latency_s: float = 0
) -> Trace:
    device_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    return trace_of(device_s, link, seed, drift_ppm, latency_s)


def trace_of(device_s: Seconds, link: Link, seed: int, drift_ppm: float = 35, latency_s: float = 0) -> Trace:
    true_s = host_seconds(device_s, drift_ppm)
    arrived_s = np.maximum.accumulate(link(true_s + latency_s, np.random.default_rng(seed)))
    return Trace(to_ns(device_s, DEVICE_EPOCH_NS), to_ns(arrived_s, HOST_EPOCH_NS), to_ns(true_s, HOST_EPOCH_NS))


def interleave(*traces: Trace) -> Trace:
    merged = Trace(*(np.concatenate(columns) for columns in zip(*(vars(t).values() for t in traces), strict=True)))
    return merged.only(np.argsort(merged.arrived_ns, kind="stable"))


@dataclass(frozen=True)
class HostPair:
    """Ten probes a second from a local host to a remote one."""

    stamps_ns: tuple[Nanoseconds, Nanoseconds, Nanoseconds, Nanoseconds]
    drift_ppm: float

    def remote_ns(self, local_ns: Nanoseconds) -> Nanoseconds:
        return to_ns(host_seconds((local_ns - HOST_EPOCH_NS) / 1e9, -self.drift_ppm), DEVICE_EPOCH_NS)


def probe_hosts(
    out: Link,
    back: Link,
    duration_s: float,
    seed: int,
    drift_ppm: float = 100,
    outage_s: tuple[float, float] = (0, 0),
) -> HostPair:
    rng = np.random.default_rng(seed)
    sent_s = np.arange(round(duration_s * 10)) / 10
    sent_s = sent_s[(sent_s < outage_s[0]) | (sent_s >= outage_s[1])]
    there_s = out(sent_s + 1e-4, rng)
    left_s = there_s + rng.uniform(2e-5, 2e-3, len(sent_s))
    back_s = back(left_s + 1e-4, rng)
    there_ns, left_ns = (to_ns(host_seconds(s, -drift_ppm), DEVICE_EPOCH_NS) for s in (there_s, left_s))
    return HostPair((to_ns(sent_s, HOST_EPOCH_NS), there_ns, left_ns, to_ns(back_s, HOST_EPOCH_NS)), drift_ppm)


def quiet(sent_s: Seconds, rng: np.random.Generator) -> Seconds:
    return sent_s + rng.gamma(2, 5e-5, len(sent_s))


def uniform_jitter(sent_s: Seconds, rng: np.random.Generator) -> Seconds:
    """10 ms, give or take 5."""
    return sent_s + rng.uniform(5e-3, 15e-3, len(sent_s))


def gamma_jitter(sent_s: Seconds, rng: np.random.Generator) -> Seconds:
    """5 ms on average."""
    return sent_s + rng.gamma(2, 2.5e-3, len(sent_s))


def uncounted(
    link: Link, packet_hz: float, samples: int, kept: NDArray[np.bool_], seed: int, drift_ppm: float = 35
) -> tuple[Nanoseconds, Nanoseconds, Nanoseconds, Nanoseconds]:
    """Position, count, arrival, and the samples truly lost before each packet that was kept."""
    rows = np.flatnonzero(kept)
    arrived_ns = trace_of(rows / packet_hz, link, seed, drift_ppm).arrived_ns
    count = np.full(len(rows), samples)
    return np.cumsum(count) - count, count, arrived_ns, np.append(0, np.diff(rows) - 1) * samples

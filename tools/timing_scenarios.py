"""Seeded devices that misbehave at random, with the true time of every sample."""

from dataclasses import dataclass

import numpy as np

from rigrec.model.stream import Counter, DeviceClock, StreamInfo

LEAD_S = 1.0
"""A device streams for this long before the take starts, and after it stops."""


@dataclass
class Scenario:
    """The arrays have one row a packet that the device produced. Times are seconds from the take's start."""

    info: StreamInfo
    duration_s: float
    behaviours: list[str]
    true_s: np.ndarray
    """One column for each sample of a packet."""
    arrived_s: np.ndarray
    is_delivered: np.ndarray
    ticks: np.ndarray | None
    counter: np.ndarray | None
    run: np.ndarray


def generate_scenario(seed):
    rng = np.random.default_rng(seed)
    rate_hz, packet_samples = rng.choice(
        [(10, 1), (25, 1), (50, 1), (50, 1), (100, 1), (200, 1), (800, 1), (52, 8), (200, 4), (1000, 20)]
    ).tolist()
    duration_s = rng.uniform(15, 25 if rate_hz == 800 else 90)
    behaviours = [f"{rate_hz} Hz x{packet_samples}", f"{duration_s:.0f} s"]
    true_s = generate_sample_times(rng, rate_hz, packet_samples, duration_s, behaviours)
    sent_s = true_s[:, -1]
    is_delivered = generate_losses(rng, sent_s, duration_s, behaviours)

    reset_row = len(sent_s)
    run = np.ones(len(sent_s), np.int64)
    if rng.random() < 0.12:
        reset_s = rng.uniform(0.1, 0.9) * duration_s
        reset_row = int(np.searchsorted(sent_s, reset_s))
        is_delivered &= (sent_s >= reset_s) | (sent_s < reset_s - rng.uniform(0.2, 2))
        run[reset_row:] += rng.integers(2)
        behaviours.append(f"reset@{reset_s:.1f}")

    clock, ticks = generate_clock(rng, sent_s, reset_row, duration_s, behaviours)
    counter, counter_values = generate_counter(rng, len(sent_s), packet_samples, reset_row, behaviours)
    arrived_s = np.full(len(sent_s), np.nan)
    arrived_s[is_delivered] = generate_arrivals(rng, sent_s[is_delivered], duration_s, behaviours)
    info = StreamInfo("x", dtype="int64", rate_hz=rate_hz, clock=clock, counter=counter)
    return Scenario(info, duration_s, behaviours, true_s, arrived_s, is_delivered, ticks, counter_values, run)


def generate_sample_times(rng, rate_hz, packet_samples, duration_s, behaviours):
    speed = 1 + rng.uniform(-100e-6, 100e-6)
    if rng.random() < 0.35:
        speed *= rng.choice([rng.uniform(0.97, 1.03), rng.uniform(0.88, 1.12), 2 ** rng.uniform(-1, 1), 0.5, 2])
        behaviours.append(f"rate-error:{speed:.3f}")
    end_s = duration_s + LEAD_S
    period_s = 1 / (rate_hz * speed)
    times_s = np.arange(-LEAD_S - rng.random() * period_s, end_s, period_s)
    if rng.random() < 0.2:
        factor = rng.choice([0.5, 2, 0.8, 1.25, rng.uniform(0.9, 1.1)])
        before_s = times_s[times_s < rng.uniform(0.15, 0.85) * duration_s]
        times_s = np.r_[before_s[:-1], np.arange(before_s[-1], end_s, period_s / factor)]
        behaviours.append(f"rate-change:{factor:.3f}@{before_s[-1]:.1f}")
    return times_s[: len(times_s) // packet_samples * packet_samples].reshape(-1, packet_samples)


def generate_losses(rng, sent_s, duration_s, behaviours):
    is_delivered = np.ones(len(sent_s), bool)
    if rng.random() < 0.2:
        share = rng.choice([0.002, 0.02, 0.15])
        is_delivered &= rng.random(len(sent_s)) > share
        behaviours.append(f"random-loss:{share}")
    if rng.random() < 0.1:
        is_delivered[rng.integers(len(sent_s))] = False
        behaviours.append("single-loss")
    dropouts = []
    if rng.random() < 0.25:
        dropouts += [(rng.uniform(0, duration_s - 4), rng.uniform(0.1, 4)) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.1:
        dropouts.append((duration_s - rng.uniform(0.6, 2), rng.uniform(0.1, 0.5)))
    for start_s, length_s in dropouts:
        is_delivered &= (sent_s < start_s) | (sent_s > start_s + length_s)
        behaviours.append(f"dropout:{length_s:.1f}@{start_s:.1f}")
    return is_delivered


def generate_clock(rng, sent_s, reset_row, duration_s, behaviours):
    if rng.random() < 0.45:
        return None, None
    resolution_s = rng.choice([1e-6, 1e-6, 1e-6, 1e-3, 1e-3, 1e-2, 1])
    behaviours.append(f"clock:{resolution_s:g}")
    device_s = sent_s * (1 + rng.uniform(-100e-6, 100e-6)) + rng.uniform(2000, 5000)
    device_s[reset_row:] -= device_s[reset_row:][:1] - rng.random()
    if rng.random() < 0.25:
        step_s = rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 2)
        step_at_s = rng.uniform(0, duration_s)
        device_s[sent_s > step_at_s] += step_s
        behaviours.append(f"step:{step_s:.3f}@{step_at_s:.1f}")
    ticks = np.floor(device_s / resolution_s).astype(np.int64)
    if rng.random() < 0.5:  # converted to nanoseconds by the driver, which hides the resolution
        return DeviceClock(1e9), ticks * round(resolution_s * 1e9)
    return DeviceClock(1 / resolution_s, wrap=2**32), ticks % 2**32


def generate_counter(rng, packet_count, packet_samples, reset_row, behaviours):
    if rng.random() < 0.5:
        return None, None
    bits = int(rng.choice([8, 16, 32]))
    counts = "samples" if bits > 8 and rng.random() < 0.5 else "packets"
    behaviours.append(f"counter:{bits}")
    values = np.arange(packet_count) + rng.integers(2**20)
    values[reset_row:] -= values[reset_row:][:1]
    return Counter(2**bits, counts), values * (packet_samples if counts == "samples" else 1) % 2**bits


def generate_arrivals(rng, sent_s, duration_s, behaviours):
    link = rng.choice(["wire", "wire", "busy-host", "wifi", "radio"])
    behaviours.append(str(link))
    delay_s = rng.gamma(2, 1e-3 if link == "wifi" else 1.5e-4, len(sent_s))
    arrived_s = sent_s.copy()
    if link == "radio":
        interval_s = rng.choice([0.0075, 0.015, 0.03, 0.045]) * (1 + rng.uniform(-20e-6, 20e-6))
        phase = rng.random()
        event = np.ceil(sent_s / interval_s - phase) + rng.geometric(0.9, len(sent_s)) - 1
        arrived_s = (event + phase) * interval_s
        behaviours[-1] += f":{interval_s:.4f}"
    elif link == "wifi":
        start_s = rng.uniform(0, duration_s)
        delay_s += ((sent_s > start_s) & (sent_s < start_s + 5)) * rng.gamma(2, 0.015, len(sent_s))
    elif link == "busy-host":
        for start_s in rng.uniform(-LEAD_S, duration_s + LEAD_S, int(duration_s / 2)):
            arrived_s = hold_back(arrived_s, start_s, rng.uniform(0.005, 0.3), 1000)
    else:
        delay_s += (rng.random(len(sent_s)) < 0.005) * rng.uniform(0, 0.03, len(sent_s))
    if rng.random() < 0.2:
        drain_speed = rng.choice([3, 20, 1000])
        length_s = rng.uniform(0.02, 0.85) * duration_s * (1 - 1 / drain_speed)
        start_s = rng.uniform(0, duration_s - length_s / (1 - 1 / drain_speed))
        arrived_s = hold_back(arrived_s, start_s, length_s, drain_speed)
        behaviours.append(f"backlog:{length_s:.1f}x{drain_speed}@{start_s:.1f}")
    return np.maximum.accumulate(arrived_s + delay_s)


def hold_back(arrived_s, start_s, length_s, drain_speed):
    """Nothing arrives for `length_s`. The queue then drains at `drain_speed` times the usual rate."""
    drained_s = start_s + length_s + (arrived_s - start_s) / drain_speed
    return np.where(arrived_s >= start_s, np.maximum(arrived_s, drained_s), arrived_s)

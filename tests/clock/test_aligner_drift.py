"""The fit follows a drifting crystal through each kind of link, and knows how well."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from clock.aligner_links import HOST_EPOCH_NS, Trace, interleave, loaded, radio, simulate, trace_of, wire

from rigrec.clock.aligner import fit


def p99_ms(trace: Trace) -> float:
    fitted = fit(trace.device_ns, trace.arrived_ns)
    assert not fitted.epoch.any()
    return float(np.percentile(trace.error_ms(fitted.host_ns), 99))


@pytest.mark.parametrize(
    ("link", "rate_hz", "limit_ms"),
    [
        pytest.param(wire, 30, 0.03, id="wire"),
        pytest.param(wire, 0.2, 0.2, id="slow sensor"),
        pytest.param(radio(0.03), 1.7, 0.4, id="radio"),
        pytest.param(radio(0.0075), 52, 0.1, id="quick radio"),
        pytest.param(radio(0.03), 25, 0.4, id="radio beating by 10 ms"),
        pytest.param(radio(0.05), 100, 0.4, id="radio with five packets an event"),
    ],
)
def test_follows_warm_up_and_wander_for_an_hour(link, rate_hz, limit_ms):
    assert p99_ms(simulate(link, rate_hz, 3600)) < limit_ms


@pytest.mark.parametrize("drift_ppm", [-50_000, -1000, 0, 1000, 50_000])
def test_measures_drift_on_a_loaded_host(drift_ppm):
    trace = simulate(loaded, 33, 15, drift_ppm=drift_ppm)
    fitted = fit(trace.device_ns, trace.arrived_ns)
    assert trace.error_ms(fitted.host_ns).max() < 0.1
    assert fitted.drift_ppm == pytest.approx(drift_ppm, abs=15)
    assert fitted.rate == pytest.approx(1 / (1 + drift_ppm * 1e-6), abs=15e-6)


def test_follows_an_oscillator_far_worse_than_a_crystal():
    trace = simulate(wire, 50, 1200)
    wobble_ns = (5e6 * np.sin(trace.elapsed_s / 50)).astype(np.int64)  # 100 ppm each way
    assert p99_ms(replace(trace, device_ns=trace.device_ns + wobble_ns)) < 0.3


def test_a_short_noisy_trace_is_not_given_a_slope():
    def noisy(sent_s, rng):
        return sent_s + rng.gamma(2, 1e-3, len(sent_s))

    traces = [simulate(noisy, 10, 2, seed, drift_ppm=10) for seed in range(30)]
    # Least squares would be about 400 ppm off.
    assert np.median([abs(fit(t.device_ns, t.arrived_ns).drift_ppm) for t in traces]) < 60


@pytest.mark.parametrize(
    ("link", "rate_hz", "duration_s"),
    [(wire, 33, 15), (loaded, 50, 120), (wire, 0.2, 900), (radio(0.045), 7, 900)],
)
def test_uncertainty_covers_the_error_without_being_much_wider(link, rate_hz, duration_s):
    ratios = []
    for seed in range(12):
        trace = simulate(link, rate_hz, duration_s, seed)
        fitted = fit(trace.device_ns, trace.arrived_ns)
        ratios.append(trace.error_ms(fitted.host_ns) * 1e6 / fitted.uncertainty_ns)
    assert 0.2 < np.percentile(ratios, 95) < 1


def test_uncertainty_admits_a_sawtooth_whose_tip_was_never_seen():
    trace = simulate(radio(0.04), 25, 200, seed=2)
    fitted = fit(trace.device_ns, trace.arrived_ns)
    error_ms = trace.error_ms(fitted.host_ns)
    assert error_ms.max() > 1
    assert np.mean(error_ms * 1e6 < fitted.uncertainty_ns) > 0.95


def test_uncertainty_includes_the_rounding_of_stamps():
    trace = simulate(wire, 33.3, 60)
    fitted = fit(trace.device_ns // 10**6 * 10**6, trace.arrived_ns)
    assert np.mean(trace.error_ms(fitted.host_ns) * 1e6 < fitted.uncertainty_ns) > 0.95
    assert fitted.uncertainty_ns.max() < 0.7e6


def test_uncertainty_admits_frozen_stamps():
    trace = simulate(wire, 50, 60)
    fitted = fit(np.zeros(3000, np.int64), trace.arrived_ns)
    assert np.mean(np.abs(fitted.host_ns - trace.true_ns) < fitted.uncertainty_ns) > 0.95


@pytest.mark.parametrize("speed", [1e-3, 0.92, 1.08, 1.3, 1000])
def test_a_clock_at_any_speed_is_fitted_at_that_speed(speed):
    trace = simulate(wire, 50, 60)
    fitted = fit((np.arange(3000) * 2e7 * speed).astype(np.int64), trace.arrived_ns)
    assert np.abs(fitted.host_ns - trace.true_ns).max() < 50_000
    assert np.mean(trace.error_ms(fitted.host_ns) * 1e6 < fitted.uncertainty_ns) > 0.95
    assert 1 + fitted.drift_ppm * 1e-6 == pytest.approx(speed, rel=1e-4)


def test_jitter_is_the_spread_of_the_delay():
    trace = simulate(lambda sent_s, rng: sent_s + rng.normal(0.01, 1e-3, len(sent_s)), 50, 60)
    assert fit(trace.device_ns, trace.arrived_ns).jitter_ns == pytest.approx(1e6, rel=0.1)


@pytest.mark.parametrize("link", [loaded, radio(0.015)])
def test_times_follow_the_stamps_and_precede_arrival(link):
    trace = interleave(simulate(link, 100, 60), simulate(link, 20, 60, latency_s=0.2))
    host_ns = fit(trace.device_ns, trace.arrived_ns).host_ns
    order = np.argsort(trace.device_ns, kind="stable")
    assert np.array_equal(np.sign(np.diff(host_ns[order])), np.sign(np.diff(trace.device_ns[order])))
    assert (host_ns <= trace.arrived_ns + 1).all()


def test_sparse_events_share_one_fit():
    assert p99_ms(trace_of(np.sort(np.random.default_rng(0).uniform(0, 600, 30)), wire, 0)) < 0.3


@pytest.mark.parametrize("count", range(7))
def test_a_handful_of_packets(count):
    trace = simulate(wire, 0.2, 60).only(np.arange(count))
    fitted = fit(trace.device_ns, trace.arrived_ns)
    assert len(fitted.host_ns) == len(fitted.rate) == count
    assert not fitted.epoch.any()
    assert (np.abs(fitted.host_ns - trace.true_ns) < 2e6).all()
    assert (fitted.uncertainty_ns > 0).all()


def test_sample_numbers_near_two_to_the_32_map_within_a_microsecond():
    device_ns = (2**32 + np.arange(0, 10**8, 10**4)) * 62_500
    true_ns = HOST_EPOCH_NS + (device_ns - device_ns[0]) // 20_000 * 20_001
    assert np.abs(fit(device_ns, true_ns).host_ns - true_ns).max() < 1000


def test_fitting_loads_no_slow_module():
    program = (
        "import sys, numpy as np; from rigrec.clock.aligner import align; before = set(sys.modules);"
        "align(np.arange(999) * 10**7, np.arange(999) * 10**7 + np.arange(999) % 7 * 10**5);"
        "print(*({'scipy'} & set(sys.modules)), *({'numpy.ma'} & set(sys.modules) - before))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


def test_a_host_that_polls_every_millisecond():
    def polled(sent_s, rng):
        return np.ceil(sent_s * 1e3) / 1e3 + rng.gamma(2, 3e-5, len(sent_s))

    assert p99_ms(simulate(polled, 100, 1800, drift_ppm=10)) < 0.15


def test_firmware_that_takes_a_varying_time_to_reach_the_radio():
    def hesitant(sent_s, rng):
        return radio(0.03)(sent_s + rng.uniform(0, 3e-3, len(sent_s)), rng)

    assert p99_ms(simulate(hesitant, 25, 3600)) < 1


def test_a_radio_that_reconnects_with_another_interval_stays_within_a_tooth():
    def reconnecting(sent_s, rng):
        parts = zip(np.array_split(sent_s, 4), (0.03, 0.03, 0.045, 0.03), strict=True)
        return np.concatenate([radio(interval_s)(part_s, rng) for part_s, interval_s in parts])

    trace = simulate(reconnecting, 25, 3600)
    assert p99_ms(trace) < 5
    assert measure_coverage(trace) > 0.95


def measure_coverage(trace: Trace) -> float:
    fitted = fit(trace.device_ns, trace.arrived_ns)
    return float(np.mean(trace.error_ms(fitted.host_ns) * 1e6 <= fitted.uncertainty_ns))


@pytest.mark.parametrize("intervals_s", [(0.03, 0.045), (0.015, 0.05, 0.05), (0.045, 0.045, 0.045, 0.0075)])
@pytest.mark.parametrize("seed", range(3))
def test_uncertainty_covers_a_change_of_the_radio_interval(intervals_s, seed):
    def reconnecting(sent_s, rng):
        parts = zip(np.array_split(sent_s, len(intervals_s)), intervals_s, strict=True)
        return np.concatenate([radio(interval_s)(part_s, rng) for part_s, interval_s in parts])

    assert measure_coverage(simulate(reconnecting, 25, 900, seed)) > 0.95


@pytest.mark.parametrize(
    ("poll_s", "duration_s", "drift_ppm"),
    [(1e-3, 20, 20), (1e-3, 60, 20), (1e-3, 60, -30), (1e-3, 600, 4), (4e-3, 200, 30), (10e-3, 400, 35)],
)
def test_uncertainty_covers_a_polling_beat_with_fewer_than_two_jumps(poll_s, duration_s, drift_ppm):
    def polled(sent_s, rng):
        return np.ceil(sent_s / poll_s) * poll_s + rng.gamma(2, 3e-5, len(sent_s))

    assert measure_coverage(simulate(polled, 50, duration_s, drift_ppm=drift_ppm)) > 0.95

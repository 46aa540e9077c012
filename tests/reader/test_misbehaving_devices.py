"""Devices whose rate, clock or link is not what the rig file says. Each sample's value is its index."""

import numpy as np
import pytest
from check_timing import print_summary, score_scenario
from takes import ZERO_NS, batches, write_take
from timing_scenarios import generate_scenario, hold_back

from rigrec.model.stream import Counter, DeviceClock, StreamInfo

MICROSECONDS = DeviceClock(1e6)


def deliver(sent_s):
    return np.maximum.accumulate(sent_s + np.random.default_rng(0).gamma(2, 1e-4, len(sent_s)))


def record(
    directory, true_s, indexes=None, *, ticks=None, counter_values=None, arrived_s=None, records=(), **descriptor
):
    """The take ends half a period before the last sample."""
    indexes = np.arange(len(true_s)) if indexes is None else indexes
    info = StreamInfo("x", dtype="int64", **descriptor)
    if info.counter and counter_values is None:
        counter_values = indexes
    arrived_s = deliver(true_s[indexes]) if arrived_s is None else arrived_s
    entries = batches(info, arrived_s, indexes, None if ticks is None else ticks[indexes], counter_values)
    return write_take(directory, entries, true_s[-2:].mean(), records=records)["d/x"]


def assert_times(stream, true_s, indexes=None, *, limit_s=1e-3):
    """Every sample is read, within the limit, and 95% of them within their uncertainty."""
    times_s, values = stream.read()
    assert values[:, 0].tolist() == list(range(len(true_s)) if indexes is None else indexes)[:-1]
    error_s = np.abs(times_s - true_s[values[:, 0]])
    assert error_s.max() < limit_s
    assert np.mean(error_s <= stream.uncertainty() + 2e-5) > 0.95  # 20 µs is the link's smallest delay


def sample_at(*parts):
    """The times of a device that runs at each (rate in Hz, duration in s) in turn."""
    periods_s = np.concatenate([np.full(round(rate_hz * duration_s), 1 / rate_hz) for rate_hz, duration_s in parts])
    return 3e-4 + np.cumsum(periods_s) - periods_s[0]


@pytest.mark.parametrize("pattern", ["random", "periodic"])
def test_frequent_losses_without_a_counter_are_listed_and_not_interpolated(tmp_path, pattern):
    true_s = sample_at((50, 40))
    is_lost = np.random.default_rng(1).random(2000) < 0.15 if pattern == "random" else np.arange(2000) % 7 == 3
    is_lost[:5] = is_lost[-5:] = False
    indexes = np.flatnonzero(~is_lost)
    stream = record(tmp_path, true_s, indexes, rate_hz=50)
    assert (stream.completeness, stream.lost) == ("incomplete", is_lost.sum())
    assert_times(stream, true_s, indexes)
    column = stream.session.resample(["d/x"], 200).iloc[:, 0]
    assert column.iloc[np.rint(true_s[is_lost] * 200).astype(int) + 1].isna().all()


@pytest.mark.parametrize(("rate_hz", "limit_s"), [(50, 1e-3), (2000, 2e-3)])
@pytest.mark.parametrize("before_end_s", [0.8, 2.5])
def test_dropout_in_the_last_seconds_without_a_counter_is_a_gap(tmp_path, rate_hz, limit_s, before_end_s):
    true_s = sample_at((rate_hz, 12))
    first = len(true_s) - round(before_end_s * rate_hz)
    indexes = np.r_[0:first, first + round(0.4 * rate_hz) : len(true_s)]
    stream = record(tmp_path, true_s, indexes, rate_hz=rate_hz)
    assert [gap.lost for gap in stream.gaps] == [pytest.approx(0.4 * rate_hz, rel=0.003)]
    assert_times(stream, true_s, indexes, limit_s=limit_s)


@pytest.mark.parametrize("counter", [None, Counter()])
@pytest.mark.parametrize("true_hz", [46, 54, 54.5, 25, 130])
def test_wrong_nominal_rate_is_measured(tmp_path, true_hz, counter):
    true_s = sample_at((true_hz, 45))
    stream = record(tmp_path, true_s, rate_hz=50, counter=counter)
    assert stream.completeness == ("complete" if counter else "unverified")
    assert stream.timing.rate_hz == pytest.approx(true_hz, rel=1e-4)
    assert "not its nominal 50 Hz" in stream.timing.notices[0]
    assert_times(stream, true_s)


@pytest.mark.parametrize("nominal_hz", [40, 100])
def test_dropout_is_a_gap_when_the_nominal_rate_is_wrong(tmp_path, nominal_hz):
    true_s = sample_at((50, 13))
    indexes = np.r_[0:250, 400:650]
    stream = record(tmp_path, true_s, indexes, rate_hz=nominal_hz)
    assert [gap.lost for gap in stream.gaps] == [150]
    assert_times(stream, true_s, indexes)


@pytest.mark.parametrize("counter", [None, Counter()])
@pytest.mark.parametrize("clock", [None, MICROSECONDS])
@pytest.mark.parametrize("later_hz", [25, 40, 100])
def test_change_of_rate_is_followed_and_is_no_loss(tmp_path, later_hz, clock, counter):
    true_s = sample_at((50, 16), (later_hz, 12))
    ticks = np.rint(true_s * 1e6) if clock else None
    stream = record(tmp_path, true_s, ticks=ticks, rate_hz=50, clock=clock, counter=counter)
    assert stream.completeness == ("complete" if counter else "unverified")
    assert "its rate changed" in stream.timing.notices[0]
    assert_times(stream, true_s)


@pytest.mark.parametrize(("rate_hz", "resolution_ns"), [(800, 10**6), (10, 10**9), (150, 10**7)])
def test_clock_coarser_than_the_period_shows_no_false_gaps(tmp_path, rate_hz, resolution_ns):
    true_s = sample_at((rate_hz, 15))
    ticks = (true_s * 1e9 + 123_456).astype(np.int64) // resolution_ns * resolution_ns
    stream = record(tmp_path, true_s, ticks=ticks, rate_hz=rate_hz, clock=DeviceClock(1e9))
    assert (stream.gaps, stream.completeness) == ([], "unverified")
    assert "too coarse" in stream.completeness_reason
    assert_times(stream, true_s)


def test_events_with_whole_seconds_are_no_worse_than_their_arrival(tmp_path):
    true_s = 1 + np.cumsum(np.random.default_rng(0).exponential(0.7, 400))
    stream = record(tmp_path, true_s, ticks=np.floor(true_s), clock=DeviceClock(1))
    assert_times(stream, true_s, limit_s=2e-3)


@pytest.mark.parametrize("drain_speed", [5, 100, 10_000])
def test_clock_is_kept_through_a_backlog_of_most_of_the_take(tmp_path, drain_speed):
    true_s = sample_at((20, 32))
    arrived_s = deliver(hold_back(true_s, 1, 22, drain_speed))
    descriptor = {"rate_hz": 20, "clock": DeviceClock(1000), "counter": Counter()}
    stream = record(tmp_path, true_s, ticks=np.rint(true_s * 1e3), arrived_s=arrived_s, **descriptor)
    assert (stream.timing.basis, stream.completeness) == ("device clock", "complete")
    assert_times(stream, true_s)
    assert stream.uncertainty().max() < 0.01


@pytest.mark.parametrize("step_s", [-0.5, -0.03, 0.5])
def test_timestamps_that_step_while_the_probed_clock_does_not(tmp_path, step_s):
    true_s = sample_at((100, 12))
    is_stepped = np.arange(1200) >= 500
    ticks = np.rint((true_s + 900 + step_s * is_stepped) * 1e6)
    probes = [
        {"kind": "probe", "device": "d", "clock": "device", "ticks": 900 * 10**6 + time_us}
        | {"at_ns": ZERO_NS + (time_us - 50) * 1000, "received_ns": ZERO_NS + (time_us + 50) * 1000}
        for time_us in range(100_003, 12_000_000, 500_001)
    ]
    stream = record(
        tmp_path,
        true_s,
        ticks=ticks,
        counter_values=np.arange(1200) + round(max(step_s, 0) * 100) * is_stepped,
        records=probes,
        rate_hz=100,
        clock=MICROSECONDS,
        counter=Counter(wrap=None, counts="samples", is_derived=True),
    )
    assert stream.gaps == []
    assert_times(stream, true_s)


def test_overlapping_timestamps_keep_the_order_of_the_counter(tmp_path):
    true_s = sample_at((100, 10))
    ticks = np.rint((true_s - 0.025 * (np.arange(1000) % 50 == 20)) * 1e6)
    stream = record(tmp_path, true_s, ticks=ticks, rate_hz=100, clock=MICROSECONDS, counter=Counter())
    assert stream.read()[1][:, 0].tolist() == list(range(999))
    assert stream.gaps == []


@pytest.mark.parametrize("clock", [None, MICROSECONDS])
def test_counter_does_not_overrule_a_hole(tmp_path, clock):
    true_s = sample_at((30, 30))
    indexes = np.r_[0:300, 301:600, 624:900]
    ticks = np.rint(true_s * 1e6) if clock else None
    counter_values = np.arange(len(indexes))
    stream = record(
        tmp_path,
        true_s,
        indexes,
        ticks=ticks,
        counter_values=counter_values,
        rate_hz=30,
        clock=clock,
        counter=Counter(),
    )
    assert [(gap.lost, gap.exact) for gap in stream.gaps] == [(1, False), (24, False)]
    assert_times(stream, true_s, indexes)


def test_random_scenarios_meet_the_targets():
    assert print_summary([score_scenario(generate_scenario(seed)) for seed in range(200)])

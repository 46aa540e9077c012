"""Devices whose true sample times are known, and the wrong-time reports of other recorders' users."""

import numpy as np
import pytest
from takes import UTC_NS, ZERO_NS, batches, write_take

from rigrec.clock.aligner import fit
from rigrec.model.stream import Counter, DeviceClock, StreamInfo


def link(true_s, seed=0):
    return np.maximum.accumulate(true_s + np.random.default_rng(seed).gamma(2, 1e-4, len(true_s)))


def record(folder, numbers, true_s, *, ticks=None, counter=None, duration_s=None, **described):
    """One sample a packet, holding its number."""
    info = StreamInfo("x", dtype="int64", **described)
    entries = batches(info, link(true_s), numbers, ticks, counter)
    return write_take(folder, entries, duration_s or true_s[-1] - 1e-3)["d/x"]


def error_s(stream, numbers, true_s):
    times_s, values = stream.read()
    return np.abs(times_s - true_s[np.searchsorted(numbers, values[:, 0])]).max()


@pytest.mark.parametrize("has", ["clock", "counter", "both", "nothing"])
def test_a_lost_frame_and_a_long_hole_are_listed_and_shift_nothing(tmp_path, has):
    numbers = np.setdiff1d(np.arange(1800), [400, *range(900, 1200)])
    true_s = 0.01 + numbers / 30 / 1.0003
    clock = {"clock": DeviceClock(1e6, wrap=2**24), "ticks": (numbers * 10**6 // 30 + 99) % 2**24}
    counter = {"counter": numbers % 256}
    info = StreamInfo(
        "x",
        dtype="int64",
        rate_hz=30,
        clock=clock["clock"] if has in ("clock", "both") else None,
        counter=Counter(wrap=256) if has in ("counter", "both") else None,
    )
    stamps = clock["ticks"] if info.clock else None, counter["counter"] if info.counter else None
    stream = write_take(tmp_path, batches(info, link(true_s), numbers, *stamps), 59)["d/x"]
    assert [(gap.lost, gap.exact) for gap in stream.gaps] == [(1, has != "nothing"), (300, has != "nothing")]
    assert (stream.gaps[1].start, stream.gaps[1].stop) == pytest.approx((30.001, 39.998), abs=2e-3)
    assert error_s(stream, numbers, true_s) < 1e-3
    assert stream.timing.drift_ppm == pytest.approx(300, abs=20)


@pytest.mark.parametrize("step_s", [-1000, -2, 2, 1.7e9])
def test_each_side_of_a_reset_or_step_is_mapped_on_its_own(tmp_path, step_s):
    numbers = np.arange(3000)
    true_s = 0.005 + numbers / 100
    ticks = np.rint((numbers / 100 + 5000 + step_s * (numbers >= 1300)) * 1e6)
    stream = record(tmp_path, numbers, true_s, ticks=ticks, rate_hz=100, clock=DeviceClock(1e6))
    assert stream.gaps == []
    assert error_s(stream, numbers, true_s) < 1e-3


def test_a_wrong_rate_or_time_unit_leaves_arrival_times_and_says_so(tmp_path):
    numbers = np.arange(200)
    true_s = np.cumsum(np.random.default_rng(1).exponential(1 / 0.6, 200))
    sparse = record(tmp_path / "a", numbers, true_s, rate_hz=10_000)
    wrong_unit = record(tmp_path / "b", numbers, true_s, ticks=np.rint(true_s * 1e3), clock=DeviceClock(1e6))
    for stream, notice in ((sparse, "nominal 10000 Hz"), (wrong_unit, "0.001 times")):
        assert error_s(stream, numbers, true_s) < 2e-3
        assert stream.timing.basis == "arrival"
        assert notice in stream.timing.notices[0]


@pytest.mark.parametrize("bursts", range(6, 20))
def test_a_short_trace_of_bursts_keeps_its_clock(bursts):
    device_ns = np.arange(16 * bursts) * 20_000_000
    assert fit(device_ns, np.repeat(device_ns[15::16], 16)).rate == pytest.approx(1, abs=0.01)


def test_late_repeated_and_lost_datagrams_come_out_ordered_unique_and_counted(tmp_path):
    numbers = np.r_[0:100, 101, 100, 102:200, 199, 200:300, 305:600]
    info = StreamInfo("x", dtype="int64", rate_hz=100, clock=DeviceClock(1000), counter=Counter())
    arrived_s = link(np.maximum.accumulate(numbers / 100 + 0.005))
    stream = write_take(tmp_path, batches(info, arrived_s, numbers, numbers * 10, numbers), 5.9)["d/x"]
    assert list(stream.read()[1][:, 0]) == [*range(300), *range(305, 590)]
    assert ([gap.lost for gap in stream.gaps], stream.timing.duplicates) == ([5], 1)


@pytest.mark.parametrize("stamp_at", ["first", "last"])
def test_packets_are_spread_from_the_sample_that_is_stamped_at_the_true_rate(tmp_path, stamp_at):
    numbers = np.delete(np.arange(4000).reshape(-1, 8), [200], axis=0)
    true_s = 0.001 + numbers / 50.25  # sold as 52 Hz
    ticks = np.rint(true_s[:, 0 if stamp_at == "first" else -1] * 1e3) + 2**32 - 9000
    info = StreamInfo("x", dtype="int64", rate_hz=52, clock=DeviceClock(1000, wrap=2**32), stamp_at=stamp_at)
    stream = write_take(tmp_path, batches(info, link(true_s[:, -1]), numbers, ticks % 2**32), 79)["d/x"]
    assert [gap.lost for gap in stream.gaps] == [8]
    assert error_s(stream, numbers.ravel(), true_s.ravel()) < 1.2e-3  # the ticks are whole milliseconds


def test_streams_share_a_fit_and_probes_or_the_rig_file_remove_the_constant_delay(tmp_path):
    true_s, clock = 0.01 + np.arange(2000) / 100, DeviceClock(1e6)
    ticks = np.rint(true_s * 1e6) + 12345

    def entries():
        for name, delay_s in (("quick", 0.02), ("slow", 0.15)):
            yield from batches(StreamInfo(name, rate_hz=100, clock=clock), link(true_s + delay_s), true_s, ticks)

    probes = [
        {"kind": "probe", "device": "d", "clock": "device", "ticks": us + 12345}
        | {"at_ns": ZERO_NS + us * 1000 - 20_000_000, "received_ns": ZERO_NS + us * 1000 + 20_000_000}
        for us in np.cumsum(np.random.default_rng(0).integers(900_000, 1_100_000, 20)).tolist()
    ]
    plain = write_take(tmp_path / "a", entries(), 19)
    probed = write_take(tmp_path / "b", entries(), 19, records=probes)
    stated = write_take(tmp_path / "c", entries(), 19, devices={"delay_s": 0.02})
    for session, delay_s in ((plain, 0.02), (probed, 0), (stated, 0)):
        times_s, values = session["d/slow"].read()
        assert times_s - values[:, 0] == pytest.approx(delay_s, abs=3e-4)
        assert session["d/slow"].timing.delay_known == (not delay_s)


def test_a_counter_that_pauses_while_disconnected_is_no_excuse_to_close_the_gap(tmp_path):
    info, true_s = StreamInfo("x", rate_hz=100, counter=Counter()), np.r_[0.005:10:0.01, 14.005:15:0.01]
    runs = [
        batches(info, link(true_s[p]), true_s[p], None, np.arange(1100)[p], run=p.start)
        for p in (slice(0, 1000), slice(1000, None))
    ]
    stream = write_take(tmp_path, [*runs[0], *runs[1]], 14.9)["d/x"]
    assert [(gap.lost, gap.exact) for gap in stream.gaps] == [(400, False)]
    assert stream.times() == pytest.approx(stream.read()[1][:, 0], abs=1e-3)


def test_the_timeline_runs_at_utcs_rate_through_a_step_and_a_suspend(tmp_path):
    def readings(host_s):
        asleep_s = 50 * (host_s > 300.5)
        return host_s * 1.0001 + asleep_s - 3600 * (host_s > 100), asleep_s

    info = StreamInfo("x", kind="events")
    session = write_take(tmp_path, batches(info, [10, 200, 400], [1, 2, 3]), 500, readings=readings)
    assert session["d/x"].times() == pytest.approx([10.001, 200.02, 450.04], abs=1e-5)
    assert np.isnan(session["d/x"].uncertainty()).all()
    assert session.started_ns == UTC_NS


def test_a_stream_that_changes_its_layout_goes_on_under_another_name(tmp_path):
    one, two = StreamInfo("x", kind="events"), StreamInfo("x", kind="events", channels=["a", "b"])
    session = write_take(tmp_path, [*batches(one, [1], [5]), *batches(two, [2], [[6, 7]], run=2)], 3)
    assert [stream.read()[1].tolist() for stream in session.values()] == [[[5]], [[6, 7]]]
    assert list(session) == ["d/x", "d/x~2"]


def test_one_sample_or_none_is_no_trouble(tmp_path):
    clocked = StreamInfo("clocked", rate_hz=0.2, clock=DeviceClock(1000), counter=Counter())
    entries = [*batches(clocked, [1], [5], [77], [3]), *batches(StreamInfo("early", rate_hz=10), [-5], [5])]
    session = write_take(tmp_path, entries, 3)
    assert (session["d/clocked"].times(), session["d/clocked"].gaps) == (pytest.approx([1]), [])
    assert (len(session["d/early"]), session["d/early"].lost) == (0, pytest.approx(30, abs=1))


def test_a_burst_at_connection_does_not_tilt_a_short_take(tmp_path):
    # B-frames arrive after the frame that follows them, and FFmpeg hands over the first 0.9 s at once.
    groups = np.split(np.arange(165), np.cumsum(np.tile([3, 3, 3, 3, 2, 1], 11))[:-1])
    order, due_s = np.concatenate([np.roll(group, 1) for group in groups]), np.arange(165) / 30
    arrived_s = link(np.maximum(due_s + 0.07, 0.95))
    info = StreamInfo("x", dtype="int64", rate_hz=30, clock=DeviceClock(90_000))
    stream = write_take(tmp_path, batches(info, arrived_s, order, order * 3000), 5)["d/x"]
    assert abs(stream.timing.drift_ppm) < 300
    assert stream.timing.basis == "device clock"
    assert np.all(np.diff(stream.read()[1][:, 0]) == 1)

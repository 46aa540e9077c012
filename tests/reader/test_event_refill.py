"""Refills of heartbeats, which have no stamps, from a log whose signal places them."""

import numpy as np
import pytest
import takes
from hypothesis import given, settings
from hypothesis import strategies as st

import rigrec
from rigrec.driver import DeviceClock, Log, LoggedStream, StreamInfo
from rigrec.refill.merging import merge
from rigrec.storage.journal import append_edit
from rigrec.study.rights.redaction import redact

SECONDS, RATE_HZ, LATE_S = 40, 10, 0.05
SIGNAL_S = np.arange((SECONDS + 4) * RATE_HZ) / RATE_HZ
SIGNAL = np.random.default_rng(0).normal(size=(len(SIGNAL_S), 1))
BEATS_S = np.arange(0.3, SECONDS + 3.5, 0.8)
"""On the device's clock, which reads 2 s at the take's start."""
IN_TAKE = (BEATS_S > 2) & (BEATS_S < SECONDS + 2)
INTERVALS = np.random.default_rng(1).integers(798, 803, (len(BEATS_S), 1))
"""So few values that neighbours are often equal."""


def record(folder, outages=(), lost=(), arrived_s=BEATS_S - 2 + LATE_S):
    """Each outage ends a connection. The beats that are `lost` go unnoticed."""
    signal = StreamInfo("x", dtype="float64", rate_hz=RATE_HZ, clock=DeviceClock(1000))
    beats, entries = StreamInfo("rr", kind="events", dtype="uint16"), []
    for run, (low_s, high_s) in enumerate(np.reshape([-9, *np.ravel(outages), 99], (-1, 2)), 1):
        sent = (low_s <= SIGNAL_S - 2) & (high_s > SIGNAL_S - 2)
        entries += takes.batches(signal, SIGNAL_S[sent] - 2, SIGNAL[sent], np.rint(SIGNAL_S[sent] * 1000), run=run)
        sent = np.setdiff1d(np.flatnonzero((arrived_s >= low_s) & (arrived_s < high_s)), list(lost))
        entries += takes.batches(beats, arrived_s[sent], INTERVALS[sent], run=run)
    takes.write_take(folder, entries, SECONDS, devices={"refill": "download"})
    for span in outages:
        for kind, at_s in zip(("outage", "outage_over"), span, strict=True):
            stamp = {"host": "local", "boot": "b", "at_ns": takes.ZERO_NS + round(at_s * 1e9)}
            append_edit(folder, kind, device="d", cause="silent", **stamp)
    return rigrec.open(folder)["d/rr"]


def refill(folder, until_s=np.inf):
    streams = {
        "x": LoggedStream(SIGNAL[until_s > SIGNAL_S], SIGNAL_S[until_s > SIGNAL_S], same_clock=True),
        "rr": LoggedStream(INTERVALS[until_s > BEATS_S], BEATS_S[until_s > BEATS_S]),
    }
    merge(rigrec.open(folder), "d", Log(streams), "the log")
    return rigrec.open(folder)["d/rr"]


def assert_whole(stream):
    times_s, values = stream.read()
    assert stream.gaps == []
    assert np.array_equal(values, INTERVALS[IN_TAKE])
    assert times_s[stream.refilled()] == pytest.approx(BEATS_S[IN_TAKE][stream.refilled()] - 2, abs=1e-3)


@pytest.mark.parametrize("outages", [[(10, 25)], [(5.6, 6.1), (20, 23)], [(0.1, 6)], [(33, 50)]])
def test_beats_come_back_and_their_gap_goes(tmp_path, outages):
    assert record(tmp_path, outages).gaps
    assert_whole(refill(tmp_path))
    files = sorted(tmp_path.rglob("*.mcap"))
    assert_whole(refill(tmp_path))
    assert sorted(tmp_path.rglob("*.mcap")) == files


@settings(max_examples=15)
@given(st.sets(st.integers(0, len(BEATS_S) - 1), max_size=6))
def test_beats_that_nobody_missed_come_back_too(tmp_path_factory, lost):
    folder = tmp_path_factory.mktemp("take")
    record(folder, lost=lost)
    assert_whole(refill(folder))


def test_beats_that_arrive_late_in_a_burst_are_not_doubled(tmp_path):
    arrived_s = BEATS_S - 2 + LATE_S
    record(tmp_path, arrived_s=np.where((arrived_s > 10) & (arrived_s < 13.5), 13.5, arrived_s))
    stream = refill(tmp_path)
    assert_whole(stream)
    assert not stream.refilled().any()


def test_a_log_that_ends_within_the_gap_leaves_the_rest(tmp_path):
    record(tmp_path, [(10, 25)])
    stream = refill(tmp_path, until_s=20)
    [gap] = stream.gaps
    assert (gap.start, gap.stop) == pytest.approx((17.9, 25), abs=0.01)
    assert stream.refilled().sum() == 10


@pytest.mark.parametrize("redacts_first", [True, False])
def test_redacted_beats_stay_out(tmp_path, redacts_first):
    record(tmp_path, [(10, 25)])
    steps = [lambda: redact(tmp_path, 14, 18, None, apply=True), lambda: refill(tmp_path)]
    for step in steps if redacts_first else steps[::-1]:
        step()
    stream = rigrec.open(tmp_path)["d/rr"]
    assert np.array_equal(stream.read()[1], INTERVALS[IN_TAKE & ((BEATS_S < 16) | (BEATS_S > 20))])
    assert not [gap for gap in stream.gaps if gap.is_loss]

"""Refills of a stream with neither clock nor counter, polled from a program that makes a block every 10 ms."""

import numpy as np
import pytest
from takes import batches, write_take

import rigrec
from rigrec.driver import StreamInfo
from rigrec.refill.recover import recover
from rigrec_drivers.noraxon import Noraxon, NoraxonSettings

SECONDS, RECONNECTED_S = 16, 12
LOSSES_S = [(3, 3.03), (6, 6.3), (10, RECONNECTED_S)]


@pytest.fixture(autouse=True)
def _noraxon(monkeypatch):
    """These takes have no rig file to build the driver from."""
    monkeypatch.setattr("rigrec.refill.recover._driver_of", lambda *_: Noraxon(NoraxonSettings()))


def polled_take(folder, values, rate_hz, seed, **others):
    rng = np.random.default_rng(seed)
    taken_s = np.arange(len(values)) / rate_hz / (1 + 60e-6) - 1
    polls_s = np.cumsum(rng.uniform(0.005, 0.03, 2000)) - 0.9
    polls_s = polls_s[polls_s < SECONDS + 0.9]
    ends = np.searchsorted(taken_s, polls_s // 0.010001 * 0.010001)
    stalls_s = (rng.random(len(ends)) < 0.05) * rng.exponential(0.01, len(ends))
    arrived_s = np.maximum.accumulate(polls_s + rng.gamma(2, 5e-4, len(ends)) + stalls_s)
    is_sent = np.r_[False, np.diff(ends) > 0] & ~np.any([(polls_s > a) & (polls_s < b) for a, b in LOSSES_S], axis=0)
    entries = []
    for name, own in ({"x": values} | others).items():
        info = StreamInfo(name, dtype="float64", rate_hz=rate_hz)
        for run, is_its in enumerate([polls_s < RECONNECTED_S, polls_s >= RECONNECTED_S]):
            sent = np.flatnonzero(is_sent & is_its)
            entries += batches(info, arrived_s[sent], [own[ends[at - 1] : ends[at]] for at in sent], run=run + 1)
    return write_take(folder / "take", entries, SECONDS)


def refilled(take, values, rate_hz, **others):
    export = take.path.parent / "export.csv"
    header = f"frequency,count\n{rate_hz},{len(values)}\n" + ",".join(["time", "X", *others])
    np.savetxt(
        export,
        np.column_stack([np.arange(len(values)) / rate_hz, values, *others.values()]),
        "%.6f",
        ",",
        header=header,
        comments="",
    )
    recover(take.path, "d", export)
    return rigrec.open(take.path)["d/x"]


def is_stretch_of(stream, values):
    held = stream.read()[1].ravel()
    near = round(stream.rate_hz) + np.arange(-30, 30)
    return any(np.array_equal(values[first : first + len(held)], held) for first in near)


@pytest.mark.parametrize("seed", range(8))
def test_the_log_corrects_estimated_gaps(tmp_path, seed):
    values = np.random.default_rng(seed).normal(size=200 * (SECONDS + 2)).round(6)
    stream = refilled(polled_take(tmp_path, values, 200, seed), values, 200)
    assert stream.gaps == []
    assert is_stretch_of(stream, values)
    assert np.diff(stream.times()) == pytest.approx(1 / 200, abs=1e-4)


def test_a_switch_is_matched_by_its_rhythm(tmp_path):
    values = np.repeat(np.arange(200) % 2, np.random.default_rng(0).integers(50, 400, 200))[: 1000 * (SECONDS + 2)]
    stream = refilled(polled_take(tmp_path, values, 1000, 0), values, 1000)
    assert stream.gaps == []
    assert is_stretch_of(stream, values)


@pytest.mark.parametrize("seed", range(4))
def test_a_channel_that_is_flat_around_its_gaps_is_placed_by_another(tmp_path, seed):
    values = np.random.default_rng(seed).normal(size=1000 * (SECONDS + 2)).round(6)
    sync = np.zeros(len(values))
    sync[12_000:12_050] = 1  # within the last gap
    other = refilled(polled_take(tmp_path, values, 1000, seed, sync=sync), values, 1000, sync=sync)
    stream = other.session["d/sync"]
    (times_s, held), (other_times_s, other_held) = stream.read(), other.read()
    assert (stream.gaps, held.sum()) == ([], 50)
    assert times_s[held.argmax()] == pytest.approx(other_times_s[other_held[:, 0] == values[12_000]][0], abs=1e-3)


def test_a_log_that_ends_early_fills_what_it_can(tmp_path):
    values = np.random.default_rng(0).normal(size=1000 * (SECONDS + 2)).round(6)
    stream = refilled(polled_take(tmp_path, values, 1000, 0), values[:12_000], 1000)
    assert [(gap.start, gap.stop) for gap in stream.gaps] == [pytest.approx((11, RECONNECTED_S), abs=0.04)]

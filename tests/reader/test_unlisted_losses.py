"""`recover` compares the whole overlap with a log, finds losses that the live copy hid, and reports what it found."""

import json

import numpy as np
import pytest
from takes import ZERO_NS, batches, write_take
from typer.testing import CliRunner

import rigrec
import rigrec.cli.commands.recovery
from rigrec.cli.app import app
from rigrec.driver import Counter, DeviceClock, Driver, Log, LoggedStream, StreamInfo
from rigrec.storage.chunks import walk
from rigrec.storage.journal import append_edit
from rigrec.study.rights.redaction import redact

RATE_HZ, SECONDS, PACKET_SAMPLES = 1000, 6, 10
VALUES = np.random.default_rng(0).normal(size=((SECONDS + 2) * RATE_HZ, 1))
"""The take begins 1 s into these."""


class Exporter(Driver):
    refill = "file"

    def run(self, link):
        raise NotImplementedError

    def read_log(self, path):
        with np.load(path) as arrays:
            return Log({"x": LoggedStream(arrays["values"], arrays["rows"] / RATE_HZ)})


@pytest.fixture(autouse=True)
def _exporter(monkeypatch):
    """These takes have no rig file to build the driver from."""
    monkeypatch.setattr("rigrec.refill.recover._driver_of", lambda *_: Exporter(None))


def record_take(directory, lost_rows, values=VALUES, timing="none", seed=0):
    """Packets hold what was not lost. With the timing "host counter", their counter numbers only that."""
    sent = np.delete(np.arange(len(values)), lost_rows)
    packets = np.array_split(sent, np.arange(PACKET_SAMPLES, len(sent), PACKET_SAMPLES))
    delays_s = np.random.default_rng(seed).uniform(0, 0.008, len(packets))
    last_rows = np.array([packet[-1] for packet in packets])
    arrived_s = np.maximum.accumulate(last_rows / RATE_HZ - 1 + delays_s)
    info = StreamInfo(
        "x",
        dtype=values.dtype.name,
        rate_hz=RATE_HZ,
        counter=Counter(wrap=None, counts="samples") if timing == "host counter" else None,
        clock=DeviceClock(1e6) if timing == "clock" else None,
    )
    ticks = last_rows * 1000 if info.clock else None
    counter = np.arange(len(packets)) * PACKET_SAMPLES if info.counter else None
    entries = batches(info, arrived_s, [values[packet] for packet in packets], ticks, counter)
    return write_take(directory / "take", entries, SECONDS, devices={"refill": "file"})["d/x"]


def run_recover(stream, *options, values=VALUES, rows=slice(None)):
    export = stream.session.path.with_name("export.npz")
    np.savez(export, values=values[rows], rows=np.arange(len(values))[rows])
    arguments = ["recover", str(stream.session.path), "--device", "d", "--from", str(export), *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result, rigrec.open(stream.session.path)["d/x"]


def is_contiguous(held, values=VALUES):
    return any(np.array_equal(values[first : first + len(held)], held) for first in range(RATE_HZ - 50, RATE_HZ + 50))


@pytest.mark.parametrize("timing", ["none", "host counter"])
@pytest.mark.parametrize("lost_rows", [[3000], [2005, 2006, 5003], range(6900, 6903)], ids=["between", "inside", "end"])
def test_a_loss_that_no_gap_lists_is_refilled(tmp_path, timing, lost_rows):
    stream = record_take(tmp_path, list(lost_rows), timing=timing)
    assert not is_contiguous(stream.read()[1])
    result, stream = run_recover(stream)
    assert is_contiguous(stream.read()[1])
    assert (stream.completeness, result.exit_code) == ("complete", 0)
    assert f"d/x: {stream.refilled().sum()} samples refilled" in result.stdout
    assert result.stdout.endswith("No gaps are left in d.\n")


def test_an_interrupted_refill_hides_no_recorded_sample(tmp_path, monkeypatch):
    def interrupt(*_):
        raise InterruptedError

    stream = record_take(tmp_path, [2005, 2006, 5003])
    recorded = stream.read(0.1, SECONDS - 0.1)[1]
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr("rigrec.refill.merging.store", interrupt)
        run_recover(stream)
    stream = rigrec.open(stream.session.path)["d/x"]
    assert np.isin(recorded, stream.read()[1]).all()
    assert (stream.completeness, stream.lost) == ("incomplete", 3)
    assert is_contiguous(run_recover(stream)[1].read()[1])


@pytest.mark.parametrize("seed", range(12))
def test_any_losses_in_a_coarse_signal_are_refilled_in_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, rng.choice([16, 4096]), VALUES.shape)
    starts = rng.integers(1200, 6300, 8)
    lost_rows = np.concatenate([np.arange(start, start + rng.choice([1, 3, 10, 40, 500])) for start in starts])
    stream = record_take(tmp_path, np.unique(lost_rows), values, seed=seed)
    result, stream = run_recover(stream, values=values)
    assert is_contiguous(stream.read()[1], values)
    assert (stream.completeness, result.exit_code) == ("complete", 0)


@pytest.mark.parametrize("seed", range(6))
def test_a_log_with_holes_of_its_own_never_repeats_or_costs_a_sample(tmp_path, seed):
    rng = np.random.default_rng(seed)
    numbers = np.arange(len(VALUES))[:, None]

    def draw_rows(count, lengths):
        starts = rng.integers(1200, 6300, count)
        return np.unique(np.concatenate([np.arange(start, start + rng.choice(lengths)) for start in starts]))

    stream = record_take(tmp_path, draw_rows(30, [1, 3, 10, 40, 100]), numbers, seed=seed)
    recorded = stream.read(0.1, SECONDS - 1)[1][:, 0]
    _, stream = run_recover(stream, values=numbers, rows=np.delete(numbers[:, 0], draw_rows(5, [5, 50, 300])))
    held = stream.read()[1][:, 0]
    assert np.all(np.diff(held) > 0)
    assert set(recorded[recorded < 6900]) < set(held)
    assert stream.completeness != "complete" or np.all(np.diff(held) == 1)


def test_a_log_verifies_a_stream_that_lost_nothing_and_a_rerun_adds_no_file(tmp_path):
    stream = record_take(tmp_path, [])
    assert stream.completeness == "unverified"
    result, stream = run_recover(stream, "--json")
    assert stream.completeness == "complete"
    assert json.loads(result.stdout)["recovered"][0]["verified_samples"] == len(stream)
    assert result.stderr.startswith("d: reading")
    files = sorted(stream.session.path.glob("local/*.mcap"))
    run_recover(stream)
    assert sorted(stream.session.path.glob("local/*.mcap")) == files


def test_a_log_of_half_the_take_refills_that_half_and_vouches_for_no_more(tmp_path):
    result, stream = run_recover(record_take(tmp_path, [3000]), rows=slice(4000))
    assert is_contiguous(stream.read()[1])
    assert stream.completeness == "unverified"
    assert "d/x: could not check for lost samples" in result.stdout
    assert "No gaps are left" not in result.stdout
    assert run_recover(stream, rows=slice(3900, None))[1].completeness == "complete"


def test_a_copy_is_said_to_lack_samples_only_if_it_does(tmp_path):
    lost_rows = np.r_[3000:3300]
    result, stream = run_recover(record_take(tmp_path, lost_rows), rows=np.delete(np.arange(len(VALUES)), lost_rows))
    assert [(gap.lost, gap.exact) for gap in stream.gaps] == [(300, True)]
    assert "d/x: 300 samples still lost; its copy lacks them." in result.stdout
    assert result.exit_code == 3


def test_a_gap_whose_surroundings_differ_in_the_copy_is_not_said_to_be_lacking(tmp_path):
    edited = VALUES.copy()
    edited[2500:4000] += 1
    result, stream = run_recover(record_take(tmp_path, np.r_[3000:3300], timing="clock"), values=edited)
    assert (stream.lost, stream.refilled().sum()) == (300, 0)
    assert "its copy holds 300 samples of that time, which could not be placed" in result.stdout


def test_64_bit_integers_are_compared_and_refilled_exactly(tmp_path):
    values = 2**62 + np.arange(len(VALUES))[:, None]
    _, stream = run_recover(record_take(tmp_path, [3000], values), values=values)
    assert is_contiguous(stream.read()[1], values)


def test_nothing_is_refilled_into_a_pause_or_a_redaction(tmp_path):
    path = record_take(tmp_path, [2500, 3505, 4500, 6005]).session.path
    for kind, at_s in (("pause", 1), ("resume", 2)):
        append_edit(path, kind, host="local", boot="b", at_ns=ZERO_NS + at_s * 10**9)
    redact(path, 3, 4, None, apply=True)
    result, stream = run_recover(rigrec.open(path)["d/x"])
    assert len(stream.times(1, 2)) == len(stream.times(3, 4)) == 0
    assert {VALUES[3505, 0], VALUES[6005, 0]} <= set(stream.read()[1][:, 0])
    assert (stream.completeness, result.exit_code) == ("complete", 0)
    assert not list(path.glob("local/refill/*/*"))


def test_a_later_redaction_erases_a_packet_that_the_log_replaced(tmp_path):
    _, stream = run_recover(record_take(tmp_path, [3505]))
    redact(stream.session.path, 2, 3, None, apply=True)
    stored = b""
    for path in stream.session.path.rglob("*.mcap"):
        with path.open("rb") as file:
            stored += b"".join(chunk for _, chunk in walk(file, path.stat().st_size))
    assert VALUES[1500].tobytes() in stored
    assert not [row for row in range(3490, 3520) if VALUES[row].tobytes() in stored]

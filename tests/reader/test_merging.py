"""Refills of a stream with a clock, from logs that are foreign, garbled, doubled or shared with other takes."""

from dataclasses import replace

import numpy as np
import pytest
import takes

import rigrec
from rigrec.driver import DeviceClock, Driver, InputError, Log, LoggedStream, StreamInfo
from rigrec.errors import RefusedError
from rigrec.refill.recover import recover

RATE_HZ, SECONDS, WRAP_S = 100, 10, 16
TIMES_S = np.arange(3 * SECONDS * RATE_HZ) / RATE_HZ
VALUES = np.random.default_rng(0).normal(size=(len(TIMES_S), 1))
IN_TAKE = slice(RATE_HZ, (SECONDS + 1) * RATE_HZ)


class Logger(Driver):
    refill = "download"

    def __init__(self):
        self.logs = {}
        """By file name; None for a garbled one."""

    def run(self, link):
        raise NotImplementedError

    def download(self, folder, since_utc_ns, until_utc_ns):
        for name in self.logs:
            (folder / name).write_text(name)
        return [folder / name for name in self.logs]

    def read_log(self, path):
        if self.logs[path.name] is None:
            raise InputError(f"{path.name} is garbled.")
        return self.logs[path.name]

    def erase(self):
        self.logs.clear()


@pytest.fixture
def device(monkeypatch):
    logger = Logger()
    monkeypatch.setattr("rigrec.refill.recover._driver_of", lambda *_: logger)
    return logger


def log(values=VALUES, rows=slice(None), name="x"):
    return Log({name: LoggedStream(values[rows], TIMES_S[rows], same_clock=True)})


def record(folder, values=VALUES, lost=slice(400, 450), device="d", **others):
    """The take begins 1 s into the log, between two samples. `others` are the values of further streams."""
    info = StreamInfo("x", dtype="float64", rate_hz=RATE_HZ, clock=DeviceClock(1000, wrap=1000 * WRAP_S), serial="7")
    sent = np.delete(np.arange((SECONDS + 2) * RATE_HZ), lost)
    arrived_s, ticks, entries = TIMES_S[sent] - 0.995, sent * 1000 // RATE_HZ, []
    for name, own in (others | {"x": values}).items():
        entries += takes.batches(replace(info, name=name), arrived_s, own[sent], ticks, device=device)
    return takes.write_take(folder, entries, SECONDS, devices={"refill": "download"}).path


def is_whole(folder):
    stream = rigrec.open(folder)["d/x"]
    return not stream.gaps and np.array_equal(stream.read()[1], VALUES[IN_TAKE])


def test_many_small_gaps_and_logs_that_overlap_give_each_sample_once(device, tmp_path):
    folder = record(tmp_path, lost=np.r_[150:1050:13, 400:450])
    device.logs = {"early": log(rows=slice(430)), "whole": log()}
    recover(folder, "d")
    assert is_whole(folder)
    for number, path in enumerate(sorted(folder.glob("local/refill-*.mcap")), 7):
        path.with_name(f"refill-d-{number:04}.mcap").write_bytes(path.read_bytes())
    assert is_whole(folder)


def test_a_garbled_download_does_not_block_the_others(device, tmp_path):
    device.logs = {"bad": None, "foreign": log(-VALUES), "good": log()}
    result = recover(record(tmp_path), "d")
    assert is_whole(tmp_path)
    assert result.remarks == ["bad is garbled."]
    assert [path.name for path in tmp_path.glob("local/refill/d/*")] == ["good"]


def test_a_flat_line_on_a_clock_that_wraps_matches_no_other_take(device, tmp_path):
    flat, other = np.ones_like(VALUES), np.ones_like(VALUES)
    other[410:440] = 5
    device.logs = {"other": log(other)}
    with pytest.raises(InputError, match="no samples in common"):
        recover(record(tmp_path, flat), "d")


def test_a_flat_stream_is_placed_by_another_on_its_clock(device, tmp_path):
    flat = np.ones_like(VALUES)
    flat[410:440] = 5
    device.logs = {"both": Log(log(flat, name="gsr").streams | log().streams)}
    recover(record(tmp_path, gsr=flat), "d")
    assert np.array_equal(rigrec.open(tmp_path)["d/gsr"].read()[1], flat[IN_TAKE])


def test_a_clock_that_steps_forward_within_a_gap_misplaces_nothing(device, tmp_path):
    times_s = TIMES_S + 0.5 * (np.arange(len(TIMES_S)) >= 500)
    device.logs = {"stepped": Log({"x": LoggedStream(VALUES, times_s)})}
    recover(record(tmp_path, lost=slice(400, 700)), "d")
    assert is_whole(tmp_path)


def test_a_log_of_other_signals_is_refused_with_their_names(device, tmp_path):
    device.logs = {"other": log(name="y")}
    with pytest.raises(InputError, match="holds y, but d recorded x"):
        recover(record(tmp_path), "d")


@pytest.mark.parametrize(("later_s", "is_kept"), [(15, False), (40, True)])
def test_no_copy_is_kept_of_a_log_that_holds_another_take(device, tmp_path, monkeypatch, later_s, is_kept):
    folder = record(tmp_path / "sub-1/ses-1")
    monkeypatch.setattr(takes, "UTC_NS", takes.UTC_NS + later_s * 10**9)
    record(tmp_path / "sub-2/ses-1")
    device.logs = {"long": log()}
    result = recover(folder, "d")
    assert is_whole(folder)
    assert (folder / "local/refill/d").exists() == is_kept
    assert ("sub-2/ses-1" in str(result.remarks)) != is_kept


def test_a_take_with_no_summary_and_another_name_for_the_device_prevents_erasing(device, tmp_path):
    folder = record(tmp_path / "sub-1/ses-1")
    record(tmp_path / "sub-2/ses-1", device="wrist")
    device.logs = {"whole": log()}
    with pytest.raises(RefusedError, match="sub-2/ses-1 is still to be refilled"):
        recover(folder, "d", erase=True)
    assert device.logs


def test_erasing_what_cannot_be_erased_is_refused_before_anything_is_done(device, tmp_path, monkeypatch):
    monkeypatch.delattr(Logger, "erase")
    device.logs = {"whole": log()}
    with pytest.raises(InputError, match="Leave out --erase"):
        recover(record(tmp_path), "d", erase=True)
    assert not list(tmp_path.glob("local/refill*"))

import json
import time
from contextlib import suppress

import numpy as np
import pytest
from drivers.contract import DriverContract, RefillContract
from drivers.direct import build, running
from drivers.fake_radio import need_bluetooth, reaching
from harness import shared, wait_for
from hypothesis import given
from hypothesis import strategies as st

from rigrec.driver import DeviceError, InputError
from rigrec_drivers.movesense import Movesense, sbem
from rigrec_drivers.movesense import protocol as gsp


class TestMovesense(DriverContract, RefillContract):
    driver = "movesense"

    def setup_method(self):
        need_bluetooth()


def captured(name):
    return shared(f"data/wearables/movesense/{name}")


def real_payload(path):
    [case] = [case for case in json.loads(captured("gsp_payloads.json").read_text()) if case["path"] == path]
    return bytes.fromhex(case["hex"]), case["expected"]


def converted(name, kind):
    """By the maker's converter."""
    return [row[kind] for row in json.loads(captured(f"{name}.expected.json").read_text())["Samples"] if kind in row]


def test_decodes_real_packets():
    payload, expected = real_payload("/Meas/IMU9/52")
    imu = gsp.parse_imu(payload)
    assert imu.first_sample_ms == expected["timestamp_ms"]
    assert np.array_equal(imu.values, np.hstack([expected[sensor] for sensor in ("acc", "gyro", "magn")]))
    payload, expected = real_payload("/Meas/ECG/200/mV")
    assert gsp.parse_ecg(payload).values.ravel().tolist() == expected["uV"]
    payload, expected = real_payload("/Meas/HR")
    assert gsp.parse_heart_rate(payload) == (expected["bpm"], [expected["rr_ms"]])
    payload, expected = real_payload("/Time/Detailed")
    assert gsp.parse_time_ms(payload) == expected["relative_ms"]


def test_reads_real_logs_as_the_makers_converter_does():
    read_log = build(Movesense, serial="1").read_log
    ecg, rows = read_log(captured("ecg-flash-log.sbem")).streams["ecg"], converted("ecg-flash-log", "MeasECGmV")
    assert ecg.values.ravel().tolist() == [value for row in rows for value in row["Samples"]]
    assert (ecg.times_s[::16] * 1000).round().tolist() == [row["MeasECGmV"]["Timestamp"] for row in rows]
    started_us = converted("ecg-flash-log", "TimeDetailed")[0]["utcTime"]
    assert sbem.started_utc_ns(captured("ecg-flash-log.sbem").read_bytes()) == started_us * 1000

    imu, rows = read_log(captured("imu9-prefix.sbem")).streams["imu"], converted("imu9-prefix", "MeasIMU9")
    expected = [[row[f"Array{s}"][0][axis] for s in ("Acc", "Gyro", "Magn") for axis in "xyz"] for row in rows]
    assert np.array_equal(imu.values, np.hstack(expected).T)
    assert (imu.times_s[::4] * 1000).round().tolist() == [row["MeasIMU9"]["Timestamp"] for row in rows]
    assert 1 / np.diff(imu.times_s).mean() == pytest.approx(50.25, abs=0.1)

    heart, [beat] = read_log(captured("imu9-prefix.sbem")).streams, converted("imu9-prefix", "MeasHR")
    assert heart["heart_rate"].values.tolist() == [[beat["MeasHR"]["average"]]]
    assert heart["rr"].values.tolist() == [[beat["rrData"]]]
    assert imu.times_s[7] < heart["rr"].times_s[0] < imu.times_s[11]  # it follows the second chunk


@given(st.binary(max_size=300) | st.sampled_from([36, 40, 148]).flatmap(lambda n: st.binary(min_size=n, max_size=n)))
def test_any_payload_gives_values_or_a_cause(payload):
    assert len(gsp.parse_logs(payload)) <= len(payload) // 16
    for parse in (gsp.parse_imu, gsp.parse_ecg):
        with suppress(ValueError):
            assert 4 + parse(payload).values.nbytes == len(payload)
    for parse in (gsp.parse_heart_rate, gsp.parse_time_ms):
        with suppress(ValueError):
            parse(payload)


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=292), st.integers(1, 300))))
def test_packets_do_not_depend_on_where_they_are_split(packets):
    joiner, joined = gsp.Joiner(), []
    for number, (payload, cut) in enumerate(packets):
        joined.append(joiner.feed(gsp.DATA, payload[:cut], number))
        if payload[cut:]:
            joined.append(joiner.feed(gsp.CONTINUED, payload[cut:], -1))
    assert list(filter(None, [*joined, joiner.flush()])) == [(payload, n) for n, (payload, _) in enumerate(packets)]


def test_half_a_packet_is_no_sample():
    with pytest.raises(ValueError, match="truncated"):
        gsp.parse_imu(gsp.Joiner().feed(gsp.CONTINUED, b"\1" * 148, 0)[0])


@given(st.binary(min_size=1, max_size=500), st.integers(1, 200), st.data())
def test_a_log_does_not_depend_on_the_size_or_order_of_its_pieces(content, size, data):
    pieces = [
        at.to_bytes(4, "little") + content[at : at + size] for at in [*range(0, len(content), size), len(content)]
    ]
    log = gsp.LogAssembler()
    log.feed(b"\xff\xff\xff\xffbeyond any memory")
    for piece in data.draw(st.permutations(pieces)):
        assert not log.is_whole
        log.feed(piece)
    assert log.is_whole
    assert log.content == content


@given(st.sampled_from(["imu9-prefix", "ecg-flash-log"]), st.data())
def test_a_cut_log_reads_up_to_the_cut_and_a_damaged_one_never_crashes(name, data):
    real = captured(f"{name}.sbem").read_bytes()
    for stream, cut in sbem.read_streams(real[: data.draw(st.integers(8, len(real)))]).items():
        assert np.array_equal(cut.values, sbem.read_streams(real)[stream].values[: len(cut.values)])
    damaged = bytearray(real)
    for at, value in data.draw(st.lists(st.tuples(st.integers(8, 1500), st.integers(0, 255)), min_size=1, max_size=3)):
        damaged[at] = value
    with suppress(ValueError):
        sbem.started_utc_ns(bytes(damaged))
        assert all(len(log.values) == len(log.times_s) for log in sbem.read_streams(bytes(damaged)).values())


def described(key, text):
    return bytes([0, 2 + len(text), key, 0]) + text.encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"time,x\n1,2\n", "does not begin with SBEM0112"),
        (sbem.MAGIC + b"\5\1x", "Only the Flash"),
        (sbem.MAGIC + described(5, "<GRP>5") + b"\5\1x", "does not describe"),
        (
            sbem.MAGIC
            + described(1, "<FRM>uint8")
            + b"".join(described(key, "<GRP>" + ",".join([str(key - 1)] * 100)) for key in range(2, 8))
            + b"\7\1x",
            "garbled",
        ),
    ],
)
def test_refuses_a_foreign_or_endless_log(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        build(Movesense, serial="1").read_log(tmp_path / "log")


@pytest.fixture
def emulator(tmp_path, monkeypatch):
    need_bluetooth()
    from rigrec_drivers.movesense.emulator import MovesenseEmulator

    with reaching(MovesenseEmulator, tmp_path, monkeypatch) as emulator:
        yield emulator


def test_its_log_spans_the_take_whatever_the_link_does(emulator):
    sensor, settings = emulator.sensor, {**emulator.settings(), "imu_rate_hz": 208, "heart_rate": True}
    with running(build(Movesense, **settings)) as link:
        link.wait_packets("rr", 1)
        assert not sensor.logs
        link.take_id = "a"
        link.wait_for(lambda: sensor.is_logging)
    assert sensor.is_logging
    assert {len(values) for values, _ in link.packets["imu"]} == {8}  # which take two notifications
    assert link.health == {"battery_percent": 87, "rssi_dbm": -58}
    assert link.probes
    assert not link.skips

    with running(build(Movesense, **settings), take_id="a") as link:
        link.wait_packets("imu", 1)
        link.take_id = None
        link.wait_for(lambda: not sensor.is_logging)
    assert len(sensor.logs) == 1


def test_streams_and_warns_when_it_cannot_log(emulator):
    emulator.sensor.is_full = True
    with running(build(Movesense, **emulator.settings()), take_id="a") as link:
        link.wait_packets("imu", 1)
    assert "cannot be refilled" in link.alarms["log"]


def test_reboots_a_device_that_has_no_request_slots_but_only_after_the_take(emulator):
    with running(build(Movesense, **emulator.settings()), take_id="a") as link:
        link.wait_packets("imu", 1)
        emulator.sensor.is_exhausted = True
        link.wait_packets("imu", 16)  # past the next probe
        assert emulator.sensor.is_logging
        link.take_id = None
        assert "429" in str(wait_for(lambda: link.error))
    assert not emulator.sensor.is_exhausted


def fill_logbook(sensor, hours):
    """One log for each of these hours from now. Returns now."""
    now_ns = time.time_ns()
    for hour in hours:
        sensor.utc_offset_ns = hour * 3600 * 10**9
        sensor.start_log()
        sensor.is_logging = False
        sensor.logs[-1].content += (b"\x66\x0c" + bytes(12)) * 800
    return now_ns


@pytest.mark.parametrize("earlier", [0, 2, 13])
def test_downloads_only_this_takes_log_even_beyond_the_list(emulator, tmp_path, earlier):
    now_ns = fill_logbook(emulator.sensor, range(-earlier, 3))
    emulator.sensor.pieces_to_lose = 2
    [path] = build(Movesense, **emulator.settings()).download(tmp_path, now_ns - 30 * 10**9, now_ns + 600 * 10**9)
    assert path.read_bytes() == emulator.sensor.logs[earlier].content
    assert len(emulator.sensor.logs) == earlier + 3


def test_keeps_no_download_that_has_a_hole(emulator, tmp_path):
    now_ns, driver = fill_logbook(emulator.sensor, [0]), build(Movesense, **emulator.settings())
    emulator.sensor.pieces_to_lose = 100
    with pytest.raises(DeviceError, match="holes"):
        driver.download(tmp_path, now_ns - 30 * 10**9, now_ns + 600 * 10**9)
    assert not list(tmp_path.glob("log-*"))
    driver.erase()
    assert not emulator.sensor.logs

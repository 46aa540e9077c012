import json
import struct
from contextlib import suppress

import numpy as np
import pytest
from drivers.contract import DriverContract
from drivers.direct import build, running
from drivers.fake_radio import need_bluetooth, reaching
from harness import shared, wait_for
from hypothesis import given
from hypothesis import strategies as st

from rigrec_drivers.polar import Polar
from rigrec_drivers.polar import protocol as pmd


class TestPolar(DriverContract):
    driver = "polar"

    def setup_method(self):
        need_bluetooth()


def captured(name):
    return json.loads(shared(f"data/wearables/polar/{name}").read_text())


def test_decodes_the_makers_frames():
    cases = [case for case in captured("pmd_frames.json") if case["measurement_type"] in (pmd.ECG, pmd.ACC)]
    assert len(cases) == 4
    for case in cases:
        frame = pmd.parse_frame(bytes.fromhex(case["hex"]))
        assert frame.samples.squeeze().tolist() == case["raw_samples"]
        assert frame.samples.squeeze()[:2].tolist() == case["maker_expected_first_two"]
        assert frame.last_sample_ns == case["last_sample_ns"]


def test_decodes_the_frames_of_a_real_recording():
    data, frames = (
        shared("data/wearables/polar/ACC.REC").read_bytes(),
        captured("rec_expected.json")["ACC.REC"]["frames"],
    )
    assert frames
    for expected in frames:
        at = data.index(struct.pack("<BQ", pmd.ACC, expected["last_sample_ns"]))
        size = int.from_bytes(data[at - 2 : at], "little")
        assert pmd.parse_frame(data[at : at + size]).samples.tolist() == expected["raw_samples"]


def test_decodes_the_makers_heart_rates_and_settings():
    cases = captured("heart_rate_and_control.json")
    for case in cases["heart_rate"]:
        expected = case["bpm"], case.get("contact"), tuple(case.get("rr_1024", ()))
        assert pmd.parse_heart_rate(bytes.fromhex(case["hex"])) == expected
    listed = cases["settings_list"]
    assert pmd.parse_settings(bytes.fromhex(listed["hex"]))[pmd.RANGE] == tuple(listed["range"])


def test_start_commands_are_those_that_real_straps_took():
    assert pmd.start_command(pmd.ECG, {pmd.RATE: 130, pmd.RESOLUTION: 14}).hex() == "02000001820001010e00"
    accel = {pmd.RANGE: 8, pmd.RATE: 200, pmd.RESOLUTION: 16}
    assert pmd.start_command(pmd.ACC, accel).hex() == "0202020108000001c80001011000"


@given(st.sampled_from([0, 2, 5]), st.sampled_from([0, 1, 2, 0x80, 0x81]), st.binary(max_size=240))
def test_any_bytes_give_samples_or_a_cause(measurement, frame_type, body):
    for data in (body, struct.pack("<BQB", measurement, 1, frame_type) + body):
        pmd.parse_settings(data)
        with suppress(ValueError):
            assert pmd.parse_heart_rate(data).bpm < 2**16
        with suppress(ValueError):
            assert 0 < len(pmd.parse_frame(data).samples) <= 128 * len(data)


@given(st.lists(st.tuples(*[st.integers(-100, 100)] * 3), min_size=2, max_size=20), st.data())
def test_a_delta_frame_reads_whole_and_is_refused_when_cut(steps, data):
    head = struct.pack("<BQB3h", pmd.ACC, 1, 0x81, *steps[0])
    block = bytes([8, len(steps) - 1]) + np.array(steps[1:], np.int8).tobytes()
    assert np.array_equal(pmd.parse_frame(head + block).samples, np.cumsum(steps, axis=0))
    with pytest.raises(ValueError, match="truncated"):
        pmd.parse_frame(head + block[: data.draw(st.integers(1, len(block) - 1))])


@pytest.fixture
def strap(tmp_path, monkeypatch):
    need_bluetooth()
    from rigrec_drivers.polar.emulator import PolarEmulator

    with reaching(PolarEmulator, tmp_path, monkeypatch) as emulator:
        yield emulator


def test_reports_health_counts_bad_frames_and_stops_the_strap(strap):
    strap.sensor.has_contact = False
    with running(build(Polar, serial="a1b2c3d4")) as link:
        link.wait_for(lambda: link.alarms.get("contact"))
        ecg = struct.pack("<BQB", pmd.ECG, 5, 0)
        for bad in (ecg + b"\1\2", ecg + bytes(9), b"\x07" + bytes(20)):
            strap._loop.call(lambda bad=bad: strap.sensor.notify(pmd.DATA, bad))
        link.wait_for(lambda: link.ignores["foreign frames"])
    assert {"truncated frames", "frames of zeros", "heart rates of zero"} <= link.skips.keys()
    assert not link.packets["heart_rate"]
    assert all(ticks != 5 for _, ticks in link.packets["ecg"])
    assert link.health == {"battery_percent": 80, "rssi_dbm": -58}
    assert link.infos["ecg"].firmware == "3.2.0"
    assert not strap.sensor.streaming


def test_explains_and_offers_pairing(strap):
    strap.sensor.wants_pairing = True
    with running(build(Polar, **strap.settings())) as link:
        assert "pair = true" in str(wait_for(lambda: link.error))
    with running(build(Polar, **strap.settings(), pair=True)) as link:
        link.wait_packets("accel", 1)

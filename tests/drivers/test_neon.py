import base64
import json
import shutil
import socket
import struct
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from drivers import neon_media
from drivers.contract import DriverContract, RefillContract, refilled_take
from drivers.direct import build, running
from harness import cli_json, need, shared, wait_for
from hypothesis import given
from hypothesis import strategies as st

import rigrec
from rigrec.driver import InputError
from rigrec.reader.summary import summary
from rigrec_drivers.neon import Neon, fake_media, h264, recording, streams
from rigrec_drivers.neon.emulator import NeonEmulator


@pytest.fixture(autouse=True, scope="module")
def _has_the_makers_client():
    need(find_spec("aiortsp"), "the neon extra")


class TestNeon(DriverContract, RefillContract):
    driver = "neon"

    def test_refills_its_dropouts(self, daemon, emulator):
        super().test_refills_its_dropouts(daemon, emulator)
        take = rigrec.open(daemon.client.status()["last_take"]["folder"])
        for name, is_true in neon_media.CHECKS.items():
            stream = take[f"dev/{name}"]
            assert (stream.gaps, stream.refilled().any(), is_true(stream)) == ([], True, True)
        result = cli_json("recover", take.path)
        assert (result["recovered"], result["still_lost"]) == ([], {})
        assert result["unchecked"].keys() <= {name for name in take if take[name].completeness == "unverified"}
        assert not list(take.path.rglob("*.mp4"))

    def test_refills_a_dropout_in_the_takes_first_second(self, daemon, emulator):
        self.drop_out(daemon, emulator, 1.0)
        take = refilled_take(daemon, emulator)
        assert take["dev/gaze"].refilled(0, 1).any()
        assert not [gap for stream in take.values() for gap in stream.gaps]

    def test_a_countdown_starts_the_phone_and_a_take_that_never_comes_stops_it(self, emulator, serve):
        daemon = serve({"dev": {"driver": "neon", **emulator.settings()}})
        daemon.client.preflight("01", "1", wait_s=40)
        assert not emulator.recordings
        daemon.client.preflight("01", "1", starts_in_s=5)
        wait_for(lambda: emulator.is_recording)
        assert daemon.terminate() == 0
        assert not emulator.is_recording

    def test_records_scene_and_sound(self, daemon, emulator):
        self.wait_for_more(daemon, emulator, 1.5)
        health = daemon.device("dev")["health"]
        session = daemon.stop()
        assert (health["battery_percent"], health["memory_free_bytes"]) == (76, 90e9)
        assert session["dev/scene"].read()[1].shape[1:] == fake_media.SCENE_SHAPE
        assert len(session["dev/scene"]) >= 30
        assert neon_media.is_true_scene(session["dev/scene"])
        assert neon_media.is_true_sound(session["dev/audio"])
        assert not session["dev/audio"].gaps
        assert session["dev/gaze"].timing.delay_known
        wait_for(lambda: not emulator.is_recording)
        assert len(emulator.recordings) == 1
        assert not summary(session)["skipped"].get("dev")


def captured(name):
    return shared(f"data/wearables/neon/{name}")


def test_decodes_real_imu_packets_to_what_the_recording_holds():
    cases, logged = json.loads(captured("imu_packets.json").read_text()), recording.read(captured("demo_recording"))
    assert len(cases) == 20
    for case, row in zip(cases, logged.streams["imu"].values, strict=False):
        expected = [*case["accel_g"], *case["gyro_dps"], *case["quat_wxyz"]]
        assert streams.parse_imu(bytes.fromhex(case["hex"])) == (case["ts_ns"], expected)
        assert row.tolist() == expected


@pytest.mark.parametrize("name", ["demo_recording", "multi_part"])
def test_reads_real_recordings_as_the_makers_library_does(name, tmp_path):
    import pupil_labs.neon_recording as maker

    folder = shutil.copytree(captured(name), tmp_path / name, ignore=shutil.ignore_patterns("*_200hz.*"))
    theirs, ours = maker.open(folder), recording.read(tmp_path).streams
    assert np.array_equal(ours["gaze"].values[:, :2], theirs.gaze.point)
    assert np.array_equal(ours["gaze"].values[:, 2], theirs.worn.worn == 255)
    assert np.array_equal(ours["gaze"].times_s, theirs.gaze.time / 1e9)
    assert np.array_equal(ours["imu"].values[:, :6], np.hstack([theirs.imu.acceleration, theirs.imu.angular_velocity]))
    assert np.array_equal(ours["imu"].times_s, theirs.imu.time / 1e9)
    channels = streams.signal("eye_state", 200, "").channels
    for channel, values in {
        "right_pupil_diameter": theirs.pupil.diameter_right,
        "left_eyeball_z": theirs.eyeball.center_left[:, 2],
        "right_aperture": theirs.eyelid.aperture_right,
    }.items():
        assert np.array_equal(ours["eye_state"].values[:, channels.index(channel)], values)


def test_keeps_an_export_without_its_wearer(tmp_path):
    recording.keep(captured("demo_recording"), tmp_path / "copy")
    assert not {"wearer_id", "template_data"} & json.loads((tmp_path / "copy/info.json").read_text()).keys()
    assert not (tmp_path / "copy/template.json").exists()
    kept = recording.read(tmp_path / "copy")
    assert (kept.serial, len(kept.streams["gaze"].values)) == ("578846", 1788)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gaze ps1.raw", bytes(801), "cut short"),
        ("imu ps1.time", bytes(7), "cut short"),
        ("worn ps1.raw", None, "cannot read"),
        ("info.json", b"[" * 100_000, "damaged"),
        ("info.json", None, "no Neon recording"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_refuses_a_damaged_export(tmp_path, name, content, cause):
    recording.keep(captured("demo_recording"), tmp_path / "copy")
    (tmp_path / "copy" / name).write_bytes(content) if content else (tmp_path / "copy" / name).unlink()
    with pytest.raises(InputError, match=cause):
        recording.read(tmp_path / "copy")


@pytest.mark.parametrize("name", ["gaze ps1.raw", "worn ps1.raw", "imu ps1.time"])
def test_refuses_signals_that_fail_the_phones_checksum(tmp_path, name):
    folder = shutil.copytree(captured("demo_recording"), tmp_path / "copy", copy_function=shutil.copyfile)
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[:500] + bytes([content[500] ^ 1]) + content[501:])
    with pytest.raises(InputError, match=f"{name} is cut short or damaged"):
        recording.read(folder)


def test_names_each_video_that_an_export_lacks_or_has_damaged(tmp_path):
    folder = shutil.copytree(captured("multi_part"), tmp_path / "copy", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    (folder / "Neon Scene Camera v1 ps2.mp4").write_bytes(bytes(1000))
    log = recording.read(folder)
    assert not log.clips
    assert [("cannot read" in remark, "checksum" in remark) for remark in log.remarks] == [(1, 0), (0, 1), (1, 0)]
    recording.keep(folder, tmp_path / "kept")
    assert "holds no scene video" in recording.read(tmp_path / "kept").remarks[0]


def test_asks_which_of_several_recordings():
    with pytest.raises(InputError, match="demo_recording, multi_part"):
        recording.read(captured(""))


@pytest.mark.parametrize("floats", [0, 2, 4, 14, 20, 24])
def test_decodes_each_gaze_form_as_the_makers_client_does(floats):
    from pupil_labs.realtime_api.streaming import gaze
    from pupil_labs.realtime_api.streaming.base import RTSPData

    forms = {
        0: gaze.GazeData,
        2: gaze.DualMonocularGazeData,
        4: gaze.BinoAndDualMonoGazeData,
        14: gaze.EyestateGazeData,
        20: gaze.EyestateEyelidGazeData,
        24: gaze.EyestateEyelidDualMonoGazeData,
    }
    payload = struct.pack(f">ffB{floats}f", 100, 200, 255, *range(floats))
    theirs, ours = forms[floats].from_raw(RTSPData(payload, 0)), streams.parse_gaze(payload)
    assert ours.pop("gaze") == [*(theirs.left if floats == 2 else theirs[:2]), theirs.worn]
    if floats in (2, 4, 24):
        assert ours.pop("gaze_by_eye") == ([*theirs.left, *theirs.right] if floats == 2 else list(theirs[-5:-1]))
    if floats >= 14:
        state = dict(zip(streams.signal("eye_state", 200, "").channels, ours.pop("eye_state"), strict=True))
        assert state["right_optical_axis_y"] == theirs.optical_axis_right_y
        assert np.array_equal(state["left_aperture"], getattr(theirs, "eyelid_aperture_left", np.nan), equal_nan=True)
    assert not ours


@given(st.binary(max_size=110))
def test_any_payload_gives_values_or_a_cause(payload):
    with suppress(ValueError):
        assert len(streams.parse_gaze(payload)["gaze"]) == 3
    with suppress(ValueError):
        assert len(streams.parse_imu(payload)[1]) == 10
    for sps in (payload, b"\x67\x42" + payload):
        with suppress(ValueError):
            assert min(h264.picture_size(sps)) > 0


@pytest.mark.parametrize(("shape", "profile"), [((120, 160, 3), "baseline"), ((54, 98, 3), "high")])
def test_finds_the_size_that_an_encoder_was_given(shape, profile):
    sets, _ = fake_media.scene(shape, profile)
    assert h264.picture_size(base64.b64decode(sets.split(",")[0])) == shape[:2]


@cache
def real_frames():
    return fake_media.scene()[1]


@given(st.integers(20, 3000), st.data())
def test_frames_do_not_depend_on_fragment_size_and_none_is_damaged_by_loss(size, data):
    packets = [
        (part, frame, at == len(parts))
        for frame, units in enumerate(real_frames())
        for parts in [[part for unit in units for part in fake_media.fragments(unit, size)]]
        for at, part in enumerate(parts, 1)
    ]
    lost = data.draw(st.sets(st.integers(0, len(packets) - 1), max_size=3))
    assembler = h264.FrameAssembler()
    frames = [
        frame
        for number, (part, stamp, is_last) in enumerate(packets)
        if number not in lost
        for frame in assembler.feed(part, (65_500 + number) % 2**16, stamp, is_last, (stamp, 0))
    ]
    hurt = {packets[number][1] for number in lost}
    decodable = [n for n in range(30) if not hurt & set(range(n - n % 10, n + 1))]
    expected = [(b"".join(h264.START_CODE + unit for unit in real_frames()[n]), n, 0, n % 10 == 0) for n in decodable]
    assert frames == expected


@given(
    st.lists(
        st.tuples(st.sampled_from(b"\x65\x41\x7c\x18\x67\xff"), st.binary(max_size=9), st.integers(0, 2), st.booleans())
    )
)
def test_any_video_packets_give_frames_that_begin_with_a_start_code(packets):
    assembler = h264.FrameAssembler()
    for number, (head, body, stamp, is_last) in enumerate(packets):
        frames = assembler.feed(bytes([head]) + body, number, stamp, is_last, (0, 0))
        assert all(frame.annex_b.startswith(h264.START_CODE) for frame in frames)


def test_a_frame_that_never_ends_is_not_hoarded():
    assembler = h264.FrameAssembler()
    for number in range(300):
        assert not assembler.feed(b"\x65" * 60_000, number, 0, False, (0, 0))
    assert len(assembler._data) < h264.MAX_FRAME_BYTES + 70_000
    assert not assembler.feed(b"\x65\x88", 300, 0, True, (0, 0))
    assert assembler.dropped == 1


@pytest.fixture
def phone(tmp_path):
    with NeonEmulator(tmp_path) as emulator:
        yield emulator


def test_listens_only_towards_the_phone_and_only_to_it(phone):
    with running(build(Neon, **phone.settings())) as link:
        link.wait_for(lambda: all(link.packets[name] for name in ("gaze", "imu", "scene", "audio")))
        players = list(phone.rtsp.players.values())
        bound = {own.laddr.port: own.laddr.ip for own in psutil.Process().net_connections("udp")}
        assert {bound[port] for player in players for port in player.ports} == {"127.0.0.1"}
        assert 5353 not in bound

        with socket.socket(type=socket.SOCK_DGRAM) as other:
            other.bind(("127.0.0.2", 0))
            other.sendto(b"\x80\x60" + bytes(19), ("127.0.0.1", players[0].ports[0]))
        for player in players:
            phone.rtsp.udp.sendto(b"\x80\x60" + bytes(10) + b"\xff" * 5, ("127.0.0.1", player.ports[0]))
            phone.rtsp.udp.sendto(b"\x80\xc8\0", ("127.0.0.1", player.ports[1]))
        causes = {
            "garbled IMU packets",
            "garbled audio packets",
            "garbled datagrams",
            "gaze packets of an unknown form",
        }
        link.wait_for(lambda: link.skips.keys() >= set(causes) and link.ignores["datagrams from another address"])
        link.wait_packets("scene", 1)
    assert not phone.recordings


def test_its_recording_spans_the_take_whatever_the_link_does(phone):
    phone.refusal = "No wearer selected"
    with running(build(Neon, **phone.settings()), take_id="a") as link:
        link.wait_for(lambda: "No wearer selected" in (link.alarms.get("recording") or ""))
        phone.refusal = ""
        link.wait_for(lambda: not link.alarms["recording"])
    assert phone.is_recording
    driver = build(Neon, **phone.settings())
    with running(driver, take_id="a") as link:
        link.wait_packets("gaze", 1)
    assert phone.is_recording
    with running(driver) as link:  # the take ended during a dropout
        link.wait_for(lambda: not phone.is_recording)
    assert len(phone.recordings) == 1


@pytest.mark.parametrize("typed", ["10.0.0.7", "10.0.0.7:8080", "http://10.0.0.7:8080/"])
def test_takes_the_address_as_people_copy_it(typed):
    assert build(Neon, address=typed).settings.address == "10.0.0.7:8080"


def test_streams_on_when_the_phone_drops_its_other_connections(phone):
    with running(build(Neon, **phone.settings())) as link:
        link.wait_for(lambda: len(phone.rtsp.players) == 4 and link.probes)
        phone._loop.call(*(writer.close for writer in phone._writers - phone.rtsp.players.keys()))
        probes = len(link.probes)
        link.wait_for(lambda: len(link.probes) > probes + 1)
        link.wait_packets("scene", 1)

import os
import subprocess
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import pytest
from drivers.cameras import camera_python, plug_in
from drivers.contract import DriverContract, stretches
from drivers.direct import build, run_once
from drivers.fake_link import FakeLink
from harness import shared, wait_for

from rigrec.driver import DeviceError
from rigrec_drivers.realsense import RealSense, sdk
from rigrec_drivers.realsense.emulator import RealSenseEmulator

BAG = "data/frames/realsense_sdk_bag/single_depth_color_640x480.bag"

pytestmark = pytest.mark.skipif(not find_spec("pyrealsense2"), reason="needs pyrealsense2")


class TestD435(DriverContract):
    driver = "realsense"


def test_heat_blindness_and_notices_raise_alarms_and_cost_no_frame(tmp_path, serve):
    camera, bare = RealSenseEmulator(tmp_path), RealSenseEmulator(tmp_path)
    camera.change(model="L515")
    bare.change(serial="2", metadata="none")
    with camera, bare:
        devices = {
            "cam": {"driver": "realsense", **camera.settings(), "python": camera_python()},
            "bare": {"driver": "realsense", "serial": "2", "sync": "master", "jpeg_quality": 90},
        }
        daemon = serve(devices, env=camera.environment())
        daemon.client.start("01", "1", wait_s=40)
        camera.change(temperature_c=57, is_blind=True, notices=1)
        wait_for(lambda: {"cam:hot", "cam:depth", "cam:firmware", "bare:clock"} <= daemon.alarms().keys())
        session = daemon.stop()
        daemon.client.command("rest", device="cam")
        camera.change(temperature_c=53, is_blind=False)
        daemon.client.command("restart", device="cam")
        wait_for(lambda: "too hot at 53 °C" in daemon.alarms().get("cam:hot", ""))
        camera.change(temperature_c=36)
        wait_for(lambda: not any(key.startswith("cam:") for key in daemon.alarms()))

    depth, color = session["cam/depth"], session["cam/color"]
    assert depth.gaps == color.gaps == session["bare/depth"].gaps == []
    assert session["cam/ldd_temperature_c"].read()[1][-1] == 57
    assert session["cam/notices"].read()[1] == ["hardware_error"]
    times_s, exposures = session["cam/depth_exposure"].read()
    assert times_s == pytest.approx(depth.times(), abs=1e-6)
    assert np.all(exposures[:, [0, 2]] == [8000, -4000])
    assert depth.info.meta["depth_scale_m"] == pytest.approx(0.00025)
    assert color.info.meta["to_depth"]["translation_m"] == pytest.approx([-0.015, 0, 0])
    assert session["bare/depth"].timing.basis == "sample count"
    assert session["bare/depth"].completeness == "unverified"
    assert session["bare/depth"].info.meta["depth_options"] == {"inter_cam_sync_mode": 1}
    assert session["bare/color"].read(0, 0.2)[1].shape[1:] == (120, 160, 3)


@pytest.mark.parametrize(
    ("metadata", "loss_check"), [("full", "device counter"), ("uvc_header", "device clock"), ("none", None)]
)
def test_dropped_frames_are_never_hidden_by_the_sdks_own_count(tmp_path, serve, metadata, loss_check):
    camera = RealSenseEmulator(tmp_path)
    camera.change(metadata=metadata, dropped_percent=15)
    with camera:
        daemon = serve({"cam": {"driver": "realsense", **camera.settings()}}, env=camera.environment())
        daemon.client.start("01", "1", wait_s=40)
        daemon.wait_recorded(5.5)
        depth = daemon.stop()["cam/depth"]

    if loss_check:
        runs = stretches(depth, camera.produced()["depth"])
        assert {resumed - ended for (_, ended, _), (resumed, _, _) in pairwise(runs)} == {15}
        assert max(gap.lost for gap in depth.gaps) == 15
    assert depth.completeness != "complete"
    assert depth.timing.loss_check == loss_check


def test_plays_a_real_bag_once_and_in_a_loop_on_both_sdks(serve):
    table = {"driver": "realsense", "file": str(shared(BAG))}
    daemon = serve(
        {"once": table, "new": table | {"loop": True}, "old": table | {"loop": True, "python": camera_python()}}
    )
    daemon.wait_state("once", "ended")
    daemon.client.start("01", "1", wait_s=40)
    daemon.wait_recorded(1.5)
    daemon.wait_state("once", "ended")
    session = daemon.stop()

    assert daemon.terminate() == 0
    assert session["old/depth"].info.meta["sdk"] == "2.54"
    recorded = [frame.tobytes() for frame in frames_in(shared(BAG), "depth")]
    for name in ("new", "old"):
        depth = session[f"{name}/depth"]
        played = [recorded.index(frame.tobytes()) for frame in depth.read()[1]]
        assert len(played) >= 8
        assert np.all(np.abs(np.diff(played)) == 1)
        assert depth.gaps == []
        assert session[f"{name}/color"].read()[1].shape[1:] == (480, 640, 3)


def frames_in(path, stream):
    link, error = run_once(RealSense, file=path)
    assert error is None
    return [packet.values for packet in link.pushed[stream]]


def test_keeps_a_real_cameras_stamps_and_geometry():
    link, _ = run_once(RealSense, file=shared(BAG))
    assert [(packet.ticks, packet.counter) for packet in link.pushed["depth"]] == [(360815089, 169), (360981765, 170)]
    assert link.pushed["depth_exposure"][0].values[::2] == [6452, -3226]

    rs, point = sdk.load(), [0.3, -0.2, 1.5]
    sensors = sdk.context().load_device(str(shared(BAG))).query_sensors()
    depth, color = (sensor.get_stream_profiles()[0] for sensor in sensors)
    expected = rs.rs2_transform_point_to_point(color.get_extrinsics_to(depth), point)
    sdk.context().unload_device(str(shared(BAG)))
    to_depth = link.infos["color"].meta["to_depth"]
    assert np.reshape(to_depth["rotation"], (3, 3)) @ point + to_depth["translation_m"] == pytest.approx(expected)


def test_colour_alone_is_still_placed_against_the_depth_camera():
    both, alone = (run_once(RealSense, file=shared(BAG), streams=streams)[0] for streams in (None, ["color"]))
    assert list(alone.pushed) == ["color", "color_exposure"]
    assert alone.infos["color"].meta["to_depth"] == both.infos["color"].meta["to_depth"]


def test_sync_needs_a_stream_of_the_depth_sensor():
    with pytest.raises(ValueError, match="aligns only the depth sensor"):
        build(RealSense, serial="1", sync="master", streams=["color"])


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"serial": "7"}, "found: 000000000435"),
        ({"fps": 20}, "[160, 120] at 30"),
        ({"color_size": [1280, 720]}, "Set `color_size`"),
        ({"streams": ["confidence"]}, "color, depth, ir"),
        ({"depth_options": {"laser": 1}}, "laser_power"),
        ({"depth_options": {"laser_power": 999}}, "from 0 to 360"),
        ({"preset": "preset.json"}, "refused the preset"),
        ({"serial": None, "file": "preset.json"}, "Give a whole RealSense recording"),
        ({"serial": None, "file": "absent.bag"}, "there is no file"),
    ],
)
def test_says_what_to_change(tmp_path, monkeypatch, settings, advice):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(sdk.EMULATOR_VARIABLE, str(tmp_path / "camera"))
    (tmp_path / "camera").mkdir()
    (tmp_path / "preset.json").write_text('{"controls-laserpower": "150"}', encoding="utf-8-sig")
    with RealSenseEmulator(tmp_path / "camera") as camera:
        assert list(RealSense.discover()) == [{"serial": camera.script.serial}]
        assert advice in str(run_once(RealSense, **{"serial": camera.script.serial, **settings})[1])
    (tmp_path / "camera" / f"{camera.script.serial}.json").unlink()


def test_an_l515_with_too_new_an_sdk_is_told_what_to_install(tmp_path, monkeypatch):
    assert "2.54" not in str(run_once(RealSense, serial="f0000515")[1])
    plug_in(tmp_path, monkeypatch, "2-1", "8086:0b64", "Intel(R) RealSense(TM) 515")
    assert "Run `rigrec camera-env`" in str(run_once(RealSense, serial="f0000515")[1])
    with pytest.raises(DeviceError, match=r"2\.54\.2\.5684"):
        list(RealSense.discover())


def test_check_names_the_fix_for_rights_and_a_slow_link(tmp_path, monkeypatch):
    camera = build(RealSense, serial="1")
    plug_in(tmp_path, monkeypatch, "2-1", "8086:0b07", "Intel(R) RealSense(TM) Depth Camera 435")
    plug_in(tmp_path, monkeypatch, "1-9", "8086:0a2b", "Bluetooth", speed=12, may_open=False)
    assert list(camera.check()) == []
    plug_in(tmp_path, monkeypatch, "1-2", "8086:0b07", "Intel(R) RealSense(TM) 435", speed=480, may_open=False)
    rights, link = camera.check()
    assert 'ATTRS{idProduct}=="0b07"' in rights.message
    assert "USB port 1-2 has a USB 2 link" in link.message


def test_a_master_waits_for_its_slaves():
    rig = {sync: build(RealSense, serial=sync, sync=sync) for sync in ("master", "slave", "standalone")}
    assert [camera.starts_after(rig) for camera in rig.values()] == [["slave"], [], []]


RECORD_A_BAG = """
import os, sys
from rigrec_drivers.realsense import sdk

rs = sdk.load()
recorder, queue = rs.recorder(sys.argv[1], *sdk.attached().values()), rs.frame_queue(200, keep_frames=True)
sensors = recorder.query_sensors()
for sensor in sensors:
    sensor.open(sensor.get_stream_profiles())
    sensor.start(queue)
for _ in range(120):
    queue.wait_for_frame(30_000)
for sensor in sensors:
    sensor.stop()
del recorder, sensors, sensor, queue
os._exit(0)
"""


def test_a_bag_longer_than_the_read_ahead_loops_whole_and_lets_go(tmp_path, serve):
    with RealSenseEmulator(tmp_path) as camera:
        command = [camera_python(), "-c", RECORD_A_BAG, tmp_path / "take.bag"]
        subprocess.run(command, env=os.environ | camera.environment(), check=True, timeout=60)
    daemon = serve({"cam": {"driver": "realsense", "file": "take.bag", "loop": True}})
    daemon.client.start("01", "1", wait_s=40)
    daemon.wait_recorded(2)
    session = daemon.stop()
    daemon.client.rest("cam")
    daemon.client.restart("cam")
    daemon.wait_state("cam", "streaming")

    assert "hung" not in daemon.log.read_text()
    recorded = [frame.tobytes() for frame in frames_in(tmp_path / "take.bag", "depth")]
    played = [recorded.index(frame.tobytes()) for frame in session["cam/depth"].read()[1]]
    assert len(played) > len(recorded) > 20
    assert set(np.diff(played) % len(recorded)) == {1}


def test_a_stall_longer_than_the_sdks_pool_loses_no_frame(tmp_path, monkeypatch):
    class Stalling(FakeLink):
        def open(self, info):
            if not self.infos:
                until = camera.script.next_frame() + 30
                wait_for(lambda: camera.script.next_frame() > until)
            return super().open(info)

    monkeypatch.setenv(sdk.EMULATOR_VARIABLE, str(tmp_path))
    with RealSenseEmulator(tmp_path) as camera:
        build(RealSense, serial=camera.script.serial).run(
            link := Stalling(until=lambda link: len(link.pushed["depth"]) >= 35)
        )
    (tmp_path / f"{camera.script.serial}.json").unlink()
    assert set(np.diff([packet.counter for packet in link.pushed["depth"]])) == {1}

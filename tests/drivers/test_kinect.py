import json
import os
import socket
import subprocess
from importlib.util import find_spec

import imagecodecs
import numpy as np
import pytest
from drivers.cameras import camera_python, plug_in
from drivers.contract import DriverContract
from drivers.direct import build, run_once
from harness import shared, wait_for, write_rig

from rigrec.config.rig import load_rig
from rigrec.transport.keys import create_key
from rigrec_drivers.kinect import Kinect
from rigrec_drivers.kinect.emulator import KinectEmulator

REAL = "data/frames/kinect_pyk4a"


@pytest.fixture
def python():
    return camera_python()


@pytest.mark.usefixtures("python")
class TestKinect(DriverContract):
    driver = "kinect"


def test_a_wired_pair_in_darais_mode_starts_its_master_last(tmp_path, serve, python):
    first, second = KinectEmulator(tmp_path), KinectEmulator(tmp_path)
    first.change(serial="1", temperature_c=58)
    second.change(serial="2", is_wired=False)
    kinect = {"driver": "kinect", "python": python}
    devices = {
        "master": kinect | {"serial": "1", "sync": "master"},
        "subordinate": kinect | {"serial": "2", "sync": "subordinate", "depth": "nfov_2x2binned", "color": "off"},
    }
    with first, second:
        daemon = serve(devices, env=first.environment())
        wait_for(lambda: "Sync In jack is empty" in daemon.device("subordinate")["detail"])
        second.change(is_wired=True)
        for name in devices:
            daemon.wait_state(name, "streaming")
        daemon.client.start("01", "1", wait_s=40)
        daemon.wait_recorded(0.5)
        wait_for(lambda: "too hot at 58 °C" in daemon.alarms().get("master:hot", ""))
        session = daemon.stop()

    assert (tmp_path / "started.txt").read_text().split()[:2] == ["2", "1"]
    assert "subordinate/color" not in session
    assert session["master/depth"].read()[1].shape[1:] == session["master/ir"].info.shape == (1024, 1024)
    assert session["master/color"].read()[1].shape[1:] == (720, 1280, 3)
    assert session["master/depth"].rate_hz == 15


def test_a_master_waits_for_a_subordinate_on_another_host(tmp_path, serve, python):
    hosts, table = {"master": "1", "subordinate": "2"}, {"driver": "kinect", "python": python, "depth": "off"}
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.getsockname()[1] for server in (one, other)]
    rig = write_rig(
        tmp_path,
        {name: table | {"host": name, "sync": name, "serial": serial} for name, serial in hosts.items()},
        tables={f"hosts.{name}": {"address": f"127.0.0.1:{port}"} for name, port in zip(hosts, ports, strict=True)},
        leader="master",
    )
    create_key(load_rig(rig).settings.keys)
    (folder := tmp_path / "cameras").mkdir()
    first, second = KinectEmulator(folder), KinectEmulator(folder)
    first.change(serial="1")
    second.change(serial="2")
    with first, second:
        leader, _ = (serve(rig, host=host, env=first.environment()) for host in hosts)
        leader.wait_state("master", "streaming")
    assert (folder / "started.txt").read_text().split()[:2] == ["2", "1"]


def test_plays_a_real_recording_bit_for_bit(tmp_path, serve, python):
    real = shared(REAL)
    (tmp_path / "cut.mkv").write_bytes((real / "recording.mkv").read_bytes()[:100])
    table = {"driver": "kinect", "python": python, "file": str(real / "recording.mkv"), "imu": True}
    daemon = serve(
        {
            "cam": table | {"loop": True, "imu": False},
            "once": table,
            "cut": table | {"file": "cut.mkv", "required": False},
        }
    )
    daemon.wait_state("once", "ended")
    assert daemon.device("once")["streams"]["imu"]["samples"] == 1
    wait_for(lambda: "cannot play" in daemon.device("cut")["detail"])
    daemon.client.start("01", "1", wait_s=40)
    daemon.wait_recorded(1)
    session = daemon.stop()

    assert set(session["cam/color"].read(raw=True)[1]) == {(real / "color_720p.jpg").read_bytes()}
    for name in ("depth", "ir"):
        stream = session[f"cam/{name}"]
        assert len(stream) >= 4
        assert stream.gaps == []
        assert np.all(stream.read()[1] == imagecodecs.imread(real / f"{name}_640x576.png"))
    meta = session["cam/color"].info.meta
    assert "001514394512" in meta["calibration_raw"]
    assert meta["to_depth"]["translation_m"][0] == pytest.approx(0.032, abs=1e-3)


COLOUR_ALONE = """
import json, sys
from pyk4a import Calibration, ColorResolution, DepthMode
from rigrec_drivers.kinect.calibration import stream_meta

raw = open(sys.argv[1]).read()
calibration = Calibration.from_raw(raw, DepthMode.OFF, ColorResolution.RES_1080P)
print(json.dumps(stream_meta(calibration, raw, "color")["to_depth"]))
"""


def test_the_colour_camera_is_placed_with_depth_off(python):
    command = [python, "-c", COLOUR_ALONE, shared(REAL) / "calibration.json"]
    to_depth = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)
    assert np.linalg.det(np.reshape(to_depth["rotation"], (3, 3))) == pytest.approx(1, abs=1e-5)
    assert to_depth["translation_m"][0] == pytest.approx(0.032, abs=1e-3)


POLL_WITHOUT_RESULT = """
import ctypes, sys
from rigrec_drivers.kinect import sdk

call_count = 2 * sys.getrefcount(None) + 100_000
module = sdk.load().k4a_module
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
null_handle, capsule_name = ctypes.c_void_p(), b"pyk4a device handle"
device = new_capsule(ctypes.addressof(null_handle), capsule_name, None)
for _ in range(call_count):
    assert module.device_get_imu_sample(device, False, 0)[1] is None
"""


def test_polling_an_empty_imu_queue_does_not_abort_python_3_11(python):
    """pyk4a's C function loses a reference to None whenever it has no sample, as it has for a null device handle."""
    environment = os.environ | {"K4A_ENABLE_LOG_TO_STDOUT": "0"}
    process = subprocess.run([python, "-c", POLL_WITHOUT_RESULT], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"fps": 30}, "at most 15 fps"),
        ({"sync": "master", "color": "off"}, "color cannot be off"),
        ({"subordinate_delay_us": 160}, 'needs sync = "subordinate"'),
        ({"depth_delay_us": -70_000}, "66666 us"),
        ({"color": "off", "depth": "off"}, "every picture stream is off"),
        ({"file": "take.mkv"}, "either serial"),
    ],
)
def test_refuses_what_the_sdk_would_refuse_without_a_word(settings, advice):
    with pytest.raises(ValueError, match=advice):
        build(Kinect, serial="1", **settings)


@pytest.mark.skipif(bool(find_spec("pyk4a")), reason="pyk4a is installed")
def test_without_the_sdk_it_says_how_to_get_one():
    assert "rigrec camera-env" in str(run_once(Kinect, serial="1")[1])


def test_finds_kinects_and_what_a_second_one_needs(tmp_path, monkeypatch):
    def advice():
        return " ".join(finding.message for finding in build(Kinect, serial="1").check())

    limit = tmp_path / "sys/module/usbcore/parameters/usbfs_memory_mb"
    limit.parent.mkdir(parents=True)
    limit.write_text("16\n")
    monkeypatch.setenv("DISPLAY", ":0")
    plug_in(tmp_path, monkeypatch, "2-1.1", "045e:097d", "Azure Kinect 4K Camera", serial="1")
    assert advice() == ""
    plug_in(tmp_path, monkeypatch, "2-2.1", "045e:097d", "Azure Kinect 4K Camera", serial="2")
    plug_in(tmp_path, monkeypatch, "2-1.2", "045e:097c", "Azure Kinect Depth Camera", serial="1", may_open=False)
    monkeypatch.delenv("DISPLAY")
    assert all(fix in advice() for fix in ("usbcore.usbfs_memory_mb=1000", "udev rule", "DISPLAY=:0"))
    assert list(Kinect.discover()) == [{"serial": "1"}, {"serial": "2"}]

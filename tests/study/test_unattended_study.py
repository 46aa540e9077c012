"""Unattended takes start as an operator's do, and no error ends them."""

import threading
from types import SimpleNamespace

from harness import wait_for, write_rig

import rigrec
from rigrec.config.settings import UnattendedSettings
from rigrec.daemon.unattended import Unattended
from rigrec.reader.calibration import calibrations


def test_unattended_take_gets_the_calibration_despite_a_damaged_withdrawal_marker(serve, tmp_path):
    devices = {"radar": {"driver": "sim", "model": "radar", "pose": "still"}}
    daemon = serve(devices)
    daemon.wait_state("radar", "streaming")
    assert daemon.client.calibrate("home", "empty_room", seconds=1)["passed"]
    daemon.terminate()
    (tmp_path / "recordings/.withdrawn").mkdir()
    (tmp_path / "recordings/.withdrawn/02.json").touch()

    daemon = serve(write_rig(tmp_path, devices, tables={"unattended": {"participant": "home", "cut": 2}}))
    wait_for(lambda: (tmp_path / "recordings/sub-home/ses-0003").exists())
    daemon.terminate()
    steps = calibrations(rigrec.open(tmp_path / "recordings/sub-home/ses-0002"))
    assert [step["step"] for step in steps] == ["empty_room"]


def test_any_error_is_an_alarm_and_is_retried(tmp_path, monkeypatch):
    monkeypatch.setattr("rigrec.daemon.unattended._RETRY_S", 0)
    closing, alarms = threading.Event(), []

    def start(*_, **__):
        alarms.append(unattended.trouble)
        if len(alarms) == 2:
            closing.set()
        raise OSError("no space")

    recorder = SimpleNamespace(take=None, data_dir=tmp_path, intake=SimpleNamespace(clock=None))
    unattended = Unattended(UnattendedSettings(participant="home"), recorder, start, stop=None)
    unattended.run_until(closing)
    assert alarms == [None, "NOT RECORDING: OSError: no space"]

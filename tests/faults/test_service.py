"""The unit, what the daemon tells systemd, and unattended recording."""

import json
import socket
import subprocess
import time
from datetime import UTC, datetime

import numpy as np
from faulty_disk import sitecustomize
from harness import cli_json, counter, need_program, wait_for, write_rig

import rigrec
from rigrec.config.rig import load_rig
from rigrec.daemon import daemon as daemon_module


def test_the_installed_unit_is_valid_and_hardened(tmp_path):
    rig = write_rig(tmp_path / 'my "lab" 100%', {"a": counter()})
    result = cli_json("service", "install", rig, "--root", tmp_path / "root")
    unit = tmp_path / "root/etc/systemd/system/rigrec.service"
    assert r'my \"lab\" 100%%/rig.toml"' in unit.read_text()
    assert any("systemctl enable --now rigrec" in step for step in result["left_to_do"])
    analyze = need_program("systemd-analyze")
    subprocess.run([analyze, "verify", "--man=no", "--recursive-errors=no", unit], check=True)
    subprocess.run([analyze, "security", "--offline=true", "--threshold=30", unit], check=True, capture_output=True)
    subprocess.run([need_program("systemd-sysusers"), "--root", tmp_path / "root"], check=True, capture_output=True)
    assert "rigrec:" in (tmp_path / "root/etc/passwd").read_text()


def test_an_interpreter_that_the_service_cannot_read_is_named(tmp_path):
    (tmp_path / "home").mkdir(0o700)
    (base_python := tmp_path / "home/python3.11").touch()
    (tmp_path / "python").symlink_to(base_python)
    rig = write_rig(tmp_path, {"a": counter(python="python")})
    steps = cli_json("service", "install", rig, "--root", tmp_path / "root")["left_to_do"]
    assert any(step.startswith(f"# The service cannot read {base_python}.") for step in steps)


def listening(tmp_path):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(f"\0{tmp_path}"[:100])
    listener.settimeout(45)
    return listener, f"@{tmp_path}"[:100]


def test_it_reports_readiness_and_logs_for_journald(serve, tmp_path):
    listener, address = listening(tmp_path)
    with listener:
        daemon = serve({"a": counter()}, env={"NOTIFY_SOCKET": address, "JOURNAL_STREAM": "1:2"})
        wait_for(lambda: b"READY=1" in listener.recv(999))
        daemon.client.start("1", "1")
        wait_for(lambda: b"WATCHDOG=1\nSTATUS=recording" in listener.recv(999))
        assert daemon.terminate() == 0
    assert daemon.log.read_text().startswith("<6>rig test is ready")
    assert rigrec.open(tmp_path / "recordings/sub-1/ses-1").state == "closed"


def test_the_watchdog_ping_stops_with_the_writer(tmp_path, monkeypatch):
    for name in ("pwritev", "fdatasync"):
        monkeypatch.setattr(sitecustomize.os, name, getattr(sitecustomize.os, name))  # restored afterwards
    sitecustomize.install(tmp_path)
    monkeypatch.setattr(daemon_module, "_WRITER_STUCK_S", 1.0)
    pings, ticks = [], []
    monkeypatch.setattr(daemon_module.Notifier, "send", lambda self, **fields: pings.append(fields.get("WATCHDOG")))
    with daemon_module.Daemon(load_rig(write_rig(tmp_path, {"a": counter()}))) as daemon:
        daemon.alarm_sources.append(lambda now_ns: ticks.append(now_ns) or ())
        daemon.conductor.start("1", "1")
        (tmp_path / "stall").touch()
        try:
            wait_for(lambda: "disk:slow" in daemon.board.active)
            pings.clear(), ticks.clear()
            wait_for(lambda: len(ticks) > 11)
            assert not any(pings)
        finally:
            (tmp_path / "stall").unlink()
        wait_for(lambda: any(pings))


def test_unattended_takes_join_without_loss_whatever_the_wall_clock_does(serve, tmp_path):
    step = tmp_path / "step"
    stop_at = datetime.fromtimestamp(time.time() + 3600, UTC).isoformat()
    rig = write_rig(
        tmp_path, {"a": counter()}, tables={"unattended": {"participant": "home", "cut": 3, "stop_at": stop_at}}
    )
    clock = {"utc_offset_s": -1.5e9, "utc_step_file": str(step)}  # a host without a battery-backed clock
    daemon = serve(rig, env={"RIGREC_SIMULATED_CLOCK": json.dumps(clock)})
    wait_for(lambda: (tmp_path / "recordings/sub-home/ses-0002").exists())
    step.write_text("1.5e9")
    wait_for(lambda: (daemon.client.status()["take"] or {}).get("session", "") >= "0003")
    step.write_text("1.6e9")
    wait_for(lambda: (status := daemon.client.status())["state"] == "idle" and not status["alarms"])
    assert daemon.terminate() == 0

    takes = [rigrec.open(path) for path in sorted(tmp_path.glob("recordings/sub-home/*"))]
    assert len(takes) >= 3
    assert all(take.state == "closed" and take.duration_s < 30 for take in takes)
    assert not any(take["a/count"].gaps for take in takes[1:])
    steps = np.diff(np.concatenate([take["a/count"].read()[1][:, 0] for take in takes]))
    # Each take has its own fit, so a sample on the very boundary can fall to both or to neither.
    assert np.all(np.abs(steps - 1) <= 1)
    assert np.count_nonzero(steps != 1) < len(takes)

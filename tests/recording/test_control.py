"""serve, start, stop, status and record, as users and scripts drive them."""

import hashlib
import json
import os
import re
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from accounting import assert_every_sample_accounted
from harness import RIGREC, ROOT, cli, cli_json, counter, wait_for, write_rig

import rigrec
from rigrec.daemon.head_start import HeadStart
from rigrec.errors import InputError, NoDaemonError, RefusedError
from rigrec.storage.chunks import walk
from rigrec.transport.call import call
from rigrec.transport.runtime import find_daemon
from rigrec_drivers.serial_lines.emulator import SerialLinesEmulator
from rigrec_drivers.shared.pseudo_terminal import PseudoTerminal


def recorded_bytes(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in Path(folder).glob("local/*")}


def test_each_command_gets_a_truthful_answer(serve):
    daemon = serve({"a": counter()})
    assert "no take is being recorded" in cli("stop", code=1).stderr
    take = cli_json("start", "-p", "01", "-s", "1")
    assert "already recording" in cli("start", "-p", "01", "-s", "2", code=1).stderr
    daemon.wait_recorded(0.5)
    status = cli_json("status")
    assert (status["state"], status["take"]["folder"]) == ("recording", take["folder"])
    assert status["hosts"]["local"]["disk_minutes"] > 0
    assert re.search(r"a/count +streaming", cli("status").stdout)

    verdict = cli_json("stop")
    assert verdict["streams"]["a/count"]["samples"] == len(rigrec.open(take["folder"])["a/count"]) > 100
    assert "no take" in cli_json("stop", code=1)["error"]
    before = recorded_bytes(take["folder"])
    assert "never overwritten" in cli("start", "-p", "01", "-s", "1", "--force", code=1).stderr
    assert recorded_bytes(take["folder"]) == before
    assert "already has a daemon" in cli("serve", daemon.rig, code=1).stderr
    assert daemon.terminate() == 0
    assert "rigrec serve" in cli("status", code=1).stderr


def test_bad_ids_and_stale_commands_are_refused(serve, tmp_path):
    daemon = serve({"a": counter()})
    for bad in ("", "..", "../x", "a/b", "/abs", " ", "a\n", "a\0", "x" * 200, ".hidden"):
        for names in ((bad, "1"), ("1", bad)):
            with pytest.raises(InputError, match="cannot be a"):
                daemon.client.start(*names)
    assert not (tmp_path / "recordings").exists()

    control = find_daemon().control
    assert stat.S_IMODE(control.stat().st_mode) == 0o660
    old_id = daemon.client.start("1", 1)["take_id"]
    daemon.client.stop()
    daemon.client.start("1", 2)
    with pytest.raises(RefusedError, match="that take is over"):
        daemon.client.stop(old_id)
    with pytest.raises(RefusedError, match="too late"):
        call(f"ipc://{control}", {"command": "stop", "expires_ns": time.monotonic_ns() - 1}, 30)
    assert daemon.client.status()["state"] == "recording"


def test_a_stop_loses_nothing_in_flight_and_a_take_opens_while_recording(serve):
    daemon = serve({"slow": counter(latency_s=0.1, packet_samples=150), "late": {"driver": "lab_drivers:LateMarker"}})
    folder = daemon.client.start("1", "1")["folder"]
    early = wait_for(lambda: len((session := rigrec.open(folder)).get("slow/count", ())) > 150 and session)
    assert (early.state, early["slow/count"].gaps) == ("recording", [])
    session = daemon.stop()

    assert session["slow/count"].gaps == []
    assert_every_sample_accounted(session["slow/count"])
    assert early["slow/count"].read(0.1)[1].tobytes() in session["slow/count"].read()[1].tobytes()
    stop_ns = session.events("stop")[0]["at_ns"]
    stored = [stamps for file in session.folder.signals for _, stamps in file.stamps("late/marks")]
    happened_ns = np.frombuffer(b"".join(stamps.ticks for stamps in stored), "<i8")
    assert happened_ns.max() > stop_ns  # so it waited for the packet that carried the last one before the stop
    assert session["late/marks"].read()[1].max() >= happened_ns[happened_ns < stop_ns - 2e6].max()


def test_a_stop_waits_for_a_link_that_stalled_just_before_it(serve):
    daemon = serve({"radio": {"driver": "lab_drivers:Stalling"}}, drain_s=30)
    daemon.client.start("1", "1")
    daemon.wait_recorded(1)
    stream = rigrec.open(daemon.client.command("stop", 60, after_s=1)["folder"])["radio/count"]
    assert (stream.gaps, len(stream)) == ([], pytest.approx(100, abs=1))


def test_a_pause_stores_nothing_and_is_no_gap(serve):
    daemon = serve({"a": counter(), "cam": {"driver": "sim", "model": "thermopile"}})
    daemon.client.start("1", "1")
    daemon.wait_recorded(0.4)
    assert cli_json("pause")["state"] == "paused"
    assert "the take is paused" in cli("pause", code=1).stderr
    daemon.wait_recorded(1.5)
    cli("resume")
    daemon.wait_recorded(0.4)
    session = daemon.stop()

    [(start_s, stop_s)] = session.pauses
    assert [stream.gaps for stream in session.values()] == [[], []]
    assert_every_sample_accounted(session["a/count"])
    assert len(session["a/count"].read(start_s, stop_s)[0]) == 0
    middle = (session["a/count"].read(stop=start_s)[1].max() + session["a/count"].read(stop_s)[1].min()) // 2
    for file in session.folder.files:
        with file.path.open("rb") as handle:
            pair = np.array([middle, middle + 1]).tobytes()
            assert not any(pair in records for _, records in walk(handle, file.size_bytes))


def test_pre_roll_reaches_before_the_start(serve):
    daemon = serve({"a": counter()}, pre_roll_s=0.5)
    wait_for(lambda: daemon.device("a")["streams"].get("count", {}).get("samples", 0) > 200)
    daemon.client.start("1", "1")
    assert daemon.stop()["a/count"].times()[0] == pytest.approx(-0.5, abs=0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_record_stops_cleanly_on_a_signal_to_its_group(tmp_path, number):
    rig = write_rig(tmp_path, {"a": counter()})
    command = [*RIGREC, "record", rig, "-p", "1", "-s", "1", "--out", tmp_path / "else" / "where"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_for(lambda: (rigrec.Client().status()["take"] or {}).get("elapsed_s", 0) > 0.5)
        os.killpg(process.pid, number)
        session = rigrec.open(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, session.state, session["a/count"].gaps) == (0, "closed", [])
    assert session.path.is_relative_to(tmp_path / "else")


def test_workers_end_with_the_daemon(serve):
    daemon = serve({"a": counter(), "b": counter(worker="other")})
    daemon.wait_state("b", "streaming")
    workers = psutil.Process(daemon.process.pid).children()
    assert len(workers) == 2
    assert not [
        link for process in (psutil.Process(daemon.process.pid), *workers) for link in process.net_connections()
    ]
    daemon.process.kill()
    wait_for(lambda: all(not worker.is_running() or worker.status() == "zombie" for worker in workers))
    with pytest.raises(NoDaemonError):
        daemon.client.status()


def test_a_missing_device_blocks_the_start_unless_forced_and_then_joins_late(serve, tmp_path):
    terminal = PseudoTerminal(tmp_path / "port")
    daemon = serve({"a": counter(), "late": {"driver": "serial-lines", "port": "port", "columns": ["x"]}})
    daemon.wait_state("late", "down")
    assert "late is down: cannot open" in cli("start", "-p", "1", "-s", "1", code=1).stderr
    assert "does not exist" in cli("check", daemon.rig, code=1).stdout
    daemon.client.start("1", "1", force=True)
    daemon.wait_recorded(0.5)
    terminal.plug()
    wait_for(lambda: terminal.write(b"5\n") or daemon.device("late")["streams"].get("values", {}).get("samples"))
    session = daemon.stop()
    terminal.unplug()
    assert session.events("start")[0]["forced"]
    gap, *later_gaps = session["late/values"].gaps
    assert (gap.start, gap.lost, gap.cause) == (0, None, "disconnected")
    # A line that arrives just after the port opens may be the tail of one, and is skipped.
    assert [(gap.cause, gap.lost) for gap in later_gaps] in ([], [("first lines", 1)])


def test_a_script_gets_live_samples_and_a_stuck_one_costs_nothing(serve):
    daemon = serve({"a": counter(rate_hz=2000, channels=64)})
    daemon.client.start("1", "1")
    packets = daemon.client.subscribe("a/count")
    first = next(packets)
    assert first.values.shape == (4, 64)
    assert first.times_ns[-1] <= first.arrived_ns
    daemon.wait_recorded(2.5)
    assert any(packet.missed for packet, _ in zip(packets, range(5000), strict=False))
    assert daemon.stop()["a/count"].gaps == []
    with pytest.raises(InputError, match="a/count"):
        daemon.client.subscribe("a/cuont")


def test_the_driver_in_the_docs_records(serve, tmp_path):
    page = (ROOT / "docs" / "writing-a-driver.md").read_text()
    (tmp_path / "scale.py").write_text(page.split("```python")[1].split("```")[0])
    terminal = PseudoTerminal(tmp_path / "port")
    terminal.plug()
    (tmp_path / "rig.toml").write_text(
        page.split("```toml")[1].split("```")[0].replace("/dev/ttyUSB0", str(terminal.path))
    )
    daemon, numbers = serve(tmp_path / "rig.toml"), iter(range(250, 10_000))

    def send_until(condition):
        wait_for(lambda: terminal.write(b"%d 100\n" % (next(numbers) % 256)) or condition())

    send_until(lambda: daemon.device("scale")["state"] == "streaming")
    daemon.client.start("1", "1", force=True)
    send_until(lambda: daemon.device("scale")["streams"]["weight"]["samples"] > 12)
    weight = daemon.stop()["scale/weight"]
    terminal.unplug()
    assert set(weight.read()[1][:, 0]) == {50.0}


def test_demo_ends_complete_after_its_dropout(tmp_path):
    summary = cli_json("demo", "--out", tmp_path, "--duration", "8.5")
    streams = summary["streams"]
    assert len(streams) == 30
    assert [name for name, stream in streams.items() if stream["gaps"]] == []
    assert streams["emg_left/emg"]["refilled"] >= 2.5 * 4000
    frames = rigrec.open(summary["folder"])["kinect_1/depth"].read()[1]
    assert len({frame.tobytes() for frame in frames}) > 20  # the pictures move


def test_check_captures_raw_traffic_and_a_short_take(tmp_path):
    with SerialLinesEmulator(tmp_path) as emulator:
        rig = write_rig(tmp_path, {"air": {"driver": "serial-lines", **emulator.settings()}})
        assert re.search(r"ok +air: values at \d", cli("check", rig, "--capture", tmp_path / "capture").stdout)
    lines = (tmp_path / "capture" / "air.traffic.jsonl").read_text().splitlines()
    traffic = b"".join(bytes.fromhex(json.loads(line)["hex"]) for line in lines)
    co2, temperature = rigrec.open(tmp_path / "capture/sub-capture/ses-1")["air/values"].read()[1][0]
    assert f",{co2},{temperature}\r\n".encode() in traffic
    assert not (tmp_path / "recordings").exists()


def test_a_start_is_refused_after_an_edit_and_a_forced_take_keeps_the_settings_in_force(serve, tmp_path):
    room, profile = tmp_path / "room.toml", '[room]\nname = "a"\n[devices.a]\nrate_hz = 50\n'
    room.write_text(profile)
    daemon = serve({"a": counter()}, room="room.toml")
    daemon.rig.write_text(f"# only a remark\n{daemon.rig.read_text()}")
    daemon.client.preflight("1", "1")
    room.write_text(profile.replace("50", "60"))
    assert "room.toml was edited" in cli("start", "-p", 1, "-s", 1, code=1).stderr
    daemon.client.start("1", "1", force=True)
    assert [event["text"] for event in daemon.stop().events("file")] == [profile]


def test_record_waits_for_a_slow_verdict_and_then_refills(tmp_path):
    rig = write_rig(tmp_path, {"a": counter(memory=True, dropouts=[[0.7, 0.4]])})
    hurried = "import rigrec.cli, rigrec.daemon.recorder as r; r._VERDICT_S = 0; rigrec.cli.main()"
    command = [sys.executable, "-c", hurried, "record", rig, "-p", "1", "-s", "1", "--duration", "3", "--json"]
    verdict = json.loads(subprocess.check_output(command, timeout=100))
    stream = verdict["streams"]["a/count"]
    assert (verdict["provisional"], stream["lost"], stream["refilled"] > 0) == (False, 0, True)


def test_devices_begin_their_logs_ahead_of_a_take_and_end_them_if_it_is_called_off():
    wishes, clock = {}, SimpleNamespace(at_s=0, now_ns=lambda: round(clock.at_s * 1e9))
    devices = {
        state: SimpleNamespace(
            state=lambda now_ns, state=state: state, device=SimpleNamespace(driver=SimpleNamespace(log_lead_s=lead_s))
        )
        for state, lead_s in (("streaming", 4.0), ("down", 9.0))
    }
    supervisor = SimpleNamespace(wishes=wishes, wish=wishes.update)
    head_start = HeadStart(SimpleNamespace(clock=clock, devices=devices, supervisor=supervisor))

    def is_near_at(at_s):
        clock.at_s = at_s
        head_start.tick()
        return wishes["take_is_near"]

    assert head_start.begin(3) == 4
    assert is_near_at(3)
    assert head_start.begin(0) == pytest.approx(1)
    assert (is_near_at(20), is_near_at(23)) == (True, False)
    assert head_start.begin(0) == 4
    wishes["take_id"] = "a"
    assert not is_near_at(27)

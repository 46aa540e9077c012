"""Rigs of several hosts, each daemon with a clock of its own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zmq
from accounting import assert_every_sample_accounted
from harness import ROOT, cli, cli_json, counter, need, need_program, wait_for, write_rig

import rigrec
from rigrec.errors import RefusedError
from rigrec.transport.keys import load_key

CLOCKS = {"a": {"boot": "a"}, "b": {"boot": "b", "offset_s": 9999.5, "drift_ppm": 100, "utc_offset_s": -77}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Pair:
    def __init__(self, serve, folder):
        self._serve, self.folder, self.ports = serve, folder, {name: free_port() for name in CLOCKS}
        hosts = {
            f"hosts.{name}": {"address": f"127.0.0.1:{port}", "data_dir": name} for name, port in self.ports.items()
        }
        self.rig = write_rig(folder, {f"on_{name}": counter(host=name) for name in CLOCKS}, tables=hosts)
        assert "rigrec keygen" in cli("serve", self.rig, "--host", "a", code=2).stderr
        cli("keygen", self.rig)

    def launch(self, host, rig=None, **clock):
        return self._serve(rig or self.rig, host=host, env={"RIGREC_SIMULATED_CLOCK": json.dumps(CLOCKS[host] | clock)})

    def launch_both(self):
        a, b = self.launch("a"), self.launch("b")
        b.wait_state("on_a", "streaming")
        a.wait_state("on_b", "streaming")
        return a, b

    def merged(self, session="1"):
        take = self.folder / "a" / "sub-1" / f"ses-{session}"
        shutil.copytree(self.folder / "b" / "sub-1" / f"ses-{session}" / "b", take / "b")
        return rigrec.open(take)


@pytest.fixture
def pair(serve, tmp_path):
    return Pair(serve, tmp_path)


def disagreement_s(session):
    (a_s, a), (b_s, b) = session["on_a/count"].read(), session["on_b/count"].read()
    _, in_a, in_b = np.intersect1d(a, b, return_indices=True)
    return np.abs(a_s[in_a] - b_s[in_b]).max()


def test_either_host_steers_both_and_the_folders_merge(pair):
    a, b = pair.launch_both()
    folder = b.client.start("1", "1")["folder"]
    assert {host["state"] for host in b.client.status()["hosts"].values()} == {"recording"}
    a.wait_recorded(1)
    b.client.pause()
    a.wait_recorded(0.5)
    a.client.resume()
    a.wait_recorded(1)
    verdict = b.client.stop()
    assert (list(verdict["streams"]), verdict["unreached"]) == (["on_a/count", "on_b/count"], [])
    wait_for(lambda: a.client.status()["last_take"]["completeness"] == "complete")
    assert "ses-1/b is missing" in cli_json("info", folder)["completeness_reason"]

    with pytest.warns(UserWarning, match="folder of host b is missing"):
        assert list(rigrec.open(folder)) == ["on_a/count"]
    assert "host b is missing" in cli("verify", folder, code=1).stdout
    with pytest.warns(UserWarning, match="host a"):
        alone_s = rigrec.open(pair.folder / "b/sub-1/ses-1")["on_b/count"].times()
    session = pair.merged()
    assert session["on_b/count"].times()[:50] == pytest.approx(alone_s[:50], abs=1e-3)
    assert [stream.gaps for stream in session.values()] == [[], []]
    assert disagreement_s(session) < 2e-3
    cli("verify", session.path)


def test_a_follower_outlives_its_leader_and_learns_of_a_stop_it_missed(pair):
    a, b = pair.launch_both()
    a.client.start("1", "1")
    a.wait_recorded(1)
    a.kill()
    wait_for(lambda: "a:host" in b.alarms())
    assert b.client.status()["state"] == "recording"
    a = pair.launch("a", boot="rebooted", offset_s=-300, utc_offset_s=5000)
    wait_for(lambda: not b.alarms() and b.device("on_a")["state"] == "streaming")
    a.wait_recorded(2)
    os.kill(b.process.pid, signal.SIGSTOP)
    wait_for(lambda: "b:host" in a.alarms())
    result = a.client.stop()
    assert (result["unreached"], result["completeness"]) == (["b"], "could not check")
    assert a.client.status()["last_take"]["completeness"] == "could not check"
    os.kill(b.process.pid, signal.SIGCONT)
    wait_for(lambda: a.client.status()["last_take"]["completeness"] == "incomplete")

    session = pair.merged()
    assert (session.state, session["on_b/count"].gaps) == ("closed", [])
    assert [gap.cause for gap in session["on_a/count"].gaps] == ["recorder down"]
    for stream in session.values():
        assert_every_sample_accounted(stream)
    assert disagreement_s(session) < 5e-3  # bridged by the follower, though the leader's date was wrong


def test_a_follower_joins_late_and_a_stop_given_while_cut_off_reaches_the_leader(pair):
    a = pair.launch("a")
    with pytest.raises(RefusedError, match=r"host b .* does not answer"):
        a.client.start("1", "1")
    a.wait_state("on_a", "streaming")
    a.client.start("1", "1", force=True)
    b = pair.launch("b")
    wait_for(lambda: a.client.status()["hosts"]["b"].get("state") == "recording")
    a.wait_state("on_b", "streaming")
    os.kill(a.process.pid, signal.SIGSTOP)
    wait_for(lambda: "a:host" in b.alarms())
    assert b.client.stop()["unreached"] == ["a"]
    os.kill(a.process.pid, signal.SIGCONT)
    wait_for(lambda: a.client.status()["state"] == "idle")
    session = pair.merged()
    assert (session.state, session["on_a/count"].gaps, session["on_b/count"].gaps[0].start < 0.01) == (
        "closed",
        [],
        True,
    )


def test_a_differing_rig_file_another_rig_and_a_stranger_are_refused(pair):
    a = pair.launch("a")
    edited = pair.rig.with_name("edited.toml")
    edited.write_text(pair.rig.read_text().replace("rate_hz = 200", "rate_hz = 100"))
    b = pair.launch("b", edited)
    wait_for(lambda: a.client.status()["hosts"]["b"]["reachable"])
    with pytest.raises(RefusedError, match="host b: its rig file differs"):
        a.client.start("1", "1", force=True)
    b.kill()
    edited.write_text(pair.rig.read_text().replace('"test"', '"next_door"'))
    b = pair.launch("b", edited)
    wait_for(lambda: "belongs to another rig" in b.log.read_text())

    for knows_public_key in (False, True):
        with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
            if knows_public_key:
                stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
                stranger.curve_serverkey = zmq.curve_public(load_key(pair.folder / "keys"))
            with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as monitor:
                stranger.connect(f"tcp://127.0.0.1:{pair.ports['a']}")
                assert int.from_bytes(monitor.recv()[:2], sys.byteorder) == zmq.EVENT_DISCONNECTED
                stranger.disable_monitor()


def test_three_hosts_in_namespaces_agree_through_jitter_and_a_partition():
    need_program("ip"), need_program("nsenter"), need(os.access("/dev/net/tun", os.W_OK), "/dev/net/tun")
    short = ["--jitter-ms", "1", "--seconds", "4", "--partition", "4", "--warm-up", "0", "--limit-ms", "5"]
    subprocess.run([sys.executable, ROOT / "tools" / "show_hosts.py", *short], check=True)


NTP_SCRIPT = """
import json, sys
from harness import Served, counter, wait_for, write_rig
from pathlib import Path
folder = Path(sys.argv[1])
rig = write_rig(folder, {"a": counter()}, ntp_server="127.0.0.1:11123")
daemon = Served(rig, env={"RIGREC_SIMULATED_CLOCK": '{"utc_offset_s": -2.5}'}).wait_ready()
try:
    wait_for(lambda: "does not answer" not in daemon.alarms().get("utc", "does not answer"))
    alarm = daemon.alarms()["utc"]
    daemon.client.start("1", "1")
    session = daemon.stop()
    print(json.dumps([alarm, (session.started_ns - session.events("start")[0]["utc_ns"]) / 1e9]))
finally:
    daemon.kill()
"""


@pytest.mark.parametrize("synchronised", [True, False])
def test_utc_is_checked_against_a_real_chronyd(tmp_path, synchronised):
    chronyd = need_program("chronyd")
    tmp_path.chmod(0o700)
    lines = [
        "bindaddress 127.0.0.1",
        "port 11123",
        "cmdport 0",
        "bindcmdaddress /",
        "allow 127.0.0.1",
        f"pidfile {tmp_path}/pid",
    ]
    (tmp_path / "chrony.conf").write_text("\n".join([*lines, *["local stratum 8"] * synchronised]) + "\n")
    # -x and the user namespace each keep it from the system's clock; the network namespace has only loopback.
    script = f'ip link set lo up; {chronyd} -4 -x -d -u root -t 90 -f {tmp_path}/chrony.conf >&2 & "$@"; kill $!'
    command = [
        "unshare",
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        script,
        "-",
        sys.executable,
        "-c",
        NTP_SCRIPT,
        tmp_path,
    ]
    alarm, correction_s = json.loads(subprocess.run(command, stdout=subprocess.PIPE, cwd=Path(__file__).parent).stdout)
    assert ("2.50 s from the NTP server" if synchronised else "is not synchronised") in alarm
    assert correction_s == pytest.approx(2.5 * synchronised, abs=0.02)


def test_archive_has_every_host_send_its_part(pair):
    a, _ = pair.launch_both()
    folder = a.client.start("1", "1")["folder"]
    a.wait_recorded(0.5)
    a.client.stop()
    archived = rigrec.open(cli("archive", folder, pair.folder / "archive", "--free").stdout.splitlines()[-1])
    assert [len(stream) > 90 for stream in archived.values()] == [True, True]
    assert not list(pair.folder.glob("[ab]/**/*.mcap"))
    cli("verify", archived.path)

"""Skipped input and refills on a follower, whose clock differs from the leader's."""

import numpy as np
import pytest
from accounting import assert_every_sample_accounted
from harness import cli, cli_json, counter, write_rig
from hosts.test_hosts import Pair

import rigrec


def test_a_followers_skipped_input_is_placed_and_its_device_is_refilled(serve, tmp_path):
    pair = Pair(serve, tmp_path)
    hosts = {f"hosts.{name}": {"address": f"127.0.0.1:{port}", "data_dir": name} for name, port in pair.ports.items()}
    devices = {
        "on_a": counter(host="a"),
        "on_b": counter(host="b", timing="none", memory=True, dropouts=[[0.5, 0.4]]),
        "lines": {"driver": "lab_drivers:Garbling", "host": "b"},
    }
    write_rig(tmp_path, devices, tables=hosts)
    leader, follower = pair.launch_both()
    leader.client.start("1", "1", wait_s=40)
    leader.wait_recorded(1.5)
    leader.client.pause()
    leader.wait_recorded(1)
    leader.client.resume()
    leader.wait_recorded(1)
    leader.client.stop()
    assert follower.terminate() == leader.terminate() == 0

    directory = tmp_path / "a/sub-1/ses-1"
    assert (
        "on_b: could not check for lost samples; the folder of host b is not here." in cli("recover", directory).stdout
    )
    pair.merged()
    assert cli_json("recover", directory, "--device", "on_b")["unchecked"] == {}
    session = rigrec.open(directory)
    assert session["on_b/count"].completeness == "complete"
    assert_every_sample_accounted(session["on_b/count"])

    [(pause_s, resume_s)] = session.pauses
    event_starts_s = np.array([gap.start for gap in session["lines/events"].gaps])
    assert not np.any((event_starts_s > pause_s) & (event_starts_s < resume_s))
    assert len(event_starts_s) == pytest.approx(len(session["lines/counted"].gaps), abs=2)
    assert len(event_starts_s) >= 4

"""Input that a driver skips is a gap, and nothing else is: through a real daemon."""

import numpy as np
import pytest
from harness import cli, wait_for

import rigrec
from rigrec_drivers.shared.pseudo_terminal import PseudoTerminal

UNIX_NS = 1799406690199158585


class Terminal:
    """A serial device named "dev", which sends the lines that a test gives it."""

    def __init__(self, path, serve):
        self._port, self._serve = PseudoTerminal(path), serve
        self._port.plug()

    def connect(self, columns, **settings):
        table = {"driver": "serial-lines", "port": str(self._port.path), "columns": columns, **settings}
        self.daemon = self._serve({"dev": table})
        self.daemon.wait_state("dev", "streaming")
        self.send("sensor starting")

    def send(self, *lines):
        """Returns once the daemon has counted each line, as a sample or as skipped."""
        expected_count = self._count_lines() + len(lines)
        self._port.write("".join(f"{line}\r\n" for line in lines).encode())
        wait_for(lambda: self._count_lines() == expected_count)

    def start_take(self):
        self.daemon.client.start("01", "1", wait_s=40)
        self.daemon.wait_recorded(0.1)

    def unplug(self):
        self._port.unplug()

    def _count_lines(self):
        status = self.daemon.device("dev")
        return status["streams"]["values"]["samples"] + sum(status["skipped"].values())


@pytest.fixture
def terminal(tmp_path, serve):
    terminal = Terminal(tmp_path / "port", serve)
    yield terminal
    terminal.unplug()


def test_a_garbled_event_is_a_gap_but_not_in_a_pause_or_a_redaction(terminal):
    terminal.connect(["n", "x"])
    terminal.send("0,1x")
    terminal.start_take()
    terminal.send("1,10", "n,x", "# comment", "2,", "3,1x", "4,40,7")
    terminal.daemon.client.pause()
    terminal.daemon.wait_recorded(0.2)
    terminal.send("5,1x")
    terminal.daemon.client.resume()
    terminal.send("6,60,7")
    terminal.send("7,1x", "8,1x")
    assert "`columns` names 2" in terminal.daemon.alarms()["dev:columns"]
    stream = terminal.daemon.stop()["dev/values"]

    times_s, values = stream.read()
    assert np.array_equal(values, [[1, 10], [2, np.nan], [4, 40], [6, 60]], equal_nan=True)
    inner, last = stream.gaps
    assert [(gap.lost, gap.cause) for gap in stream.gaps] == [(1, "garbled lines"), (2, "garbled lines")]
    assert times_s[1] <= inner.start <= inner.stop == times_s[2]
    assert times_s[3] < last.start < last.stop == stream.session.duration_s
    assert stream.completeness == "incomplete"

    cli("redact", stream.session.path, "--from", (times_s[3] + last.start) / 2, "--to", 999, "--yes")
    assert rigrec.open(stream.session.path)["dev/values"].gaps == [inner]


def test_a_loss_that_the_counter_shows_is_counted_once_and_noise_is_no_gap(terminal):
    terminal.connect(["n", "x"], counter_column="n")
    terminal.start_take()
    for lines in (["1,10", "2,20"], ["3,3x"], ["4,40"], ["9"], ["5,50", "6,60"]):
        terminal.send(*lines)
    stream = terminal.daemon.stop()["dev/values"]
    assert [(gap.lost, gap.cause, gap.exact) for gap in stream.gaps] == [(1, "garbled lines", True)]


def test_wide_integers_beside_fractions_have_an_exact_stream(terminal):
    terminal.connect(["stamp", "id", "x"])
    terminal.start_take()
    terminal.send(f"{UNIX_NS},{2**64 - 1},0.5", f"{UNIX_NS + 1},{2**64 - 2},1.5")
    session = terminal.daemon.stop()
    assert session["dev/values"].read()[1][:, 2].tolist() == [0.5, 1.5]
    assert session["dev/values_stamp_int64"].read()[1].ravel().tolist() == [UNIX_NS, UNIX_NS + 1]
    assert session["dev/values_id_uint64"].read()[1].ravel().tolist() == [2**64 - 1, 2**64 - 2]
    assert np.array_equal(session["dev/values_stamp_int64"].times(), session["dev/values"].times())


def test_a_stream_of_wide_integers_alone_is_exact_itself(terminal):
    terminal.connect(["stamp"])
    terminal.send(UNIX_NS)
    terminal.start_take()
    terminal.send(UNIX_NS + 1, UNIX_NS + 2)
    assert terminal.daemon.stop()["dev/values"].read()[1].ravel().tolist() == [UNIX_NS + 1, UNIX_NS + 2]


def test_a_labs_driver_needs_only_to_call_skipped(serve):
    daemon = serve({"dev": {"driver": "lab_drivers:Garbling"}})
    daemon.client.start("01", "1", wait_s=40)
    daemon.wait_recorded(2)
    session = daemon.stop()

    for name in ("counted", "clocked", "uncounted", "events"):
        stream = session[f"dev/{name}"]
        times_s, values = stream.read()
        holes = np.flatnonzero(np.diff(values[:, 0]) > 1)
        assert len(holes) >= 2
        listed = [gap.stop for gap in stream.gaps if gap.cause == "garbled lines" and gap.stop <= times_s[-1]]
        assert [stop_s for stop_s in listed if stop_s > times_s[0]] == pytest.approx(times_s[holes + 1])
        if name in ("counted", "clocked"):
            assert {gap.lost for gap in stream.gaps} == {1}
    assert session["dev/battery_percent"].gaps == []

"""What every driver must do, shown on its emulator through a real daemon.

A driver's test file subclasses `DriverContract`, and `RefillContract` if its device has a memory.
"""

from itertools import pairwise
from pkgutil import resolve_name

import numpy as np
import pytest
from harness import cli, wait_for

import rigrec
from rigrec.driver.registry import find_driver


def stretches(stream, produced):
    """For each unbroken run of stored samples, the range of the produced ones that it equals."""
    times_s, values = stream.read(raw=True)
    stored = [np.asarray(value).tobytes() for value in values]
    as_stored = (lambda v: v) if isinstance(values[0], str | bytes) else (lambda v: np.asarray(v, stream.info.dtype))
    made = [np.asarray(as_stored(value)).tobytes() for value in produced]
    edges = np.unique([0, *np.searchsorted(times_s, [gap.stop - 1e-7 for gap in stream.gaps]), len(stored)])
    found, at = [], 0
    for first, stop in pairwise(edges.tolist()):
        run = stored[first:stop]
        starts = (n for n in range(at, len(made)) if made[n] == run[0] and made[n : n + len(run)] == run)
        at = next(starts, None)
        assert at is not None, f"{stream.name}: the samples from {times_s[first]:.2f} s are not what the device sent"
        found.append((at, at := at + len(run), times_s[first]))
    return found


def assert_accounted(stream, produced, slack_s):
    """Every produced sample is stored once, in order, or lies in a gap of the right size."""
    assert np.all(np.diff(stream.times()) >= 0)
    for (_, ended, _), (resumed, _, time_s) in pairwise(stretches(stream, produced)):
        gap = min(stream.gaps, key=lambda gap: abs(gap.stop - time_s))
        if gap.lost is not None:
            allowed = 0 if gap.exact else 2 + slack_s * (stream.rate_hz or 0)
            assert abs(gap.lost - (resumed - ended)) <= allowed, (stream.name, gap, resumed - ended)


def refilled_take(daemon, emulator):
    """Stop the take, and refill it from the device or from its export."""
    session = daemon.stop()
    if export := emulator.export():
        done = cli("recover", session.path, "--device", "dev", "--from", export, code=None)
        print(done.stdout, done.stderr, sep="", end="")
    return rigrec.open(session.path)


class Emulated:
    driver = ""
    slack_s = 0.25
    """How far off an estimated gap may be."""
    dropout_s = 0.5

    @pytest.fixture
    def emulator(self, tmp_path):
        folder = tmp_path / "emulator"
        folder.mkdir()
        with resolve_name(find_driver(self.driver).emulator)(folder, wrap_after_s=3) as emulator:
            yield emulator

    @pytest.fixture
    def daemon(self, emulator, serve):
        daemon = serve({"dev": {"driver": self.driver, **emulator.settings()}}, env=emulator.environment())
        daemon.client.start("01", "1", wait_s=40)
        return daemon

    def wait_for_more(self, daemon, emulator, seconds=1.0):
        def counts():
            streams = daemon.device("dev")["streams"]
            return np.array([streams.get(name, {"samples": 0})["samples"] for name in emulator.produced()])

        before = counts()
        wait_for(lambda: np.all(counts() > before))
        daemon.wait_recorded(seconds)

    def drop_out(self, daemon, emulator, seconds):
        emulator.drop_out()
        daemon.wait_recorded(seconds)
        emulator.come_back()
        self.wait_for_more(daemon, emulator)


class DriverContract(Emulated):
    def test_streams_through_a_wrap_a_dropout_and_a_reset(self, daemon, emulator):
        self.wait_for_more(daemon, emulator, 2.5)
        self.drop_out(daemon, emulator, self.dropout_s)
        emulator.reset()
        self.wait_for_more(daemon, emulator, 1.5)
        daemon.wait_state("dev", "streaming")
        session = daemon.stop()

        assert emulator.produced()
        for name, produced in emulator.produced().items():
            stream = session[f"dev/{name}"]
            assert_accounted(stream, produced, self.slack_s)
            assert not stream.timing.notices
            if stream.rate_hz:
                expected = stream.timing.rate_hz * session.duration_s
                assert len(stream) + stream.lost == pytest.approx(expected, abs=2 + self.slack_s * stream.rate_hz)
        assert daemon.terminate() == 0


class RefillContract(Emulated):
    refilled_streams = ()
    """By default, all that the emulator produces."""
    personal_details = ()
    """Words in the emulator's export, or in its name, that must not reach the take."""

    def test_refills_its_dropouts(self, daemon, emulator):
        self.wait_for_more(daemon, emulator)
        for seconds in (0.3, 1.5):
            self.drop_out(daemon, emulator, seconds)
        session = refilled_take(daemon, emulator)

        for name in self.refilled_streams or emulator.produced():
            stream = session[f"dev/{name}"]
            assert stream.gaps == []
            assert stream.refilled().any()
            assert len(stretches(stream, emulator.produced()[name])) == 1
            if stream.rate_hz:
                joins = np.flatnonzero(np.diff(stream.refilled()))
                assert np.diff(stream.times())[joins] == pytest.approx(1 / stream.timing.rate_hz, abs=1e-3)
        for path in session.path.rglob("*") if self.personal_details else ():
            held = bytes(path.relative_to(session.path)) + (path.read_bytes() if path.is_file() else b"")
            assert not [word for word in self.personal_details if word.encode() in held], path

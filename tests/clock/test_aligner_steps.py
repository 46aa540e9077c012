"""Resets and steps start an epoch. Backlogs, interleaved streams and garbage do not."""

from dataclasses import replace

import numpy as np
import pytest
from clock.aligner_links import Trace, interleave, loaded, radio, simulate, wire

from rigrec.clock.aligner import align, fit

YEARS_S = 1e8


def check(trace: Trace, steps_s: tuple[float, ...] = (), limit_ms: float = 0.25) -> None:
    fitted = fit(trace.device_ns, trace.arrived_ns)
    assert np.array_equal(fitted.epoch, np.searchsorted(steps_s, trace.elapsed_s, side="right"))
    assert trace.error_ms(fitted.host_ns).max() < limit_ms


def three_streams() -> Trace:
    return interleave(
        simulate(wire, 100, 60),
        simulate(wire, 25, 60, seed=1, latency_s=0.2),
        simulate(wire, 10, 60, seed=2, latency_s=0.037),
    )


@pytest.mark.parametrize("by_s", [0.01, -0.01, 2, -2, YEARS_S, -YEARS_S])
@pytest.mark.parametrize("at_s", [0.5, 30, 59.5])
def test_a_step_anywhere(at_s, by_s):
    check(simulate(wire, 50, 60).stepped(at_s, by_s), (at_s,))


@pytest.mark.parametrize("by_s", [0.1, -0.1, -500])
@pytest.mark.parametrize(("link", "rate_hz"), [(loaded, 50), (wire, 0.2), (radio(0.03), 13)])
def test_a_step_on_a_poor_link(link, rate_hz, by_s):
    check(simulate(link, rate_hz, 300).stepped(131, by_s), (131,), limit_ms=0.6)


@pytest.mark.parametrize("by_s", [0.05, -0.05, 7, -7])
def test_a_step_that_is_later_undone(by_s):
    check(simulate(wire, 50, 60).stepped(20, by_s).stepped(40, -by_s), (20, 40))


def test_a_device_that_keeps_rebooting():
    trace, reboots_s = simulate(wire, 50, 60), tuple(range(2, 60, 2))
    for at_s in reboots_s:
        trace = trace.stepped(at_s, -2)
    check(trace, reboots_s)


@pytest.mark.parametrize("by_s", [0.02, -0.02, -40])
def test_a_step_during_a_dropout(by_s):
    trace = simulate(wire, 50, 90).stepped(40, by_s)
    check(trace.only(np.abs(trace.elapsed_s - 40) > 10), (40,))


@pytest.mark.parametrize("by_s", [0.05, 5, -5, YEARS_S, -YEARS_S])
def test_each_interleaved_packet_joins_its_own_epoch(by_s):
    check(three_streams().stepped(30, by_s), (30,))


def test_interleaved_streams_are_no_steps():
    check(three_streams())


@pytest.mark.parametrize(
    ("rate_hz", "from_s", "until_s"),
    [(0.2, 0, 120), (0.3, 1, 120), (2, 0, 120), (5, 0, 120), (50, 0, 50), (50, 70, 120)],
)
def test_the_quickest_stream_may_be_sparse_or_come_and_go(rate_hz, from_s, until_s):
    quick = simulate(wire, rate_hz, until_s)
    check(interleave(quick.only(quick.elapsed_s >= from_s), simulate(wire, 100, 120, seed=1, latency_s=0.2)))


@pytest.mark.parametrize(
    ("from_s", "until_s", "speed"),
    [(20, 50, 1000), (20, 40, 1.5), (0, 30, 1000), (100, 130, 1000), (80, 110, 2)],
)
def test_a_backlog_is_no_step(from_s, until_s, speed):
    check(simulate(wire, 50, 120).held(from_s, until_s, speed))


@pytest.mark.parametrize("seed", range(10))
def test_a_loaded_host_is_no_step(seed):
    check(simulate(loaded, 33, 15, seed))


def test_congestion_until_the_end_is_no_step():
    def congested(sent_s, rng):
        return wire(sent_s, rng) + (sent_s > 10) * (0.007 + rng.gamma(2, 0.015, len(sent_s)))

    check(simulate(congested, 50, 15))


def test_a_stale_buffer_is_dated_back():
    trace = simulate(wire, 50, 360)
    check(trace.only((trace.elapsed_s < 5) | (trace.elapsed_s > 300)).held(0, 300), limit_ms=1)


def test_a_long_dropout_is_no_step():
    trace = simulate(wire, 5, 9000)
    check(trace.only((trace.elapsed_s < 60) | (trace.elapsed_s > 8940)))


@pytest.mark.parametrize("stamp_ns", [0, 2**63 - 1, -(2**63), 7 * 10**15 + 10**11])
@pytest.mark.parametrize("rows", [[0], [1], [700], [700, 730], list(range(100, 1400, 20)), [1498]])
def test_garbage_stamps_keep_their_arrival_and_spoil_nothing(rows, stamp_ns):
    trace = simulate(wire, 50, 30)
    device_ns = trace.device_ns.copy()
    device_ns[rows] = stamp_ns
    fitted = fit(device_ns, trace.arrived_ns)
    assert np.flatnonzero(fitted.garbage).tolist() == rows
    assert not fitted.epoch.any()
    assert np.array_equal(fitted.host_ns[rows], trace.arrived_ns[rows])
    assert trace.error_ms(fitted.host_ns)[~fitted.garbage].max() < 0.05


@pytest.mark.parametrize(("bits", "tick_ns"), [(16, 10**6), (24, 10**3), (16, 39_000), (20, 1e9 / 32768)])
def test_align_joins_the_laps_of_a_counter(bits, tick_ns):
    trace = simulate(radio(0.03), 1.7, 900)
    trace = trace.only(np.abs(trace.elapsed_s - 400) > 100)
    ticks = ((trace.device_ns - trace.device_ns[0]) / tick_ns).astype(np.int64)
    plain_ns, wrapped_ns = (np.rint(t * tick_ns).astype(np.int64) for t in (ticks, ticks % 2**bits))
    assert np.abs(align(wrapped_ns, trace.arrived_ns) - align(plain_ns, trace.arrived_ns)).max() < 20_000


def test_align_takes_a_reset_for_no_wrap():
    trace = simulate(wire, 50, 130)
    trace = replace(trace, device_ns=trace.device_ns - trace.device_ns[0]).stepped(65.5, -65.5)
    assert trace.error_ms(align(trace.device_ns, trace.arrived_ns)).max() < 0.1


def test_align_takes_lists_in_any_order():
    trace = simulate(wire, 20, 20)
    order = np.random.default_rng(0).permutation(400)
    shuffled_ns = align(trace.device_ns[order].tolist(), trace.arrived_ns[order].tolist())
    assert np.array_equal(shuffled_ns, align(trace.device_ns, trace.arrived_ns)[order])
    assert align([], []).dtype == np.int64


@pytest.mark.parametrize(
    ("device_ns", "arrived_ns", "message"),
    [
        ([1, 2], [1], "device_ns has 2, arrived_ns has 1"),
        ([1, 2], [1, float("nan")], "arrived_ns is nan at row 1"),
        ([[1, 2]], [1, 2], "device_ns must have one dimension"),
        ([1, None], [1, 2], "device_ns must hold numbers"),
        ([1e19], [1], "device_ns does not fit"),
    ],
)
def test_align_names_the_fault_in_its_input(device_ns, arrived_ns, message):
    with pytest.raises(ValueError, match=message):
        align(device_ns, arrived_ns)


@pytest.mark.parametrize("step_s", [-3600, -3, -0.1, 3])
def test_align_follows_a_step_of_the_arrival_clock(step_s):
    trace = simulate(wire, 100, 60)
    step_ns = (trace.elapsed_s >= 30) * round(step_s * 1e9)
    assert trace.error_ms(align(trace.device_ns, trace.arrived_ns + step_ns) - step_ns).max() < 0.25


def test_align_warns_of_a_wrong_rate_and_aligns_at_that_rate():
    trace = simulate(wire, 100, 60)
    with pytest.warns(UserWarning, match=r"device_ns runs at 0\.001 times the rate of arrived_ns"):
        host_ns = align(trace.device_ns // 1000, trace.arrived_ns)
    assert trace.error_ms(host_ns).max() < 0.25


@pytest.mark.parametrize("step_s", [0.003, -0.003])
def test_a_small_step_is_split_off_by_the_residuals(step_s):
    trace = simulate(wire, 50, 120).stepped(60, step_s)
    assert np.percentile(trace.error_ms(align(trace.device_ns, trace.arrived_ns)), 99) < 0.25

#!/usr/bin/env python3
"""Measure the clock aligner against simulated clocks whose true times are known.

    python tools/bench_clocks.py [SECTION ...] [--seeds 5] [--traces PATH] [--logs DIRECTORY]

The simulator and the peers' methods are those of clock_traces.py, which is loaded from --traces.
Errors are the 99th percentile of |error| in ms, less one constant, as the median over seeds.
"""

import argparse
import functools
import importlib.util
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from clock_logs import FOUR_NODE_LOGS, compare_halves, compare_nodes, compare_with_counter

from rigrec.clock.aligner import align, fit, fit_hosts

DEFAULT_TRACES = Path(__file__).resolve().parents[2] / "shared" / "bench" / "clock_traces.py"
DEFAULT_LOGS = DEFAULT_TRACES.parents[1] / "data" / "clocks"
TARGETS_MS = {"usb": 0.05, "wifi": 0.05, "ble": 0.4, "ble-beat": 0.75}
HEADER = (
    f"{'':40}{'best peer':>10}{'rigrec':>8}{'ratio':>7}{'worst':>8}{'covered':>9}{'width':>7}"
    "    (worst seed; width = uncertainty / 95th percentile of error)"
)


def load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("clock_traces", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise SystemExit(f"{path} does not exist; name clock_traces.py with --traces")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compare(bench: ModuleType, label: str, traces: Iterable[Any], note: str = "") -> float:
    """Prints one row, and returns rigrec's error as a share of the best peer's."""
    peers, ours, covered, widths = [], [], [], []
    for trace in traces:
        # The hull peer takes the lowest of 2000 parts, so it needs that many packets.
        able = [peer for name, peer in bench.PEERS.items() if name != "convex hull" or len(trace.true_ns) >= 2000]
        peers.append([bench.p99_ms(peer, trace) for peer in able])
        ours.append(bench.p99_ms(align, trace))
        fitted = fit(trace.device_ns, trace.arrived_ns)
        error_ns = fitted.host_ns - trace.true_ns
        error_ns = np.abs(error_ns - np.median(error_ns))
        covered.append(np.mean(error_ns <= fitted.uncertainty_ns))
        widths.append(fitted.uncertainty_ns.mean() / np.percentile(error_ns, 95))
    peer_ms, ours_ms = np.median(peers, axis=0).min(), np.median(ours)
    print(
        f"{label:40}{peer_ms:10.3f}{ours_ms:8.3f}{ours_ms / peer_ms:7.2f}{max(ours):8.3f}"
        f"{np.mean(covered):9.1%}{np.median(widths):7.1f}  {note}",
        flush=True,
    )
    return float(ours_ms / peer_ms)


def standard(bench: ModuleType, seeds: int) -> None:
    """The four links of clock_traces.py."""
    print(HEADER)
    for hours in (1, 24):
        for name, (link, rate_hz) in bench.SCENARIOS.items():
            traces = (bench.simulate(link, rate_hz, hours * 3600, seed) for seed in range(seeds))
            compare(bench, f"{name}, {hours} h", traces, f"target {TARGETS_MS[name]}")


def short(bench: ModuleType, seeds: int) -> None:
    """The same links over the length of a take."""
    print(HEADER)
    for duration_s in (15, 600):
        for name, (link, rate_hz) in bench.SCENARIOS.items():
            traces = (bench.simulate(link, rate_hz, duration_s, seed) for seed in range(8 * seeds))
            compare(bench, f"{name}, {duration_s} s", traces)


def held_out(bench: ModuleType, seeds: int, draw: int = 1) -> None:
    """Links, rates, intervals and drifts drawn at random."""
    print(HEADER)
    rng = np.random.default_rng(draw)
    ratios = []
    for kind in ["usb", "wifi"] * 3 + ["ble"] * 24:
        rate_hz = float(rng.choice([1, 2, 5, 10, 12, 12.5, 20, 26, 40, 52, 60, 100, 200 / 7, 250 / 9]))
        drift_ppm, hours = int(rng.choice([0, 0, -300, 1000])), int(rng.choice([1, 1, 6]))
        link, label = getattr(bench, kind), kind
        if kind == "ble":
            interval_ms = 1.25 * int(rng.integers(6, 41))
            link, label = functools.partial(link, interval=interval_ms / 1e3), f"ble {interval_ms:g} ms"
        traces = (
            sped_up(bench, bench.simulate(link, rate_hz, hours * 3600, seed), drift_ppm)
            for seed in rng.integers(1000, 10**6, seeds)
        )
        ratios.append(compare(bench, f"{label}, {rate_hz:.3g} Hz, {drift_ppm:+} ppm, {hours} h", traces))
    met = sum(ratio <= 0.5 for ratio in ratios)
    print(f"at most half the best peer's error in {met} of {len(ratios)}; median ratio {np.median(ratios):.2f}")


def sped_up(bench: ModuleType, trace: Any, drift_ppm: float) -> Any:
    gained_ns = ((trace.device_ns - trace.device_ns[0]) * drift_ppm * 1e-6).astype(np.int64)
    return bench.Trace(trace.device_ns + gained_ns, trace.arrived_ns, trace.true_ns)


def hosts(bench: ModuleType, seeds: int) -> None:
    """Ten probes a second between two hosts, with outages of 30 s in the longer runs."""
    delays_s: dict[str, Callable[[np.random.Generator, int], Any]] = {
        "quiet": lambda rng, count: 1e-4 + rng.gamma(2, 5e-5, count),
        "uniform 0-10 ms": lambda rng, count: 1e-4 + rng.uniform(0, 1e-2, count),
        "gamma, mean 5 ms": lambda rng, count: 1e-4 + rng.gamma(2, 2.5e-3, count),
    }
    print(f"{'largest error, ms':40}{'median':>8}{'worst':>8}{'covered':>9}{'width':>7}")
    for duration_s, runs in ((30, 20 * seeds), (600, 4 * seeds), (86400, seeds)):
        for name, delay_s in delays_s.items():
            worst, covered, width = np.transpose([host_run(delay_s, duration_s, seed) for seed in range(runs)])
            print(
                f"{f'{name}, {duration_s} s':40}{np.median(worst):8.3f}{worst.max():8.3f}"
                f"{covered.mean():9.1%}{np.median(width):7.1f}  {runs} runs",
                flush=True,
            )


def host_run(delay_s: Callable[[np.random.Generator, int], Any], duration_s: int, seed: int) -> tuple[float, ...]:
    rng = np.random.default_rng(seed)
    grid_s = np.arange(duration_s + 2.0)
    ppm = rng.choice([-100, 100]) + rng.uniform(-8, 8) * np.expm1(-grid_s / 600)
    offset_s = np.cumsum(ppm + np.cumsum(rng.normal(0, 0.02, len(grid_s)))) * 1e-6

    def local_ns(at_s: Any) -> Any:
        return (at_s * 1e9).astype(np.int64)

    def remote_ns(at_s: Any) -> Any:
        return local_ns(at_s + np.interp(at_s, grid_s, offset_s)) + 10**15

    every_s = sent_s = np.arange(duration_s * 10) / 10
    for start_s in rng.uniform(30, duration_s - 60, duration_s // 3600 + 1) if duration_s > 100 else ():
        sent_s = sent_s[(sent_s < start_s) | (sent_s > start_s + 30)]
    there_s = sent_s + delay_s(rng, len(sent_s))
    back_s = there_s + 1e-4 + delay_s(rng, len(sent_s))
    fitted = fit_hosts(local_ns(sent_s), remote_ns(there_s), remote_ns(there_s + 1e-4), local_ns(back_s))
    error_ns = np.abs(fitted.to_remote(local_ns(every_s)) - remote_ns(every_s))
    uncertainty_ns = fitted.uncertainty_ns(local_ns(every_s))
    width = uncertainty_ns.mean() / np.percentile(error_ns, 95)
    return error_ns.max() / 1e6, np.mean(error_ns <= uncertainty_ns), width


def real(bench: ModuleType, seeds: int, directory: Path) -> None:
    """Real logs, which have no true times. Nodes that share a clock must agree, and a counter checks a count."""
    print(f"{'disagreement of four nodes, ms':40}{'least sq.':>10}{'rigrec':>8}{'ratio':>7}{'covered':>9}")
    for name in FOUR_NODE_LOGS:
        result = compare_nodes(directory / f"{name}.npz")
        ratio = result.disagreement_ms / result.least_squares_ms
        print(
            f"{name:40}{result.least_squares_ms:10.3f}{result.disagreement_ms:8.3f}{ratio:7.2f}{result.coverage:9.1%}"
            "  target ratio 0.5"
        )
    result = compare_with_counter(directory / "radio_openbci.npz")
    print(
        f"radio_openbci without its counter: {result.error_ms:.2f} ms from the times with it, "
        f"{result.coverage:.1%} covered by a median of {result.uncertainty_ms:.2f} ms, "
        f"{result.listed_count} of {result.lost_count} lost samples listed"
    )
    for name in ("ble_muse_1", "ble_muse_2"):
        print(f"{name}: fits of its even and odd packets differ by {compare_halves(directory / f'{name}.npz'):.2f} ms")


def speed(bench: ModuleType, seeds: int) -> None:
    """The time to fit, and the memory beyond the input."""
    timed = "import time, numpy; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", timed.format("rigrec.clock.aligner")]
    import_s = np.median([float(subprocess.check_output(command)) for _ in range(seeds)])
    print(f"{'import, after numpy':40}{import_s * 1e3:8.1f} ms")
    for name, rate_hz, duration_s in (
        ("usb", 33, 15),
        ("ble", 33, 15),
        ("usb", 100, 600),
        ("ble", 100, 600),
        ("wifi", 50, 86400),
        ("ble", 50, 86400),
        ("usb", 1000, 10_000),
    ):
        trace = bench.simulate(getattr(bench, name), rate_hz, duration_s, 0)
        times_s = []
        for _ in range(seeds):
            started_s = time.perf_counter()
            align(trace.device_ns, trace.arrived_ns)
            times_s.append(time.perf_counter() - started_s)
        tracemalloc.start()
        align(trace.device_ns, trace.arrived_ns)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        label = f"{name}, {rate_hz} Hz, {duration_s} s"
        packet_bytes = peak_bytes / len(trace.true_ns)
        print(f"{label:40}{np.median(times_s) * 1e3:8.1f} ms{packet_bytes:8.0f} bytes a packet")


def main() -> None:
    sections = {
        "standard": standard,
        "short": short,
        "held-out": held_out,
        "real": real,
        "hosts": hosts,
        "speed": speed,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(sections)}; default all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draw", type=int, default=1, help="which set of held-out scenarios")
    parser.add_argument("--traces", type=Path, default=DEFAULT_TRACES)
    parser.add_argument("--logs", type=Path, default=DEFAULT_LOGS, help="the directory of the real logs")
    args = parser.parse_args()
    extra_arguments = {"held-out": [args.draw], "real": [args.logs]}
    if unknown := set(args.sections) - set(sections):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    bench = load(args.traces)
    for name in args.sections or sections:
        print(f"\n{name}: {sections[name].__doc__}")
        sections[name](bench, args.seeds, *extra_arguments.get(name, []))


if __name__ == "__main__":
    main()

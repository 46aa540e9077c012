#!/usr/bin/env python3
"""Check the reader's times, gaps and completeness against devices whose truth is known.

    python tools/check_timing.py [--first 0] [--count 2000] [--verbose]

Each scenario of timing_scenarios.py is written as a take and read with `rigrec.open`. Errors leave out the link's
smallest delay, as the stated uncertainty does. Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from timing_scenarios import generate_scenario

from rigrec.model.batch import Batch

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from takes import ZERO_NS, write_take

BATCH_PACKETS = 500
ROUNDING_S = 1e-6


@dataclass
class Score:
    completeness: str
    has_loss: bool
    false_exact_gaps: int
    unread_samples: int
    samples_after_arrival: int
    coverage: float
    """The share of samples within their stated uncertainty. A sample without one counts as outside."""
    error_s: float
    """The 95th percentile, as are the next two."""
    arrival_error_s: float
    uncertainty_s: float

    @property
    def is_false_complete(self):
        return self.completeness == "complete" and self.has_loss

    @property
    def is_false_incomplete(self):
        return self.completeness == "incomplete" and not self.has_loss

    @property
    def is_worse_than_arrival(self):
        return self.error_s > 1.1 * self.arrival_error_s + 1e-4

    def list_faults(self):
        faults = {
            "false complete": self.is_false_complete,
            "false exact gap": self.false_exact_gaps > 0,
            "unread sample": self.unread_samples > 0,
            "timed after arrival": self.samples_after_arrival > 0,
            "under 95% covered": self.coverage < 0.95,
            "worse than arrival time": self.is_worse_than_arrival,
            "false incomplete": self.is_false_incomplete,
        }
        return [name for name, is_present in faults.items() if is_present]


def build_batches(scenario):
    """Each sample's value is its index among all that the device produced."""
    packet_samples = scenario.true_s.shape[1]
    values = np.arange(scenario.true_s.size, dtype="<i8").reshape(-1, packet_samples)
    for run in np.unique(scenario.run).tolist():
        run_rows = np.flatnonzero(scenario.is_delivered & (scenario.run == run))
        for offset in range(0, len(run_rows), BATCH_PACKETS):
            rows = run_rows[offset : offset + BATCH_PACKETS]
            batch = Batch(
                stream="d/x",
                run=run,
                first=offset * packet_samples,
                samples=len(rows) * packet_samples,
                counts=np.full(len(rows), packet_samples, "<u4").tobytes(),
                arrived_ns=(ZERO_NS + np.rint(scenario.arrived_s[rows] * 1e9).astype("<i8")).tobytes(),
                ticks=None if scenario.ticks is None else scenario.ticks[rows].tobytes(),
                counter=None if scenario.counter is None else scenario.counter[rows].tobytes(),
                data=values[rows].tobytes(),
            )
            yield scenario.info, batch


def score_scenario(scenario):
    # Reserving disk space for closing the take would take most of the time.
    with tempfile.TemporaryDirectory() as directory, mock.patch("os.posix_fallocate"):
        stream = write_take(Path(directory), build_batches(scenario), scenario.duration_s)["d/x"]
        return score_stream(scenario, stream)


def score_stream(scenario, stream):
    packet_samples = scenario.true_s.shape[1]
    true_s = scenario.true_s.ravel()
    arrived_s = np.repeat(scenario.arrived_s, packet_samples)
    is_delivered = np.repeat(scenario.is_delivered, packet_samples)
    packet_delay_s = np.repeat(scenario.arrived_s - scenario.true_s[:, -1], packet_samples)
    link_delay_s = np.nanmin(packet_delay_s)

    times_s, values = stream.read()
    indexes = values[:, 0]
    error_s = np.abs(times_s - link_delay_s - true_s[indexes])
    uncertainty_s = stream.uncertainty()

    # At the take's edges, a sample may fall on either side by as much as its arrival was late.
    is_inside = (true_s >= 0.1) & (np.fmax(arrived_s, true_s) < scenario.duration_s - 0.1)
    is_unread = is_inside & is_delivered
    is_unread[indexes] = False
    is_near_take = (true_s > -0.1) & (true_s < scenario.duration_s + 0.1)
    is_expected = is_inside if stream.completeness == "complete" else is_near_take
    return Score(
        completeness=stream.completeness,
        has_loss=bool(np.any(is_expected & ~is_delivered)),
        false_exact_gaps=count_false_exact_gaps(stream.gaps, times_s, indexes, is_delivered),
        unread_samples=int(is_unread.sum()),
        samples_after_arrival=int(np.sum(times_s > arrived_s[indexes] + ROUNDING_S)),
        coverage=float(np.mean(error_s <= uncertainty_s + ROUNDING_S)),
        error_s=float(np.percentile(error_s, 95)),
        arrival_error_s=float(np.percentile(packet_delay_s[indexes] - link_delay_s, 95)),
        uncertainty_s=float(np.percentile(uncertainty_s, 95)),
    )


def count_false_exact_gaps(gaps, times_s, indexes, is_delivered):
    """An exact gap must count the samples between its two neighbours. At an edge, it must border on a loss."""
    false_count = 0
    for gap in (gap for gap in gaps if gap.exact):
        after = int(np.searchsorted(times_s, gap.stop - ROUNDING_S))
        if after == 0:
            false_count += is_delivered[indexes[0] - 1]
        elif after == len(times_s):
            false_count += is_delivered[indexes[-1] + 1]
        else:
            false_count += gap.lost != indexes[after] - indexes[after - 1] - 1
    return int(false_count)


def print_summary(scores):
    """Returns whether all targets are met."""
    allowed_counts = {
        "false complete": 0,
        "false exact gap": 0,
        "unread sample": 0,
        "timed after arrival": 0,
        "under 95% covered": len(scores) // 100,
        "worse than arrival time": None,
        "false incomplete": None,
    }
    is_met = True
    for fault, allowed_count in allowed_counts.items():
        count = sum(fault in score.list_faults() for score in scores)
        print(f"{fault:28}{count:6} of {len(scores)}", "" if allowed_count is None else f"  target <= {allowed_count}")
        is_met &= allowed_count is None or count <= allowed_count
    for completeness in ("complete", "incomplete", "unverified"):
        print(f"{completeness:28}{sum(score.completeness == completeness for score in scores):6}")
    for name in ("error_s", "arrival_error_s", "uncertainty_s"):
        median_ms, high_ms = np.nanpercentile([getattr(score, name) * 1e3 for score in scores], [50, 90])
        print(f"{name.removesuffix('_s'):28}median {median_ms:.2f} ms, 90th percentile {high_ms:.1f} ms")
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--verbose", action="store_true", help="print each scenario that has a fault")
    arguments = parser.parse_args()
    scores = []
    for seed in range(arguments.first, arguments.first + arguments.count):
        scenario = generate_scenario(seed)
        score = score_scenario(scenario)
        scores.append(score)
        if arguments.verbose and (faults := score.list_faults()):
            figures = f"{score.coverage:.0%}, {score.error_s * 1e3:.1f}/{score.uncertainty_s * 1e3:.1f} ms"
            print(f"{seed}: {', '.join(faults)} ({figures}): {' '.join(scenario.behaviours)}")
    sys.exit(0 if print_summary(scores) else 1)


if __name__ == "__main__":
    main()

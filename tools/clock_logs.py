"""Scores the clock fit on real logs, which have no true times.

Each log is an .npz file with the columns `node`, `device_ns` and `arrived_ns`, one row a packet in arrival order.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from rigrec.clock.aligner import fit
from rigrec.model.stream import Counter, StreamInfo
from rigrec.reader.packets import Batches, Gathered, Packets
from rigrec.reader.timing import time_device

FOUR_NODE_LOGS = ("wifi_four_nodes", "wifi_polled", "wifi_polled_steps")
SAME_INSTANT_NS = 1_000_000
OPENBCI_RATE_HZ = 250


class NodeComparison(NamedTuple):
    disagreement_ms: float
    least_squares_ms: float
    coverage: float


class CounterComparison(NamedTuple):
    error_ms: float
    uncertainty_ms: float
    coverage: float
    listed_count: int
    lost_count: int


def fit_least_squares(device_ns, arrived_ns):
    elapsed_ns = (device_ns - device_ns[0]).astype(float)
    return np.polynomial.Polynomial.fit(elapsed_ns, arrived_ns, 1)(elapsed_ns)


def compare_nodes(path):
    """Nodes on one clock must give one instant the same time, less a constant for each pair.

    The disagreement is the 95th percentile over all pairs. It is covered if within the sum of the two uncertainties.
    """
    log = np.load(path)
    nodes = []
    for node in np.unique(log["node"]):
        device_ns, arrived_ns = log["device_ns"][log["node"] == node], log["arrived_ns"][log["node"] == node]
        alignment = fit(device_ns, arrived_ns)
        offsets_ns = np.array([alignment.host_ns, fit_least_squares(device_ns, arrived_ns)]) - device_ns
        order = np.argsort(device_ns)
        nodes.append((device_ns[order], offsets_ns[:, order], alignment.uncertainty_ns[order]))

    differences_ns, uncertainties_ns = [], []
    for (device_ns, offsets_ns, uncertainty_ns), (other_ns, other_offsets_ns, other_uncertainty_ns) in combinations(
        nodes, 2
    ):
        rows = np.minimum(np.searchsorted(other_ns, device_ns - SAME_INSTANT_NS), len(other_ns) - 1)
        is_shared = np.abs(other_ns[rows] - device_ns) <= SAME_INSTANT_NS
        difference_ns = (offsets_ns - other_offsets_ns[:, rows])[:, is_shared]
        differences_ns.append(np.abs(difference_ns - np.median(difference_ns, axis=1, keepdims=True)))
        uncertainties_ns.append((uncertainty_ns + other_uncertainty_ns[rows])[is_shared])
    difference_ns = np.hstack(differences_ns)
    disagreement_ms, least_squares_ms = np.percentile(difference_ns, 95, axis=1) / 1e6
    return NodeComparison(disagreement_ms, least_squares_ms, np.mean(difference_ns[0] <= np.hstack(uncertainties_ns)))


def compare_halves(path):
    """The 95th percentile of the disagreement, in ms, between separate fits of the even and the odd packets."""
    log = np.load(path)
    pair_count = len(log["device_ns"]) // 2
    offsets_ns = []
    for first in (0, 1):
        device_ns = log["device_ns"][first::2][:pair_count]
        offsets_ns.append(fit(device_ns, log["arrived_ns"][first::2][:pair_count]).host_ns - device_ns)
    difference_ns = offsets_ns[0] - offsets_ns[1]
    return np.percentile(np.abs(difference_ns - np.median(difference_ns)), 95) / 1e6


def compare_with_counter(path):
    """Times the OpenBCI log without its counter. The times with it are the reference."""
    log = np.load(path)
    counter = log["device_ns"] * OPENBCI_RATE_HZ // 10**9
    reference = time_packets(log["arrived_ns"], counter, Counter(wrap=None))
    rows = time_packets(log["arrived_ns"], counter, None)
    error_s = np.abs(rows.start_s - reference.start_s)
    return CounterComparison(
        error_ms=np.percentile(error_s, 95) * 1e3,
        uncertainty_ms=np.median(rows.uncertainty_s) * 1e3,
        coverage=np.mean(error_s <= rows.uncertainty_s),
        listed_count=int(rows.missing.sum()),
        lost_count=int(reference.missing.sum()),
    )


def time_packets(arrived_ns, counter_values, counter):
    """One sample a packet, all in one batch."""
    zeros = np.zeros(len(arrived_ns), np.int64)
    packets = Packets(
        zeros, np.arange(len(zeros)), zeros + 1, arrived_ns, zeros.astype(np.float32), zeros, counter_values
    )
    info = StreamInfo("x", rate_hz=OPENBCI_RATE_HZ, counter=counter)
    stream = Gathered(info, Batches(*np.zeros((7, 1), np.int64)), packets, [""])
    return time_device({"x": stream}, lambda _: np.empty((0, 3), np.int64))["x"][0]

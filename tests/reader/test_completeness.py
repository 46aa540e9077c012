"""A stream is "complete" only if a loss would have been detected."""

import numpy as np
import pytest
from takes import batches, write_take

from rigrec.model.stream import Counter, DeviceClock, StreamInfo


def record_stream(directory, indexes, **descriptor):
    info = StreamInfo("x", dtype="int64", **descriptor)
    ticks = indexes * 10_000 if info.clock else None
    counter = indexes if info.counter else None
    return write_take(directory, batches(info, 0.005 + indexes / 100, indexes, ticks, counter), 9.9)["d/x"]


@pytest.mark.parametrize(
    ("descriptor", "expected", "expected_reason"),
    [
        ({"rate_hz": 100, "counter": Counter()}, "complete", "device counter"),
        ({"rate_hz": 100, "clock": DeviceClock(1e6)}, "complete", "device clock"),
        ({"reports_every_loss": True}, "complete", "link"),
        ({"counter": Counter()}, "complete", "device counter"),
        ({"rate_hz": 100}, "unverified", "counter or clock would"),
        ({"clock": DeviceClock(1e6)}, "unverified", "counter would"),
    ],
)
def test_stream_without_gaps_is_complete_only_with_proof(tmp_path, descriptor, expected, expected_reason):
    stream = record_stream(tmp_path, np.arange(1000), **descriptor)
    assert stream.completeness == expected
    assert expected_reason in stream.completeness_reason


def test_stream_with_a_gap_is_incomplete(tmp_path):
    stream = record_stream(tmp_path, np.r_[0:300, 320:1000], rate_hz=100, counter=Counter())
    assert stream.completeness == "incomplete"
    assert stream.completeness_reason == "20 samples are missing in 1 gap."

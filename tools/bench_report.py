"""Times `rigrec report` on an hour of the DARai rig, written through the real storage code.

Every stream has its real rate and packets. Signals are seeded noise, and each frame is one byte, since a report
without thumbnails reads only their stamps. The hour needs 1.8 GB.
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
import tomllib
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from measuring import RIGREC, ROOT, judge
from synthetic_take import TICK_NS, ZERO_NS

from rigrec.model.batch import Batch
from rigrec.model.stream import Counter, DeviceClock
from rigrec.storage.journal import new_event
from rigrec.storage.take_files import Rotation, TakeFiles
from rigrec_drivers.sim.models import sensors

TAKE_NAME = {"id": "t", "participant": "bench", "session": "1"}
# As the simulated devices declare them, so that a daemon can continue these streams.
CLOCK = DeviceClock(1e6, wrap=2**32)
COUNTER = Counter(wrap=2**16)


def batches(name, sensor, seconds):
    """For each tick, the stream's batches: a frame each, or all the packets of a signal."""
    info, size, rng = sensor.info, sensor.packet_samples, np.random.default_rng(0)
    taken_ns = ((np.arange(1, seconds * info.rate_hz / size) * size - 1) * 1e9 / info.rate_hz).astype(np.int64)
    arrived_ns = ZERO_NS + taken_ns + rng.gamma(2, 1e5, len(taken_ns)).astype(np.int64)
    ticks = taken_ns // 1000 % CLOCK.wrap
    counter = np.arange(len(taken_ns)) % COUNTER.wrap
    edges = np.searchsorted(taken_ns, np.arange(0, seconds * 1e9 + 1, TICK_NS)).tolist()
    pool = b"" if info.is_picture else rng.normal(100, 8, 2**20).astype(info.dtype).tobytes()

    def batch(first, stop):
        samples, counts = (stop - first) * size, size.to_bytes(4, "little") * (stop - first)
        data = b"\0" if info.is_picture else pool[(at := first % 997 * 800) : at + samples * info.sample_bytes]
        stamps = [column[first:stop].tobytes() for column in (arrived_ns, ticks, counter)]
        return Batch(name, 1, first * size, samples, counts, *stamps, data=data)

    for first, stop in pairwise(edges):
        yield [batch(n, n + 1) for n in range(first, stop)] if info.is_picture else [batch(first, stop)][: stop - first]


def write_take(folder, seconds, *, stop=True):
    """With `stop=False`, the take ends as when its host is shut down, so that a daemon can resume it."""
    (folder / "local").mkdir(parents=True)
    now_ns, utc_ns, here = ZERO_NS, time.time_ns() - ZERO_NS - (seconds + 2) * 10**9, {"host": "local", "boot": "one"}
    files = TakeFiles(folder / "local", {"take": "t", **here}, Rotation(2**30, 600 * 10**9), lambda: now_ns, utc_ns)
    rig = tomllib.loads((ROOT / "configs" / "demo.toml").read_text())["devices"]
    streams = [
        (
            replace(sensor.info, clock=CLOCK, counter=COUNTER),
            batches(f"{device}/{sensor.info.name}", sensor, seconds + 2),
        )
        for device, table in rig.items()
        for sensor in sensors(table["model"], 1)
    ]

    def event(kind, **fields):
        return new_event(kind, **here, at_ns=now_ns, utc_ns=utc_ns + now_ns, **fields)

    devices = {name: {"host": "local"} for name in rig}
    files.event(event("opened", format=1, take=TAKE_NAME, rig="bench", hosts=["local"], devices=devices))
    for tick in range((seconds + 2) * 10):
        if tick == 10:
            files.event(event("start"))
        if stop and tick == 10 + seconds * 10:
            files.event(event("stop"))
        if tick % 10 == 0:
            files.record(event("clock", monotonic_ns=now_ns, boottime_ns=now_ns))
        for info, ticks in streams:
            for batch in next(ticks):
                files.write(info, batch)
        now_ns += TICK_NS
        files.flush()
    for descriptor, _ in files.close(lambda: event("closed" if stop else "left", faults=[], skipped={})):
        os.close(descriptor)


def timed_report(folder):
    began_s, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*RIGREC, "report", folder], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{sum(after[:2]) - sum(before[:2]):.1f} s of CPU, {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")
    return time.monotonic() - began_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3600)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as temporary:
        write_take(folder := Path(temporary), seconds)
        judge("report, with the take's cache deleted", timed_report(folder), 10, "s")
        raise SystemExit(not judge("report, as after `stop`", timed_report(folder), 10, "s"))


if __name__ == "__main__":
    main()

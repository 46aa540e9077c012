"""Records the whole DARai load through `rigrec record`, beside its peer, and reads every sample back.

Needs ../shared, which holds the real frames and the peer.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import contextmanager, nullcontext
from pathlib import Path
from subprocess import DEVNULL

import imagecodecs
import numpy as np
from measuring import RIGREC, SHARED, count_wrong_frames, describe_processor, get_size_bytes, judge, measured_record

import rigrec

LOAD = [sys.executable, SHARED / "bench" / "darai_load.py"]


def wrong_samples(stream, folder, settings):
    """Samples that differ from what was played, given where in the loop the first one lies."""
    paths = sorted(folder.glob(settings["files"]))
    if paths[0].suffix == ".npy":
        played, values = np.load(paths[0]), stream.read()[1]
        starts = np.flatnonzero((played == values[0]).all(axis=1))
        expected = (played[(start + np.arange(len(values))) % len(played)] for start in starts)
        return min((int((loop != values).any(axis=1).sum()) for loop in expected), default=len(values))
    if paths[0].suffix == ".jpg":
        return count_wrong_frames(stream, [path.read_bytes() for path in paths], bytes.__eq__)
    return count_wrong_frames(stream, [imagecodecs.imread(path) for path in paths])


def list_streams(session, rig_directory):
    """Each stream, with its settings in the rig file."""
    for device, table in tomllib.loads((rig_directory / "rig.toml").read_text())["devices"].items():
        for name, settings in table["streams"].items():
            yield session[f"{device}/{name}"], settings


def count_lost(session, rig_directory, seconds):
    return sum(
        max(stream.lost, int(settings["rate_hz"] * seconds * (1 - 1e-4)) - 1 - len(stream))
        for stream, settings in list_streams(session, rig_directory)
    )


def count_altered(session, rig_directory):
    streams = list_streams(session, rig_directory)
    return sum(wrong_samples(stream, rig_directory, settings) for stream, settings in streams)


@contextmanager
def run_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure_compaction(session_directory, seconds):
    start_s = time.monotonic()
    result = json.loads(subprocess.check_output([*RIGREC, "compact", session_directory, "--json"], stderr=DEVNULL))
    duration_s = time.monotonic() - start_s
    mb_per_s = get_size_bytes(session_directory) / seconds / 1e6
    print(f"compact: {result['compacted_frames']} frames in {duration_s:.0f} s, which leaves {mb_per_s:.1f} MB/s")


def run_scenario(scenario, rig_directory, seconds, *, compare_values):
    """Run the peer and then rigrec under the same conditions. Return whether each target is met."""
    prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if scenario == "one-core" else []
    output_directory = rig_directory / "out"
    print(f"\n{scenario}, {seconds:g} s", flush=True)
    with run_busy_process() if scenario == "busy" else nullcontext():
        peer = json.loads(subprocess.check_output([*prefix, *LOAD, "peer", rig_directory, str(seconds)]))
        cost, whole_cpu_s, verdict = measured_record(rig_directory / "rig.toml", seconds, output_directory, prefix)
    session = rigrec.open(verdict["folder"])
    mb_per_s = get_size_bytes(session.path) / seconds / 1e6
    raw_frames = sum(file.raw_frame_count for file in session.folder.files)
    frame_count = sum(len(stream) for stream in session.values() if stream.info.has_raw_frames)
    print(f"peer:   {peer['cores']:.2f} cores, {peer['mb_per_s']:.1f} MB/s, {peer['late_s']:.1f} s late")
    print(f"rigrec: {cost.cores:.2f} cores, {mb_per_s:.1f} MB/s, {cost.pss_mb:.0f} MB peak PSS", end=", ")
    print(f"{raw_frames} of {frame_count} frames stored raw", flush=True)
    results = [judge("samples lost", count_lost(session, rig_directory, seconds), 0)]
    if compare_values:
        results.append(judge("samples altered", count_altered(session, rig_directory), 0))
    if scenario == "idle":
        results += [
            judge("CPU while recording / peer's", cost.cores / peer["cores"], 0.4),
            judge("CPU with start-up and verdict / peer's", whole_cpu_s / seconds / peer["cores"], 0.5),
            judge("bytes / peer's", mb_per_s / peer["mb_per_s"], 0.8),
            judge("peak PSS", cost.pss_mb, 600, "MB"),
        ]
    elif scenario == "one-core" and raw_frames:
        measure_compaction(session.path, seconds)
        session = rigrec.open(session.path)
        error_count = count_lost(session, rig_directory, seconds) + count_altered(session, rig_directory)
        results.append(judge("samples lost or altered after compaction", error_count, 0))
    shutil.rmtree(output_directory)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument(
        "--scenarios",
        nargs="+",
        choices=["idle", "busy", "one-core"],
        default=["idle", "idle", "idle", "busy", "one-core"],
        help="`busy` adds one process that never sleeps",
    )
    options = parser.parse_args()
    print(describe_processor())
    with tempfile.TemporaryDirectory() as temporary:
        subprocess.run([*LOAD, "build", temporary], check=True)
        results = []
        for index, scenario in enumerate(options.scenarios):
            is_first = scenario not in options.scenarios[:index]  # decoding takes longer than recording
            results += run_scenario(scenario, Path(temporary), options.seconds, compare_values=is_first)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

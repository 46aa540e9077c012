"""Times `stop` until its exact result, on an hour of the DARai rig and on a tenth of that.

The take is written as in bench_report.py, but left open. A real daemon resumes it with the simulated DARai rig, records
until its checking process has preloaded the closed files, and is stopped. The figure therefore includes draining and
closing, and the simulated devices go on using CPU during the check. The simulated cameras have smaller frames, so each
adds short streams of its own. The result is then compared with what `info` computes without a cache.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from bench_report import TAKE_NAME, write_take
from measuring import RIGREC, ROOT, cpu_s, judge, memory_mb, tree

import rigrec
from rigrec.daemon.waiting import wait_until
from rigrec.errors import NoDaemonError

TARGET_S = 3
TARGET_CORES = 0.01
TIMEOUT_S = 120
COMPARED_KEYS = ("samples", "lost", "completeness", "completeness_reason")


def prepare_rig(directory, source_directory):
    """Return a rig file whose daemon resumes a copy of the take."""
    take_directory = directory / "recordings" / f"sub-{TAKE_NAME['participant']}" / f"ses-{TAKE_NAME['session']}"
    (take_directory / "local").mkdir(parents=True)
    for path in (source_directory / "local").iterdir():
        copy_file = os.link if path.suffix == ".mcap" else shutil.copy
        copy_file(path, take_directory / "local" / path.name)
    (directory / "recordings" / ".demo.local.json").write_text(json.dumps({"open": TAKE_NAME, "finished": {}}))
    rig_text = (ROOT / "configs" / "demo.toml").read_text().replace("memory = true", "memory = false")
    (directory / "rig.toml").write_text(rig_text)
    return directory / "rig.toml"


def is_streaming(client):
    try:
        devices = client.status()["devices"].values()
    except NoDaemonError:
        return False
    return all(device["state"] == "streaming" for device in devices)


def measure_preloading(daemon):
    """Wait until the checking process has caught up with the closed files. Return its CPU seconds and its RSS in MB."""
    previous_cpu_s = None
    while True:
        time.sleep(2)
        processes = [process for process in tree(daemon.pid) if "rigrec.daemon.review" in process.cmdline()]
        if cpu_s(processes) == previous_cpu_s:
            return previous_cpu_s, memory_mb(processes)[1]
        previous_cpu_s = cpu_s(processes)


def measure_stop(rig_path):
    """Return the seconds from the command to the exact result, that result, and the cost of preloading."""
    with subprocess.Popen([*RIGREC, "serve", rig_path], stderr=subprocess.DEVNULL) as daemon:
        try:
            client = rigrec.Client(rig_path)
            assert wait_until(lambda: is_streaming(client), TIMEOUT_S), "the devices did not start"
            preloading_cost = measure_preloading(daemon)
            start_s = time.monotonic()
            result = client.stop()
            while result["completeness"] == "not yet checked":
                time.sleep(0.05)
                result = client.status()["last_take"]
            return time.monotonic() - start_s, result, preloading_cost
        finally:
            daemon.terminate()


def count_differences(result):
    """The streams for which `info` computes other values."""
    assert not result["provisional"], result["completeness_reason"]
    shutil.rmtree(Path(result["folder"]) / ".cache")
    info = json.loads(subprocess.check_output([*RIGREC, "info", result["folder"], "--json"]))
    return sum(
        any(stream[key] != info["streams"][name][key] for key in COMPARED_KEYS)
        for name, stream in result["streams"].items()
    )


def run_benchmark(duration_s, takes_directory, repeat_count):
    source_directory = takes_directory / str(duration_s)
    if not source_directory.exists():
        write_take(source_directory, duration_s, stop=False)
    outcomes = []
    for _ in range(repeat_count):
        with tempfile.TemporaryDirectory(dir=takes_directory) as directory:
            elapsed_s, result, (preloading_cpu_s, preloading_mb) = measure_stop(
                prepare_rig(Path(directory), source_directory)
            )
            sample_count = sum(stream["samples"] or 0 for stream in result["streams"].values())
            print(f"{duration_s} s take: {len(result['streams'])} streams, {sample_count:,} samples")
            print(f"the checking process held {preloading_mb:.0f} MB during the take")
            outcomes.append(judge("its CPU during the take", preloading_cpu_s / duration_s, TARGET_CORES, "cores"))
            outcomes.append(judge("from `stop` to the exact result", elapsed_s, TARGET_S, "s"))
            outcomes.append(judge("streams that differ from `info`", count_differences(result), 0))
    return all(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="+", default=[360, 3600], help="the lengths of the takes")
    parser.add_argument("--repeat", type=int, default=1, help="measurements for each length; 0 only writes the takes")
    parser.add_argument("--takes", type=Path, help="a directory in which the written takes are kept for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["RIGREC_RUNTIME_DIR"] = f"{temp_directory}/run"
        takes_directory = arguments.takes or Path(temp_directory)
        outcomes = [run_benchmark(duration_s, takes_directory, arguments.repeat) for duration_s in arguments.seconds]
    raise SystemExit(not all(outcomes))


if __name__ == "__main__":
    main()

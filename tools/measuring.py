"""What the benchmarks share: the cost of a process tree, and one measured `rigrec record`."""

import json
import os
import re
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from numpy._core._multiarray_umath import __cpu_features__

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
RIGREC = [sys.executable, "-m", "rigrec"]


def tree(*pids):
    roots = [psutil.Process(pid) for pid in pids]
    return [*roots, *(child for root in roots for child in root.children(recursive=True))]


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def memory_mb(processes):
    """PSS, which shares out common pages, and RSS, which counts them in every process."""
    pss = rss = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            used = process.memory_full_info()
            pss, rss = pss + used.pss, rss + used.rss
    return pss / 1e6, rss / 1e6


@dataclass
class Cost:
    cores: float
    pss_mb: float
    rss_mb: float


def watch(processes, seconds):
    """CPU over the time, and the peak of memory."""
    began_s, before_s, peaks = time.monotonic(), cpu_s(processes), []
    while (left_s := began_s + seconds - time.monotonic()) > 0:
        peaks.append(memory_mb(processes))
        time.sleep(min(2, left_s))
    return Cost((cpu_s(processes) - before_s) / (time.monotonic() - began_s), *map(max, zip(*peaks, strict=True)))


def describe_processor():
    """The processor's name and vector extensions, which decide the speed of JPEG XL."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    extensions = [name for name in ("SSE42", "AVX2", "AVX512F", "NEON") if __cpu_features__.get(name)]
    return f"{os.process_cpu_count()} cores of {fields.get('model name', 'unknown')} with {', '.join(extensions)}"


def measured_record(rig, seconds, out, prefix=()):
    """The cost while recording, the whole command's CPU seconds with start-up and verdict, and the verdict."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    options = ["-p", "bench", "-s", "1", "--duration", str(seconds), "--out", out, "--json"]
    command = [*prefix, *RIGREC, "record", rig, *options]
    log = Path(rig).with_suffix(".log")  # a pipe would fill up, and block the daemon
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
        while "Recording to" not in log.read_text():
            if process.poll() is not None:
                sys.exit(f"rigrec did not start:\n{log.read_text()}")
            time.sleep(0.1)
        cost = watch(tree(process.pid), seconds - 0.5)
        output = process.communicate()[0]
    print(*log.read_text().splitlines()[1:11], sep="\n", file=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return cost, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, json.loads(output)


def get_size_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def count_wrong_frames(stream, played, is_same=np.array_equal):
    """The frames of `stream` that differ from `played`, which repeats in a loop from wherever the first one lies."""
    start_index, wrong_count = None, 0
    for index, (_, frame) in enumerate(stream.frames(raw=True)):
        if start_index is None:
            start_index = next((offset for offset, variant in enumerate(played) if is_same(variant, frame)), 0)
        wrong_count += not is_same(played[(start_index + index) % len(played)], frame)
    return wrong_count


def judge(name, value, limit, unit=""):
    """Print a figure beside its target, and return whether it is met."""
    is_met = value <= limit
    print(f"{name:44}{value:10.3f} {unit:6} target <= {limit:<8g} {'met' if is_met else 'MISSED'}")
    return is_met

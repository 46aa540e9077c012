"""How much memory and CPU time this host has to spare, within the limits of the process's control group."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MIN_BUFFER_BYTES = 64 * 2**20
# A larger backlog could not be written within the service's time limit for stopping.
_MAX_BUFFER_BYTES = 8 * 2**30


def get_buffer_bytes(buffer_mb: float | None) -> int:
    """The memory budget: `buffer_mb` if the rig file sets it, else a quarter of the memory that is available now."""
    if buffer_mb is not None:
        return int(buffer_mb * 2**20)
    return min(max(read_available_bytes() // 4, _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES)


def read_available_bytes() -> int:
    [available_kb] = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    limits_bytes = [int(limit) for limit in _read_cgroup_files("memory.max") if limit != "max"]
    return min([1024 * int(available_kb), *limits_bytes])


def measure_idle_cores(duration_s: float) -> float:
    """The mean idle time, over `duration_s`, of the CPUs that this process may run on."""
    start_s = time.monotonic()
    idle_before_s = _read_idle_s()
    time.sleep(duration_s)
    idle_cores = (_read_idle_s() - idle_before_s) / (time.monotonic() - start_s)
    quotas = (text.split() for text in _read_cgroup_files("cpu.max"))
    return min([idle_cores, *(int(quota_us) / int(period_us) for quota_us, period_us in quotas if quota_us != "max")])


def _read_idle_s() -> float:
    names = {f"cpu{index}" for index in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    idle_and_iowait_ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)
    return idle_and_iowait_ticks / os.sysconf("SC_CLK_TCK")


def _read_cgroup_files(name: str) -> Iterator[str]:
    """The contents of the cgroup v2 file `name`, in this process's group and in each ancestor that has it."""
    for group in re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
        for directory in (Path(group), *Path(group).parents):
            if (path := _CGROUP_ROOT / directory / name).exists():
                yield path.read_text().strip()

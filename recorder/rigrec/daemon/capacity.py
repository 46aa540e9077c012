"""Whether a host can compress and write what its devices produce, and with what margin."""

import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from rigrec.storage.append_file import AppendFile, create_staging_buffer
from rigrec.storage.records import crc32

_BLOCK_BYTES = 8 * 2**20
_MAX_TRIAL_S = 2.0
# With no idle time at all, the scheduler still gives the writer this much beside three busy threads on each core.
_MIN_WRITER_CORES = 0.25
_MAX_MARGIN = 1000.0
_BISECTION_STEPS = 40


@dataclass(frozen=True, kw_only=True)
class Load:
    """Of one stream, or the sum of several. The two rates are equal for data that rigrec does not compress."""

    cores: float = 0.0
    """To compress all of it."""
    raw_bytes_per_s: float = 0.0
    compressed_bytes_per_s: float = 0.0

    def __add__(self, other: Load) -> Load:
        return Load(
            cores=self.cores + other.cores,
            raw_bytes_per_s=self.raw_bytes_per_s + other.raw_bytes_per_s,
            compressed_bytes_per_s=self.compressed_bytes_per_s + other.compressed_bytes_per_s,
        )


@dataclass(frozen=True, kw_only=True)
class Capacity:
    idle_cores: float
    """Left over while the devices stream."""
    disk_bytes_per_s: float
    write_cpu_s_per_byte: float

    def get_raw_fraction(self, load: Load, scale: float = 1.0) -> float:
        """The fraction of frames stored raw at `scale` times `load`."""
        all_compressed_cores = load.cores + self.write_cpu_s_per_byte * load.compressed_bytes_per_s
        all_raw_cores = self.write_cpu_s_per_byte * load.raw_bytes_per_s
        missing_cores = all_compressed_cores - self.idle_cores / scale
        if missing_cores <= 0:
            return 0.0
        saved_cores = all_compressed_cores - all_raw_cores
        return missing_cores / saved_cores if saved_cores > missing_cores else 1.0

    def get_required_bytes_per_s(self, load: Load, scale: float = 1.0) -> float:
        raw_fraction = self.get_raw_fraction(load, scale)
        return scale * (raw_fraction * load.raw_bytes_per_s + (1 - raw_fraction) * load.compressed_bytes_per_s)

    def get_margin(self, load: Load) -> float:
        """The largest multiple of `load` that this host would store without loss, up to 1000."""
        low, high = 0.0, _MAX_MARGIN
        for _ in range(_BISECTION_STEPS):
            scale = (low + high) / 2
            required_bytes_per_s = self.get_required_bytes_per_s(load, scale)
            has_cpu = required_bytes_per_s * self.write_cpu_s_per_byte <= max(self.idle_cores, _MIN_WRITER_CORES)
            if has_cpu and required_bytes_per_s <= self.disk_bytes_per_s:
                low = scale
            else:
                high = scale
        return low


def measure_capacity(directory: Path, idle_cores: float, max_bytes: int) -> Capacity:
    """Copy, checksum and write up to `max_bytes` in `directory` as a take would, for at most about 2 s."""
    source = os.urandom(_BLOCK_BYTES)
    slot = memoryview(bytearray(source))
    path = directory / f".speed-test-{uuid.uuid4().hex}"
    output = AppendFile(path, create_staging_buffer())
    path.unlink()
    with output.file:
        start_s, start_cpu_s = time.monotonic(), time.thread_time()
        while not output.size_bytes or (output.size_bytes < max_bytes and time.monotonic() - start_s < _MAX_TRIAL_S):
            slot[:] = source
            crc32(slot, crc32(slot))  # a chunk's checksum and the file's
            output.append([slot])
        os.fdatasync(output.file.fileno())
        return Capacity(
            idle_cores=idle_cores,
            disk_bytes_per_s=output.size_bytes / (time.monotonic() - start_s),
            write_cpu_s_per_byte=(time.thread_time() - start_cpu_s) / output.size_bytes,
        )

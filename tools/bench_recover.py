"""Measures `rigrec recover --from` on a large Noraxon export, of a take with listed and unlisted losses.

    python tools/bench_recover.py [--megabytes 100] [--channels 1]

Exits 0 if the command meets its CPU target, and the refilled take equals the export.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import RIGREC, ROOT, judge

import rigrec
from rigrec.driver import StreamInfo

sys.path.insert(0, str(ROOT / "tests"))

from takes import batches, write_take

RATE_HZ = 2000.4
PACKET_SAMPLES = 40
MARGIN_S = 1.0
LOSS_COUNT = 20
TARGET_CPU_S_PER_100_MB = 10.0


def write_export(path, values):
    """As myoRESEARCH writes it on a PC with decimal commas."""
    titles = ";".join(f'"EMG {channel} (uV)"' for channel in range(values.shape[1]))
    row_format = "%.5f;;;" + ";".join(["%.9f"] * values.shape[1]) + "\n"
    table = np.column_stack([np.arange(len(values)) / RATE_HZ, values])
    with path.open("w") as file:
        file.write(f'"type";"frequency";"count"\n"record";"{RATE_HZ}";"{len(values)}"\n\n')
        file.write(f'"time";"Activity";"Marker";{titles}\n')
        for block in np.array_split(table, len(table) // 10_000 + 1):
            file.write((row_format * len(block) % tuple(block.ravel().tolist())).replace(".", ","))


def write_lossy_take(directory, values, rng):
    """Half of the losses last a second. The others are of one sample, which arrival times cannot show."""
    is_sent = np.ones(len(values), bool)
    for number, start in enumerate(np.linspace(0, len(values), LOSS_COUNT + 2)[1:-1].astype(int)):
        is_sent[start : start + (2000 if number % 2 else 1)] = False
    sent = np.flatnonzero(is_sent)
    packets = sent[: len(sent) // PACKET_SAMPLES * PACKET_SAMPLES].reshape(-1, PACKET_SAMPLES)
    arrived_s = packets[:, -1] / RATE_HZ - MARGIN_S + rng.uniform(0, 0.01, len(packets))
    entries = []
    for channel in range(values.shape[1]):
        info = StreamInfo(f"emg_{channel}", dtype="float64", rate_hz=RATE_HZ)
        entries += batches(info, arrived_s, values[packets, channel])
    duration_s = len(values) / RATE_HZ - 2 * MARGIN_S
    write_take(directory, entries, duration_s, devices={"driver": "noraxon", "refill": "file"})


def equals_export(stream, column):
    held = stream.read()[1][:, 0]
    first_rows = np.flatnonzero(column == held[0])
    return not stream.gaps and any(np.array_equal(column[first : first + len(held)], held) for first in first_rows)


def run_measured(command):
    """Its output, CPU seconds and peak RSS in MB. A child inherits its parent's peak, so a small process starts it."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN); print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"
    )
    lines = subprocess.check_output([sys.executable, "-c", launcher, *command]).splitlines()
    cpu_s, peak_kib = map(float, lines[-1].split())
    return lines[0], cpu_s, peak_kib * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--channels", type=int, default=1, help="one channel makes the most rows")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    row_count = round(arguments.megabytes * 1e6 / (12.5 + 13.1 * arguments.channels))
    values = (20 * rng.normal(size=(row_count, arguments.channels))).round(9)

    with tempfile.TemporaryDirectory() as name:
        export, take = Path(name, "export.csv"), Path(name, "sub-1/ses-1")
        write_export(export, values)
        write_lossy_take(take, values, rng)
        command = [*RIGREC, "recover", take, "--device", "d", "--from", export, "--json"]
        output, cpu_s, peak_mb = run_measured(command)
        [result] = json.loads(output)["recovered"]
        session = rigrec.open(take)
        is_equal = all(equals_export(session[f"d/emg_{index}"], column) for index, column in enumerate(values.T))
        size_mb = export.stat().st_size / 1e6

    print(f"{size_mb:.0f} MB, {row_count:,} rows; {sum(result['refilled'].values()):,} samples refilled")
    print(f"equal to the export: {'yes' if is_equal else 'NO'}")
    print(f"peak RSS: {peak_mb:.0f} MB, for {values.nbytes / 1e6:.0f} MB of samples")
    is_fast = judge("CPU time", cpu_s, TARGET_CPU_S_PER_100_MB * max(1, arguments.megabytes / 100), "s")
    return 0 if is_equal and is_fast else 1


if __name__ == "__main__":
    sys.exit(main())

"""Records an emulated device through `rigrec serve` with dropouts, refills the take, and checks the result.

    python tools/show_refill.py shimmer3 [--dropouts 0.3 5 60] [--streams gyro ...]

Exits 0 if every stream is complete, equals what the emulator produced, and its refilled samples lie within 1 ms
of their neighbours' timeline. Events, which are timed by their arrival, have no such line.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from rigrec.driver.registry import find_driver

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from drivers import neon_media
from drivers.contract import Emulated, refilled_take, stretches
from harness import Served, write_rig

LIMIT_S = 1e-3
BETWEEN_S = 5.0
CODED_WITH_LOSS = {"neon": neon_media.CHECKS}


def off_timeline_s(stream):
    """The worst distance of a refilled sample from the line through the live samples on either side of it.

    The line is of time against sample number, over a second each way, so it assumes a steady rate.
    """
    if not stream.rate_hz:
        return np.nan
    times_s, is_refilled = stream.times(), stream.refilled()
    reach, worst_s = round(stream.timing.rate_hz) + 2, 0.0
    for first, stop in np.flatnonzero(np.diff(np.r_[False, is_refilled, False])).reshape(-1, 2):
        near = np.arange(max(0, first - reach), min(len(times_s), stop + reach))
        live = near[~is_refilled[near]]
        line = np.polynomial.Polynomial.fit(live, times_s[live], 1)
        worst_s = max(worst_s, np.abs(times_s[first:stop] - line(np.arange(first, stop))).max())
    return worst_s


def equals(stream, produced):
    try:
        return len(stretches(stream, produced)) == 1
    except AssertionError:
        return False


def record(folder, driver, emulator, dropouts_s):
    rig = write_rig(folder, {"dev": {"driver": driver, **emulator.settings()}})
    daemon, steps = Served(rig, env=emulator.environment()), Emulated()
    try:
        daemon.wait_ready().client.start("01", "1", wait_s=40)
        for seconds in dropouts_s:
            steps.wait_for_more(daemon, emulator, BETWEEN_S)
            print(f"dropping out for {seconds:g} s", file=sys.stderr)
            steps.drop_out(daemon, emulator, seconds)
        daemon.wait_recorded(BETWEEN_S)
        return refilled_take(daemon, emulator)
    finally:
        daemon.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("driver")
    parser.add_argument("--dropouts", nargs="+", type=float, default=[0.3, 5, 60], metavar="SECONDS")
    parser.add_argument("--streams", nargs="+", help="by default, all that the emulator produces")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="record into this new folder, and leave it")
    arguments = parser.parse_args()
    driver = find_driver(arguments.driver)
    if driver.emulator is None or driver.refill == "none":
        parser.error(f"{arguments.driver} needs both an emulator and a refill.")

    with ExitStack() as stack:
        os.environ["RIGREC_RUNTIME_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="rr"))
        folder = (arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        (folder / "emulator").mkdir(parents=True)
        emulator = stack.enter_context(resolve_name(driver.emulator)(folder / "emulator", wrap_after_s=30))
        session = record(folder, arguments.driver, emulator, arguments.dropouts)
        checks = {name: partial(equals, produced=values) for name, values in emulator.produced().items()}
        checks, is_good = checks | CODED_WITH_LOSS.get(arguments.driver, {}), True
        print(f"{'stream':24}{'timed by':14}{'samples':>9}{'refilled':>10}{'gaps':>6}{'equal':>7}{'off, ms':>9}")
        for name in arguments.streams or checks:
            stream = session[f"dev/{name}"]
            refilled, is_equal, off_s = stream.refilled().sum(), checks[name](stream), off_timeline_s(stream)
            counts = f"{len(stream):9}{refilled:10}{len(stream.gaps):6}"
            print(f"{name:24}{stream.timing.basis:14}{counts}{'yes' if is_equal else 'NO':>7}{off_s * 1e3:9.3f}")
            is_good &= bool(refilled and not stream.gaps and is_equal and not off_s >= LIMIT_S)
    print("Complete, equal and on time." if is_good else "FAILED")
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main())

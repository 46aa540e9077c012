"""The `realsense` driver on software devices, 720p colour and depth at 20 fps, beside the SDK's own recorder.

Needs ../shared, which holds the real frames. Every figure includes the software device, whose own cost is shown.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from measuring import (
    ROOT,
    SHARED,
    count_wrong_frames,
    describe_processor,
    get_size_bytes,
    judge,
    measured_record,
    tree,
    watch,
)

import rigrec
from rigrec_drivers.realsense.emulator import RealSenseEmulator

FPS, SIZE = 20, (1280, 720)
JPEG_QUALITY = 90
# The SDK's recorder if it is given a path, else the software device alone. It runs in either environment.
PEER = """
import os, sys
from rigrec_drivers.realsense import sdk

rs, device, path = sdk.load(), sdk.attached()["bench0"], sys.argv[1]
source = rs.recorder(path + (".bag" if sdk.version() == "2.54" else ".db3"), device) if path else device
queue, sensors = rs.frame_queue(4), source.query_sensors()
for sensor in sensors:
    sensor.open(sensor.get_stream_profiles())
    sensor.start(queue=queue)
print(sdk.version(), flush=True)
sys.stdin.read()
os._exit(0)
"""


def write_frames(folder):
    """One real pair, shifted so that neighbouring frames differ."""
    real = SHARED / "data/frames/realsense_cdm"
    depth, rgb = imagecodecs.imread(real / "depth_26.png"), imagecodecs.imread(real / "color_26.png")[:, :, :3]
    bt601 = np.array([[0.257, -0.148, 0.439], [0.504, -0.291, -0.368], [0.098, 0.439, -0.071]])
    yuv = np.rint(rgb @ bt601 + [16, 128, 128]).astype(np.uint8)
    yuyv = yuv[:, :, :2].copy()
    yuyv[:, 1::2, 1] = yuv[:, 0::2, 2]
    for name, frame in (("depth", depth), ("color", yuyv)):
        assert frame.shape[:2] == SIZE[::-1]
        np.save(folder / f"{name}.npy", [np.roll(frame, 14 * shift, axis=1) for shift in range(8)])
    return {name: str(folder / f"{name}.npy") for name in ("depth", "color")}


def plugged(stack, files, count):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for number in range(count):
        camera = RealSenseEmulator(folder)
        camera.change(serial=f"bench{number}", fps=FPS, size=SIZE, files=files)
        stack.enter_context(camera)
    os.environ.update(camera.environment())
    return folder


def peer(python, files, seconds, *, record):
    with ExitStack() as stack:
        folder = plugged(stack, files, 1)
        command = [python, "-c", PEER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen([*command, str(folder / "peer") * record], **pipes))
        version = process.stdout.readline().strip() or sys.exit(f"the peer did not start on {python}.")
        watch(tree(process.pid), 1)
        before = get_size_bytes(folder)
        cores = watch(tree(process.pid), seconds).cores
        return version, cores, (get_size_bytes(folder) - before) / seconds / 1e6


class Result(NamedTuple):
    """`cores` and `mb_per_s` are for one camera."""

    cores: float
    mb_per_s: float
    raw_fraction: float
    pss_mb: float
    lost_frames: int
    is_held: bool
    faults: list[str]


def ours(files, seconds, count, jpeg_quality):
    """It is held if every frame is stored, exactly unless with JPEG, and no backlog is left at the stop."""
    with ExitStack() as stack:
        folder = plugged(stack, files, count)
        lossy = f"jpeg_quality = {jpeg_quality}\n" if jpeg_quality else ""
        tables = (
            f'[devices.c{n}]\ndriver = "realsense"\nserial = "bench{n}"\nfps = {FPS}\n{lossy}' for n in range(count)
        )
        (folder / "rig.toml").write_text('[rig]\nname = "bench"\nmin_disk_minutes = 0\n' + "".join(tables))
        cost, _, verdict = measured_record(folder / "rig.toml", seconds, folder / "out")
        session = rigrec.open(verdict["folder"])
        streams = {session[f"c{n}/{name}"]: path for n in range(count) for name, path in files.items()}
        is_held = all(not stream.gaps and len(stream) >= FPS * seconds - 1 for stream in streams)
        alarms = [event for event in session.events("alarm", "alarm_over") if event["key"] == "disk:slow"]
        alarms = [event for event in alarms if event["time_s"] < seconds]
        if is_held and not jpeg_quality:
            is_held = not any(count_wrong_frames(stream, np.load(path)) for stream, path in streams.items())
        return Result(
            cores=cost.cores / count,
            mb_per_s=get_size_bytes(folder / "out") / seconds / count / 1e6,
            raw_fraction=sum(file.raw_frame_count for file in session.folder.files) / sum(map(len, streams)),
            pss_mb=cost.pss_mb,
            lost_frames=sum(stream.lost for stream in streams),
            is_held=is_held and not (alarms and alarms[-1]["kind"] == "alarm"),
            faults=[*verdict["faults"], *(f"at {event['time_s']:.0f} s: {event['kind']}" for event in alarms)],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--cameras", type=int, nargs="+", default=[1, 4, 8], help="the first is compared with the SDK")
    options = parser.parse_args()
    print(f"load average {os.getloadavg()[0]:.1f} on {describe_processor()}; figures are for one camera")
    with tempfile.TemporaryDirectory() as temporary:
        files, peers, results = write_frames(Path(temporary)), {}, {}
        print(f"{'software device alone':32}{peer(sys.executable, files, options.seconds, record=False)[1]:6.3f} cores")
        for python in (sys.executable, ROOT / ".venv-cameras/bin/python"):
            if Path(python).exists():
                version, *peers[version] = peer(python, files, options.seconds, record=True)
                print("{:32}{:6.3f} cores {:5.1f} MB/s".format(f"SDK {version} recorder", *peers[version]))
        for name, jpeg_quality in (("lossless", None), (f"JPEG {JPEG_QUALITY}", JPEG_QUALITY)):
            for count in options.cameras:
                result = ours(files, options.seconds, count, jpeg_quality)
                label = f"rigrec, {name}, {count} at once"
                print(f"{label:32}{result.cores:6.3f} cores {result.mb_per_s:5.1f} MB/s", end="")
                print(f" {result.raw_fraction:4.0%} raw, {result.pss_mb:.0f} MB PSS in all,", end=" ")
                print(
                    f"{result.lost_frames} lost,", "held" if result.is_held else "NOT HELD", *result.faults, flush=True
                )
                if not result.is_held:
                    break
                results.setdefault(name, (result.cores, result.mb_per_s))
    met = [len(results) == 2]
    for name, figures in results.items():
        for version, theirs in peers.items():
            ratios = dict(zip(("CPU", "bytes"), np.divide(figures, theirs), strict=True))
            better = min(ratios, key=ratios.get)
            met += [judge(f"{name}: {k} / SDK {version}'s", v, 0.5 if k == better else 1) for k, v in ratios.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""Plays a .bag or .db3 through the SDK."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rigrec.driver import DeviceError, Link
from rigrec_drivers.realsense import sdk
from rigrec_drivers.realsense.frames import FrameSink, get_frame_counter, stamp_of
from rigrec_drivers.realsense.modes import Mode, choose, streaming
from rigrec_drivers.realsense.settings import RealSenseSettings
from rigrec_drivers.shared.camera_file import Pacer, file_findings

_READ_AHEAD_FRAMES = 32
_WAIT_MS = 10
_START_WAITS = 300


def play(path: Path, settings: RealSenseSettings, link: Link) -> None:
    for finding in file_findings(path):
        raise DeviceError(finding.message)
    try:
        device = sdk.context().load_device(str(path))
    except RuntimeError as error:
        raise DeviceError(
            f"pyrealsense2 {sdk.version()} cannot play {path}: {error}. Give a whole RealSense recording."
        ) from error
    try:
        device.set_real_time(False)  # in real time the SDK drops what a busy host is late for
        _play(device, choose(device, settings), settings.loop, link)
    finally:
        sdk.context().unload_device(str(path))


def _play(device: Any, modes: Mapping[str, Mode], loop: bool, link: Link) -> None:
    sink, pacer = FrameSink(link, device, modes, {}, continuous=loop), Pacer(link)
    counters: dict[str, int] = {}
    firsts: dict[str, int] = {}
    while link.active:
        shifts: dict[str, int] = {}
        queue = sdk.load().frame_queue(_READ_AHEAD_FRAMES, keep_frames=True)
        with streaming(modes, queue):
            for frame in _one_pass(device, queue, link):
                mode, number, stamp_us = sink.mode_of(frame), frame.frame_number, stamp_of(frame)
                stamp_us = round(frame.timestamp * 1000) if stamp_us is None else stamp_us
                stamp_us = pacer.wait_for(mode.stream, stamp_us, mode.fps)
                # Counted from the file's first frame, so any that pass before the last sensor starts are a gap.
                first = firsts[mode.stream] = min(number, firsts.get(mode.stream, number))
                shift = shifts.setdefault(mode.stream, counters.get(mode.stream, first - 1) + 1 - first)
                counters[mode.stream] = number + shift
                counter = None if get_frame_counter(frame) is None else number + shift
                sink.push(frame, link.now_ns(), stamp_us, counter)
        if link.active and not sink.is_open:
            raise DeviceError("the file holds no frames. Give a whole RealSense recording.")
        if not loop:
            return
        pacer.rewind()


def _one_pass(device: Any, queue: Any, link: Link) -> Iterator[Any]:
    # A file reads as stopped until its thread has begun.
    waits_left = _START_WAITS
    while link.active:
        waits_left -= 1
        is_over = waits_left < 0 and device.current_status().name == "stopped"
        has_frame, frame = queue.try_wait_for_frame(_WAIT_MS)
        if has_frame:
            waits_left = 0
            yield frame
        elif is_over:
            return
    device.set_real_time(True)  # a reader blocked on a full queue could not be stopped
    for _ in range(2 * _READ_AHEAD_FRAMES):
        if not queue.try_wait_for_frame(_WAIT_MS)[0]:
            return

"""Takes of a device with gaze, video and sound on one clock, and the log with which to refill them."""

import base64
from dataclasses import replace

import numpy as np
import takes

from rigrec.driver import DeviceClock, StreamInfo

CLOCK, EPOCH_S = DeviceClock(1e9), 1_700_000_000
DELAY_S = 0.002


def ticks(times_s):
    return EPOCH_S * 10**9 + np.rint(np.asarray(times_s) * 1e9).astype(np.int64)


def is_sent(times_s, dropouts):
    return ~np.any([(times_s >= low) & (times_s < high) for low, high in dropouts], axis=0)


def video_entries(frames, sets, shape, times_s, sent, stamps_s=None):
    """`frames` are (bytes, whether a keyframe). After a loss the driver waits for a keyframe."""
    meta = {"parameter_sets": base64.b64encode(sets).decode()}
    info = StreamInfo("scene", kind="video", encoding="h264", dtype="uint8", shape=shape, rate_hz=30, clock=CLOCK)
    info, numbers, decodes = replace(info, meta=meta), [], False
    for number, (_, is_key) in enumerate(frames):
        decodes = sent[number] and (decodes or is_key)
        numbers += [number] * bool(decodes)
    stamps = ticks(times_s if stamps_s is None else stamps_s)[numbers]
    empty = takes.batches(info, times_s[numbers] + DELAY_S, [[]] * len(numbers), stamps)
    for at, ((_, batch), number) in enumerate(zip(empty, numbers, strict=True)):
        coded = {"codec": "h264", "data": frames[number][0], "keyframe": frames[number][1]}
        yield info, batch._replace(first=at, samples=1, counts=np.ones(1, "<u4").tobytes(), **coded)


def sound_entries(packets, times_s, sent, rate_hz=8000):
    info = StreamInfo("audio", kind="audio", rate_hz=rate_hz, clock=CLOCK, stamp_at="first")
    arrived_s = times_s + packets.shape[1] / rate_hz + DELAY_S
    return takes.batches(info, arrived_s[sent], packets[sent], ticks(times_s[sent]))


def gaze_entries(values, times_s, sent):
    info = StreamInfo("gaze", channels=["x", "y", "worn"], rate_hz=200, clock=CLOCK)
    return takes.batches(info, times_s[sent] + DELAY_S, values[sent], ticks(times_s[sent]))

"""Drivers that misbehave on request, and one that sends every kind of stream."""

import ctypes
import os
import threading
import time

import numpy as np

from rigrec.driver import Counter, DeviceClock, Driver, RigPath, Settings, StreamInfo


def beats(link, rate_hz):
    """Numbered by the machine's true clock, so that they go on through restarts and simulated reboots."""
    number = int(time.clock_gettime(time.CLOCK_MONOTONIC_RAW) * rate_hz)
    while link.sleep((number := number + 1) / rate_hz - time.clock_gettime(time.CLOCK_MONOTONIC_RAW)):
        yield number


class FlakySettings(Settings):
    order: RigPath
    """A file that holds what to do next: raise, hang, freeze, abort, return or mute."""


class Flaky(Driver):
    settings: FlakySettings

    def run(self, link):
        count = link.open(StreamInfo("count", dtype="int64", rate_hz=100, counter=Counter()))
        link.open(StreamInfo("button", kind="events"))
        order = self.settings.order
        for number in beats(link, 100):
            what = order.read_text() if order.exists() else ""
            if what == "mute":
                continue
            if what:
                order.unlink()
            match what:
                case "raise":
                    raise RuntimeError("the cable fell out")
                case "hang":
                    threading.Event().wait()
                case "freeze":
                    ctypes.PyDLL(None).pause()  # keeps the GIL
                case "abort":
                    os.abort()
                case "return":
                    return
            count.push(number, link.now_ns(), counter=number % 2**32)


def sample(kind, number):
    rng = np.random.default_rng(number)
    return {
        "events": lambda: rng.normal(size=2).astype("float32"),
        "text": lambda: f"<b>{number}</b> größer" * (number % 3),
        "points": lambda: rng.normal(size=(number % 4, 5)).astype("float32"),
        "cube": lambda: rng.integers(0, 4096, (3, 4, 8), "uint16"),
        "audio": lambda: rng.integers(-3000, 3000, (2,), "int16"),
        "depth": lambda: (np.add.outer(np.arange(128), np.arange(160)) * 9 + rng.integers(0, 4, (128, 160))).astype(
            "u2"
        ),
        "yuyv": lambda: rng.integers(100, 110, (128, 160, 2), "uint8"),
        "heat": lambda: rng.normal(size=(32, 32)).astype("float32"),
        "scaled": lambda: np.array([number % 1000, -5], "int16"),
    }[kind]()


class Zoo(Driver):
    """Twenty samples a second of each kind. The stream "number" says which."""

    def run(self, link):
        timed = {"rate_hz": 20, "clock": DeviceClock(1000, wrap=2**16), "serial": "ZOO-7"}
        infos = [
            StreamInfo("events", kind="events", channels=["a", "b"], clock=timed["clock"]),
            StreamInfo("text", kind="text", clock=timed["clock"]),
            StreamInfo("points", kind="points", **timed),
            StreamInfo("cube", kind="cube", shape=(3, 4, 8), dtype="uint16", **timed),
            StreamInfo("audio", kind="audio", channels=["l", "r"], dtype="int16", **timed),
            StreamInfo("depth", kind="image", shape=(128, 160), dtype="uint16", units="mm", **timed),
            StreamInfo("yuyv", kind="image", shape=(128, 160, 2), dtype="uint8", encoding="yuyv", **timed),
            StreamInfo("heat", kind="image", shape=(32, 32), **timed),
            StreamInfo("scaled", channels=["x", "y"], units="g", dtype="int16", scale=0.5, offset=[0, 1], **timed),
        ]
        outlets, numbers = list(map(link.open, infos)), link.open(StreamInfo("number", dtype="int64", **timed))
        for number in beats(link, 20):
            arrived_ns, ticks = link.now_ns(), number * 50 % 2**16
            numbers.push(number, arrived_ns, ticks)
            for outlet in outlets:
                value = sample(outlet.info.name, number)
                outlet.push(value, arrived_ns, ticks)
                if isinstance(value, np.ndarray):
                    value[...] = 0  # as an SDK reuses its buffer
            link.report(battery_percent=80)


class LateMarker(Driver):
    """Events over a link that takes 300 ms now and then. Each holds the host time at which it happened."""

    def run(self, link):
        marks = link.open(StreamInfo("marks", kind="events", dtype="int64", clock=DeviceClock(1e9)))
        while link.active:
            happened = [link.now_ns()]
            while link.sleep(0.02) and link.now_ns() - happened[0] < 3e8:
                happened.append(link.now_ns())
            for at_ns in [*happened, link.now_ns()]:
                marks.push(at_ns, link.now_ns(), at_ns)


class Stalling(Driver):
    """Its link holds every packet from 0.8 s into a take until 3.3 s."""

    def run(self, link):
        outlet = link.open(StreamInfo("count", dtype="int64", rate_hz=100, clock=DeviceClock(100)))
        held, into_take = [], 0
        for number in beats(link, 100):
            held.append(number)
            into_take += bool(link.take_id)
            while held and not 80 < into_take < 330:
                outlet.push(held[0], link.now_ns(), held.pop(0))


class Garbling(Driver):
    """Skips every 25th sample of streams with each kind of timing, and ignores a banner every 10 samples."""

    def run(self, link):
        outlets = [
            link.open(StreamInfo("counted", dtype="int64", rate_hz=50, counter=Counter(wrap=None))),
            link.open(StreamInfo("clocked", dtype="int64", rate_hz=50, clock=DeviceClock(1000))),
            link.open(StreamInfo("uncounted", dtype="int64", rate_hz=50)),
            link.open(StreamInfo("events", dtype="int64", kind="events")),
        ]
        link.report(battery_percent=90)
        for number in beats(link, 50):
            if number % 10 == 3:
                link.ignored("banners")
            if number % 25 == 0:
                link.skipped("garbled lines")
                continue
            for outlet in outlets:
                outlet.push(number, link.now_ns(), ticks=20 * number, counter=number)

"""A Link that keeps what a driver hands it, for checks that need no daemon."""

import time
from collections import Counter, defaultdict
from types import SimpleNamespace


class FakeLink:
    take_id = "take"

    def __init__(self, until=lambda link: False, timeout_s=45):
        """It stays active until `until(link)` is true."""
        self.infos, self.alarms, self.health, self.probes, self.losses = {}, {}, {}, [], []
        self.pushed, self.skips = defaultdict(list), Counter()
        self.ignores = Counter()
        self._until, self._deadline_s = until, time.monotonic() + timeout_s

    @property
    def active(self):
        assert time.monotonic() < self._deadline_s, "the driver never got there"
        return not self._until(self)

    @property
    def should_log(self):
        return self.take_id is not None

    def now_ns(self):
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)

    def sleep(self, seconds):
        time.sleep(max(0, seconds))
        return self.active

    def sleep_until(self, host_ns):
        return self.sleep((host_ns - self.now_ns()) * 1e-9)

    def open(self, info):
        def push(values, arrived_ns, ticks=None, counter=None, keyframe=True):
            packet = SimpleNamespace(values=values, arrived_ns=arrived_ns, ticks=ticks, counter=counter)
            self.pushed[info.name].append(packet)

        self.infos[info.name] = info
        return SimpleNamespace(info=info, push=push, lost=lambda cause, samples=None: self.losses.append(cause))

    def probe(self, sent_ns, ticks, received_ns, clock="device"):
        self.probes.append((sent_ns, ticks, received_ns))

    def report(self, **readings):
        self.health |= readings

    def skipped(self, reason, count=1, *, streams=None, samples=None):
        self.skips[reason] += count

    def ignored(self, reason, count=1):
        self.ignores[reason] += count

    def traffic(self, data, source=""):
        pass

    def alarm(self, key, message):
        self.alarms[key] = message


class HurriedLink(FakeLink):
    """Sleeping takes no time: it only moves the clock, which otherwise stands still."""

    _at_ns = 0

    def now_ns(self):
        return self._at_ns

    def sleep(self, seconds):
        self._at_ns += max(0, round(seconds * 1e9))
        return self.active

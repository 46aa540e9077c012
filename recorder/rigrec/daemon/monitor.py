"""What the daemon knows of each device and stream just now. The reader has the last word on loss."""

import math
import struct
from collections import Counter, deque
from statistics import median_high
from typing import Any

from rigrec.clock.live import LiveClock
from rigrec.config.rig import Device
from rigrec.daemon.capacity import Load
from rigrec.daemon.waiting import SECOND_NS
from rigrec.model.batch import ELSEWHERE, IDLE, Batch, last_of
from rigrec.model.stream import StreamInfo
from rigrec.transport.record_path import EncodingCost

_SILENT_NS = 1_500_000_000
# The usual time from a packet's arrival to the daemon.
_HANDOVER_NS = 200_000_000
_RATE_WINDOW_NS = 3 * SECOND_NS
# How late a sample may be, on a stream too slow or irregular to show that it has passed the stop.
_GRACE_NS = 500_000_000


class StreamMonitor:
    def __init__(self, name: str, info: StreamInfo, now_ns: int) -> None:
        self.name = name
        self.samples = self.lost = self.shed = self.stored_bytes = 0
        self.arrived_ns: int | None = None
        self.taken_ns = 0
        """An estimate of when the newest sample was taken."""
        self.recent: deque[Batch] = deque(maxlen=2 if info.is_picture else 12)
        """The last second or so, for previews and signal checks."""
        self.thumbnail: tuple[list[int], bytes] | None = None
        self.encoding_costs: deque[EncodingCost] = deque(maxlen=5)
        self._last: Batch | None = None
        self._alive_ns = 0
        """The newest arrival, or later if the daemon is behind: its own backlog is no silence of a device."""
        self._packet_samples = 1
        self._marks: deque[tuple[int, int]] = deque()
        self._received = self._newest_ticks = 0
        self.reopen(info, now_ns)

    def reopen(self, info: StreamInfo, now_ns: int) -> None:
        self.info, self.opened_ns, self._on_rate_ns = info, now_ns, now_ns
        self._clock = LiveClock(info)
        self.recent.clear()

    def update(self, batch: Batch, now_ns: int) -> None:
        arrived_ns, count = batch.last_arrived_ns, int.from_bytes(batch.counts[-4:], "little")
        if self._last is not None:
            self.lost += self._lost_before(batch, self._last)
            if batch.run != self._last.run:
                self._clock = LiveClock(self.info)
        if batch.omitted not in (None, IDLE, ELSEWHERE):
            self.shed += batch.samples
        ticks = last_of(batch.ticks) if batch.ticks else None
        if ticks is not None and self.info.clock and not 0 <= self._newest_ticks - ticks < self.info.clock.tick_hz:
            self._newest_ticks = ticks
        self.taken_ns = self._clock.taken_ns(arrived_ns, ticks, count, batch.first + batch.samples)
        self.arrived_ns, self._packet_samples, self._last = arrived_ns, count, batch
        self._alive_ns = max(arrived_ns, now_ns - _HANDOVER_NS)
        self.samples += batch.samples
        self._received += batch.samples
        if batch.data is not None:
            self.stored_bytes += len(batch.data)
            if batch.keyframe:
                self.recent.append(batch)
        elif self.encoding_costs:
            self.stored_bytes += self.encoding_costs[-1].size_bytes
        else:  # a guess until a frame is encoded
            self.stored_bytes += self.info.sample_bytes // 3
        marks = self._marks
        if not marks or arrived_ns - marks[-1][0] > SECOND_NS // 4:
            marks.append((arrived_ns, self._received))
            while len(marks) > 3 and marks[1][0] < arrived_ns - _RATE_WINDOW_NS:
                marks.popleft()

    @property
    def packet_ns(self) -> int:
        return round(self._packet_samples / self.info.rate_hz * 1e9) if self.info.rate_hz else 0

    @property
    def has_delivered(self) -> bool:
        """Since the stream was last opened."""
        return self.arrived_ns is not None and self.arrived_ns >= self.opened_ns - SECOND_NS // 10

    @property
    def is_expected(self) -> bool:
        """Whether silence is a fault."""
        return self.info.rate_hz is not None and self.info.continuous

    def silent_for_ns(self, now_ns: int, startup_s: float) -> int:
        """How far past its allowance the stream has been silent; 0 while all is well."""
        if not self.is_expected:
            return 0
        allowed_ns = max(_SILENT_NS, 3 * self.packet_ns)
        if self.arrived_ns is None or not self.has_delivered:
            return max(0, now_ns - self.opened_ns - max(allowed_ns, round(startup_s * 1e9)))
        return max(0, now_ns - self._alive_ns - allowed_ns)

    def has_passed(self, host_ns: int, now_ns: int) -> bool:
        """Whether every sample taken by then has arrived, as far as can be known."""
        if self.taken_ns > host_ns:
            return True
        if self.is_expected and (self.packet_ns < SECOND_NS // 2 or self._packet_samples > 1):
            return False
        return now_ns > host_ns + _GRACE_NS * bool(self.info.clock)

    def began_ns(self, batch: Batch) -> int:
        """A low estimate of when the first sample of the newest batch was taken."""
        counts = struct.unpack_from("<I", batch.counts)[0], batch.samples
        first_ns, whole_ns = (round(count / (self.info.rate_hz or math.inf) * 1e9) for count in counts)
        arrived_ns: int = struct.unpack_from("<q", batch.arrived_ns)[0]
        delay_ns = batch.last_arrived_ns - self.taken_ns
        return min(arrived_ns - delay_ns - first_ns, self.taken_ns - whole_ns)

    def rate_hz(self, now_ns: int) -> float | None:
        if self.arrived_ns is None or len(self._marks) < 2:
            return None
        since_ns, received = self._marks[0]
        is_overdue = now_ns - self._alive_ns > max(SECOND_NS // 2, 2 * self.packet_ns)
        if is_overdue and now_ns - self._alive_ns > max(_RATE_WINDOW_NS, 3 * self.packet_ns):
            return 0.0
        return (self._received - received) * 1e9 / max(1, (now_ns if is_overdue else self.arrived_ns) - since_ns)

    def is_off_rate(self, now_ns: int) -> bool:
        """Whether the rate has been a fifth or more from nominal for several seconds."""
        rate_hz, nominal_hz = self.rate_hz(now_ns), self.info.rate_hz
        if not (self.is_expected and rate_hz and nominal_hz) or abs(rate_hz / nominal_hz - 1) < 0.2:
            self._on_rate_ns = now_ns
        return now_ns - self._on_rate_ns > max(4 * SECOND_NS, 6 * self.packet_ns)

    def get_load(self, now_ns: int) -> Load | None:
        """What storing this stream takes. None if it has yet to deliver the samples that would tell."""
        rate_hz = self.info.rate_hz or self.rate_hz(now_ns) or 0.0
        if not rate_hz:
            return Load()
        if self.info.has_raw_frames:
            if not (costs := list(self.encoding_costs)):
                return None
            return Load(
                cores=rate_hz * median_high(cost.cpu_ns for cost in costs) * 1e-9,
                raw_bytes_per_s=rate_hz * self.info.sample_bytes,
                compressed_bytes_per_s=rate_hz * median_high(cost.size_bytes for cost in costs),
            )
        if not (self.info.is_rows or self._received):
            return None
        bytes_per_s = rate_hz * (self.info.sample_bytes if self.info.is_rows else self.stored_bytes / self._received)
        return Load(raw_bytes_per_s=bytes_per_s, compressed_bytes_per_s=bytes_per_s)

    def latest_value(self) -> float | None:
        data = self.recent[-1].data if self.recent else None
        return None if data is None else float(struct.unpack("<d", data[-8:])[0])

    def _lost_before(self, batch: Batch, last: Batch) -> int:
        info, elapsed_s = self.info, (batch.last_arrived_ns - last.last_arrived_ns) * 1e-9
        packets = len(batch.counts) // 4
        if info.counter and batch.counter and last.counter:
            step = last_of(batch.counter) - last_of(last.counter)
            step = step % info.counter.wrap if info.counter.wrap else step
            count = int.from_bytes(batch.counts[-4:], "little")
            if info.counter.counts == "packets":
                missing = (step - packets) * count
            else:
                missing = step + count - self._packet_samples - batch.samples
            if 0 <= missing <= (elapsed_s + 1) * 2 * (info.rate_hz or 1000):  # more is a reset
                return missing
        elif batch.run == last.run:
            if info.kind == "video" and info.clock and info.rate_hz and batch.ticks:
                # A frame that comes out of order repays the hole that was counted for it.
                ahead_s = (last_of(batch.ticks) - self._newest_ticks) / info.clock.tick_hz
                return max(-1, round(ahead_s * info.rate_hz) - 1) if abs(ahead_s) < elapsed_s + 1 else 0
            if info.clock and info.rate_hz and batch.ticks and last.ticks:
                step = last_of(batch.ticks) - last_of(last.ticks)
                span_s = (step % info.clock.wrap if info.clock.wrap else step) / info.clock.tick_hz
                missing = round(span_s * info.rate_hz) - batch.samples
                is_gap = missing > max(0.75 * self._packet_samples, 0.05 * batch.samples) and span_s < elapsed_s + 1
                return missing if is_gap else 0
            return max(0, batch.first - last.first - last.samples)
        return max(0, round(elapsed_s * (info.rate_hz or 0)) - batch.samples)


class DeviceMonitor:
    def __init__(self, device: Device, now_ns: int) -> None:
        self.device = device
        self.link = "waiting"
        """The worker's last word: waiting, connecting, disconnected, ended, resting, hung, …"""
        self.link_ns = now_ns
        self.detail = ""
        self.fault = ""
        """Why it last went down; empty again once it is back."""
        self.is_resting = False
        self.streams: dict[str, StreamMonitor] = {}
        self.alarms: dict[str, str] = {}
        self.skipped: Counter[str] = Counter()

    @property
    def open_streams(self) -> list[StreamMonitor]:
        """Those of the present connection."""
        if self.link != "connecting":
            return []
        return [stream for stream in list(self.streams.values()) if stream.opened_ns >= self.link_ns]

    def silent_streams(self, now_ns: int) -> list[StreamMonitor]:
        startup_s = self.device.driver.startup_s
        return [stream for stream in self.open_streams if stream.silent_for_ns(now_ns, startup_s)]

    def state(self, now_ns: int) -> str:
        """streaming, connecting, silent, down, resting or ended."""
        if self.is_resting or self.link == "ended":
            return "resting" if self.is_resting else "ended"
        streams = [stream for stream in self.open_streams if stream.info.quantities[0] != "health"]
        if self.silent_streams(now_ns):
            return "silent"
        # A slow sensor's first sample is not worth keeping a participant waiting for.
        if streams and all(s.has_delivered or not s.is_expected or s.packet_ns >= SECOND_NS for s in streams):
            return "streaming"
        is_late = now_ns - self.link_ns > self.device.driver.startup_s * 1e9
        is_down = self.fault not in ("", "resting", "restarted", "ended") or (
            is_late and not streams and self.link != "waiting"
        )
        return "down" if is_down else "connecting"

    def advice(self, now_ns: int) -> str:
        """For a device that is not streaming."""
        if self.is_resting:
            return f"wake it with `rigrec restart {self.device.name}`."
        silent = ", ".join(stream.info.name for stream in self.silent_streams(now_ns))
        if self.skipped and not any(stream.has_delivered for stream in self.open_streams) and not self.detail:
            return f"it sends only {', '.join(self.skipped)}. Check its settings in the rig file."
        return self.detail or f"no samples{f' of {silent}' * bool(silent)}. Check its power and its link."

    @property
    def delay_ns(self) -> int:
        return round((self.device.options.delay_s or 0) * 1e9)

    def health(self) -> dict[str, float]:
        return {
            stream.info.name: value
            for stream in list(self.streams.values())
            if stream.info.quantities[0] == "health" and (value := stream.latest_value()) is not None
        }

    def status(self, now_ns: int) -> dict[str, Any]:
        silent = self.silent_streams(now_ns)
        return {
            "host": self.device.host,
            "driver": self.device.options.driver,
            "required": self.device.options.required,
            "state": self.state(now_ns),
            "detail": self.detail,
            "health": self.health(),
            "skipped": dict(self.skipped),
            "streams": {
                stream.info.name: {
                    "kind": stream.info.kind,
                    "expected_hz": stream.info.rate_hz,
                    "rate_hz": stream.rate_hz(now_ns),
                    "samples": stream.samples,
                    "lost": max(0, stream.lost) + stream.shed,
                    "silent": stream in silent,
                }
                for stream in list(self.streams.values())
                if stream.info.quantities[0] != "health"
            },
        }

"""Turns a driver's packets into batches. `push` runs on the reading thread, so it only checks and queues."""

import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from operator import index, itemgetter
from typing import Any

import numpy as np

from rigrec.clock.live import LiveClock
from rigrec.errors import InputError
from rigrec.model.batch import Batch, Record
from rigrec.model.stream import StreamInfo
from rigrec.transport import record_path as wire
from rigrec.transport.memory_budget import SHED_TIMESTAMPS, SHED_VALUES
from rigrec.worker.uplink import Uplink

_INT64_END = 2**63


class BaseOutlet(ABC):
    def __init__(self, stream: str, info: StreamInfo, uplink: Uplink) -> None:
        self.stream, self.info = stream, info
        self.closed = False
        self._uplink = uplink
        self._dtype = np.dtype(info.dtype)
        self._run, self._first = uplink.clock.now_ns(), 0
        self._lock = threading.RLock()
        self._live: LiveClock | None = None
        self._published = 0
        self._skip_records: list[Record] = []

    @abstractmethod
    def push(
        self,
        values: Any,
        arrived_ns: int,
        ticks: int | None = None,
        counter: int | None = None,
        keyframe: bool = True,
    ) -> None: ...

    @abstractmethod
    def send(self, items: Sequence[wire.Item]) -> None:
        """In order with this stream's batches."""

    def take_items(self) -> list[wire.Item]:
        """Whatever has waited for the worker's tick."""
        return []

    def lost(self, cause: str, samples: int | None = None) -> None:
        with self._lock:
            items = self.take_items()
            if samples is None:  # the count no longer tells the time, so it starts again
                self._run, self._first = self._uplink.clock.now_ns(), 0
            else:
                samples = max(0, index(samples))
                self._first += samples
            self.send([*items, self._loss(cause, samples)])

    def record_skip(self, cause: str, samples: int | None) -> None:
        """Note skipped input before the next packet. The reader decides whether that is a gap."""
        samples = None if samples is None else index(samples)
        info = self.info
        with self._lock:
            if samples and info.rate_hz and not (info.clock or info.counter):
                # The sample index is this stream's only time base, so it has to include the skipped samples.
                self.send(self.take_items())
                self._first += samples
            if not (self._uplink.storing or self._uplink.take_id):
                return
            record = self._describe_loss("skipped", cause, samples)
            previous = self._skip_records[-1] if self._skip_records else None
            if previous is None or any(previous[key] != record[key] for key in ("run", "first", "cause")):
                self._skip_records.append(record)
            elif samples is None or previous["samples"] is None:
                previous["samples"] = None
            else:
                previous["samples"] += samples

    def take_skip_records(self) -> list[wire.Item]:
        if not self._skip_records:
            return []
        with self._lock:
            records, self._skip_records = self._skip_records, []
        return [(wire.RECORD, record) for record in records]

    def close(self) -> None:
        with self._lock:
            self.send([*self.take_items(), *self.take_skip_records()])
            self.closed = True

    def set_watched(self, watched: bool) -> None:
        self._live = (self._live or LiveClock(self.info)) if watched else None

    def _loss(self, cause: str, samples: int | None = None) -> wire.Item:
        """Explains the jump before the next batch."""
        return wire.RECORD, self._describe_loss("lost", cause, samples)

    def _describe_loss(self, kind: str, cause: str, samples: int | None) -> Record:
        return {
            "kind": kind,
            "at_ns": self._uplink.clock.now_ns(),
            "cause": cause,
            "stream": self.stream,
            "run": self._run,
            "first": self._first + (self._count_queued_samples() if kind == "skipped" else 0),
            "samples": samples,
        }

    def _count_queued_samples(self) -> int:
        """Samples that were pushed, but are not yet in a batch."""
        return 0

    def _stamp(self, name: str, value: int | None, declared: object) -> int | None:
        if not declared:
            return None
        if value is None or not -_INT64_END <= (number := int(value)) < _INT64_END:
            raise InputError(f"{self.stream}: the driver must push `{name}` as a 64-bit integer, not {value!r}.")
        return number

    def _publish(self, data: bytes, count: int, arrived_ns: int, ticks: int | None) -> None:
        if live := self._live:
            self._published += count
            taken_ns = live.taken_ns(arrived_ns, ticks, count, self._published)
            self._uplink.publisher.publish(self.stream, (self._published, count, taken_ns, arrived_ns, data))


class PacketOutlet(BaseOutlet):
    """Everything but pictures: packets gather until the worker's next tick."""

    def __init__(self, stream: str, info: StreamInfo, uplink: Uplink) -> None:
        super().__init__(stream, info, uplink)
        self._packets: list[tuple[bytes, int, int, int | None, int | None]] = []
        self._shape = tuple(info.shape)
        self._has_clock, self._has_counter = bool(info.clock), bool(info.counter)
        self._shedding = False
        self._serialise: Callable[[Any], tuple[bytes, int]] = self._text if info.kind == "text" else self._rows

    def push(
        self,
        values: Any,
        arrived_ns: int,
        ticks: int | None = None,
        counter: int | None = None,
        keyframe: bool = True,
    ) -> None:
        data, count = self._serialise(values)
        # Plain integers skip a call, which at 64,000 packets a second is worth the longer line.
        if self._has_clock and not (type(ticks) is int and -_INT64_END <= ticks < _INT64_END):
            ticks = self._stamp("ticks", ticks, True)
        if self._has_counter:
            counter = self._stamp("counter", counter, True)
        if count and not self.closed:
            self._packets.append((data, count, index(arrived_ns), ticks, counter))
            if self._live:
                self._publish(data, count, arrived_ns, ticks)

    def send(self, items: Sequence[wire.Item]) -> None:
        if items and not self.closed:
            self._uplink.sender.send(items)

    def take_items(self) -> list[wire.Item]:
        with self._lock:
            packets = self._packets[:]
            if not packets:
                return []
            del self._packets[: len(packets)]
            data, counts, arrived_ns, ticks, counter = zip(*packets, strict=True)
            batch = Batch(
                self.stream,
                self._run,
                self._first,
                sum(counts),
                array("I", counts).tobytes(),
                array("q", arrived_ns).tobytes(),
                array("q", ticks).tobytes() if self.info.clock else None,
                array("q", counter).tobytes() if self.info.counter else None,
                None if self.info.is_rows else array("I", map(len, data)).tobytes(),
                data=b"".join(data),
            )
            usage = self._uplink.budget.usage
            was_shedding, self._shedding = self._shedding, usage > SHED_TIMESTAMPS
            items = [self._loss(wire.OVERFLOW)] if was_shedding and not self._shedding else []
            self._first += batch.samples
            if not self._shedding:
                items.append((wire.BATCH, batch.without_data(wire.OVERFLOW) if usage > SHED_VALUES else batch))
            return items

    def _count_queued_samples(self) -> int:
        return sum(map(itemgetter(1), self._packets))

    def _text(self, values: Any) -> tuple[bytes, int]:
        return str(values).encode(errors="replace"), 1

    def _rows(self, values: Any) -> tuple[bytes, int]:
        rows = np.asarray(values, self._dtype)
        if rows.shape[1:] != self._shape:
            if rows.shape != self._shape and rows.size and (self._shape != (1,) or rows.ndim > 1):
                raise InputError(
                    f"{self.stream}: a sample has shape {self._shape}, but the driver pushed {rows.shape}."
                )
            rows = rows.reshape(-1, *self._shape)
        return rows.tobytes(), len(rows) if self.info.is_rows else 1

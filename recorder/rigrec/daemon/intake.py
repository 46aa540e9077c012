"""The thread that receives everything workers send, and routes it to the take or to the history."""

import logging
import threading
from typing import Any

from rigrec.clock.host import HostClock
from rigrec.config.rig import Rig
from rigrec.daemon.history import History
from rigrec.daemon.host_resources import get_buffer_bytes
from rigrec.daemon.monitor import DeviceMonitor, StreamMonitor
from rigrec.daemon.supervisor import Supervisor, WorkerHandle, group_devices
from rigrec.daemon.take import Take
from rigrec.model.batch import Batch, Record
from rigrec.model.stream import StreamInfo
from rigrec.storage.journal import new_event
from rigrec.transport import record_path as wire
from rigrec.transport.memory_budget import MemoryBudget
from rigrec.transport.runtime import Runtime

# An unattended take begins where the last one stopped, which is before that one has closed.
_CUT_ROLL_S = 30.0
_log = logging.getLogger(__name__)


class Intake:
    def __init__(self, rig: Rig, host: str, runtime: Runtime, clock: HostClock) -> None:
        self.rig, self.host, self.runtime, self.clock = rig, host, runtime, clock
        self.devices = {name: DeviceMonitor(d, clock.now_ns()) for name, d in rig.devices_on(host).items()}
        self.streams: dict[str, StreamMonitor] = {}
        buffer_bytes = get_buffer_bytes(rig.settings.buffer_mb)
        self.budget = MemoryBudget.create(len(group_devices(rig.devices_on(host))), buffer_bytes)
        self._receiver = wire.Receiver(runtime.record, self.budget)
        self.supervisor = Supervisor(rig, host, runtime, self._receiver, self.budget, clock.now_ns, self._worker_died)
        self.take: Take | None = None
        self.rolling_s = max(rig.settings.pre_roll_s, _CUT_ROLL_S if rig.unattended else 0)
        """For how long values are kept for a take that has not yet been opened."""
        self._history = History(self.rolling_s, buffer_bytes // 4)
        self._lock = threading.RLock()
        self._running = True
        self._thread = threading.Thread(target=self._receive, name="intake", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stamped(self, kind: str, /, **fields: Any) -> Record:
        """A new event, timed now on this host."""
        stamp = {"host": self.host, "boot": self.clock.boot, "at_ns": self.clock.now_ns()}
        return new_event(kind, **(stamp | fields))

    def note(self, kind: str, /, **fields: Any) -> None:
        """Journal an event if a take is open."""
        if take := self.take:
            take.disk.event(self.stamped(kind, **fields))

    def record(self, record: Record) -> None:
        with self._lock:
            self._history.add_record(record)
            if self.take:
                self.take.disk.record(record)

    def attach(self, take: Take, values_since_ns: int) -> None:
        with self._lock:
            entries, records = self._history.hand_over(values_since_ns)
            for record in [*records, self.clock.reading()]:
                take.disk.record(record)
            for entry in entries:
                take.disk.put(*entry)
            self.take = take
            for name, device in self.devices.items():
                device.skipped.clear()
                if device.fault:
                    self.note("outage", device=name, cause=device.fault, detail=device.detail)
            for stream in self.streams.values():
                stream.shed = 0
                self.note("stream", stream=stream.name, descriptor=stream.info.json)

    def detach(self) -> None:
        with self._lock:
            self.record(self.clock.reading())
            self.take = None

    def set_link(self, name: str, link: str, detail: str = "") -> None:
        """`link` is "connecting", or else why the device is not."""
        with self._lock:
            device = self.devices[name]
            device.link, device.link_ns = link, self.clock.now_ns()
            if link == "connecting":
                return
            device.alarms.clear()
            if link != "stopped" and not device.fault:
                device.fault = link
                self.note("outage", device=name, cause=link, detail=detail)
            if detail and detail != device.detail:
                _log.warning("%s: %s", name, detail)
            device.detail = detail or device.detail

    def set_recovered(self, name: str) -> None:
        with self._lock:
            self.devices[name].fault = self.devices[name].detail = ""
            self.note("outage_over", device=name)

    def close(self) -> None:
        self.supervisor.close()
        self._running = False
        self._thread.join()
        self._receiver.close()
        self.budget.close()

    def _worker_died(self, worker: WorkerHandle, cause: str) -> None:
        for name in worker.devices:
            if self.devices[name].link == "ended":
                self.supervisor.run_device(name, wanted=False)
            else:
                self.set_link(name, "worker crashed", cause)

    def _receive(self) -> None:
        while self._running:
            if (envelope := self._receiver.receive()) is None:
                continue
            now_ns = self.clock.now_ns()
            with self._lock:
                for kind, value in envelope.items:
                    try:
                        self._handle(kind, value, now_ns)
                    except Exception:  # one driver's nonsense must not stop the others
                        _log.exception("cannot handle a worker's message")
            if envelope.beat is not None:
                self.supervisor.heard(envelope.sender, envelope.beat)

    def _handle(self, kind: int, value: Any, now_ns: int) -> None:
        if kind == wire.BATCH:
            self._route(Batch(*value), now_ns)
        elif kind == wire.OPEN:
            self._open(value[0], StreamInfo.from_json(value[1]))
        elif kind == wire.RECORD:
            self.record(value)
        elif kind == wire.ENCODING_COST:
            cost = wire.EncodingCost(*value)
            self.streams[cost.stream].encoding_costs.append(cost)
        elif kind == wire.THUMBNAIL:
            self.streams[value[0]].thumbnail = value[1], value[2]
        else:
            device = self.devices[value["device"]]
            if "state" in value:
                self.set_link(value["device"], value["state"], value.get("detail", ""))
            device.skipped.update(value.get("skipped", {}))
            alarms = device.alarms | value.get("alarms", {})
            device.alarms = {key: message for key, message in alarms.items() if message}

    def _route(self, batch: Batch, now_ns: int) -> None:
        stream, take = self.streams[batch.stream], self.take
        stream.update(batch, now_ns)
        if take is None:
            self._history.add(stream.info, batch)
            return
        delay_ns = self.devices[batch.stream.partition("/")[0]].delay_ns
        # A backlog can delay a batch from within a pause until after the resume.
        pause_start_ns = take.find_ended_pause(batch.last_arrived_ns - delay_ns)
        if pause_start_ns is not None and stream.began_ns(batch) - delay_ns > pause_start_ns:
            take.put_timestamps(stream.info, batch)
            return
        if self.rolling_s and take.paused_ns is None:
            self._history.add(stream.info, batch)
        if take.paused_ns is None and take.stopped_ns is None:
            take.put(stream.info, batch)
        else:
            take.put_unless_cut(stream.info, batch, stream.began_ns(batch) - delay_ns)

    def _open(self, name: str, info: StreamInfo) -> None:
        now_ns = self.clock.now_ns()
        known = self.streams.get(name)
        if known is None or known.info.json != info.json:
            self.note("stream", stream=name, descriptor=info.json)
        if known:
            known.reopen(info, now_ns)
        else:
            stream = StreamMonitor(name, info, now_ns)
            self.streams = self.streams | {name: stream}  # other threads iterate over it
            self.devices[name.partition("/")[0]].streams[info.name] = stream

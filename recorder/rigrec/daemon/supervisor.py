"""Starts worker processes, passes orders to them, and replaces those that die or freeze."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rigrec.config.rig import Device, Rig
from rigrec.daemon.waiting import SECOND_NS
from rigrec.transport.frame_pool import create_pool_file
from rigrec.transport.memory_budget import MemoryBudget
from rigrec.transport.record_path import Receiver
from rigrec.transport.runtime import Runtime

# Threads beyond this mostly wait for each other's GIL.
_SHARED_DEVICES = 80
_FROZEN_NS = 5 * SECOND_NS
# An SDK may hold the GIL for 15 s while it looks for its camera.
_FROZEN_CONNECTING_NS = 30 * SECOND_NS
_ENVIRONMENT = {
    # Frame-sized buffers are reused, not mapped and faulted in afresh for every frame.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass
class WorkerHandle:
    name: str
    number: int
    devices: dict[str, Device]
    process: subprocess.Popen[bytes] | None = None
    identity: bytes = b""
    started_ns: int = 0
    heard_ns: int = 0
    next_start_ns: int = 0
    quick_deaths: int = 0
    beat: dict[str, Any] = field(default_factory=dict)
    worst_lag_ns: int = 0
    last_lag_ns: int = 0


def group_devices(devices: Mapping[str, Device]) -> dict[str, dict[str, Device]]:
    groups: dict[str, dict[str, Device]] = {}
    shared = 0
    for name, device in devices.items():
        if device.options.worker:
            group = device.options.worker
        elif device.driver.own_worker or device.options.python:
            group = f"{name} alone"
        else:
            group, shared = f"shared {shared // _SHARED_DEVICES + 1}", shared + 1
        groups.setdefault(group, {})[name] = device
    return groups


class Supervisor:
    def __init__(
        self,
        rig: Rig,
        host: str,
        runtime: Runtime,
        receiver: Receiver,
        budget: MemoryBudget,
        now_ns: Callable[[], int],
        on_death: Callable[[WorkerHandle, str], None],
    ) -> None:
        groups = group_devices(rig.devices_on(host))
        self.workers = [WorkerHandle(name, number, group) for number, (name, group) in enumerate(groups.items())]
        self.worker_of = {name: worker for worker in self.workers for name in worker.devices}
        self._rig, self._runtime, self._now_ns, self._on_death = rig, runtime, now_ns, on_death
        self._budget = budget
        self._receiver = receiver
        self._by_identity: dict[bytes, WorkerHandle] = {}
        self.wishes: dict[str, Any] = {}
        self._wanted = dict.fromkeys(self.worker_of, False)
        self._order_number = 0
        self._lock = threading.RLock()

    def heard(self, identity: bytes, beat: dict[str, Any]) -> None:
        if worker := self._by_identity.get(identity):
            worker.heard_ns, worker.beat = self._now_ns(), beat
            worker.worst_lag_ns = max(worker.worst_lag_ns, beat["lag_ns"])

    def take_worst_lags(self) -> dict[str, int]:
        """How late each worker's tick has been at worst since the last call, as its stamps may have been."""
        for worker in self.workers:
            worker.last_lag_ns, worker.worst_lag_ns = worker.worst_lag_ns, 0
        return {worker.name: worker.last_lag_ns for worker in self.workers}

    def wish(self, **wishes: Any) -> int:
        """Tell all workers, now and whenever they restart. Returns a number for `has_obeyed`."""
        with self._lock:
            self.wishes |= wishes
            self._order_number += 1
            for worker in self.workers:
                self._send(worker, wishes)
            return self._order_number

    def has_obeyed(self, number: int) -> bool:
        return all(worker.beat["order"] >= number for worker in self.workers if worker.beat)

    def has_flushed(self, host_ns: int) -> bool:
        """Whether everything that arrived by then has reached the daemon."""
        return all(worker.beat["flushed_ns"] >= host_ns for worker in self.workers if worker.beat)

    def run_device(self, name: str, wanted: bool, interrupt: str = "") -> None:
        """`interrupt` ends its present connection, and is the state it then reports."""
        with self._lock:
            self._wanted[name] = wanted
            self._send(self.worker_of[name], {"devices": {name: (wanted, interrupt)}})

    def tick(self, is_connecting: Callable[[str], bool], *, may_judge: bool) -> None:
        now_ns = self._now_ns()
        with self._lock:
            for worker in self.workers:
                if worker.process is None:
                    if now_ns >= worker.next_start_ns:
                        self._start(worker)
                elif (code := worker.process.poll()) is not None:
                    how = f"was ended by {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
                    self._bury(worker, f"its worker {how}", now_ns)
                    if now_ns >= worker.next_start_ns:
                        self._start(worker)
                elif may_judge and now_ns - worker.heard_ns > _FROZEN_NS:
                    is_starting = not worker.beat or any(map(is_connecting, worker.devices))
                    if not is_starting or now_ns - worker.heard_ns > _FROZEN_CONNECTING_NS:
                        worker.process.kill()
                        self._bury(worker, "its worker froze", now_ns)

    def close(self) -> None:
        processes = [worker.process for worker in self.workers if worker.process]
        for process in processes:
            assert process.stdin is not None
            process.stdin.close()
        for process in processes:
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()

    def _start(self, worker: WorkerHandle) -> None:
        worker.started_ns = worker.heard_ns = self._now_ns()
        self._by_identity.pop(worker.identity, None)
        worker.identity = f"{worker.number}-{worker.started_ns}".encode()
        self._by_identity[worker.identity] = worker
        pool_descriptor = create_pool_file(self._budget.limit_bytes)
        self._receiver.add_worker(worker.identity, worker.number, pool_descriptor)
        plan = {
            "identity": worker.identity.decode(),
            "record": str(self._runtime.record),
            "live": str(self._runtime.live(worker.number)),
            "folder": str(self._rig.path.parent),
            "worker_index": worker.number,
            "budget_bytes": self._budget.limit_bytes,
            "budget_descriptor": self._budget.descriptor,
            "pool_descriptor": pool_descriptor,
            "devices": {name: device.table for name, device in worker.devices.items()},
        }
        python = next((d.options.python for d in worker.devices.values() if d.options.python), sys.executable)
        # A nameless file, as the plan may hold passwords and a command line is public.
        with tempfile.TemporaryFile("w+", dir=self._runtime.record.parent) as file:
            json.dump(plan, file, default=str)
            file.seek(0)
            try:
                worker.process = subprocess.Popen(
                    [python, "-P", "-m", "rigrec.worker", str(file.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=2,  # a driver's prints must not mix with the command's output
                    bufsize=0,
                    pass_fds=[file.fileno(), self._budget.descriptor, pool_descriptor],
                    env=_ENVIRONMENT | os.environ,
                )
            except OSError as error:
                cause = f"cannot run {python}: {error.strerror}. Correct `python` in the rig file."
                self._bury(worker, cause, worker.started_ns)
                return
            finally:
                os.close(pool_descriptor)
        assert worker.process.stdin is not None
        os.set_blocking(worker.process.stdin.fileno(), False)
        self._send(worker, self.wishes | {"devices": {name: (self._wanted[name], "") for name in worker.devices}})

    def _bury(self, worker: WorkerHandle, cause: str, now_ns: int) -> None:
        if worker.process and worker.process.stdin:
            worker.process.stdin.close()
        worker.quick_deaths = worker.quick_deaths + 1 if now_ns - worker.started_ns < 2 * SECOND_NS else 0
        worker.next_start_ns = now_ns + min(5, max(0, worker.quick_deaths - 2)) * SECOND_NS
        worker.process, worker.beat = None, {}
        self._receiver.retire_worker(worker.identity)
        self._on_death(worker, cause)

    def _send(self, worker: WorkerHandle, order: Mapping[str, Any]) -> None:
        if worker.process and worker.process.stdin and not worker.process.stdin.closed:
            with suppress(BrokenPipeError):  # the next tick buries it
                worker.process.stdin.write(json.dumps({**order, "number": self._order_number}).encode() + b"\n")

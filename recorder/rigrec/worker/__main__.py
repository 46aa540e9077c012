"""A worker's main loop. Standard input carries the daemon's orders, and its end is the order to exit."""

import faulthandler
import json
import logging
import os
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rigrec.clock.host import host_clock
from rigrec.config.rig import build_driver
from rigrec.transport import record_path as wire
from rigrec.transport.frame_pool import FramePool
from rigrec.transport.live import Publisher
from rigrec.transport.memory_budget import MemoryBudget
from rigrec.worker.runner import DeviceRunner
from rigrec.worker.uplink import Uplink

_TICK_NS = 100_000_000
_LONGEST_BATCH_NS = 450_000_000
_SWITCH_S_A_THREAD = 0.0005
_CROWD = 40
_EXIT_WAIT_S = 2.0
_FROZEN_S = 60
_EXIT_HUNG = 70


class Worker:
    def __init__(self, plan: dict[str, Any]) -> None:
        clock = host_clock()
        budget = MemoryBudget(plan["budget_descriptor"], plan["worker_index"], plan["budget_bytes"])
        pool = FramePool(plan["pool_descriptor"], clock.now_ns)
        sender = wire.Sender(Path(plan["record"]), plan["identity"].encode(), budget, pool)
        self._uplink = Uplink(clock, sender, Publisher(Path(plan["live"])), budget, pool)
        self._runners = {
            name: DeviceRunner(name, build_driver(table, Path(plan["folder"])), self._uplink, table.get("jpeg_quality"))
            for name, table in plan["devices"].items()
        }
        _schedule_for(len(self._runners))
        self._order_number = self._next_flush_by_ns = 0
        self._lag_ns = 0
        self._was_backed_up = False

    def serve(self, orders: int) -> int:
        """Returns the exit code."""
        now_ns, unread, armed_ns = self._uplink.clock.now_ns, b"", 0
        while not any(runner.is_wedged for runner in self._runners.values()):
            # Every worker ticks at the same instants, so the daemon wakes and writes once for all.
            due_ns = (now_ns() // _TICK_NS + 1) * _TICK_NS
            if select.select([orders], [], [], max(0, due_ns - now_ns()) * 1e-9)[0]:
                if not (received := os.read(orders, 2**16)):
                    return 0
                *lines, unread = (unread + received).split(b"\n")
                for line in lines:
                    self._obey(json.loads(line))
            self._lag_ns = max(self._lag_ns, now_ns() - due_ns)
            self._tick()
            if due_ns > armed_ns:  # if native code keeps the GIL, the daemon's end would go unseen
                faulthandler.dump_traceback_later(_FROZEN_S, exit=True)
                armed_ns = due_ns + 200 * _TICK_NS
                wire.return_freed_memory()  # small backlogs add up
        return _EXIT_HUNG

    def close(self) -> None:
        """Let drivers stop their devices, and send what is left."""
        for runner in self._runners.values():
            runner.wanted = False
            runner.interrupt("stopped")
        deadline_s = time.monotonic() + _EXIT_WAIT_S
        while time.monotonic() < deadline_s and any(
            runner.is_running or runner.unsent_since_ns for runner in self._runners.values()
        ):
            time.sleep(0.01)
        self._flush()
        self._uplink.sender.close(linger_s=1)

    def _obey(self, order: dict[str, Any]) -> None:
        self._order_number, self._next_flush_by_ns = order["number"], 0
        for key in order.keys() & {"take_id", "take_is_near", "storing", "previewing"}:
            setattr(self._uplink, key, order[key])
        for name, (wanted, reason) in order.get("devices", {}).items():
            self._runners[name].wanted = wanted
            if reason:
                self._runners[name].interrupt(reason)

    def _tick(self) -> None:
        uplink = self._uplink
        now_ns = uplink.clock.now_ns()
        uplink.sender.collect_acknowledgements()
        watchers_changed = uplink.publisher.update_wanted()
        for runner in self._runners.values():
            runner.tick(now_ns, alone=len(self._runners) == 1)
            if runner.connection and watchers_changed:
                for outlet in runner.connection.outlets.values():
                    outlet.set_watched(outlet.stream in uplink.publisher.wanted)
        # The daemon's work is by the batch, so longer ones let it catch up.
        if not uplink.sender.is_behind or now_ns >= self._next_flush_by_ns:
            self._flush()

        uplink.pool.trim()
        usage = uplink.budget.usage
        if self._was_backed_up and usage < 0.05:
            self._was_backed_up = False
            wire.return_freed_memory()
        self._was_backed_up |= usage > 0.1

    def _flush(self) -> None:
        flushed_ns = self._uplink.clock.now_ns()
        self._next_flush_by_ns = flushed_ns + _LONGEST_BATCH_NS
        items: list[wire.Item] = []
        for runner in self._runners.values():
            flushed_ns = min(flushed_ns, runner.unsent_since_ns or flushed_ns)
            items += runner.connection.take_items() if runner.connection else []
        beat = {"flushed_ns": flushed_ns, "lag_ns": self._lag_ns, "order": self._order_number}
        self._uplink.sender.send(items, beat=beat)
        self._lag_ns = 0


def _schedule_for(threads: int) -> None:
    """A crowd of threads can spend all its time on passing the GIL around."""
    # Each one that waits for the GIL wakes once an interval to ask for it.
    sys.setswitchinterval(max(sys.getswitchinterval(), threads * _SWITCH_S_A_THREAD))
    if threads >= _CROWD:
        with suppress(OSError):  # so that one that wakes does not push the GIL's holder off its core
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main() -> None:
    # Ctrl-C reaches the whole process group, but the take must drain before its workers go.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(level=logging.WARNING, format="%(threadName)s: %(message)s")
    faulthandler.enable()
    with os.fdopen(int(sys.argv[1]), "rb") as plan:
        worker = Worker(json.load(plan))
    code = worker.serve(sys.stdin.fileno())
    worker.close()
    os._exit(code)  # a hung driver thread must not keep the process


if __name__ == "__main__":
    main()

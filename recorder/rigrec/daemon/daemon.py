"""Puts a host's parts together, and keeps them ticking. `serve`, `record` and `demo` all run this."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from rigrec.clock.host import host_clock
from rigrec.config.rig import Rig
from rigrec.daemon import alarms, features
from rigrec.daemon.aftercare import Aftercare
from rigrec.daemon.catch_up import CatchUp
from rigrec.daemon.commands import Commands
from rigrec.daemon.compaction import BackgroundCompactor
from rigrec.daemon.head_start import HeadStart
from rigrec.daemon.intake import Intake
from rigrec.daemon.keeper import Keeper
from rigrec.daemon.notify import Notifier
from rigrec.daemon.peers import Peers
from rigrec.daemon.recorder import Recorder
from rigrec.daemon.unattended import Unattended
from rigrec.daemon.waiting import wait_until
from rigrec.errors import RefusedError, RigrecError
from rigrec.model.take_result import TakeResult
from rigrec.transport.record_path import return_freed_memory
from rigrec.transport.runtime import Claim
from rigrec.transport.server import CommandServer

_TICK_S = 0.2
_UTC_EVERY_S = 60.0
_UTC_TOLERANCE_NS = 100_000_000
_WRITER_STUCK_S = 30.0
_log = logging.getLogger(__name__)


class Daemon:
    """A context manager. Leaving it stops any take cleanly; `verdict` then says how that went."""

    def __init__(
        self,
        rig: Rig,
        host: str | None = None,
        *,
        data_dir: Path | None = None,
        service: bool = False,
        interrupted: threading.Event | None = None,
    ) -> None:
        """A service resumes an interrupted take, and runs unattended if the rig file says so.

        `interrupted` makes a `start` that is waiting for devices give up.
        """
        self._interrupted = interrupted or threading.Event()
        self.rig, self.host = rig, rig.this_host(host)
        self.verdict: TakeResult | None = None
        self._data_dir = (data_dir or rig.data_dir(self.host)).absolute()
        self._service = service
        self._notifier = Notifier()
        self._closing, self._closed = threading.Event(), threading.Event()
        self._utc_trouble: str | None = None
        self._unattended: Unattended | None = None
        self.alarm_sources: list[Callable[[int], Iterable[alarms.Alarm]]] = []
        """Each is given the host's time five times a second, and must be quick."""

    def __enter__(self) -> Self:
        for validate in features.hooks("validate"):
            validate(self.rig)
        with ExitStack() as stack:
            claim = Claim(self.rig.settings.name, self.rig.path, self.host)
            stack.callback(claim.release)
            self.runtime = claim.runtime
            self.intake = Intake(self.rig, self.host, self.runtime, host_clock())
            stack.callback(self.intake.close)
            self.intake.supervisor.wish(storing=self.intake.rolling_s > 0)
            self.peers = Peers(self.intake)
            stack.callback(self.peers.close)
            self.keeper = Keeper(self.intake)
            self.aftercare = Aftercare(self.intake, self.keeper)
            self.recorder = Recorder(self.intake, self._data_dir, self.aftercare, resumable=self._service)
            self.recorder.local_time = self.peers.local_time
            self.head_start = HeadStart(self.intake)
            self.board = alarms.AlarmBoard(self.intake)
            self.catch_up = CatchUp(self.recorder, self.peers, self.keeper)
            self.commands = Commands(self.recorder, self.peers, self.keeper, self.board, self.catch_up)
            self.commands.host_commands["head_start"] = self.head_start.begin
            self.conductor = self.commands.conductor
            self.conductor.interrupted = self._interrupted
            self.on_exit = stack.callback
            for install in features.hooks("install"):
                install(self)

            self._tick(may_judge=False, each_second=True)
            ticker = self._spawn("tick", self._keep_ticking)
            stack.callback(ticker.join)
            stack.callback(self._closed.set)
            self.recorder.resume_after_restart()
            self.peers.listen(self.commands.for_hosts())
            server = CommandServer(self.commands.for_users(), time.monotonic_ns)
            stack.callback(server.close)
            server.listen_locally(self.runtime.control)
            stack.callback(self._wind_down)

            if not self.peers.is_leader:
                self._spawn("catch up", lambda: self.catch_up.poll_until(self._closing))
            elif self._service and self.rig.unattended:
                start, stop = self.commands.rig_commands["start"], self.commands.rig_commands["stop"]
                unattended = self._unattended = Unattended(self.rig.unattended, self.recorder, start, stop)
                stack.callback(self._spawn("unattended", lambda: unattended.run_until(self._closing)).join)
                stack.callback(self._interrupt)
            if self._service:
                compactor = BackgroundCompactor(self._data_dir, self.host, lambda: self.aftercare.is_idle)
                self.alarm_sources.append(compactor.get_alarms)
                stack.callback(self._spawn("compact", lambda: compactor.run_until(self._closing)).join)
                stack.callback(self._interrupt)
            if self.rig.settings.ntp_server:
                self._spawn("ntp", self._check_utc)
            self._notifier.send(READY=1, STATUS="idle")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._notifier.send(STOPPING=1)
        self._stack.close()

    def wait_for_hosts(self, timeout_s: float) -> None:
        wait_until(lambda: not self.peers.missing() or self._interrupted.is_set(), timeout_s)

    def _interrupt(self) -> None:
        self._closing.set()
        self._interrupted.set()

    def _wind_down(self) -> None:
        self._interrupt()
        self.head_start.tick(is_closing=True)
        if self.recorder.take and self.peers.is_leader:
            with suppress(RefusedError):  # someone else's stop came first
                self.verdict = self.conductor.stop()
        elif self.recorder.take:  # one follower's shutdown is no reason to end the others' take
            self.recorder.leave()
        self.aftercare.make_way(wake=False)

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        return thread

    def _keep_ticking(self) -> None:
        ticks, ticked_s, trusted_s = 0, time.monotonic(), 0.0
        while not self._closed.wait(_TICK_S):
            ticks, before_s, ticked_s = ticks + 1, ticked_s, time.monotonic()
            if ticked_s - before_s > 1:  # this process was held up, so others' silence means nothing yet
                trusted_s = ticked_s + 2
            try:
                if ticks % 100 == 0:
                    return_freed_memory()
                self._tick(may_judge=ticked_s > trusted_s, each_second=ticks % 5 == 0)
            except Exception:  # supervision must outlive its own mistakes
                _log.exception("supervision failed")

    def _tick(self, *, may_judge: bool, each_second: bool) -> None:
        intake, recorder, now_ns = self.intake, self.recorder, self.intake.clock.now_ns()
        states = {name: device.state(now_ns) for name, device in intake.devices.items()}
        intake.supervisor.tick(lambda name: states[name] in ("connecting", "down"), may_judge=may_judge)
        self.keeper.start_those_due([name for names in self.catch_up.opened.values() for name in names])
        recorder.rest_encoders_if_paused()
        recorder.start_preloading_if_due()
        self.aftercare.tick()
        self.head_start.tick()
        self.commands.previews.tick()
        total_bytes = sum(stream.stored_bytes for stream in intake.streams.values())
        recorder.gauge.measure(now_ns, total_bytes, reserve_is_held=recorder.take is not None)
        if may_judge:
            for name, state in states.items():
                self.keeper.watch(name, state, now_ns)
            self.board.update(self._alarms(states, now_ns))
        if each_second:
            intake.record(intake.clock.reading() | {"lag_ns": intake.supervisor.take_worst_lags()})
            take = recorder.take
            if intake.is_alive and not (take and take.disk.stalled_s > _WRITER_STUCK_S):
                self._notifier.send(WATCHDOG=1, STATUS=f"{take.state} {take.folder}" if take else "idle")

    def _alarms(self, states: dict[str, str], now_ns: int) -> dict[str, str]:
        found = dict(alarms.disk_alarms(self.recorder))
        for name, state in states.items():
            found.update(alarms.device_alarms(self.intake, self.intake.devices[name], state, now_ns))
        found |= {f"{host}:host": self.peers.unreachable(host) for host in self.peers.missing()}
        for source in self.alarm_sources:
            found.update(source(now_ns))
        if self._utc_trouble:
            found["utc"] = self._utc_trouble
        if self._unattended and self._unattended.trouble:
            found["unattended"] = self._unattended.trouble
        return found

    def _check_utc(self) -> None:
        from rigrec.clock.utc_check import check_utc

        wait_s = 0.0
        while not self._closing.wait(wait_s):
            try:
                record = check_utc(str(self.rig.settings.ntp_server), self.intake.clock)
            except RigrecError as error:
                self._utc_trouble, wait_s = str(error), _UTC_EVERY_S / 6
                continue
            self.intake.record(record)
            self.commands.utc_offset_s, wait_s = record["offset_ns"] * 1e-9, _UTC_EVERY_S
            self._utc_trouble = None
            if abs(record["offset_ns"]) > _UTC_TOLERANCE_NS:
                off = f"this host's clock is {abs(record['offset_ns']) * 1e-9:.2f} s from the NTP server's"
                self._utc_trouble = f"{off}. Takes use the server's time; check this host's time service."

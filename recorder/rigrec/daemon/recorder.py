"""Opens, steers and closes takes on this host. Which host decides is the conductor's business."""

import json
import logging
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rigrec import __version__
from rigrec.daemon.aftercare import Aftercare
from rigrec.daemon.check_job import CheckJob
from rigrec.daemon.disk import DiskQueue
from rigrec.daemon.finished_take import FinishedTake, VersionedResult
from rigrec.daemon.intake import Intake
from rigrec.daemon.space import DiskGauge, make_folders
from rigrec.daemon.take import CONTROL_KINDS, STOP_MARGIN_NS, Take, TakeName
from rigrec.daemon.waiting import SECOND_NS, wait_until
from rigrec.errors import RefusedError
from rigrec.model.batch import Record
from rigrec.model.take_result import TakeIdentity
from rigrec.storage import layout
from rigrec.storage.journal import read_journal
from rigrec.storage.take_files import Rotation, TakeFiles

_REMEMBERED_TAKES = 20
_CLOSE_WAIT_S = 120.0
_VERDICT_S = 8.5
# A shorter take is checked so quickly that preloading would not be worth a process.
_PRELOAD_AFTER_NS = 300 * SECOND_NS
_log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, intake: Intake, data_dir: Path, aftercare: Aftercare, *, resumable: bool) -> None:
        self.intake, self.data_dir, self.aftercare = intake, data_dir, aftercare
        self.gauge = DiskGauge(data_dir)
        self.take: Take | None = None
        self.last_take: FinishedTake | None = None
        self.finished: dict[str, dict[str, Any]] = {}
        """The directives of recent takes, for hosts that missed a stop."""
        self.local_time: Callable[[Record], int | None] = lambda event: None
        """Another host's stamp on this host's clock, where that is known."""
        self._early_check_job: CheckJob | None = None
        self._settings = intake.rig.settings
        self._resumable = resumable
        self._state_file = data_dir / f".{self._settings.name}.{intake.host}.json"
        self._lock = threading.RLock()

    def open(self, name: TakeName, back_s: float = 0) -> None:
        """Once this returns, every sample that arrives is stored. The take may start `back_s` ago."""
        with self._lock:
            if self.take:
                raise RefusedError(f"a take is already {self.take.state}.")
            folder = layout.session_folder(self.data_dir, name.participant, name.session)
            try:
                make_folders(self.data_dir, folder)
                (folder / self.intake.host).mkdir(layout.FOLDER_MODE)
                self._open_files(name, folder, [], back_s)
                for parent in (folder, folder.parent, self.data_dir):
                    layout.sync_folder(parent)
            except FileExistsError:
                raise RefusedError(f"{folder} exists, and a take is never overwritten.") from None
            except OSError as error:
                if self.take:
                    self.discard(name.id)
                raise RefusedError(f"cannot record in {folder}: {error.strerror}.") from None

    def discard(self, take_id: str) -> None:
        """Undo `open`, for a take that never started."""
        with self._lock:
            take = self.take
            if take and take.name.id == take_id and not take.controls:
                self._close_files(take)
                shutil.rmtree(take.folder / self.intake.host, ignore_errors=True)
                with suppress(OSError):
                    take.folder.rmdir()
                self.take = None
                self._save_state()

    def leave(self) -> None:
        """Close this host's files but not the take, which it rejoins when it is started again."""
        with self._lock:
            if take := self.take:
                left_ns = self.intake.clock.now_ns()
                self.intake.supervisor.wish()
                wait_until(lambda: self.intake.supervisor.has_flushed(left_ns), 5)
                self._close_files(take, "left")

    def prepare_to_resume(self) -> None:
        with self._lock:
            if take := self.take:
                take.is_resuming = True
                self._want_pictures(storing=True)

    def follow(self, directive: dict[str, Any]) -> VersionedResult | None:
        """Catch up with a take's control events. If they end it, returns this host's result."""
        name, controls = TakeName(**directive["name"]), directive["controls"]
        with self._lock:
            is_over = any(control["kind"] == "stop" for control in controls)
            if self.take is None and name.id not in self.finished and controls and not is_over:
                self.open(name)
            take = self.take
            if take is None or take.name.id != name.id:
                last_take = self.last_take
                return last_take.get_result() if last_take and last_take.identity["take_id"] == name.id else None
            known = {control["id"] for control in take.controls}
            for control in controls:
                if control["id"] not in known and take.stopped_ns is None:
                    take.disk.event(control)
                    self._apply(take, control)
            if take.stopped_ns is not None:
                return self._finish(take)
            self._save_state()
            return None

    def resume_after_restart(self) -> None:
        """Go on with the take that a crash or a power cut interrupted."""
        try:
            state = json.loads(self._state_file.read_text())
            self.finished = state["finished"]
            if not (self._resumable and state["open"]):
                return
            name = TakeName(**state["open"])
            folder = layout.session_folder(self.data_dir, name.participant, name.session)
            events, _ = read_journal(folder / self.intake.host / layout.JOURNAL)
        except OSError, ValueError:
            return
        controls = [event for event in events if event["kind"] in CONTROL_KINDS]
        if not controls or any(event["kind"] == "closed" for event in events):
            return
        _log.warning("resuming the interrupted take in %s", folder)
        with self._lock:
            try:
                take = self._open_files(name, folder, controls)
            except OSError as error:
                _log.error("cannot resume it: %s", error)
                return
            take.annotations = [event for event in events if event.get("annotation")]
            if take.stopped_ns is not None:
                self._finish(take)

    def _open_files(self, name: TakeName, folder: Path, controls: list[Record], back_s: float = 0) -> Take:
        intake, rig, clock = self.intake, self.intake.rig, self.intake.clock
        origin = {"take": name.id, "host": intake.host, "boot": clock.boot}
        rotation = Rotation(int(self._settings.rotate_mb * 2**20), round(self._settings.rotate_s * 1e9))
        files = TakeFiles(folder / intake.host, origin, rotation, clock.now_ns, clock.utc_ns() - clock.now_ns())
        disk = DiskQueue(files, intake.budget)
        take = self.take = Take(name, folder, disk, clock.now_ns())
        for control in controls:
            self._apply(take, control)
        disk.event(
            intake.stamped(
                "opened",
                format=layout.FORMAT_VERSION,
                version=__version__,
                take=asdict(name),
                utc_ns=clock.utc_ns(),
                resumed=bool(controls),
                rig=self._settings.name,
                rig_folder=str(rig.path.parent),
                leader=rig.leader,
                hosts=list(rig.hosts) or [intake.host],
                pre_roll_s=self._settings.pre_roll_s,
                devices={
                    key: device.described() | {"refill": device.driver.refill} for key, device in rig.devices.items()
                },
            )
        )
        if room_text := rig.room_text():
            disk.event(intake.stamped("file", role="room", text=room_text))
        if (study := self._settings.study) and study.is_file():
            disk.event(intake.stamped("file", role="study", text=study.read_text("utf-8-sig", "replace")))
        intake.attach(take, take.opened_ns - round((self._settings.pre_roll_s + back_s) * 1e9))
        self._want_pictures(storing=take.paused_ns is None)
        if not disk.wait_written(10) or files.faults:
            raise OSError(0, files.faults[0] if files.faults else "the disk does not answer")
        return take

    def _apply(self, take: Take, control: Record) -> None:
        clock = self.intake.clock
        is_own = (control["host"], control["boot"]) == (self.intake.host, clock.boot)
        local_ns = control["at_ns"] if is_own else self.local_time(control)
        if local_ns is None:  # another boot's clock: UTC is near enough for the elapsed time on show
            local_ns = clock.now_ns() - max(0, clock.utc_ns() - control["utc_ns"]) * (control["kind"] == "start")
        take.apply(control, local_ns)
        if control["kind"] == "start":
            for stream in self.intake.streams.values():
                stream.samples = stream.lost = 0
        if control["kind"] in ("start", "resume"):
            self.intake.supervisor.wish(take_id=take.name.id, storing=True)
        elif control["kind"] == "pause":
            self.intake.supervisor.wish()  # flushes, so that no long batch reaches into the pause

    def rest_encoders_if_paused(self) -> None:
        """Once the frames from before a pause are in, there is nothing to encode for."""
        take, supervisor = self.take, self.intake.supervisor
        if not (take and supervisor.wishes.get("storing") and self._lock.acquire(blocking=False)):
            return
        if take.paused_ns and not take.is_resuming and self._has_passed(take.paused_ns + STOP_MARGIN_NS):
            supervisor.wish(storing=False)
        self._lock.release()

    def start_preloading_if_due(self) -> None:
        """Spawn a long take's checking process early, so that it reads each file once that is closed."""
        take = self.take
        if take is None or take.started_ns is None or take.stopped_ns is not None:
            return
        is_spawned = self._early_check_job is not None and self._early_check_job.take_id == take.name.id
        is_due = self.intake.clock.now_ns() - take.started_ns > _PRELOAD_AFTER_NS
        if is_due and not is_spawned and self._lock.acquire(blocking=False):
            try:
                if take.stopped_ns is None:
                    self._early_check_job = CheckJob(take.name.id, take.folder, self.intake.host)
            finally:
                self._lock.release()

    def _want_pictures(self, *, storing: bool) -> None:
        number = self.intake.supervisor.wish(storing=storing)
        wait_until(lambda: self.intake.supervisor.has_obeyed(number), 2)

    def _has_passed(self, host_ns: int) -> bool:
        now_ns = self.intake.clock.now_ns()
        return self.intake.supervisor.has_flushed(host_ns) and all(
            stream.has_passed(host_ns + device.delay_ns, now_ns)
            or not stream.has_delivered
            or stream.silent_for_ns(host_ns, 0)  # one that stalled only later may yet deliver its backlog
            for device in self.intake.devices.values()
            for stream in device.open_streams
        )

    def _finish(self, take: Take) -> VersionedResult:
        stopped_ns, supervisor = take.stopped_ns or 0, self.intake.supervisor
        verdict_due_s = time.monotonic() + _VERDICT_S
        check_job = self._early_check_job
        if not (check_job and check_job.take_id == take.name.id and check_job.is_alive):
            check_job = CheckJob(take.name.id, take.folder, self.intake.host)
        wait_until(lambda: self._has_passed(stopped_ns + STOP_MARGIN_NS), self._settings.drain_s)
        # Frames that wait for a busy encoder have been received, so no deadline applies to them.
        drained_ns = self.intake.clock.now_ns()
        supervisor.wish(storing=self.intake.rolling_s > 0)  # any order makes workers flush at once
        wait_until(lambda: supervisor.has_flushed(drained_ns), 60)
        if any(stream.shed for stream in self.intake.streams.values()):
            take.disk.files.faults.append(f"overflow ({take.disk.load.overflow_cause} could not keep up)")
        faults = self._close_files(take)
        self.finished = dict([*self.finished.items(), (take.name.id, take.directive())][-_REMEMBERED_TAKES:])
        self.aftercare.start_check(check_job)
        check_job.finished.wait(max(0, verdict_due_s - time.monotonic()))
        identity = TakeIdentity(
            take_id=take.name.id, participant=take.name.participant, session=take.name.session, folder=str(take.folder)
        )
        finished_take = self.last_take = FinishedTake(identity, faults, check_job)
        self.take = None
        self._save_state()
        return finished_take.get_result()

    def _close_files(self, take: Take, last_kind: str = "closed") -> list[str]:
        intake, files = self.intake, take.disk.files
        skipped = {name: dict(device.skipped) for name, device in intake.devices.items() if device.skipped}
        intake.detach()
        intake.supervisor.wish(take_id=None, storing=intake.rolling_s > 0)
        take.disk.close(lambda: intake.stamped(last_kind, faults=files.faults, skipped=skipped))
        while not take.disk.closed.wait(1) and take.disk.stalled_s < _CLOSE_WAIT_S:
            pass  # a slow disk gets as long as its backlog needs
        is_closed = take.disk.closed.is_set()
        return [
            *files.faults,
            *["the disk does not answer, so files are still being closed"] * (not is_closed),
        ]

    def _save_state(self) -> None:
        if self._resumable:
            state = {"open": self.take and asdict(self.take.name), "finished": self.finished}
            try:
                layout.replace_file(self._state_file, json.dumps(state).encode(), durable=True)
            except OSError as error:
                _log.error("cannot write %s, so a crash would end the take: %s", self._state_file, error)

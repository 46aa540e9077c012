"""The commands a daemon answers: users' on its control socket, and other hosts' over the network."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from rigrec import __version__
from rigrec.daemon.alarms import AlarmBoard
from rigrec.daemon.capacity import Load
from rigrec.daemon.catch_up import CatchUp
from rigrec.daemon.conductor import Conductor
from rigrec.daemon.keeper import Keeper
from rigrec.daemon.peers import Peers
from rigrec.daemon.preflight import obstacles
from rigrec.daemon.previews import Previews
from rigrec.daemon.recorder import Recorder
from rigrec.daemon.result_collector import HostState
from rigrec.daemon.take import TakeName
from rigrec.errors import InputError, NoDaemonError

Table = dict[str, Callable[..., Any]]

_FORWARD_WAIT_S = 320.0


class Commands:
    def __init__(self, recorder: Recorder, peers: Peers, keeper: Keeper, board: AlarmBoard, catch_up: CatchUp):
        self._recorder, self._peers, self._board, self._intake = recorder, peers, board, recorder.intake
        self.utc_offset_s: float | None = None
        self.previews = Previews(self._intake)
        self.host_commands: Table = {
            "make_way": recorder.aftercare.make_way,
            "obstacles": partial(obstacles, recorder),
            "open": lambda name, back_s: recorder.open(TakeName(**name), back_s),
            "discard": recorder.discard,
            "prepare_to_resume": recorder.prepare_to_resume,
            "follow": recorder.follow,
            "directive": lambda: recorder.take and recorder.take.directive(),
            "take_result": lambda: recorder.last_take and recorder.last_take.get_result(),
            "host_status": self._host_status,
            "host_previews": self.previews.latest,
            "restart_here": keeper.restart,
            "rest_here": keeper.rest,
            "catch_up": catch_up.answer,
        }
        """Each acts on this host alone."""
        conductor = self.conductor = Conductor(recorder, peers, self.host_commands)
        self.rig_commands: Table = {
            "status": self.status,
            "preflight": conductor.preflight,
            "start": conductor.start,
            "pause": conductor.pause,
            "resume": conductor.resume,
            "stop": conductor.stop,
            "annotate": conductor.annotate,
            "restart": partial(self._on_device, "restart_here"),
            "rest": partial(self._on_device, "rest_here"),
            "previews": self._previews,
        }
        """Each acts on the whole rig, and runs on the leader while it can be reached."""

    def for_hosts(self) -> Table:
        return self.host_commands | (self.rig_commands if self._peers.is_leader else {})

    def for_users(self) -> Table:
        commands = self.rig_commands
        if not self._peers.is_leader:
            commands = {name: partial(self._forward, name) for name in commands}
        return commands | {
            "live": self._live,
            "loads": self._get_loads,
            "is_recording": lambda: self._recorder.take is not None,
        }

    def status(self) -> dict[str, Any]:
        rig, take = self._peers.rig, self._recorder.take
        results = self.conductor.on_all("host_status", 2)
        parts = {host: result for host, result in results.items() if isinstance(result, dict)}
        known = {name: device for part in parts.values() for name, device in part["devices"].items()}
        unknown = {"state": "unknown", "detail": "", "health": {}, "skipped": {}, "streams": {}}
        states: dict[str, HostState | None] = dict.fromkeys(results)
        for host, part in parts.items():
            states[host] = HostState(part.get("result_version"), has_open_take=part["host"]["state"] != "idle")
        return {
            "rig": rig.settings.name,
            "rig_file": str(rig.path),
            "version": __version__,
            "leader": rig.leader,
            "state": take.state if take else "idle",
            "take": take and self.conductor.describe(take),
            "last_take": self.conductor.results.get_last_take(states),
            "hosts": {host: parts[host]["host"] if host in parts else {"reachable": False} for host in results},
            "devices": {
                name: known.get(name)
                or {"host": d.host, "driver": d.options.driver, "required": d.options.required, **unknown}
                for name, d in rig.devices.items()
            },
            "alarms": [alarm for part in parts.values() for alarm in part["alarms"]],
            "refills": [refill for part in parts.values() for refill in part["refills"]],
        }

    def _host_status(self) -> dict[str, Any]:
        intake, recorder, now_ns = self._intake, self._recorder, self._intake.clock.now_ns()
        take = recorder.take
        last_take = recorder.last_take
        devices = {name: device.status(now_ns) for name, device in intake.devices.items()}
        if take:
            for name, samples in list(take.disk.files.dropped_samples.items()):
                device, _, stream = name.partition("/")
                devices[device]["streams"].get(stream, {"lost": 0})["lost"] += samples
        return {
            "host": {
                "reachable": True,
                "state": take.state if take else "idle",
                "data_dir": str(recorder.data_dir),
                "disk_free_bytes": recorder.gauge.free_bytes,
                "disk_minutes": recorder.gauge.minutes_left,
                "buffer_bytes": intake.budget.limit_bytes,
                "raw_frames": take.disk.files.uncompressed_frames if take else 0,
                "sync_error_s": self._peers.sync_error_s,
                "utc_offset_s": self.utc_offset_s,
                "workers": {
                    worker.name: {
                        "pid": worker.process and worker.process.pid,
                        "devices": list(worker.devices),
                        "lag_s": worker.last_lag_ns * 1e-9,
                    }
                    for worker in intake.supervisor.workers
                },
            },
            "devices": devices,
            "alarms": [
                {
                    "key": key,
                    "host": intake.host,
                    "message": a["message"],
                    "age_s": (now_ns - a["since_ns"]) * 1e-9,
                }
                for key, a in self._board.active.items()
            ],
            "refills": recorder.aftercare.pending,
            "result_version": last_take and last_take.get_version(),
        }

    def _forward(self, command: str, /, **arguments: Any) -> Any:
        leader = self._peers.rig.leader
        if self._peers.is_reachable(leader):
            try:
                return self._peers.call(leader, command, _FORWARD_WAIT_S, **arguments)
            except NoDaemonError:
                if command not in ("status", "stop"):  # only these are safe to carry out twice
                    raise
        return self.rig_commands[command](**arguments)

    def _on_device(self, command: str, /, device: str) -> None:
        devices = self._peers.rig.devices
        if device not in devices:
            raise InputError(f"there is no device {device!r}. The rig has: {', '.join(devices)}.")
        self.conductor.on_host(devices[device].host, command, 10, name=device)

    def _previews(self, streams: list[str] | None = None) -> dict[str, Any]:
        results = self.conductor.on_all("host_previews", 1, streams=streams).values()
        return {name: preview for result in results if isinstance(result, dict) for name, preview in result.items()}

    def _get_loads(self) -> dict[str, dict[str, float] | None]:
        """Each stream's `Load` on this host. None for a stream not yet measured, or a device with no open stream."""
        now_ns = self._intake.clock.now_ns()
        loads: dict[str, Load | None] = {}
        for name, device in self._intake.devices.items():
            streams = device.open_streams
            loads |= {stream.name: stream.get_load(now_ns) for stream in streams} if streams else {name: None}
        return {name: asdict(load) if load else None for name, load in loads.items()}

    def _live(self) -> dict[str, Any]:
        """What a subscriber on this host needs."""
        intake = self._intake
        return {
            "paths": [str(intake.runtime.live(worker.number)) for worker in intake.supervisor.workers],
            "streams": {name: stream.info.json for name, stream in intake.streams.items()},
            "delays_ns": {name: device.delay_ns for name, device in intake.devices.items()},
            "started_ns": intake.take and intake.take.started_ns,
            "now_ns": intake.clock.now_ns(),
        }

"""Controls a running daemon from Python. The CLI and the console use nothing else."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from rigrec.transport.call import call
from rigrec.transport.runtime import Runtime, find_daemon

if TYPE_CHECKING:
    from rigrec.subscription import LivePacket

_EXPIRY_NS = 5_000_000_000
_LONG_WAIT_S = 330.0

Reply = dict[str, Any]


class When(TypedDict, total=False):
    """When a label or a note applies: by default now, in the take under way."""

    ago_s: float
    take_id: str | None
    """Keeps the entry out of any other take."""


class Client:
    """Each method returns what the command of its name prints with --json, or raises RigrecError."""

    def __init__(self, rig: str | Path | Runtime | None = None, *, host: str | None = None) -> None:
        """`rig` is a rig's name or file, needed only when several rigs run on this machine."""
        self._rig, self._host = rig, host

    def command(self, name: str, timeout_s: float = 10.0, /, **arguments: Any) -> Any:
        # Found afresh each time, so a client outlives restarts of its daemon.
        runtime = self._rig if isinstance(self._rig, Runtime) else find_daemon(self._rig, self._host)
        request = {"command": name, "arguments": arguments, "expires_ns": time.monotonic_ns() + _EXPIRY_NS}
        return call(f"ipc://{runtime.control}", request, timeout_s, alive=runtime.is_alive)

    def status(self) -> Reply:
        return dict(self.command("status"))

    def preflight(
        self,
        participant: str,
        session: str | int,
        *,
        force: bool = False,
        wait_s: float = 0,
        starts_in_s: float | None = None,
    ) -> list[str]:
        """Raises as `start` would, without starting. Returns the obstacles that `force` overrides.

        Before a countdown, give its length: devices then begin their own logs, and `start` need not wait for them.
        """
        return list(self._begin("preflight", participant, session, force, wait_s, starts_in_s=starts_in_s))

    def start(
        self,
        participant: str,
        session: str | int,
        *,
        force: bool = False,
        wait_s: float = 0,
        conditions: Mapping[str, str] | None = None,
    ) -> Reply:
        """Waits for devices that are connecting, and `wait_s` for any other obstacle to clear."""
        return dict(self._begin("start", participant, session, force, wait_s, conditions=dict(conditions or {})))

    def pause(self, take_id: str | None = None) -> Reply:
        return dict(self.command("pause", 30, take_id=take_id))

    def resume(self, take_id: str | None = None) -> Reply:
        return dict(self.command("resume", 30, take_id=take_id))

    def stop(self, take_id: str | None = None, *, aborted: bool = False) -> Reply:
        """Returns the verdict once every file is closed. With `take_id`, no other take is stopped by mistake."""
        return dict(self.command("stop", _LONG_WAIT_S, take_id=take_id, aborted=aborted))

    def study(self) -> Reply:
        """The study file's content, and the labels, notes, conditions and answers of the take under way."""
        return dict(self.command("study"))

    def next(self, label: str | None = None, *, track: str | None = None, **when: Unpack[When]) -> Reply:
        """End the activity and begin `label`: by default the script's next, and with "other" none."""
        return dict(self.command("next", label=label, track=track, **when))

    def mark(
        self,
        label: str,
        *,
        level: int | str | None = None,
        track: str | None = None,
        action: str | None = None,
        **when: Unpack[When],
    ) -> Reply:
        """Open a label, or close it if it is open. `action`, "open" or "close", insists on one of the two."""
        return dict(self.command("mark", label=label, level=level, track=track, action=action, **when))

    def note(self, text: str, *, track: str | None = None, **when: Unpack[When]) -> Reply:
        return dict(self.command("note", text=text, track=track, **when))

    def undo(self, *, track: str | None = None, **when: Unpack[When]) -> Reply:
        """Take back the track's last `next`, `mark`, `note` or `conditions`."""
        return dict(self.command("undo", track=track, **when))

    def conditions(self, values: Mapping[str, str], **when: Unpack[When]) -> Reply:
        return dict(self.command("conditions", values=dict(values), **when))

    def calibration_steps(self, participant: str) -> list[Reply]:
        """The steps that this rig's devices call for, in order, and how each stands for this participant."""
        return list(self.command("calibration", participant=participant)["steps"])

    def calibrate(
        self,
        participant: str,
        step: str,
        *,
        device: str | None = None,
        seconds: float | None = None,
        weight_kg: float | None = None,
        on_progress: Callable[[float], None] | None = None,
    ) -> Reply:
        """Carry out one step, before a take or within it. `on_progress` is told the seconds that are left."""
        from rigrec.study.calibration.run import calibrate

        return calibrate(self, participant, step, device, seconds, weight_kg, on_progress)

    def answer(self, values: Mapping[str, Any], *, take_id: str | None = None) -> Reply:
        """Attach questionnaire answers to the take under way, or else to the last."""
        return dict(self.command("answer", values=dict(values), take_id=take_id))

    def restart(self, device: str) -> None:
        """Reconnect a device, or wake it from rest."""
        self.command("restart", 15, device=device)

    def rest(self, device: str) -> None:
        """Let go of a device until `restart`, as for a camera to cool."""
        self.command("rest", 15, device=device)

    def subscribe(self, *streams: str, timeout_s: float | None = None) -> Iterator[LivePacket]:
        """Packets of this host's streams as they arrive. Ends after `timeout_s` without one."""
        from rigrec.subscription import packets

        return packets(lambda: self.command("live"), streams, timeout_s)

    def _begin(
        self, command: str, participant: str, session: str | int, force: bool, wait_s: float, **more: Any
    ) -> Any:
        names = {"participant": str(participant), "session": str(session)}
        return self.command(command, _LONG_WAIT_S + wait_s, **names, force=force, wait_s=wait_s, **more)

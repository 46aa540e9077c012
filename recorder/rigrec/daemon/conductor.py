"""Carries out a user's command on every host, at one instant of the leader's clock.

A take is its name plus its control events (start, pause, resume, stop): its *directive*. Hosts converge on
the directive by `Recorder.follow`, which may be repeated freely. The leader pushes it, so that all act at
once, and followers also poll for it, so that one that was cut off catches up.
"""

import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from rigrec.daemon.peers import Peers
from rigrec.daemon.recorder import Recorder
from rigrec.daemon.result_collector import ResultCollector
from rigrec.daemon.take import Take, TakeName
from rigrec.errors import InputError, NoDaemonError, RefusedError, RigrecError
from rigrec.model.batch import Record
from rigrec.model.names import checked_name
from rigrec.model.take_result import TakeIdentity, TakeResult
from rigrec.storage.layout import session_folder

_STOP_WAIT_S = 300.0
_MAX_SETTLING_S = 120.0

Results = dict[str, Any]
"""By host: a result, or the RigrecError that stood in its way."""


class Conductor:
    def __init__(self, recorder: Recorder, peers: Peers, host_commands: Mapping[str, Callable[..., Any]]) -> None:
        self.last_stop_ns: int | None = None
        self.interrupted = threading.Event()
        self.gates: list[Callable[[str], list[str]]] = []
        """Each takes a participant, and returns the study's reasons not to record them."""
        self.results = ResultCollector(lambda host: self.on_host(host, "take_result", 5))
        self._recorder, self._peers, self._host_commands = recorder, peers, host_commands
        self._intake = recorder.intake
        self._lock = threading.Lock()

    def on_host(self, host: str, command: str, timeout_s: float, /, **arguments: Any) -> Any:
        if host == self._peers.host:
            return self._host_commands[command](**arguments)
        return self._peers.call(host, command, timeout_s, **arguments)

    def on_all(self, command: str, timeout_s: float, /, **arguments: Any) -> Results:
        """On a follower that has lost its leader, "all" is itself alone."""

        def attempt(host: str) -> Any:
            try:
                return self.on_host(host, command, timeout_s, **arguments)
            except RigrecError as error:
                return error

        hosts = [self._peers.host, *self._peers.others]
        if len(hosts) == 1:
            return {hosts[0]: attempt(hosts[0])}
        with ThreadPoolExecutor(len(hosts)) as pool:
            return dict(zip(hosts, pool.map(attempt, hosts), strict=True))

    def preflight(
        self, participant: str, session: str, force: bool = False, wait_s: float = 0, starts_in_s: float | None = None
    ) -> list[str]:
        """Raises with every reason not to start. Returns those that `force` overrode.

        With `starts_in_s`, devices begin their own logs, and this returns once those will be running by then.
        """
        checked_name("participant id", participant)
        checked_name("session id", session)
        if starts_in_s is not None and not 0 <= starts_in_s < math.inf:
            raise InputError(f"a take cannot start in {starts_in_s} s. Give the countdown's length.")
        if not self._peers.is_leader:
            raise RefusedError(
                f"only the leader can start a take, and {self._peers.unreachable(self._peers.rig.leader)}"
            )
        if self._recorder.take is None:
            self.on_all("make_way", 15)
        began_s = time.monotonic()
        while True:
            fatal, forceable, settling = self._obstacles(participant, session)
            waited_s = time.monotonic() - began_s
            is_worth_waiting = waited_s < (max(wait_s, _MAX_SETTLING_S) if settling and not force else wait_s)
            if fatal or not forceable or not is_worth_waiting or self.interrupted.wait(0.02):
                break
        forceable += [reason for gate in self.gates for reason in gate(participant)]
        if fatal or (forceable and not force):
            hint = [] if fatal else ["To record regardless, add --force."]
            reasons = fatal if self._recorder.take else fatal + forceable
            raise RefusedError("\n".join(["not started:", *(f"  {reason}" for reason in reasons), *hint]))
        if starts_in_s is not None:
            leads_s = self.on_all("head_start", 5, starts_in_s=starts_in_s).values()
            self.interrupted.wait(max((s for s in leads_s if isinstance(s, float)), default=0) - starts_in_s)
        return forceable

    def start(
        self, participant: str, session: str, force: bool = False, wait_s: float = 0, seamless: bool = False
    ) -> dict[str, Any]:
        """A seamless take starts at the instant at which the last one stopped."""
        if not self._lock.acquire(timeout=2):
            raise RefusedError("not started: another start or stop is under way. Check `rigrec status`.")
        try:
            overridden = self.preflight(participant, session, force, wait_s, None if seamless else 0)
            name, now_ns = TakeName(uuid.uuid4().hex, participant, session), self._intake.clock.now_ns
            at_ns = self.last_stop_ns if seamless else None
            back_s = 0 if at_ns is None else (now_ns() - at_ns) * 1e-9 + 1
            opened = self.on_all("open", 20, name=asdict(name), back_s=back_s)
            failures = {host: error for host, error in opened.items() if isinstance(error, RigrecError)}
            if self._peers.host in failures or (failures and not force):
                self.on_all("discard", 20, take_id=name.id)
                raise RefusedError(
                    "not started: " + " ".join(map(self._named, failures, failures.values(), strict=True))
                )
            start = self._control("start", at_ns=at_ns or now_ns(), forced=force, overridden=overridden)
            self.on_all("follow", 20, directive={"name": asdict(name), "controls": [start]})
            return {"take_id": name.id, **self.describe(self._take(name.id)), "overridden": overridden}
        finally:
            self._lock.release()

    def pause(self, take_id: str | None = None) -> dict[str, Any]:
        return self._steer("pause", "recording", take_id)

    def resume(self, take_id: str | None = None) -> dict[str, Any]:
        return self._steer("resume", "paused", take_id)

    def stop(self, take_id: str | None = None, after_s: float | None = None, aborted: bool = False) -> TakeResult:
        """`after_s` puts the stop exactly that long after the start, if that moment is past."""
        asked_ns = self._intake.clock.now_ns()
        with self._lock:
            take = self._recorder.take
            directive = self._take(take_id).directive() if take else self._orphan()
            if take and take.started_ns is not None:
                planned_ns = asked_ns if after_s is None else take.started_ns + round(after_s * 1e9)
                asked_ns = max(take.started_ns, min(asked_ns, planned_ns))
            self.last_stop_ns = asked_ns
            directive["controls"].append(self._control("stop", at_ns=asked_ns, aborted=aborted))
            results = self.on_all("follow", _STOP_WAIT_S, directive=directive)
        name = TakeName(**directive["name"])
        directory = session_folder(self._recorder.data_dir, name.participant, name.session)
        identity = TakeIdentity(
            take_id=name.id, participant=name.participant, session=name.session, folder=str(directory)
        )
        return self.results.combine_stop_replies(identity, results)

    def annotate(self, kind: str, fields: dict[str, Any], ago_s: float = 0, take_id: str | None = None) -> Record:
        """Journal a label, a note or a calibration, timed `ago_s` before now."""
        take = self._take(take_id)
        if take.state not in ("recording", "paused"):
            raise RefusedError(f"the take is {take.state}.")
        at_ns = self._intake.clock.now_ns() - round(ago_s * 1e9)
        if ago_s < 0 or at_ns < (take.started_ns or 0):
            raise InputError(
                f"{ago_s:g} s ago is outside the take, which is {self.describe(take)['elapsed_s']:.0f} s old."
            )
        event = fields | self._intake.stamped(kind, at_ns=at_ns, annotation=True)
        take.annotations.append(event)
        take.disk.event(event)
        return event

    def describe(self, take: Take) -> dict[str, Any]:
        now_ns = take.stopped_ns or self._intake.clock.now_ns()
        elapsed_s = (now_ns - (take.started_ns or now_ns)) * 1e-9
        return {**asdict(take.name), "folder": str(take.folder), "state": take.state, "elapsed_s": elapsed_s}

    def _obstacles(self, participant: str, session: str) -> tuple[list[str], list[str], bool]:
        fatal, forceable, settling = [], [], False
        for host, found in self.on_all("obstacles", 5, participant=participant, session=session).items():
            if isinstance(found, NoDaemonError):
                forceable.append(str(found))
            elif isinstance(found, RigrecError):
                fatal.append(self._named(host, found))
            else:
                fatal += [self._named(host, reason) for reason in found["fatal"]]
                forceable += [self._named(host, reason) for reason in found["forceable"]]
                settling |= found["settling"]
        return fatal, forceable, settling

    def _steer(self, kind: str, needed_state: str, take_id: str | None) -> dict[str, Any]:
        with self._lock:
            take = self._take(take_id)
            if take.state != needed_state:
                raise RefusedError(f"cannot {kind}: the take is {take.state}.")
            if kind == "resume":
                self.on_all("prepare_to_resume", 5)
            directive = take.directive()
            directive["controls"].append(self._control(kind))
            results = self.on_all("follow", 5, directive=directive)
        return self.describe(take) | {"unreached": [h for h, r in results.items() if isinstance(r, RigrecError)]}

    def _control(self, kind: str, **fields: Any) -> Record:
        clock, event = self._intake.clock, self._intake.stamped(kind, **fields)
        return event | {"utc_ns": clock.utc_ns() - (clock.now_ns() - event["at_ns"])}

    def _take(self, take_id: str | None) -> Take:
        take = self._recorder.take
        if take is None:
            raise RefusedError("no take is being recorded.")
        if take_id not in (None, take.name.id):
            raise RefusedError("that take is over, and another is being recorded.")
        return take

    def _orphan(self) -> dict[str, Any]:
        """A follower's take that the leader no longer knows of."""
        for directive in self.on_all("directive", 2).values():
            if isinstance(directive, dict):
                return directive
        raise RefusedError("no take is being recorded.")

    def _named(self, host: str, text: object) -> str:
        return f"host {host}: {text}" if self._peers.others else str(text)

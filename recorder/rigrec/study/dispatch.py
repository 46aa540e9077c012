"""The daemon's side of an errand: sends it to every host, where a process carries it out."""

import json
import logging
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rigrec.errors import InputError, NoDaemonError, RefusedError, RigrecError
from rigrec.storage import layout
from rigrec.study.plan import load_study
from rigrec.study.rights.markers import being_redacted, has_withdrawn, withdrawals

if TYPE_CHECKING:
    from rigrec.daemon.daemon import Daemon

WAIT_S = 6 * 3600.0
_REVIEW_WAIT_S = 60.0
_log = logging.getLogger(__name__)


class Dispatch:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._data_dir = daemon, daemon.recorder.data_dir

    def everywhere(self, **errand: Any) -> dict[str, Any]:
        return {
            host: {"error": str(result), "unreached": isinstance(result, NoDaemonError)}
            if isinstance(result, RigrecError)
            else result
            for host, result in self._daemon.conductor.on_all("errand_here", WAIT_S, **errand).items()
        }

    def here(self, task: str, arguments: dict[str, Any], take: str | None = None) -> dict[str, Any]:
        recorder, last = self._daemon.recorder, self._daemon.recorder.last_take
        leaving = arguments.get("participant") if task == "withdraw" else None
        if recorder.take and (recorder.take.name.id == take or recorder.take.name.participant == leaving):
            raise RefusedError("the take is still being recorded. Stop it first.")
        is_last = last is not None and (last.identity["take_id"] == take or last.identity["participant"] == leaving)
        if last and is_last:  # its check still writes in the folder, and may queue refills
            last.check_job.finished.wait(_REVIEW_WAIT_S)
        if task == "relabel" and not arguments["aborted"] and recorder.aftercare.pending:
            raise RefusedError("a take is still being refilled. `rigrec status` shows when that ends.")
        if arguments.get("apply") and recorder.aftercare.pending:
            recorder.aftercare.make_way(wake=False)
        result = self._run({"task": task, "arguments": arguments, "take": take})
        if task == "progress" and (plan := load_study(self._daemon.rig.settings.study)).roster:
            result |= {"roster": plan.roster, "sessions": plan.sessions}  # newer than any take's copy
        if last and is_last and arguments["apply"]:
            recorder.last_take = None if leaving else last
            if task == "relabel":
                participant, session = arguments["participant"], arguments["session"]
                directory = layout.session_folder(self._data_dir, participant, session)
                last.identity |= {"participant": participant, "session": session, "folder": str(directory)}
        return result | {"machine": socket.gethostname()}

    def gate(self, participant: str) -> list[str]:
        if has_withdrawn(self._data_dir, participant):
            return [f"participant {participant} has withdrawn. Check the id."]
        return []

    def resume_interrupted(self) -> None:
        def resume() -> None:
            try:
                self._run({"task": "resume", "arguments": {}})
            except RigrecError as error:
                _log.error("cannot finish an interrupted erasure: %s", error)

        with suppress(OSError, InputError):
            is_withdrawing = not all(marker["done"] for marker in withdrawals(self._data_dir).values())
            if is_withdrawing or being_redacted(self._data_dir):
                threading.Thread(target=resume, name="erasing", daemon=True).start()

    def _run(self, errand: dict[str, Any]) -> dict[str, Any]:
        command = [sys.executable, "-P", "-m", "rigrec.study.errand", str(self._data_dir)]
        done = subprocess.run(command, input=json.dumps(errand), capture_output=True, text=True)
        if done.returncode:
            raise RefusedError(done.stderr.strip().rpartition("\n")[2] or "it was interrupted. Run it again.")
        return dict(json.loads(done.stdout))

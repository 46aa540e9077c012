"""Lets `rigrec archive` on one host have the others send their parts."""

import json
import subprocess
import sys
from typing import TYPE_CHECKING, Any

from rigrec.storage.layout import session_folder

if TYPE_CHECKING:
    from rigrec.daemon.daemon import Daemon


def install(daemon: Daemon) -> None:
    jobs: dict[str, subprocess.Popen[str]] = {}

    def archive_here(participant: str, session: str, request: dict[str, Any]) -> dict[str, Any] | None:
        """Starts the job, or says how it ended. None while it runs."""
        folder = session_folder(daemon.recorder.data_dir, participant, session)
        key = json.dumps(request, sort_keys=True)
        if (job := jobs.get(key)) is None:
            command = [sys.executable, "-P", "-m", "rigrec.archive"]
            job = jobs[key] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            assert job.stdin is not None
            with job.stdin:
                json.dump(request | {"folder": str(folder)}, job.stdin)
        if job.poll() is None:
            return None
        assert job.stdout is not None
        del jobs[key]
        with job.stdout:
            return dict(json.loads(job.stdout.read() or '{"error": "it was interrupted. Run this again."}'))

    def archive_on(host: str, **arguments: Any) -> Any:
        return daemon.conductor.on_host(host, "archive_here", 10, **arguments)

    def end_jobs() -> None:
        for job in jobs.values():
            job.terminate()

    daemon.on_exit(end_jobs)
    daemon.commands.host_commands["archive_here"] = archive_here
    daemon.commands.rig_commands["archive_on"] = archive_on

"""The caller's side of an errand: every host through the daemon, and the folder that the user named."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigrec.client import Client
from rigrec.errors import InputError, NoDaemonError, RefusedError
from rigrec.model.names import checked_name
from rigrec.reader.folder import Folder
from rigrec.reader.session import Session
from rigrec.study.dispatch import WAIT_S
from rigrec.study.errand import run

HERE = "here"


@dataclass
class Reach:
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By host."""
    unreached: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def lines(self, key: str) -> list[str]:
        several = len(self.results) > 1 and key == "changes"
        found = (f"{host}: " * several + line for host, result in self.results.items() for line in result[key])
        return list(dict.fromkeys(found))

    @property
    def is_partial(self) -> bool:
        return bool(self.unreached or self.failures)

    @property
    def out_of_reach(self) -> list[str]:
        hosts = (f"host {host}, which did not answer: run this again when it does" for host in self.unreached)
        return [*hosts, *self.failures, *self.lines("copies")]

    def add_failures(self, take_hosts: Iterable[str]) -> None:
        """A host that a take names and that finds nothing may have an unmounted disk, which still holds the data."""
        for host in take_hosts:
            if cause := self.results.get(host, {}).get("not_found"):
                self.failures.append(f"host {host}, where {cause}: mount its disk, and run this again")
        self.failures += self.lines("remaining")

    def covers(self, folder: Path) -> bool:
        return any(
            result["machine"] == socket.gethostname()
            and result["folder"]
            and Path(result["folder"]).resolve() == folder
            for result in self.results.values()
        )


def on_take(task: str, take: Session, rig: str | None, **arguments: Any) -> Reach:
    folder, hosts = take.path.resolve(), [*take.folder.hosts, *take.missing_hosts]
    try:
        reach = _through_daemon(Client(rig or take.rig), task, arguments, take.take_id)
        reach.unreached = [host for host in hosts if host not in reach.results and len(hosts) > 1]
    except NoDaemonError:  # a folder with one host's files is taken to be that host's own
        reach = Reach(unreached=take.missing_hosts if len(take.folder.hosts) == 1 else hosts)
    if not reach.covers(folder):
        reach.results[HERE] = run(task, folder.parent.parent, arguments, folder)
    reach.add_failures(host for host in hosts if len(hosts) > 1)
    return reach


def rename(
    take: Session, rig: str | None, participant: str | None, session: str | None
) -> tuple[Reach, dict[str, str]]:
    """With neither id, it is an abort. Also returns the new ids."""
    aborted = participant is None and session is None
    if aborted and not take.session.endswith(suffix := f".aborted-{take.take_id[:6]}"):
        session = take.session[:48] + suffix
    names = {
        "participant": checked_name("participant id", take.participant if participant is None else participant),
        "session": checked_name("session id", take.session if session is None else session),
    }
    on_take("relabel", take, rig, **names, aborted=aborted, apply=False)  # so that no host moves unless all can
    return on_take("relabel", take, rig, **names, aborted=aborted, apply=True), names


def on_study(task: str, data_dir: Path | None, rig: str | None, **arguments: Any) -> Reach:
    """With a folder and no rig, the daemon is asked only if that folder is its own."""
    if data_dir and not data_dir.is_dir():
        raise InputError(f"{data_dir} is not a folder. Give the one that holds the sub-… folders.")
    client, reach = Client(rig), None
    try:
        if data_dir is None or rig or _is_served(client, data_dir):
            reach = _through_daemon(client, task, arguments, None)
    except NoDaemonError as error:
        if data_dir is None:
            raise NoDaemonError(f"{error} Or name the recordings' folder with --data-dir.") from None
    if data_dir and reach is None:
        reach = Reach(unreached=_other_hosts(data_dir, arguments.get("participant", "*")))
    assert reach is not None
    if data_dir and not reach.covers(data_dir.resolve()):
        reach.results[HERE] = run(task, data_dir, arguments)
    if task == "withdraw":
        take_hosts = reach.lines("take_hosts")
        reach.add_failures(host for host in take_hosts if len(take_hosts) > 1)
    return reach


def _is_served(client: Client, data_dir: Path) -> bool:
    hosts = client.status()["hosts"].values()
    return any(host["reachable"] and Path(host["data_dir"]).resolve() == data_dir.resolve() for host in hosts)


def _through_daemon(client: Client, task: str, arguments: dict[str, Any], take_id: str | None) -> Reach:
    reach = Reach()
    for host, result in client.command("errand", WAIT_S, task=task, arguments=arguments, take=take_id).items():
        if "error" not in result:
            reach.results[host] = result
        elif result["unreached"]:
            reach.unreached.append(host)
        elif arguments.get("apply"):
            reach.failures.append(f"host {host}, where it failed: {result['error']}")
        else:
            raise RefusedError(f"host {host}: {result['error']}")
    return reach


def _other_hosts(data_dir: Path, participant: str) -> list[str]:
    others: set[str] = set()
    for path in data_dir.glob(f"sub-{participant}/ses-*/"):
        try:
            folder = Folder(path)
        except InputError:
            continue
        named = {host for event in folder.of_kind("opened") for host in event["hosts"]}
        others |= named - set(folder.hosts * (len(folder.hosts) == 1))
    return sorted(others)

"""Erases everything of one participant.

A marker is written first. It holds the id, the takes' hosts and the copies that are out of reach, which would
otherwise be forgotten with the journals. Until it says "done" a daemon that starts goes on.
"""

from collections.abc import Iterator
from pathlib import Path

from rigrec.errors import InputError, RefusedError
from rigrec.model.names import checked_name
from rigrec.reader.session import Session
from rigrec.storage import layout
from rigrec.storage.directory_lock import lock_directory
from rigrec.storage.journal import read_journal
from rigrec.study.calibration.shelf import SHELF, shelved, unshelve
from rigrec.study.rights.markers import note_withdrawal, withdrawals
from rigrec.study.rights.outcome import Outcome, copies_in, journals, remove


def withdraw(data_dir: Path, participant: str, apply: bool) -> Outcome:
    home = data_dir / f"sub-{checked_name('participant id', participant)}"
    earlier = withdrawals(data_dir).get(participant)
    outcome = Outcome(copies=list(earlier["copies"]) if earlier else [], folder=str(data_dir))
    for folder in sorted(home.glob("*")):
        outcome.changes.append(f"{folder}, {sum(p.lstat().st_size for p in [folder, *folder.rglob('*')]) / 1e6:.1f} MB")
        outcome.copies += _copies_of(folder, participant, is_resumed=bool(earlier and not earlier["done"]))
    outcome.copies += [
        f"{path.resolve()}, to which {path} links" for path in [home, *home.rglob("*")] if path.is_symlink()
    ]
    outcome.copies = list(dict.fromkeys(outcome.copies))
    # A take that was relabelled leaves its calibration on the shelf under the wrong id.
    events = [event for folder in home.glob("*") for path in journals(folder) for event in read_journal(path)[0]]
    take_hosts = {host for event in events if event["kind"] == "opened" for host in event["hosts"]}
    outcome.take_hosts = sorted(take_hosts.union(earlier.get("hosts", ()) if earlier else ()))
    if not (earlier or home.exists()):
        outcome.not_found = f"{data_dir} holds no take of participant {participant}"
    used = {event["utc_ns"] for event in events if event["kind"] == "calibration"}
    own = [(path, r) for path, r in shelved(data_dir) if r["participant"] == participant or r["utc_ns"] in used]
    outcome.changes += [f"{len(own)} calibration steps in {data_dir / SHELF}"] * bool(own)
    if apply and (outcome.changes or earlier):
        note_withdrawal(data_dir, participant, outcome.copies, outcome.take_hosts, done=False)
        for entry in own:
            unshelve(*entry)
        for folder in home.glob("ses-*/"):
            with lock_directory(folder):  # compaction would put a file back
                remove(folder)
        kept = {name for path, result in shelved(data_dir) for name in (path.name, *result["raw"].values())}
        for path in [home, *(stray for stray in (data_dir / SHELF).glob("*") if stray.name not in kept)]:
            remove(path)
        layout.sync_folder(data_dir)
        note_withdrawal(data_dir, participant, outcome.copies, outcome.take_hosts, done=True)
    return outcome


def _copies_of(folder: Path, participant: str, *, is_resumed: bool) -> Iterator[str]:
    try:
        take = Session(folder)
    except InputError:  # too damaged to open, or half erased, which is no reason to keep it
        pass
    else:
        if take.state == "recording":
            raise RefusedError(f"{folder} is being recorded. Stop it first.")
        if take.participant != participant and not is_resumed:
            raise RefusedError(
                f"{folder} belongs to participant {take.participant}. Finish its `rigrec relabel` first."
            )
    for journal in journals(folder):
        yield from copies_in(folder, read_journal(journal)[0])

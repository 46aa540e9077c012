"""Gives a take another participant or session id, or sets it aside as aborted."""

from contextlib import suppress
from pathlib import Path

from rigrec.errors import RefusedError
from rigrec.reader.session import Session
from rigrec.reader.summary import is_aborted, write_summary
from rigrec.storage import layout
from rigrec.storage.directory_lock import lock_directory
from rigrec.storage.journal import append_edit
from rigrec.study.rights.outcome import Outcome, copies_in, derived_files, remove


def relabel(folder: Path, participant: str, session: str, aborted: bool, apply: bool) -> Outcome:
    """The journal is changed first and the folder moved last, so running it again completes it."""
    take, folder = Session(folder), folder.resolve()
    if take.state == "recording":
        raise RefusedError("the take is still being recorded. Stop it first.")
    target = layout.session_folder(folder.parent.parent, participant, session)
    if not (folder.name.startswith("ses-") and folder.parent.name.startswith("sub-")):
        target = folder  # a copy that someone has named themselves
    if target != folder and target.exists():
        raise RefusedError(f"{target} exists. Relabel that take first, or set it aside with `rigrec abort`.")
    copies = list(copies_in(folder, take.folder.of_kind("archived", "exported")))
    if apply:
        if aborted and not is_aborted(take):
            append_edit(folder, "aborted")
        if (take.participant, take.session) != (participant, session):
            append_edit(folder, "relabelled", take={"id": take.take_id, "participant": participant, "session": session})
        for path in derived_files(folder):
            if path.name != layout.CACHE:
                remove(path)
        layout.make_directory(target.parent)
        with lock_directory(folder):
            folder.rename(target)
        layout.sync_folder(target.parent)
        with suppress(OSError):
            folder.parent.rmdir()
        write_summary(Session(target))
    result = target if target != folder else f"participant {participant}, session {session}"
    return Outcome([f"{folder} is now {result}"], copies, str(folder))

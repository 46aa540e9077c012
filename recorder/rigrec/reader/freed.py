"""Follows a take to the archive that `rigrec archive --free` moved its files to."""

from rigrec.errors import InputError, RigrecError
from rigrec.model.batch import Record
from rigrec.reader.session import Session

COPIES = ("archived", "freed", "exported")
"""The events that only say where copies went."""


def absent_files(session: Session) -> set[str]:
    """Those that the journals name, and the folder lacks."""
    named = {f"{event['host']}/{event['file']}" for event in session.folder.of_kind("file_opened", "file_closed")}
    return named - {file.name for file in session.folder.files}


def moves(session: Session) -> list[Record]:
    """The `freed` events of the hosts whose files have not been copied back."""
    lacking = {name.partition("/")[0] for name in absent_files(session)}
    return [event for event in session.folder.of_kind("freed") if event["host"] in lacking]


def find_current_archives(session: Session) -> list[Record]:
    """The `archived` events since the last refill or redaction, which an earlier archive lacks."""
    events = session.folder.of_kind("archived", "refill", "redacted")
    last_change = max((index for index, event in enumerate(events) if event["kind"] != "archived"), default=-1)
    return events[last_change + 1 :]


def with_its_files(session: Session) -> Session:
    """The take itself, or its copy in the archive, which must know of every label and redaction made since."""
    if not (moved := moves(session)):
        return session
    url = moved[-1]["url"]
    where, archive = f"the files of {session.path} were moved to {url}", url.rsplit("/", 2)[0]
    instead = (
        "give the take's place in the archive instead. For a study, `rigrec archive` its other takes there too, "
        "and give the archive itself. After any edit here, run `rigrec archive` again first."
    )
    if "***" in url:
        raise InputError(f"{where}, whose login is not kept. With the login in the URL, {instead}")
    try:
        copy = Session(url)
    except RigrecError as error:
        raise InputError(f"{where}, but {error} Make it reachable, or {instead}") from None
    if copy.take_id != session.take_id or (absent_files(session) & absent_files(copy)):
        raise InputError(f"{where}, but are not all there. Copy them back into either folder.")
    if {e["id"] for e in session.folder.events if e["kind"] not in COPIES} - {e["id"] for e in copy.folder.events}:
        raise InputError(f"{where}, which lacks later edits. Run `rigrec archive {session.path} {archive}` first.")
    return copy

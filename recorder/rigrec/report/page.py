"""Puts the report together and writes it."""

from dataclasses import asdict
from pathlib import Path

from rigrec import __version__
from rigrec.errors import InputError
from rigrec.reader.session import Session
from rigrec.reader.summary import summary
from rigrec.report import study
from rigrec.report.cameras import cameras
from rigrec.report.clocks import clocks
from rigrec.report.lanes import Axis
from rigrec.report.markup import Html, tag
from rigrec.report.signals import signals
from rigrec.report.timeline import events, losses, timeline
from rigrec.report.verdict import verdict
from rigrec.storage.journal import note_copy
from rigrec.storage.layout import replace_file

REPORT = "report.html"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(session: Session, path: Path | None = None, *, thumbnails: bool = False) -> Path:
    """By default into the session's folder. The file is for its owner and group only."""
    path = path or session.path
    if path.is_dir():
        path /= REPORT
    if path.suffix.lower() not in (".html", ".htm"):  # nor can a slip then replace a recording
        raise InputError(f"{path} is neither a folder nor a name that ends in .html.")
    page = render(session, thumbnails=thumbnails)
    try:
        replace_file(path, page.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place with --out.") from None
    if path.resolve() != (session.path / REPORT).resolve():
        note_copy(session.path, path)
    return path


def render(session: Session, *, thumbnails: bool = False) -> str:
    axis = Axis(session.duration_s)
    streams = [stream for stream in session.values() if stream.info.quantities[0] != "health"]
    # Values are read first: damage that this finds must be in the verdict.
    overviews, strips = signals(list(session.values()), axis), cameras(streams) if thumbnails else None
    take = summary(session)
    described = {stream.name: take["streams"][stream.name] for stream in streams}
    for stream in streams:
        gaps = losses(stream)
        described[stream.name] |= {"gaps": list(map(asdict, gaps)), "lost": sum(gap.lost or 0 for gap in gaps)}
    title = f"Participant {session.participant}, session {session.session}"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html(Path(__file__).with_name("report.css").read_text(encoding="utf-8"))),
    ]
    started = take["started"][:19].replace("T", " ")
    body = [
        tag("header", tag("h1", title), tag("p.aside", f"Rig {session.rig} · {started} UTC · take {session.take_id}")),
        verdict(take, described, list(study.spoilt(session))),
        timeline(session, streams, axis, study.labels(session)),
        events(session, streams, study.notes(session)),
        study.calibration(session),
        clocks(streams, described, axis),
        overviews,
        strips,
        tag("footer.aside", f"rigrec {__version__}", None if thumbnails else " · This page holds no pictures."),
    ]
    return "<!doctype html>" + tag("html", tag("head", head), tag("body", body), lang="en")

"""What a task did, or would do, on one disk."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from shutil import rmtree

from rigrec.model.batch import Record
from rigrec.storage import layout


@dataclass
class Outcome:
    changes: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)
    """Those that rigrec knows of and cannot reach."""
    folder: str = ""
    not_found: str = ""
    """Why nothing was found on this disk. That is a failure only if a take names this host."""
    take_hosts: list[str] = field(default_factory=list)
    """The hosts that a withdrawn participant's takes name."""
    remaining: list[str] = field(default_factory=list)
    """Data that the task should erase and cannot, each with its remedy."""


def copies_in(folder: Path, events: list[Record], devices: list[str] | None = None) -> Iterator[str]:
    for event in events:
        if event["kind"] == "archived":
            yield f"the archive at {event['url']}"
        elif event["kind"] == "exported":
            yield f"the export at {event['path']}"
        elif event["kind"] == "merged" and event["folder"] and not devices:
            other = (folder / event["folder"]).resolve()
            yield f"the take merged from {other}, which began {event['offset_s']:.3f} s into this one"
        elif event["kind"] == "opened":
            keeping = (name for name, table in event["devices"].items() if table.get("refill", "none") != "none")
            yield from (
                f"any log in {name} or its vendor's software" for name in keeping if name in (devices or [name])
            )


def journals(folder: Path) -> list[Path]:
    return [*folder.glob(f"*/{layout.JOURNAL}"), *folder.glob(layout.EDITS.replace(".", "*."))]


def derived_files(folder: Path) -> list[Path]:
    """With any draft of one that a crash left."""
    patterns = (layout.CACHE, layout.SUMMARY, f".{layout.SUMMARY}.*", "report*.html", ".report*")
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        rmtree(path)
    else:
        path.unlink(missing_ok=True)

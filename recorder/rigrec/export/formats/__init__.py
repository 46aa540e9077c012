"""One module a format. Each says which streams it cannot hold, and turns a Part into tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from rigrec.errors import InputError, require

if TYPE_CHECKING:
    from rigrec.export.part import Part
    from rigrec.export.task import Task
    from rigrec.reader.stream import Stream

NAMES = ("xdf", "parquet", "csv", "wav", "darai", "bids", "mp4", "elan", "rerun")


@dataclass(frozen=True)
class Context:
    stem: str
    """For formats that make one file."""
    cameras: Sequence[str]
    """Of every take in the export, so that they are numbered alike in each."""
    notify: Callable[[str], None]


@dataclass(frozen=True)
class Format:
    plan: Callable[[Part, Context], list[Task]]
    unfit: Callable[[Stream], str | None] = lambda stream: None
    """Why the format cannot hold a stream."""
    suffix: str = ""
    """Of its one file; empty if it makes a folder."""
    libraries: dict[str, str] = field(default_factory=dict)
    """Each module that it needs, with its extra."""
    preferred: Callable[[list[Stream]], list[Stream]] = list
    """Which streams to take when the user names none."""
    identity: Callable[[Part], str] = lambda part: part.stem
    """Parts that share this would write the same files."""
    family: str = ""
    """Formats that write some of the same files share this name."""
    is_layout: bool = False
    """Whether loaders take every file they find, so that an earlier export's leftovers must go."""
    top_level: Callable[[Sequence[str]], list[Task]] = lambda participants: []
    """Files of the data set as a whole. The participants are given only for a release."""


def load(name: str) -> Format:
    if name not in NAMES:
        raise InputError(f"there is no format {name!r}. Use one of: {', '.join(NAMES)}.")
    found: Format = import_module(f"{__name__}.{name}").FORMAT
    for module, extra in found.libraries.items():
        require(module, extra)
    return found

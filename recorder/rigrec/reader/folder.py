"""A session's folder as it was when it was opened: its files, its events and its known damage."""

import hashlib
import heapq
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import DamageError, InputError
from rigrec.model.batch import Record
from rigrec.storage import layout
from rigrec.storage.checksums import verify_file_checksums
from rigrec.storage.chunks import Damage, walk
from rigrec.storage.contents import Contents, read_contents, read_index, scan
from rigrec.storage.index import Stamps
from rigrec.storage.journal import read_journal

# Smaller files are checked whenever they are opened afresh. Damage in larger ones shows on reading or `verify`.
CHECK_ON_OPEN_BYTES = 32 * 2**20
_DAMAGE = "damage.json"
_EVIDENCE = {
    "clock": ("at_ns", "utc_ns", "monotonic_ns", "boottime_ns"),
    "leader_clock": ("leader_ns", "utc_ns", "monotonic_ns", "boottime_ns"),
    "leader_probe": ("at_ns", "in_ns", "out_ns", "received_ns"),
    "probe": ("at_ns", "ticks", "received_ns"),
    "ntp": ("at_ns", "utc_ns", "delay_ns"),
}

EvidenceKey = tuple[str, str, str, str]
"""Kind, host, boot, and what it is about: the leader's boot, or "device/clock"."""


@dataclass
class TakeFile:
    path: Path
    host: str
    size_bytes: int
    modified_s: float
    damage: list[tuple[int, int]] = field(default_factory=list)
    """Offset and length of each stretch known to be bad."""
    was_closed: bool = False
    """Whether the journal has its `file_closed` event."""
    _preloaded_stamps: dict[str, list[tuple[str, Stamps]]] = field(default_factory=dict, init=False, repr=False)
    _raw_counts_by_topic: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_path(cls, path: Path) -> Self:
        stat = path.stat()
        return cls(path, path.parent.name, stat.st_size, stat.st_mtime)

    def reload(self) -> Self:
        """The file as it is now. Compaction and redaction replace files, also under an open session."""
        return replace(self.from_path(self.path), was_closed=self.was_closed)

    @cached_property
    def raw_frame_count(self) -> int:
        if not self.series.startswith(layout.media_series("")):
            return 0
        counts = self._raw_counts_by_topic
        if counts and counts.keys() >= self.contents.by_topic.keys():  # `stamps` has already read the whole index
            return sum(counts.values())
        try:  # from the index alone, without the check that `contents` makes of a small file
            return _count_raw_frames(read_index(self.path, self.size_bytes))
        except DamageError:
            return _count_raw_frames(self.contents if not self.contents.indexed else scan(self.path, self.size_bytes))

    @cached_property
    def name(self) -> str:
        return f"{self.host}/{self.path.name}"

    @cached_property
    def series(self) -> str:
        return layout.series_of(self.path)

    @cached_property
    def contents(self) -> Contents:
        contents = read_contents(self.path, self.size_bytes)
        if contents.indexed and self.size_bytes <= CHECK_ON_OPEN_BYTES:
            self.damage += [(found.offset, found.length) for found in self.check()]
        return contents

    @property
    def is_damaged(self) -> bool:
        """As far as reading has shown. A file that was never closed has no index, which is no damage."""
        has_lost_index = self.was_closed and not self.contents.indexed
        return bool(has_lost_index or self.contents.holes_ns or self.damage)

    def check(self) -> list[Damage]:
        if verify_file_checksums(self.path, self.size_bytes):  # many times faster than the walk, if chunks are small
            return []
        with self.path.open("rb") as file:
            return [found for found in walk(file, self.size_bytes) if isinstance(found, Damage)]

    def stamps(self, topic: str) -> list[tuple[str, Stamps]]:
        """With each one's descriptor."""
        if topic in self._preloaded_stamps:
            return self._preloaded_stamps.pop(topic)
        try:
            entries = [(stream.descriptor, stream.stamps()) for stream in self.contents.by_topic.get(topic, ())]
        except DamageError:
            self.contents = scan(self.path, self.size_bytes)
            return self.stamps(topic)
        self._raw_counts_by_topic[topic] = sum(stamps.uncompressed_frames for _, stamps in entries)
        return entries

    def preload_stamps(self) -> int:
        """Keep each topic's timestamps in memory until `stamps` is called for it. Return their size in bytes."""
        self._preloaded_stamps = {topic: self.stamps(topic) for topic in self.contents.by_topic}
        return sum(stamps.size_bytes for entries in self._preloaded_stamps.values() for _, stamps in entries)

    @cached_property
    def loss_records(self) -> list[Record]:
        """Cached, since each device needs them, and they are few among the clock records."""
        return [record for record in self.records() if record["kind"] in ("lost", "skipped")]

    def records(self) -> list[Record]:
        try:
            return self.contents.records()
        except DamageError:
            self.contents = scan(self.path, self.size_bytes)
            return self.contents.records()


class Folder:
    def __init__(self, path: Path, preloaded_files: Mapping[Path, TakeFile] | None = None) -> None:
        """Each of `preloaded_files` is used in place of reading its file, unless that has changed."""
        self.path, self.is_local = path, isinstance(path, Path)
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Give a session's folder, such as recordings/sub-01/ses-1.")
        # The writer stores a frame, then its timestamps, then the journal event. Reading in the reverse order
        # means that nothing refers to data that the snapshot of a take in progress lacks.
        self._journals = {journal.parent.name: read_journal(journal) for journal in path.glob(f"*/{layout.JOURNAL}")}
        self.signals = _list_files(path, preloaded_files or {}, signals=True)
        self.files = [*self.signals, *_list_files(path, preloaded_files or {}, signals=False)]
        self.hosts = sorted({file.host for file in self.files} | set(self._journals))
        if not self.hosts:
            inner = min([*path.glob("ses-*"), *path.glob("sub-*/ses-*")], default=None)
            hint = f"Did you mean {inner or path.parent}?" if inner or (path / layout.JOURNAL).exists() else ""
            raise InputError(f"{path} holds no take. {hint or 'Give a folder such as recordings/sub-01/ses-1.'}")
        self.damaged_journals: list[str] = []
        self.closed_hosts: list[str] = []
        self.events = self._read_events()
        closed_names = {f"{event['host']}/{event['file']}" for event in self.of_kind("file_closed")}
        for file in self.files:
            file.was_closed = file.name in closed_names
        self._load_damage()

    def of_kind(self, *kinds: str) -> list[Record]:
        return [event for event in self.events if event["kind"] in kinds]

    @property
    def idle_s(self) -> float:
        """Since any file was last written."""
        return time.time() - max((file.modified_s for file in self.files), default=0)

    def key(self, *kinds: str) -> str:
        """Changes with any file, any known damage, and any event of these kinds."""
        files = [(file.name, file.size_bytes, file.modified_s, self._known.get(file.name)) for file in self.files]
        state = [files, [event["id"] for event in self.of_kind(*kinds)]]
        return hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16]

    @cached_property
    def evidence(self) -> tuple[dict[EvidenceKey, NDArray[np.int64]], dict[tuple[str, int, int], str]]:
        """Clock records as tables, and the causes that drivers gave for losses, by (stream, run, first)."""
        parts: dict[EvidenceKey, list[NDArray[np.int64]]] = defaultdict(list)
        losses = {}
        for file in self.signals:
            rows: dict[EvidenceKey, list[list[int]]] = defaultdict(list)
            for record in file.records():
                if columns := _EVIDENCE.get(record["kind"]):
                    about = f"{record['device']}/{record['clock']}" if "device" in record else record.get("boot", "")
                    key = record["kind"], file.host, file.contents.origin.get("boot", ""), about
                    rows[key].append([record[column] for column in columns])
                elif record["kind"] == "lost":
                    losses[record["stream"], record["run"], record["first"]] = record["cause"]
            for key, table in rows.items():
                parts[key].append(np.array(table, np.int64))
        tables = {key: np.concatenate(tables) for key, tables in parts.items()}
        return {key: table[np.unique(table[:, 0], return_index=True)[1]] for key, table in tables.items()}, losses

    def note_damage(self, file: TakeFile, stretches: list[tuple[int, int]]) -> None:
        """Remembered where possible, so that the gap is listed from the start next time."""
        file.damage += stretches
        self._known[file.name] = [file.size_bytes, file.modified_s, sorted(set(file.damage))]
        if not self.is_local:
            return
        with suppress(OSError):
            layout.make_directory(self.path / layout.CACHE)
            content = json.dumps(self._known).encode()
            layout.replace_file(self.path / layout.CACHE / _DAMAGE, _digest(content), content)

    def _load_damage(self) -> None:
        known: dict[str, Any] = {}
        with suppress(OSError):
            content = (self.path / layout.CACHE / _DAMAGE).read_bytes()
            known = json.loads(content[16:]) if content[:16] == _digest(content[16:]) else {}
        self._known: dict[str, Any] = {}
        for file in self.files:
            if known.get(file.name, [])[:2] == [file.size_bytes, file.modified_s]:
                self._known[file.name] = known[file.name]
                file.damage += map(tuple, known[file.name][2])

    def _read_events(self) -> list[Record]:
        events: dict[str, Record] = {}
        for event in self._journalled():
            events.setdefault(event["id"], event)
        opened = [event for event in events.values() if event["kind"] == "opened"]
        if len({event["take"]["id"] for event in opened}) > 1:
            raise InputError(f"the host folders in {self.path} come from different takes. Move the stray one out.")
        if any(event["format"] > layout.FORMAT_VERSION for event in opened):
            raise InputError(f"{self.path} was written by a newer rigrec. Upgrade this one.")
        return list(events.values())

    def _journalled(self) -> Iterator[Record]:
        for host in self.hosts:
            events, damaged_lines = self._journals.get(host, ([], 1))
            yield from events
            own = [file for file in self.signals if file.host == host]
            is_closed = any(event["kind"] == "closed" for event in events)
            if damaged_lines or not is_closed:  # it may have been cut short
                copies = [record for file in own for record in file.records() if "id" in record]
                yield from copies
                is_closed |= any(copy["kind"] == "stop" for copy in copies) and own[-1].contents.indexed
                self.damaged_journals += [f"{host}/{layout.JOURNAL}"] * bool(damaged_lines or is_closed)
            self.closed_hosts += [host] * is_closed
        # An archive holds one list of edits from each host that sent its part.
        lists = {path.name: read_journal(path) for path in sorted(self.path.glob(layout.EDITS.replace(".", "*.")))}
        self.damaged_journals += [name for name, (_, damaged_lines) in lists.items() if damaged_lines]
        yield from heapq.merge(*(events for events, _ in lists.values()), key=lambda e: e.get("edited_utc_ns", 0))


def _list_files(directory: Path, preloaded_files: Mapping[Path, TakeFile], *, signals: bool) -> list[TakeFile]:
    """The signal files, or all other MCAP files, with their current sizes."""
    files = []
    for path in sorted(directory.glob("*/*.mcap"), key=lambda path: (_number(path), path)):
        is_signals = layout.series_of(path) == layout.SIGNALS
        if is_signals == signals and not path.name.startswith("."):
            file = TakeFile.from_path(path)
            preloaded = preloaded_files.get(path, file)
            is_unchanged = (preloaded.size_bytes, preloaded.modified_s) == (file.size_bytes, file.modified_s)
            files.append(preloaded if is_unchanged else file)
    return files


def _count_raw_frames(contents: Contents) -> int:
    return sum(stream.stamps().uncompressed_frames for stream in contents.streams)


def _number(path: Path) -> int:
    number = path.stem.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()

"""An opened take: a mapping from "<device>/<stream>" to its streams."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigrec.errors import InputError
from rigrec.model.batch import Record
from rigrec.model.names import without_credentials
from rigrec.reader.cache import Cache
from rigrec.reader.folder import Folder, TakeFile
from rigrec.reader.location import locate
from rigrec.reader.outline import Outline, Span, build_outline
from rigrec.reader.packets import parse_descriptor
from rigrec.reader.placement import DevicePlacer, Placement
from rigrec.reader.segments import Segment, segments
from rigrec.reader.stream import Stream
from rigrec.reader.values import BatchSource

if TYPE_CHECKING:
    import pandas

# The events that placements depend on. Labels and notes leave the cache valid.
_PLACING = (
    *("opened", "start", "pause", "resume", "stop", "closed", "left", "stream", "outage", "outage_over"),
    *("file_opened", "file_closed", "delay", "redacted"),
)
_RECORDING_IDLE_S = 5.0
# Each thread holds all the timestamps of one device, and more threads mostly wait for the GIL.
_MAX_PLACING_THREADS = 4


class UnknownStreamError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would quote the whole message


class Session(Mapping[str, Stream]):
    """A snapshot: open a take that is still recording again to see more of it."""

    def __init__(self, path: str | os.PathLike[str], *, preloaded_files: Mapping[Path, TakeFile] | None = None) -> None:
        try:
            self.path = locate(path)
            self.folder = Folder(self.path, preloaded_files)
            self._opened: Record = next(iter(self.folder.of_kind("opened")), {})
            self._placements: dict[str, Placement] = {}
            self._cache = self._new_cache()
            if cached := self._cache.load("outline"):
                self.outline = Outline.from_cache(*cached)
            else:
                self.outline = build_outline(self.folder)
                self._cache.store("outline", *self.outline.cached())
        except OSError as error:
            raise InputError(
                without_credentials(f"cannot read {error.filename or path}: {error.strerror or error}.")
            ) from None

    def __repr__(self) -> str:
        return f"<Session {self.path}: {self.state}, {self.duration_s:.1f} s, {len(self)} streams>"

    def __getitem__(self, name: str) -> Stream:
        if name not in self._homes:
            close = get_close_matches(str(name), list(self), n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(self)}."
            raise UnknownStreamError(f"the take has no stream {name!r}. {self._missing_hosts_hint()}{hint}")
        home, its_name, _ = self._homes[name]
        return Stream(self, name, parse_descriptor(home.outline.descriptors[its_name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def take_id(self) -> str:
        return self._named("id", "")

    @property
    def participant(self) -> str:
        return self._named("participant", self.path.absolute().parent.name.removeprefix("sub-"))

    @property
    def session(self) -> str:
        return self._named("session", self.path.absolute().name.removeprefix("ses-"))

    @property
    def rig(self) -> str:
        return str(self._opened.get("rig", ""))

    @property
    def devices(self) -> dict[str, dict[str, Any]]:
        """Each device's table in the rig file, whether or not it delivered."""
        return {name: dict(table) for name, table in self._opened.get("devices", {}).items()}

    @property
    def started_ns(self) -> int:
        """UTC of time 0."""
        return self.outline.started_ns

    @property
    def duration_s(self) -> float:
        return self.outline.duration_s

    @property
    def pauses(self) -> list[Span]:
        return [(start_s, min(stop_s, self.duration_s)) for start_s, stop_s in self.outline.pauses]

    @property
    def state(self) -> str:
        """closed, recording, or interrupted."""
        if self.folder.closed_hosts == self.folder.hosts:
            return "closed"
        return "recording" if abs(self.folder.idle_s) < _RECORDING_IDLE_S else "interrupted"

    @property
    def missing_hosts(self) -> list[str]:
        """Hosts of the rig whose folders are not here, and whose streams are therefore not either."""
        return [host for host in self._opened.get("hosts", ()) if host not in self.folder.hosts]

    def events(self, *kinds: str) -> list[Record]:
        """The journals' events, or those of some kinds, each with `time_s` (None if it has no time)."""
        found = self.folder.of_kind(*kinds) if kinds else self.folder.events
        return [event | {"time_s": self.outline.time_of(event)} for event in found]

    def segments(
        self, level: int | str | None = None, label: str | None = None, track: str | None = None
    ) -> list[Segment]:
        """The labelled stretches, each of which cuts every stream. See docs/study.md."""
        return segments(self, level, label, track)

    def resample(self, streams: Sequence[str], rate_hz: float = 400, **options: Any) -> pandas.DataFrame:
        """One aligned table, low-pass filtered before thinning, with NaN in gaps. See docs/analysis.md."""
        from rigrec.reader.resample import resample

        return resample(self, streams, rate_hz, **options)

    def placement(self, name: str) -> Placement:
        if name not in self._placements:
            home, its_name, merge = self._homes[name]
            if merge:
                self._placements[name] = _moved(home.placement(its_name), merge["offset_s"], merge["rate"])
            elif not self._load_cached_placement(name):
                self._place_device(name.partition("/")[0])
        return self._placements[name]

    def load_placements(self, names: Iterable[str]) -> None:
        """Compute the placements of these streams now, with the devices in parallel."""
        own_names = [name for name in names if name in self.outline.descriptors and name not in self._placements]
        uncached_names = [name for name in own_names if not self._load_cached_placement(name)]
        # The devices with the most streams first, so that the threads finish at about the same time.
        stream_counts = Counter(name.partition("/")[0] for name in uncached_names)
        devices = [device for device, _ in stream_counts.most_common()]
        if devices:
            self.folder.evidence  # noqa: B018  (reads the signal files, which the threads share, once)
            with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_PLACING_THREADS), "place") as pool:
                list(pool.map(self._place_device, devices))

    def get_batch_source(self, name: str) -> BatchSource:
        home, its_name, _ = self._homes[name]
        return BatchSource(home.folder.files, self.placement(name).batches, topic=its_name.partition("~")[0])

    def note_damage(self, name: str, file: TakeFile, offset: int) -> None:
        """Check the rest of that file too, and place every stream afresh."""
        home = self._homes[name][0]
        home.folder.note_damage(file, [(offset, 1), *((found.offset, found.length) for found in file.check())])
        home._cache = home._new_cache()
        home._placements.clear()
        self._placements.clear()

    @cached_property
    def _homes(self) -> dict[str, tuple[Session, str, Record | None]]:
        """For each stream: the take that holds it, its name there, and how that take was merged into this."""
        homes: dict[str, tuple[Session, str, Record | None]] = {n: (self, n, None) for n in self.outline.descriptors}
        for merge in {event["prefix"]: event for event in self.folder.of_kind("merged")}.values():
            if merge["offset_s"] is not None:
                try:
                    other = Session(self.path / merge["folder"])
                except InputError:  # this take's own streams must stay readable
                    warnings.warn(
                        f"the merged take {merge['folder']} is missing, and its streams with it.", stacklevel=2
                    )
                    continue
                homes |= {f"{merge['prefix']}.{name}": (other, name, merge) for name in other.outline.descriptors}
        return homes

    def _load_cached_placement(self, name: str) -> bool:
        if cached := self._cache.load(name):
            self._placements[name] = Placement.from_cache(*cached)
        return cached is not None

    def _place_device(self, device: str) -> None:
        placer = DevicePlacer(self.folder, self.outline, device)
        for name in placer.live:
            self._placements[name] = placer.place(name)
            self._cache.store(name, *self._placements[name].cached())

    def _new_cache(self) -> Cache:
        return Cache(self.path, self.folder.key(*_PLACING), writable=self.folder.is_local and self.state != "recording")

    def _named(self, key: str, default: str) -> str:
        names = [event["take"] for event in self.folder.of_kind("opened", "relabelled")]
        return str(names[-1].get(key, default)) if names else default

    def _missing_hosts_hint(self) -> str:
        return "".join(
            f"The folder of host {host} is missing: copy it into {self.path}. " for host in self.missing_hosts
        )


def _moved(placement: Placement, offset_s: float, rate: float) -> Placement:
    held = replace(
        placement.held,
        start_s=placement.held.start_s * rate + offset_s,
        period_s=placement.held.period_s * rate,
    )
    gaps = [replace(gap, start=gap.start * rate + offset_s, stop=gap.stop * rate + offset_s) for gap in placement.gaps]
    return replace(placement, held=held, gaps=gaps)


def open(path: str | os.PathLike[str]) -> Session:
    """Open a session's folder, or the URL of an archived one. It may still be recording, or have been cut short."""
    session = Session(path)
    if session.missing_hosts:
        warnings.warn(session._missing_hosts_hint().strip(), stacklevel=2)
    for event in session.folder.of_kind("freed"):
        warnings.warn(f"the files of host {event['host']} were moved to {event['url']}. Open that.", stacklevel=2)
    return session

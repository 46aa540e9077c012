"""One take on one host: its timed events, and which batches they let through to the disk."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rigrec.daemon.disk import DiskQueue
from rigrec.daemon.history import VideoGroups
from rigrec.model.batch import Batch, Record
from rigrec.model.stream import StreamInfo

CONTROL_KINDS = ("start", "pause", "resume", "stop")
# Live estimates of sample times are rough, so a little more is stored and the reader cuts exactly.
_PAUSE_MARGIN_NS = 50_000_000
# Wide enough for a link's constant delay to be measured, and corrected, after the take.
STOP_MARGIN_NS = 250_000_000


@dataclass(frozen=True)
class TakeName:
    id: str
    participant: str
    session: str


class Take:
    def __init__(self, name: TakeName, folder: Path, disk: DiskQueue, opened_ns: int) -> None:
        self.name, self.folder, self.disk, self.opened_ns = name, folder, disk, opened_ns
        self.controls: list[Record] = []
        self.annotations: list[Record] = []
        self.started_ns: int | None = None
        self.paused_ns: int | None = None
        self.stopped_ns: int | None = None
        self.is_resuming = False
        self._ended_pauses_ns: list[tuple[int, int]] = []
        self._groups = VideoGroups()

    @property
    def state(self) -> str:
        if self.stopped_ns is not None:
            return "draining"
        if self.paused_ns is not None:
            return "paused"
        return "starting" if self.started_ns is None else "recording"

    def apply(self, control: Record, local_ns: int) -> None:
        """`local_ns` is the event's time on this host's clock."""
        self.controls.append(control)
        if control["kind"] == "start":
            self.started_ns = local_ns
        elif control["kind"] == "stop":
            self.stopped_ns = local_ns
        else:
            if control["kind"] == "resume" and self.paused_ns is not None:
                self._ended_pauses_ns.append((self.paused_ns + _PAUSE_MARGIN_NS, local_ns - _PAUSE_MARGIN_NS))
            self.paused_ns = local_ns if control["kind"] == "pause" else None
            self.is_resuming = False

    def find_ended_pause(self, host_ns: int) -> int | None:
        """The start of the pause that contains `host_ns`, if it has ended, without its margins."""
        for start_ns, end_ns in reversed(self._ended_pauses_ns):
            if host_ns > start_ns:
                return start_ns if host_ns < end_ns else None
        return None

    def put(self, info: StreamInfo, batch: Batch) -> None:
        for entry in self._groups.release_stream(batch.stream):
            self.disk.put(*entry)
        self.disk.put(info, batch)

    def put_unless_cut(self, info: StreamInfo, batch: Batch, began_ns: int) -> None:
        """Keeps only the stamps of a batch that began within a pause or after the stop."""
        if self.paused_ns is not None and not self.is_resuming:
            is_cut = began_ns > self.paused_ns + _PAUSE_MARGIN_NS
        else:
            is_cut = self.stopped_ns is not None and began_ns > self.stopped_ns + 2 * STOP_MARGIN_NS
        if is_cut:
            self.put_timestamps(info, batch)
        else:
            self.disk.put(info, batch)

    def put_timestamps(self, info: StreamInfo, batch: Batch) -> None:
        for entry in self._groups.hold_back(info, batch):
            self.disk.put(*entry)

    def directive(self) -> dict[str, Any]:
        """All that another host needs to do as this one does."""
        return {"name": asdict(self.name), "controls": list(self.controls)}

"""What is kept between takes: clock evidence, and values only where the next take needs them."""

from collections import deque
from collections.abc import Iterator

from rigrec.daemon.waiting import SECOND_NS
from rigrec.model.batch import IDLE, Batch, Record
from rigrec.model.stream import StreamInfo

_AGE_NS = 600 * SECOND_NS
_STAMPS_BYTES = 8 * 2**20
_MAX_GROUP_FRAMES = 600

Entry = tuple[StreamInfo, Batch]


class History:
    def __init__(self, pre_roll_s: float, pre_roll_bytes: int) -> None:
        self._pre_roll_ns, self._pre_roll_bytes = round(pre_roll_s * 1e9), pre_roll_bytes
        self._stamps: deque[Entry] = deque()
        self._rolling: deque[Entry] = deque()
        self._stamps_bytes = self._rolling_bytes = 0
        self._records: deque[Record] = deque()
        self._groups = VideoGroups()

    def add(self, info: StreamInfo, batch: Batch) -> None:
        now_ns = batch.last_arrived_ns
        self._rolling.append((info, batch))
        self._rolling_bytes += batch.memory_bytes
        self._strip(now_ns - self._pre_roll_ns if self._pre_roll_ns else 2**63)
        while self._stamps and (
            self._stamps_bytes > _STAMPS_BYTES or self._stamps[0][1].last_arrived_ns < now_ns - _AGE_NS
        ):
            self._stamps_bytes -= self._stamps.popleft()[1].memory_bytes

    def add_record(self, record: Record) -> None:
        self._records.append(record)
        while self._records[0]["at_ns"] < record["at_ns"] - _AGE_NS:
            self._records.popleft()

    def hand_over(self, values_since_ns: int) -> tuple[list[Entry], list[Record]]:
        """Empty the history into a take. Records stay, as they serve the next take just as well."""
        self._strip(values_since_ns)
        entries = [*self._stamps, *self._groups.release(), *self._rolling]
        self._stamps.clear()
        self._rolling.clear()
        self._stamps_bytes = self._rolling_bytes = 0
        return entries, list(self._records)

    def _strip(self, before_ns: int) -> None:
        while self._rolling and (
            self._rolling[0][1].last_arrived_ns < before_ns or self._rolling_bytes > self._pre_roll_bytes
        ):
            entry = self._rolling.popleft()
            self._rolling_bytes -= entry[1].memory_bytes
            for old in self._groups.hold_back(*entry):
                self._stamps.append(old)
                self._stamps_bytes += old[1].memory_bytes


class VideoGroups:
    """Video decodes only from a keyframe, so the frames since the last one are held while nothing is stored."""

    def __init__(self) -> None:
        self._held: dict[str, list[Entry]] = {}

    def hold_back(self, info: StreamInfo, batch: Batch) -> list[Entry]:
        """Takes a batch that is not to be stored, and returns those whose values can now go."""
        done = [(info, batch)]
        if info.kind == "video":
            held = self._held.setdefault(batch.stream, [])
            if not batch.keyframe and len(held) < _MAX_GROUP_FRAMES:
                held.append((info, batch))
                return []
            done, self._held[batch.stream] = held, done
        return [(its_info, its_batch.without_data(IDLE)) for its_info, its_batch in done]

    def release_stream(self, stream: str) -> list[Entry]:
        return self._held.pop(stream, [])

    def release(self) -> Iterator[Entry]:
        while self._held:
            yield from self._held.popitem()[1]

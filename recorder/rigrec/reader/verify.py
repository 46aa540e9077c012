"""Checks every byte of a take that a checksum covers."""

from dataclasses import dataclass, field

from rigrec.reader.folder import Folder, TakeFile
from rigrec.reader.values import map_prefetched
from rigrec.storage import layout
from rigrec.storage.checksums import verify_file_checksums


@dataclass
class Verification:
    files: int = 0
    size_bytes: int = 0
    problems: list[str] = field(default_factory=list)
    unclosed: list[str] = field(default_factory=list)
    """Files that a crash left without an index. They read all the same."""


def verify(folder: Folder) -> Verification:
    """What it finds is listed as gaps from then on."""
    result = Verification(len(folder.files), sum(file.size_bytes for file in folder.files))
    result.problems += [f"{name} is missing, damaged or cut short" for name in folder.damaged_journals]
    closed = {f"{event['host']}/{event['file']}": event for event in folder.of_kind("file_closed")}
    expected = {f"{event['host']}/{event['file']}" for event in folder.of_kind("file_opened", "file_closed")}
    for event in folder.of_kind("freed"):
        expected -= {name for name in expected if name.startswith(f"{event['host']}/")}
        result.problems.append(f"the files of host {event['host']} were moved to {event['url']}. Verify them there")
    result.problems += [f"{name} is missing" for name in sorted(expected - {file.name for file in folder.files})]
    for host in {host for event in folder.of_kind("opened") for host in event["hosts"]} - set(folder.hosts):
        result.problems.append(f"the folder of host {host} is missing")

    for file, is_sound in zip(folder.files, map_prefetched(is_whole, folder.files), strict=True):
        if is_sound or is_whole(file.reload()):  # compaction may have replaced it meanwhile
            continue
        damage, closing = file.check(), closed.get(file.name)
        if closing is None and not file.contents.indexed and not layout.is_refill(file.series):
            result.unclosed.append(file.name)
            damage = [found for found in damage if not found.is_tail]
        elif closing and closing["size_bytes"] != file.size_bytes:
            result.problems.append(
                f"{file.name} has {file.size_bytes} bytes, but was closed with {closing['size_bytes']}"
            )
        elif not damage:
            result.problems.append(f"{file.name} is damaged outside its chunks; its samples are whole")
        result.problems += [
            f"{file.name}: {found.length} bytes from byte {found.offset} are damaged" for found in damage
        ]
        if damage:
            folder.note_damage(file, [(found.offset, found.length) for found in damage])
    return result


def is_whole(file: TakeFile) -> bool:
    return verify_file_checksums(file.path, file.size_bytes)

"""The cause "damaged" is given only in a take in which `verify` finds damage."""

import os
from pathlib import Path

import numpy as np
import pytest
from takes import ZERO_NS, batches, write_take

import rigrec
from rigrec.model.batch import IDLE
from rigrec.model.stream import Counter, DeviceClock, StreamInfo
from rigrec.reader.verify import verify
from rigrec.storage.journal import journal_line, read_journal

INDEXES = np.arange(1000)
SIGNAL = StreamInfo("x", dtype="int64", rate_hz=100, clock=DeviceClock(100), counter=Counter())
AUDIO = StreamInfo("x", kind="audio", dtype="int64", rate_hz=100, clock=DeviceClock(100), counter=Counter())


def make_entries(info):
    """100 batches of 10 packets."""
    return list(batches(info, 0.005 + INDEXES / 100, INDEXES, INDEXES, INDEXES))


def get_causes(path):
    return [gap.cause for gap in rigrec.open(path)["d/x"].gaps]


def get_problems(path):
    return verify(rigrec.open(path).folder).problems


def test_overflow_record_is_found_after_many_idle_packets(tmp_path):
    """As when a host sheds batches directly after a pause."""
    entries = make_entries(SIGNAL)
    entries[20:50] = [(info, batch.without_data(IDLE)) for info, batch in entries[20:50]]
    del entries[50:60]
    record = {"kind": "lost", "at_ns": ZERO_NS, "cause": "overflow", "stream": "d/x", "run": 1, "first": 600}
    write_take(tmp_path, entries, 9.99, records=[record])
    assert (get_causes(tmp_path), get_problems(tmp_path)) == (["overflow"], [])


def test_batches_that_were_never_written_are_not_damage(tmp_path):
    entries = make_entries(SIGNAL)
    del entries[50:60]
    write_take(tmp_path, entries, 9.99)
    assert (get_causes(tmp_path), get_problems(tmp_path)) == (["not stored"], [])


def test_dropout_next_to_reordered_packets_is_a_dropout(tmp_path):
    indexes = np.r_[0:303, 304, 303, 330:1000]
    arrived_s = np.maximum.accumulate(0.005 + indexes / 100)
    write_take(tmp_path, batches(SIGNAL, arrived_s, indexes, indexes, indexes), 9.99)
    assert set(get_causes(tmp_path)) == {"dropout"}


def test_unsynced_media_after_a_power_cut_is_not_damage(tmp_path):
    """The signals file, which holds the timestamps, can reach the disk before the media file."""
    write_take(tmp_path, make_entries(AUDIO), 9.99)
    media_path = tmp_path / "local" / "media-d-0001.mcap"
    os.truncate(media_path, media_path.stat().st_size // 2)
    assert get_causes(tmp_path) == ["damaged"]
    assert get_problems(tmp_path)

    journal_path = tmp_path / "local" / "journal.jsonl"
    events, _ = read_journal(journal_path)
    kept = [event for event in events if (event["kind"], event.get("file")) != ("file_closed", media_path.name)]
    journal_path.write_bytes(b"".join(map(journal_line, kept)))
    os.truncate(media_path, media_path.stat().st_size - 1)
    assert (get_causes(tmp_path), get_problems(tmp_path)) == (["not stored"], [])


@pytest.mark.parametrize("call_count", range(1, 6))
@pytest.mark.parametrize("info", [SIGNAL, AUDIO], ids=["signal", "audio"])
@pytest.mark.parametrize("rotate_s", [6, 60])
def test_files_closed_while_the_take_is_being_opened_are_not_damage(tmp_path, monkeypatch, info, rotate_s, call_count):
    """The writer finishes the take after the reader's first `call_count` file system calls."""
    directory = write_take(tmp_path, make_entries(info), 5, rotate_s=rotate_s).path / "local"
    final_contents = {path: path.read_bytes() for path in directory.iterdir()}
    for path, content in final_contents.items():
        if path.stem.endswith("0002"):
            path.unlink()
        elif path.suffix == ".mcap":
            path.write_bytes(content[: len(content) // 3])
        else:
            path.write_bytes(content[: content.rindex(b"\n", 0, content.index(b"file_closed")) + 1])

    calls = []

    def count_calls(method):
        def call(path, *arguments, **options):
            result = method(path, *arguments, **options)
            calls.append(path)
            if len(calls) == call_count:
                for final_path, final_content in final_contents.items():
                    final_path.write_bytes(final_content)
            return result

        return call

    for name in ("glob", "stat", "read_bytes"):
        monkeypatch.setattr(Path, name, count_calls(getattr(Path, name)))
    causes = get_causes(tmp_path)
    assert len(calls) >= call_count
    assert not set(causes) & {"damaged", "file missing", "not stored"}

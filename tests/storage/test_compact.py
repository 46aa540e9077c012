"""`rigrec compact`, alone and beside the other things that happen to a take."""

import errno
import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import cli, cli_json, write_rig
from lab_drivers import sample
from mcap.reader import make_reader
from slow_encoder import SLOW_ZOO, assert_frames_exact, count_raw_frames

import rigrec
from rigrec.jobs.compact import Compaction
from rigrec.reader.verify import verify
from rigrec.storage import layout
from rigrec.storage.codecs import ImageEncoder

# Exits without any cleanup just before the Nth call that changes the disk. Only every 40th chunk write counts.
KILLED_COMPACTION = """
import itertools, os, sys
from pathlib import Path
from rigrec.jobs.compact import Compaction

calls, writes = itertools.count(), itertools.count()

def wrap(name, function):
    def call(*arguments, **options):
        if (name != "pwritev" or next(writes) % 40 == 39) and next(calls) == int(sys.argv[2]):
            os._exit(9)
        return function(*arguments, **options)
    setattr(os, name, call)

for name in ("pwritev", "fsync", "utime", "replace", "unlink"):
    wrap(name, getattr(os, name))
Compaction(Path(sys.argv[1])).run()
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    rig = write_rig(tmp_path_factory.mktemp("compact"), {"zoo": SLOW_ZOO})
    return rigrec.open(cli("record", rig, "-p", "1", "-s", "1", "--duration", "2").stdout.splitlines()[-1]).path


@pytest.fixture
def directory(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "data/sub-1/ses-1")


@pytest.fixture
def media_path(directory):
    return directory / "local/media-zoo-0001.mcap"


def test_compaction_keeps_every_frame_and_time(directory, media_path):
    before = rigrec.open(directory)
    times_s = {name: stream.times() for name, stream in before.items()}
    raw_frames, size_bytes = count_raw_frames(before), media_path.stat().st_size
    result = cli_json("compact", directory)
    assert (result["compacted_frames"], result["raw_frames"]) == (raw_frames, 0)
    assert result["saved_bytes"] == size_bytes - media_path.stat().st_size > 0

    after = rigrec.open(directory)
    assert_frames_exact(after)
    assert all(np.array_equal(stream.times(), times_s[name]) for name, stream in after.items())
    assert np.array_equal(after["zoo/audio"].read()[1], before["zoo/audio"].read()[1])
    assert not list(directory.glob("local/.*"))
    cli("verify", directory)
    assert cli("compact", directory).stdout == "No raw frames are left.\n"


def test_raw_frames_are_standard_mcap(directory, media_path):
    with media_path.open("rb") as file:
        topics = [channel.topic for _, channel, _ in make_reader(file, validate_crcs=True).iter_messages()]
    assert topics.count("zoo/depth") >= len(rigrec.open(directory)["zoo/depth"])


def test_kill_at_any_point_loses_nothing(recorded, tmp_path):
    for kill_index in itertools.count():
        directory = shutil.copytree(recorded, tmp_path / str(kill_index))
        exit_code = subprocess.run([sys.executable, "-c", KILLED_COMPACTION, directory, str(kill_index)]).returncode
        session = rigrec.open(directory)
        assert_frames_exact(session)
        assert verify(session.folder).problems == []
        assert Compaction(directory).run().raw_frames == 0
        assert not list(directory.glob("local/.*"))
        if exit_code != 9:
            break
    assert exit_code == 0
    assert kill_index > 8


def test_frame_that_decodes_differently_keeps_the_original(directory, media_path, monkeypatch):
    encode, calls = ImageEncoder.encode, itertools.count()

    def encode_one_wrongly(encoder, image):
        if next(calls) == 20:
            image.view(np.uint8).flat[-1] ^= 1
        return encode(encoder, image)

    monkeypatch.setattr(ImageEncoder, "encode", encode_one_wrongly)
    original = media_path.read_bytes()
    result = Compaction(directory).run()
    assert "read back differently" in result.problems[0]
    assert (result.compacted_frames, media_path.read_bytes()) == (0, original)
    assert result.raw_frames > 0


def test_full_disk_keeps_the_original(directory, media_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original = media_path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left" in Compaction(directory).run().problems[0]
    assert media_path.read_bytes() == original
    assert not (directory / "local" / layout.REWRITE_TEMP).exists()


def test_damaged_raw_frame_is_a_gap_and_its_file_is_left(directory, media_path):
    content = bytearray(media_path.read_bytes())
    numbers = rigrec.open(directory)["zoo/number"].read()[1][:, 0].tolist()
    offset = max(content.find(sample("depth", number).tobytes()) for number in numbers[:-1])
    content[offset + 1000] ^= 1
    media_path.write_bytes(content)
    assert "are damaged" in cli("compact", directory, code=3).stdout
    assert media_path.read_bytes() == content
    cli("verify", directory, code=1)
    assert [(gap.cause, gap.lost) for gap in rigrec.open(directory)["zoo/depth"].gaps] == [("damaged", 1)]


def test_compaction_waits_for_a_take_and_starts_the_file_again(directory, monkeypatch):
    monkeypatch.setattr("rigrec.jobs.compact._BUSY_POLL_INTERVAL_S", 0)
    polls, messages, temp_files_while_waiting = itertools.count(), [], []

    def is_busy():
        index = next(polls)
        if index == 31:
            temp_files_while_waiting.extend(directory.glob(f"*/{layout.REWRITE_TEMP}"))
        return index in (30, 31)

    assert Compaction(directory, is_busy=is_busy, log=messages.append).run().raw_frames == 0
    assert [message.split()[0] for message in messages] == ["compacting", "waiting", "compacting"]
    assert temp_files_while_waiting == []


@pytest.mark.parametrize("has_read", [False, True])
def test_open_session_reads_on_after_compaction(directory, has_read):
    session = rigrec.open(directory)
    if has_read:
        assert_frames_exact(session)
    Compaction(directory).run()
    assert_frames_exact(session)
    assert len(session["zoo/audio"].read()[1]) == len(session["zoo/number"])
    assert verify(session.folder).problems == []
    assert not rigrec.open(directory)["zoo/depth"].gaps


def test_redaction_erases_raw_frames_and_an_interrupted_compaction(directory, media_path):
    session = rigrec.open(directory)
    erased = [sample("depth", number).tobytes() for number in session["zoo/number"].read(1, 1.5)[1][:, 0].tolist()]
    assert any(frame in media_path.read_bytes() for frame in erased)
    assert_frames_exact(session)
    shutil.copy(media_path, directory / "local" / layout.REWRITE_TEMP)
    cli("redact", directory, "--from", "1", "--to", "1.5", "--yes")
    stored = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
    assert not any(frame in stored for frame in erased)
    with pytest.raises(rigrec.RigrecError, match="Open the take again"):
        session["zoo/depth"].read()

    assert cli_json("compact", directory)["compacted_frames"] > 0
    assert_frames_exact(rigrec.open(directory))


def test_archive_takes_raw_frames_and_then_their_compacted_file(directory, tmp_path):
    copy = tmp_path / "archive/sub-1/ses-1"
    cli("archive", directory, tmp_path / "archive")
    assert count_raw_frames(rigrec.open(copy)) > 0
    assert_frames_exact(rigrec.open(copy))
    cli("compact", directory)
    cli("archive", directory, tmp_path / "archive", "--free")
    assert count_raw_frames(rigrec.open(copy)) == 0
    assert_frames_exact(rigrec.open(copy))
    cli("verify", copy)
    assert "Could not check host local" in cli("compact", directory).stdout

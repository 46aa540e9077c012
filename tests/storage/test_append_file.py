"""Direct I/O writes the same bytes as buffered I/O, on file systems with and without it."""

import errno
import fcntl
import os
import random
import subprocess
import sys

import pytest
from harness import need, need_program
from hypothesis import given
from hypothesis import strategies as st

from rigrec.storage.append_file import AppendFile, create_staging_buffer

STAGING_BYTES = 4 * 4096
PART_SIZES = st.integers(0, 3 * STAGING_BYTES) | st.sampled_from([0, 1, 4095, 4096, 4097, STAGING_BYTES])


def create_direct_file(path):
    output = AppendFile(path, create_staging_buffer()[:STAGING_BYTES])
    need(output.is_direct, "a temporary directory on a file system with O_DIRECT")
    return output


@given(st.lists(st.lists(PART_SIZES, max_size=4), max_size=6))
def test_file_holds_every_append_followed_only_by_zeros(tmp_path_factory, appends):
    path, generator, expected = tmp_path_factory.mktemp("append") / "file", random.Random(0), b""
    output = create_direct_file(path)
    with output.file:
        for sizes in appends:
            parts = [generator.randbytes(size) for size in sizes]
            output.append(parts)
            expected += b"".join(parts)
            assert path.read_bytes() == expected + bytes(-len(expected) % 4096)
        output.end_direct_io()
        output.append([b"end"])
    assert path.read_bytes() == expected + b"end"


def test_short_writes_and_many_parts_are_completed(tmp_path, monkeypatch):
    write = os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda file, parts, offset: write(file, [b"".join(parts)[:7]], offset))
    parts = [b"%010d" % index for index in range(3000)]
    output = AppendFile(tmp_path / "file")
    with output.file:
        output.append(parts)
    assert (tmp_path / "file").read_bytes() == b"".join(parts)


def test_failed_append_leaves_the_earlier_content(tmp_path, monkeypatch):
    write = os.pwritev

    def write_until_full(file, parts, offset):
        if offset >= STAGING_BYTES:
            raise OSError(errno.ENOSPC, "full")
        return write(file, parts, offset)

    output = create_direct_file(tmp_path / "file")
    with output.file:
        output.append([b"a" * 5000])
        with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
            patch.setattr(os, "pwritev", write_until_full)
            output.append([b"b" * 3 * STAGING_BYTES])
        assert (tmp_path / "file").read_bytes() == b"a" * 5000
        output.append([b"c"])
        output.end_direct_io()
    assert (tmp_path / "file").read_bytes() == b"a" * 5000 + b"c"


def test_rejected_direct_write_goes_through_the_page_cache(tmp_path, monkeypatch):
    write = os.pwritev

    def reject_direct(file, parts, offset):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_DIRECT:
            raise OSError(errno.EINVAL, "alignment")
        return write(file, parts, offset)

    output = create_direct_file(tmp_path / "file")
    with output.file:
        output.append([b"a" * 5000])
        monkeypatch.setattr(os, "pwritev", reject_direct)
        output.append([b"b"])
    assert (tmp_path / "file").read_bytes() == b"a" * 5000 + b"b"


def test_file_system_without_direct_io_is_written(tmp_path):
    program = (
        "from pathlib import Path; from rigrec.storage.append_file import *; "
        "output = AppendFile(Path('file'), create_staging_buffer()); output.append([b'abc']); "
        "print(output.is_direct, Path('file').read_bytes())"
    )
    script = 'mount -t ramfs none "$1" && cd "$1" && echo mounted && exec "$2" -c "$3"'
    command = [need_program("unshare"), "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    lines = subprocess.run([*command, tmp_path, sys.executable, program], stdout=subprocess.PIPE).stdout.splitlines()
    need(lines, "permission to make a mount namespace")
    assert lines == [b"mounted", b"False b'abc'"]

"""Preloading changes when files are read, and never the result."""

import os
import shutil

import numpy as np
import pytest
from takes import batches, write_take

from rigrec.model.stream import Counter, StreamInfo
from rigrec.reader.check import check_take
from rigrec.reader.preloader import Preloader
from rigrec.reader.session import Session


@pytest.fixture
def directory(tmp_path):
    indexes = np.arange(1000)
    info = StreamInfo("x", dtype="int64", rate_hz=100, counter=Counter())
    write_take(tmp_path, batches(info, 0.005 + indexes / 100, indexes, counter=indexes), 9.99, rotate_s=3)
    return tmp_path


def preload_files(directory, **options):
    preloader = Preloader(directory / "local", **options)
    for path in preloader.find_closed_files():
        preloader.load_file(path)
    return preloader.files


def check_without_cache(directory, preloaded_files=None):
    shutil.rmtree(directory / ".cache")
    return check_take(Session(directory, preloaded_files=preloaded_files))


def test_preloaded_files_are_used_and_give_the_same_result(directory):
    files = preload_files(directory)
    assert len(files) == 4
    assert all(file is files[file.path] for file in Session(directory, preloaded_files=files).folder.files)
    check = check_without_cache(directory, files)
    assert check == check_without_cache(directory)
    assert check["streams"]["d/x"]["completeness"] == "complete"


@pytest.mark.parametrize("change_file", [os.unlink, lambda path: os.truncate(path, 2000)], ids=["removed", "truncated"])
def test_file_that_changed_after_preloading_is_read_again(directory, change_file):
    files = preload_files(directory)
    change_file(directory / "local" / "signals-0002.mcap")
    check = check_without_cache(directory, files)
    assert check == check_without_cache(directory)
    assert check["streams"]["d/x"]["completeness"] == "incomplete"


def test_preloading_ends_at_its_memory_budget(directory):
    assert [path.name for path in preload_files(directory, budget_bytes=1)] == ["signals-0001.mcap"]

"""Erasure says "Erased" only where it found the data and erased it."""

import shutil
import socket

import pytest
from harness import cli, cli_json, counter, wait_for, write_rig

import rigrec
from rigrec.storage.journal import append_edit


@pytest.fixture
def directory(tmp_path):
    rig = write_rig(tmp_path, {"a": counter()})
    return rigrec.open(cli("record", rig, "-p", "1", "-s", "1", "--duration", "2").stdout.splitlines()[-1]).path


@pytest.mark.timeout(300)
def test_host_without_its_disk_is_not_reported_as_erased(serve, tmp_path):
    hosts = {}
    for name in "ab":
        with socket.create_server(("127.0.0.1", 0)) as server:
            hosts[f"hosts.{name}"] = {"address": f"127.0.0.1:{server.getsockname()[1]}", "data_dir": name}
    rig = write_rig(tmp_path, {"x": counter(host="a"), "y": counter(host="b")}, tables=hosts)
    cli("keygen", rig)
    leader = serve(rig, host="a")
    serve(rig, host="b")
    leader.wait_state("y", "streaming")
    leader.client.start("07", "1")
    leader.wait_recorded(2)
    directory = leader.client.stop()["folder"]
    wait_for(lambda: not leader.client.status()["last_take"]["provisional"])

    (tmp_path / "b").rename(tmp_path / "unmounted")
    output = cli("redact", directory, "--from", "0.5", "--to", "1.5", "--yes", code=3).stdout
    assert "host b, where" in output
    assert "Erased" not in output
    (tmp_path / "b").mkdir()  # an empty mount point
    for _ in range(2):  # the second time, the leader's own take is gone
        output = cli("withdraw", "07", "--yes", code=3).stdout
        assert "holds no take of participant 07" in output
        assert "Erased" not in output

    (tmp_path / "unmounted").replace(tmp_path / "b")
    assert "Erased everything" in cli("withdraw", "07", "--yes").stdout
    assert not (tmp_path / "b/sub-07").exists()


def test_freed_take_is_erased_only_once_its_archive_is(directory, tmp_path):
    archive = tmp_path / "archive"
    copy = archive / "sub-1/ses-1"
    span = ["--from", "0.5", "--to", "1.5", "--yes"]
    cli("archive", directory, archive, "--free")
    assert f"moved to {copy}" in cli("redact", directory, *span, code=3).stdout
    cli("archive", directory, archive)
    assert [entry["erased"] for entry in cli_json("info", copy)["redacted"]] == [False]

    cli("redact", copy, *span)
    assert "Erased" in cli("redact", directory, *span).stdout


def test_archiving_again_removes_erased_calibration_and_counts_as_archived(directory, tmp_path):
    archive = tmp_path / "archive"
    (directory / "local/calibration").mkdir()
    (directory / "local/calibration/rest.npz").write_bytes(b"raw samples")
    step = {"step": "rest", "passed": True, "time_s": 1.0, "seconds": 0.2, "streams": {}, "raw": {"a": "rest.npz"}}
    append_edit(directory, "calibration", host="local", **step)
    cli("archive", directory, archive)
    assert list(archive.rglob("rest.npz"))

    def get_unarchived_hosts():
        return cli_json("study", "--data-dir", directory.parent.parent)["takes"][0]["not_archived"]

    cli("redact", directory, "--from", "0.5", "--to", "1.5", "--yes")
    assert get_unarchived_hosts() == ["local"]
    cli("archive", directory, archive)
    assert not list(archive.rglob("rest.npz"))
    assert get_unarchived_hosts() == []


@pytest.mark.parametrize(("parent_mode", "group_bits"), [(0o770, 0o060), (0o700, 0o040)])
def test_operators_files_are_as_writable_for_the_group_as_the_take(directory, tmp_path, parent_mode, group_bits):
    shutil.rmtree(directory / ".cache")
    directory.chmod(parent_mode)
    cli("export", directory, "--format", "csv", "--out", tmp_path / "export", umask=0o022)
    created = [directory / "edits.jsonl", directory / ".cache", *directory.glob(".cache/**/*")]
    assert {path.stat().st_mode & 0o067 for path in created} == {group_bits}

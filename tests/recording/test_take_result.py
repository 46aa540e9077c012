"""`stop` reports what is on disk, and says so when it has not checked that."""

import json
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from harness import cli, cli_json, counter, wait_for, write_rig

import rigrec

# Runs the CLI with a `stop` that does not wait for the check, which the test can then hold up or kill.
NO_WAIT_CLI = "import rigrec.cli, rigrec.daemon.recorder as r; r._VERDICT_S = 0; rigrec.cli.main()"
BLOCK_CHECK = """
import os, signal, sys
if "rigrec.daemon.review" in sys.orig_argv:
    os.kill(os.getpid(), signal.SIGSTOP)
if "serve" in sys.orig_argv:
    import rigrec.daemon.recorder
    rigrec.daemon.recorder._VERDICT_S = 0
"""


@pytest.fixture
def blocked_check(tmp_path_factory, monkeypatch):
    """Each checking process stops itself on start-up. Returns a function that finds it under a parent process."""
    directory = tmp_path_factory.mktemp("site")
    (directory / "sitecustomize.py").write_text(BLOCK_CHECK)
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=":")

    def find_process(parent):
        def find():
            children = psutil.Process(parent.pid).children()
            return next((child for child in children if child.status() == psutil.STATUS_STOPPED), None)

        return wait_for(find)

    return find_process


def start_take(served):
    served.client.start("01", "1", wait_s=30)
    served.wait_recorded(1)


def wait_for_result(served):
    return wait_for(lambda: (last := served.client.status()["last_take"])["completeness"] != "not yet checked" and last)


def test_pending_check_has_no_counts_and_no_redo_list(serve, blocked_check):
    served = serve({"a": counter(dropouts=[[0.3, 0.4]])})
    served.client.start("01", "1", wait_s=30)
    served.client.next("walk", ago_s=0)
    served.wait_recorded(1.5)
    output = cli("stop").stdout
    assert "session 1: not yet checked." in output
    assert "Activities to redo: not yet checked." in output
    assert "session 1: not yet checked." in cli("status").stdout

    pending = served.client.status()["last_take"]
    stream = pending["streams"]["a/count"]
    assert (pending["provisional"], pending["completeness"], pending["redo"]) == (True, "not yet checked", None)
    assert (stream["samples"], stream["lost"], stream["completeness"]) == (None, None, "not yet checked")

    blocked_check(served.process).send_signal(signal.SIGCONT)
    result = wait_for_result(served)
    assert (result["provisional"], result["completeness"]) == (False, "incomplete")
    assert result["streams"]["a/count"]["lost"] == rigrec.open(result["folder"])["a/count"].lost > 0
    assert "REDO walk" in cli("status").stdout


def test_record_exits_3_when_the_checking_process_is_killed(tmp_path, blocked_check):
    rig = write_rig(tmp_path, {"a": counter()})
    command = [sys.executable, "-c", NO_WAIT_CLI, "record", rig, "-p", "1", "-s", "1", "--duration", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        blocked_check(process).kill()
        result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["completeness"], result["redo"]) == (3, "could not check", None)
    assert "killed by signal 9" in result["completeness_reason"]
    assert cli_json("info", result["folder"])["completeness"] == "complete"


@pytest.mark.parametrize("is_killed", [False, True])
def test_checking_process_of_a_long_take_starts_early_and_is_replaced_if_it_dies(tmp_path, is_killed):
    rig = write_rig(tmp_path, {"a": counter()}, rotate_s=0.5)
    early_cli = "import rigrec.cli, rigrec.daemon.recorder as r; r._PRELOAD_AFTER_NS = 10**9; rigrec.cli.main()"
    command = [sys.executable, "-c", early_cli, "record", rig, "-p", "1", "-s", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            children = psutil.Process(process.pid).children
            [checker] = wait_for(lambda: [child for child in children() if "rigrec.daemon.review" in child.cmdline()])
            if is_killed:
                checker.kill()
                wait_for(lambda: checker.status() == psutil.STATUS_ZOMBIE)
        finally:
            process.terminate()
        result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["completeness"]) == (0, "complete")
    assert result["streams"]["a/count"]["samples"] == len(rigrec.open(result["folder"])["a/count"])


def test_removed_data_directory_could_not_be_checked(serve, tmp_path):
    served = serve({"a": counter()})
    start_take(served)
    shutil.rmtree(tmp_path / "recordings")
    assert "could not check. The take's directory" in cli("stop", code=3).stdout
    stream = served.client.status()["last_take"]["streams"]["a/count"]
    assert (stream["samples"], stream["completeness"]) == (None, "could not check")


@pytest.mark.parametrize("pattern", ["signals-0001.mcap", "media-*.mcap", "*.mcap", "journal.jsonl", "*"])
def test_take_with_a_removed_file_is_not_complete(serve, tmp_path, pattern):
    served = serve({"a": counter(), "mic": {"driver": "sim", "model": "microphone"}})
    start_take(served)
    paths = list(tmp_path.glob(f"recordings/sub-01/ses-1/*/{pattern}"))
    assert paths
    for path in paths:
        path.unlink()
    served.client.stop()
    assert wait_for_result(served)["completeness"] == ("could not check" if pattern == "*" else "incomplete")


def test_stop_info_and_study_agree_after_a_pause_and_a_redaction(serve):
    events = {"driver": "lab_drivers:Zoo"}
    served = serve({"a": counter(), "zoo": events})
    start_take(served)
    served.client.pause()
    served.client.resume()
    served.wait_recorded(0.5)
    output = cli("stop").stdout
    result = wait_for_result(served)
    session = rigrec.open(result["folder"])
    expected = {name: session[name].completeness for name in result["streams"]}
    assert set(expected.values()) == {"complete", "unverified"}
    assert "s: unverified." in output
    assert "counter would" in output

    shutil.rmtree(session.path / ".cache")
    info = cli_json("info", session.path)
    for name, stream in result["streams"].items():
        for key in ("samples", "lost", "completeness", "completeness_reason"):
            assert stream[key] == info["streams"][name][key]
    assert (result["completeness"], result["completeness_reason"]) == ("unverified", info["completeness_reason"])

    cli("redact", session.path, "--from", "0.2", "--to", "0.5", "--yes")
    [take] = cli_json("study")["takes"]
    assert (take["completeness"], take["streams"]) == ("unverified", expected)
    assert "Take: unverified." in cli("info", session.path).stdout
    assert "unverified" in cli("study").stdout

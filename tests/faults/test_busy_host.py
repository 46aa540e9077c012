"""A host that cannot compress frames in time stores them raw, and drops them only when it cannot write them either."""

import os
import signal
from contextlib import ExitStack, suppress

import psutil
import pytest
from faulty_disk.sitecustomize import environment
from harness import cli, cli_json, counter, wait_for, write_rig
from lab_drivers import sample
from slow_encoder import SLOW_ZOO, assert_frames_exact, count_raw_frames

import rigrec
from rigrec.storage.directory_lock import lock_directory


def get_host_status(daemon):
    return daemon.client.status()["hosts"]["local"]


def wait_for_raw_frames(daemon, count=10):
    expected = get_host_status(daemon)["raw_frames"] + count
    wait_for(lambda: get_host_status(daemon)["raw_frames"] >= expected)


def find_compaction_processes(daemon):
    processes = []
    for child in psutil.Process(daemon.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "compact" in child.cmdline():
                processes.append(child)
    return processes


def test_late_frames_are_stored_raw_and_read_back_exactly(tmp_path):
    rig = write_rig(tmp_path, {"zoo": SLOW_ZOO})
    output = cli("record", rig, "-p", "1", "-s", "1", "--duration", "2").stdout
    session = rigrec.open(output.splitlines()[-1])
    assert_frames_exact(session)
    assert count_raw_frames(session) > 0
    assert f"{count_raw_frames(session)} frames were stored raw" in output
    assert cli_json("info", session.path)["raw_frames"] == count_raw_frames(session)
    cli("verify", session.path)


@pytest.mark.parametrize("has_backlog", [False, True])
def test_pause_stores_no_raw_frame(serve, tmp_path, has_backlog):
    daemon = serve({"zoo": SLOW_ZOO}, env=environment(tmp_path))
    take = daemon.client.start("1", "1")
    with lock_directory(take["folder"]):  # keeps the daemon from compacting
        wait_for_raw_frames(daemon)
        if has_backlog:  # frames then wait for the encoder, and reach the daemon only after the resume
            (tmp_path / "stall").touch()
            daemon.wait_recorded(4)
        daemon.client.pause()
        daemon.wait_recorded(1.5)
        daemon.client.resume()
        (tmp_path / "stall").unlink(missing_ok=True)
        wait_for_raw_frames(daemon)
        session = daemon.stop()
        stored = b"".join(file.path.read_bytes() for file in session.folder.files)
        assert_frames_exact(session)
    [(start_s, stop_s)] = session.pauses
    times_s, numbers = session["zoo/number"].read()
    before, after = numbers[times_s < start_s, 0].tolist(), numbers[times_s > stop_s, 0].tolist()
    assert any(sample("depth", number).tobytes() in stored for number in before)
    # The margin before a resume lasts until the workers have confirmed it, which takes longer on a busy host.
    middle = range(before[-1] + 6, before[-1] + 20)
    assert not any(sample("depth", number).tobytes() in stored for number in middle)
    assert after[0] > middle[-1]


def test_raw_frames_survive_a_kill_and_compact_afterwards(serve):
    daemon = serve({"zoo": SLOW_ZOO})
    directory = daemon.client.start("1", "1")["folder"]
    wait_for_raw_frames(daemon, 60)
    daemon.kill()
    session = rigrec.open(directory)
    for file in session.folder.files:  # a take counts as recording for 5 s after its last write
        os.utime(file.path, (0, file.modified_s - 60))
    frame_count = len(session["zoo/depth"])
    assert count_raw_frames(session) > 0
    assert_frames_exact(session, complete=False)
    assert cli_json("verify", directory)["unclosed"]

    assert cli_json("compact", directory)["raw_frames"] == 0
    session = rigrec.open(directory)
    assert (len(session["zoo/depth"]), session.state) == (frame_count, "interrupted")
    assert_frames_exact(session, complete=False)


def test_daemon_compacts_between_takes_and_yields_to_a_start(serve):
    daemon = serve({"zoo": SLOW_ZOO})
    directory = daemon.client.start("1", "1")["folder"]
    wait_for_raw_frames(daemon)
    assert "still being recorded" in cli("compact", directory, "--now", code=1).stderr
    with ExitStack() as lock:
        lock.enter_context(lock_directory(directory))  # keeps the job running until the next take starts
        daemon.client.stop()
        wait_for(lambda: find_compaction_processes(daemon))
        daemon.client.start("1", "2")
        wait_for(lambda: not find_compaction_processes(daemon))
    wait_for_raw_frames(daemon)
    assert count_raw_frames(rigrec.open(directory)) > 0

    second_directory = daemon.client.stop()["folder"]
    wait_for(lambda: not list(daemon.rig.parent.glob("recordings/*/*/*/.raw-frames")))
    for session in map(rigrec.open, (directory, second_directory)):
        assert count_raw_frames(session) == 0
        assert_frames_exact(session)


def test_restarted_daemon_compacts_earlier_takes(serve, tmp_path):
    rig = write_rig(tmp_path, {"zoo": SLOW_ZOO})
    directory = cli("record", rig, "-p", "1", "-s", "1", "--duration", "1").stdout.splitlines()[-1]
    assert count_raw_frames(rigrec.open(directory)) > 0
    serve(rig)
    wait_for(lambda: count_raw_frames(rigrec.open(directory)) == 0)


@pytest.mark.parametrize("cause", ["disk", "processor"])
def test_overflow_alarm_names_its_cause(serve, tmp_path, cause):
    daemon = serve({"zoo": SLOW_ZOO, "a": counter()}, env=environment(tmp_path), buffer_mb=8)
    daemon.client.start("1", "1")
    wait_for_raw_frames(daemon)
    if cause == "disk":
        (tmp_path / "stall").touch()
    else:  # the daemon gets no CPU time, while the worker's frames fill the budget
        worker = psutil.Process(get_host_status(daemon)["workers"]["zoo alone"]["pid"])
        daemon.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: read_shared_bytes(worker) > 0.6 * 8 * 2**20)
        cpu_s = sum(worker.cpu_times()[:2])
        wait_for(lambda: sum(worker.cpu_times()[:2]) > cpu_s + 0.05)
        daemon.process.send_signal(signal.SIGCONT)
    assert f"because the {cause} could not keep up" in wait_for(lambda: daemon.alarms().get("overflow"))
    (tmp_path / "stall").unlink(missing_ok=True)
    wait_for_raw_frames(daemon)
    verdict = daemon.client.stop()
    assert verdict["faults"] == [f"overflow (the {cause} could not keep up)"]
    session = rigrec.open(verdict["folder"])
    assert session["a/count"].gaps == []
    assert {(gap.cause, gap.exact) for gap in session["zoo/depth"].gaps} == {("overflow", True)}
    assert_frames_exact(session, complete=False)


def read_shared_bytes(process):
    return sum(region.rss for region in process.memory_maps() if "rigrec-frames" in region.path)


def test_one_worker_can_use_the_whole_budget(serve, tmp_path):
    idle_workers = {f"idle{index}": counter(worker=f"w{index}") for index in range(3)}
    daemon = serve({"zoo": SLOW_ZOO, **idle_workers}, env=environment(tmp_path), buffer_mb=16)
    daemon.client.start("1", "1")
    worker = psutil.Process(get_host_status(daemon)["workers"]["zoo alone"]["pid"])
    (tmp_path / "stall").touch()
    wait_for(lambda: read_shared_bytes(worker) > 16 * 2**20 / 4)
    (tmp_path / "stall").unlink()
    wait_for(lambda: read_shared_bytes(worker) < 2 * 2**20)  # and returns it afterwards
    assert_frames_exact(daemon.stop())


def test_frames_queued_in_the_daemon_outlive_their_worker(serve, tmp_path):
    daemon = serve({"zoo": SLOW_ZOO}, env=environment(tmp_path))
    daemon.client.start("1", "1")
    wait_for_raw_frames(daemon)
    (tmp_path / "stall").touch()
    wait_for(lambda: "disk:slow" in daemon.alarms())
    received_count = daemon.device("zoo")["streams"]["depth"]["samples"]
    os.kill(get_host_status(daemon)["workers"]["zoo alone"]["pid"], signal.SIGKILL)
    daemon.wait_recorded(3)
    (tmp_path / "stall").unlink()
    daemon.wait_state("zoo", "streaming")
    daemon.wait_recorded(0.5)
    session = daemon.stop()
    [gap] = session["zoo/depth"].gaps
    assert gap.cause == "worker crashed"
    assert len(session["zoo/depth"].times(0, gap.start + 0.01)) >= received_count - 20
    assert_frames_exact(session, complete=False)

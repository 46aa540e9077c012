"""The memory budget's default, and what `rigrec check` says of a host's speed."""

from types import SimpleNamespace

import pytest
from harness import cli_json, counter, write_rig
from slow_encoder import SLOW_ZOO

from rigrec.daemon import capacity_check, host_resources
from rigrec.daemon.capacity import Capacity, Load
from rigrec.daemon.writer_load import WriterLoad
from rigrec.model.stream import StreamInfo
from rigrec.transport.memory_budget import MemoryBudget
from rigrec.worker.frame_encoder import FrameEncoder, RetainedFrame

LOAD = Load(cores=1.0, raw_bytes_per_s=400e6, compressed_bytes_per_s=100e6)


@pytest.mark.parametrize(
    ("available_mb", "buffer_mb", "expected_mb"),
    [(2000, None, 500), (20_000, None, 5000), (100, None, 64), (500_000, None, 8192), (2000, 3000, 3000)],
)
def test_default_budget_follows_available_memory(monkeypatch, available_mb, buffer_mb, expected_mb):
    monkeypatch.setattr(host_resources, "read_available_bytes", lambda: available_mb * 2**20)
    assert host_resources.get_buffer_bytes(buffer_mb) == expected_mb * 2**20


def test_control_group_limits_memory_and_cores(monkeypatch, tmp_path):
    (tmp_path / "memory.max").write_text("1000000\n")
    (tmp_path / "cpu.max").write_text("25000 100000\n")
    monkeypatch.setattr(host_resources, "_CGROUP_ROOT", tmp_path)
    assert host_resources.read_available_bytes() == 1_000_000
    assert host_resources.measure_idle_cores(0.01) <= 0.25


@pytest.mark.parametrize(
    ("idle_cores", "disk_mb_per_s", "raw_fraction", "level", "message"),
    [
        (4.0, 200, 0.0, "ok", "the rig fits: this host can store 2.00 times"),
        (0.5, 650, 0.5, "ok", "the rig fits: this host can store 2.00 times"),
        (0.5, 270, 0.5, "warning", "the rig barely fits: this host can store 1.05 times"),
        (0.5, 200, 0.5, "error", "the rig does not fit: this host can store 0.88 times"),
        (4.0, 50, 0.0, "error", "the rig does not fit: this host can store 0.50 times"),
    ],
)
def test_margin_counts_raw_frames(monkeypatch, tmp_path, idle_cores, disk_mb_per_s, raw_fraction, level, message):
    capacity = Capacity(idle_cores=idle_cores, disk_bytes_per_s=disk_mb_per_s * 1e6 + 1, write_cpu_s_per_byte=0)
    assert capacity.get_raw_fraction(LOAD) == raw_fraction
    monkeypatch.setattr(capacity_check, "measure_capacity", lambda *_: capacity)
    result = dict(capacity_check.check_capacity(tmp_path, 10**12, {"cam/depth": LOAD}, idle_cores))["capacity"]
    assert (result.level, result.message[: len(message)]) == (level, message)


def test_cpu_too_slow_to_write_does_not_fit():
    capacity = Capacity(idle_cores=0, disk_bytes_per_s=1e12, write_cpu_s_per_byte=1.25e-9)
    assert capacity.get_margin(LOAD) == pytest.approx(0.5)


def get_results(rig):
    return {result["subject"]: result for result in cli_json("check", rig, code=None)["results"]}


def test_check_measures_the_codec_on_the_devices_frames(tmp_path):
    results = get_results(write_rig(tmp_path, {"zoo": SLOW_ZOO}))
    assert results["processor"]["message"].startswith("compressing the frames takes")
    assert "or 2 if every frame is stored raw" in results["disk"]["message"]
    assert "times its data rate" in results["capacity"]["message"]
    assert not list(tmp_path.glob(".speed-test*"))


def test_check_says_what_it_could_not_measure(serve):
    daemon = serve({"a": counter(), "b": {"driver": "serial-lines", "port": "absent", "columns": ["x"]}})
    result = get_results(daemon.rig)["capacity"]
    assert (result["level"], result["message"].partition(":")[0]) == ("warning", "could not check b")
    daemon.client.start("1", "1", force=True)
    assert "not measured during a take" in get_results(daemon.rig)["capacity"]["message"]


def test_starved_writer_suspends_compression(monkeypatch):
    load, budget = WriterLoad(), MemoryBudget.create(1, 2**20)
    worker_budget = MemoryBudget(budget.descriptor, 0, budget.limit_bytes)
    uplink = SimpleNamespace(budget=worker_budget, clock=SimpleNamespace(now_ns=lambda: 0))
    encoder = FrameEncoder("d/x", StreamInfo("x", kind="image", shape=(4, 4)), uplink, None)
    decisions = []
    for now_s, waiting_s in [(1, 0.1), (2, 0.6), (3, 0.7)]:
        monkeypatch.setattr("rigrec.daemon.writer_load.time", SimpleNamespace(monotonic=lambda now_s=now_s: now_s))
        monkeypatch.setattr(load, "_read_statistics", lambda waiting_s=waiting_s: (0, round(waiting_s * 1e9)))
        budget.is_writer_starved = load.check_starvation()
        decisions.append(encoder._should_compress(RetainedFrame(None, None, 0)))
    budget.close()
    assert decisions == [True, False, True]

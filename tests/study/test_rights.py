import json
import shutil
import socket

import numpy as np
import pytest
import takes
from harness import cli, cli_json, counter, wait_for, write_rig

import rigrec
from rigrec.model.stream import Counter, DeviceClock, StreamInfo
from rigrec.reader.folder import Folder
from rigrec.reader.placement import DevicePlacer
from rigrec.reader.segments import notes
from rigrec.reader.summary import summary
from rigrec.reader.verify import verify
from rigrec.report.page import render
from rigrec.storage.chunks import Damage, walk
from rigrec.storage.journal import append_edit
from rigrec.study.rights import redaction, withdrawal

CLOCK = DeviceClock(1e6)


def on_disk(folder):
    """Every byte under the folder, and also what its compressed chunks and indexes hold."""
    parts = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        parts.append(path.read_bytes())
        if path.suffix in (".mcap", ".part"):
            with path.open("rb") as file:
                parts += [found[1] for found in walk(file, len(parts[-1])) if not isinstance(found, Damage)]
    for take in folder.glob("**/sub-*/ses-*/"):
        parts += [repr(file.records()).encode() for file in Folder(take).files]
    return b"".join(parts)


def found_in(content, values):
    return [bytes(value if isinstance(value, bytes) else value.tobytes()) in content for value in values]


def synthetic(folder, rotate_s=1e9):
    """Ten seconds of unique values: a signal, audio, point clouds, and video with a keyframe each second."""
    random, entries = np.random.default_rng(1), []
    ends_s = np.arange(1, 101) * 0.1 - 0.013
    ticks = np.rint(ends_s * 1e6)
    for name, kind in (("x", "signal"), ("sound", "audio")):
        info = StreamInfo(name, kind=kind, dtype="float64", rate_hz=70, clock=CLOCK)
        entries += takes.batches(info, ends_s, random.normal(size=(100, 7)), ticks, device=name)
    info = StreamInfo("points", kind="points", shape=(5,), rate_hz=10, clock=CLOCK)
    for _, batch in takes.batches(info, ends_s, random.normal(size=(100, 1, 5)), ticks, device="radar"):
        entries.append((info, batch._replace(sizes=np.full(batch.samples, 20, "<u4").tobytes())))
    info = StreamInfo("video", kind="video", encoding="h264", shape=(4, 4), dtype="uint8", rate_hz=10, clock=CLOCK)
    for _, batch in takes.batches(info, ends_s, random.integers(0, 256, (100, 4, 4)), ticks, device="cam"):
        entries.append((info, batch._replace(keyframe=batch.first % 10 == 0)))
    return takes.write_take(folder / "sub-1" / "ses-1", entries, 10, rotate_s=rotate_s)


def contents(session):
    return {name: stream.read(raw=True) for name, stream in session.items()}


@pytest.mark.parametrize(("from_s", "to_s"), [(2.345, 5.432), (3.02, 3.05), (0, 1.5), (8.5, None)])
def test_redaction_erases_the_span_and_moves_nothing_else(tmp_path, from_s, to_s):
    session = synthetic(tmp_path, rotate_s=3)
    before, content = contents(session), on_disk(tmp_path)
    redaction.redact(session.path, from_s, to_s, None, apply=True)
    after, left = contents(session := rigrec.open(session.path)), on_disk(tmp_path)
    for name, (times, values) in before.items():
        goes = (times >= from_s) & (times < (to_s or 99))
        if name == "cam/video" and goes.any():
            goes |= (times >= from_s) & (times < np.ceil(to_s or 99))
        else:
            size = len(times) // 100
            goes = goes.reshape(-1, size).any(axis=1).repeat(size)
        assert {gap.cause for gap in session[name].gaps} <= {"redacted"}
        assert session[name].lost == (goes & ((times < from_s) | (times >= (to_s or 99)))).sum()
        assert all(found_in(content, values))
        assert found_in(left, values) == list(~goes)
        assert after[name][0] == pytest.approx(times[~goes], abs=1e-9)
        assert np.array_equal(
            after[name][1], [value for value, gone in zip(values, goes, strict=True) if not gone] or after[name][1][:0]
        )
    assert not verify(Folder(session.path)).problems


def test_nothing_stands_in_for_erased_samples_however_they_are_timed_later(tmp_path, monkeypatch):
    folder = synthetic(tmp_path).path
    real = rigrec.open(folder)["x/x"].read()[1]
    redaction.redact(folder, 2.345, 5.432, None, apply=True)
    page = render(rigrec.open(folder))
    assert "Complete" in page.partition("</h2>")[0] and "lost (redacted)" not in page
    shutil.rmtree(folder / ".cache")
    monkeypatch.setattr(DevicePlacer, "cuts", lambda self: [])
    values = rigrec.open(folder)["x/x"].read()[1]
    assert len(values) == 700 - 32 * 7
    assert np.isin(values, real).all()


def test_a_datagram_that_came_twice_is_erased_twice(tmp_path):
    numbers, values = np.sort(np.r_[0:100, 29]), np.random.default_rng(1).normal(size=(100, 1))
    info = StreamInfo("x", dtype="float64", rate_hz=10, clock=CLOCK, counter=Counter())
    entries = takes.batches(info, numbers * 0.1 + 0.05, values[numbers], numbers * 100_000, numbers)
    session = takes.write_take(tmp_path / "sub-1" / "ses-1", list(entries), 10)
    assert session["d/x"].timing.duplicates == 1
    redaction.redact(session.path, 2, 3, None, apply=True)
    assert found_in(on_disk(tmp_path), values) == [not 20 <= number < 30 for number in range(100)]


def calibrated(data_dir, participant, *folders, **when):
    """Puts one step, whose raw data is b"secret", on the shelf and in these takes."""
    result = {"step": "emg_rest", "participant": participant, "passed": True, "streams": {}, "problems": []}
    result |= {"utc_ns": 1, "seconds": 1, "raw": {"x": "1-x.npz"}}
    for home in (data_dir / ".calibration", *(folder / "local" / "calibration" for folder in folders)):
        home.mkdir(parents=True)
        (home / "1-x.npz").write_bytes(b"secret")
    (data_dir / ".calibration" / "1.json").write_text(json.dumps(result))
    append_edit(folders[0], "calibration", host="local", **result, **when)


def test_a_redacted_calibration_also_leaves_the_later_takes(tmp_path):
    folder = synthetic(tmp_path).path
    shutil.copytree(folder, later := folder.with_name("ses-2"))
    calibrated(tmp_path, "1", folder, later, time_s=3.0)
    redaction.redact(folder, 2, 5, None, apply=True)
    assert b"secret" not in on_disk(tmp_path)


def test_withdrawal_finds_a_calibration_made_under_a_wrong_id(tmp_path):
    calibrated(tmp_path, "mistyped", synthetic(tmp_path).path, time_s=0.0, before=True)
    withdrawal.withdraw(tmp_path, "1", apply=True)
    assert b"secret" not in on_disk(tmp_path)


def test_an_interrupted_redaction_is_shown_and_a_daemon_finishes_it(serve, tmp_path, monkeypatch):
    session = synthetic(tmp_path / "recordings", rotate_s=3)
    secret, rewrite, calls = session["x/x"].read(2, 8)[1], redaction.rewrite, []

    def dying(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return rewrite(*arguments)

    monkeypatch.setattr(redaction, "rewrite", dying)
    with pytest.raises(KeyboardInterrupt):
        redaction.redact(session.path, 2, 8, ["x"], apply=True)
    assert any(found_in(on_disk(tmp_path), secret))
    assert not len(rigrec.open(session.path)["x/x"].read(2, 8)[0])
    assert not summary(rigrec.open(session.path))["redacted"][0]["erased"]
    serve({"a": counter()})
    wait_for(lambda: not (session.path / ".redacting").exists())
    assert not any(found_in(on_disk(tmp_path), secret))
    assert len(rigrec.open(session.path)["sound/sound"]) == 700


def test_an_interrupted_withdrawal_still_lists_the_archive(tmp_path, monkeypatch):
    session = synthetic(tmp_path)
    append_edit(session.path, "archived", host="local", url="file:///vault")

    def dying(path):
        (session.path / "edits.jsonl").unlink()
        raise KeyboardInterrupt

    monkeypatch.setattr(withdrawal, "remove", dying)
    with pytest.raises(KeyboardInterrupt):
        withdrawal.withdraw(tmp_path, "1", apply=True)
    assert "nothing was erased" in cli("withdraw", "1", "--data-dir", tmp_path, input="yes\n", code=1).stderr
    assert session.path.exists()
    assert cli_json("withdraw", "1", "--data-dir", tmp_path, "--yes")["not_reached"] == ["the archive at file:///vault"]
    assert [path.name for path in tmp_path.iterdir()] == [".withdrawn"]


@pytest.mark.timeout(300)
def test_every_host_relabels_redacts_and_withdraws(serve, tmp_path):
    hosts = {}
    for name in "ab":
        with socket.create_server(("127.0.0.1", 0)) as server:
            hosts[f"hosts.{name}"] = {"address": f"127.0.0.1:{server.getsockname()[1]}", "data_dir": name}
    arm = {"driver": "sim", "model": "insole", "host": "b", "memory": True, "dropouts": [[0.8, 0.6]]}
    rig = write_rig(tmp_path, {"foot": arm, "heat": {"driver": "sim", "model": "thermopile"}}, tables=hosts)
    cli("keygen", rig)
    a, b = serve(rig, host="a"), serve(rig, host="b")
    a.wait_state("foot", "streaming")
    a.client.start("70", 1)
    wait_for(lambda: a.device("foot")["streams"]["pressure"]["lost"])
    a.wait_recorded(0.5)
    a.client.note("my address is secret", ago_s=a.client.status()["take"]["elapsed_s"] - 0.6)
    a.client.stop()
    wait_for(lambda: not (status := a.client.status())["refills"] and not status["last_take"]["provisional"])
    wait_for(lambda: rigrec.Session(tmp_path / "b/sub-70/ses-1")["foot/pressure"].refilled().any())
    wait_for(lambda: not a.client.status()["refills"])

    cli("relabel", tmp_path / "a/sub-70/ses-1", "--participant", "07")
    on_a, on_b = (tmp_path / host / "sub-07" / "ses-1" for host in "ab")
    assert [rigrec.Session(folder).participant for folder in (on_a, on_b)] == ["07", "07"]
    (on_a / "report.html").write_text("my address is secret")
    foot = rigrec.Session(on_b)["foot/pressure"]
    times, values = foot.read()
    to_s = round(float(np.median(times[foot.refilled()])), 3)
    goes = (times >= 0.4) & (times < to_s)
    assert all(found_in(on_disk(tmp_path), [*values[goes], b"address is secret"]))
    done = cli("redact", on_a, "--from", 0.4, "--to", to_s, input="yes\n")
    after = rigrec.Session(on_b)["foot/pressure"]
    assert after.lost < 50  # the rest of a packet at the span's edge
    goes |= ~np.isin(times, after.times())
    assert f"b: foot/pressure: {goes.sum()} samples" in done.stderr
    assert "any log in foot" in done.stdout
    assert not any(found_in(on_disk(tmp_path), [*values[goes], b"address is secret"]))
    assert np.array_equal(after.read()[1], values[~goes])
    assert [note["text"] for note in notes(rigrec.Session(on_a))] == ["(redacted)"]
    shutil.copytree(on_a, both := tmp_path / "copy")
    shutil.copytree(on_b / "b", both / "b")
    assert not verify(Folder(both)).problems
    shutil.rmtree(both)

    assert "could not check" not in cli("study").stdout
    b.terminate()
    wait_for(lambda: not a.client.status()["hosts"]["b"]["reachable"])
    assert "could not check. host b:" in cli("study").stdout
    assert "host b, which did not answer" in cli("withdraw", "07", "--yes", code=3).stdout
    assert (on_a.exists(), on_b.exists()) == (False, True)
    serve(rig, host="b")
    wait_for(lambda: a.client.status()["hosts"]["b"]["reachable"])
    cli("withdraw", "07", "--yes")
    assert not any(found_in(on_disk(tmp_path), values))


def test_a_delay_measured_after_a_redaction_uncovers_nothing(tmp_path):
    folder = synthetic(tmp_path).path
    redaction.redact(folder, 2.345, 5.432, None, apply=True)
    before = rigrec.open(folder)["x/x"].read(1, 9)[1]
    append_edit(folder, "delay", device="x", delay_s=0.2)
    stream = rigrec.open(folder)["x/x"]
    assert np.array_equal(stream.read(0.8, 8.8)[1], before)
    assert all(gap.start > 9 or gap.cause == "redacted" for gap in stream.gaps)

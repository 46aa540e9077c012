"""Resuming, whose files are whose, releases, and the cluster."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from export_takes import contents, export, full_take, read_json
from harness import cli, wait_for
from hypothesis import given
from hypothesis import strategies as st

from rigrec import RigrecError
from rigrec.export import privacy, text, workers
from rigrec.export.job import Job, Request
from rigrec.export.selection import Selection
from rigrec.storage.journal import append_edit

# Reverses the samples of a WAV file.
REVERSE = f'{sys.executable} -c \'import sys; d=open(sys.argv[1],"rb").read(); '
REVERSE += 'open(sys.argv[2],"wb").write(d[:44]+d[:43:-1])\' {in} {out}'


def test_a_second_run_redoes_only_what_is_missing_or_changed(own_take, tmp_path):
    out = tmp_path / "out"
    first, whole = export(own_take, "parquet", out), contents(out)
    (out / "sub-01/ses-1/emg.emg.parquet").write_bytes(b"cut short")
    (out / "sub-01/ses-1/chest.ecg.parquet").unlink()
    assert export(own_take, "parquet", out).kept == first.files - 2
    assert contents(out) == whole
    append_edit(own_take.path, "redacted", from_s=1.0, to_s=1.5, devices=[])
    export(own_take, "parquet", out)
    assert len(contents(out)["sub-01/ses-1/emg.emg.parquet"]) < len(whole["sub-01/ses-1/emg.emg.parquet"])


def test_missing_files_and_a_backward_window_are_named(own_take, tmp_path):
    next(own_take.path.rglob("media-mic-*")).unlink()
    assert "lacks 1 of its files" in export(own_take, "wav", tmp_path / "out").notices[0]
    with pytest.raises(RigrecError, match="--to must be later"):
        Selection(start_s=3, stop_s=2)


def test_other_files_are_never_replaced(take, tmp_path):
    twin = full_take(tmp_path / "other")
    append_edit(twin.path, "relabelled", take={"id": "twin", "participant": "01", "session": "1"})
    out = tmp_path / "out"
    export(take, "csv", out, "emg")
    (out / "mine.xdf").write_text("mine")
    (out / "sub-01/ses-1/labels.csv").write_text("an annotator's work")
    before = contents(out)
    with pytest.raises(RigrecError, match="another take"):
        export(twin.path, "csv", out, "chest")
    with pytest.raises(RigrecError, match="not this take's export"):
        export(take, "xdf", out / "mine.xdf")
    with pytest.raises(RigrecError, match="was edited"):
        export(take, "csv", out, "emg")
    with pytest.raises(RigrecError, match="folder of its own"):
        export(take, "csv", out, release=True)
    assert contents(out) == before


def test_a_release_leaves_out_what_identifies_and_follows_the_study(own_take, tmp_path):
    study, out = tmp_path / "study", tmp_path / "out"
    dated = full_take(study, "02", "2027-01-15")
    export(study, "csv", out, include=list(privacy.PRIVATE))
    assert b"coughed" in b"".join(contents(out).values())
    done = cli("export", study, "--format", "csv", "--out", out)
    assert "leaves out: colour and IR video; audio; notes and text; calendar dates" in done.stdout
    files = contents(out)
    streams = {"emg/emg", "wrist_left/imu", "chest/ecg", "cam/depth", "radar/cube", "radar/points"}
    assert set(read_json(out / "sub-02/ses-1/take.csv.json")["streams"]) == streams
    assert not [name for name in files if any(word in name for word in ("color", "myst", "mic", "note", "2027"))]
    assert not [name for name, data in files.items() if b"2027-" in data or "Zoë".encode() in data]
    card = files["README.md"].decode()
    assert "2 participants, 2 takes, 0.003333 hours" in card
    assert "| 1 | main | Making tea | 4 | 2 | 0.07 | 44.4 |" in card
    assert f"| emg/emg | {2 * len(own_take['emg/emg'])} | 800 | 3.333 | 2 |" in card
    assert "| incomplete | 2 |" in card
    assert next(line for line in card.splitlines() if line.startswith("| emg/emg")).endswith("| incomplete |")
    shutil.rmtree(dated.path.parent)
    assert export(study, "csv", out).removed
    assert not (out / "sub-02").exists()


@pytest.mark.parametrize(
    ("command", "problem"),
    [("cp {in} {out}", "as it was"), ("false {in} {out}", "exited with 1"), ("true {in} {out}", "wrote nothing")],
)
def test_audio_that_was_not_processed_is_not_written(take, tmp_path, command, problem):
    export(take, "wav", tmp_path)
    with pytest.raises(RigrecError, match=problem):
        export(take, "wav", tmp_path, audio_command=command)
    assert not list(tmp_path.rglob("*.wav"))


def test_processed_audio_is_the_commands(take, tmp_path):
    export(take, "wav", tmp_path / "plain")
    export(take, "wav", tmp_path / "changed", audio_command=REVERSE)
    plain, changed = (next((tmp_path / name).rglob("*.wav")).read_bytes() for name in ("plain", "changed"))
    assert changed[44:] == plain[:43:-1]
    assert "mic/audio" in export(take, "xdf", tmp_path / "x.xdf", audio_command=REVERSE).left_out


def test_deface_blurs_a_face_and_its_failure_leaves_no_frame(take, tmp_path, monkeypatch):
    portrait = pytest.importorskip("skimage.data").astronaut()[:256, 128:384]
    deface = pytest.importorskip("deface.deface")

    def detail(image):
        return np.abs(np.diff(image[80:150, 65:130].astype(float), axis=0)).mean()

    for image in (portrait, portrait[..., 0].astype(np.uint16) * 9):
        assert detail(privacy.blurred(image)) < detail(image) / 5
    monkeypatch.setattr(deface, "anonymize_frame", lambda *_: 1 / 0)
    with pytest.raises(RigrecError, match="deface failed"):
        export(take, "darai", tmp_path, "cam/color", blur_faces=True)
    assert not list(tmp_path.rglob("*.jpg"))


def test_a_cluster_that_loses_a_worker_writes_the_same_bytes(take, tmp_path):
    distributed = pytest.importorskip("distributed")
    export(take, "darai", tmp_path / "local")
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, processes=True, scheduler_port=0, **quiet) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--nthreads", "1"]
        command += ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        crew = [subprocess.Popen([*command, "--local-directory", tmp_path / name, "--name", name]) for name in "ab"]
        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2, 90)

            def run():
                with workers.cluster(cluster.scheduler_address) as remote:
                    return Job(Request(take.path, "darai", tmp_path / "remote")).run(remote)

            def busy():
                return [worker.name for worker in list(cluster.scheduler.workers.values()) if worker.processing]

            with ThreadPoolExecutor() as pool:
                running = pool.submit(run)
                victim = wait_for(lambda: any((tmp_path / "remote").glob(".*/*/done-*")) and busy(), 90)[0]
                crew["ab".index(victim)].kill()
                running.result()
        finally:
            for process in crew:
                process.kill()
                process.wait()
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
    assert not list((tmp_path / "remote").rglob("drafts"))


@given(st.text(), st.text())
def test_any_label_is_a_safe_name_and_cell(one, other):
    name = text.file_name(one)
    assert name.strip(" -") == name != ""
    assert not set(name) & set('/\\.:*?"<>|_\0') and len(name.encode()) < 100
    assert (name == text.file_name(other)) == (one == other)
    for typed in (one, f"={one}", f"'-{one}"):
        assert text.uncell(text.cell(typed)) == typed
        assert not text.cell(typed).lstrip().startswith(tuple("=+-@"))


def test_an_annotators_file_leaves_a_release_only_with_its_take(own_take, tmp_path):
    study, out = tmp_path / "study", tmp_path / "out"
    append_edit(
        shutil.copytree(own_take.path, study / "sub-02/ses-1"),
        "relabelled",
        take={"id": "other", "participant": "02", "session": "1"},
    )
    export(study, "csv", out, "chest")
    (edited := out / "sub-01/ses-1/labels.csv").write_text("an annotator's work")
    with pytest.raises(RigrecError, match="was edited"):
        export(study, "csv", out, selection=Selection(["chest"], stop_s=1))
    assert edited.read_text() == "an annotator's work"
    shutil.rmtree(own_take.path)
    export(study, "csv", out, "chest")
    assert not edited.exists()

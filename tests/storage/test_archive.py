import asyncio
import multiprocessing
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import asyncssh
import numpy as np
import pytest
import typer
from export_takes import contents, export, label
from harness import RIGREC, cli, cli_json, counter
from takes import batches, write_take

import rigrec
from rigrec.archive import send
from rigrec.cli.commands.archive import archive as archive_command
from rigrec.model.stream import DeviceClock, StreamInfo
from rigrec.storage.journal import append_edit

VALUES = np.random.default_rng(0).normal(size=(600, 1)).astype("float32")
FRAMES = np.random.default_rng(1).normal(size=(600, 2)).astype("float32")


def make_take(folder, *, with_gap=False):
    kept = np.delete(np.arange(600), range(100, 150) if with_gap else [])
    infos = [(StreamInfo("x", rate_hz=100, clock=DeviceClock(100)), VALUES)]
    infos.append((StreamInfo("sound", kind="audio", channels=["l", "r"], rate_hz=100, clock=DeviceClock(100)), FRAMES))
    entries = [entry for info, values in infos for entry in batches(info, 0.005 + kept / 100, values[kept], kept)]
    return write_take(folder, entries, 6, rotate_s=2, devices={"refill": "file"}).path


@pytest.fixture
def known_hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / "home/.ssh").mkdir(parents=True)
    return tmp_path / "home/.ssh/known_hosts"


@pytest.fixture
def sftp_url(tmp_path, known_hosts):
    """A real SFTP server on loopback, which takes one password. The user knows the second of its two keys."""
    keys = [asyncssh.generate_private_key(kind) for kind in ("ssh-ed25519", "ecdsa-sha2-nistp256")]

    connections = []

    class Server(asyncssh.SSHServer):
        def connection_made(self, connection):
            connections.append(connection)

        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == "s3cret"

    async def listen():
        return await asyncssh.listen("127.0.0.1", 0, server_factory=Server, server_host_keys=keys, sftp_factory=True)

    async def close():
        for open_one in (server, *connections):
            open_one.close()
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}), return_exceptions=True)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    authority = f"@cert-authority *.example {keys[0].export_public_key().decode()}"
    known_hosts.write_text(f"{authority}[127.0.0.1]:{server.get_port()} {keys[1].export_public_key().decode()}")
    yield f"sftp://lab:s3cret@127.0.0.1:{server.get_port()}{tmp_path}/archive"
    asyncio.run_coroutine_threadsafe(close(), loop).result(60)
    loop.call_soon_threadsafe(loop.stop)


@pytest.mark.parametrize("remote", [False, True])
def test_it_resumes_frees_and_the_copy_reads_in_place(tmp_path, request, remote):
    take, url = (
        make_take(tmp_path / "take"),
        request.getfixturevalue("sftp_url") if remote else str(tmp_path / "archive"),
    )
    [first] = cli_json("archive", take, url)["parts"]
    there = tmp_path / "archive/sub-1/ses-1/local"
    assert first["sent_files"] == len(list(there.iterdir())) > 5
    assert not any(path.stat().st_mode & 0o007 for path in there.iterdir())

    (there / "signals-0001.mcap").rename(there / ".signals-0001.mcap.part")  # as if interrupted
    rotten = bytearray((there / "signals-0002.mcap").read_bytes())
    rotten[500] ^= 1
    (there / "signals-0002.mcap").write_bytes(rotten)
    [second] = cli_json("archive", take, url, "--free")["parts"]
    assert (second["sent_files"], second["already_there"]) == (3, first["sent_files"] - 2)  # the third is the edits
    assert not list(take.rglob("*.mcap"))
    assert b"s3cret" not in b"".join(path.read_bytes() for path in take.rglob("*") if path.is_file())
    with pytest.warns(UserWarning, match="were moved to"):
        rigrec.open(take)

    archived = rigrec.open(f"{url}/sub-1/ses-1")
    assert np.array_equal(archived["d/x"].read()[1], VALUES)
    assert np.array_equal(archived["d/sound"].read(2, 3)[1], FRAMES[200:300])
    cli("verify", f"{url}/sub-1/ses-1")
    if remote:
        refusal = cli("archive", take, url.replace("s3cret", "wr0ng"), code=2).stderr
        assert "cannot reach" in refusal
        assert "wr0ng" not in refusal


def test_freed_take_is_checked_in_the_archive_and_not_locally(tmp_path):
    take = make_take(tmp_path / "take")
    expected = cli_json("info", take)["completeness"]
    cli("archive", take, tmp_path / "archive", "--free")
    [copy] = (tmp_path / "archive").glob("sub-*/ses-*")
    assert cli_json("info", copy)["completeness"] == expected != "could not check"
    freed = cli_json("info", take)
    assert freed["completeness"] == "could not check"
    assert str(copy) in freed["completeness_reason"]


def test_nothing_is_freed_or_overwritten_unsafely(tmp_path, monkeypatch):
    take, archive = make_take(tmp_path / "take", with_gap=True), tmp_path / "archive"
    files = sorted(take.rglob("*.mcap"))
    assert "still to be refilled" in cli("archive", take, archive, "--free", code=3).stdout

    good = files[0].read_bytes()
    files[0].write_bytes(good[:300] + bytes(100) + good[400:])
    assert "is damaged" in cli("archive", take, archive, "--free", "--without-refill", code=1).stderr
    files[0].write_bytes(good)

    monkeypatch.setattr(send.Archiver, "_digest", lambda self, path: b"what a bad disk returns")
    with pytest.raises(rigrec.RigrecError, match="read back differently"):
        send.Archiver(take, str(tmp_path / "bad")).send(free=True, without_refill=True)
    assert sorted(take.rglob("*.mcap")) == files


def test_it_gives_way_to_a_take_and_never_overwrites_another(serve, tmp_path):
    take, daemon = make_take(tmp_path / "take"), serve({"a": counter()})
    other = daemon.client.start("1", "1")["folder"]
    with subprocess.Popen(
        [*RIGREC, "archive", take, tmp_path / "archive"], stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("waiting for the running take" in line for line in process.stderr)
        assert not list(tmp_path.glob("archive/**/*.mcap"))
        daemon.client.stop()
        process.communicate()
    assert process.returncode == 0
    assert "holds another take" in cli("archive", other, tmp_path / "archive", code=1).stderr


def sent(take, url, **options):
    return send.Archiver(take, str(url)).send(**options)


@pytest.mark.parametrize(
    ("known", "remedy"), [("none", "ssh -p"), ("revoked", "ssh -p"), ("another", "ssh-keygen -R '.127.0.0.1.:")]
)
def test_a_server_with_an_unknown_or_changed_key_is_refused(tmp_path, sftp_url, known_hosts, known, remedy):
    take, line = make_take(tmp_path / "take"), known_hosts.read_text().splitlines()[1]
    another = asyncssh.generate_private_key("ecdsa-sha2-nistp256").export_public_key().decode()
    texts = {"none": "", "revoked": f"{line}\n@revoked {line}\n", "another": f"{line.split()[0]} {another}"}
    known_hosts.write_text(texts[known])
    for use in (lambda url: sent(take, url, free=True), rigrec.open, rigrec.Study):
        for url in (sftp_url, sftp_url.replace("sftp:", "ssh:")):
            with pytest.raises(rigrec.RigrecError, match=f"host key .* impostor.*{remedy}"):
                use(url)
    assert list(take.rglob("*.mcap")) and not (tmp_path / "archive").exists()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_remote_archive_exports_and_yields_windows(tmp_path, sftp_url):
    take = make_take(tmp_path / "study/sub-1/ses-1")
    label(take, [(0, 6, "sit", 1)])
    export(tmp_path / "study", "csv", tmp_path / "before")
    expected = rigrec.Study(tmp_path / "study").windows("d/x", 1, rate_hz=100)[2].values
    sent(take, sftp_url, free=True)
    with pytest.raises(rigrec.RigrecError, match=r"moved to sftp://\*\*\*@.* With the login in the URL"):
        export(tmp_path / "study", "csv", tmp_path / "before")
    cli("export", sftp_url, "--format", "csv", "--out", tmp_path / "after", "--jobs", 4)
    assert contents(tmp_path / "after") == contents(tmp_path / "before")

    windows = rigrec.Study(sftp_url).windows("d/x", 1, rate_hz=100)
    assert np.array_equal(windows[2].values, expected)
    loader = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(windows[2].values, expected), daemon=True
    )
    loader.start()
    loader.join(60)
    assert loader.exitcode == 0
    connection = windows.takes[0].path.fs.client.get_transport()
    assert np.array_equal(windows[2].values, expected) and connection.is_active()
    connection.close()
    assert np.array_equal(windows[2].values, expected)


def test_a_freed_take_stays_in_its_study(tmp_path):
    study, out, archive = tmp_path / "study", tmp_path / "out", tmp_path / "archive"
    takes = [make_take(study / f"sub-{who}/ses-1") for who in "12"]
    append_edit(takes[1], "relabelled", take={"id": "t", "participant": "2", "session": "1"})
    for take in takes:
        label(take, [(0, 3, "sit", 1)])
    export(study, "csv", out)
    before, table = contents(out), rigrec.open(takes[0]).resample("d/x", 50, normalise="participant")
    sent(takes[0], archive, free=True)
    assert export(study, "csv", out).takes == 2
    assert contents(out) == before
    assert [window.gaps.all() for window in rigrec.Study(study).windows("d/x", 1)] == [False] * 6
    with pytest.warns(UserWarning, match="were moved to"):
        assert rigrec.open(takes[0]).resample("d/x", 50, normalise="participant").equals(table)

    append_edit(takes[0], "redacted", from_s=0.0, to_s=1.0, devices=[])
    with pytest.raises(rigrec.RigrecError, match=f"Run `rigrec archive {takes[0]} {archive}` first"):
        export(takes[0], "csv", tmp_path / "one")
    with pytest.raises(rigrec.RigrecError, match="lacks them"):
        sent(takes[0], tmp_path / "elsewhere")
    sent(takes[0], archive)
    export(takes[0], "csv", tmp_path / "one")
    assert np.loadtxt(tmp_path / "one/sub-1/ses-1/d.x.csv", delimiter=",", skiprows=1)[0, 0] >= 1

    archive.rename(tmp_path / "unmounted")
    for use in (lambda: export(study, "csv", out), lambda: list(rigrec.Study(study))):
        with pytest.raises(rigrec.RigrecError, match=r"were moved to .* Make it reachable"):
            use()
    assert contents(out) == before
    shutil.copytree(tmp_path / "unmounted/sub-1/ses-1", takes[0], dirs_exist_ok=True)
    assert export(study, "csv", out).takes == 2


def test_the_original_is_not_taken_for_its_own_copy(tmp_path, sftp_url):
    take = make_take(tmp_path / "archive/sub-1/ses-1")
    files = sorted(take.rglob("*.mcap"))
    assert "this very folder" in sent(take, sftp_url, free=True).not_freed[0]
    assert sorted(take.rglob("*.mcap")) == files
    with pytest.raises(rigrec.RigrecError, match="sftp://HOST/PATH"):
        send.checked_url("lab@store:/data")
    with pytest.raises(rigrec.RigrecError, match="would be gone"):
        send.checked_url("memory://study")


def test_the_archive_keeps_its_edits_and_journal(tmp_path):
    take, archive = make_take(tmp_path / "take"), tmp_path / "archive"
    label(take, [(0, 1, "sit", 1)])
    sent(take, archive)
    restored = shutil.copytree(archive / "sub-1/ses-1", tmp_path / "restored")
    label(restored, [(1, 2, "walk", 1)])
    with (restored / "local/journal.jsonl").open("a") as journal:
        journal.write('{"kind":"torn by a cra\n')
    sent(restored, archive)
    for path in (restored / "edits.jsonl", restored / "local/journal.jsonl"):
        path.write_bytes(b"x" + path.read_bytes()[1:])
        with pytest.raises(rigrec.RigrecError, match=f"{path.name} is damaged"):
            sent(restored, archive)
    assert [segment.label for segment in rigrec.open(archive / "sub-1/ses-1").segments()] == ["sit", "walk", "other"]


def test_two_runs_take_turns(tmp_path):
    take, is_waiting, second = make_take(tmp_path / "take"), threading.Event(), []

    def start_another(text):
        if not second:
            archiver = send.Archiver(take, str(tmp_path / "archive"), say=lambda text: is_waiting.set())
            second.append(pool.submit(archiver.send, free=True))
            assert is_waiting.wait(60)

    with ThreadPoolExecutor() as pool:
        first = send.Archiver(take, str(tmp_path / "archive"), say=start_another).send()
    assert (first.already_there, second[0].result().already_there) == (0, first.sent_files)


def test_another_hosts_part_must_arrive_and_is_not_waited_for_after_a_failure(tmp_path, monkeypatch, capsys):
    take = make_take(tmp_path / "take")
    monkeypatch.setattr("rigrec.reader.session.Session.missing_hosts", ["far"])
    monkeypatch.setattr("rigrec.client.Client.__init__", lambda self, rig: None)
    monkeypatch.setattr("rigrec.client.Client.command", lambda *_, **__: vars(send.Sent("/mnt/lab", ["far"])))
    with pytest.raises(typer.Exit):
        archive_command(take, str(tmp_path / "archive"))
    assert "host far: NOT ARCHIVED: its files are in /mnt/lab on that host" in capsys.readouterr().out
    monkeypatch.setattr("rigrec.client.Client.command", lambda *_, **__: None)
    with pytest.raises(rigrec.RigrecError, match="own folder"):
        archive_command(take, str(take))

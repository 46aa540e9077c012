"""Refills of video and sound from a device's own clips, which are coded otherwise than its live streams."""

import base64
import sys
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import clip_takes
import msgpack
import numpy as np
import pytest
import takes
from clip_takes import EPOCH_S, is_sent
from drivers.neon_media import frame_numbers, is_true_scene, is_true_sound
from harness import need
from hypothesis import given, settings
from hypothesis import strategies as st

import rigrec
from rigrec.driver import Clip, InputError, Log, LoggedStream
from rigrec.reader.verify import verify
from rigrec.refill.merging import merge
from rigrec.storage.chunks import message_at, walk
from rigrec.storage.contents import records_in
from rigrec.storage.journal import append_edit
from rigrec.study.rights.redaction import redact
from rigrec_drivers.neon import fake_export, fake_media

SECONDS, EARLY_S, FRAMES = 8, 1.01, 300
"""The devices' frame 0 comes `EARLY_S` before the take."""
FRAMES_S, GAZE_S = np.arange(FRAMES) / 30 - EARLY_S, np.arange(2000) / 200 - EARLY_S
GAZE = np.random.default_rng(0).normal(size=(len(GAZE_S), 3)).astype(np.float32)
DROPOUTS = [(2.2, 2.5), (4.5, 6.1)]


@pytest.fixture(autouse=True, scope="module")
def _has_ffmpeg():
    need(find_spec("av"), "the video extra")


@pytest.fixture(scope="module")
def clip_of(tmp_path_factory):
    @cache
    def made(first=0, stop=FRAMES):
        path = tmp_path_factory.mktemp("clip") / "clip.mp4"
        fake_export.write_clip(path, range(first, stop))
        return Clip(path, EPOCH_S + FRAMES_S[first:stop])

    return made


@cache
def live_media():
    import av

    sets, units = fake_media.scene()
    frames = [(b"".join(b"\0\0\0\1" + unit for unit in units[n % 30]), n % 10 == 0) for n in range(FRAMES)]
    coder, decoder = fake_media.LiveSound(), av.CodecContext.create("aac", "r")
    decoder.extradata = bytes.fromhex(coder.config)
    packets = [decoder.decode(av.Packet(coder.payloads()[0][4:]))[0].to_ndarray().T for _ in range(77)]
    coder.close()
    return b"".join(b"\0\0\0\1" + base64.b64decode(text) for text in sets.split(",")), frames, np.array(packets)


def record(folder, dropouts=DROPOUTS, *, stamps_off_s=0.0, gain=1.0):
    sets, frames, packets = live_media()
    packets_s = np.arange(len(packets)) * 0.128 - EARLY_S
    entries = [
        *clip_takes.video_entries(
            frames, sets, fake_media.SCENE_SHAPE, FRAMES_S, is_sent(FRAMES_S, dropouts), FRAMES_S + stamps_off_s
        ),
        *clip_takes.sound_entries(packets * gain, packets_s, is_sent(packets_s, dropouts)),
        *clip_takes.gaze_entries(GAZE, GAZE_S, is_sent(GAZE_S, dropouts)),
    ]
    return takes.write_take(folder, entries, SECONDS, devices={"refill": "file"})


def refill(folder, *clips, gaze=GAZE):
    log = Log({"gaze": LoggedStream(gaze, EPOCH_S + GAZE_S, same_clock=True)}, clips=clips)
    return merge(rigrec.open(folder), "d", log, "the export").remarks, rigrec.open(folder)


def assert_whole(take):
    assert not [gap for stream in take.values() for gap in stream.gaps]
    assert len(take["d/scene"]) == SECONDS * 30
    assert is_true_scene(take["d/scene"])
    assert is_true_sound(take["d/audio"])


@pytest.mark.parametrize(
    "dropouts",
    [DROPOUTS, [(-0.2, 1.2)], [(6.5, 20)], [(7.88, 20)], [(at, at + 0.13) for at in np.arange(0.4, 7, 0.7)]],
    ids=["within", "at the start", "to the end", "in the last packet", "many"],
)
def test_video_and_sound_come_back_whole_and_on_time(tmp_path, clip_of, dropouts):
    assert record(tmp_path, dropouts)["d/scene"].gaps
    remarks, take = refill(tmp_path, clip_of())
    assert not remarks
    assert_whole(take)
    for stream in (take["d/scene"], take["d/audio"]):
        times_s = stream.times()
        assert times_s == pytest.approx(times_s[0] + np.arange(len(stream)) / stream.rate_hz, abs=3e-4)
    assert not verify(take.folder).problems

    files = sorted(tmp_path.rglob("*.mcap"))
    refill(tmp_path, clip_of())
    assert sorted(tmp_path.rglob("*.mcap")) == files


def test_a_refilled_video_is_one_stream_that_any_decoder_takes(tmp_path, clip_of):
    import av

    record(tmp_path, [*DROPOUTS, (2.9, 3.0)])
    scene = refill(tmp_path, clip_of())[1]["d/scene"]
    times_s, coded, _ = zip(*scene.coded_frames(), strict=True)
    decoder = av.CodecContext.create("h264", "r")
    decoder.extradata = base64.b64decode(scene.info.meta["parameter_sets"])
    decoded = [frame for data in [*coded, None] for frame in decoder.decode(data and av.Packet(data))]
    expected = scene.read(times_s[0])
    assert np.array_equal(times_s, expected[0])
    assert np.array_equal([frame.to_ndarray(format="rgb24") for frame in decoded], expected[1])


def test_a_recording_in_parts_fills_what_it_holds(tmp_path, clip_of):
    record(tmp_path, [(3, 6)])
    _, take = refill(tmp_path, clip_of(0, 150), clip_of(165, FRAMES))
    [scene_gap], [audio_gap] = take["d/scene"].gaps, take["d/audio"].gaps
    assert (scene_gap.start, scene_gap.lost) == (pytest.approx(5 - EARLY_S, abs=0.01), 15)
    assert audio_gap.lost == pytest.approx(4000, abs=300)
    steps = np.diff(frame_numbers(take["d/scene"].read()[1])) % 30
    assert sorted(steps)[-2:] == [1, 16]


def test_a_part_that_a_crash_left_unreadable_does_not_block_the_others(tmp_path, clip_of):
    record(tmp_path / "take")
    (bad := tmp_path / "bad.mp4").write_bytes(clip_of().path.read_bytes()[:5000])
    remarks, take = refill(tmp_path / "take", Clip(bad, EPOCH_S + FRAMES_S[:10]), clip_of(15, FRAMES))
    assert "bad.mp4 cannot be read" in remarks[0]
    assert_whole(take)


def test_live_stamps_that_differ_a_little_from_the_clips_do_not_matter(tmp_path, clip_of):
    record(tmp_path, stamps_off_s=np.random.default_rng(0).uniform(-0.004, -0.002, FRAMES))
    assert_whole(refill(tmp_path, clip_of())[1])


def test_withholding_the_media_files_withholds_what_was_refilled(tmp_path, clip_of):
    record(tmp_path)
    refill(tmp_path, clip_of())
    for path in tmp_path.glob("local/media-*"):
        path.unlink()
    take = rigrec.open(tmp_path)
    assert (len(take["d/scene"]), len(take["d/audio"]), take["d/gaze"].gaps) == (0, 0, [])
    assert sum(path.stat().st_size for path in tmp_path.glob("local/refill-*")) < 20_000


def stored_times_s(folder):
    """Of the first and last sample of each refilled picture or sound whose values are on the disk."""
    spans = []
    for path in folder.glob("local/media-d+refill-*"):
        with path.open("rb") as file:
            for _, chunk, *_ in walk(file, path.stat().st_size):
                messages = (message_at(chunk, at) for at, found in records_in(chunk) if isinstance(found, tuple))
                for batch in (batch for batch in map(msgpack.unpackb, messages) if batch.get("data")):
                    start_s = np.frombuffer(batch["arrived_ns"], "<i8")[0] * 1e-9
                    spans.append((start_s, start_s + (batch["samples"] - 1) / 8000))
    return np.array(spans).T


@pytest.mark.parametrize("redacts_first", [True, False])
@pytest.mark.parametrize("span_s", [(3.50006, 3.70006), (4.80006, 4.90006)], ids=["before a gap", "within one"])
def test_no_redacted_moment_is_stored_or_can_be_decoded(tmp_path, clip_of, redacts_first, span_s):
    record(tmp_path)
    steps = [lambda: redact(tmp_path, *span_s, None, apply=True), lambda: refill(tmp_path, clip_of())]
    for step in steps if redacts_first else steps[::-1]:
        step()
    starts_s, stops_s = stored_times_s(tmp_path)
    is_within = (stops_s >= span_s[0]) & (starts_s < span_s[1])
    assert not is_within.any(), (starts_s[is_within], stops_s[is_within])
    take = rigrec.open(tmp_path)
    assert not [gap for gap in take["d/audio"].gaps if gap.is_loss]
    scene = take["d/scene"]
    assert redacts_first or not [gap for gap in scene.gaps if gap.is_loss]
    assert scene.refilled(5.1, 6).all()
    assert len(scene.times(5.1, 6)) == 27
    times_s, pictures = scene.read()
    assert len(pictures) == len(scene)
    assert np.array_equal(frame_numbers(pictures), np.rint((times_s + EARLY_S) * 30) % 30)


def test_a_pause_within_a_gap_stays_empty(tmp_path, clip_of):
    record(tmp_path)
    for kind, at_s in (("pause", 5.2), ("resume", 5.6)):
        append_edit(tmp_path, kind, host="local", boot="b", at_ns=takes.ZERO_NS + round(at_s * 1e9))
    _, take = refill(tmp_path, clip_of())
    assert take.pauses == [pytest.approx((5.2, 5.6))]
    for stream in take.values():
        assert (len(stream.times(5.2, 5.6)), stream.gaps) == (0, [])
    assert len(take["d/scene"].read()[1]) == SECONDS * 30 - 12


def test_less_than_a_packet_between_a_last_dropout_and_a_redaction_is_refilled(tmp_path, clip_of):
    record(tmp_path, [(6.58, 20)])
    redact(tmp_path, 6.79, 7.6, None, apply=True)
    assert rigrec.open(tmp_path)["d/audio"].gaps[0].stop == pytest.approx(6.79, abs=1e-3)
    assert not refill(tmp_path, clip_of())[1]["d/audio"].gaps


def test_damage_to_a_refill_leaves_the_gap_and_the_live_frames(tmp_path, clip_of):
    before = {name: len(stream) for name, stream in record(tmp_path, [(4.5, 4.8)]).items()}
    refill(tmp_path, clip_of())
    for path in tmp_path.glob("local/media-d+refill-*"):
        content = path.read_bytes()
        path.write_bytes(content[:200] + bytes(500) + content[700:])
    take = rigrec.open(tmp_path)
    assert len(take["d/scene"].read()[1]) == before["d/scene"]
    assert take["d/scene"].gaps
    assert take["d/audio"].gaps


def test_clips_are_not_trusted_without_the_signals(tmp_path, clip_of):
    record(tmp_path)
    with pytest.raises(InputError, match="no samples in common"):
        refill(tmp_path, clip_of(), gaze=-GAZE)
    assert not list(tmp_path.glob("local/*refill*"))


def test_sound_that_is_not_the_live_one_is_not_used(tmp_path, clip_of):
    record(tmp_path, gain=0)
    remarks, take = refill(tmp_path, clip_of())
    assert "nothing of d/audio was found in clip.mp4" in remarks[0]
    assert not take["d/audio"].refilled().any()
    assert not take["d/scene"].gaps


def test_a_steady_tone_is_not_taken_for_a_match(tmp_path, monkeypatch):
    monkeypatch.setattr(fake_media, "noise", lambda numbers, channels: np.zeros((len(numbers), channels)))
    monkeypatch.setitem(globals(), "live_media", live_media.__wrapped__)
    record(tmp_path / "take")
    fake_export.write_clip(tmp_path / "tone.mp4", range(FRAMES))
    remarks, take = refill(tmp_path / "take", Clip(tmp_path / "tone.mp4", EPOCH_S + FRAMES_S))
    assert "nothing of d/audio" in remarks[0]
    assert not take["d/audio"].refilled().any()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[: len(content) // 2], "cannot be read"),
        (lambda content: b"", "cannot be read"),
        (lambda content: b"#EXTM3U\n#EXTINF:1,\nother.ts\n", "cannot be read"),
    ],
    ids=["cut short", "empty", "foreign"],
)
def test_a_bad_clip_is_named_and_the_signals_are_refilled_regardless(tmp_path, clip_of, spoil, cause):
    record(tmp_path / "take")
    (bad := tmp_path / "bad.mp4").write_bytes(spoil(clip_of().path.read_bytes()))
    remarks, take = refill(tmp_path / "take", replace(clip_of(), path=bad))
    assert f"bad.mp4 {cause}" in remarks[0]
    assert (take["d/gaze"].gaps, len(take["d/scene"].gaps)) == ([], 2)
    assert not list(tmp_path.glob("take/local/*+refill*")) + list(tmp_path.glob("take/local/*.part"))


@settings(max_examples=20)
@given(st.data())
def test_a_garbled_index_gives_a_take_that_reads_or_a_cause(tmp_path_factory, clip_of, data):
    folder, content = tmp_path_factory.mktemp("garbled"), bytearray(clip_of().path.read_bytes())
    places = st.integers(content.rindex(b"moov"), len(content) - 1)
    for at, byte in data.draw(st.dictionaries(places, st.integers(0, 255), min_size=1, max_size=8)).items():
        content[at] = byte
    (folder / "clip.mp4").write_bytes(content)
    record(folder / "take")
    _, take = refill(folder / "take", replace(clip_of(), path=folder / "clip.mp4"))
    assert not take["d/gaze"].gaps
    for stream in take.values():
        assert np.all(np.diff(stream.read()[0]) > 0)


def test_without_pyav_the_signals_are_refilled_and_the_extra_is_named(tmp_path, clip_of, monkeypatch):
    record(tmp_path)
    clip = clip_of()
    monkeypatch.setitem(sys.modules, "av", None)
    remarks, take = refill(tmp_path, clip)
    assert "rigrec[video]" in remarks[0]
    assert not take["d/gaze"].gaps


def test_a_clip_of_another_size_is_refused(tmp_path, clip_of, monkeypatch):
    clip = clip_of()
    live_media()
    monkeypatch.setattr(fake_media, "SCENE_SHAPE", (240, 320, 3))
    record(tmp_path)
    assert "is not h264 of 320x240" in refill(tmp_path, clip)[0][0]

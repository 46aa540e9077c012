import json
import time
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from drivers.contract import DriverContract, RefillContract, assert_accounted, stretches
from drivers.fuzzing import damaged
from harness import cli, shared, wait_for
from hypothesis import given
from hypothesis import strategies as st

import rigrec
from rigrec.driver import InputError
from rigrec_drivers.noraxon import export
from rigrec_drivers.noraxon.channels import MALFORMED, parse_headers, parse_samples
from rigrec_drivers.noraxon.emulator import NoraxonEmulator
from rigrec_drivers.noraxon.silence import SilenceFilter, is_silence

EXPORT = (
    '"type","begin_time","frequency","count","last_name","first_name","born","sex","record_name"\n'
    '"record","0.00000","2000.4","3","Surname","Givenname","1990-04-01","Female","Givenname walks"\n\n'
    '"time","Activity","Marker","Ultium EMG.EMG 1 (uV)","VMO RT, uV"\n'
    '0.00000,"Givenname sits",,1.5,-4.25\n0.00050,,,2.5,5.125\n0.00100,,,3.5,6.75\n'
)
HEADERS = [
    {"index": 5, "name": "Biceps", "type": "real.emg", "samplerate": 2000.4, "units": "uV"},
    {"index": 2, "name": "Biceps", "type": "vector3.accel", "samplerate": 200, "units": "mG"},
]
CHANNELS = {channel.index: channel for channel in parse_headers(json.dumps({"headers": HEADERS}).encode())}
REPLY = b'{"channels": [{"index": 2, "sampleindex": 7, "samples": [1,2,3,4,5,6]}, {"index": 5, "samples": [0.5]}]}'


class TestNoraxon(DriverContract, RefillContract):
    driver = "noraxon"
    personal_details = ("Givenname Surname",)


@pytest.mark.parametrize("sends_sample_index", [False, True])
def test_zeros_from_a_silent_sensor_are_a_counted_gap(tmp_path, serve, sends_sample_index):
    emulator = NoraxonEmulator(tmp_path)
    emulator.sends_sample_index = sends_sample_index
    with emulator:
        daemon = serve({"dev": {"driver": "noraxon", **emulator.settings(), "channels": ["BICEPS BR. LT", "heel_lt"]}})
        daemon.client.start("01", "1", wait_s=40)
        for silent in (set(), {"biceps_br_lt", "heel_lt"}, set()):
            emulator.silent = silent
            daemon.wait_recorded(0.6)
        session = daemon.stop()
    emg, heel = session.values()
    assert (emg.info.quantities, heel.info.quantities) == (("emg",), ("pressure",))
    assert emg.timing.basis == ("counter" if sends_sample_index else "sample count")
    assert ("sensor silent", True) in [(gap.cause, gap.exact) for gap in emg.gaps]
    assert_accounted(emg, emulator.produced()["biceps_br_lt"], 0.25)
    assert not heel.read()[1].all()  # a lifted foot reads zero


class OverloadedProgram(NoraxonEmulator):
    """Takes the samples for a reply out of its queue, and then sends that reply late or never."""

    fault = None

    def reply(self, path):
        reply = super().reply(path)
        if not (self.fault and reply and reply.get("channels")):
            return reply
        if self.fault == "late":
            time.sleep(2.3)
        fault, self.fault = self.fault, None
        return reply if fault == "late" else None


def test_a_late_reply_is_kept_and_an_unsent_one_is_a_gap_until_it_is_refilled(tmp_path, serve):
    with OverloadedProgram(tmp_path) as program:
        daemon = serve({"dev": {"driver": "noraxon", **program.settings(), "channels": ["ECG"]}})
        daemon.client.start("01", "1", wait_s=40)
        for fault in ("late", "unsent"):
            daemon.wait_recorded(1)
            program.fault = fault
            wait_for(lambda: program.fault is None)
        daemon.wait_recorded(1)
        ecg = daemon.stop()["dev/ecg"]
    produced = program.produced()["ecg"]
    held = ecg.read()[1][:, 0].tolist()
    consecutive_pairs = set(pairwise(produced[:, 0].tolist()))
    [hole] = [index for index, pair in enumerate(pairwise(held)) if pair not in consecutive_pairs]
    assert [gap.cause for gap in ecg.gaps if gap.stop == ecg.times()[hole + 1]] == ["failed polls"]

    cli("recover", ecg.session.path, "--device", "dev", "--from", program.export())
    ecg = rigrec.open(ecg.session.path)["dev/ecg"]
    assert (ecg.completeness, len(stretches(ecg, produced))) == ("complete", 1)


@given(st.lists(st.lists(st.sampled_from([0.0, 0.0, 1.0]), min_size=1, max_size=6)))
def test_silence_does_not_depend_on_the_blocks(blocks):
    live, kept, number = SilenceFilter(4), {}, 0
    for block in (blocks := [*blocks, [1.0]]):
        for first, values in live.feed(number, np.array(block)[:, None]):
            kept |= dict(enumerate(values.ravel(), first))
        number += len(block)
    whole = np.concatenate(blocks)
    assert kept == {at: whole[at] for at in np.flatnonzero(~is_silence(whole[:, None], 4))}


def test_channels_are_matched_by_index_and_keep_their_own_rates():
    assert [(c.name, c.rate_hz) for c in CHANNELS.values()] == [("biceps", 2000.4), ("biceps_2", 200)]
    blocks, garbled = parse_samples(REPLY, CHANNELS)
    assert (blocks[2].values.tolist(), blocks[2].number, garbled) == ([[1, 2, 3], [4, 5, 6]], 7, 0)
    assert (blocks[5].values.tolist(), blocks[5].number) == ([[0.5]], None)


@pytest.mark.parametrize("samples", ["[1,2]", '["1","2","3"]', "[1,2,null]", "[1,2,NaN]", "[[1,2,3]]", "7"])
def test_a_garbled_block_is_counted_and_spares_the_others(samples):
    blocks, garbled = parse_samples(REPLY.replace(b"[1,2,3,4,5,6]", samples.encode()), CHANNELS)
    assert (list(blocks), garbled) == ([5], 1)


@given(damaged(REPLY))
def test_any_reply_gives_whole_samples_or_a_known_error(body):
    with suppress(*MALFORMED):
        for index, block in parse_samples(body, CHANNELS)[0].items():
            assert block.values.shape[1] == CHANNELS[index].width


def in_german(text):
    rows = text.replace('","', '";"').splitlines()
    return "\r\n".join([*rows[:4], *(row.replace(",", ";").replace(".", ",") for row in rows[4:]), ""])


@pytest.mark.parametrize("text", [EXPORT, in_german(EXPORT), EXPORT.replace("6.75", "6.750").strip()], ids=range(3))
def test_reads_either_locale_and_keeps_no_personal_detail(tmp_path, text):
    (tmp_path / "export.csv").write_text(text)
    export.copy_anonymous(tmp_path / "export.csv", tmp_path / "kept.csv")
    assert not [
        word for word in ("Surname", "Givenname", "1990", "Female") if word in (tmp_path / "kept.csv").read_text()
    ]
    for name in ("export.csv", "kept.csv"):
        streams = export.read(tmp_path / name).streams
        assert streams["emg_1"].values.ravel().tolist() == [1.5, 2.5, 3.5]
        assert streams["vmo_rt"].values.ravel().tolist() == [-4.25, 5.125, 6.75]
        assert streams["vmo_rt"].times_s[2] == 2 / 2000.4


def test_a_records_name_is_not_kept(tmp_path):
    (tmp_path / "export.csv").write_text(EXPORT.replace("record_name", "name"))
    export.copy_anonymous(tmp_path / "export.csv", tmp_path / "kept.csv")
    assert "Givenname" not in (tmp_path / "kept.csv").read_text()


def test_reads_a_file_shaped_like_a_real_export():
    values = export.read(shared("data/wearables/noraxon/lookalike_export.csv")).streams["biceps_br_lt"].values
    assert (len(values), values[0, 0], values[-1, 0]) == (24, 10.305478025, -2.924354130)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (EXPORT[: EXPORT.index("0.00100")], "has 2 rows, but says it has 3"),
        (EXPORT[EXPORT.index('"time"') :], "no frequency"),
        (EXPORT.replace("2.5", "2.x"), "line 6"),
        ("a,b\n1,2\n", "no column named 'time'"),
        ("", "empty"),
    ],
    ids=range(5),
)
def test_refuses_a_file_with_its_cause(tmp_path, text, cause):
    (tmp_path / "export.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        export.read(tmp_path / "export.csv")

"""What needs no liblsl. The rest is in isolated/lsl_cases.py."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigrec_drivers.lsl.description import described, told_apart
from rigrec_drivers.lsl.holes import HoleFinder


def packets(stamps_s, cuts=()):
    finder, parts = HoleFinder(100), [part for part in np.split(stamps_s, sorted(cuts)) if len(part)]
    return [(rows.stop - rows.start, number, last_s) for part in parts for rows, number, last_s in finder.packets(part)]


def numbers(stamps_s, cuts=()):
    return [number + at for count, number, _ in packets(stamps_s, cuts) for at in range(count)]


@given(st.sets(st.integers(150, 398), max_size=9), st.lists(st.integers(0, 400)), st.sampled_from([100, 92.9]))
def test_even_stamps_show_every_missing_sample(missing, cuts, true_hz):
    kept = [number for number in range(400) if number not in missing]
    assert numbers(5000 + np.array(kept) / true_hz, cuts) == kept


def test_a_late_sender_has_lost_nothing_but_a_long_pause_counts():
    stamps_s = np.arange(600) / 100 + np.random.default_rng(0).uniform(0, 2e-4, 600)
    stamps_s[200:220] = stamps_s[220] - np.arange(20, 0, -1) * 1e-5
    kept = np.r_[0:400, 500:600]
    assert numbers(stamps_s[kept], range(0, 600, 7)) == kept.tolist()


def test_timestamps_that_go_back_are_stored_as_sent_and_numbered_in_order():
    stamps_s = [1.0, 1.01, 1.02, 1.005, 1.015, 0.525]
    assert packets(np.array(stamps_s), range(6)) == [(1, index, stamp_s) for index, stamp_s in enumerate(stamps_s)]


def test_repeated_labels_are_told_apart():
    assert told_apart(["a", "a", "a_2", "b"]) == ["a", "a_2", "a_2_2", "b"]


@pytest.mark.parametrize("channels", [[], [{"label": "Cz"}]])
def test_a_wrong_number_of_labels_names_no_channel(channels):
    info = described("x", channel_format="int16", channel_count=2, rate_hz=0, content_type="EEG", channels=channels)
    assert (info.channels, info.kind, info.quantities) == (("ch1", "ch2"), "events", ("eeg", "eeg"))

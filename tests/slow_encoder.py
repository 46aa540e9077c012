"""A device on a host that is too slow to compress its frames, and a check of what was stored."""

import time

import numpy as np
from lab_drivers import Zoo, sample

from rigrec.storage.codecs import ImageEncoder

FRAME_KINDS = ("depth", "yuyv", "heat")
SLOW_ZOO = {"driver": "slow_encoder:SlowZoo"}
_encode = ImageEncoder.encode


def encode_slowly(*arguments, **options):
    time.sleep(0.1)
    return _encode(*arguments, **options)


class SlowZoo(Zoo):
    """Sends 60 frames a second, of which its worker can compress 10."""

    own_worker = True

    def run(self, link):
        ImageEncoder.encode = encode_slowly
        super().run(link)


def count_raw_frames(session):
    return sum(file.raw_frame_count for file in session.folder.files)


def assert_frames_exact(session, *, complete=True):
    """Each frame equals the one that the driver pushed at its time. With `complete`, none is missing."""
    number_times_s, numbers = session["zoo/number"].read()
    assert len(numbers)
    for kind in FRAME_KINDS:
        stream = session[f"zoo/{kind}"]
        times_s, frames = stream.read(raw=True)
        if complete:
            assert (len(frames), stream.gaps) == (len(numbers), [])
        frame_numbers = numbers[0, 0] + np.rint((times_s - number_times_s[0]) * 20).astype(int)
        assert len(frames)
        for frame, number in zip(frames, frame_numbers.tolist(), strict=True):
            assert np.array_equal(frame, sample(kind, number))

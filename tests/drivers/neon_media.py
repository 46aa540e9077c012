"""Whether a take holds what the emulated Neon saw and heard. Both are coded with loss, so "equal" has a tolerance."""

import numpy as np
from scipy.signal import correlate

from rigrec_drivers.neon import fake_media

_BLOCK = 256
_SOUND_ERROR = 0.07
"""RMS. Half a sample's shift gives up to 0.05, and a whole one over 0.09."""


def frame_numbers(pictures):
    """Within their second."""
    return np.array([round((picture.mean() - 19) / 7) for picture in pictures])


def is_true_scene(stream):
    numbers = frame_numbers(picture for _, picture in stream.frames())
    return len(numbers) == len(stream) and set(np.diff(numbers) % 30) == {1}


def sound_errors(stream, within_s=300):
    """Of each block, against one unbroken stretch of the microphone's first seconds."""
    heard = stream.read()[1][:, 0]
    true = fake_media.sound(np.arange(within_s * fake_media.AUDIO_HZ))[:, 0]
    first = correlate(true, heard[: fake_media.AUDIO_HZ], "valid").argmax()
    errors = heard - true[first : first + len(heard)]
    return errors[: len(errors) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).std(axis=1)


def is_true_sound(stream):
    return sound_errors(stream).max() < _SOUND_ERROR


CHECKS = {"scene": is_true_scene, "audio": is_true_sound}

"""Pupil Labs Neon, through the Companion app on its phone. The phone is never searched for."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveFloat, field_validator

from rigrec.driver import Driver, Link, Log, Settings, require
from rigrec_drivers.neon import recording
from rigrec_drivers.shared.host_port import HostPort

_PHONE_LEAD_S = 4.0  # in three real recordings, gaze began 2.2, 2.4 and 3.4 s after the start


class NeonSettings(Settings):
    address: HostPort
    gaze_rate_hz: PositiveFloat = 200
    """As set in the app."""
    scene: bool = True
    audio: bool = True
    """It comes with the scene video, and only while the app's microphone is on."""
    phone_recording: bool = True

    @field_validator("address", mode="before")
    @classmethod
    def _as_the_app_shows_it(cls, address: object) -> object:
        if not isinstance(address, str):
            return address
        address = address.strip().removeprefix("http://").rstrip("/")
        return address if ":" in address else f"{address}:8080"


@dataclass
class PhoneRecording:
    """Outlives a connection, as the recording does."""

    is_for_a_take: bool = False


class Neon(Driver):
    settings: NeonSettings
    own_worker = True  # video at hundreds of packets a second, and a slow import
    startup_s = 20.0
    refill = "file"
    emulator = "rigrec_drivers.neon.emulator:NeonEmulator"

    def __init__(self, settings: NeonSettings) -> None:
        super().__init__(settings)
        self._recording = PhoneRecording()
        self.log_lead_s = _PHONE_LEAD_S * settings.phone_recording

    def claims(self) -> Mapping[str, str]:
        return {"address": self.settings.address}

    def run(self, link: Link) -> None:
        require("pupil_labs.realtime_api", "neon")
        from rigrec_drivers.neon.live import Live

        asyncio.run(Live(link, self.settings, self._recording).run())

    def read_log(self, path: Path) -> Log:
        return recording.read(path)

    def keep_log(self, path: Path, copy: Path) -> None:
        recording.keep(path, copy)

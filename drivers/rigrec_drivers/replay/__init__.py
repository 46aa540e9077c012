"""Plays files, or a recorded take, as a live device."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from rigrec.driver import Driver, Finding, InputError, Link, RigPath, Settings
from rigrec_drivers.replay.files import FileStream, file_sources
from rigrec_drivers.replay.player import play
from rigrec_drivers.replay.source import Source
from rigrec_drivers.replay.take import take_sources
from rigrec_drivers.replay.xdf import xdf_sources


class ReplaySettings(Settings):
    streams: dict[str, FileStream] = Field(default_factory=dict)
    xdf: RigPath | None = None
    take: RigPath | None = None
    device: str | None = None
    """Which of the take's devices to play. By default all, as "<device>_<stream>"."""
    loop: bool = False
    """Without it the files play once in each take, from its start."""
    serial: str = ""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.streams, self.xdf, self.take))) != 1:
            raise ValueError('give one of streams.NAME = { files = "…", rate_hz = … }, xdf = "…" or take = "…".')
        return self


class Replay(Driver):
    settings: ReplaySettings
    startup_s = 60.0

    def check(self) -> Iterator[Finding]:
        try:
            self._sources()
        except InputError as error:
            yield Finding(str(error))

    def run(self, link: Link) -> None:
        play(link, self._sources(), loop=self.settings.loop, serial=self.settings.serial)

    def _sources(self) -> list[Source]:
        if self.settings.xdf:
            return xdf_sources(self.settings.xdf)
        if self.settings.take:
            return take_sources(self.settings.take, self.settings.device)
        return [source for name, stream in self.settings.streams.items() for source in file_sources(name, stream)]

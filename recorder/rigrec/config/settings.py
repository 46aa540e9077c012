"""The keys of a rig file, other than each driver's own. docs/rig-file.md explains them."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from rigrec.driver import RigPath, Settings
from rigrec.model.names import checked_name


def _address(text: str) -> str:
    found = re.fullmatch(r"[\w.-]+:(\d{1,5})", text)
    if not found or not 0 < int(found[1]) < 65536:
        raise ValueError(f'{text!r} is not an address. Write it as "192.0.2.7:7450".')
    return text


Name = Annotated[str, AfterValidator(lambda name: checked_name("name", name))]
Address = Annotated[str, AfterValidator(_address)]


class RigSettings(Settings):
    name: Name
    data_dir: RigPath = Field(default="recordings", validate_default=True)
    pre_roll_s: float = Field(default=0.0, ge=0, le=600)
    drain_s: float = Field(default=5.0, ge=0, le=120)
    buffer_mb: float | None = Field(default=None, ge=8, le=2**20)
    rotate_mb: PositiveFloat = 1024.0
    rotate_s: float = Field(default=600.0, ge=0.5)
    min_disk_minutes: NonNegativeFloat = 1.0
    min_battery_percent: float = Field(default=10.0, ge=0, le=100)
    alarm_command: list[str] | None = Field(default=None, min_length=1)
    ntp_server: str | None = None
    leader: Name | None = None
    keys: RigPath = Field(default="keys", validate_default=True)
    lsl_outlets: list[str] = Field(default_factory=list)
    room: RigPath | None = None
    study: RigPath | None = None


class HostSettings(Settings):
    address: Address
    data_dir: RigPath | None = None


class UnattendedSettings(Settings):
    participant: Name
    cut: Literal["hour", "day"] | Annotated[float, Field(ge=2)] = "hour"
    stop_at: datetime | None = None


class DeviceOptions(Settings):
    """What every device's table may hold."""

    driver: str
    host: str | None = None
    worker: Name | None = None
    python: RigPath | None = None
    required: bool = True
    delay_s: float | None = Field(default=None, ge=-10, le=10)
    rest_between_takes: bool = False
    jpeg_quality: int | None = Field(default=None, ge=1, le=100)
    side: Literal["left", "right"] | None = None

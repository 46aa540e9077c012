"""The class a driver extends. Only `run` is required."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

from rigrec.driver.link import Link
from rigrec.driver.log import Log
from rigrec.errors import InputError


def _beside_rig_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


RigPath = Annotated[Path, AfterValidator(_beside_rig_file)]
"""A path in a rig file, which is relative to that file."""


class Settings(BaseModel):
    """The keys of one table of a rig file. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Finding:
    """Something `rigrec check` noticed. The message names the remedy."""

    message: str
    level: Literal["error", "warning"] = "error"


class Driver(ABC):
    """Talks to one device. Retrying, watchdogs, batching, gaps and clocks are the recorder's job.

    Annotate `settings` with your `Settings` class. Import vendor libraries inside methods, with `require`.
    """

    settings: Settings

    own_worker: ClassVar[bool] = False
    """Set for native SDKs, which can abort or hold the GIL."""
    startup_s: ClassVar[float] = 10.0
    """How long connecting and the first sample may take."""
    refill: Literal["none", "file", "download"] = "none"
    """"file" needs `read_log`; "download" needs `download` as well."""
    log_lead_s: float = 0.0
    """How long the device's own log takes to begin once `link.should_log`. A take's start waits for that."""
    emulator: ClassVar[str | None] = None
    """"module:Class" of this driver's `Emulator`."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def settings_class(cls) -> type[Settings]:
        found: type[Settings] = get_type_hints(cls)["settings"]
        return found

    @abstractmethod
    def run(self, link: Link) -> None:
        """Connect, open streams and push samples while `link.active`; then let go of the device.

        Raise when the device is lost, and `run` is called again. Returning early counts as losing it,
        unless no stream is `continuous`, as at the end of a file.
        """

    def claims(self) -> Mapping[str, str]:
        """Settings that no two devices of a host may share, as {key: resource}."""
        return {}

    def check(self) -> Iterable[Finding]:
        """Look for what would keep this device from working on this host, without streaming."""
        return ()

    def starts_after(self, others: Mapping[str, "Driver"]) -> Iterable[str]:
        """Names of the devices, on any host, that must have opened their streams before this one starts."""
        return ()

    @classmethod
    def discover(cls) -> Iterable[Mapping[str, Any]]:
        """Settings for each device attached to this host. Sends nothing on any network."""
        return ()

    def download(self, folder: Path, since_utc_ns: int, until_utc_ns: int) -> Sequence[Path]:
        """Copy into `folder` the onboard logs that may hold samples of that time, and return them.

        `run` is not running meanwhile. After an interruption it is called again with the same folder.
        """
        raise InputError("this device has no memory that rigrec can download.")

    def read_log(self, path: Path) -> Log:
        """Parse a download, or a file or folder that the vendor's software wrote."""
        raise InputError("this driver reads no vendor files.")

    def keep_log(self, path: Path, copy: Path) -> None:
        """Copy a vendor's file into the take. Override it to leave out personal details."""
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)

    def erase(self) -> None:
        """Clear the device's memory. Called only on request, after a verified refill."""
        raise InputError("this driver cannot erase its device.")

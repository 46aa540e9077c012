"""Everything a driver may import. docs/writing-a-driver.md is the guide."""

from rigrec.driver.base import Driver, Finding, RigPath, Settings
from rigrec.driver.emulator import Emulator, SimulatedCrystal
from rigrec.driver.link import Link, Outlet
from rigrec.driver.log import Clip, Log, LoggedStream
from rigrec.driver.progress import report_progress
from rigrec.driver.table import Table, read_blocks, read_table
from rigrec.errors import DeviceError, InputError, require
from rigrec.model.names import plain_name, without_credentials
from rigrec.model.stream import Counter, DeviceClock, StreamInfo

__all__ = [
    "Clip",
    "Counter",
    "DeviceClock",
    "DeviceError",
    "Driver",
    "Emulator",
    "Finding",
    "InputError",
    "Link",
    "Log",
    "LoggedStream",
    "Outlet",
    "RigPath",
    "Settings",
    "SimulatedCrystal",
    "StreamInfo",
    "Table",
    "plain_name",
    "read_blocks",
    "read_table",
    "report_progress",
    "require",
    "without_credentials",
]

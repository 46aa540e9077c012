"""Movesense sensors. The Flash model logs while it streams, and gaps are refilled from that log."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from rigrec.driver import InputError, Link, Log, StreamInfo
from rigrec_drivers.ble import BleDriver, BleSettings
from rigrec_drivers.movesense import protocol as gsp
from rigrec_drivers.movesense import sbem
from rigrec_drivers.movesense.client import Client, Refused
from rigrec_drivers.movesense.live import Live, Signals
from rigrec_drivers.movesense.logbook import Logbook

_AXES = [
    (f"{q}_{axis}", unit, q) for q, unit in (("accel", "m/s^2"), ("gyro", "deg/s"), ("mag", "uT")) for axis in "xyz"
]


class MovesenseSettings(BleSettings):
    imu_rate_hz: Literal[0, 13, 26, 52, 104, 208, 416, 833, 1666] = 52
    ecg_rate_hz: Literal[0, 125, 128, 200, 250, 256, 500, 512] = 0
    heart_rate: bool = False
    log: bool = True
    """Turn it off for models other than the Flash."""

    @model_validator(mode="after")
    def _records_something(self) -> Self:
        if not (self.imu_rate_hz or self.ecg_rate_hz or self.heart_rate):
            raise ValueError("it would record nothing. Set imu_rate_hz, ecg_rate_hz or heart_rate.")
        return self


class Movesense(BleDriver):
    settings: MovesenseSettings
    family = "Movesense"
    startup_s = 30.0
    refill: Literal["none", "file", "download"] = "download"
    emulator = "rigrec_drivers.movesense.emulator:MovesenseEmulator"

    def __init__(self, settings: MovesenseSettings) -> None:
        super().__init__(settings)
        if settings.log and self._signals():
            self.log_lead_s = 1.0  # three requests
        else:
            self.refill = "none"

    def run(self, link: Link) -> None:
        with self.connect(link.now_ns, lambda: link.active) as device:
            device.overhear = link.traffic
            client = Client(device, link.ignored)
            live = Live(
                client, link, self._signals(), heart_rate=self.settings.heart_rate, logs=self.refill == "download"
            )
            try:
                live.stream()
            except Refused as refusal:
                # During a take a reboot would end the log, which is then the only copy.
                if refusal.status == gsp.EXHAUSTED and (link.take_id is None or self.refill == "none"):
                    client.reboot()
                raise
            finally:
                live.finish()

    def download(self, folder: Path, since_utc_ns: int, until_utc_ns: int) -> Sequence[Path]:
        with self._logbook() as logbook:
            return logbook.download(folder, since_utc_ns, until_utc_ns)

    def erase(self) -> None:
        with self._logbook() as logbook:
            logbook.erase()

    def read_log(self, path: Path) -> Log:
        try:
            if not path.is_file() or path.stat().st_size > gsp.MAX_LOG_BYTES:
                raise ValueError("a log is one file of at most 128 MB")
            return Log(sbem.read_streams(path.read_bytes()))
        except ValueError as error:
            raise InputError(f"{path} cannot be read as a Movesense log: {error}.") from error

    def _logbook(self) -> AbstractContextManager[Logbook]:
        return Logbook(lambda: self.connect(time.monotonic_ns, lambda: True)).closed_logs()

    def _signals(self) -> Signals:
        signals = {}
        if rate_hz := int(self.settings.imu_rate_hz):
            channels, units, quantities = zip(*_AXES, strict=True)
            imu = StreamInfo("imu", channels=channels, units=units, quantities=quantities, rate_hz=rate_hz)
            signals[f"/Meas/IMU9/{rate_hz}"] = imu, gsp.parse_imu
        if rate_hz := self.settings.ecg_rate_hz:
            # Despite its name, this path sends microvolts.
            ecg = StreamInfo("ecg", units="mV", quantities="ecg", dtype="int16", scale=1e-3, rate_hz=rate_hz)
            signals[f"/Meas/ECG/{rate_hz}/mV"] = ecg, gsp.parse_ecg
        return signals

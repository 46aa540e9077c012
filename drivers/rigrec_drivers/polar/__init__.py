"""The Polar H10 chest strap. It keeps no copy of its ECG, so nothing refills its gaps."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

from pydantic import model_validator

from rigrec.driver import DeviceClock, DeviceError, Link, Outlet, StreamInfo
from rigrec_drivers.ble import BleDriver, BleSettings
from rigrec_drivers.ble.heart import HEART_STREAMS, HeartStreams
from rigrec_drivers.polar import protocol as pmd

if TYPE_CHECKING:
    from rigrec_drivers.ble.peripheral import Notification, Peripheral

_MILLI_G = 9.80665e-3
_REPLY_S = 5.0
_BATTERY_EVERY_S = 30.0


class PolarSettings(BleSettings):
    ecg: bool = True
    accel_rate_hz: Literal[0, 25, 50, 100, 200] = 200
    accel_range_g: Literal[2, 4, 8] = 8
    heart_rate: bool = True
    pair: bool = False
    """Some firmware streams only over a paired link."""

    @model_validator(mode="after")
    def _records_something(self) -> Self:
        if not (self.ecg or self.accel_rate_hz or self.heart_rate):
            raise ValueError("it would record nothing. Turn on ecg, accel_rate_hz or heart_rate.")
        return self


class Polar(BleDriver):
    settings: PolarSettings
    family = "Polar"
    startup_s = 40.0  # ECG can begin 30 s after its start: github.com/fsmeraldi/bleakheart/issues/1
    emulator = "rigrec_drivers.polar.emulator:PolarEmulator"

    def run(self, link: Link) -> None:
        with self.connect(link.now_ns, lambda: link.active, pair=self.settings.pair) as device:
            device.overhear = link.traffic
            strap = _Strap(device, link, self.settings)
            try:
                strap.start()
                while link.active:
                    if device.has(pmd.BATTERY) and (level := device.read(pmd.BATTERY)):
                        link.report(battery_percent=level[0])
                    for notification in device.notifications(_BATTERY_EVERY_S):
                        strap.take(notification)
            except DeviceError as error:
                if any(word in str(error).lower() for word in ("authenticat", "not paired", "encryption")):
                    raise DeviceError(f"{error} The strap wants a paired link: set `pair = true`.") from error
                raise
            finally:
                with device.leaving():
                    strap.stop()


class _Strap:
    def __init__(self, device: "Peripheral", link: Link, settings: PolarSettings) -> None:
        self._device, self._link, self._settings = device, link, settings
        self._outlets: dict[int, Outlet] = {}
        self._heart: HeartStreams | None = None
        self._factor, self._firmware = 1.0, ""

    def start(self) -> None:
        device, settings = self._device, self._settings
        self._link.report(rssi_dbm=device.rssi_dbm)
        if device.has(pmd.FIRMWARE):
            self._firmware = device.read(pmd.FIRMWARE).decode(errors="replace").strip("\0")
        if settings.ecg or settings.accel_rate_hz:
            if not device.has(pmd.CONTROL):
                raise DeviceError(
                    f"{device.identity} offers only heart rate. Set `ecg = false` and `accel_rate_hz = 0`."
                )
            device.subscribe(pmd.CONTROL)
            device.subscribe(pmd.DATA)
        wanted: dict[int, tuple[StreamInfo, dict[int, int]]] = {}
        if settings.ecg:
            ecg = StreamInfo("ecg", units="mV", quantities="ecg", scale=1e-3, rate_hz=130)
            wanted[pmd.ECG] = ecg, {pmd.RATE: 130, pmd.RESOLUTION: 14}
        if rate_hz := settings.accel_rate_hz:
            axes = [f"accel_{axis}" for axis in "xyz"]
            accel = StreamInfo(
                "accel", channels=axes, units="m/s^2", quantities="accel", scale=_MILLI_G, rate_hz=rate_hz
            )
            wanted[pmd.ACC] = accel, {pmd.RANGE: settings.accel_range_g, pmd.RATE: rate_hz, pmd.RESOLUTION: 16}
        for measurement, (info, _) in wanted.items():
            info = replace(info, dtype="int32", clock=DeviceClock(1e9), serial=settings.serial, firmware=self._firmware)
            self._outlets[measurement] = self._link.open(info)
        for measurement, (_, chosen) in wanted.items():
            self._start(measurement, chosen)
        if settings.heart_rate:
            self._heart = HeartStreams(
                self._link, rr_ms_per_count=1000 / 1024, serial=settings.serial, firmware=self._firmware
            )
            device.subscribe(pmd.HEART_RATE)

    def stop(self) -> None:
        """A strap that is left streaming stays awake until its battery is flat."""
        for measurement in self._outlets:
            self._command(bytes([pmd.STOP, measurement]))

    def take(self, notification: "Notification") -> None:
        uuid, data, arrived_ns = notification
        try:
            if uuid == pmd.DATA and data and data[0] & pmd.MEASUREMENT_MASK not in self._outlets:
                self._link.ignored("foreign frames")
            elif uuid == pmd.DATA:
                self._take_frame(pmd.parse_frame(data), arrived_ns)
            elif uuid == pmd.HEART_RATE and self._heart:
                beat = pmd.parse_heart_rate(data)
                loose = "no skin contact. Moisten the electrodes and tighten the strap."
                self._link.alarm("contact", loose if beat.has_contact is False else None)
                self._heart.push(beat.bpm, beat.rr_1024ths, arrived_ns)
            elif data[:1] == bytes([pmd.STOPPED]):
                raise DeviceError(f"{self._device.identity} stopped streaming. Check that it is worn and charged.")
        except ValueError as error:
            signals = [outlet.info.name for outlet in self._outlets.values()]
            self._link.skipped(str(error), streams=signals if uuid == pmd.DATA else HEART_STREAMS)

    def _take_frame(self, frame: pmd.Frame, arrived_ns: int) -> None:
        outlet = self._outlets[frame.measurement]
        if not frame.samples.any():
            self._link.skipped("frames of zeros", streams=[outlet.info.name])
            return
        if frame.measurement == pmd.ACC:
            scale = frame.milli_g_per_count(self._factor) * _MILLI_G
            if outlet.info.scale != (scale,) * 3:
                outlet = self._outlets[pmd.ACC] = self._link.open(replace(outlet.info, scale=scale))
        outlet.push(frame.samples, arrived_ns, frame.last_sample_ns)

    def _start(self, measurement: int, chosen: Mapping[int, int]) -> None:
        status, reply = self._command(pmd.start_command(measurement, chosen))
        if status == pmd.ALREADY:  # left over from an earlier connection, perhaps at another rate
            self._command(bytes([pmd.STOP, measurement]))
            status, reply = self._command(pmd.start_command(measurement, chosen))
        if status:
            reason = pmd.REFUSALS.get(status, f"status {status}")
            name = self._outlets[measurement].info.name
            raise DeviceError(f"{self._device.identity} (firmware {self._firmware}) will not stream {name}: {reason}.")
        for factor in pmd.parse_settings(reply).get(pmd.FACTOR, ()) if measurement == pmd.ACC else ():
            self._factor = factor if 0 < factor < math.inf else 1.0

    def _command(self, command: bytes) -> tuple[int, bytes]:
        self._device.write(pmd.CONTROL, command)
        for notification in self._device.notifications(_REPLY_S):
            data = notification.data
            if notification.uuid == pmd.CONTROL and len(data) >= 4 and data[:3] == bytes([pmd.REPLY, *command[:2]]):
                return data[3], data[5:]
            self.take(notification)
        raise DeviceError(f"{self._device.identity} did not answer. Unclip it from its strap for a minute.")

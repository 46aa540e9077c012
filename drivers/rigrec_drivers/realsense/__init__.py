"""Intel RealSense D400 and L515, through sensors and a frame queue: the SDK's pipeline drops and repeats frames."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from rigrec.driver import DeviceError, Driver, Finding, Link
from rigrec_drivers.realsense import sdk
from rigrec_drivers.realsense.controls import configure, read_preset
from rigrec_drivers.realsense.frames import FrameSink, get_frame_counter, stamp_of
from rigrec_drivers.realsense.health import Health
from rigrec_drivers.realsense.modes import choose, streaming
from rigrec_drivers.realsense.playback import play
from rigrec_drivers.realsense.settings import RealSenseSettings
from rigrec_drivers.shared.camera_file import file_findings
from rigrec_drivers.shared.camera_heat import Thermometer
from rigrec_drivers.shared.camera_usb import link_findings

_QUEUE_S = 5
_WAIT_MS = 500


class RealSense(Driver):
    settings: RealSenseSettings
    own_worker = True
    startup_s = 15.0
    emulator = "rigrec_drivers.realsense.emulator:RealSenseEmulator"

    def __init__(self, settings: RealSenseSettings) -> None:
        super().__init__(settings)
        self._thermometer = Thermometer(settings.warn_temperature_c)

    def claims(self) -> Mapping[str, str]:
        return {"serial": f"RealSense {self.settings.serial}"} if self.settings.serial else {}

    def starts_after(self, others: Mapping[str, Driver]) -> list[str]:
        slaves = [n for n, other in others.items() if isinstance(other, RealSense) and other.settings.sync == "slave"]
        return slaves if self.settings.sync == "master" else []

    def check(self) -> Iterator[Finding]:
        """The SDK may be in another environment, so what is wrong with it is for `run` to say."""
        if self.settings.file:
            yield from file_findings(self.settings.file)
            return
        yield from link_findings(sdk.on_usb())
        if self.settings.preset:
            read_preset(self.settings.preset)

    @classmethod
    def discover(cls) -> Iterator[Mapping[str, Any]]:
        if sdk.on_usb() or sdk.emulated_folder():
            yield from ({"serial": serial} for serial in sdk.attached())
            if advice := sdk.l515_advice():
                raise DeviceError(advice)

    def run(self, link: Link) -> None:
        try:
            if self.settings.file:
                play(self.settings.file, self.settings, link)
            else:
                self._stream(str(self.settings.serial), link)
        except RuntimeError as error:  # the SDK raises nothing more specific
            raise DeviceError(f"the RealSense SDK says: {error}. Close other programs that use it.") from error

    def _stream(self, serial: str, link: Link) -> None:
        device = sdk.find(serial, link)
        modes = choose(device, self.settings)
        sink = FrameSink(link, device, modes, configure(device, modes, self.settings), continuous=True)
        health = Health(link, modes, self._thermometer)
        # Without keep_frames the SDK's pool of 16 runs dry, and it drops frames in silence.
        queue = sdk.load().frame_queue(_QUEUE_S * self.settings.fps * len(modes), keep_frames=True)
        with streaming(modes, queue), ExitStack() as stack:
            while link.active:
                has_frame, frame = queue.try_wait_for_frame(_WAIT_MS)
                arrived_ns, is_first = link.now_ns(), not sink.is_open
                if has_frame:
                    sink.push(frame, arrived_ns, stamp_of(frame), get_frame_counter(frame))
                    if is_first:
                        stack.enter_context(health.watching())
                elif sdk.info(device, "serial_number") not in sdk.attached():
                    raise DeviceError(f"RealSense {serial} left the USB bus. If it does not come back, replug it.")

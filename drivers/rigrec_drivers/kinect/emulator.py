"""An Azure Kinect beneath the real pyk4a classes. Its USB link, depth engine and sync pulses are not emulated."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec_drivers.kinect.captures import IMU_RATE_HZ
from rigrec_drivers.kinect.sdk import EMULATOR_VARIABLE
from rigrec_drivers.kinect.software import imu_values, jpeg
from rigrec_drivers.shared.camera_stage import Script, StagedCamera, pattern

_CHECKOUT = Path(__file__).parents[3]


class KinectEmulator(StagedCamera):
    variable = EMULATOR_VARIABLE
    script = Script("000000000097", "Azure Kinect", fps=15, size=(320, 288))

    def settings(self) -> Mapping[str, Any]:
        settings = {"serial": self.script.serial, "depth": "nfov_2x2binned", "imu": True}
        if not find_spec("pyk4a"):
            # Where `rigrec camera-env` and tools/camera-env build by default.
            for directory in (Path.cwd(), _CHECKOUT):
                if (python := directory / ".venv-cameras/bin/python").exists():
                    return settings | {"python": str(python)}
        return settings

    def produced(self) -> Mapping[str, NDArray[Any]]:
        count = self.script.next_frame()
        return {
            "color": np.array([jpeg((720, 1280), number) for number in range(count)], object),
            **{stream: pattern(stream, self.script.size[::-1], "uint16")[:count] for stream in ("depth", "ir")},
            "imu": imu_values(np.arange(count * IMU_RATE_HZ // self.script.fps)),
        }

"""The findings of `rigrec check` about free space, codec speed and disk speed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from rigrec.daemon.capacity import Capacity, Load, measure_capacity

_MIN_MINUTES = 10
_MIN_MARGIN = 1.2
_MAX_SHOWN_MARGIN = 100
# The trial writes this many seconds of the rig's raw data, so that a small rig spares a memory card.
_TRIAL_S = 2


class Assessment(NamedTuple):
    message: str
    level: Literal["ok", "warning", "error"]


def check_capacity(
    directory: Path, free_bytes: int, loads: Mapping[str, Load | None], idle_cores: float | None
) -> Iterator[tuple[str, Assessment]]:
    """Each assessment with its subject.

    A value in `loads` is None for a device or stream that could not be measured. `idle_cores` is None during a take.
    """
    load = sum(filter(None, loads.values()), Load())
    yield "disk", _check_space(free_bytes, load)
    if idle_cores is None or free_bytes < 64 * 2**20:
        cause = "during a take" if idle_cores is None else "on a disk this full"
        yield (
            "capacity",
            Assessment(f"could not check the fit: speed is not measured {cause}.", "warning"),
        )
        return
    capacity = measure_capacity(directory, idle_cores, min(free_bytes // 4, int(_TRIAL_S * load.raw_bytes_per_s)))
    if load.cores:
        yield "processor", _check_processor(capacity, load)
    yield "disk", _check_disk(capacity, load)
    yield "capacity", _check_margin(capacity, load, [name for name, load in loads.items() if load is None])


def _check_space(free_bytes: int, load: Load) -> Assessment:
    message = f"{free_bytes / 1e9:.1f} GB free"
    minutes = free_bytes / load.compressed_bytes_per_s / 60 if load.compressed_bytes_per_s else None
    if minutes is not None:
        message += f", about {minutes:,.0f} minutes of this rig"
    if load.cores:
        message += f", or {free_bytes / load.raw_bytes_per_s / 60:,.0f} if every frame is stored raw"
    if not free_bytes or (minutes is not None and minutes < _MIN_MINUTES):
        return Assessment(f"{message}. Free some space.", "warning")
    return Assessment(message, "ok")


def _check_processor(capacity: Capacity, load: Load) -> Assessment:
    message = f"compressing the frames takes {load.cores:.2f} cores, and {capacity.idle_cores:.2f} are idle"
    if raw_fraction := capacity.get_raw_fraction(load):
        return Assessment(f"{message}. About {raw_fraction:.0%} will be stored raw until compaction.", "warning")
    return Assessment(message, "ok")


def _check_disk(capacity: Capacity, load: Load) -> Assessment:
    required_mb_per_s = capacity.get_required_bytes_per_s(load) / 1e6
    message = f"writes {capacity.disk_bytes_per_s / 1e6:.0f} MB/s, and this rig needs about {required_mb_per_s:.3g}"
    if load.cores:
        message += f", or {load.raw_bytes_per_s / 1e6:.0f} if every frame is stored raw"
    return Assessment(message, "ok" if capacity.disk_bytes_per_s >= required_mb_per_s * 1e6 else "error")


def _check_margin(capacity: Capacity, load: Load, unmeasured: list[str]) -> Assessment:
    margin = capacity.get_margin(load)
    multiple = f"{margin:.2f}" if margin < 10 else f"{margin:.0f}"
    if margin > _MAX_SHOWN_MARGIN:
        multiple = f"over {_MAX_SHOWN_MARGIN}"
    amount = f"this host can store {multiple} times its data rate"
    if load.cores and capacity.get_raw_fraction(load):
        remedy = "End other programs, use a faster disk, or move a camera to another host."
    else:
        remedy = "Use a faster disk, another host, or `jpeg_quality`."
    if margin < 1:
        return Assessment(f"the rig does not fit: {amount}. {remedy}", "error")
    if unmeasured:
        names = ", ".join(unmeasured)
        return Assessment(f"could not check {names}: no samples. For the rest, {amount}.", "warning")
    if margin < _MIN_MARGIN:
        return Assessment(f"the rig barely fits: {amount}. {remedy}", "warning")
    return Assessment(f"the rig fits: {amount}", "ok")

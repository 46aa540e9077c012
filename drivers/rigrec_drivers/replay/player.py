"""Pushes sources at their own pace."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from rigrec.driver import DeviceClock, Link, Outlet
from rigrec_drivers.replay.source import Source

_CLOCK = DeviceClock(tick_hz=1e9)
# On a busy host, the clock fit of a short file can place its first sample some milliseconds early, before the take.
_START_DELAY_NS = 50_000_000


def play(link: Link, sources: Sequence[Source], *, loop: bool, serial: str = "") -> None:
    """Without `loop`, once in a take, from 50 ms after its start."""
    outlets = [
        link.open(
            replace(
                source.info,
                clock=_CLOCK,
                counter=None,
                stamp_at="last",
                continuous=loop,
                serial=serial or source.info.serial or "replay",
            )
        )
        for source in sources
    ]
    while not loop and link.take_id is None and link.sleep(0.005):
        pass
    take_id, began_ns, sleep_until, now_ns = link.take_id, link.now_ns(), link.sleep_until, link.now_ns
    if not loop:
        began_ns += _START_DELAY_NS
    schedules = [_schedule(source, outlet, loop) for source, outlet in zip(sources, outlets, strict=True)]
    merged = heapq.merge(*schedules, key=itemgetter(0)) if len(schedules) > 1 else itertools.chain(*schedules)
    for due_ns, outlet, values, keyframe in merged:
        if not sleep_until(began_ns + due_ns) or not (loop or link.take_id == take_id):
            return
        outlet.push(values, now_ns(), due_ns, None, keyframe)


def _schedule(source: Source, outlet: Outlet, loop: bool) -> Iterator[tuple[int, Outlet, Any, bool]]:
    for lap in itertools.count() if loop else [0]:
        lap_s, is_empty = lap * source.length_s, True
        for last_s, values, keyframe in source.packets():
            is_empty = False
            yield round((lap_s + last_s) * 1e9), outlet, values, keyframe
        if is_empty:
            return

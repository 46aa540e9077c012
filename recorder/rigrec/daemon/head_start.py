"""Has devices begin their own logs before a take, so that a dropout in its first seconds can be refilled too."""

import threading

from rigrec.daemon.intake import Intake

_PATIENCE_S = 15.0
"""How late the take may be before it counts as called off."""


class HeadStart:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._span_ns: tuple[int, int] | None = None
        self._lock = threading.Lock()

    def begin(self, starts_in_s: float) -> float:
        """Returns how long it is until every log runs."""
        intake, now_ns = self._intake, self._intake.clock.now_ns()
        streaming = (device for device in intake.devices.values() if device.state(now_ns) == "streaming")
        if not (lead_s := max((device.device.driver.log_lead_s for device in streaming), default=0.0)):
            return 0.0
        with self._lock:
            began_ns = self._span_ns[0] if self._span_ns else now_ns
            self._span_ns = began_ns, now_ns + round((max(starts_in_s, lead_s) + _PATIENCE_S) * 1e9)
            intake.supervisor.wish(take_is_near=True)
        return lead_s - (now_ns - began_ns) * 1e-9

    def tick(self, *, is_closing: bool = False) -> None:
        supervisor = self._intake.supervisor
        is_over = is_closing or supervisor.wishes.get("take_id")
        with self._lock:
            if self._span_ns and (is_over or self._intake.clock.now_ns() > self._span_ns[1]):
                self._span_ns = None
                supervisor.wish(take_is_near=False)

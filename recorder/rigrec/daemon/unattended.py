"""Records from boot with no operator, cutting one take into the next without losing a sample."""

import threading
from collections.abc import Callable
from datetime import datetime

from rigrec.config.settings import UnattendedSettings
from rigrec.daemon.recorder import Recorder
from rigrec.daemon.take import Take
from rigrec.errors import RigrecError

_PERIODS_S = {"hour": 3600.0, "day": 86400.0}
_FIRST_WAIT_S = 5.0
_RETRY_S = 10.0


class Unattended:
    def __init__(
        self,
        settings: UnattendedSettings,
        recorder: Recorder,
        start: Callable[..., object],
        stop: Callable[..., object],
    ) -> None:
        """`start` and `stop` are the commands that an operator calls, which also attach calibration and the study."""
        self.trouble: str | None = None
        self._settings, self._recorder = settings, recorder
        self._start, self._stop = start, stop
        self._clock = recorder.intake.clock
        self._period_s = _PERIODS_S[settings.cut] if isinstance(settings.cut, str) else settings.cut

    def run_until(self, closing: threading.Event) -> None:
        """An operator's own `stop` ends it until the daemon restarts."""
        seamless = False
        while not closing.is_set():
            try:
                if self._recorder.take is None and not self._is_over():
                    wait_s = 0 if seamless else _FIRST_WAIT_S
                    session_id = self._next_session()
                    self._start(self._settings.participant, session_id, force=True, wait_s=wait_s, seamless=seamless)
                self.trouble, take = None, self._recorder.take
                if take is None or not self._wait_for_cut(take, closing):
                    return
                self._stop(take_id=take.name.id)
                seamless = True
            except Exception as error:  # nobody is there to restart this thread
                cause = str(error) if isinstance(error, RigrecError) else f"{type(error).__name__}: {error}"
                self.trouble, seamless = f"NOT RECORDING: {' '.join(cause.split())}", False
                closing.wait(_RETRY_S)

    def _wait_for_cut(self, take: Take, closing: threading.Event) -> bool:
        # The wall clock only picks the moment, once. If it steps later, the take is still of a sane length.
        now = self._wall_time()
        into_day_s = (now - now.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()
        left_s = self._period_s - into_day_s % self._period_s
        left_s += self._period_s * (left_s < self._period_s / 60)
        due_ns = self._clock.now_ns() + round(left_s * 1e9)
        while self._clock.now_ns() < due_ns and not self._is_over():
            if closing.wait(0.1) or self._recorder.take is not take:
                return False
        return True

    def _wall_time(self) -> datetime:
        return datetime.fromtimestamp(self._clock.utc_ns() * 1e-9).astimezone()

    def _is_over(self) -> bool:
        return self._settings.stop_at is not None and self._wall_time() >= self._settings.stop_at.astimezone()

    def _next_session(self) -> str:
        """Numbered, since the date may be wrong or repeat."""
        folder = self._recorder.data_dir / f"sub-{self._settings.participant}"
        used = [int(path.name[4:]) for path in folder.glob("ses-*") if path.name[4:].isdecimal()]
        return f"{max(used, default=0) + 1:04}"

"""Labels, calibration, signal alarms and erasure, and the study's say in starting and stopping."""

from typing import TYPE_CHECKING, Any

from rigrec.config.rig import Rig
from rigrec.study.calibration.shelf import Shelf
from rigrec.study.desk import Desk
from rigrec.study.dispatch import Dispatch
from rigrec.study.plan import load_study
from rigrec.study.signal_watch import SignalWatch

if TYPE_CHECKING:
    from rigrec.daemon.daemon import Daemon


def validate(rig: Rig) -> None:
    load_study(rig.settings.study)


def install(daemon: Daemon) -> None:
    desk, commands = Desk(daemon), daemon.commands.rig_commands
    shelf, dispatch = Shelf(daemon, desk), Dispatch(daemon)
    plain_start, plain_stop = commands["start"], commands["stop"]

    def start(participant: str, session: str, conditions: dict[str, Any] | None = None, **options: Any) -> Any:
        desk.reload()
        checked = desk.plan.checked_conditions(conditions or {})
        take = plain_start(participant, session, **options)
        desk.begin(checked)
        shelf.begin()
        return take

    def stop(**options: Any) -> Any:
        desk.remember_take()
        return plain_stop(**options)

    commands |= {
        name: getattr(desk, name) for name in ("study", "next", "mark", "note", "undo", "conditions", "answer")
    }
    commands |= {"start": start, "stop": stop}
    commands |= {"calibration": shelf.state, "calibration_part": shelf.add_part, "calibrated": shelf.add}
    commands["errand"] = dispatch.everywhere
    daemon.commands.host_commands |= {"streams_here": shelf.streams_here, "errand_here": dispatch.here}
    dispatch.resume_interrupted()
    daemon.alarm_sources.append(SignalWatch(daemon.intake).alarms)
    daemon.conductor.gates += [desk.gate, shelf.gate, dispatch.gate]
    daemon.conductor.results.hooks.append(desk.finish)

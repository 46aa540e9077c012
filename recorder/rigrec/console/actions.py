"""The commands that only the operator's page may give, each with the arguments it takes."""

from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, validate_call

from rigrec.client import Client, Reply
from rigrec.reader.session import Session
from rigrec.study.reach import rename


def preflight(
    client: Client, participant: str, session: str, force: bool = False, starts_in_s: float | None = None
) -> list[str]:
    return client.preflight(participant, session, force=force, starts_in_s=starts_in_s)


def start(client: Client, participant: str, session: str, conditions: dict[str, str], force: bool = False) -> Reply:
    return client.start(participant, session, force=force, conditions=conditions)


def pause(client: Client, take_id: str) -> Reply:
    return client.pause(take_id)


def resume(client: Client, take_id: str) -> Reply:
    return client.resume(take_id)


def stop(client: Client, take_id: str, aborted: bool = False) -> None:
    """The verdict comes with the status. An aborted take is set aside, so that its id can be recorded again."""
    verdict = client.stop(take_id, aborted=aborted)
    if aborted:
        rename(Session(verdict["folder"]), None, None, None)


def answer(client: Client, take_id: str, values: dict[str, str]) -> Reply:
    return client.answer(values, take_id=take_id)


def restart(client: Client, device: str) -> None:
    client.restart(device)


def calibration_steps(client: Client, participant: str) -> list[Reply]:
    return client.calibration_steps(participant)


def calibrate(client: Client, participant: str, step: str, weight_kg: float | None = None) -> Reply:
    result = client.calibrate(participant, step, weight_kg=weight_kg)
    return {key: result[key] for key in ("passed", "problems")}


_checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True, strict=True))
ACTIONS: dict[str, Callable[..., Any]] = {
    action.__name__: _checked(action)
    for action in (preflight, start, pause, resume, stop, answer, restart, calibration_steps, calibrate)
}

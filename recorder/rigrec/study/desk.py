"""The daemon's side of labelling: the commands that annotate the take under way."""

import math
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigrec.errors import InputError, RefusedError
from rigrec.model.batch import Record
from rigrec.model.take_result import TakeResult
from rigrec.reader import labels
from rigrec.storage.journal import append_edit
from rigrec.study import labelling
from rigrec.study.labelling import checked_track
from rigrec.study.plan import MAX_TEXT_LENGTH, StudyPlan, checked_text, load_study
from rigrec.study.redo import to_redo

if TYPE_CHECKING:
    from rigrec.daemon.daemon import Daemon
    from rigrec.daemon.take import Take

Reply = dict[str, Any]


class Desk:
    def __init__(self, daemon: Daemon) -> None:
        self.plan: StudyPlan = load_study(daemon.rig.settings.study)
        self._daemon, self._conductor = daemon, daemon.conductor
        self._last: Take | None = None
        self._lock = threading.Lock()

    def reload(self) -> list[str]:
        """Takes up edits to the study file between takes. Returns what is wrong with it."""
        if self._daemon.recorder.take is None:
            try:
                self.plan = load_study(self._daemon.rig.settings.study)
            except InputError as error:
                return [str(error)]
        return []

    def gate(self, participant: str) -> list[str]:
        if problems := self.reload():
            return problems
        if self.plan.roster and participant not in self.plan.roster:
            return [f"participant {participant} is not on the study's roster. Check the id, or add it there."]
        return []

    def begin(self, conditions: dict[str, str]) -> None:
        self.remember_take()
        if self.plan.levels:
            self._conductor.annotate("study", {"levels": [level.name for level in self.plan.levels]})
        if conditions:
            self._conductor.annotate("conditions", {"values": conditions, "time_s": 0.0})

    def remember_take(self) -> Take | None:
        """Its labels are needed for the verdict, when the recorder has let go of it."""
        take = self._daemon.recorder.take
        self._last = take or self._last
        return take

    def study(self) -> Reply:
        take, plan = self.remember_take(), self.plan
        events = _timed(take) if take else []
        described = self._spans(take) if take else []
        return plan.model_dump(mode="json") | {
            "levels": [
                {
                    "name": level.name,
                    "nested": level.nested,
                    "labels": {x: level.parents_of(x) for x in level.all_labels},
                }
                for level in plan.levels
            ],
            "take_id": take and take.name.id,
            "remaining": labelling.remaining_script(plan, events),
            "present": [span for span in described if span["open"]],
            "spans": described,
            "notes": [{k: e[k] for k in ("time_s", "track", "text")} for e in labels.standing(events, "note")],
            "present_conditions": labels.merged_values(events, "conditions"),
            "answers": labels.merged_values(events, "answers"),
        }

    def next(self, label: str | None = None, track: str | None = None, **when: Any) -> Reply:
        return self._write(
            "label", partial(labelling.next_fields, self.plan, label=label, track=checked_track(track)), **when
        )

    def mark(
        self,
        label: str,
        level: int | str | None = None,
        track: str | None = None,
        action: str | None = None,
        **when: Any,
    ) -> Reply:
        fields = partial(
            labelling.mark_fields, self.plan, label=label, level=level, track=checked_track(track), action=action
        )
        return self._write("label", fields, **when)

    def note(self, text: str, track: str | None = None, **when: Any) -> Reply:
        fields = {"text": checked_text("note", text, MAX_TEXT_LENGTH), "track": checked_track(track)}
        return self._write("note", lambda events, time_s: fields, **when)

    def undo(self, track: str | None = None, **when: Any) -> Reply:
        undone: Record = {}

        def fields(events: list[Record], time_s: float) -> Reply:
            undone.update(labelling.last_undoable(events, checked_track(track)))
            return {"target": undone["id"]}

        return self._write("undo", fields, **when) | {"undone": undone}

    def conditions(self, values: dict[str, Any], **when: Any) -> Reply:
        fields = {"values": self.plan.checked_conditions(values), "track": labels.MAIN_TRACK}
        return self._write("conditions", lambda events, time_s: fields, **when)

    def answer(self, values: dict[str, Any], take_id: str | None = None) -> Reply:
        """For the take under way, or else the one that was stopped last."""
        fields = {"values": self.plan.checked_answers(values)}
        last_take = self._daemon.recorder.last_take
        last = last_take.identity if last_take else None
        if take := self.remember_take():
            self._conductor.annotate("answers", fields, 0, take_id)
            return fields | {"participant": take.name.participant, "session": take.name.session}
        if last is None or take_id not in (None, last["take_id"]):
            raise RefusedError("there is no take to attach answers to. Name its folder with --take.")
        append_edit(Path(last["folder"]), "answers", **fields)
        return fields | {"participant": last["participant"], "session": last["session"]}

    def finish(self, result: TakeResult) -> None:
        take = self._last
        if take and take.name.id == result["take_id"]:
            events = _timed(take)
            spans = labels.replay(events, self._conductor.describe(take)["elapsed_s"])
            required = [name for name, device in self._daemon.rig.devices.items() if device.options.required]
            redo = to_redo(self.plan, spans, _pauses(take), result, required)
            result["redo"] = None if result["provisional"] and not redo else redo
            result["not_done"] = labelling.remaining_script(self.plan, events)

    def _spans(self, take: Take) -> list[Reply]:
        spans, pauses = labels.replay(_timed(take), self._conductor.describe(take)["elapsed_s"]), _pauses(take)
        return [_described(span, pauses) for span in spans]

    def _write(
        self,
        kind: str,
        fields_at: Callable[[list[Record], float], Reply],
        ago_s: float = 0,
        take_id: str | None = None,
        press: str | None = None,
    ) -> Reply:
        """`press` names an entry that its sender may repeat. It is stored once."""
        with self._lock:
            if (take := self.remember_take()) is None:
                raise RefusedError("no take is being recorded. To label a finished one, see `rigrec labels`.")
            if press and (stored := next((e for e in take.annotations if e.get("press") == press), None)):
                return stored
            before = {span["id"] for span in self._spans(take) if span["open"]}
            elapsed_s = self._conductor.describe(take)["elapsed_s"]
            if not 0 <= ago_s <= elapsed_s:
                raise InputError(f"{ago_s:g} s ago is outside the take, which is {elapsed_s:.0f} s old.")
            fields = fields_at(_timed(take), elapsed_s - ago_s) | ({"press": press} if press else {})
            event = self._conductor.annotate(kind, fields, ago_s, take_id)
            spans = self._spans(take)
            return event | {
                "time_s": _time_s(take, event),
                "ended": [span for span in spans if span["id"] in before and not span["open"]],
                "present": [span for span in spans if span["open"]],
                "remaining": labelling.remaining_script(self.plan, _timed(take)),
            }


def _time_s(take: Take, event: Record) -> float:
    """Near enough for the display. Across a reboot only the order of events is sure until the take is read."""
    start = take.controls[0]
    if (event["host"], event["boot"]) == (start["host"], start["boot"]):
        return float(event["at_ns"] - start["at_ns"]) * 1e-9
    return float(event["at_ns"] - (take.started_ns or 0)) * 1e-9


def _timed(take: Take) -> list[Record]:
    return [{"time_s": _time_s(take, event)} | event for event in take.annotations if event["kind"] in labels.KINDS]


def _pauses(take: Take) -> list[tuple[float, float]]:
    edges_s = [_time_s(take, control) for control in take.controls if control["kind"] in ("pause", "resume")]
    return list(zip(edges_s[::2], [*edges_s[1::2], math.inf], strict=False))


def _described(span: labels.Span, pauses: list[tuple[float, float]]) -> Reply:
    return {key: getattr(span, key) for key in ("id", "label", "level", "level_name", "track", "start", "stop")} | {
        "parent": span.parent and span.parent.id,
        "open": span.is_open,
        "too_short": not span.is_open and span.is_short(pauses),
    }

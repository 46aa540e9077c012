"""The daemon's status for every open page. It is fetched once for all of them, and only while one is open."""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rigrec.client import Client, Reply
from rigrec.console.access import OPERATOR
from rigrec.errors import RigrecError
from rigrec.model.take_result import describe_unverified

_EVERY_S = 0.5
_ANSWER_WITHIN_S = 3.0
_RECENT_SPANS = 40
_FOR_LABELLERS = ("levels", "take_id", "present", "recent")


@dataclass(frozen=True)
class Snapshot:
    status: Reply | None = None
    study: Reply = field(default_factory=dict)
    trouble: str = ""


class Feed:
    def __init__(self, client: Client) -> None:
        self._client, self._lock, self._changed = client, asyncio.Lock(), asyncio.Event()
        self._snapshot, self._due_s = Snapshot(), 0.0
        self._take_id = ""
        self._zeros_s: deque[float] = deque(maxlen=20)

    async def latest(self) -> Snapshot:
        async with self._lock:
            if time.monotonic() >= self._due_s:
                self._due_s = time.monotonic() + _EVERY_S
                self._snapshot = await asyncio.to_thread(self._fetch)
            return self._snapshot

    def refresh(self) -> None:
        """After a command, whose effect every page should show at once."""
        self._due_s = 0.0
        self._changed.set()
        self._changed = asyncio.Event()

    async def messages(self, role: str) -> AsyncIterator[str]:
        """Each is made when the last has been taken, so nothing queues up for a frozen browser."""
        sent_study = None
        while True:
            snapshot = await self.latest()
            if snapshot.status is None:
                yield json.dumps({"trouble": snapshot.trouble})
            else:
                view, study = _for_role(role, snapshot.status, snapshot.study)
                text = json.dumps(view | ({"study": study} if study != sent_study else {}))
                # Browsers refuse the NaN that a device may report.
                yield json.dumps(json.loads(text, parse_constant=lambda _: None))
                sent_study = study
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), max(0.01, self._due_s - time.monotonic()))

    def _fetch(self) -> Snapshot:
        try:
            status = self._client.command("status", _ANSWER_WITHIN_S)
            heard_s = time.monotonic()
            study = self._client.command("study", _ANSWER_WITHIN_S)
        except RigrecError as error:
            return Snapshot(trouble=str(error))
        if (take := status["take"]) and take["state"] in ("recording", "paused"):
            if take["id"] != self._take_id:
                self._take_id = take["id"]
                self._zeros_s.clear()
            # The take's start on this process's clock. An answer can only be late, so the earliest is the best.
            self._zeros_s.append(heard_s - take["elapsed_s"])
            take["zero_s"] = min(self._zeros_s)
        return Snapshot(status, study)


def _for_role(role: str, status: Reply, study: Reply) -> tuple[Reply, Reply]:
    def steady(spans: list[Reply]) -> list[Reply]:
        return [span | {"stop": None} if span["open"] else span for span in spans]

    study = study | {"present": steady(study["present"]), "recent": steady(study["spans"][-_RECENT_SPANS:])}
    if role == OPERATOR:
        return status | {"last_take": status["last_take"] and _brief(status["last_take"])}, _without(study, "spans")
    view = {
        "rig": status["rig"],
        "state": status["state"],
        "take": status["take"] and _without(status["take"], "folder"),
    }
    return view, {key: study[key] for key in _FOR_LABELLERS}


def _brief(verdict: Reply) -> Reply:
    streams = {name: _without(stream, "gap_spans") for name, stream in verdict["streams"].items()}
    return verdict | {"streams": streams, "unverified_notes": describe_unverified(streams)}


def _without(values: dict[str, Any], unwanted: str) -> Reply:
    return {key: value for key, value in values.items() if key != unwanted}

"""Keeps followers and their leader agreed on the take, through partitions and restarts."""

import logging
import threading
from typing import Any

from rigrec.daemon.keeper import Keeper
from rigrec.daemon.peers import Peers
from rigrec.daemon.recorder import Recorder
from rigrec.daemon.waiting import SECOND_NS
from rigrec.errors import NoDaemonError

_EVERY_S = 0.5
_UNSTARTED_NS = 60 * SECOND_NS
_log = logging.getLogger(__name__)

Directive = dict[str, Any]


class CatchUp:
    def __init__(self, recorder: Recorder, peers: Peers, keeper: Keeper) -> None:
        self.opened: dict[str, list[str]] = {}
        """By host, the devices that have opened their streams."""
        self._recorder, self._peers, self._keeper = recorder, peers, keeper

    def answer(self, host: str, directive: Directive | None, opened: list[str]) -> dict[str, Any]:
        """On the leader. A follower may bring a pause or a stop that it was given while cut off."""
        recorder, take = self._recorder, self._recorder.take
        self.opened |= {host: opened, self._peers.host: self._keeper.opened()}
        if directive and take and take.name.id == directive["name"]["id"] and take.stopped_ns is None:
            known = {control["id"] for control in take.controls}
            if any(control["id"] not in known and control["host"] == host for control in directive["controls"]):
                threading.Thread(target=recorder.follow, args=[directive], name="follow", daemon=True).start()
        finished = recorder.finished.get(directive["name"]["id"]) if directive else None
        return {
            "directives": [entry for entry in (finished, take and take.directive()) if entry],
            "opened": self.opened,
            "clock": recorder.intake.clock.reading() | {"kind": "leader_clock", "boot": recorder.intake.clock.boot},
            "fingerprint": self._peers.rig.fingerprint,
        }

    def poll_until(self, closing: threading.Event) -> None:
        """On a follower."""
        complaint = ""
        while not closing.wait(_EVERY_S):
            try:
                self._poll()
            except NoDaemonError:
                continue  # the alarm says so
            except Exception as error:  # without this thread, a host that missed a stop would record for ever
                if str(error) != complaint:
                    _log.error("cannot follow the leader: %s", complaint := str(error))

    def _poll(self) -> None:
        recorder, intake, take = self._recorder, self._recorder.intake, self._recorder.take
        own = take.directive() if take else next(reversed(recorder.finished.values()), None)
        leader, host = self._peers.rig.leader, self._peers.host
        answer = self._peers.call(leader, "catch_up", 3, host=host, directive=own, opened=self._keeper.opened())
        self.opened = answer["opened"]
        # With the leader's readings, this host's folder keeps the same timeline on its own.
        intake.record(answer["clock"] | {"leader_ns": answer["clock"]["at_ns"], "at_ns": intake.clock.now_ns()})
        for directive in answer["directives"]:
            if directive["controls"] and (recorder.take or answer["fingerprint"] == self._peers.rig.fingerprint):
                recorder.follow(directive)
        if take and not take.controls and intake.clock.now_ns() - take.opened_ns > _UNSTARTED_NS:
            recorder.discard(take.name.id)

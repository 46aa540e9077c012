"""Combines the hosts' results of the last take. A host whose result is unknown is never left out.

A result can be large, since it lists every gap. `status` therefore carries only each result's version. A result is
fetched when its version changes, and the combined one is computed once for each set of versions.
"""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from rigrec.daemon.finished_take import ResultVersion, VersionedResult
from rigrec.errors import RigrecError
from rigrec.model.take_result import (
    Check,
    StreamResult,
    TakeIdentity,
    TakeResult,
    assess_take,
    create_failed_check,
    create_pending_check,
    merge_checks,
)

_MAX_GAP_SPANS = 1000


class HostState(NamedTuple):
    """From a host's status."""

    result_version: ResultVersion | None
    has_open_take: bool


class ResultCollector:
    def __init__(self, fetch_result: Callable[[str], VersionedResult | None]) -> None:
        """`fetch_result` asks a host for its result of the last take, and may raise RigrecError."""
        self.hooks: list[Callable[[TakeResult], None]] = []
        """Each may add to the combined result."""
        self._fetch_result = fetch_result
        self._results: dict[str, VersionedResult] = {}
        self._combined: tuple[object, TakeResult] | None = None
        self._lock = threading.Lock()

    def combine_stop_replies(
        self, identity: TakeIdentity, replies: Mapping[str, VersionedResult | RigrecError | None]
    ) -> TakeResult:
        """`identity` is used if no host has a result."""
        states: dict[str, HostState | None] = {}
        for host, reply in replies.items():
            if isinstance(reply, RigrecError):
                states[host] = None
            elif reply is None or "version" not in reply:  # an older release replies without a version
                states[host] = HostState(None, has_open_take=False)
            else:
                self._results[host] = reply
                states[host] = HostState(reply["version"], has_open_take=False)
        return self._combine(_find_identity(states) or identity, states)

    def get_last_take(self, states: Mapping[str, HostState | None]) -> TakeResult | None:
        """`states` has this host first, and None for a host that did not answer."""
        identity = _find_identity(states)
        if identity is None:
            return None
        fetched_states = {host: self._refresh_result(host, state) for host, state in states.items()}
        return self._combine(identity, fetched_states)

    def _refresh_result(self, host: str, state: HostState | None) -> HostState | None:
        """Return `state`, or None if the host's result could not be fetched."""
        known = self._results.get(host)
        if state is None or state.result_version is None or (known and known["version"] == state.result_version):
            return state
        try:
            if fetched := self._fetch_result(host):
                self._results[host] = fetched
        except RigrecError:
            return None
        return state

    def _combine(self, identity: TakeIdentity, states: Mapping[str, HostState | None]) -> TakeResult:
        with self._lock:
            results = dict(self._results)
            key = (identity, dict(states), {host: known["version"] for host, known in results.items()})
            if self._combined is None or self._combined[0] != key:
                self._combined = key, self._compute_result(identity, states, results)
            return self._combined[1]

    def _compute_result(
        self, identity: TakeIdentity, states: Mapping[str, HostState | None], results: Mapping[str, VersionedResult]
    ) -> TakeResult:
        checks: dict[str, Check] = {}
        unreached = []
        for host, state in states.items():
            known = results.get(host)
            check = known["check"] if known and known["version"]["take_id"] == identity["take_id"] else None
            is_current = state is not None and known is not None and state.result_version == known["version"]
            if check and (is_current or not check["provisional"]):  # a finished check outlives its host's daemon
                checks[host] = check
            elif state is None:
                unreached.append(host)
                checks[host] = create_failed_check("It was not reached.")
            elif state.has_open_take:
                checks[host] = create_pending_check()
            else:
                checks[host] = create_failed_check("Its daemon has no result for this take. Run `rigrec info` there.")

        merged = merge_checks(checks)
        combined = cast(TakeResult, {**identity, **merged, **assess_take(merged), "unreached": unreached})
        for hook in self.hooks:
            hook(combined)
        combined["streams"] = {name: _limit_gap_spans(stream) for name, stream in merged["streams"].items()}
        return combined


def _find_identity(states: Mapping[str, HostState | None]) -> TakeIdentity | None:
    for state in states.values():
        if state and (version := state.result_version):
            return TakeIdentity(
                take_id=version["take_id"],
                participant=version["participant"],
                session=version["session"],
                folder=version["folder"],
            )
    return None


def _limit_gap_spans(stream: StreamResult) -> StreamResult:
    return {**stream, "gap_spans": stream["gap_spans"][:_MAX_GAP_SPANS]}

"""The take that this host stopped last, and this host's part of its result."""

from dataclasses import dataclass
from typing import TypedDict

from rigrec.daemon.check_job import CheckJob
from rigrec.model.take_result import Check, TakeIdentity


class ResultVersion(TakeIdentity):
    revision: int


class VersionedResult(TypedDict):
    version: ResultVersion
    check: Check


@dataclass
class FinishedTake:
    identity: TakeIdentity
    faults: list[str]
    """As the daemon saw them. The journal lacks those that kept it from being written."""
    check_job: CheckJob

    def get_version(self) -> ResultVersion:
        return {**self.identity, "revision": self.check_job.revision}

    def get_result(self) -> VersionedResult:
        version = self.get_version()  # first, so that an outdated check never has the current version
        check = self.check_job.check
        faults = list(dict.fromkeys([*self.faults, *check["faults"]]))
        return VersionedResult(version=version, check={**check, "faults": faults})

"""What one disk holds of a study."""

from pathlib import Path
from typing import Any

from rigrec.errors import RigrecError
from rigrec.model.take_result import Check, assess_take, merge_checks
from rigrec.reader import labels, segments
from rigrec.reader.check import check_hosts
from rigrec.reader.freed import find_current_archives
from rigrec.reader.session import Session
from rigrec.reader.summary import is_aborted, unfinished_redactions
from rigrec.study.labelling import remaining_script
from rigrec.study.plan import StudyPlan, study_of
from rigrec.study.rights.markers import withdrawals


def on_disk(data_dir: Path) -> dict[str, Any]:
    takes, unreadable, newest = [], [], (0, StudyPlan())
    for folder in sorted(data_dir.glob("sub-*/ses-*/")):
        try:
            session = Session(folder)
            plan = study_of(session)
            takes.append(_described(session, plan))
            newest = max(newest, (session.started_ns, plan), key=lambda pair: pair[0])
        except RigrecError as error:
            unreadable.append(str(error))
    expected = {"roster": newest[1].roster, "sessions": newest[1].sessions}
    withdrawn = {participant: marker["done"] for participant, marker in withdrawals(data_dir).items()}
    return {"folder": str(data_dir), "takes": takes, "unreadable": unreadable, "withdrawn": withdrawn, **expected}


def _described(session: Session, plan: StudyPlan) -> dict[str, Any]:
    state, events = session.state, session.events(*labels.KINDS)
    archived = {event["host"] for event in find_current_archives(session)}
    return {
        "take_id": session.take_id,
        "participant": session.participant,
        "session": session.session,
        "state": "aborted" if is_aborted(session) else state,
        "duration_s": session.duration_s,
        "not_done": remaining_script(plan, events),
        "unanswered": [key for key in plan.questionnaire if key not in segments.answers(session)],
        "checks": {host: _without_gap_spans(check) for host, check in check_hosts(session).items()},
        "present_hosts": session.folder.hosts,
        "hosts": [*session.folder.hosts, *session.missing_hosts],
        "archived": sorted(archived),
        "erasing": bool(unfinished_redactions(session)),
    }


def _without_gap_spans(check: Check) -> Check:
    return {**check, "streams": {name: {**stream, "gap_spans": []} for name, stream in check["streams"].items()}}


def combined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """The hosts' answers as one, with a row for each take that the roster expects and no disk has."""
    takes: dict[str, dict[str, Any]] = {}
    for take in (take for part in parts for take in part["takes"]):
        known = takes.setdefault(take["take_id"], take)
        known["archived"] = sorted({*known["archived"], *take["archived"]})
        for host in take["present_hosts"]:
            known["checks"][host] = take["checks"][host]
        for key in ("not_done", "unanswered"):  # labels and answers lie on one host
            known[key] = min(known[key], take[key], key=len)
        known["erasing"] |= take["erasing"]
    withdrawn = {p: all(q["withdrawn"].get(p, True) for q in parts) for part in parts for p in part["withdrawn"]}
    roster, sessions = (max((list(part[key]) for part in parts), key=len) for key in ("roster", "sessions"))
    have = {(take["participant"], take["session"]) for take in takes.values() if take["state"] != "aborted"}
    for take in takes.values():
        del take["present_hosts"]
        check = merge_checks(take.pop("checks"))
        take |= assess_take(check)
        take["streams"] = {name: stream["completeness"] for name, stream in check["streams"].items()}
        take["to_refill"] = sorted(entry["device"] for entry in check["to_refill"])
        take["not_archived"] = [host for host in take["hosts"] if host not in take["archived"]]
    expected = [(p, session) for p in roster if p not in withdrawn for session in sessions]
    return {
        "takes": sorted(takes.values(), key=lambda take: (take["participant"], take["session"])),
        "expected": len(expected),
        "missing": [{"participant": p, "session": session} for p, session in expected if (p, session) not in have],
        "withdrawn": withdrawn,
        "unreadable": [problem for part in parts for problem in part["unreadable"]],
    }

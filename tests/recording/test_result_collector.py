"""With several hosts, a take is complete only if every host's files were checked."""

import pytest

from rigrec.daemon.result_collector import HostState, ResultCollector
from rigrec.errors import NoDaemonError
from rigrec.model.take_result import create_failed_check, create_pending_check

IDENTITY = {"take_id": "t", "participant": "01", "session": "1", "folder": "sub-01/ses-1"}


def make_reply(check, revision=1, take_id="t"):
    return {"version": IDENTITY | {"take_id": take_id, "revision": revision}, "check": check}


def make_check(name, completeness="complete", **fields):
    check = create_pending_check([name]) | {"provisional": False}
    return check | {"streams": {name: check["streams"][name] | {"completeness": completeness, **fields}}}


def get_state(reply, has_open_take=False):
    return HostState(reply and reply["version"], has_open_take)


LEADER_REPLY = make_reply(make_check("x/values"))


@pytest.mark.parametrize(
    ("follower_reply", "expected"),
    [
        (make_reply(make_check("y/values")), "complete"),
        (make_reply(make_check("y/values", "unverified")), "unverified"),
        (make_reply(make_check("y/values", "incomplete")), "incomplete"),
        (make_reply(make_check("y/values") | {"absent": ["z"]}), "incomplete"),
        (make_reply(make_check("y/values") | {"faults": ["disk full"]}), "incomplete"),
        (make_reply(create_pending_check()), "not yet checked"),
        (make_reply(create_failed_check("Killed.")), "could not check"),
        (make_reply(make_check("y/values"), take_id="older"), "could not check"),
        (None, "could not check"),
        (NoDaemonError("timeout"), "could not check"),
    ],
)
def test_stop_and_status_include_every_host(follower_reply, expected):
    replies = {"a": LEADER_REPLY, "b": follower_reply}
    is_unreached = isinstance(follower_reply, NoDaemonError)
    states = {"a": get_state(LEADER_REPLY), "b": None if is_unreached else get_state(follower_reply)}
    at_stop = ResultCollector(replies.get).combine_stop_replies(IDENTITY, replies)
    assert at_stop == ResultCollector(replies.get).get_last_take(states)
    assert (at_stop["completeness"], at_stop["unreached"]) == (expected, ["b"] if is_unreached else [])


def test_result_follows_a_host_that_missed_the_stop():
    replies = {"a": LEADER_REPLY, "b": NoDaemonError("timeout")}
    collector = ResultCollector(replies.pop)  # a second fetch of one version would raise KeyError
    collector.combine_stop_replies(IDENTITY, replies)

    def get_completeness(follower_state):
        return collector.get_last_take({"a": get_state(LEADER_REPLY), "b": follower_state})["completeness"]

    assert get_completeness(get_state(None, has_open_take=True)) == "not yet checked"
    pending = replies["b"] = make_reply(create_pending_check())
    assert get_completeness(get_state(pending)) == "not yet checked"
    assert get_completeness(None) == "could not check"
    checked = replies["b"] = make_reply(make_check("y/values"), revision=2)
    assert get_completeness(get_state(checked)) == "complete"
    assert get_completeness(get_state(checked)) == "complete"
    assert get_completeness(None) == "complete"


def test_hooks_see_every_gap_and_the_result_lists_a_thousand():
    spans = [(index, index + 0.5) for index in range(5000)]
    collector = ResultCollector({}.get)
    seen_spans = []
    collector.hooks.append(lambda result: seen_spans.extend(result["streams"]["x/values"]["gap_spans"]))
    result = collector.combine_stop_replies(IDENTITY, {"a": make_reply(make_check("x/values", gap_spans=spans))})
    assert seen_spans == spans
    assert result["streams"]["x/values"]["gap_spans"] == spans[:1000]

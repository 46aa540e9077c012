import json
import subprocess

import pytest
from drivers.contract import DriverContract
from drivers.direct import build, run_once
from drivers.fake_link import FakeLink
from drivers.fuzzing import damaged
from harness import cli, need_program, wait_for, write_rig
from hypothesis import given

from rigrec_drivers.mqtt import Mqtt
from rigrec_drivers.mqtt.emulator import Broker
from rigrec_drivers.mqtt.payloads import State, number_at, parse

DOOR = "zigbee2mqtt/hall/door"
TASMOTA = b'{"Time":"2022-08-18T09:34:27","ENERGY":{"Total":0.350,"Power":12,"Current":[0.1,0.2]}}'
LOGIN = {"username": "lab", "password": "s3cret-word"}


class TestMqtt(DriverContract):
    driver = "mqtt"

    @pytest.fixture(autouse=True)
    def _broker(self):
        need_program("mosquitto")


@pytest.fixture
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    subprocess.run([need_program("mosquitto_passwd"), "-c", "-b", folder / "users", *LOGIN.values()], check=True)
    broker = Broker(folder, f"password_file {folder / 'users'}")
    broker.start()
    yield broker
    broker.stop()


def door(closed, battery=60):
    return DOOR, json.dumps({"battery": battery, "contact": closed, "linkquality": 23})


def test_only_a_change_is_an_event_and_a_wrong_password_is_named(broker, serve):
    broker.publish(door(True), retain=True, auth=LOGIN)
    table = {"driver": "mqtt", "address": f"127.0.0.1:{broker.port}", **LOGIN}
    table["sensors"] = {"door": {"topic": DOOR, "fields": ["contact"]}}
    daemon = serve({"home": table, "wrong": table | {"password": "other"}})

    def samples(stream):
        return daemon.device("home")["streams"].get(stream, {}).get("samples", 0)

    wait_for(lambda: samples("door_state") and "Check username and password" in str(daemon.alarms()))
    daemon.client.start("01", "1", force=True)
    daemon.wait_recorded(1)
    messages = [door(True, 59), door(False), door(False), (DOOR, "{cut"), (DOOR, "x" * 70_000), door(True, 58)]
    broker.publish(*messages, auth=LOGIN)
    wait_for(lambda: daemon.device("home")["health"].get("door_battery_percent") == 58)
    session = daemon.stop()

    assert session["home/door"].read()[1].tolist() == [[0], [1]]
    assert [gap.cause for gap in session["home/door"].gaps] == ["unreadable messages of door"]
    assert [gap.cause for gap in session["home/door_messages"].gaps] == ["messages over 64 kB"]
    assert session["home/door_state"].read()[1].tolist() == [[1]]
    assert session["home/door_messages"].read()[1] == [text for _, text in messages if len(text) < 1000]
    assert LOGIN["password"] not in str(session.devices) + daemon.log.read_text()


def test_64_bit_integers_are_exact_and_a_report_without_the_fields_is_no_gap(broker, serve):
    table = {"driver": "mqtt", "address": f"127.0.0.1:{broker.port}", **LOGIN}
    daemon = serve({"home": table | {"sensors": {"reader": {"topic": DOOR, "fields": ["tag"]}}}})
    daemon.client.start("01", "1", wait_s=40)
    tags = [2**62 + 1, 2**62 + 2, 2**62 + 3]
    messages = [*({"tag": tag} for tag in tags), {"battery": 58}]
    broker.publish(*((DOOR, json.dumps(message)) for message in messages), auth=LOGIN)
    wait_for(lambda: daemon.device("home")["health"].get("reader_battery_percent") == 58)
    session = daemon.stop()
    assert session["home/reader_tag_int64"].read()[1].ravel().tolist() == tags[1:]
    assert (len(session["home/reader"]), session["home/reader"].gaps) == (2, [])


def test_tls_trusts_only_the_certificate_that_is_named(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "broker.pem"
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=b -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([need_program("openssl"), *new.split(), "-keyout", key, "-out", certificate], check=True)
    need_program("mosquitto")
    broker = Broker(tmp_path, f"allow_anonymous true\ncertfile {certificate}\nkeyfile {key}")
    table = {"address": f"127.0.0.1:{broker.port}", "sensors": {"door": {"topic": DOOR, "fields": ["contact"]}}}
    broker.start()
    try:
        broker.publish(door(True), retain=True, tls={"ca_certs": certificate})
        build(Mqtt, **table, ca_file=certificate).run(link := FakeLink(until=lambda link: link.pushed["door_state"]))
        assert link.pushed["door_state"][0].values == [1]
        assert "as `ca_file`" in str(run_once(Mqtt, **table, tls=True)[1])
        assert "needs tls" in str(run_once(Mqtt, **table)[1])
    finally:
        broker.stop()


def test_the_emulator_publishes_without_noise(broker, caplog):
    broker.publish(door(True), auth=LOGIN)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("payload", "field", "number"),
    [
        (TASMOTA, "ENERGY.Power", 12),
        (TASMOTA, "energy.current.1", 0.2),
        (b'{"StatusSNS":' + TASMOTA + b"}", "ENERGY.Total", 0.35),
        (b'{"state":"OFF"}', "state", 0),
        (b"ON", "value", 1),
        (b"41.5", "value", 41.5),
        (b'{"value":3}', "value", 3),
        (TASMOTA, "Time", None),
        (TASMOTA, "ENERGY", None),
        (b'{"contact":null}', "contact", None),
        (b"NaN", "value", None),
        (b"", "value", None),
        pytest.param(b"[" * 60_000, "value", None, id="nested"),
    ],
)
def test_finds_a_fields_number(payload, field, number):
    assert number_at(parse(payload), field) == number


@given(damaged(TASMOTA))
def test_any_payload_gives_a_number_or_none(payload):
    assert isinstance(number_at(parse(payload), "ENERGY.Current.0"), int | float | None)


def test_a_first_or_retained_value_is_state():
    state = State(["a", "b"])
    steps = [({"a": 1}, False), ({"a": 1}, False), ({"b": 5}, False), ({"a": 0}, True), ({"a": 1}, False)]
    kinds = [state.update(values, is_retained=retained) for values, retained in steps]
    assert kinds == ["state", "repeat", "state", "state", "event"]
    assert state.row == [1, 5]


def test_refuses_a_wildcard(tmp_path):
    rig = write_rig(tmp_path, {"home": {"driver": "mqtt", "sensors": {"all": {"topic": "zigbee2mqtt/#"}}}})
    assert "no + or #" in cli("check", rig, "--file-only", code=2).stderr

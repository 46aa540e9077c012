"""Contact, force and power sensors through an MQTT broker, as zigbee2mqtt and Tasmota publish them."""

import ssl
from collections import deque
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, SecretStr, StringConstraints, model_validator

from rigrec.driver import DeviceError, Driver, Link, RigPath, Settings, StreamInfo, plain_name, require
from rigrec_drivers.mqtt.payloads import MAX_PAYLOAD_BYTES, WHOLE_PAYLOAD, State, get_field, number_at, parse
from rigrec_drivers.shared.host_port import HostPort, split_address
from rigrec_drivers.shared.wide_integers import Number, NumberOutlet

_KEEPALIVE_S = 3
_SETTLE_NS = 200_000_000
_HEALTH = {"battery": "battery_percent", "linkquality": "link_quality"}
_SUFFIXES = ("state", "messages", *_HEALTH.values())


class Sensor(Settings):
    topic: str = Field(min_length=1)
    fields: list[str] = Field(default=[WHOLE_PAYLOAD], min_length=1)
    units: dict[str, str] = Field(default_factory=dict)
    quantities: dict[str, str] = Field(default_factory=dict)
    """By default, the field's own name."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if set(self.topic) & set("+#\0"):
            raise ValueError("topic must be one sensor's, with no + or #. Give each sensor a table of its own.")
        if unknown := sorted({*self.units, *self.quantities} - set(self.fields)):
            raise ValueError(f"{unknown[0]!r} is not among the fields {self.fields}.")
        return self


class MqttSettings(Settings):
    address: HostPort = "127.0.0.1:1883"
    username: str | None = None
    password: SecretStr | None = None
    tls: bool = False
    ca_file: RigPath | None = None
    """Of a broker with a certificate of its own making. It turns TLS on."""
    sensors: dict[Annotated[str, StringConstraints(pattern=r"^\w[\w-]{0,39}$")], Sensor] = Field(min_length=1)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.password and not self.username:
            raise ValueError("password needs a username.")
        if taken := self.sensors.keys() & {f"{name}_{suffix}" for name in self.sensors for suffix in _SUFFIXES}:
            raise ValueError(f"another sensor has a stream named {min(taken)!r}. Rename this one.")
        return self


class Mqtt(Driver):
    settings: MqttSettings
    emulator = "rigrec_drivers.mqtt.emulator:MqttEmulator"

    def run(self, link: Link) -> None:
        address, client = self.settings.address, self._client()
        inbox: deque[tuple[Any, int]] = deque()
        answers: list[Any] = []
        topics = [(topic, 0) for topic in sorted({sensor.topic for sensor in self.settings.sensors.values()})]
        client.on_message = lambda _client, _data, message: inbox.append((message, link.now_ns()))
        client.on_connect = lambda _c, _d, _f, code, _p: (
            answers.append(code) if code.is_failure else client.subscribe(topics)
        )
        client.on_subscribe = lambda _client, _data, _id, codes, _properties: answers.extend(codes)
        try:
            client.connect(*split_address(address), _KEEPALIVE_S)
        except ssl.SSLCertVerificationError as error:
            raise DeviceError(
                f"cannot trust the broker at {address}: {error.verify_message}. "
                "Give its certificate as `ca_file`, and write its address as the certificate does."
            ) from None
        except OSError as error:
            raise DeviceError(f"cannot reach the broker at {address}: {error}. Check that it runs.") from None
        feeds: list[_Feed] = []
        try:
            while link.active:
                failure = client.loop(0.1)
                if refusal := next((code for code in answers if code.is_failure), None):
                    raise DeviceError(f"the broker at {address} answered '{refusal}'. Check username and password.")
                if answers and not feeds:
                    feeds = [_Feed(name, sensor, link) for name, sensor in self.settings.sensors.items()]
                while feeds and inbox:
                    message, arrived_ns = inbox.popleft()
                    link.traffic(message.payload, message.topic)
                    for feed in feeds:
                        feed.offer(message, arrived_ns)
                for feed in feeds:
                    feed.tell_new_take()
                if failure:
                    raise DeviceError(f"lost the broker at {address}. Check that it runs, and whether it needs tls.")
        finally:
            client.disconnect()

    def _client(self) -> Any:
        paho, settings = require("paho.mqtt.client", "mqtt"), self.settings
        # A clean session: messages that the broker queued would arrive with the wrong time.
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, clean_session=True, reconnect_on_failure=False)
        client.connect_timeout = 2
        if settings.username:
            client.username_pw_set(settings.username, settings.password and settings.password.get_secret_value())
        if settings.tls or settings.ca_file:
            try:
                client.tls_set_context(ssl.create_default_context(cafile=settings.ca_file))
            except OSError as error:
                raise DeviceError(f"cannot use ca_file {settings.ca_file}: {error}. It must be a PEM file.") from None
        return client


class _Feed:
    """One sensor's streams, for one connection: what happened between two connections is unknown."""

    def __init__(self, name: str, sensor: Sensor, link: Link) -> None:
        def numeric(stream: str, quantities: list[str]) -> StreamInfo:
            units = [sensor.units.get(field, "") for field in sensor.fields]
            return StreamInfo(
                stream, kind="events", channels=sensor.fields, units=units, quantities=quantities, dtype="float64"
            )

        self._name, self._topic, self._link, self._state = name, sensor.topic, link, State(sensor.fields)
        quantities = [sensor.quantities.get(f, plain_name(f.rpartition(".")[2]).lower()) for f in sensor.fields]
        self._outlets = {
            "event": NumberOutlet(link, numeric(name, quantities)),
            "state": NumberOutlet(link, numeric(f"{name}_state", ["state"] * len(quantities))),
        }
        self._messages = link.open(StreamInfo(f"{name}_messages", kind="text", meta={"topic": sensor.topic}))
        self._take_id = link.take_id
        self._tell_ns: int | None = None

    def offer(self, message: Any, arrived_ns: int) -> None:
        if message.topic != self._topic:
            return
        if len(message.payload) > MAX_PAYLOAD_BYTES:
            self._link.skipped(
                f"messages over {MAX_PAYLOAD_BYTES >> 10} kB", streams=[self._name, self._messages.info.name]
            )
            return
        self._messages.push(message.payload.decode(errors="backslashreplace"), arrived_ns)
        parsed = parse(message.payload)
        values = {field: n for field in self._state.fields if (n := number_at(parsed, field)) is not None}
        if not message.retain and self._has_unreadable_field(message.payload, parsed, values):
            self._link.skipped(f"unreadable messages of {self._name}", streams=[self._name])
        elif not values:
            self._link.ignored(f"messages without the fields of {self._name}")
        if outlet := self._outlets.get(self._state.update(values, is_retained=message.retain)):
            outlet.push(self._state.row, arrived_ns)
        for field, reading in _HEALTH.items():
            if not message.retain and (number := number_at(parsed, field)) is not None:
                self._link.report(**{f"{self._name}_{reading}": number})

    def _has_unreadable_field(self, payload: bytes, parsed: Any, values: Mapping[str, Number]) -> bool:
        """A message that only lacks the fields, such as a battery report, loses nothing."""
        if parsed is None:
            return payload.strip() not in (b"", b"null")
        return any(get_field(parsed, field) not in (None, "") for field in self._state.fields if field not in values)

    def tell_new_take(self) -> None:
        """A take holds nothing from before its start, yet needs to know whether the door was open."""
        now_ns = self._link.now_ns()
        if self._link.take_id != self._take_id:
            self._take_id, self._tell_ns = self._link.take_id, now_ns + _SETTLE_NS
        if self._tell_ns is not None and now_ns >= self._tell_ns:
            self._tell_ns = None
            if self._state.known:
                self._outlets["state"].push(self._state.row, now_ns)

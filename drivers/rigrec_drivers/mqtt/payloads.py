"""From a message's bytes to numbers, and from those to events. No I/O."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from rigrec_drivers.shared.wide_integers import Number, parse_number

MAX_PAYLOAD_BYTES = 65_536
WHOLE_PAYLOAD = "value"
_WORDS = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}


def parse(payload: bytes) -> Any:
    """JSON, or else a bare word such as ON; None if it is neither."""
    try:
        parsed = json.loads(payload)
    except (ValueError, RecursionError):
        return payload.decode() if payload.isalpha() else None
    # Tasmota wraps a polled reading.
    return parsed.get("StatusSNS", parsed) if isinstance(parsed, dict) else parsed


def get_field(parsed: Any, field: str) -> Any:
    """`field` is a path such as "ENERGY.Power" or "ENERGY.Power.0", in any letter case. None if it is absent."""
    for key in [] if field == WHOLE_PAYLOAD and not isinstance(parsed, dict) else field.split("."):
        named = {str(at): item for at, item in enumerate(parsed)} if isinstance(parsed, list) else parsed
        if not isinstance(named, dict):
            return None
        parsed = named.get(key, next((item for name, item in named.items() if name.lower() == key.lower()), None))
    return parsed


def number_at(parsed: Any, field: str) -> Number | None:
    value = get_field(parsed, field)
    text = str(value).lower() if isinstance(value, str | int | float) else ""
    try:
        number = _WORDS[text] if text in _WORDS else parse_number(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class State:
    """A sensor's last known values. Bridges repeat their cache with every battery report and restart."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = fields
        self.known: dict[str, Number] = {}

    @property
    def row(self) -> list[Number]:
        return [self.known.get(field, math.nan) for field in self.fields]

    def update(self, values: Mapping[str, Number], *, is_retained: bool) -> Literal["event", "state", "repeat"]:
        """A value that is first heard, or retained, is of unknown age."""
        news = [field for field, value in values.items() if self.known.get(field) != value]
        is_event = not is_retained and any(field in self.known for field in news)
        self.known |= values
        return "event" if is_event else "state" if news else "repeat"

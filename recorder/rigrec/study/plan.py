"""The study file: who is recorded, doing what, and how that is labelled. docs/study.md explains each key."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat

from rigrec.config.document import Document, validated
from rigrec.config.settings import Name
from rigrec.driver import Settings
from rigrec.errors import InputError
from rigrec.reader.labels import OTHER

if TYPE_CHECKING:
    from rigrec.reader.session import Session

MAX_LABEL_LENGTH, MAX_TEXT_LENGTH = 200, 10_000

StepKind = Literal[
    "warm_up", "imu_rest", "emg_rest", "emg_max", "heart_rest", "insole_unloaded", "insole_standing", "empty_room",
    "sync",
]  # fmt: skip


def checked_text(what: str, text: object, limit: int = MAX_LABEL_LENGTH) -> str:
    if not isinstance(text, str) or not 0 < len(text.strip()) <= limit:
        raise InputError(f"a {what} is a text of 1 to {limit} characters.")
    return text.strip()


def folded(text: str) -> str:
    return " ".join(text.replace("_", " ").casefold().split())


def pick(what: str, typed: str, known: Iterable[str]) -> str:
    """The known spelling, whatever the letter case, and with spaces or underscores."""
    spellings = {folded(name): name for name in known}
    if folded(typed) not in spellings:
        close = get_close_matches(folded(typed), spellings, n=1)
        hint = f"Did you mean {spellings[close[0]]!r}?" if close else f"It has: {', '.join(spellings.values())}."
        raise InputError(f"the study has no {what} {typed!r}. {hint}")
    return spellings[folded(typed)]


Label = Annotated[str, AfterValidator(lambda text: checked_text("label", text))]


class Level(Settings):
    name: Name
    labels: list[Label] = Field(default_factory=list)
    """Allowed under any parent. A level that lists none, here or in `under`, takes any text."""
    under: dict[Label, list[Label]] = Field(default_factory=dict)
    """By label of the level above, its children."""
    nested: bool = True

    @property
    def all_labels(self) -> list[str]:
        return list(dict.fromkeys([*self.labels, *(label for labels in self.under.values() for label in labels)]))

    def parents_of(self, label: str) -> list[str]:
        """Empty when any will do."""
        return [] if label in self.labels else [parent for parent, labels in self.under.items() if label in labels]


class Question(Settings):
    text: str
    choices: list[Label] = Field(default_factory=list)
    range: tuple[float, float] | None = None

    def checked(self, key: str, answer: object) -> str | float:
        if self.choices:
            return pick(f"answer to {key}", str(answer), self.choices)
        if self.range is None:
            return checked_text("reply", str(answer), MAX_TEXT_LENGTH)
        try:
            number = float(str(answer).replace(",", "."))
        except ValueError:
            number = math.nan
        if not self.range[0] <= number <= self.range[1]:
            raise InputError(f"{key} takes a number from {self.range[0]:g} to {self.range[1]:g}, not {answer!r}.")
        return number


class CalibrationRules(Settings):
    required: list[StepKind] = Field(default_factory=list)
    valid_h: float = Field(default=12.0, gt=0)
    warm_up_s: NonNegativeFloat = 60.0


class StudyPlan(Settings):
    """The defaults stand for a rig with no study file, where any label, condition and answer goes."""

    name: str = ""
    roster: list[Name] = Field(default_factory=list)
    sessions: list[Name] = Field(default_factory=list)
    script: list[Label] = Field(default_factory=list)
    min_activity_s: NonNegativeFloat = 0.0
    max_loss_percent: float = Field(default=1.0, ge=0, le=100)
    conditions: dict[Name, list[Label]] = Field(default_factory=dict)
    questionnaire: dict[Name, Question] = Field(default_factory=dict)
    calibration: CalibrationRules = Field(default_factory=CalibrationRules)
    levels: list[Level] = Field(default_factory=list)

    def checked_conditions(self, values: Mapping[str, Any]) -> dict[str, str]:
        checked = {}
        for typed, value in values.items():
            key, text = self._key("condition", typed, self.conditions), checked_text("condition", str(value))
            checked[key] = pick(key, text, self.conditions[key]) if self.conditions.get(key) else text
        return checked

    def checked_answers(self, values: Mapping[str, Any]) -> dict[str, str | float]:
        keyed = {self._key("question", typed, self.questionnaire): answer for typed, answer in values.items()}
        return {key: self.questionnaire.get(key, Question(text=key)).checked(key, keyed[key]) for key in keyed}

    @staticmethod
    def _key(what: str, typed: str, known: Mapping[str, Any]) -> str:
        return pick(what, checked_text(what, typed), known) if known else checked_text(what, typed)


def load_study(path: Path | None) -> StudyPlan:
    """Raises RigFileError with every problem in the file."""
    if path is None:
        return StudyPlan()
    document = Document(path)
    plan = document.parse(StudyPlan, document.tables, ())
    if not document.tables:
        document.complain(("study",), "the file is empty. Fill it in, or remove `study` from the rig file.")
    if plan:
        _cross_check(document, plan)
    document.raise_problems()
    assert plan is not None
    return plan


def study_of(session: Session) -> StudyPlan:
    """As the file stood when the take was recorded."""
    texts = [event["text"] for event in session.events("file") if event["role"] == "study"]
    try:
        return validated(StudyPlan, tomllib.loads(texts[0]) if texts else {}, session.path)
    except ValueError:  # a forced start keeps even a broken file
        return StudyPlan()


def _cross_check(document: Document, plan: StudyPlan) -> None:
    def must_be_among(place: tuple[str | int, ...], labels: Iterable[str], level: Level | None) -> None:
        for label in labels:
            if level is None or (level.all_labels and label not in (*level.all_labels, OTHER)):
                document.complain(
                    place, f"{label!r} is no label of {f'level {level.name}' if level else 'a level above'}."
                )

    for key, question in plan.questionnaire.items():
        if question.range and (question.choices or not question.range[0] <= question.range[1]):
            document.complain(("questionnaire", key), "give it either choices or a range, with the lower end first.")
    if plan.levels:
        must_be_among(("script",), plan.script, plan.levels[0])
    for at, level in enumerate(plan.levels):
        must_be_among(("levels", at, "under"), level.under, plan.levels[at - 1] if at else None)
        spellings = [folded(label) for label in (*level.all_labels, OTHER)]
        if len(set(spellings)) < len(spellings):
            twice = next(label for label in spellings if spellings.count(label) > 1)
            why = "is the name of unlabelled time" if twice == OTHER else "is spelt in two ways"
            document.complain(("levels", at), f"{twice!r} {why}. Rename it.")
        if level.name in (other.name for other in plan.levels[:at]):
            document.complain(("levels", at, "name"), "another level has this name. Rename one.")

"""`rigrec --help`, with the commands in the order in which a lab meets them."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Set up a rig": ("demo", "examples", "camera-env", "devices", "emulate", "check", "keygen", "service"),
    "Record": ("record", "serve", "web", "status", "calibrate", "start", "pause", "resume", "stop", "restart", "rest"),
    "Label": ("next", "mark", "note", "undo", "conditions", "answer", "labels", "labels import"),
    "After a take": (
        *("info", "report", "verify", "recover", "compact"),
        *("sync", "derive", "study", "archive", "export"),
    ),
    "Correct and erase": ("relabel", "abort", "redact", "withdraw"),
}


class Sectioned(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])

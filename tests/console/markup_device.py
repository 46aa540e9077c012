"""A device whose every word is markup, and a study to match."""

import itertools
import math
import os
from pathlib import Path

from rigrec.driver import DeviceError, Driver, Settings, StreamInfo

MARKUP = "<img id=injected src=x>\"'&amp;</style><b>"
ENV = {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))}
STUDY = f"""
roster = ["07"]
script = ['''{MARKUP}''', "Reading", "Resting"]
conditions = {{ room = ['''{MARKUP}''', "kitchen"] }}
questionnaire = {{ effort = {{ text = '''{MARKUP}''', range = [1, 5] }} }}
[[levels]]
name = "activity"
labels = ['''{MARKUP}''', "Reading", "Resting"]
[[levels]]
name = "gesture"
nested = false
labels = ["Reach", '''Lift {MARKUP}''', "Wave"]
"""


def markup_device(unplugged):
    """It is down for as long as that file exists."""
    return {"driver": "markup_device:Markup", "unplugged": str(unplugged)}


class MarkupSettings(Settings):
    unplugged: Path


class Markup(Driver):
    settings: MarkupSettings

    def run(self, link):
        outlet = link.open(StreamInfo("wave", channels=[MARKUP], units=MARKUP, rate_hz=20))
        began_ns = link.now_ns()
        for number in itertools.count():
            if not link.sleep(number / 20 - (link.now_ns() - began_ns) * 1e-9):
                return
            if self.settings.unplugged.exists():
                raise DeviceError(f"unplugged {MARKUP}")
            outlet.push([math.nan if number % 30 == 0 else math.sin(number / 3)], link.now_ns())
            if number % 20 == 0:
                link.report(battery_percent=81, temperature_c=43.5)


def assert_tidy(page):
    """No markup came alive, and nothing is wider than the screen."""
    assert page.locator("#injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]

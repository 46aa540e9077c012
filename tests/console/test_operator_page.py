import re
import signal

import pytest
from console.markup_device import ENV, MARKUP, STUDY, assert_tidy, markup_device
from harness import wait_for
from playwright.sync_api import expect

import rigrec
from rigrec.reader import segments

COUNT_TONES = """
window.tones = 0;
const start = OscillatorNode.prototype.start;
OscillatorNode.prototype.start = function (...when) {
  window.tones += this.context.state === "running";
  start.apply(this, when);
};
"""
PLACE = "button => button.getBoundingClientRect().top + scrollY"


def sim(model, **settings):
    return {"driver": "sim", "model": model, "shrink": 8, **settings}


@pytest.mark.timeout(240)
@pytest.mark.parametrize("size", ["desktop", "phone"])
def test_a_whole_take_with_a_dropout(size, tmp_path, serve, web, visit):
    (tmp_path / "study.toml").write_text(STUDY)
    devices = {"foot": sim("insole"), "odd": markup_device(tmp_path / "unplugged")}
    served = serve(devices, env=ENV, study="study.toml")
    page = visit(web().links["operator"], size, COUNT_TONES)
    expect(page.locator("#state")).to_have_text("■ Idle")
    expect(page.locator("#hosts")).to_contain_text(re.compile(r"2 of 2 streaming.*Disk \d"))
    odd = page.locator("[data-device=odd]")
    odd.scroll_into_view_if_needed()
    expect(odd.locator(".caption")).to_contain_text(MARKUP)
    expect(odd).to_contain_text(re.compile(r"\d / 20 Hz.*Battery 81 % · Temp 43.5 °C"))

    page.fill("#participant", "99")
    page.click("#start")
    expect(page.locator("dialog")).to_contain_text("participant 99 is not on the study's roster")
    page.click("text=Go back")
    page.fill("#participant", "07")
    page.click("#calibrate")
    page.click("[data-step=insole_unloaded] button")
    page.click("text=Begin")
    expect(page.locator("[data-step=insole_unloaded]")).to_contain_text(re.compile("foot/pressure: .*✕ Failed"))
    page.click("dialog >> text=Done")
    page.select_option("[name=room]", MARKUP)
    page.click("#start")
    expect(page.locator("#state")).to_have_text("● Recording")

    page.click("#next")
    expect(page.locator("#activity")).to_have_text(MARKUP)
    page.keyboard.press("n")
    wait_for(lambda: len(served.client.study()["spans"]) == 2)
    page.click("#undo")
    expect(page.locator("#activity")).to_have_text(MARKUP)
    page.click("#note")
    page.fill("dialog textarea", MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#recent")).to_contain_text(MARKUP)

    page.evaluate("tones = 0")
    next_button = page.locator("#next").evaluate(PLACE)
    (tmp_path / "unplugged").touch()
    alarm = page.locator(".alarm", has_text="odd is down")
    expect(alarm).to_contain_text(MARKUP)
    expect(alarm).to_contain_text("Check its power")
    expect(alarm).to_be_in_viewport()
    expect(page.locator(".tile").first).to_contain_text("odd✕ Down")
    wait_for(lambda: page.evaluate("tones"))
    assert page.locator("#next").evaluate(PLACE) == next_button
    assert_tidy(page)
    page.click("#silence")
    expect(page.locator("#silence")).to_be_hidden()
    (tmp_path / "unplugged").unlink()
    expect(alarm).to_have_count(0)
    expect(odd).to_contain_text(re.compile(r"\d lost"))

    page.click("#pause")
    expect(page.locator("#state")).to_have_text("❚❚ Paused")
    page.click("#pause")
    expect(page.locator("#state")).to_have_text("● Recording")
    page.click("#stop")
    page.click("dialog >> text=Stop take")
    expect(page.locator("#verdict")).to_contain_text(
        re.compile(r"Incomplete.*Redo <img.*odd/wave: incomplete.* \d+ samples")
    )
    page.locator("#questionnaire").get_by_label(MARKUP).fill("4")
    page.click("text=Save answers")
    expect(page.locator("#questionnaire")).to_contain_text("Answers saved")
    expect(page.locator("#session")).to_have_value("2")
    assert_tidy(page)

    session = rigrec.open(tmp_path / "recordings" / "sub-07" / "ses-1")
    assert [segment.label for segment in segments.segments(session) if segment.id] == [MARKUP]
    assert [note["text"] for note in segments.notes(session)] == [MARKUP]
    assert (segments.answers(session), segments.conditions(session)) == ({"effort": 4}, {"room": MARKUP})
    assert len(session.pauses) == 1

    page.goto(page.url + page.locator("text=Open the report").get_attribute("href"))
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"Incomplete.*odd/wave: incomplete.*Redo <img"))
    expect(page.locator(".mark.label")).to_have_text(MARKUP)
    expect(page.locator(".signal .name", has_text=MARKUP)).to_have_count(1)
    expect(page.locator("tr", has_text="insole_unloaded")).to_contain_text("✕ failed")
    for kind in ("gap", "pause", "alarm"):
        expect(page.locator(f".mark.{kind}").first).to_be_visible()
    assert_tidy(page)


def test_an_aborted_take_can_be_recorded_again(serve, web, visit):
    served = serve({"foot": sim("insole")})
    served.client.start("07", 1)
    page = visit(web().links["operator"])
    page.click("#stop")
    page.click("dialog >> text=Abort")
    expect(page.locator("#verdict")).to_contain_text("session 1.aborted-")
    expect(page.locator("#session")).to_have_value("1")
    assert served.client.preflight("07", 1) == []


def test_every_kind_of_preview_and_a_page_that_is_not_live(serve, web, visit):
    models = {"cam": "kinect", "eyes": "eye-tracker", "foot": "insole", "cloud": "mmwave", "chest": "biomonitor"}
    devices = {name: sim(model) for name, model in models.items()}
    served, console = serve(devices), web()
    page = visit(console.links["operator"])

    def tile(name, selector):
        return page.locator(f"[data-device={name}] {selector}")

    def picture_size():
        return tile("cam", "img").evaluate("image => [image.naturalHeight, image.naturalWidth]")

    wait_for(lambda: picture_size() == [128, 128])
    tile("cam", ".stream >> text=color").click()
    wait_for(lambda: picture_size() == [90, 160])
    expect(tile("eyes", ".gaze")).to_be_visible()
    expect(tile("foot", ".bars .point")).to_have_count(8)
    expect(tile("cloud", ".caption")).to_contain_text("points")
    expect(tile("chest", ".js-line")).to_have_attribute("d", re.compile(r"(L[\d.,]+){10}"))
    tile("chest", ".preview").click()
    expect(tile("chest", ".caption")).to_contain_text("respiration")

    # A process that hangs closes no socket, like a network that has gone.
    for process, words in ((console, "Connection lost"), (served.process, "The recorder does not answer")):
        process.send_signal(signal.SIGSTOP)
        expect(page.locator("#lost")).to_contain_text(words)
        expect(page.locator("#state")).to_have_text("? Unknown")
        process.send_signal(signal.SIGCONT)
        expect(page.locator("#lost")).to_be_hidden()


def test_a_frozen_page_ends_previews_and_changes_nothing(serve, web, visit):
    served, link = serve({"cam": sim("kinect")}), web().links["operator"]
    served.client.start("01", 1)
    page = visit(link)
    expect(page.locator(".frame img")).to_be_visible()
    debugger = page.context.new_cdp_session(page)
    debugger.send("Debugger.enable")
    debugger.send("Debugger.pause")

    def has_no_thumbnail():
        served.wait_recorded(3.6)  # asking is watching, so the last question must wear off
        return served.client.command("previews")["cam/depth"]["thumbnail"] is None

    wait_for(has_no_thumbnail)
    assert [stream.gaps for stream in served.stop().values()] == [[], [], []]
    debugger.send("Debugger.disable")
    expect(page.locator("#verdict")).to_contain_text("✓ Complete")

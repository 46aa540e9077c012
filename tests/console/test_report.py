import re
import stat

import numpy as np
import pytest
import takes
from console.markup_device import assert_tidy
from harness import cli, cli_json, counter, wait_for
from playwright.sync_api import expect

import rigrec
from rigrec.model.stream import DeviceClock, StreamInfo
from rigrec.report import write_report
from rigrec.report.lanes import Axis, Mark, stacked
from rigrec.storage.journal import append_edit

EDGES = "all => all.map(each => each.getBoundingClientRect()).map(box => [box.left, box.right])"


def test_the_report_of_a_refilled_take(tmp_path, serve, visit):
    sim = {"driver": "sim", "shrink": 8}
    devices = {
        "strap": counter(dropouts=[[0.5, 1]], memory=True),
        "cam": {**sim, "model": "kinect"},
        "cloud": {**sim, "model": "mmwave"},
        "radar": {**sim, "model": "radar"},
    }
    served = serve(devices)
    served.client.start("01", 1)
    wait_for(lambda: served.device("strap")["streams"]["count"]["lost"])
    served.wait_recorded(0.5)
    session = served.stop()

    path = session.path / "report.html"
    assert cli("report", session.path).stdout.splitlines()[-1] == str(path)
    assert stat.S_IMODE(path.stat().st_mode) & 0o007 == 0
    page = visit(path.as_uri())
    expect(page.locator(".verdict")).to_contain_text("✓Complete6 of 6 streams complete.")
    assert page.locator("img, script").count() == 0

    refilled_s = session["strap/count"].times()[session["strap/count"].refilled()]
    mark, track = page.locator(".mark.refill").bounding_box(), page.locator(".track:has(.refill)").bounding_box()
    drawn_s = (np.array([0, mark["width"]]) + mark["x"] - track["x"]) / track["width"] * session.duration_s
    assert np.abs(drawn_s - refilled_s[[0, -1]]).max() < session.duration_s / 100
    counts = session["strap/count"].read()[1]
    expect(page.locator(".overview", has_text="strap/count")).to_contain_text(f"{counts[0, 0]:.4g} to")
    assert page.locator(".overview svg").count() == 3

    copy = cli_json("report", session.path, "--thumbnails", "--out", tmp_path)["path"]
    assert len(re.findall("data:image/jpeg", (tmp_path / "report.html").read_text())) == 18
    assert copy in (session.path / "edits.jsonl").read_text()

    signals = next(session.path.glob("*/signals-*.mcap"))
    assert ".html" in cli("report", session.path, "--out", signals, code=2).stderr
    assert "--out" in cli("report", session.path, "--out", tmp_path / "no" / "r.html", code=2).stderr
    placement = session["radar/cube"].placement
    with signals.open("r+b") as file:
        file.seek(placement.batches.chunk[placement.held.batch[5]] + 200)
        file.write(b"\xff" * 64)
    cli("report", session.path)
    assert re.search(r"Incomplete.*radar/cube: incomplete \(damaged", path.read_text())


@pytest.mark.parametrize("duration_s", [0.8, 7, 3590, 28_000, 900_000])
def test_the_longest_words_fit_any_screen_at_any_length_of_take(duration_s, tmp_path, visit):
    long, name, times_s = "W" * 200, "W" * 64, np.delete(np.linspace(0, duration_s, 100), [50, 51, 98, 99])
    info = StreamInfo(name, channels=[long], units=long, rate_hz=99 / duration_s, clock=DeviceClock(1e6))
    entries = list(takes.batches(info, times_s, times_s * -1.2345e20, np.rint(times_s * 1e6), device=name))
    folder = takes.write_take(tmp_path / "take", entries, duration_s).path
    append_edit(folder, "relabelled", take={"id": "t", "participant": name, "session": name})
    for share in (0, 0.9999):
        when = {"time_s": share * duration_s, "track": name}
        append_edit(folder, "label", action="open", label=long, level=1, level_name=name, min_s=1e9, **when)
        append_edit(folder, "note", text=long * 50, **when)
    append_edit(folder, "alarm", host="local", key="k", message=long, time_s=duration_s * 0.9999)
    found = {"streams": {f"{name}/{name}": {"passed": False}}, "raw": {}}
    problem = {"stream": f"{name}/{name}", "message": long}
    append_edit(folder, "calibration", step="emg_rest", time_s=0.0, problems=[problem], **found)

    page = visit(write_report(rigrec.open(folder)).as_uri())
    for width in (320, 701, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        assert_tidy(page)
        ticks = page.locator(".ruler").first.locator("span:visible").evaluate_all(EDGES)
        assert len(ticks) >= 2
        [[_, end]] = page.locator(".ruler .track").first.evaluate_all(EDGES)
        assert np.all(np.diff([*np.ravel(ticks), end]) > 0)
        assert min(right - left for left, right in page.locator(".track").evaluate_all(EDGES)) > 250
        # Only a table of figures may scroll sideways.
        for title in ("Events", "Calibration"):
            table = page.locator(f"section:has(h2:text-is('{title}')) .scroll")
            assert table.evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_the_page_stays_small_however_many_gaps_there_are():
    gaps = [Mark(n / 100, n / 100 + 0.001, "gap") for n in range(100_000)] + [Mark(3000, 3001, "alone")]
    assert [mark.text for mark in Axis(3600).merged(gaps, "gaps")] == ["100000 gaps", "alone"]


def test_overlapping_labels_get_rows_of_their_own():
    rows = stacked([Mark(0, 2, "a"), Mark(1, 3, "b"), Mark(2, 4, "c")])
    assert [[mark.text for mark in row] for row in rows] == [["a", "c"], ["b"]]

"""The page of `spinal report`, in a real browser, on runs of the MuJoCo rig."""

import json
import re
import shutil
from xml.sax.saxutils import quoteattr

import pytest
from playwright.sync_api import expect, sync_playwright
from support import FELL, ROOT, run, skip

HOSTILE = "</script><img src=x onerror=alert(1)>&amp;'\"<!--"
RELEASED = ROOT / "tests/released/8bcf414/files"

PICTURE = "canvas => canvas.toDataURL()"
# How many of a canvas's pixels have about one of the page's colours, with an opacity in some range.
COUNT_PIXELS = """(canvas, [name, lowest, highest]) => {
    const hex = getComputedStyle(canvas).getPropertyValue(name);
    const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const pixels = copy.getImageData(0, 0, canvas.width, canvas.height).data;
    let count = 0;
    for (let at = 0; at < pixels.length; at += 4) {
        const isOfColour = wanted.every((value, channel) => Math.abs(pixels[at + channel] - value) < 20);
        count += isOfColour && pixels[at + 3] >= lowest && pixels[at + 3] <= highest;
    }
    return count;
}"""


@pytest.fixture(scope="module")
def runs(rig, tmp_path_factory):
    """A robot that stands, and the same with NaNs and a push that fells it. A joint and a mode have hostile names."""
    folder = tmp_path_factory.mktemp("runs")
    shutil.copytree(ROOT / "tests/data/quadruped", folder / "quadruped")
    shutil.copy(ROOT / "tests/data/robot.yaml", folder)
    for file in [folder / "robot.yaml", folder / "quadruped/quadruped.yaml"]:
        text = file.read_text().replace("start: damp", "start: stand")
        file.write_text(re.sub(r"\bRR_calf\b", json.dumps(HOSTILE), re.sub(r"\bdamp\b", json.dumps("<b>limp"), text)))
    scene = (ROOT / "tests/sdk/quadruped.xml").read_text()
    (folder / "scene.xml").write_text(scene.replace('"RR_calf"', quoteattr(HOSTILE)))
    robot = ["--scene", folder / "scene.xml", "--robot", folder / "robot.yaml", "--seconds=4"]
    rig(*robot, "--record", folder / "good.mcap")
    fall = rig(*robot, "--nan=0.03", "--push=2:0,60", "--record", folder / "<i>fall.mcap", exits=FELL)
    return {"good": folder / "good.mcap", "fall": folder / "<i>fall.mcap", "fault": int(fall["fault"].split()[-1])}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def report(browser, prefix, tmp_path):
    """Opens a report. Every test also checks that the page asks for nothing, logs nothing and shows no dialog."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
    file, noise = tmp_path / "report.html", []
    for kind in ["console", "pageerror", "dialog"]:
        page.on(kind, lambda event: noise.append(event))
    page.on("request", lambda request: request.url.split("#")[0] == file.as_uri() or noise.append(request))

    def show(*arguments):
        run(prefix / "bin/spinal", "report", *arguments, "--output", file)
        page.goto(file.as_uri())
        expect(page.locator("#span")).to_contain_text(" to ")
        return page

    yield show
    page.close()
    assert not noise


def settle(page):
    page.evaluate("async () => { for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame); }")


def plot(page, section, title):
    figure = page.locator(f"#{section} figure").filter(has=page.get_by_text(title, exact=True))
    figure.evaluate("figure => figure.scrollIntoView({block: 'center'})")
    settle(page)
    return figure


def ink(chart, colour, opacity=(200, 255)):
    settle(chart.page)
    return chart.locator("canvas").evaluate(COUNT_PIXELS, [f"--{colour}", *opacity])


def values(figure):
    settle(figure.page)
    return [float(text.replace("−", "-")) for text in figure.locator("output").all_text_contents() if text]


def span(page):
    settle(page)
    return [float(time) for time in re.findall(r"[\d.]+", page.locator("#span").inner_text())]


def test_a_fall_shows_on_every_plot(report, runs):
    page = report(runs["fall"])
    assert page.locator("#positions figure").count() == 12
    thigh = plot(page, "positions", "FL_thigh")
    assert ink(thigh, "line-0") > 100 and ink(thigh, "line-1") > 100 and ink(thigh, "fault") > 50
    assert ink(thigh, "nan", (90, 140)) > 100 and ink(plot(page, "inputs", "base_rotation"), "nan", (1, 255)) == 0
    lanes = page.locator("#timeline")
    assert min(ink(lanes, colour) for colour in ["mode-0", "mode-1", "fault"]) > 1000
    assert ink(plot(page, "timing", "Age of the sensors, in ms"), "fault") > 50

    page.get_by_role("button", name="First fault").click()
    expect(page.locator("#readout")).to_contain_text(re.compile(rf"tick {runs['fault']} .*fault: .*base_rotation"))
    # The guard allows 1 rad, and a tick earlier it was still content.
    tilt = plot(page, "base", "Tilt, in degrees")
    assert values(tilt)[0] > 57.3
    page.keyboard.press("ArrowLeft")
    assert 30 < values(tilt)[0] < 57.3
    assert values(plot(page, "positions", "FL_thigh"))[1] == 0.8


def test_names_stay_text(report, runs):
    page = report(runs["fall"], "--overlay", runs["fall"])
    assert ink(plot(page, "positions", HOSTILE), "line-0") > 100
    assert page.title().startswith("<i>fall.mcap") and page.locator("h1").inner_text() == "<i>fall.mcap"
    page.locator("#timeline .area").hover(position={"x": 1200, "y": 5})
    expect(page.locator("#readout")).to_contain_text("<b>limp")
    assert page.locator("img, i, td b, output b").count() == 0
    page.get_by_label("Filter plots").fill("<IMG")
    assert page.locator("#positions figure:visible").count() == 1


def test_zoom_and_the_cursor_are_shared(report, runs):
    page = report(runs["good"])
    assert span(page) == [0, 4]
    tilt, thigh = plot(page, "base", "Tilt, in degrees"), plot(page, "positions", "FL_thigh")
    before = thigh.locator("canvas").evaluate(PICTURE)
    box = tilt.locator("canvas").bounding_box()

    def point_at(share):
        page.mouse.move(box["x"] + 58 + share * (box["width"] - 68), box["y"] + box["height"] - 30)

    def drag(start, end):
        point_at(start)
        page.mouse.down()
        point_at(end)
        page.mouse.up()

    drag(0.25, 0.5)
    assert span(page) == pytest.approx([1, 2], abs=0.011)
    assert thigh.locator("canvas").evaluate(PICTURE) != before
    point_at(0.5)
    expect(page.locator("#readout")).to_have_text("1.50 s · tick 75 · stand")
    expect(thigh.locator(".marker")).to_be_visible()
    assert values(thigh) == pytest.approx([0.8, 0.8], abs=0.1)

    page.keyboard.down("Shift")
    drag(0.75, 0.25)
    page.keyboard.up("Shift")
    assert span(page) == pytest.approx([1.5, 2.5], abs=0.011)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    start, end = span(page)
    assert 1.5 < start < end < 2.4

    expect(page).to_have_url(re.compile(r"#1\.5[5-9]"))
    page.reload()
    expect(page.locator("#span")).to_have_text(f"{start:.2f} s to {end:.2f} s")
    page.locator("#timeline .area").dblclick()
    assert span(page) == [0, 4]


def test_an_overlay_shares_the_plots_and_can_be_moved_and_hidden(report, runs):
    page = report(runs["fall"], "--overlay", runs["good"])
    assert page.locator("#positions figure").count() == 12 and span(page) == [0, 4]
    page.get_by_role("button", name="First fault").click()
    tilt = plot(page, "base", "Tilt, in degrees")
    fallen, standing, *_ = values(tilt)
    assert fallen > 57.3 and standing < 5

    page.get_by_role("button", name="Whole run").click()
    thigh = plot(page, "positions", "FL_thigh")
    both = thigh.locator("canvas").evaluate(PICTURE)
    page.locator("#overlay").uncheck()
    plot(page, "positions", "FL_thigh")
    assert len(values(thigh)) == 2 and thigh.locator("canvas").evaluate(PICTURE) != both
    page.locator("#shift").fill("1.5")
    assert span(page) == [0, 5.5]


def test_taps_show_as_channels(report, runs, prefix, tmp_path):
    policy, again = runs["good"].with_name("quadruped"), tmp_path / "again.mcap"
    run(prefix / "bin/spinal", "replay", policy, "--trace", runs["good"], "--tap=observe", "--record", again)
    page = report(again)
    actions = plot(page, "channels", "observe/last_action, elements 8 to 11")
    actions.locator(".area").hover()
    assert len(values(actions)) == 4 and ink(actions, "line-3") > 50


def test_a_long_run_is_drawn_as_bands_and_ends_in_full(report, rig, tmp_path):
    rig("--rate=500", "--seconds=120", "--nan=0.0001", "--record", tmp_path / "long.mcap")
    page = report(tmp_path / "long.mcap")
    expect(page.locator("header")).to_contain_text("a band shows the range of several ticks")
    hinge = plot(page, "positions", "hinge")
    assert ink(hinge, "line-0") > 100 and ink(hinge, "nan", (90, 140)) > 100
    for x, ticks in [(200, r"ticks \d+ to \d+"), (1200, r"tick \d+")]:
        page.locator("#timeline .area").hover(position={"x": x, "y": 5})
        expect(page.locator("#readout")).to_contain_text(re.compile(ticks))


def test_format_1_is_plotted_by_its_names_and_damage_is_said(report, tmp_path):
    whole = (RELEASED / "quadruped.mcap").read_bytes()
    (tmp_path / "cut.mcap").write_bytes(whole[: len(whole) * 2 // 3])
    page = report(tmp_path / "cut.mcap", "--overlay", RELEASED / "mixed_types.mcap")
    expect(page.locator("header")).to_contain_text("cut short")
    assert "0 faults" not in page.locator("header").inner_text()
    assert ink(plot(page, "positions", "FL_hip"), "line-1") > 50
    assert page.locator("#base figure").count() == 1 and page.locator("#outputs figure").count() > 0
